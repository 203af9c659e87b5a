"""The CUDA C++ scans that pass through shared memory, where results may take their inputs' place."""

import math

import pytest
import torch
from torch.testing import assert_close

from warptune.kernels.core import registry

# The longer run is held in several parts, of which the last is short.
CONFIGS = [
    ("staged", {"run": 33, "num_warps": 8, "rounds": 1}),
    ("staged_lookback", {"run": 43, "num_warps": 2}),
]

pytestmark = pytest.mark.parametrize(("variant", "knobs"), CONFIGS)


def launched(variant, knobs, x, out, **options):
    kernel = registry.get("scan")
    registry.variants(kernel)[variant].launch(kernel.describe(x, dim=1, **options), x, out, **knobs)
    return out.cpu()


@pytest.mark.parametrize("offset", [0, 1])
@pytest.mark.parametrize("reverse", [False, True])
def test_an_output_at_any_alignment_gets_the_sums(gpu_device, variant, knobs, offset, reverse):
    x = torch.randint(-9, 9, (2, 2111, 3), device=gpu_device).float()
    out = x.new_zeros(x.numel() + offset)[offset:].view_as(x)
    expected = x.flip(1).cumsum(1).flip(1) if reverse else x.cumsum(1)
    assert torch.equal(launched(variant, knobs, x, out, reverse=reverse), expected.cpu())


def test_logsumexp_takes_infinities_nan_and_values_whose_exponentials_overflow(gpu_device, variant, knobs):
    x = torch.randn(6, 6001)
    x[0, :3000], x[1, 70], x[2, 3001], x[3, 5:9] = -math.inf, math.inf, math.nan, math.inf
    x[4], x[5] = 1000 * x[4], x[5] - 500
    found = launched(variant, knobs, x.to(gpu_device), torch.empty_like(x, device=gpu_device), op="logsumexp")
    assert_close(found, x.double().logcumsumexp(1).float(), equal_nan=True, rtol=2e-6, atol=2e-6)
