"""The public scans against torch and plain loops."""

import math

import pytest
import torch
from torch.testing import assert_close

import warptune
from tests.kernels.marks import slow_except
from warptune.kernels.core import registry
from warptune.kernels.core.space import Space

NAN, INF = math.nan, math.inf
TORCH = {
    "sum": torch.cumsum,
    "prod": torch.cumprod,
    "min": lambda x, dim: torch.cummin(x, dim).values,
    "max": lambda x, dim: torch.cummax(x, dim).values,
    "logsumexp": torch.logcumsumexp,
}
IDENTITY = {"sum": 0, "prod": 1, "min": INF, "max": -INF, "logsumexp": -INF}


@pytest.mark.parametrize("op", slow_except(["sum"], TORCH))
@pytest.mark.parametrize(
    ("reverse", "exclusive"), [(False, False), (True, False), (False, True), (True, True)]
)
@pytest.mark.parametrize("dim", [0, -1])
def test_matches_torch(device, op, reverse, exclusive, dim):
    x = torch.rand(7, 19, device=device) + 0.5
    seen = x.flip(dim) if reverse else x
    expected = TORCH[op](seen, dim)
    if exclusive:
        expected = expected.roll(1, dim)
        expected.select(dim, 0).fill_(IDENTITY[op])
    expected = expected.flip(dim) if reverse else expected
    assert_close(warptune.scan(x, dim, op=op, reverse=reverse, exclusive=exclusive), expected)


@pytest.mark.parametrize(
    "dtype",
    slow_except([torch.int8], [torch.bool, torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64]),
)
@pytest.mark.parametrize("op", slow_except(["sum"], ["sum", "prod", "min", "max"]))
def test_integers_are_exact_and_take_torchs_dtype(device, dtype, op):
    x = torch.randint(-120, 120, (3, 37), device=device).to(dtype)
    assert torch.equal(actual := warptune.scan(x, op=op), expected := TORCH[op](x, -1))
    assert actual.dtype == expected.dtype


@pytest.mark.parametrize("op", slow_except(["sum"], TORCH))
def test_special_values_spread_forward_only(device, op):
    x = torch.tensor(
        [[1, -INF, -INF, 2, NAN, 3], [INF, INF, 1, 0, 2, 3], [-INF, -INF, 0, 1, 2, 3]], device=device
    )
    assert_close(warptune.scan(x, op=op).cpu(), TORCH[op](x.cpu(), -1), equal_nan=True)


def serial_recurrence(a, b):
    h, states = 0.0, []
    for gain, push in zip(a.tolist(), b.tolist(), strict=True):
        states.append(h := gain * h + push)
    return torch.tensor(states, dtype=torch.float64)


@pytest.mark.slow
@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("variant", ["serial", "lookback", "reduce_then_scan"])
def test_an_operator_that_does_not_commute_equals_a_serial_loop(gpu_device, variant, reverse):
    """Five tiles and three elements, in small whole numbers, so any change of order changes the bits."""
    device = gpu_device
    a = torch.randint(0, 2, (5 * 256 + 3,), device=device) * 2.0 - 1
    b = torch.randint(-9, 9, a.shape, device=device).float()
    kernel = registry.get("linear_recurrence")
    space = Space(kernel, kernel.describe(a, b, reverse=reverse), "cuda")
    expected = serial_recurrence(a.flip(0), b.flip(0)).flip(0) if reverse else serial_recurrence(a, b)
    configs = sorted(space.ranked(variant), key=space.position)
    for config in configs if device == "cuda" else configs[:2]:
        out = torch.full_like(a, NAN)
        space.variants[variant].launch(space.problem, a, b, out, **config.knobs)
        assert torch.equal(out.cpu().double(), expected), config


def test_gains_that_overflow_before_the_first_input_do_no_harm(device):
    a, b = torch.full((300,), 4.0, device=device), torch.zeros(300, device=device)
    a[-5], b[-5] = 0, 1
    assert_close(warptune.linear_recurrence(a, b).cpu(), serial_recurrence(a, b).float())


def test_a_nan_gain_is_never_cancelled_by_a_zero(device):
    a, b = torch.tensor([[1, 0, NAN, 0, 1], [0, 0, 0, 0, 1]], device=device)
    assert_close(warptune.linear_recurrence(a, b).cpu(), serial_recurrence(a, b).float(), equal_nan=True)


def test_logsumexp_keeps_small_terms(device):
    x = torch.tensor([0.0, -20.0], device=device)
    assert_close(warptune.scan(x, op="logsumexp"), x.logcumsumexp(0), rtol=1e-5, atol=0)


@pytest.mark.slow
def test_deterministic_bits_do_not_depend_on_out(device):
    x = torch.randn(2, 2100, device=device) * 10.0 ** torch.randint(-4, 5, (2, 2100), device=device)
    assert torch.equal(
        warptune.scan(x, deterministic=True, out=x.new_empty(2100, 2).T), warptune.scan(x, deterministic=True)
    )


@pytest.mark.slow
def test_half_precision_is_rounded_once(device):
    ones = torch.ones(5000, dtype=torch.float16, device=device)
    assert torch.equal(warptune.scan(ones), torch.arange(1, 5001, device=device).half())


@pytest.mark.parametrize(
    "view",
    [
        lambda x: x[1:, :, 3:],
        lambda x: x[:, ::2, ::3],
        lambda x: x.permute(2, 0, 1),
        lambda x: x[:1].expand(3, -1, -1),
        lambda x: x.flatten().unfold(0, 6, 2)[:9, None],
    ],
)
@pytest.mark.parametrize("dim", [0, 1, 2])
def test_a_view_gives_what_its_dense_copy_gives(device, view, dim):
    base = torch.randint(-50, 50, (3, 5, 11), device=device).float()
    before, x = base.clone(), view(base)
    assert torch.equal(warptune.scan(x, dim), x.contiguous().cumsum(dim))
    assert torch.equal(base, before)


@pytest.mark.parametrize("shape", [(0,), (0, 5), (5, 0), ()])
@pytest.mark.parametrize("exclusive", [False, True])
def test_empty_and_scalar_tensors(device, shape, exclusive):
    x = torch.full(shape, 3.0, device=device)
    assert_close(warptune.scan(x, exclusive=exclusive), x * (not exclusive))
    assert_close(warptune.linear_recurrence(x, x), x)
