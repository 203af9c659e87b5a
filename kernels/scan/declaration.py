"""Registers `scan`, `linear_recurrence` and its backward pass, which share their variants."""

from functools import partial
from typing import Any

import torch

from warptune.kernels.axis import rules
from warptune.kernels.axis.lines import tile_shape
from warptune.kernels.axis.operators import OperatorFor
from warptune.kernels.core.built_in import kernel_of
from warptune.kernels.core.declarations import Variant
from warptune.kernels.core.errors import InputError
from warptune.kernels.core.integers import next_power_of_2
from warptune.kernels.core.registry import register
from warptune.kernels.cpu.variant import threaded
from warptune.kernels.scan import columns, staged, whole_columns
from warptune.kernels.scan.cpu import scan_threaded
from warptune.kernels.scan.cpu_recurrence import recurrence_threaded
from warptune.kernels.scan.lookback import UNCAPPED, lookback, tree
from warptune.kernels.scan.operators import operator_for
from warptune.kernels.scan.problem import ScanProblem
from warptune.kernels.scan.recurrence import BackwardProblem, RecurrenceProblem
from warptune.kernels.scan.rounding import keeps_small_terms
from warptune.kernels.scan.segments import require_offsets
from warptune.kernels.scan.walk import reduce_then_scan, serial
from warptune.kernels.tensors import layout_of


def window_fits_registers(problem: Any, knobs: Any) -> bool:
    width = tile_shape(problem.lines, knobs["tile"], knobs["cols"])[2]
    lanes = tree(rules.counts(problem, knobs)[1], knobs["radix"])[1]
    return lanes * width * problem.register_bytes // 4 <= 8 * 32 * knobs["num_warps"]


def status_is_small(problem: Any, knobs: Any) -> bool:
    """The slots of a large input stay under 2% of it."""
    _, block, width = tile_shape(problem.lines, knobs["tile"], knobs["cols"])
    groups, tiles = rules.counts(problem, knobs)
    status = groups * (tiles + (problem.lines.n % block > block - 16)) * width * 2 * problem.register_bytes
    return problem.numel < 2**24 or status <= 0.019 * problem.numel * problem.itemsize * problem.operands


def cap_suits_tile(problem: Any, knobs: Any) -> bool:
    """A cap far above the tile's own registers does nothing, and one close to them only spills."""
    threads, cap = 32 * knobs["num_warps"], knobs["registers"]
    held = knobs["tile"] // threads * problem.register_bytes // 4
    return cap == UNCAPPED or (1.25 * held <= cap <= 3 * held and cap * threads <= 2**16)


def prefer(problem: Any) -> str:
    start = _start_serial(problem)
    groups, tiles = rules.counts(problem, start)
    if tiles <= 2 or groups * start["tile"] >= 2**22:
        return "serial"
    return "reduce_then_scan" if problem.numel * problem.itemsize <= 2**22 else "lookback"


def _start_serial(problem: Any) -> dict[str, int]:
    tile = min(max(next_power_of_2(problem.lines.n) * min(problem.lines.cols, 32), 2048), 4096)
    return rules.starting_tile(
        problem, next_power_of_2(tile) * 4 // next_power_of_2(problem.register_bytes), 4
    )


def _start_chunks(problem: Any) -> dict[str, int]:
    """A small input is all latency, and a program of one warp has the least."""
    start = _start_serial(problem) | {"waves": 8}
    if problem.lines.cols > 1 or problem.numel > 2**18 or problem.register_bytes > 4:
        return start
    return start | {"tile": max(next_power_of_2(problem.numel // 384), 256), "num_warps": 1}


def _start_lookback(problem: Any) -> dict[str, int]:
    # Logarithms, not memory, bound that scan, and a large tile of them takes seconds to compile.
    start = rules.starting_tile(
        problem, (2**13 if problem.op == "logsumexp" else 2**15) // next_power_of_2(problem.register_bytes), 4
    )
    full = start["tile"] * problem.register_bytes == 2**15
    radix = 8 if problem.lines.cols > 1 else 256 if full and problem.register_bytes == 4 else 32
    if problem.lines.cols == 1 and problem.operands == 1 and problem.itemsize != 4 and full:
        # These would spill under the cap. A flat line of bytes has few loads in flight.
        tile = start["tile"] * (2 if problem.itemsize == problem.lines.rows == 1 else 1)
        return start | {
            "tile": tile,
            "radix": 128 if problem.register_bytes == 8 else 32,
            "registers": UNCAPPED,
        }
    return start | {"radix": radix, "registers": 128 if full else UNCAPPED}


_TILED = (rules.cols_match_layout, rules.tile_fits_registers, rules.tile_is_used)
_WALKING = (
    *_TILED,
    rules.stages_can_overlap,
    partial(keeps_small_terms, lambda problem, knobs: rules.counts(problem, knobs)[1]),
)


def variants(operator_for: OperatorFor) -> tuple[Variant, ...]:
    return (
        Variant(
            name="serial",
            summary="a program walks along whole lines: for many lines, short or long",
            launch=partial(serial, operator_for),
            replayable=True,
            any_size=True,
            knobs={**rules.TILE_KNOBS, "num_stages": rules.STAGES},
            constraints=(*_WALKING, rules.enough_lines),
            start=_start_serial,
        ),
        Variant(
            name="lookback",
            summary="one pass in which tiles share their totals: for few, long lines",
            launch=partial(lookback, operator_for),
            replayable=True,
            any_size=True,
            knobs={**rules.TILE_KNOBS, "radix": (8, 16, 32, 128, 256), "registers": (96, 128, 168, UNCAPPED)},
            constraints=(
                *_TILED,
                rules.lines_are_long,
                cap_suits_tile,
                window_fits_registers,
                status_is_small,
            ),
            start=_start_lookback,
        ),
        Variant(
            name="reduce_then_scan",
            summary="totals of chunks, then their scans: for few lines that fit in the L2 cache",
            launch=partial(reduce_then_scan, operator_for),
            replayable=True,
            any_size=True,
            knobs={**rules.TILE_KNOBS, "num_stages": (1, 3), "waves": rules.WAVES[:4]},
            constraints=(*_WALKING, rules.lines_are_long, rules.lines_are_few),
            start=_start_chunks,
        ),
    )


def _down_columns(name: str, summary: str, look_back: bool) -> Variant:
    return Variant(
        name=name,
        summary=summary,
        launch=partial(columns.columns, look_back),
        replayable=True,
        any_size=True,
        knobs=columns.KNOBS,
        constraints=(
            columns.takes_problem,
            columns.tile_suits_lines,
            columns.overlap_helps,
            partial(columns.rows_fit_registers, look_back),
            columns.status_is_small if look_back else columns.groups_are_many,
            partial(keeps_small_terms, partial(columns.steps, look_back)),
        ),
        start=partial(columns.start, look_back),
    )


def _prefer_built_in(problem: Any) -> str:
    return staged.prefer(problem) or columns.prefer(problem) or prefer(problem)


def _prefer_scan(problem: Any) -> str:
    return "whole_columns" if whole_columns.suits(problem) else _prefer_built_in(problem)


def _describe_scan(x: torch.Tensor, *offsets: torch.Tensor, **options: Any) -> ScanProblem:
    problem = ScanProblem(**layout_of(x), **options)
    if len(offsets) != bool(problem.segmented):
        raise InputError("scan takes one tensor, and with segmented=True the offsets after it.")
    for item in offsets:
        require_offsets(item)
    return problem


_VARIANTS = (
    *variants(operator_for),
    _down_columns("columns", "threads keep runs of rows in registers: for many columns", False),
    _down_columns("columns_lookback", "the same, in tiles that share their totals: for few columns", True),
)
_STAGED = (
    Variant(
        name="staged",
        summary="whole lines pass through shared memory: for short or narrow ones, and for logsumexp",
        launch=staged.staged,
        replayable=True,
        any_size=True,
        knobs=staged.KNOBS,
        constraints=(staged.takes_problem, staged.lines_fit_tile, staged.tile_is_used, staged.tile_fits),
        start=staged.start,
    ),
    Variant(
        name="staged_lookback",
        summary="the same, in pieces that share their totals: for long narrow or unaligned lines",
        launch=staged.staged,
        replayable=True,
        any_size=True,
        knobs=staged.LOOK_BACK_KNOBS,
        constraints=(
            staged.takes_problem,
            staged.pieces_are_long,
            staged.tile_fits,
            partial(keeps_small_terms, staged.steps),
        ),
        start=staged.start_look_back,
    ),
)
_COLUMNS = (64, 16384, 65536)
register(
    kernel_of("scan", "prefix scan along one axis", ScanProblem, _describe_scan, _prefer_scan),
    *_VARIANTS,
    *_STAGED,
    Variant(
        name="whole_columns",
        summary="a thread walks down whole columns: for very many of them, and for logsumexp",
        launch=whole_columns.whole_columns,
        replayable=True,
        any_size=True,
        knobs=whole_columns.KNOBS,
        constraints=(
            whole_columns.columns_are_many,
            whole_columns.rows_move_as_vectors,
            partial(keeps_small_terms, whole_columns.steps),
        ),
        start=whole_columns.start,
    ),
    threaded(
        scan_threaded, "vectors scanned in registers, or columns in lanes", lanes=(16, 32, 64), tile=_COLUMNS
    ),
)
for name, summary, kind, more in (
    ("linear_recurrence", "h[t] = a[t] h[t-1] + b[t]", RecurrenceProblem, _STAGED),
    ("linear_recurrence_backward", "the gradients of b and a, in one pass", BackwardProblem, ()),
):
    register(
        kernel_of(name, summary, kind, kind.describe, _prefer_built_in),
        *_VARIANTS,
        *more,
        threaded(recurrence_threaded, "the serial loop, with columns in lanes", tile=_COLUMNS),
    )
