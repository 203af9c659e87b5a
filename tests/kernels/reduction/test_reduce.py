"""The public reductions and inner products against torch."""

import functools
import math
import operator

import numpy as np
import pytest
import torch
import triton
from torch.testing import assert_close

import warptune
from tests.kernels.marks import slow_except
from warptune.kernels.reduction.problem import TORCH_OPS

NAN, INF = math.nan, math.inf


@pytest.mark.parametrize("op", slow_except(["sum"], TORCH_OPS))
@pytest.mark.parametrize("dim", [None, 0, 1, -1])
@pytest.mark.parametrize("dtype", slow_except([torch.float32], [torch.float32, torch.int16]))
def test_matches_torch_on_a_permuted_view(device, op, dim, dtype):
    x = (torch.rand(4, 3, 10, device=device) * (1.5 if dtype.is_floating_point else 9) + 0.3).to(dtype)
    x = x.permute(2, 0, 1)[1:]
    x = x.double() if op == "mean" and not x.is_floating_point() else x
    expected = TORCH_OPS[op](x.flatten(), 0) if dim is None else TORCH_OPS[op](x, dim)
    assert_close(warptune.reduce(x, dim, op=op), expected)


@pytest.mark.slow
@pytest.mark.parametrize("op", ["and", "or", "xor"])
@pytest.mark.parametrize("dtype", [torch.bool, torch.uint8, torch.int8, torch.int64])
def test_bitwise_operators(device, op, dtype):
    x = torch.randint(-100, 100, (6, 3), device=device).to(dtype)
    expected = [functools.reduce(getattr(operator, f"__{op}__"), row) for row in x.tolist()]
    result = warptune.reduce(x, 1, op=op)
    assert (result.tolist(), result.dtype) == (expected, dtype)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("values", "op", "expected"),
    [
        ([5, INF, NAN, NAN], "argmax", 2),
        ([5, -INF, NAN, NAN], "argmin", 2),
        ([-INF] * 37, "argmax", 0),
        ([INF] * 37, "argmin", 0),
        ([0] * 300 + [7] * 900, "argmax", 300),
        ([0.0, -0.0, 0.0], "argmin", 0),
        ([1, NAN, INF], "max", NAN),
        ([1, NAN, -INF], "min", NAN),
        ([-3] * 37, "max", -3),
        ([INF, -INF, 1], "sum", NAN),
    ],
)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_special_values(device, values, op, expected, dtype):
    result = warptune.reduce(torch.tensor(values, dtype=dtype, device=device), op=op)
    assert result.item() == pytest.approx(expected, nan_ok=True)


@pytest.mark.parametrize("op", slow_except(["min"], ["min", "max"]))
@pytest.mark.parametrize("length", [2, 300])
def test_minus_zero_is_the_smaller_zero(device, op, length):
    if triton.knobs.runtime.interpret:
        pytest.skip("the interpreter has NumPy's minimum, not a GPU's")
    wanted = -0.0 if op == "min" else 0.0
    for position in (0, length - 1):
        x = torch.full((length,), -wanted, device=device)
        x[position] = wanted
        assert warptune.reduce(x, op=op).signbit() == warptune.scan(x, op=op)[-1].signbit() == (op == "min")


@pytest.mark.slow
def test_padding_never_wins_in_rows_that_start_unaligned(device):
    x = torch.full((3, 2101), -INF, device=device)
    assert warptune.reduce(x, 1, op="argmax").tolist() == [0, 0, 0]


@pytest.mark.slow
def test_sums_are_widened(device):
    assert warptune.reduce(torch.full((300,), 127, dtype=torch.int8, device=device)).item() == 38100
    assert warptune.reduce(torch.full((3,), 2**31 - 1, dtype=torch.int32, device=device)).item() == 3 * (
        2**31 - 1
    )
    assert warptune.reduce(torch.ones(5000, dtype=torch.float16, device=device)).item() == 5000


def test_empty_inputs_give_the_identity_or_an_error(device):
    x = torch.empty(0, 3, device=device)
    assert warptune.reduce(x, 0).tolist() == [0, 0, 0]
    assert warptune.reduce(x, op="prod").item() == 1
    assert warptune.reduce(x, 1, op="max").shape == (0,)
    assert warptune.reduce(x.bool(), op="and").item() is True
    assert warptune.dot(x, x.clone()).item() == 0
    with pytest.raises(ValueError, match="max of no elements"):
        warptune.reduce(x, 0, op="max")


def test_dots_of_padded_fields_with_different_layouts(device):
    r = torch.randn(7, 8, 9, device=device)[1:-1, 1:-1, 1:-1]
    s = torch.randn(7, 6, 5, device=device).permute(2, 1, 0)
    expected = torch.stack([(r * r).sum(), (r * s).sum(), (s * s).sum()])
    assert_close(warptune.dots([(r, r), (r, s), (s, s)]), expected)
    assert_close(warptune.dot(r, s), expected[1])
    assert_close(warptune.dot(r, r), expected[0])
    out = torch.zeros(6, device=device)
    warptune.dots([(r, r), (r, s), (s, s)], out=out[::2])
    assert_close(out.view(3, 2), torch.stack([expected, 0 * expected], 1))


def test_dots_passes_each_distinct_tensor_once(device, monkeypatch):
    calls = []
    monkeypatch.setattr(
        "warptune.runtime.dispatch.launch",
        lambda name, xs, out, options: calls.append((len(xs), options["pairs"])),
    )
    r, s = torch.randn(2, 8, device=device)
    warptune.dots([(r, r[:]), (s, r), (s.view(8), s)])
    assert calls == [(2, "aa,ba,bb")]


@pytest.mark.parametrize("op", slow_except(["mean"], ["sum", "mean", "prod", "max", "argmin"]))
@pytest.mark.parametrize(
    "dim", slow_except([[0, 2, 3]], [[0, 2, 3], [3, 1], [1, 2], [-1], [0, 1, 2, 3], None])
)
def test_several_axes_of_any_view(device, op, dim):
    base = torch.rand(2, 3, 4, 5, device=device) + 0.5
    for x in (base, base.permute(2, 0, 3, 1), base[:, 1:2, ::2], base[:1].expand(2, -1, -1, -1)):
        axes = sorted(axis % 4 for axis in dim or range(4))
        lines = x.movedim(axes, list(range(-len(axes), 0))).flatten(-len(axes))
        expected = getattr(torch, "amax" if op == "max" else op)(lines, -1)
        assert_close(warptune.reduce(x, dim, op=op), expected)
        kept = expected.reshape(x.sum(axes, keepdim=True).shape)
        assert_close(warptune.reduce(x, dim, op=op, keepdim=True, out=torch.empty_like(kept)), kept)


@pytest.mark.slow
def test_several_axes_and_a_mean_are_rounded_once(device):
    x = (
        torch.tensor([[[2048, 1]], [[-2048, 0]]], dtype=torch.float16, device=device)
        .expand(2, 2, 2)
        .contiguous()
    )
    assert warptune.reduce(x, (0, 2)).tolist() == [1, 1]
    assert warptune.reduce(x.new_full((41, 3), 60000), 0, op="mean").tolist() == [60000] * 3
    assert warptune.reduce(x.new_full((41,), 60000), dtype=torch.float32).item() == 41 * 60000
    assert warptune.reduce(x.new_ones(41).float(), op="mean").item() == 1
    assert warptune.reduce(x > 0, (0, 2), op="mean", dtype=np.float64).tolist() == [0.5, 0.5]
    assert warptune.reduce(x, op="argmin", dtype=torch.int32).dtype == torch.int32


def test_several_axes_of_nothing(device):
    x = torch.ones(2, 3, 0, device=device)
    assert warptune.reduce(x, (0, 2), op="mean").isnan().tolist() == [True] * 3
    assert warptune.reduce(x, (0, 1), op="max", keepdim=True).shape == (1, 1, 0)
    assert warptune.reduce(x.new_tensor(7), (0,), op="mean", keepdim=True).tolist() == 7
