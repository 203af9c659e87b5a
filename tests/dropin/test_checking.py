"""The caller's data survives tuning, and a wrong config does not win."""

import itertools

import pytest
import torch
import triton
import triton.language as tl

import warptune
from tests.dropin.subjects import DEVICE, add_up, blocks, grid, run, tuned, twofold
from warptune.dropin import arguments


def doubled(args):
    return {"out_ptr": 2 * args["x_ptr"]}


@pytest.mark.parametrize("layout", ["dense", "stepped", "broadcast"])
def test_an_accumulator_is_added_to_once(layout):
    ones = torch.ones(301, device=DEVICE)
    x = {"dense": ones[:100], "stepped": ones[1::3], "broadcast": ones[:1].expand(100)}[layout]
    kernel, out = tuned(blocks(16, 64, 128), add_up), torch.full((1,), 7.0, device=DEVICE)
    kernel[grid](x, out, 100, x.stride(0))
    assert (out.item(), kernel.best_config.kwargs, kernel.checked_against) == (107, {"BLOCK": 64}, "configs")


def test_an_argument_that_is_read_and_written_changes_once():
    x = torch.arange(100.0, device=DEVICE, requires_grad=True)
    tuned(blocks(16, 64))[grid](x, x, 100)
    assert torch.equal(x, 2 * torch.arange(100.0, device=DEVICE))


def test_copies_keep_layout_alignment_and_aliasing():
    base = torch.arange(64, dtype=torch.int16, device=DEVICE)
    views = (base[3::2], (base.view(8, 8).T, triton.reinterpret(base, tl.float16)), base[:0])
    real = arguments.Call(["a", "b", "c"], views, {})
    copies = arguments.Copies(real)
    assert list(copies.tensors) == ["a", "b[0]", "b[1]", "c"]
    for ours, theirs in zip(copies.tensors.values(), real.pointers.values(), strict=True):
        assert (ours.stride(), ours.data_ptr() % 16) == (theirs.stride(), theirs.data_ptr() % 16)
        assert torch.equal(ours, theirs)
    copies.call.args[0][0] = -1
    assert (copies.call.args[1][0][3, 0], base[3]) == (-1, 3)


@pytest.mark.parametrize("stale", [False, True], ids=["zeroed", "holding the answer"])
@pytest.mark.parametrize("reference", [None, doubled], ids=["configs", "reference"])
@pytest.mark.parametrize(("fault", "count"), [(1, 100), (2, 1)])
def test_a_faster_wrong_config_loses_in_any_order(fault, count, reference, stale):
    for number, configs in enumerate(itertools.permutations(blocks(64, 128) + blocks(256, FAULT=fault))):
        kernel = tuned(list(configs), reference=reference, name=f"order{number}")
        with pytest.warns(RuntimeWarning, match=f"FAULT: {fault}.*in out_ptr {count} of 200 elements differ"):
            assert run(kernel, stale=stale) == 64
        assert kernel.checked_against == ("reference" if reference else "configs")
        assert sorted(times[0] for times in kernel.configs_timings.values()) == [1, 2, float("inf")]


def test_an_integer_output_that_holds_the_answer_hides_nothing_from_a_reference():
    with pytest.warns(RuntimeWarning, match="against the reference"):
        assert run(tuned(blocks(64) + blocks(128, FAULT=1), reference=doubled), 200, torch.int32, True) == 64


def test_writing_past_the_end_is_wrong():
    with pytest.warns(RuntimeWarning, match="it wrote outside its arguments"):
        assert run(tuned(blocks(64) + blocks(128, FAULT=3))) == 64


def test_a_reference_overrules_the_majority():
    with pytest.warns(RuntimeWarning, match="2 of the configs"):
        assert run(tuned(blocks(32, 64, FAULT=1) + blocks(128), reference=doubled)) == 128


@pytest.mark.parametrize(
    ("configs", "options", "complaint"),
    [
        (blocks(32, 64, FAULT=2), {"reference": doubled}, r"No config of twofold n=200 .* \(2 wrong\)"),
        (
            blocks(32, 64),
            {"reference": lambda args: args["x_ptr"]},
            "keys among x_ptr, out_ptr; it gave Tensor",
        ),
        (
            blocks(32, 64),
            {"reference": lambda _: {"out_ptr": [1, 2]}},
            r"\(2,\), but the argument has \(200,",
        ),
        (blocks(32, 64), {"reference": lambda args: args["y"]}, "raised KeyError"),
    ],
)
def test_without_a_trusted_config_nothing_is_launched(configs, options, complaint):
    kernel, out = tuned(configs, **options), torch.zeros(200, device=DEVICE)
    with pytest.raises(warptune.WarptuneError, match=complaint):
        kernel[grid](torch.ones_like(out), out, 200)
    assert (kernel.cache, out.any()) == ({}, False)


def test_a_tolerance_widens_the_check():
    def slightly_off(args):
        return {"out_ptr": 2.01 * args["x_ptr"]}

    with pytest.raises(warptune.WarptuneError, match="2 wrong"):
        run(tuned(blocks(32, 64), reference=slightly_off))
    assert run(tuned(blocks(32, 64), reference=slightly_off, tolerance=(0.01, 0))) == 64


@triton.jit
def _with_scratch(x_ptr, out_ptr, scratch_ptr, n, BLOCK: tl.constexpr):
    twofold(x_ptr, out_ptr, n, BLOCK)
    tl.store(scratch_ptr, BLOCK)


@pytest.mark.parametrize(("reference", "label"), [(doubled, "reference"), (lambda _: {}, None)])
def test_only_what_the_reference_names_is_checked(reference, label):
    kernel = tuned(blocks(32, 64), _with_scratch, reference=reference)
    x, out, scratch = torch.rand(3, 100, device=DEVICE)
    kernel[grid](x, out, scratch, 100)
    assert (scratch[0], kernel.checked_against) == (64, label)


@triton.jit
def _lower_half(x_ptr, out_ptr, n, BLOCK: tl.constexpr):
    offs = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    if tl.program_id(0) * BLOCK < 40:
        tl.store(out_ptr + offs, tl.load(x_ptr + offs, offs < 40, 0), offs < n)


@pytest.mark.filterwarnings("error:.*cannot win")
def test_configs_may_leave_different_parts_of_a_zeroed_output_alone():
    kernel, x = tuned(blocks(16, 64, 128), _lower_half), torch.rand(200, device=DEVICE)
    kernel[grid](x, torch.zeros_like(x), 200)
    assert kernel.checked_against == "configs"


def test_without_room_for_copies_the_call_still_runs(monkeypatch):
    def no_room(self, real, may_write):
        raise torch.OutOfMemoryError

    monkeypatch.setattr(arguments.Copies, "__init__", no_room)
    kernel = tuned(blocks(32, 64))
    with pytest.warns(RuntimeWarning, match="do not fit in memory"):
        assert (run(kernel), kernel.origin) == (32, "first")
