"""Right configs are not called wrong, wrong ones do not pass, and a kernel that works is never broken."""

import importlib.util
import warnings

import pytest
import torch
import triton
import triton.language as tl

import warptune
from tests.dropin.subjects import DEVICE, blocks, grid, run, tuned, twofold
from tests.service import exchanging
from warptune.dropin import keeper
from warptune.dropin.access import access_of
from warptune.dropin.arguments import Call
from warptune.dropin.comparing import rounding_of

quiet = pytest.mark.filterwarnings("error::RuntimeWarning:tests")


def doubled(args):
    return {"out_ptr": 2 * args["x_ptr"]}


@triton.jit
def _by_block(x_ptr, parts_ptr, n, BLOCK: tl.constexpr, HOW: tl.constexpr = "store", FAULT: tl.constexpr = 0):
    offs = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    x = tl.load(x_ptr + offs, offs < n - FAULT, 0)
    if HOW == "add":
        tl.atomic_add(parts_ptr + tl.program_id(0), tl.sum(x))
    else:
        tl.store(parts_ptr + tl.program_id(0), tl.max(x) if HOW == "max" else tl.sum(x))


@quiet
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.int32])
@pytest.mark.parametrize("sizes", [(16, 32), (16, 32, 64, 128)])
def test_partial_sums_of_ones_under_a_reset(sizes, dtype):
    kernel, x = (
        tuned(blocks(*sizes), _by_block, reset_to_zero=["parts_ptr"]),
        torch.ones(64).to(DEVICE, dtype),
    )
    kernel[grid](x, parts := torch.full_like(x[:4], 9), 64)
    assert (parts.sum().item(), kernel.origin, kernel.checked_against) == (64, "tuned", "configs")


@quiet
@pytest.mark.parametrize("how", ["store", "add", "max"])
def test_partial_results_beside_whatever_the_buffer_held(how):
    configs = [*blocks(16, 32, 64), triton.Config({"BLOCK": 32}, num_warps=2)]
    kernel, x, parts = tuned(configs, _by_block), *torch.randn(2, 500, device=DEVICE)
    kernel[grid](x, parts, 500, HOW=how)
    assert (kernel.best_config.kwargs, kernel.checked_against) == ({"BLOCK": 64}, "configs")


@quiet
def test_partial_sums_whose_last_block_adds_little():
    kernel, x = tuned(blocks(128, 256), _by_block), torch.ones(129, dtype=torch.float16, device=DEVICE)
    kernel[grid](x, torch.zeros(2, device=DEVICE), 129)
    assert kernel.checked_against == "configs"


def test_partial_sums_that_lack_a_term_are_wrong():
    kernel, x = tuned(blocks(16, 32) + blocks(64, FAULT=1), _by_block), torch.rand(500, device=DEVICE) + 1
    with pytest.warns(RuntimeWarning, match="1 of the configs .* cannot win"):
        kernel[grid](x, parts := torch.zeros_like(x), 500)
    torch.testing.assert_close(parts.sum(), x.sum())


@triton.jit
def _misplaced(x_ptr, out_ptr, n, BLOCK: tl.constexpr, FAULT: tl.constexpr = 0):
    offs = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    x = tl.load(x_ptr + offs, offs < n)
    tl.store(out_ptr + (n - 1 - offs if FAULT == 1 else offs), x, offs < (n // 2 if FAULT == 2 else n))


@pytest.mark.parametrize("fault", [1, 2], ids=["reversed", "without a half that adds up to zero"])
def test_an_equal_total_excuses_no_fault(fault):
    kernel, x = tuned(blocks(32, 64) + blocks(128, FAULT=fault), _misplaced), torch.randn(100, device=DEVICE)
    x = torch.stack([x, -x], 1).flatten()
    with pytest.warns(RuntimeWarning, match="cannot win"):
        kernel[grid](x, out := torch.zeros_like(x), 200)
    assert torch.equal(out, x)


@triton.jit
def _off(x_ptr, out_ptr, n, BLOCK: tl.constexpr, SOME: tl.constexpr = 0.0, ALL: tl.constexpr = 0.0):
    offs = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    x = tl.load(x_ptr + offs, offs < n).to(tl.float32)
    tl.store(out_ptr + offs, x * (1 + ALL) + tl.where(offs % 50 == 0, SOME, 0), offs < n)


@pytest.mark.parametrize(
    ("dtype", "error", "passes"),
    [
        (torch.float16, {"SOME": 3e-4}, True),
        (torch.float16, {"ALL": 3e-4}, True),
        (torch.float32, {"SOME": 3e-4}, False),
        (torch.float16, {"SOME": 0.1}, False),
        (torch.float16, {"ALL": 0.008}, False),
    ],
)
def test_a_wide_output_is_held_to_its_narrow_inputs(dtype, error, passes):
    kernel, x = tuned(blocks(16, 32) + blocks(64, **error), _off), torch.randn(200).to(DEVICE, dtype)
    with warnings.catch_warnings(record=True, action="always") as caught:
        kernel[grid](x, torch.zeros(200, device=DEVICE), 200)
    refuted = any("cannot win" in str(warning.message) for warning in caught)
    assert (kernel.best_config.kwargs["BLOCK"], refuted) == ((64, False) if passes else (32, True))


@triton.jit
def _product(a, b, PRECISION: tl.constexpr):
    return tl.dot(a, b, input_precision=PRECISION)


@triton.jit
def _multiplied(x_ptr, HOW: tl.constexpr):
    tl.store(x_ptr, _product(tl.load(x_ptr), tl.load(x_ptr), HOW))


@triton.jit
def _rounded(x_ptr, HOW: tl.constexpr):
    tl.store(x_ptr, tl.load(x_ptr).to(tl.bfloat16))


@pytest.mark.parametrize(
    ("fn", "dtype", "how", "rtol"),
    [
        (_multiplied, torch.float32, "tf32", 1e-2),
        (_multiplied, torch.float32, None, 1e-2),
        (_multiplied, torch.float32, "ieee", 1e-4),
        (_multiplied, torch.float64, None, 1e-10),
        (_multiplied, torch.bfloat16, "ieee", 4e-2),
        (_multiplied, torch.float8_e4m3fn, "ieee", 4e-2),
        (_rounded, torch.float32, None, 4e-2),
        (twofold, torch.float32, tl.float16, 1e-2),
    ],
)
def test_tolerance_follows_the_narrowest_arithmetic(fn, dtype, how, rtol):
    call = Call(["x_ptr", "HOW"], (torch.empty(1, dtype=dtype),), {})
    assert rounding_of(access_of(fn.fn), call, [{"HOW": how}]) == rtol


@triton.jit
def _put(where, what):
    tl.store(where, what)


@triton.jit
def _busy(a, b, c, d, e, f, g, table):
    p = a + tl.load(b)
    block = tl.make_block_ptr(c, (4,), (1,), (0,), (4,), (0,))
    for _ in range(2):
        _put(what=tl.load(p).to(d.dtype.element_ty), where=tl.advance(block, (1,)))
        p = d
    tl.atomic_add(e, 1)
    f.store([0], g.load([0]))
    tl.inline_asm_elementwise("", "", [table], tl.int32, False, 1)


def test_the_source_says_what_is_read_and_written():
    access = access_of(_busy.fn)
    arguments = set(_busy.arg_names)
    assert (access.read & arguments, access.written & arguments) == ({*"abdeg", "table"}, {*"cef", "table"})


@pytest.mark.parametrize(
    ("configs", "block"),
    [
        (blocks(128) + blocks(32, FAULT=1), 128),
        (blocks(100, 128) + blocks(32, FAULT=1), 128),
        (blocks(128, 32, FAULT=3), 128),
    ],
    ids=["a tie", "after one that does not compile", "all write past the end"],
)
def test_where_the_vote_cannot_decide_the_first_config_runs(card, configs, block):
    def refuse(*args, **kwargs):
        if kwargs["BLOCK"] == 100:
            raise triton.OutOfResources(2, 1, "shared memory")
        return real(*args, **kwargs)

    x = torch.rand(200, device=DEVICE)
    for _process in range(2):
        kernel, out = tuned(configs), torch.zeros(201, device=DEVICE)
        real, kernel.fn.run = kernel.fn.run, refuse
        with pytest.warns(RuntimeWarning, match="first config that runs is launched, unchecked") as caught:
            [kernel[grid](x, out if len(configs) > 2 else out.new_zeros(200), 200) for _ in range(3)]
        assert sum("unchecked" in str(warning.message) for warning in caught) == 1
        assert (kernel.best_config.kwargs["BLOCK"], kernel.origin, kernel.checked_against) == (
            block,
            "first",
            None,
        )


@triton.jit
def _mean_by_block(x_ptr, parts_ptr, n, BLOCK: tl.constexpr):
    x = tl.load(x_ptr + tl.program_id(0) * BLOCK + tl.arange(0, BLOCK))
    tl.store(parts_ptr + tl.program_id(0), tl.sum(x) / BLOCK)


def test_a_layout_that_follows_the_config_is_not_outvoted_by_a_plurality():
    configs = [*blocks(16, 32, 64), triton.Config({"BLOCK": 64}, num_warps=2)]
    kernel, x = tuned(configs, _mean_by_block), torch.rand(256, device=DEVICE)
    with pytest.warns(RuntimeWarning, match="no answer has enough votes"):
        kernel[grid](x, torch.zeros_like(x), 256)
    assert kernel.best_config is configs[0]


@pytest.mark.filterwarnings("ignore:.*cannot win")
@pytest.mark.parametrize("reference", [None, doubled], ids=["configs", "reference"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.int32])
def test_a_first_call_on_zeros_lets_no_wrong_config_win(card, dtype, reference):
    for _process in range(2):
        kernel = tuned(blocks(32, 64) + blocks(128, FAULT=1), reference=reference)
        zeros = torch.zeros(200, dtype=dtype, device=DEVICE)
        kernel[grid](zeros, out := zeros.clone(), 200)
        assert not out.any()
        assert kernel.checked_against is None or kernel.best_config.kwargs["BLOCK"] == 64
        assert (run(kernel, 200, dtype), kernel.checked_against is None) == (64, False)


@pytest.mark.parametrize("dtype", [torch.int8, torch.int64, torch.float64])
def test_an_answer_in_a_buffer_of_any_dtype_hides_nothing(dtype):
    with pytest.warns(RuntimeWarning, match="cannot win"):
        assert run(tuned(blocks(32, 64) + blocks(128, FAULT=1)), 200, dtype, stale=True) == 64


def test_data_that_never_tells_is_looked_at_ever_less_often_and_reset_once():
    resets = []
    kernel = tuned(
        blocks(32, 64), pre_hook=lambda args, reset_only=False: resets.append(args["out_ptr"] is out)
    )
    x, out = torch.zeros(2, 8, dtype=torch.int32, device=DEVICE)
    with pytest.warns(RuntimeWarning, match="cannot be checked on these arguments") as caught:
        [kernel[grid](x, out, 8) for _ in range(40)]
    looks = keeper.EAGER_CALLS + 3
    warned = sum(warning.category is RuntimeWarning for warning in caught)
    assert (warned, sum(resets), len(kernel.fn.launched), kernel.cache) == (1, 1, 40 + looks, {})


@triton.jit
def _count(x_ptr, n, BLOCK: tl.constexpr):
    offs = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(x_ptr + offs, tl.load(x_ptr + offs, offs < n) + 1, offs < n)


@pytest.mark.parametrize("dtype", [torch.int32, torch.float32])
def test_zeros_that_are_changed_in_place_do_tell(dtype):
    kernel, x = tuned(blocks(32, 64), _count), torch.zeros(99, dtype=dtype, device=DEVICE)
    kernel[grid](x, 99)
    assert (x.tolist(), kernel.checked_against) == ([1] * 99, "configs")


@triton.jit
def _optional(x_ptr, out_ptr, n, state_ptr, BLOCK: tl.constexpr):
    twofold(x_ptr, out_ptr, n, BLOCK)
    if state_ptr is not None:
        tl.atomic_add(state_ptr, 1.0, tl.program_id(0) == 0)


@pytest.mark.parametrize(("option", "total"), [("restore_value", 8), ("reset_to_zero", 1)])
def test_an_argument_to_restore_or_reset_may_be_none(option, total):
    kernel, (x, out) = (
        tuned(blocks(32, 64), _optional, **{option: ["state_ptr"]}),
        torch.rand(2, 99, device=DEVICE),
    )
    kernel[grid](x, out, 99, None)
    kernel[grid](x, out, 99, state := torch.full((1,), 7.0, device=DEVICE))
    assert (torch.equal(out, 2 * x), state.item(), len(kernel.cache)) == (True, total, 2)


@quiet
def test_a_reference_runs_outside_the_callers_modes():
    def reference(args):
        args["out_ptr"].zero_()
        return {"out_ptr": (args["x_ptr"][None] @ (2 * torch.eye(200, device=DEVICE)))[0]}

    kernel = tuned(blocks(32, 64), reference=reference)
    with torch.inference_mode(), torch.autocast(DEVICE, torch.bfloat16):
        assert (run(kernel), kernel.checked_against) == (64, "reference")


def test_a_list_that_is_pruned_to_one_is_still_checked(card):
    def only(fault, **options):
        pruning = {"early_config_prune": lambda configs, args, **_: configs[:1]}
        return tuned(blocks(32, FAULT=fault) + blocks(64), prune_configs_by=pruning, **options)

    with pytest.raises(LookupError, match="no winner is stored"):
        run(only(0, on_miss="error"))
    with pytest.raises(warptune.WarptuneError, match="1 wrong"):
        run(only(1, reference=doubled))
    kernel = only(0, reference=doubled)
    assert (run(kernel), kernel.checked_against, kernel.fn.timed) == (32, "reference", [32])
    assert len(kernel.warmup(torch.float32, torch.float32, 200, grid=(1,))) == 1


def test_a_kernel_that_cannot_be_described_is_left_to_triton(card, monkeypatch):
    monkeypatch.setattr("warptune.dropin.identity.code_of", lambda fn: 1 / 0)
    monkeypatch.setattr("warptune.dropin.identity.source_hash", lambda code: code.hashed())
    with pytest.warns(RuntimeWarning, match="cannot describe twofold .* so Triton tunes it"):
        assert run(tuned(blocks(32, 64))) == 64


NAMESAKE = """
import triton, triton.language as tl
@triton.jit
def kernel(x_ptr, out_ptr, n, BLOCK: tl.constexpr):
    offs = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    x = tl.load(x_ptr + offs, offs < n)
    tl.store(out_ptr + offs, {}, offs < n)
"""


def test_namesakes_in_two_modules_keep_their_own_winners(card, tmp_path, monkeypatch):
    def namesake(name, result):
        (file := tmp_path / f"{name}.py").write_text(NAMESAKE.format(result))
        spec = importlib.util.spec_from_file_location(name, file)
        spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
        return module.kernel

    def outcomes():
        kernels = [
            tuned(blocks(32, 64), fn, lambda c, best=best: 1 + abs(c["BLOCK"] - best)) for fn, best in pairs
        ]
        return [(run(kernel), kernel.origin) for kernel in kernels]

    pairs = [(namesake("one", "2 * x"), 32), (namesake("other", "x + x"), 64)]
    assert outcomes() == [(32, "tuned"), (64, "tuned")]
    assert outcomes() == [(32, "stored"), (64, "stored")]
    exchanging.run("export", file := tmp_path / "winners.json", "--winners")
    monkeypatch.setenv("WARPTUNE_DB", f"sqlite:///{tmp_path / 'other.db'}")
    monkeypatch.setenv("WARPTUNE_CONFIGS", str(file))
    assert outcomes() == [(32, "stored"), (64, "stored")]


@pytest.mark.parametrize(("fault", "length"), [(3, 200), (2, 1)], ids=["past its end", "only a pointer"])
def test_what_is_written_beyond_a_view_is_compared(fault, length):
    kernel, x = tuned(blocks(32, 64) + blocks(128, FAULT=fault)), torch.rand(200, device=DEVICE)
    whole = torch.ones(400, device=DEVICE)
    with pytest.warns(RuntimeWarning, match="cannot win.* the storage around out_ptr"):
        kernel[grid](x, whole[:length], 200)
    assert torch.equal(whole, torch.cat([2 * x, torch.ones_like(x)]))


@pytest.mark.parametrize(("configs", "block"), [(blocks(32), 32), ([], 64)], ids=["some do", "all do"])
def test_writing_past_a_view_that_a_reference_names(card, configs, block):
    kernel = tuned(blocks(64, 128, FAULT=3) + configs, reference=doubled)
    with warnings.catch_warnings(action="ignore"):
        kernel[grid](torch.rand(200, device=DEVICE), torch.ones(400, device=DEVICE)[:200], 200)
    assert (kernel.best_config.kwargs["BLOCK"], kernel.checked_against) == (block, "reference")


@pytest.mark.parametrize("value", [torch.nan, -torch.inf])
def test_a_first_call_that_has_overflowed_lets_no_wrong_config_win(value):
    kernel, x = tuned(blocks(32, 64) + blocks(128, FAULT=1)), torch.full((200,), value, device=DEVICE)
    with pytest.warns(RuntimeWarning, match="cannot win"):
        kernel[grid](x, x.clone(), 200)
    assert run(kernel) == 64


@triton.jit
def _scaled(x_ptr, out_ptr, n, factor, parts_ptr, BLOCK: tl.constexpr, FAULT: tl.constexpr = 0):
    offs = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    x = tl.load(x_ptr + offs, offs < n, 0)
    if parts_ptr is None:
        x *= factor
    else:
        tl.store(parts_ptr + tl.program_id(0), factor * tl.sum(x))
    tl.store(out_ptr + offs, x, offs < n - FAULT)


def test_a_call_that_changes_no_zero_is_no_check():
    kernel, x = tuned(blocks(32, 64) + blocks(128, FAULT=1), _scaled), torch.rand(200, device=DEVICE)
    kernel[grid](x, torch.zeros_like(x), 200, 0.0, None)
    with pytest.warns(RuntimeWarning, match="cannot win"):
        kernel[grid](x, out := torch.zeros_like(x), 200, 2.0, None)
    assert torch.equal(out, 2 * x)


@quiet
def test_partial_results_that_are_all_zero_refute_nothing():
    kernel, x = tuned(blocks(16, 64, 128), _scaled), torch.rand(64, device=DEVICE)
    for factor, origin in [(0.0, "first"), (1.0, "tuned")]:
        kernel[grid](x, torch.zeros_like(x), 64, factor, torch.rand(4, device=DEVICE))
        assert kernel.origin == origin


def test_configs_are_checked_on_the_branch_that_a_gradient_chooses():
    def fault(args):
        return int(args["x_ptr"].requires_grad and args["BLOCK"] == 64)

    kernel = tuned(
        blocks(16, 32, 64), triton.heuristics({"FAULT": fault})(twofold), lambda config: 1 / config["BLOCK"]
    )
    x = (torch.rand(200, device=DEVICE) + 1).requires_grad_()
    with pytest.warns(RuntimeWarning, match="cannot win"):
        kernel[grid](x, out := torch.zeros_like(x), 200)
    assert torch.equal(out, 2 * x)
