"""The CUDA C++ scans sum the powers of a `logsumexp` within a thread, where that rounds as well."""

import math

import pytest
import torch
from torch.testing import assert_close

from tests.kernels.scan.test_columns import launched

COLUMNS = {"lanes": 8, "vector": 2, "run": 8, "num_warps": 2, "overlap": False}
CONFIGS = {
    "columns": COLUMNS,
    "columns_lookback": COLUMNS,
    "staged": {"run": 15, "num_warps": 8, "rounds": 1},
    "staged_lookback": {"run": 21, "num_warps": 4},
}
N = 1811


def lines():
    """Along axis 0, each hard in its own way."""
    x = torch.randn(N, 12)
    x[:900, 0], x[70, 1], x[1001, 2], x[500:1500, 3] = -math.inf, math.inf, math.nan, -math.inf
    x[:, 4], x[:, 5], x[1700, 6] = 1000 * x[:, 4], x[:, 5] - 500, 200
    x[:, 7], x[:, 8] = torch.arange(N) / 3 - 700, 60_000
    x[:, 9], x[0, 9] = -15, 0  # results far smaller than their rounding beside 1
    x[:, 10], x[1200, 10] = -20, 0  # the same, after results far from 0
    return x


@pytest.mark.parametrize("variant", CONFIGS)
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("cols", [2, 12])
def test_each_result_of_halves_is_within_one_rounding(gpu_device, variant, dtype, cols):
    """Lines that share a thread or a warp take one way together, so with 2 columns each has its own row."""
    x = (lines()[None] if cols == 12 else torch.stack([lines().T] * cols, 2)).to(dtype)
    found = launched("scan", variant, x.to(gpu_device), knobs=CONFIGS[variant], dim=1, op="logsumexp")
    limits = torch.finfo(dtype)
    expected, least = x.double().logcumsumexp(1), limits.tiny * limits.eps
    assert_close(found.double(), expected, equal_nan=True, rtol=0.6 * limits.eps, atol=least)


@pytest.mark.parametrize("variant", ["columns", "columns_lookback"])
def test_float32_columns_take_infinities_nan_and_values_whose_powers_overflow(gpu_device, variant):
    x = lines()
    found = launched("scan", variant, x.to(gpu_device), knobs=COLUMNS, op="logsumexp")
    assert_close(found, x.double().logcumsumexp(0).float(), equal_nan=True, rtol=2e-6, atol=2e-6)
