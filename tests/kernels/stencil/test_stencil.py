"""The public stencils against SciPy."""

import math
from functools import partial
from unittest.mock import patch

import numpy as np
import pytest
import torch
import triton
from numba.core import event
from scipy import ndimage
from torch.testing import assert_close

import warptune
from tests.kernels.marks import slow_except
from warptune.kernels import changes
from warptune.kernels.core import registry
from warptune.kernels.core.space import Space
from warptune.kernels.stencil.weights import Weights
from warptune.runtime import choosing

LAPLACIAN = [[0, 1, 0], [1, -4, 1], [0, 1, 0]]


def by_scipy(x, weights, boundary):
    """The result, and the part of `x` under it."""
    weights = np.asarray(weights, float)
    names = [boundary] * weights.ndim if isinstance(boundary, str) else boundary
    modes = {"zero": "constant", "valid": "constant", "periodic": "wrap"}
    field, inner = x.double().numpy(force=True), x.double()
    for axis, name in enumerate(
        names, x.dim() - weights.ndim
    ):  # SciPy's own filters extend one axis at a time
        radius, n = weights.shape[axis - x.dim()] // 2, x.shape[axis]
        if name == "valid":
            inner = inner.narrow(axis, radius, n - 2 * radius)
            continue
        at = np.arange(-radius, n + radius)
        shifts = [np.eye(2 * radius + 1)[k] for k in range(2 * radius + 1)]
        moved = [ndimage.correlate1d(field, w, axis, mode=modes.get(name, name)) for w in shifts]
        field = np.stack(
            [moved[radius + i - np.clip(i, 0, n - 1)].take(np.clip(i, 0, n - 1), axis) for i in at], axis
        )
    full = ndimage.correlate(field, weights.reshape((1,) * (x.dim() - weights.ndim) + weights.shape))
    interior = tuple(slice(n // 2, -(n // 2) or None) for n in weights.shape)
    return torch.from_numpy(full[(..., *interior)]).to(x.device), inner


@pytest.mark.parametrize("boundary", slow_except(["zero"], ["zero", "periodic", "valid"]))
@pytest.mark.parametrize(
    ("shape", "footprint", "transposed"),
    [((301,), (7,), False), ((19, 150), (3, 5), True), ((9, 11, 84), (5, 1, 3), False)],
)
def test_is_a_correlation(device, boundary, shape, footprint, transposed):
    x, weights = (
        torch.randn(shape, dtype=torch.float64).to(device),
        torch.randn(footprint, dtype=torch.float64),
    )
    weights[weights.abs() < 0.3] = 0
    if transposed:
        x, weights = x.transpose(0, -1), weights.transpose(0, -1)
    expected, r = by_scipy(x, weights, boundary)
    assert_close(warptune.stencil(x, weights, boundary=boundary), expected)
    products = torch.stack([(r * r).sum(), (r * expected).sum(), (expected * expected).sum()])
    assert_close(warptune.stencil_dots(x, weights, boundary=boundary), products)


GENERAL = [
    ((3, 7, 40), (3, 5), "reflect"),
    ((2, 3), (9, 11), "mirror"),
    ((3, 1, 2), (3, 7, 9), "reflect"),
    ((2, 1, 45), (7,), "nearest"),
    ((2, 3, 6, 7, 12), (3, 3, 3), ("valid", "periodic", "mirror")),
    ((5, 4, 37), (3, 3), "zero"),
    ((2, 9, 30), (21, 21), ("nearest", "zero")),  # too many to write out
    ((2, 3, 4, 5), (9, 7, 7), "reflect"),
]


@pytest.mark.parametrize(("shape", "footprint", "boundary"), slow_except(GENERAL[:1], GENERAL))
def test_walls_and_batches_are_scipys(device, shape, footprint, boundary):
    x, weights = torch.randn(shape, dtype=torch.float64, device=device), np.random.randn(*footprint)
    expected, r = by_scipy(x, weights, boundary)
    assert_close(warptune.stencil(x, weights, boundary=boundary), expected)
    products = torch.stack([(r * r).sum(), (r * expected).sum(), (expected * expected).sum()])
    assert_close(warptune.stencil_dots(x, weights, boundary=boundary), products)


@pytest.mark.parametrize(
    "boundary", slow_except(["zero"], ["zero", "periodic", "valid", "reflect", ["periodic", "zero"]])
)
def test_steps_give_the_bits_of_single_steps(device, boundary):
    x, weights = torch.randn(25, 140, device=device), np.array(LAPLACIAN) / 7
    expected = x
    for _ in range(5):
        expected = warptune.stencil(expected, weights, boundary=boundary)
    slack = 1e-6 * (triton.knobs.runtime.interpret)  # g++ does not fuse products into sums, as NVRTC does
    assert_close(warptune.stencil(x, weights, boundary=boundary, steps=5), expected, rtol=0, atol=slack)


@pytest.mark.slow
@pytest.mark.parametrize("boundary", [("reflect", "zero"), ("valid", "valid")])
def test_general_stencils_have_gradients(boundary):
    x, weights = (torch.randn(n, dtype=torch.float64, requires_grad=True) for n in ((2, 6, 4), (3, 1)))
    for field, steps in ((x, 2), (x[0], 1)):
        for function in (partial(warptune.stencil, steps=steps), warptune.stencil_dots):
            call = partial(function, boundary=boundary)
            assert_close(call(field, weights), call(field.detach(), weights.detach()))
            assert torch.autograd.gradcheck(call, (field, weights), check_forward_ad=True, fast_mode=True)


@pytest.mark.slow
def test_a_general_stencil_compiles_whole():
    def smooth(x):
        return 2 * warptune.stencil(x, LAPLACIAN, boundary=("valid", "mirror"), steps=2)

    x, compiled = torch.randn(3, 9, 8), torch.compile(smooth, fullgraph=True, backend="aot_eager")
    assert_close(compiled(x), smooth(x))
    x.requires_grad_()
    assert_close(*[torch.autograd.grad(f(x).square().sum(), x) for f in (compiled, smooth)])


@pytest.mark.parametrize("steps", [0, -1, 1.5, True, "2", 10**9])
def test_bad_steps_are_refused(steps):
    with pytest.raises(ValueError, match="whole number from 1 to 10,000"):
        warptune.stencil(torch.ones(4, 9), LAPLACIAN, steps=steps)


def test_valid_writes_the_interior_of_a_haloed_field(device):
    x, field = torch.randn(12, 90, device=device), torch.full((12, 90), 7.0, device=device)
    warptune.stencil(x, LAPLACIAN, boundary="valid", out=field[1:-1, 1:-1])
    assert_close(field[1:-1, 1:-1], by_scipy(x, LAPLACIAN, "valid")[0].float())
    assert (field == 7).sum() == 12 * 90 - 10 * 88


def test_a_zero_weight_reads_nothing(device):
    x = torch.ones(5, 100, device=device)
    x[2, 50] = math.nan
    assert warptune.stencil(x, LAPLACIAN).isnan().nonzero().tolist() == [
        [1, 50],
        [2, 49],
        [2, 50],
        [2, 51],
        [3, 50],
    ]


@pytest.mark.parametrize("device", ["numba"], indirect=True)
def test_new_weights_compile_nothing_and_float64_weights_stay_float64(device):
    x = torch.ones(100, dtype=torch.float64)
    warptune.stencil(x, [1, 2, 1])
    with event.install_recorder("numba:compiler_lock") as compilations:
        assert warptune.stencil(x, [0, 1 + 2**-40, 0])[50].item() == 1 + 2**-40
    assert not compilations.buffer


def test_new_weights_in_one_pattern_reuse_the_launch(device):
    x = torch.ones(100, dtype=torch.float64, device=device)
    warptune.stencil(x, [1, 2, 1])
    with patch.object(choosing.Choosing, "configs", side_effect=AssertionError):
        assert warptune.stencil(x, [1, 2**-40, -4])[50].item() == 2**-40 - 3
        assert warptune.stencil(x, torch.tensor([3, 2, 1], device=device))[:2].tolist() == [3, 6]


@pytest.mark.parametrize("variant", ["march", "staged", "loads", "wide"])
def test_weights_in_device_memory_are_read_at_each_launch(gpu_device, variant):
    x = torch.randn(7, 150, dtype=torch.float64, device=gpu_device)
    stored = torch.tensor([[0.0, 1, 0, 9], [2, 3, 4, 9], [0, 0, 5, 9]], device=gpu_device)[:, :3].T
    if variant == "wide":
        stored = torch.cat([stored.T] * 3).T
    weights, kernel = Weights.of(stored, None).at(stored), registry.get("stencil")
    space = Space(kernel, kernel.describe(x, weights), "cuda")
    stored *= -3
    space.variants[variant].launch(
        space.problem, x, weights, out := torch.empty_like(x), **next(space.ranked(variant)).knobs
    )
    assert_close(out, by_scipy(x, stored.cpu(), "zero")[0])


@pytest.mark.parametrize("name", ["stencil", "stencil_dots"])
@pytest.mark.parametrize("boundary", slow_except(["valid"], ["zero", "periodic", "valid"]))
def test_a_result_is_computed_again_only_if_the_zeros_have_moved(gpu_device, name, boundary):
    x = torch.randn(45, 9, dtype=torch.float64, device=gpu_device).T
    stored = torch.tensor([[0.0, 1, 0], [2, 3, 4], [0, 0, 5], [0, 0, 0], [1, 0, 0]], device=gpu_device).T
    weights, kernel = Weights.of(stored, None).at(stored), registry.get(name)
    problem, count = kernel.describe(x, weights, boundary=boundary), changes.count()
    kernel.after(problem, x, weights, out := kernel.output(problem, gpu_device).fill_(7))
    assert (out == 7).all()
    assert changes.count() == count
    stored[0, 0] = -2
    kernel.after(problem, x, weights, out)
    s, r = by_scipy(x, stored.cpu(), boundary)
    assert_close(out, s if name == "stencil" else torch.stack([(r * r).sum(), (r * s).sum(), (s * s).sum()]))
    assert changes.count() > count


@pytest.mark.gpu
@pytest.mark.parametrize("way", ["data", "fused Adam", "inference", "graph"])
def test_gpu_weights_may_change_behind_torchs_back(way):
    with torch.inference_mode(way == "inference"), torch.no_grad():
        x, weights = torch.arange(100.0).cuda() ** 2, torch.tensor([0.0, 1, 0]).cuda()
        out = warptune.stencil(x, weights)
        assert torch.equal(out, x)
        if way == "graph":
            with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
                warptune.stencil(x, weights, out=out)
        if way == "fused Adam":
            weights.grad = torch.ones_like(weights)
            torch.optim.Adam([weights], lr=1, eps=0, fused=True).step()
        else:
            weights.data.sub_(1)
        for _ in range(3):
            graph.replay() if way == "graph" else warptune.stencil(x, weights, out=out)
            assert_close(out[:4].cpu(), torch.tensor([-1.0, -4, -10, -20]), rtol=1e-4, atol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("corner", [0, 1])
def test_wide_sparse_weights_are_within_the_limits(device, corner):
    weights = np.zeros((21, 21, 21))
    weights[-1, -1, -1] = corner
    weights[10, 10, :] = weights[10, :, 10] = weights[:, 10, 10] = np.arange(1, 22)
    x = torch.randn(5, 12, 14, dtype=torch.float64, device=device)
    assert_close(warptune.stencil(x, weights), by_scipy(x, weights, "zero")[0])


def test_empty_fields():
    assert warptune.stencil(torch.ones(0, 4), LAPLACIAN).shape == (0, 4)
    assert warptune.stencil_dots(torch.ones(0, 4), LAPLACIAN).tolist() == [0, 0, 0]


@pytest.mark.parametrize(
    ("weights", "boundary", "message"),
    [
        ([[1, 1], [1, 1]], "zero", "odd sizes"),
        ([[[1, 1, 1]]], "zero", "one axis for each"),
        ([[1, 2, 3], [1]], "zero", "array of real numbers"),
        ([[1j]], "zero", "array of real numbers"),
        (np.ones((65, 65)), "zero", "at most 4,000 non-zero"),
        (np.zeros((201, 201)), "zero", "at most 32,768 elements"),
        (np.ones((5, 5)), "valid", "at least 5x5"),
        (LAPLACIAN, "wrap", "choose from zero, periodic, valid, reflect, mirror, nearest"),
        (LAPLACIAN, ("zero", "zero", "zero"), "one for each of the 2 axes"),
        (LAPLACIAN, None, "is not supported"),
        (np.ones((5, 3)), ("valid", "mirror"), "at least 5x"),
    ],
)
def test_bad_stencils_are_refused(weights, boundary, message):
    with pytest.raises(ValueError, match=message):
        warptune.stencil(torch.ones(4, 9), weights, boundary=boundary)
