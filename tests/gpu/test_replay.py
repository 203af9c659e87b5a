"""A warm call repeats packed launches. They must do what the launch function would."""

import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import triton
import triton.language as tl
from torch.testing import assert_close

import warptune
from tests.runtime.ops.cases import cases
from warptune.runtime import dispatch, replay

pytestmark = pytest.mark.gpu


@cases()
def test_every_function_is_replayed_on_new_tensors(case, monkeypatch):
    fallen_back = []

    def recorded(run, *rest):
        fallen_back.append((found := replay.recorded(run, *rest)) is run)
        return found

    monkeypatch.setattr("warptune.runtime.call.recorded", recorded)
    dispatch._calls.clear()
    for _ in range(4):
        inputs = case.inputs(700)
        assert_close(case.ours(*inputs), case.theirs(*inputs))
    assert set(fallen_back) == {False}


def test_a_replay_keeps_no_tensor_and_no_scratch():
    x = torch.ones(2**22, device="cuda")
    before = torch.cuda.memory_allocated()
    assert [warptune.scan(x)[-1].item() for _ in range(4)] == [2**22] * 4
    assert torch.cuda.memory_allocated() == before
    storage = weakref.ref(x.untyped_storage())
    del x
    assert storage() is None


def test_new_threads_share_a_replay_on_their_own_streams():
    def work(n):
        with torch.cuda.stream(torch.cuda.Stream()):
            x = torch.full((2**24,), n, dtype=torch.int32, device="cuda")
            return {last.item() for last in [warptune.scan(x)[-1].clone() for _ in range(50)]}

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(work, range(4))) == [{n * 2**24} for n in range(4)]


@pytest.mark.parametrize("earlier_calls", [1, 3])
def test_a_graph_follows_new_offsets(earlier_calls):
    x, offsets = torch.ones(2**20, device="cuda"), torch.tensor([0, 5, 2**20], device="cuda")
    dispatch._calls.clear()
    for _ in range(earlier_calls):
        warptune.scan(x, segments=offsets)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        y = warptune.scan(x, segments=offsets)
    for cut in (9, 70000, 1):
        offsets[1] = cut
        graph.replay()
        assert y[-1] == 2**20 - cut


@triton.jit
def _scale(x, out, factor, on, count: tl.int64):
    tl.store(out + tl.arange(0, 4), tl.where(on, tl.load(x + tl.arange(0, 4)) * factor + count, 0))


@pytest.mark.parametrize("first", [0, 4])
def test_a_launch_function_may_pass_scalars_and_views(first):
    def run(x, out):
        _scale[(1,)](x[first:], out, 0.5, True, 3)

    repeat = replay.recorded(run, 0, (torch.zeros(8, device="cuda"), out := torch.zeros(4, device="cuda")))
    repeat(x := torch.randn(8, device="cuda"), out)
    assert_close(out, x[first : first + 4] / 2 + 3)
    assert (repeat is run) == bool(first)
