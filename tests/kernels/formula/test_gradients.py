"""A value that no result reads has no part in a gradient, however singular it is."""

import os
import random
from functools import partial, reduce

import pytest
import torch
from torch.testing import assert_close

import warptune
from tests.kernels.formula import random_formulas
from warptune.kernels.formula.evaluation import in_steps
from warptune.kernels.formula.graph import Builder


def cross(e):
    return e[1, 0] + e[-1, 0] + e[0, 1] + e[0, -1]


@warptune.custom_stencil
def speeds(q, h, scale):
    return cross(scale * q / h) + cross(torch.sqrt(h))


def with_corners(x, value):
    x = x.clone()
    x[..., :: x.shape[-2] - 1, :: x.shape[-1] - 1] = value
    return x.requires_grad_()


@pytest.mark.parametrize("corner", [0.0, torch.nan])
def test_the_corners_of_a_halo_may_hold_anything(corner):
    q, h = 1 + torch.rand(2, 2, 4, 5, dtype=torch.float64)
    scale = torch.tensor(0.3, dtype=torch.float64, requires_grad=True)

    def derivatives(value):
        inputs = with_corners(q, value), with_corners(h, value), scale
        first = torch.autograd.grad(
            speeds(*inputs, boundary="valid").square().sum(), inputs, create_graph=True
        )
        return first, torch.autograd.grad(sum(x.square().sum() for x in first), inputs)

    assert_close(derivatives(corner), derivatives(1.0))


def test_a_corner_beyond_a_zero_boundary():
    @warptune.custom_stencil
    def ratios(u, k):
        ratio = k * u / (u + u[-1, 0] + u[0, -1])
        return ratio[1, 0] + ratio[0, 1]

    inputs = (1 + torch.rand(3, 4, dtype=torch.float64)), torch.tensor(0.3, dtype=torch.float64)
    assert torch.autograd.gradcheck(ratios, [x.requires_grad_() for x in inputs], check_forward_ad=True)


def test_the_gap_between_two_far_reads():
    far = warptune.custom_stencil(lambda u: torch.log(u)[-2] + torch.log(u)[2])
    u = torch.tensor([1.0, 0, 0, 0, 2], requires_grad=True)
    assert torch.autograd.grad(far(u, boundary="valid"), u)[0].tolist() == [1, 0, 0, 0, 0.5]


def test_a_result_that_no_later_step_reads():
    root = warptune.custom_stencil(lambda u: torch.sqrt(u[1]))
    u = torch.tensor([0.0, 0, 1, 1], requires_grad=True)
    gradient = torch.autograd.grad(root(u, boundary="nearest", steps=2).sum(), u)[0]
    assert gradient.tolist() == [0, 0, 0.25, 0.75]


@pytest.mark.slow
def test_a_compiled_gradient_serves_any_size():
    torch.compiler.reset()
    compiled = torch.compile(
        lambda q, h: speeds(q, h, 2, boundary="valid", steps=2),
        fullgraph=True,
        dynamic=True,
        backend="aot_eager",
    )
    for shape, stance in (((8, 9), "default"), ((11, 13), "fail_on_recompile")):
        q, h = (with_corners(1 + torch.rand(shape), 0) for _ in range(2))
        with torch.compiler.set_stance(stance):
            gradients = torch.autograd.grad(compiled(q, h).sum(), (q, h))
        assert_close(gradients, torch.autograd.grad(speeds(q, h, 2, boundary="valid", steps=2).sum(), (q, h)))


@pytest.mark.parametrize("seed", range(int(os.environ.get("FORMULAS", 12))))
def test_nan_in_every_point_that_is_not_read_changes_nothing(seed):
    """A point is read if it has a gradient, with every operation made a sum."""
    draw = random.Random(seed)
    rank, steps, fed = draw.randint(1, 2), draw.randint(1, 3), (0, 1)[: draw.randint(1, 2)]
    stencil = warptune.custom_stencil(random_formulas.formula(seed, rank), state=len(fed))
    names = draw.choices(random_formulas.BOUNDARIES + ("valid",) * 3, k=rank)
    formula = stencil.kernel.problem.definition.formula_for([(1,), (1,), None])
    spans = [steps * (a + b) for a, b in zip(*formula.reach, strict=True)][3 - rank :]
    shape = [draw.randint(1, 3) + span * (name == "valid") for span, name in zip(spans, names, strict=True)]
    clean = torch.rand(2, *shape, dtype=torch.float64, requires_grad=True)

    def evaluated(formula):
        return in_steps(formula, clean.unbind(), [0.1], names, steps=steps, fed=fed, dtype=clean.dtype)

    summed = Builder()
    results = summed.copy(formula, lambda _, args: reduce(partial(summed.add, "add"), args) if args else None)
    sums = summed.formula([result._replace(kind="field") for result in results])
    (reads,) = torch.autograd.grad(sum(map(torch.sum, evaluated(sums))), clean)
    spoilt = torch.where(reads > 0, clean, torch.nan).detach().requires_grad_()
    ours = sum(map(torch.sum, stencil(*spoilt, 0.1, boundary=names, steps=steps)))
    plain = evaluated(formula)
    theirs = sum(x.flatten()[0] if own else x.sum() for x, own in zip(plain, formula.outputs, strict=True))
    assert_close((ours, torch.autograd.grad(ours, spoilt)), (theirs, torch.autograd.grad(theirs, clean)))
