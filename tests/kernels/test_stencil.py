"""The public stencils against SciPy."""

import math

import numpy as np
import pytest
import torch
from scipy import ndimage
from torch.testing import assert_close

import warptune
from warptune.kernels.stencil import cpu

LAPLACIAN = [[0, 1, 0], [1, -4, 1], [0, 1, 0]]


def by_scipy(x, weights, boundary):
    weights = np.asarray(weights, float)
    full = ndimage.correlate(
        x.double().numpy(), weights, mode="wrap" if boundary == "periodic" else "constant"
    )
    halo = [n // 2 * (boundary == "valid") for n in weights.shape]
    interior = tuple(slice(edge, n - edge) for edge, n in zip(halo, x.shape, strict=True))
    return torch.from_numpy(full[interior]), x[interior].double()


@pytest.mark.parametrize("boundary", ["zero", "periodic", "valid"])
@pytest.mark.parametrize(
    ("shape", "footprint"), [((301,), (7,)), ((19, 150), (3, 5)), ((9, 11, 83), (5, 1, 3))]
)
@pytest.mark.parametrize("transposed", [False, True])
def test_is_a_correlation(boundary, shape, footprint, transposed):
    x, weights = torch.randn(shape, dtype=torch.float64), torch.randn(footprint, dtype=torch.float64)
    weights[weights.abs() < 0.3] = 0
    if transposed:
        x, weights = x.transpose(0, -1), weights.transpose(0, -1)
    expected, r = by_scipy(x, weights, boundary)
    assert_close(warptune.stencil(x, weights, boundary=boundary), expected)
    products = torch.stack([(r * r).sum(), (r * expected).sum(), (expected * expected).sum()])
    assert_close(warptune.stencil_dots(x, weights, boundary=boundary), products)


def test_valid_writes_the_interior_of_a_haloed_field():
    x, field = torch.randn(12, 90), torch.full((12, 90), 7.0)
    warptune.stencil(x, LAPLACIAN, boundary="valid", out=field[1:-1, 1:-1])
    assert_close(field[1:-1, 1:-1], by_scipy(x, LAPLACIAN, "valid")[0].float())
    assert (field == 7).sum() == 12 * 90 - 10 * 88


def test_a_zero_weight_reads_nothing():
    x = torch.ones(5, 100)
    x[2, 50] = math.nan
    assert warptune.stencil(x, LAPLACIAN).isnan().nonzero().tolist() == [
        [1, 50],
        [2, 49],
        [2, 50],
        [2, 51],
        [3, 50],
    ]


def test_new_weights_compile_nothing_and_float64_weights_stay_float64():
    x = torch.ones(100, dtype=torch.float64)
    warptune.stencil(x, [1, 2, 1])
    signatures = len(cpu._sweeper(32).signatures)
    assert warptune.stencil(x, [0, 1 + 2**-40, 0])[50].item() == 1 + 2**-40
    assert len(cpu._sweeper(32).signatures) == signatures > 0


def test_empty_fields():
    assert warptune.stencil(torch.ones(0, 4), LAPLACIAN).shape == (0, 4)
    assert warptune.stencil_dots(torch.ones(0, 4), LAPLACIAN).tolist() == [0, 0, 0]


@pytest.mark.parametrize(
    ("weights", "boundary", "message"),
    [
        ([[1, 1], [1, 1]], "zero", "odd sizes"),
        ([1, 1, 1], "zero", "one axis for each"),
        ([[1, 2, 3], [1]], "zero", "array of real numbers"),
        ([[1j]], "zero", "array of real numbers"),
        (torch.ones(3, 3, requires_grad=True), "zero", "no backward pass"),
        (np.ones((5, 5)), "valid", "at least 5x5"),
        (LAPLACIAN, "reflect", "choose from zero, periodic, valid"),
    ],
)
def test_bad_stencils_are_refused(weights, boundary, message):
    with pytest.raises(ValueError, match=message):
        warptune.stencil(torch.ones(4, 9), weights, boundary=boundary)
