"""A config that skips elements is wrong even where they hold the answer, unless the kernel relies on that."""

import itertools
import warnings

import pytest
import torch
import triton
import triton.language as tl

import warptune
from tests.dropin.subjects import DEVICE, blocks, grid, tuned, twofold
from tests.dropin.test_storing import stored
from warptune.kernels.core import registry
from warptune.kernels.core.space import Space
from warptune.tuner.measure.verification import Fixture

quiet = pytest.mark.filterwarnings("error::RuntimeWarning")


@triton.jit
def _clamp(x_ptr, out_ptr, n, LOW: tl.constexpr, BLOCK: tl.constexpr, FAULT: tl.constexpr = 0):
    offs = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    x = tl.load(x_ptr + offs, offs < n, 0)
    tl.store(out_ptr + offs, tl.where(x > 0, x, LOW), (offs < n) & (x > 0) if FAULT else offs < n)


@triton.jit
def _maybe_adding(x_ptr, out_ptr, n, LOW: tl.constexpr, BLOCK: tl.constexpr, FAULT: tl.constexpr = 0):
    if n < 0:
        tl.atomic_add(out_ptr, 1)
    _clamp(x_ptr, out_ptr, n, LOW, BLOCK, FAULT)


def clamped(args):
    return {"out_ptr": args["x_ptr"].where(args["x_ptr"] > 0, args["LOW"])}


def doubled(args):
    return {"out_ptr": 2 * args["x_ptr"]}


def signed(dtype=torch.float32):
    return (torch.arange(200, device=DEVICE) % 7 - 3).to(dtype)


references = pytest.mark.parametrize("reference", [None, clamped], ids=["configs", "reference"])


@references
@pytest.mark.parametrize(
    ("fn", "dtype", "low"),
    [
        (_clamp, torch.float32, 0),
        (_clamp, torch.float16, -torch.inf),
        (_clamp, torch.int32, 0),
        (_maybe_adding, torch.float32, 0),
    ],
)
def test_skipping_what_the_output_holds_is_stored_as_wrong(card, reference, fn, dtype, low):
    kernel, x = tuned(blocks(128, FAULT=1) + blocks(32, 64), fn, reference=reference), signed(dtype)
    with pytest.warns(
        RuntimeWarning, match="1 of the configs .* leaves 116 elements of out_ptr as they were"
    ):
        kernel[grid](x, torch.full_like(x, low), 200, low)
    kernel[grid](x, out := torch.full_like(x, 9), 200, low)
    assert torch.equal(out, x.where(x > 0, low))
    latest = {result.config["BLOCK"]: result.status for result in reversed(stored(fn.__name__[1:]))}
    assert latest == {128: "wrong", 32: "ok", 64: "ok"}


@pytest.mark.parametrize("faulty", [1, 2])
def test_it_takes_one_config_that_writes_everything_in_any_order(faulty):
    for at, configs in enumerate(itertools.permutations(blocks(32) + blocks(64, 128, FAULT=1)[:faulty])):
        with pytest.warns(RuntimeWarning, match=f"{faulty} of the configs"):
            (kernel := tuned(list(configs), _clamp, name=f"order{at}"))[grid](signed(), 0 * signed(), 200, 0)
        assert kernel.best_config.kwargs == {"BLOCK": 32}


@pytest.mark.parametrize("where", ["whole", "padded", "in place"])
def test_a_tail_that_happens_to_be_zero_is_not_dropped(where):
    kernel, x = tuned(blocks(32, 64) + blocks(128, FAULT=2)), torch.arange(200.0, device=DEVICE).flip(0)
    out = {"whole": 0 * x, "padded": x.new_zeros(256), "in place": x}[where]
    with pytest.warns(RuntimeWarning, match="cannot win"):
        kernel[grid](x, out, 200)
    assert kernel.best_config.kwargs == {"BLOCK": 64}


def test_an_added_or_borrowed_config_is_held_to_the_same(card):
    def call(configs, n, x):
        kernel = tuned(configs, _clamp, on_miss="nearest", reference=clamped)
        kernel[grid](x, 0 * x, n, 0)
        return kernel.best_config.kwargs["BLOCK"]

    configs = blocks(32, 64) + blocks(128, FAULT=1)
    assert call(configs, 200, signed() + 9) == 128
    with warnings.catch_warnings(action="ignore"):
        assert call(configs, 190, signed()[:190].clone()) == 64
    for listed in (configs[:2], configs):
        with warnings.catch_warnings(action="ignore"):
            (kernel := tuned(listed, _clamp))[grid](signed(), 0 * signed(), 200, 0)
        assert kernel.best_config.kwargs == {"BLOCK": 64}


@triton.jit
def _causal(x_ptr, out_ptr, n, BLOCK: tl.constexpr):
    rows = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)[:, None]
    for block in range(tl.program_id(0) + 1):
        cols = block * BLOCK + tl.arange(0, BLOCK)[None, :]
        tl.store(out_ptr + rows * n + cols, tl.where(cols <= rows, tl.load(x_ptr + rows * n + cols), 0))


@quiet
@pytest.mark.parametrize(("sizes", "n"), [((16, 32), 64), ((16, 32, 64), 64), ((16, 32, 64), 128)])
def test_blocks_above_a_diagonal_may_be_left_to_a_zeroed_output(sizes, n):
    kernel, x = tuned(blocks(*sizes), _causal, lambda c: c["BLOCK"]), torch.rand(n, n, device=DEVICE)
    kernel[grid](x, out := 0 * x, n)
    assert (torch.equal(out, x.tril()), kernel.best_config.kwargs["BLOCK"]) == (True, 16)
    assert kernel.checked_against == "configs"


@triton.jit
def _gathering(x_ptr, out_ptr, n, BLOCK: tl.constexpr, HOW: tl.constexpr):
    offs = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    x = tl.load(x_ptr + offs, offs < n, 0)
    if HOW == "parts":
        tl.store(out_ptr + tl.program_id(0), tl.sum(x))
    elif HOW == "sparse":
        tl.store(out_ptr + offs, x, x != 0)
    elif BLOCK == 16:
        tl.store(out_ptr + offs, x, offs < n)
    else:
        tl.atomic_add(out_ptr + offs, x, x != 0)


@quiet
@pytest.mark.parametrize(("how", "length"), [("parts", 4), ("sparse", 64), ("add", 64)])
def test_kernels_that_rely_on_zeros_keep_every_config(how, length):
    kernel, x = tuned(blocks(16, 32), _gathering), (torch.arange(64, device=DEVICE) < 32).float()
    kernel[grid](x, out := x.new_zeros(length), 64, HOW=how)
    assert (out.sum().item(), kernel.best_config.kwargs["BLOCK"], kernel.checked_against) == (
        32,
        32,
        "configs",
    )


def test_an_answer_without_zeros_costs_no_further_launch():
    kernel, x = tuned(blocks(32, 64)), torch.ones(200, device=DEVICE)
    kernel[grid](x, 0 * x, 200)
    assert len(kernel.fn.launched) == 2 * 2 + 1


def wrong_by_name(fn, configs, arguments, reference):
    """The blocks that a worker of `warptune tune` refutes."""

    def inputs(n, device):
        return grid, [x.to(device) if isinstance(x, torch.Tensor) else x for x in arguments()]

    warptune.autotune(configs, ["n"], name="skipping", inputs=inputs, reference=reference)(fn)
    space = Space(kernel := registry.get("skipping"), kernel.parse({"n": 200}), "cuda")
    fixture, launch = Fixture(kernel, space.problem, DEVICE, 0), space.variants["triton"].launch
    return [x.knobs["BLOCK"] for x in space.ranked("triton") if fixture.fault(fixture.bind(launch, x.knobs))]


@references
@pytest.mark.parametrize(("others", "wrong"), [(blocks(32, 64), [128]), (blocks(64, FAULT=1), [])])
def test_a_worker_refutes_skipping_unless_all_rely_on_it(reference, others, wrong):
    arguments = lambda: (signed(), 0 * signed(), 200, 0)  # noqa: E731
    assert wrong_by_name(_clamp, blocks(128, FAULT=1) + others, arguments, reference) == wrong


@pytest.mark.parametrize("last", [0, 3], ids=["one does not", "all do"])
def test_a_worker_refutes_writing_around_a_view_that_a_reference_names(last):
    sizes = [16, 32, 64, 128, 256, 512]
    configs = blocks(*sizes, FAULT=3) + blocks(1024, FAULT=last)
    arguments = lambda: (signed(), torch.zeros(400, device=DEVICE)[:200], 200)  # noqa: E731
    assert sorted(wrong_by_name(twofold, configs, arguments, doubled)) == ([] if last else sizes)


def test_a_borrowed_config_that_writes_around_a_view_is_not_launched(card):
    kernel = tuned(blocks(32, 64) + blocks(128, FAULT=3), on_miss="nearest", reference=doubled)
    kernel[grid](signed()[:128], torch.ones(400, device=DEVICE)[:128], 128)
    assert kernel.best_config.kwargs["BLOCK"] == 128
    with warnings.catch_warnings(action="ignore"):
        kernel[grid](signed(), (whole := torch.ones(400, device=DEVICE))[:200], 200)
    assert whole[200:].eq(1).all()


@pytest.mark.parametrize("dtype", [torch.float16, torch.int32])
@pytest.mark.parametrize("reference", [None, doubled], ids=["configs", "reference"])
def test_a_zero_that_is_written_over_a_zero_around_a_view_shows(reference, dtype):
    kernel, whole = tuned(blocks(32, 64) + blocks(128, FAULT=3), reference=reference), signed(dtype).zero_()
    with pytest.warns(RuntimeWarning, match="cannot win"):
        kernel[grid](signed(dtype)[:100], whole[:100], 100)
    assert (kernel.best_config.kwargs, whole[100:].any()) == ({"BLOCK": 64}, False)
