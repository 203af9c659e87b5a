"""The public scans against torch and plain loops."""

import math
from functools import partial
from itertools import pairwise

import numpy as np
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


@pytest.mark.parametrize("op", slow_except(["sum"], TORCH))
@pytest.mark.parametrize(
    ("reverse", "exclusive"), slow_except([(True, True)], [(False, False), (True, True)])
)
def test_each_segment_is_a_call_of_its_own_even_beside_nan(device, op, reverse, exclusive):
    x, offsets = torch.rand(2, 23, device=device) + 0.5, [0, 0, 1, 7, 7, 7, 12, 23, 23]
    x[0, 7:12], x[1, 7:12] = NAN, INF
    scan = partial(warptune.scan, op=op, reverse=reverse, exclusive=exclusive)
    expected = torch.cat([scan(x[:, first:end]) for first, end in pairwise(offsets)], 1)
    strided = torch.tensor(offsets, dtype=torch.int32, device=device).repeat_interleave(2)[::2]
    for segments in (offsets, np.array(offsets), strided):
        assert_close(scan(x, segments=segments), expected, equal_nan=True)


def test_offsets_that_change_unseen_are_followed(device):
    x, offsets = torch.ones(4, device=device), torch.tensor([0, 1, 4], device=device)
    for _ in range(3):
        assert warptune.scan(x, segments=offsets).tolist() == [1, 1, 2, 3]
    offsets.data[1] = 3
    assert warptune.scan(x, segments=offsets).tolist() == [1, 2, 3, 1]
    offsets.data[1] = 2**40
    with pytest.raises(ValueError, match="decreases"):
        [warptune.scan(x, segments=offsets).tolist() for _ in range(2)]


@pytest.mark.parametrize("dim", slow_except([1], [0, 1, 2]))
@pytest.mark.parametrize("gates", slow_except([[4]], [[], [4], [3, 1], [2, 1, 4], [2, 3, 1]]))
def test_gates_broadcast_and_a_state_carries_on_where_a_call_ended(device, gates, dim):
    a, b = torch.rand(gates, device=device), torch.randn(2, 3, 4, device=device)
    whole = warptune.linear_recurrence(a.expand_as(b).contiguous(), b, dim)
    assert_close(warptune.linear_recurrence(a, b, dim), whole)
    rest = [x.narrow(dim, 1, b.shape[dim] - 1) for x in (a.expand_as(b), b, whole)]
    assert_close(warptune.linear_recurrence(*rest[:2], dim, initial=whole.select(dim, 0)), rest[2])


@pytest.mark.slow
def test_gates_keep_their_precision_and_the_result_has_the_dtype_of_the_values(device):
    a, b = torch.tensor(1 - 2**-13, device=device), torch.ones(500, dtype=torch.float16, device=device)
    expected = serial_recurrence(a.expand(500), b).to(device)
    assert_close(warptune.linear_recurrence(a, b), expected.half())
    assert_close(
        warptune.linear_recurrence(a.item(), b, dtype=torch.float32), expected.float(), rtol=1e-4, atol=0
    )
    keep = torch.tensor([True, True, False, True], device=device)
    assert warptune.linear_recurrence(keep, b[:4], initial=5).tolist() == [6, 7, 1, 2]


@pytest.mark.slow
def test_complex_gates_turn_real_values(device):
    h = warptune.linear_recurrence(1j, torch.tensor([1.0, 0, 0, 2], device=device))
    assert (h.dtype, h.tolist()) == (torch.complex64, [1, 1j, -1, 2 - 1j])
    a, b = torch.full((300,), 4 + 4j, device=device), torch.zeros(300, dtype=h.dtype, device=device)
    a[-2], b[-3] = NAN, 1
    h = warptune.linear_recurrence(a, b)
    assert (h[:-2].tolist(), h[-2:].isnan().tolist()) == ([0] * 297 + [1], [True, True])
    assert warptune.linear_recurrence(a, torch.zeros_like(b))[-1].isnan()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("given", "dtype", "op"),
    [
        (torch.float16, torch.float32, "sum"),
        (torch.float32, torch.float64, "sum"),
        (torch.int32, torch.int32, "sum"),
        (torch.int32, torch.int8, "sum"),
        (torch.bool, torch.float32, "sum"),
        (torch.float32, torch.int64, "sum"),
        (torch.int8, torch.float32, "max"),
        (torch.int16, torch.float32, "logsumexp"),
    ],
)
def test_a_results_dtype_is_as_in_torch(device, given, dtype, op):
    x = (torch.rand(300, device=device) * 100).to(given)
    expected = x.cumsum(0, dtype=dtype) if op == "sum" else TORCH[op](x.to(dtype), 0)
    assert_close(warptune.scan(x, op=op, dtype=dtype), expected)
