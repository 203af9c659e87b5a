import math

import pytest
import torch
from torch.testing import assert_close

import warptune
from warptune.kernels.core import registry
from warptune.kernels.core.space import Space


def by_definition(x, radius, dim):
    n = x.shape[dim]
    windows = [
        x.narrow(dim, low := max(t - radius, 0), min(t + radius + 1, n) - low).sum(dim) for t in range(n)
    ]
    return torch.stack(windows, dim)


@pytest.mark.slow
@pytest.mark.parametrize("radius", [0, 1, 5, 20, 10**6])
@pytest.mark.parametrize("dim", [0, 1])
def test_matches_the_definition(device, radius, dim):
    x = torch.randn(9, 44, dtype=torch.float64, device=device)[:, 1::2]
    assert_close(warptune.window_sum(x, radius, dim), by_definition(x, radius, dim))
    kernel = registry.get("window_sum")
    assert_close(
        kernel.reference(kernel.describe(x, radius=radius, dim=dim), x), by_definition(x, radius, dim)
    )


@pytest.mark.parametrize("variant", ["shifts", "staged", "segments", "ring", "levels", "threaded"])
@pytest.mark.parametrize("outlier", [math.nan, 1e30])
def test_an_outlier_reaches_only_the_windows_that_hold_it(gpu_device, variant, outlier):
    backend = "cpu" if variant == "threaded" else "cuda"
    size, radius = (3000, 1001) if variant == "levels" else (300, 5)
    x = torch.ones(size, device=gpu_device if backend == "cuda" else "cpu")
    x[size // 3 + 50] = outlier
    kernel = registry.get("window_sum")
    space = Space(kernel, kernel.describe(x, radius=radius), backend)
    space.variants[variant].launch(
        space.problem, x, out := torch.empty_like(x), **next(space.ranked(variant)).knobs
    )
    assert_close(out, by_definition(x, radius, 0), equal_nan=True)
