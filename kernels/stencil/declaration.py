"""Registers `window_sum`, `stencil` and `stencil_dots`."""

from typing import Any

import torch

from warptune.kernels.axis import rules
from warptune.kernels.core.built_in import kernel_of
from warptune.kernels.core.declarations import Variant
from warptune.kernels.core.registry import register
from warptune.kernels.cpu.variant import threaded
from warptune.kernels.stencil import sweep, sweep_rules, window_rules
from warptune.kernels.stencil.cpu import stencil_dots_threaded, stencil_threaded
from warptune.kernels.stencil.problem import StencilDotsProblem, StencilProblem
from warptune.kernels.stencil.window import overlap, segments, shifts
from warptune.kernels.stencil.window_cpu import window_threaded
from warptune.kernels.stencil.window_problem import WindowProblem
from warptune.kernels.stencil.window_runs import levels, ring
from warptune.kernels.tensors import layout_of


def _describe(x: torch.Tensor, **options: Any) -> WindowProblem:
    return WindowProblem(**layout_of(x), **options)


_LINE_KNOBS = {name: rules.TILE_KNOBS[name] for name in ("tile", "num_warps")}

register(
    kernel_of(
        "window_sum", "sum of a sliding window along one axis", WindowProblem, _describe, window_rules.prefer
    ),
    Variant(
        name="ring",
        summary="streams lines through a ring in shared memory, at one cost for every radius that fits",
        launch=ring,
        replayable=True,
        any_size=True,
        knobs=window_rules.RING_KNOBS,
        constraints=(
            window_rules.run_fits_window,
            window_rules.block_fits_lines,
            window_rules.ring_fits_shared_memory,
        ),
        start=window_rules.start_ring,
    ),
    Variant(
        name="levels",
        summary="window sums of block totals, then the two ends of each window: for any larger radius",
        launch=levels,
        replayable=True,
        any_size=True,
        knobs=window_rules.LEVEL_KNOBS,
        constraints=(
            window_rules.run_fits_window,
            window_rules.lines_match_layout,
            window_rules.step_fits_radius,
            window_rules.scratch_is_small,
        ),
        start=window_rules.start_levels,
    ),
    Variant(
        name="shifts",
        summary="a load for each shift: for small radii, along any axis",
        launch=shifts,
        replayable=True,
        any_size=True,
        knobs={**rules.TILE_KNOBS, "num_stages": (1, 3)},
        constraints=(
            rules.cols_match_layout,
            rules.tile_fits_registers,
            rules.tile_is_used,
            window_rules.shifts_are_few,
        ),
        start=lambda problem: rules.starting_tile(problem, 1024, 4, cols=256),
    ),
    Variant(
        name="overlap",
        summary="an overlapping 2-D tile, summed down its columns",
        launch=overlap,
        replayable=True,
        any_size=True,
        knobs=_LINE_KNOBS,
        constraints=(rules.tile_fits_registers, window_rules.tile_holds_windows),
        start=lambda problem: {"tile": 4096, "num_warps": 4},
    ),
    Variant(
        name="segments",
        summary="suffix and prefix scans of segments: for middling radii",
        launch=segments,
        replayable=True,
        any_size=True,
        knobs=_LINE_KNOBS,
        constraints=(rules.tile_fits_registers, window_rules.segments_are_few),
        start=lambda problem: {"tile": 1024, "num_warps": 4},
    ),
    threaded(window_threaded, "sums of doubling runs, a tile at a time", tile=(512, 2048, 8192, 32768)),
)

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
        kernel_of(name, summary, problem, problem.describe, sweep_rules.prefer),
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
        Variant(
            name="loads",
            summary="a load for each weight: for patterns too large for registers",
            launch=sweep.loads,
            replayable=True,
            any_size=True,
            knobs={"each": (4, 8), "num_warps": (4, 8)},
            start=lambda problem: {"each": 4, "num_warps": 8},
        ),
        threaded(on_cpu, "shifted loads summed in registers", lanes=(16, 32, 64), rows=(16, 128, 1024)),
    )
