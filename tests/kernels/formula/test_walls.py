"""Fused steps beside walls give the bits of single steps. `FORMULAS` sets the number of random cases."""

import os
import random

import pytest
import torch
from torch.testing import assert_close

import warptune
from tests.kernels.formula import random_formulas
from tests.kernels.marks import slow_except
from tests.kernels.test_contract import GuardedScratch
from warptune.kernels.core import registry
from warptune.kernels.core.declarations import as_tuple
from warptune.kernels.core.space import Space
from warptune.kernels.formula import launches, rules
from warptune.kernels.stencil.boundaries import FOLDED

SINGLE = {"fuse": 1, "batch": 1, "rows": 1, "width": 1, "lanes": 32, "num_warps": 1}
MARCH = {"width": 4, "rows": 1, "lanes": 32, "num_warps": 1, "planes": 8, "share": True}


@warptune.custom_stencil
def upwind(u, k, dt: float):
    """It reaches further before a point than after, so a wall turns reads to where none went."""
    flux = k * u * u - 0.1 * (u - u[0, -1])
    new = u - dt * (flux - flux[0, -1]) + dt * (k[1, 0] * u[1, 0] - u)
    return new, flux, new.sum(), flux.min(), new.max()


def assert_fuses(problem, device, knobs):
    inputs, results = problem.inputs(device), []
    for config in (SINGLE, knobs):
        results.append([x.fill_(torch.nan) for x in as_tuple(problem.output(device))])
        scratch = GuardedScratch()
        scratch.around(lambda: launches.launch(problem, *inputs, *results[-1], **config))()  # noqa: B023
        assert all((zone == 0xFF).all() for zone in scratch.zones)
    for single, fused, total in zip(*results, problem.formula.outputs, strict=True):
        if total is None:
            assert torch.equal(fused, single), (problem, knobs)
        else:
            assert_close(fused, single, rtol=1e-4 + torch.finfo(single.dtype).eps, atol=1e-3)


CASES = {
    "reflect": ("30x300", "reflect", "float32", 8, MARCH | {"fuse": 4, "stages": 3}),
    "mirror": ("2x21x45", "mirror", "float64", 7, MARCH | {"fuse": 4, "batch": 2}),
    "nearest": ("20x40", "nearest", "float16", 9, MARCH | {"fuse": 8, "batch": 1}),
    "many tiles": ("600x11", "periodic,mirror", "float32", 2, SINGLE | {"fuse": 2}),
    "with zero": ("9x70", "reflect,zero", "float32", 4, MARCH | {"fuse": 4, "stages": 2}),
    "with valid": ("3x2x15x50", "nearest,valid", "float32", 6, MARCH | {"fuse": 2, "batch": 1}),
    "one point": ("1x1", "mirror,reflect", "float32", 4, SINGLE | {"fuse": 4}),
    "short axes": ("5x2", "reflect,mirror", "float32", 4, SINGLE | {"fuse": 4}),
}


@pytest.mark.parametrize("name", slow_except(["reflect"], CASES))
def test_fields_and_totals_are_those_of_single_steps(gpu_device, name):
    shape, boundary, dtype, steps, knobs = CASES[name]
    fields = {"shape": shape, "boundary": boundary, "dtype": dtype, "steps": steps}
    assert_fuses(upwind.kernel.parse(fields), gpu_device, knobs)


@warptune.custom_stencil(state=2)
def box_wave(u, old, k, dt: float):
    new = u + dt * (k * (u[1, 0, 0] - u[0, -1, 0]) + k[0, 0, 1] * u[-1, 1, -1] - old[0, 0, 1])
    return new, u, (new - u).sum()


@pytest.mark.slow
@pytest.mark.parametrize("shape", ["2x11x19x37", "2x1x5x9"])
@pytest.mark.parametrize("broadcast", ["k:0x1x0x1", "k:scalar"])
def test_walls_on_three_axes_of_a_batch(gpu_device, shape, broadcast):
    fields = {"shape": shape, "boundary": "mirror,nearest,reflect", "steps": 5, "broadcast": broadcast}
    knobs = MARCH | {"fuse": 3, "stages": 2, "width": 2, "lanes": 8, "share": False}
    assert_fuses(box_wave.kernel.parse(fields), gpu_device, knobs)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(int(os.environ.get("FORMULAS", 8))))
def test_random_formulas_layouts_and_boundaries(gpu_device, seed):
    draw, (stencil, fields) = random.Random(seed), random_formulas.case(seed)
    names = fields["boundary"].split(",")
    names[draw.randrange(len(names))] = draw.choice(FOLDED)
    steps = fields["steps"] if "valid" in names else draw.choice((2, 4, 5))
    problem = stencil.kernel.parse(fields | {"boundary": ",".join(names), "steps": steps})
    space = Space(stencil.kernel, problem, "cuda")
    for config in random_formulas.configs(space, draw.choice(list(space.variants)), seed, 1):
        assert_fuses(problem, gpu_device, config.knobs)


@pytest.mark.parametrize(("shape", "fuse"), [("8192x8192", 8), ("5000x16x16", 1)])
def test_an_untuned_call_fuses_unless_the_strips_are_most_of_the_field(shape, fuse):
    fields = {"shape": shape, "footprint": "3x3", "steps": 16, "boundary": "reflect"}
    assert rules.start_staged(registry.get("general_stencil").parse(fields))["fuse"] == fuse


def test_a_window_too_large_for_shared_memory_is_not_fused():
    far = warptune.custom_stencil(lambda u: u[9, 9, 9] - u[-9, -9, -9])
    for boundary, fuses in (("zero", True), ("mirror", False)):
        problem = far.kernel.parse({"shape": "99x99x99", "steps": 2, "boundary": boundary})
        assert rules.steps_can_fuse(problem, {"fuse": 2}) == fuses
