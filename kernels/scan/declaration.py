"""Registers `scan` and `linear_recurrence`, which share their variants."""

from typing import Any

import torch

from warptune.kernels.axis import rules
from warptune.kernels.axis.lines import tile_shape
from warptune.kernels.declare import Kernel, Variant
from warptune.kernels.registry import register
from warptune.kernels.scan.lookback import lookback, window_lanes
from warptune.kernels.scan.problem import RecurrenceProblem, ScanProblem
from warptune.kernels.scan.walk import reduce_then_scan, serial
from warptune.kernels.tensors import layout_of, shared_layout


def window_fits_registers(problem: Any, knobs: Any) -> bool:
    width = tile_shape(problem.lines, knobs["tile"], knobs["cols"])[2]
    lanes = window_lanes(rules.counts(problem, knobs)[1], knobs["radix"])
    return lanes * width * problem.register_bytes // 4 <= 8 * 32 * knobs["num_warps"]


def status_is_small(problem: Any, knobs: Any) -> bool:
    """The slots of a large input stay under 2% of it."""
    _, block, width = tile_shape(problem.lines, knobs["tile"], knobs["cols"])
    groups, tiles = rules.counts(problem, knobs)
    status = groups * (tiles + (problem.lines.n % block > block - 16)) * width * 2 * problem.register_bytes
    return problem.numel < 2**24 or status <= 0.019 * problem.numel * problem.itemsize * problem.operands


def _prefer(problem: Any) -> str:
    groups, tiles = rules.counts(problem, _start_serial(problem))
    return "serial" if tiles <= 2 or groups >= 2048 else "lookback"


def _start_serial(problem: Any) -> dict[str, int]:
    return rules.starting_tile(problem, 2**13, 64)


def _start_lookback(problem: Any) -> dict[str, int]:
    return rules.starting_tile(problem, 2**15, 256) | {"radix": 32 if problem.lines.cols == 1 else 8}


_TILED = (rules.cols_match_layout, rules.tile_fits_registers, rules.tile_is_used)
VARIANTS = (
    Variant(
        name="serial",
        summary="a program walks along whole lines: for many lines, short or long",
        launch=serial,
        knobs={**rules.TILE_KNOBS, "num_stages": rules.STAGES},
        constraints=(*_TILED, rules.stages_can_overlap, rules.enough_lines),
        start=_start_serial,
    ),
    Variant(
        name="lookback",
        summary="one pass in which tiles share their totals: for few, long lines",
        launch=lookback,
        knobs={**rules.TILE_KNOBS, "radix": (4, 8, 32, 128)},
        constraints=(*_TILED, rules.lines_are_long, window_fits_registers, status_is_small),
        start=_start_lookback,
    ),
    Variant(
        name="reduce_then_scan",
        summary="totals of chunks, then their scans: for few lines that fit in the L2 cache",
        launch=reduce_then_scan,
        knobs={**rules.TILE_KNOBS, "num_stages": (1, 3), "waves": rules.WAVES[:4]},
        constraints=(*_TILED, rules.stages_can_overlap, rules.lines_are_long, rules.lines_are_few),
        start=lambda problem: _start_serial(problem) | {"waves": 8},
    ),
)


def _describe_scan(x: torch.Tensor, **options: Any) -> ScanProblem:
    return ScanProblem(**layout_of(x), **options)


def _describe_recurrence(a: torch.Tensor, b: torch.Tensor, **options: Any) -> RecurrenceProblem:
    return RecurrenceProblem(**shared_layout("linear_recurrence", (a, b)), **options)


def _kernel(name: str, summary: str, problem: Any, describe: Any) -> Kernel:
    return Kernel(
        name=name,
        summary=summary,
        problem=problem,
        describe=describe,
        inputs=problem.inputs,
        output=problem.output,
        reference=problem.reference,
        bytes=problem.bytes,
        flops=problem.flops,
        tolerance=problem.tolerance,
        axes=lambda problem: problem.lines.axes,
        prefer=_prefer,
        pinned=lambda problem: problem.deterministic,
    )


register(_kernel("scan", "prefix scan along one axis", ScanProblem, _describe_scan), *VARIANTS)
register(
    _kernel("linear_recurrence", "h[t] = a[t] h[t-1] + b[t]", RecurrenceProblem, _describe_recurrence),
    *VARIANTS,
)
