"""What every call gets from the front end: checks, `out=`, the launch cache and the miss policy."""

import socket
from dataclasses import replace

import pytest
import torch

import warptune
from tests import planted
from tests.service.seeding import store_winner
from warptune import api, source
from warptune.runtime import choosing, replay
from warptune.service.store.results import Store
from warptune.tuner.backends import devices

launched = []


def recording(problem, x, out, *, mark):
    if mark == "broken":
        raise RuntimeError("no longer compiles")
    if mark == "b" and not out.is_contiguous():
        raise RuntimeError("too much shared memory")
    launched.append(mark)
    torch.mul(x, 2, out=out)


warptune.register(
    planted.declare("marked"),
    replace(planted.variant(recording, mark=["a", "default", "b", "broken"]), any_size=True),
)


@pytest.fixture(autouse=True)
def cold_caches():
    launched.clear()
    for forget in api.on_tuned:
        forget()


def store_mark(n, mark):
    store_winner(
        source.database().catalog.store,
        {"n": n},
        {"mark": mark},
        kernel="marked",
        variant="recording",
        device=devices.cpu().device,
    )


def test_calls_launch_the_served_config_even_within_one_bucket():
    store_mark(6000, "a")
    store_mark(6096, "b")
    for n in (6016, 6096, 6000, 6080):
        warptune.launch("marked", torch.ones(n))
    warptune.launch("marked", torch.ones(6000, dtype=torch.float64))
    assert launched == ["a", "b", "a", "b", "default"]


def test_five_hundred_lengths_need_a_handful_of_look_ups_and_a_warm_call_none(monkeypatch):
    store_mark(6000, "a")
    reads, winners = [], Store.winners
    monkeypatch.setattr(Store, "winners", lambda *arguments: reads.append(1) or winners(*arguments))
    for n in range(5000, 8000, 6):
        x = torch.rand(n + n % 5)
        assert torch.equal(warptune.launch("marked", x), 2 * x)
    assert len(reads) <= 5
    monkeypatch.setattr(choosing.Choosing, "configs", None)
    assert torch.equal(warptune.launch("marked", x), 2 * x)


def test_a_stored_config_that_no_longer_works_is_set_aside():
    store_mark(100, "broken")
    with pytest.warns(RuntimeWarning, match="set aside .* no longer compiles"):
        assert warptune.launch("marked", torch.ones(100)).sum() == 200
    assert launched == ["default"]


@pytest.mark.filterwarnings("error")
def test_a_config_that_cannot_write_a_view_writes_a_copy():
    store_mark(100, "b")
    whole = torch.zeros(200)
    for x in (1, 2):
        warptune.launch("marked", torch.full((100,), float(x)), out=whole[::2])
        assert whole.tolist() == [2 * x, 0] * 100
    assert launched == ["b", "b"]


@pytest.mark.parametrize("setting", ["WARPTUNE_DB", "WARPTUNE_URL"])
def test_a_store_or_server_that_is_down_never_fails_a_call(setting, monkeypatch, tmp_path):
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        down = {
            "WARPTUNE_DB": f"sqlite:///{tmp_path}",
            "WARPTUNE_URL": f"http://127.0.0.1:{silent.getsockname()[1]}",
        }
        monkeypatch.setenv(setting, down[setting])
        with pytest.warns(RuntimeWarning, match="goes on without it") as caught:
            totals = [warptune.launch("marked", torch.ones(n)).sum() for n in (10, 1000)]
    assert (totals, len(caught)) == ([20, 2000], 1)


def test_on_miss_error_names_the_command_that_would_fix_it(monkeypatch):
    monkeypatch.setenv("WARPTUNE_ON_MISS", "error")
    with pytest.raises(LookupError, match="warptune tune marked n=10 dtype=float32"):
        warptune.launch("marked", torch.ones(10))
    monkeypatch.setenv("WARPTUNE_ON_MISS", "guess")
    with pytest.raises(ValueError, match="'borrow', 'tune' or 'error'"):
        warptune.launch("marked", torch.ones(10))


def test_on_miss_tune_searches_on_private_inputs(monkeypatch):
    monkeypatch.setenv("WARPTUNE_ON_MISS", "tune")
    x = torch.ones(100)
    assert (warptune.launch("double", x).sum(), x.sum()) == (200, 100)
    assert warptune.best("double", {"n": 100}).match == "exact"


def test_a_kernel_that_updates_its_input_runs_once_on_it():
    def add_ones(problem, total):
        total += problem.n

    kernel = warptune.Kernel(
        name="accumulate",
        problem=planted.Double,
        describe=lambda total, n: planted.Double(n),
        inputs=lambda problem, device: (torch.rand(1, device=device),),
        updates=[0],
        reference=lambda problem, total: total + problem.n,
        bytes=lambda problem: 8,
    )
    warptune.register(kernel, planted.variant(add_ones))
    warptune.launch(kernel, total := torch.tensor([7.0]), n=100)
    assert total.item() == 107


def test_out_may_be_a_view_or_overlap_the_input(device):
    x = torch.randint(9, (6, 40), device=device).float()
    frame, expected = torch.full((42, 8), -1.0, device=device), x.cumsum(1)
    for _ in range(2):
        assert warptune.scan(x, out=frame[1:-1, 1:-1].T).data_ptr() == frame[1, 1].data_ptr()
        assert torch.equal(frame[1:-1, 1:-1].T, expected)
        assert (frame == -1).sum() == 42 * 8 - 240
    assert torch.equal(warptune.scan(x, out=x), expected)
    line = torch.ones(600, device=device)
    assert warptune.scan(line[:-1], out=line[1:])[-1] == 599


def test_one_signature_serves_calls_with_and_without_overlap(device):
    for overlapping in (True, False, True, False):
        x, frame = torch.ones(16, device=device)[::2], torch.ones(16, device=device)
        assert warptune.scan(x, out=x if overlapping else frame[::2]).tolist() == list(range(1, 9))
        assert frame[1::2].tolist() == [1] * 8


def test_a_call_that_repeats_a_tensor_does_not_bind_later_ones(device):
    a, b = torch.ones(2, 50, device=device)[0].clone(), torch.full((50,), 2.0, device=device)
    assert [warptune.linear_recurrence(a, other)[-1].item() for other in (a, b, a)] == [50, 100, 50]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: warptune.launch("scan", x.requires_grad_()), "no backward pass"),
        (lambda x: warptune.scan(x.to(torch.complex64)), "does not take complex64"),
        (lambda x: warptune.scan(x, op="xor"), "choose from sum, prod"),
        (lambda x: warptune.scan(x, 2), "choose from -2 to 1"),
        (lambda x: warptune.scan(x.tolist()), "takes torch tensors"),
        (lambda x: warptune.scan(x.to_sparse()), "plain strided"),
        (lambda x: warptune.scan(x, out=x[:1]), r"out must be float32 \(3, 4\)"),
        (lambda x: warptune.scan(x.int(), out=x.int()), "out must be int64"),
        (lambda x: warptune.scan(x, out=x[0].expand(3, 4)), "share memory"),
        (lambda x: warptune.scan(x, out=x.to("meta")), "out must be a torch.float32 tensor"),
        (lambda x: warptune.reduce(x, op="xor"), "does not take float32"),
        (lambda x: warptune.reduce(x, (0, 2)), "is not an axis"),
        (lambda x: warptune.reduce(x, (0, -2)), "different axes"),
        (lambda x: warptune.reduce(x, ()), "one or more"),
        (lambda x: warptune.reduce(x.int(), op="mean"), "needs a float result"),
        (lambda x: warptune.reduce(x, op="argmax", dtype=torch.float32), "cannot have a result of float32"),
        (lambda x: warptune.reduce(x, dtype="wide"), "dtype= does not take wide"),
        (lambda x: warptune.reduce(x, 0, keepdim=True, out=x[0]), r"shape \(1, 4\)"),
        (lambda x: warptune.scan(x, segments=[0, 3]), "from 0 to the axis's length = 4, not from 0 to 3"),
        (lambda x: warptune.scan(x, segments=x.new_tensor([0, 3, 2, 4]).int()), "decreases after position 1"),
        (lambda x: warptune.scan(x, segments=[0.0, 4.0]), "int32 or int64 offsets"),
        (lambda x: warptune.scan(x, segments=[]), "int32 or int64 offsets"),
        (lambda x: warptune.scan(x, segments="04"), "a row of offsets"),
        (lambda x: warptune.linear_recurrence(x.T, x), r"a of shape \(4, 3\) does not broadcast"),
        (lambda x: warptune.linear_recurrence(x, x, initial=x[:, :1]), r"without dim, \(3,\)"),
        (lambda x: warptune.linear_recurrence([1], x), "a must be a number, or"),
        (lambda x: warptune.linear_recurrence(1j, x, dtype=x.dtype), "cannot have a result of float32"),
        (lambda x: warptune.linear_recurrence(x.int(), x.int()), "does not take int32"),
        (lambda x: warptune.dot(x, x.double()), "one shape and dtype"),
        (lambda x: warptune.dot(x, 2.0), "cannot take the arguments"),
        (lambda x: warptune.dots([]), "1 to 16 pairs"),
        (lambda x: warptune.dots([x, x, x]), "1 to 16 pairs"),
        (lambda x: warptune.window_sum(x, -1), "0 or more"),
    ],
)
def test_bad_arguments_get_a_clear_error(device, call, message):
    with pytest.raises(warptune.WarptuneError, match=message):
        call(torch.ones(3, 4, device=device))


def test_a_parameter_gets_a_gradient_after_a_call_without_one(device):
    x = torch.ones(5, device=device, requires_grad=True)
    with torch.no_grad():
        assert warptune.reduce(x).item() == 5
    assert warptune.reduce(x).requires_grad


def test_deterministic_follows_torchs_setting_and_leaves_one_config(device, monkeypatch):
    seen, configs = [], choosing.Choosing.configs
    monkeypatch.setattr(
        choosing.Choosing, "configs", lambda self: seen.append(self._problem) or configs(self)
    )
    x = torch.ones(9, device=device)
    torch.use_deterministic_algorithms(True)
    try:
        warptune.scan(x)
        warptune.scan(x, deterministic=False)
    finally:
        torch.use_deterministic_algorithms(False)
    warptune.scan(x)
    assert [problem.deterministic for problem in seen] == [True, False, False]
    space = choosing.Space(choosing.registry.get("scan"), seen[0], "cuda")
    assert len([config for name in space.order() for config in space.ranked(name)]) == 1


@pytest.mark.skipif(torch.cuda.is_available(), reason="only then does Triton interpret")
def test_the_interpreter_leaves_cuda_variants_to_the_cpu():
    with pytest.warns(RuntimeWarning, match="its tensors must be on a GPU"):
        assert warptune.stencil(torch.ones(7), [1, 2, 4]).tolist() == [6, 7, 7, 7, 7, 7, 3]


def test_a_launch_with_tensors_inside_an_argument_is_not_replayed():
    seen = []
    assert replay.recorded(run := seen.append, 0, ([(2, torch.ones(1))],)) is run
    assert len(seen) == 1
