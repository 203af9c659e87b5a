"""Registers `window_sum`."""

from typing import Any

import torch

from warptune.kernels.axis import rules
from warptune.kernels.core.built_in import kernel_of
from warptune.kernels.core.declarations import Variant
from warptune.kernels.core.registry import register
from warptune.kernels.cpu.variant import threaded
from warptune.kernels.tensors import layout_of
from warptune.kernels.window import rules as window_rules
from warptune.kernels.window import staged
from warptune.kernels.window.cpu import window_threaded
from warptune.kernels.window.problem import WindowProblem
from warptune.kernels.window.runs import levels, ring
from warptune.kernels.window.tiled import segments, shifts


def _describe(x: torch.Tensor, **options: Any) -> WindowProblem:
    return WindowProblem(**layout_of(x), **options)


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
        name="staged",
        summary="tiles and their halos pass through shared memory: for halves, and short or narrow axes",
        launch=staged.staged,
        replayable=True,
        any_size=True,
        knobs=staged.KNOBS,
        constraints=(staged.takes_problem, staged.run_suits_window, staged.tile_suits_lines),
        start=staged.start,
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
        start=window_rules.start_shifts,
    ),
    Variant(
        name="segments",
        summary="suffix and prefix scans of segments: for middling radii",
        launch=segments,
        replayable=True,
        any_size=True,
        knobs={name: rules.TILE_KNOBS[name] for name in ("tile", "num_warps")},
        constraints=(rules.tile_fits_registers, window_rules.segments_are_few),
        start=lambda problem: {"tile": 1024, "num_warps": 4},
    ),
    threaded(window_threaded, "sums of doubling runs, a tile at a time", tile=(512, 2048, 8192, 32768)),
)
