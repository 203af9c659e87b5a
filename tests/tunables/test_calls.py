"""`warptune.tunable` in the caller's process, on the CPU."""

import time
import warnings
from concurrent.futures import ThreadPoolExecutor

import numba
import numpy as np
import pytest
import torch
import triton
import triton.language as tl
from torch.testing import assert_close

import warptune
from warptune import source
from warptune.dropin.arguments import Call
from warptune.kernels.core.errors import InputError, NoConfigError, NotFoundError
from warptune.kernels.core.hashing import source_hash

BLOCKS = {"block": [64, 8, 4, 2]}
WRONG = "gave wrong results"


def doubled(x):
    return 2 * x


def whole_blocks(x, *, block):
    """It drops a partial block."""
    out, n = torch.empty_like(x) if torch.is_tensor(x) else np.empty_like(x), len(x) // block * block
    out[:n] = 2 * x[:n]
    time.sleep(5e-4 * (block != 64))
    return out


def tuned(function=whole_blocks, knobs=BLOCKS, **options):
    return warptune.tunable(knobs, **options)(function)


@pytest.fixture(autouse=True)
def no_other_warnings():
    with warnings.catch_warnings():
        warnings.simplefilter("error", RuntimeWarning)
        yield


def test_the_fastest_wins_is_stored_and_then_needs_no_database(monkeypatch):
    x, first, later = torch.randn(128), tuned(reference=doubled), tuned(reference=doubled, on_miss="error")
    for function, origin in (first, "tuned"), (later, "stored"):
        assert_close(function(x), 2 * x)
        assert (function.config, function.origin, function.checked_against) == (
            {"block": 64},
            origin,
            "reference",
        )
    answer = warptune.best(
        "whole_blocks", {"x": 128, "dtype": "float32", "signature": "float32"}, device="cpu"
    )
    assert (answer.config, answer.match) == ({"block": 64}, "exact")
    with pytest.raises(NotFoundError, match="x=256"):
        later(torch.randn(256))
    monkeypatch.setattr(source, "for_calls", pytest.fail)
    assert_close(later(x + 1), 2 * x + 2)


@pytest.mark.parametrize("reference", [doubled, None])
@pytest.mark.parametrize(
    ("make", "blocks"),
    [(torch.Tensor.float, [4, 8, 64]), (torch.Tensor.numpy, [4, 8, 64]), (torch.Tensor.long, [64, 8, 4])],
)
def test_a_config_that_leaves_part_of_its_result_unwritten_never_wins(make, reference, blocks):
    x, function = make(torch.randn(1000) * 100), tuned(knobs={"block": blocks}, reference=reference)
    with pytest.warns(RuntimeWarning, match="40 elements of the result unwritten"):
        assert_close(function(x), 2 * x)
    assert function.config["block"] != 64


def test_a_majority_that_leaves_the_same_elements_unwritten_loses():
    x, function = torch.randn(72), tuned(knobs={"block": [64, 32, 16, 8]})
    with pytest.warns(RuntimeWarning, match="3 of the configs"):
        assert_close(function(x), 2 * x)
    assert function.checked_against is None


@pytest.mark.parametrize("fault", ["value", "shape", "dtype", "missing", "number", "raises"])
def test_every_part_of_a_result_is_checked(fault):
    def parts(x, *, way):
        if way:
            time.sleep(2e-4)
            return {"sum": x.sum(), "rest": (x + 1, 3)}
        rest = {"value": x, "shape": x[None] + 1, "dtype": x.double() + 1, "missing": None, "number": x + 1}
        return {"sum": x.sum(), "rest": (rest[fault], 3 + (fault == "number"))}

    for reference in (None, lambda x: {"sum": x.sum(), "rest": (x + 1, 3)}):
        function, x = tuned(parts, {"way": [0, 1, 2]}, reference=reference), torch.randn(9)
        with warnings.catch_warnings(action="ignore"):
            assert_close(function(x), parts(x, way=1))
        assert function.origin == "tuned"


@pytest.mark.parametrize("reference", [lambda pair, scale: (pair[0] + 1) * scale, None])
@pytest.mark.parametrize("make", [torch.from_numpy, np.asarray])
def test_arguments_change_once_and_what_configs_write_there_is_checked(make, reference):
    def step(pair, scale, *, way):
        state, count = pair
        state += 1
        count += 1 if way else 2
        time.sleep(2e-4 * way)
        return state * scale

    function = tuned(step, {"way": [0, 1, 2]}, reference=reference)
    state, count = make(np.full(12, 7.0))[::2], make(np.zeros(1, int))
    with pytest.warns(RuntimeWarning, match="in pair.1"):
        result = function([state, count], scale=0.5)
    assert (result.tolist(), state.tolist(), count.tolist()) == ([4] * 6, [8] * 6, [1])


@pytest.mark.parametrize("reference", [lambda x, out: out.copy_(2 * x), None])
def test_an_output_that_holds_the_answer_hides_nothing(reference):
    def fill(x, out, *, block):
        n = len(x) // block * block
        out[:n] = 2 * x[:n]
        return out

    x = torch.randn(72)
    with pytest.warns(RuntimeWarning, match="1 of the configs.*block=64"):
        tuned(fill, reference=reference)(x, 2 * x)


def test_copies_of_overlapping_arrays_overlap():
    def shift(behind, ahead, *, block):
        assert np.shares_memory(behind, ahead)
        behind += 1
        return ahead.copy()

    function, u = tuned(shift), np.ones(4)
    assert (function(u[:-1], u[1:]).tolist(), function.origin) == ([2, 2, 1], "tuned")
    assert u.tolist() == [2, 2, 2, 1]


@pytest.mark.parametrize("reference", [doubled, None])
@pytest.mark.parametrize("dtype", [torch.float32, torch.int32])
def test_a_warm_up_on_zeros_lets_no_wrong_config_win(dtype, reference):
    def half_done(x, *, block):
        time.sleep(2e-4 * (block != 2))
        return 2 * x * (torch.arange(8) < (4 if block == 2 else 8))

    function = tuned(half_done, reference=reference)
    with pytest.warns(RuntimeWarning, match=WRONG):
        results = [function(torch.full((8,), value, dtype=dtype)).tolist() for value in (0, 1)]
    assert results == [[0] * 8, [2] * 8]


def test_a_first_config_that_gives_zeros_is_outvoted():
    function = tuned(lambda x, *, block: x * (block != 64))
    with pytest.warns(RuntimeWarning, match=WRONG):
        assert function(torch.ones(2)).tolist() == [1, 1]


def test_a_nearest_winner_is_checked_on_the_call():
    tuned(reference=doubled)(torch.randn(1024))
    function, x = tuned(reference=doubled, on_miss="nearest"), torch.randn(1000)
    function(torch.randn(2048))
    assert (function.origin, function.config) == ("nearest", {"block": 64})
    with pytest.warns(RuntimeWarning, match=WRONG):
        assert_close(function(x), 2 * x)
    assert function.config != {"block": 64}


def test_problems_differ_by_shape_layout_dtype_and_options_but_not_by_a_floats_value():
    def scaled(x, factor=1.0, mode="a", *, block):
        return x * factor

    x, function = torch.randn(4, 4), tuned(scaled, {"block": [1, 2]})
    others = [(x.T,), (x[:2],), (x.double(),), (x, 2), (x, 3), (x, 1.0, "b"), (x.numpy(),), (x[0, 1:],)]
    for arguments in [(x,), *others]:
        function(*arguments)
        assert function.origin == "tuned", arguments
    assert_close(function(factor=0.25, x=x), x / 4)
    assert function.origin == "stored"


def test_constraints_take_arguments_and_knobs_by_name():
    function, x = tuned(constraints=[lambda block, x: len(x) % block == 0]), torch.randn(6)
    assert_close(function(x), 2 * x)
    assert function.config == {"block": 2}
    with pytest.raises(InputError, match="No config of whole_blocks is legal"):
        function(torch.randn(7))


def test_a_large_space_is_searched_within_its_trials():
    seen = set()

    def noted(x, **knobs):
        seen.add(tuple(knobs.values()))
        return x + 1

    tuned(noted, {"a": range(20), "b": range(20)}, trials=6)(torch.randn(4))
    assert len(seen) == 6


def test_nothing_is_tuned_while_nothing_may_run(monkeypatch):
    function, x = tuned(knobs={"block": [8, 64]}), torch.randn(64)
    with monkeypatch.context() as capturing:
        capturing.setattr(Call, "may_run", False)
        assert_close(function(x), 2 * x)
        assert (function.origin, function.config) == ("first", {"block": 8})
    function(x)
    assert (function.origin, function.config) == ("tuned", {"block": 64})


def test_gradients_and_random_numbers_are_those_of_one_call():
    def noisy(x, *, block):
        return x * torch.rand_like(x)

    x, function = torch.ones(5, requires_grad=True), tuned(noisy)
    torch.manual_seed(3)
    function(x).sum().backward()
    torch.manual_seed(3)
    assert_close(x.grad, torch.rand(5))
    assert function.checked_against == "configs"
    with torch.inference_mode():
        assert tuned(reference=doubled)(torch.ones(64)).sum() == 128


def test_threads_tune_a_problem_once():
    function = tuned()
    with ThreadPoolExecutor(3) as pool:
        assert [y.sum() for y in pool.map(function, torch.ones(3, 64))] == [128] * 3
    assert function.origin == "tuned"


@triton.jit
def double_kernel(x_ptr, out_ptr, BLOCK: tl.constexpr):
    offs = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out_ptr + offs, 2 * tl.load(x_ptr + offs))


def test_a_triton_body(gpu_device):
    @warptune.tunable(knobs={"block": [64, 32, 3]}, reference=lambda x: 2 * x.double())
    def twice(x, *, block):
        out = torch.empty_like(x)
        double_kernel[(len(x) // block,)](x, out, block)
        return out

    x = torch.randn(96, device=gpu_device)
    with pytest.warns(RuntimeWarning, match=WRONG):
        assert_close(twice(x), 2 * x)
    assert twice.config == {"block": 32}


def test_a_numba_function():
    @warptune.tunable(knobs={"block": [4, 64]}, reference=doubled)
    @numba.njit
    def twice(x, block):
        out = np.empty_like(x)
        for i in range(len(x) // block * block):
            out[i] = 2 * x[i]
        return out

    for n in (12, 100, 5000, 2**18 + 4):  # glibc gives each from another place
        with pytest.warns(RuntimeWarning, match=WRONG):
            assert (twice(np.ones(n)) == 2).all()


def test_a_function_without_a_file_is_stored_and_an_edit_tunes_it_again():
    cell = "@warptune.tunable(knobs={'block': [1, 2]})\ndef cell(x, *, block):\n    return x + %d"
    origins = []
    for number in (1, 1, 2):
        exec(cell % number, scope := {"__name__": "__main__", "warptune": warptune})
        assert scope["cell"](torch.ones(1)).item() == 1 + number
        origins.append(scope["cell"].origin)
    assert origins == ["tuned", "stored", "tuned"]


def test_the_source_of_a_cupy_kernel_counts():
    kind = type("RawKernel", (), {"__module__": "cupy._core.raw", "code": property(lambda self: text)})
    hashes = set()
    for text in ("a", "b", "a"):  # noqa: B007
        hashes.add(source_hash(kind()))
    assert len(hashes) == 2


def test_an_error_of_the_function_or_the_reference_is_the_callers():
    with pytest.raises(IndexError):
        tuned(lambda x, *, block: x[99])(torch.ones(2))
    with pytest.raises(InputError, match="reference of whole_blocks raised IndexError"):
        tuned(reference=lambda x: x[99])(torch.ones(64))
    with pytest.raises(NoConfigError, match="4 wrong"):
        tuned(reference=lambda x: 3 * x)(torch.ones(64))


def test_a_tensor_that_cannot_be_copied_runs_untuned():
    function = tuned(lambda x, *, block: x * 2)
    with pytest.warns(RuntimeWarning, match="cannot be copied"):
        assert torch.vmap(function)(torch.ones(2, 1)).tolist() == [[2], [2]]


@pytest.mark.parametrize(
    ("use", "message"),
    [
        (lambda: warptune.tunable(whole_blocks), "must give each knob's values"),
        (lambda: tuned(knobs={"block": []}), "needs a list of distinct"),
        (lambda: tuned(knobs={"tile": [1]}), "no parameter for the knob 'tile'"),
        (lambda: tuned(constraints=[lambda n: True]), "takes 'n'; it may take x, block"),
        (lambda: tuned(3), "goes above a function"),
        (lambda: tuned()(torch.ones(2), block=2), "was given block"),
        (lambda: tuned()(torch.nn.Linear(1, 1)), "copy of x, which is a Linear"),
        (lambda: tuned()(3), "needs a tensor or an array"),
        (
            lambda: tuned(lambda x, *, block: object())(torch.ones(2)),
            "object in the result cannot be checked",
        ),
    ],
)
def test_bad_input_is_named(use, message):
    with pytest.raises(InputError, match=message):
        use()
