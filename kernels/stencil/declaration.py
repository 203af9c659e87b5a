"""Registers `window_sum`, `stencil` and `stencil_dots`."""

from typing import Any

import torch

from warptune.kernels.axis import rules
from warptune.kernels.built_in import kernel_of
from warptune.kernels.cpu.variant import threaded
from warptune.kernels.declare import Variant
from warptune.kernels.integers import next_power_of_2
from warptune.kernels.registry import register
from warptune.kernels.stencil.cpu import stencil_dots_threaded, stencil_threaded
from warptune.kernels.stencil.problem import StencilDotsProblem, StencilProblem
from warptune.kernels.stencil.window import overlap, segments, shifts
from warptune.kernels.stencil.window_cpu import window_threaded
from warptune.kernels.stencil.window_problem import WindowProblem
from warptune.kernels.tensors import layout_of


def tile_holds_windows(problem: WindowProblem, knobs: Any) -> bool:
    return knobs["tile"] >= 16 * next_power_of_2(problem.width)


def radius_is_positive(problem: WindowProblem, knobs: Any) -> bool:
    return problem.radius > 0


def _prefer(problem: WindowProblem) -> str:
    lines_suit_segments = problem.lines.cols == 1 and problem.lines.n >= 256
    return "segments" if problem.radius > (3 if lines_suit_segments else 128) else "shifts"


def _describe(x: torch.Tensor, **options: Any) -> WindowProblem:
    return WindowProblem(**layout_of(x), **options)


_LINE_KNOBS = {name: rules.TILE_KNOBS[name] for name in ("tile", "num_warps")}

register(
    kernel_of("window_sum", "sum of a sliding window along one axis", WindowProblem, _describe, _prefer),
    Variant(
        name="shifts",
        summary="a load for each shift: for small radii, along any axis",
        launch=shifts,
        replayable=True,
        knobs={**rules.TILE_KNOBS, "num_stages": (1, 3)},
        constraints=(rules.cols_match_layout, rules.tile_fits_registers, rules.tile_is_used),
        start=lambda problem: rules.starting_tile(problem, 1024, 4),
    ),
    Variant(
        name="overlap",
        summary="an overlapping 2-D tile, summed down its columns",
        launch=overlap,
        replayable=True,
        knobs=_LINE_KNOBS,
        constraints=(rules.tile_fits_registers, tile_holds_windows),
        start=lambda problem: {"tile": 4096, "num_warps": 4},
    ),
    Variant(
        name="segments",
        summary="suffix and prefix scans of segments: for large radii",
        launch=segments,
        replayable=True,
        knobs=_LINE_KNOBS,
        constraints=(rules.tile_fits_registers, radius_is_positive),
        start=lambda problem: {"tile": 1024, "num_warps": 4},
    ),
    threaded(window_threaded, "sums of doubling runs, a tile at a time", tile=(512, 2048, 8192, 32768)),
)

for name, summary, problem, launch in (
    ("stencil", "any weights in 1 to 3 axes", StencilProblem, stencil_threaded),
    ("stencil_dots", "r.r, r.Lr and Lr.Lr without storing Lr", StencilDotsProblem, stencil_dots_threaded),
):
    register(
        kernel_of(name, summary, problem, problem.describe),
        threaded(launch, "shifted loads summed in registers", lanes=(16, 32, 64), rows=(16, 128, 1024)),
    )
