"""The tiles that cover a tensor, and the kernel that follows their schedule."""

import random

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from tests.conftest import HAS_GPU
from warptune.kernels.core import registry
from warptune.kernels.core.space import Space
from warptune.kernels.product_tensor import covering
from warptune.kernels.product_tensor.tensor import ProductTensor
from warptune.tuner.measure.verification import Fixture

KERNEL = registry.get("galerkin_matvec")


def held(tiles, size, fold):
    cells = np.zeros((size, size), bool)
    cells[tiles.cells()] = True
    return cells | cells.T & fold


@pytest.mark.parametrize("fold", [False, True])
@pytest.mark.parametrize(("size", "cells"), [(1, 0), (3, 1), (17, 200), (60, 150), (60, 3000), (700, 900)])
def test_every_needed_cell_is_in_a_tile(size, cells, fold):
    j, k = np.random.default_rng(size).integers(size, size=(2, cells))
    j, k = (np.append(j, k), np.append(k, j)) if fold else (j, k)
    assert held(covering.cover(size, j, k, fold), size, fold)[j, k].all()


def test_a_sparse_basis_takes_far_fewer_tiles_than_a_dense_triangle():
    _, j, k, _ = (array.numpy() for array in ProductTensor.from_basis("legendre", 8, 3).entries())
    tiles = covering.cover(165, j, k, True)
    assert held(tiles, 165, True)[j, k].all()
    assert len(tiles.strip) < 0.6 * 11 * 21 / 2


def test_a_large_tensor_never_takes_more_tiles_than_a_dense_one():
    j, k = np.random.default_rng(0).integers(640, size=(2, 10**5))
    assert len(covering.cover(640, j, k, False).strip) <= 40 * 80


@pytest.mark.parametrize("seed", range(16 if HAS_GPU else 2))
@pytest.mark.parametrize("variant", ["tiles", "unrolled"])
def test_any_legal_config_is_right(gpu_device, variant, seed):
    draw, legal = random.Random(f"{variant} {seed}"), []
    while not legal:
        size, rows = draw.randint(1, 90), draw.randint(1, 300 if HAS_GPU else 3)
        tensor = draw.choice(
            [
                {"basis": "custom", "size": size, "nonzeros": draw.randint(1, min(size**3, 900))},
                {"basis": draw.choice(["hermite", "jacobi"]), "variables": draw.randint(1, 5), "degree": 3},
            ]
        )
        graph = {"rows": rows, "entries": draw.randint(1, 45 * rows), "dtype": draw.choice(["f32", "f64"])}
        space = Space(KERNEL, KERNEL.parse(tensor | graph), "cuda")
        legal = list(space.ranked(variant))
    fixture, config = Fixture(KERNEL, space.problem, gpu_device, seed=1), draw.choice(legal)
    run = fixture.bind(space.variants[variant].launch, config.knobs)
    assert fixture.fault(run) is None, (space.problem, config)


@pytest.mark.parametrize(
    ("variant", "knob", "value"), [("tiles", "cores", True), ("unrolled", "staging", "sums")]
)
def test_an_infinity_reaches_only_the_sums_that_have_its_term(gpu_device, variant, knob, value):
    space = Space(KERNEL, KERNEL.parse({"rows": 3, "entries": 15, "variables": 3, "degree": 3}), "cuda")
    inputs, y = KERNEL.inputs(space.problem, gpu_device), space.problem.output(gpu_device)
    inputs[3][6, 19] = torch.inf
    config = next(config for config in space.ranked(variant) if config.knobs[knob] == value)
    space.variants[variant].launch(space.problem, *inputs, y, **config.knobs)
    expected = KERNEL.reference(space.problem, *inputs)
    assert 0 < (~expected.isfinite()).sum() < 20
    assert_close(y.where(y.isfinite(), 0), expected.where(expected.isfinite(), 0))
