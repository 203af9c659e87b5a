"""Registers `stencil`, `stencil_dots` and `general_stencil`."""

from warptune.kernels.core.built_in import kernel_of
from warptune.kernels.core.declarations import Variant
from warptune.kernels.core.registry import register
from warptune.kernels.cpu.variant import threaded
from warptune.kernels.formula import declaration as formulas
from warptune.kernels.formula import rules
from warptune.kernels.stencil import sweep, sweep_rules, wide
from warptune.kernels.stencil.cpu import stencil_dots_threaded, stencil_threaded
from warptune.kernels.stencil.general import GeneralProblem
from warptune.kernels.stencil.problem import StencilDotsProblem, StencilProblem
from warptune.kernels.stencil.redo import redo

_MARCH_RULES = (
    sweep_rules.tile_fits_field,
    sweep_rules.vectors_are_whole,
    sweep_rules.march_outlasts_halo,
    sweep_rules.patch_fits_registers,
)

for name, summary, problem, on_cpu in (
    ("stencil", "any weights in 1 to 3 axes", StencilProblem, stencil_threaded),
    ("stencil_dots", "r.r, r.Lr and Lr.Lr without storing Lr", StencilDotsProblem, stencil_dots_threaded),
):
    register(
        kernel_of(name, summary, problem, problem.describe, wide.prefer, after=redo),
        Variant(
            name="march",
            summary="carries planes in registers; neighbours come through the cache or by shuffles",
            launch=sweep.march,
            replayable=True,
            any_size=True,
            knobs={**sweep_rules.KNOBS, "batch": (1, 2, 4), "shuffle": (False, True)},
            constraints=(*_MARCH_RULES, sweep_rules.batch_fits_march),
            start=sweep_rules.start_march,
        ),
        Variant(
            name="staged",
            summary="the same march, over a ring of tiles that is copied ahead into shared memory",
            launch=sweep.march,
            replayable=True,
            any_size=True,
            knobs={**sweep_rules.KNOBS, "stages": (2, 3, 4, 6)},
            constraints=(*_MARCH_RULES, sweep_rules.ring_fits_shared_memory),
            start=sweep_rules.start_staged,
        ),
        wide.variant(),
        Variant(
            name="loads",
            summary="a load for each weight: for patterns too large for registers",
            launch=sweep.loads,
            replayable=True,
            any_size=True,
            knobs={"each": (4, 8), "num_warps": (4, 8)},
            start=lambda problem: {"each": 4, "num_warps": 8},
        ),
        threaded(on_cpu, "shifted loads summed in registers", lanes=(32, 64, 128), rows=(16, 128, 1024)),
    )

register(
    kernel_of(
        "general_stencil",
        "weights with batch axes, walls, mixed boundaries or steps",
        GeneralProblem,
        GeneralProblem.describe,
        rules.prefer,
    ),
    *formulas.variants(),
)
