"""The CUDA C++ variants that scan down columns, on values that random inputs do not have."""

import math

import pytest
import torch
from torch.testing import assert_close

from tests.kernels.scan.test_scan import TORCH, serial_recurrence
from warptune.kernels.core import registry

NAN, INF = math.nan, math.inf
# Tiles of 32 rows and 16 columns. Those from the ninth on start from another's last value.
KNOBS = {"lanes": 8, "vector": 2, "run": 4, "num_warps": 2, "overlap": False}

pytestmark = pytest.mark.parametrize("variant", ["columns", "columns_lookback"])


def launched(name, variant, *inputs, out=None, knobs=KNOBS, dim=0, **options):
    kernel = registry.get(name)
    out = torch.full_like(inputs[-1], 7) if out is None else out
    registry.variants(kernel)[variant].launch(
        kernel.describe(*inputs, dim=dim, **options), *inputs, out, **knobs
    )
    return out.cpu()


@pytest.mark.parametrize("op", ["sum", "min", "max"])
def test_special_values_spread_forward_only_and_zeros_are_ordered(gpu_device, variant, op):
    x = torch.randint(-9, 9, (330, 6)).float()
    x[100, 0], x[31, 1], x[290, 1], x[:, 2], x[:, 3] = NAN, INF, -INF, 0.0, -0.0
    x[40, 2:4] = -x[40, 2:4]
    found = launched("scan", variant, x.to(gpu_device), op=op)
    assert_close(found, TORCH[op](x, 0), equal_nan=True, rtol=0, atol=0)
    assert found[-1, 2:4].signbit().tolist() == [op == "min"] * 2


def test_gains_that_overflow_or_are_nan_act_as_in_the_serial_loop(gpu_device, variant):
    a, b = torch.full((330, 4), 4.0), torch.zeros(330, 4)
    a[-5, 0], b[-5, :2], a[70, 2], a[90, 2] = 0, 1, NAN, 0
    a[:, 3], b[:, 3] = torch.randint(2, (330,)) * 2.0 - 1, torch.randint(-9, 9, (330,))
    expected = torch.stack([serial_recurrence(*column) for column in zip(a.T, b.T, strict=True)], 1)
    found = launched("linear_recurrence", variant, a.to(gpu_device), b.to(gpu_device))
    assert_close(found.double(), expected, equal_nan=True, rtol=0, atol=0)


def test_an_output_that_is_not_aligned_is_written_by_elements(gpu_device, variant):
    x = torch.randint(-9, 9, (70, 8), device=gpu_device).float()
    out = torch.zeros(x.numel() + 1, device=gpu_device)[1:].view_as(x)
    assert torch.equal(launched("scan", variant, x, out=out), x.cumsum(0).cpu())


@pytest.mark.parametrize("dtype", [torch.float16, torch.float32, torch.int8])
@pytest.mark.parametrize("shape", [(1, 70, 211), (29, 70, 7)])
def test_tiles_that_overlap_and_span_rows_write_every_result(gpu_device, variant, dtype, shape):
    x = torch.randint(-9, 9, shape, device=gpu_device).to(dtype)
    expected = x.cumsum(1)
    out = expected.new_full((x.numel() + 3,), 999)[3:].view(shape)
    knobs = {"lanes": 64, "vector": 1, "run": 8, "num_warps": 4, "overlap": True}
    assert torch.equal(launched("scan", variant, x, out=out, knobs=knobs, dim=1), expected.cpu())
