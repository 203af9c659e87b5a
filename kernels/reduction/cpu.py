"""Reductions on the CPU. Sums and products are carried in float64 or int64.

Halves are first summed in float32, a short run at a time, as widening each to float64 would bound the loop.
Loops take `starts`: the identity as it is carried, and as such a run is.

A vector's lanes lie along a line, or across columns where those are closer together or the lines are short.
A loop leaves its results in `out`, or, where threads share lines, unrounded in `partials`.
"""

import functools
from functools import partial
from typing import Any

import numpy as np
import torch

from warptune.kernels.core.integers import next_power_of_2
from warptune.kernels.cpu import arrays, threads
from warptune.kernels.cpu.layouts import Layout, layout_for, reduced_strides
from warptune.kernels.cpu.operators import beats, combine, start_of
from warptune.kernels.cpu.simd import compiled
from warptune.kernels.cpu.vectors import put
from warptune.kernels.reduction import cpu_columns, cpu_lines
from warptune.kernels.tensors import row_major

# Enough registers to hide an addition's latency.
VECTOR_BYTES = 128
SHORTEST_LINE = 12
SHORTEST_SEARCH = 32


@functools.cache
def _finisher(op: str, mean: bool, finds: bool) -> Any:
    @compiled
    def finish(partials: Any, places: Any, out: Any, length: int) -> None:
        for at in range(len(out)):
            total, best = partials[0, at], 0
            for part in range(1, len(partials)):
                value = partials[part, at]
                if not finds:
                    total = combine(op, total, value)
                elif beats(op, value, total) or (
                    places[part, at] < places[best, at] and not beats(op, total, value)
                ):
                    total, best = value, part
            if finds:
                put(out, at, places[best, at])
            elif mean:
                put(out, at, total / length)
            else:
                put(out, at, total)

    return finish


def _loop(
    op: str, mean: bool, finds: bool, layout: Layout, starts: Any, itemsize: int, tile: int
) -> tuple[Any, int, Any]:
    """With the number of states that it holds, and the dtype in which it counts positions."""
    lanes, (outer, n, inner, table) = min(VECTOR_BYTES // starts[0].itemsize, 64), layout
    if inner > 1:
        (down, step), lanes = table[1, :2], 16 if finds else lanes
        if down == inner * step and 2 * inner <= lanes and n * inner >= 4 * lanes:
            loop = cpu_columns.narrow_finder(op, lanes) if finds else cpu_columns.narrow(op, mean, lanes)
            return loop, lanes, np.int64
        lanes = min(lanes, max(next_power_of_2(inner), 4))
        width = min(tile, next_power_of_2(inner) + lanes)
        return cpu_columns.across(op, mean, finds, lanes), width, np.int64
    if finds:
        lanes = min(lanes, max(next_power_of_2(n) // 2, 16))
        return cpu_lines.finder(op, lanes), 4, np.dtype(f"i{starts[0].itemsize}")
    if n * itemsize >= cpu_lines.LONG_BYTES or outer < 4:
        return cpu_lines.along_long(op, mean, lanes), 4, np.int64
    lanes = min(VECTOR_BYTES // starts[1].itemsize, 64) // 2
    return cpu_lines.along_short(op, mean, lanes), 4, np.int64


def reduce_threaded(problem: Any, x: torch.Tensor, out: torch.Tensor, *, tile: int, **split: Any) -> None:
    finds, mean, whole = problem.op.startswith("arg"), problem.op == "mean", problem.dim is None
    op = "sum" if mean else problem.op.removeprefix("arg")
    start = start_of(op, problem.dtype, problem.work_dtype)
    shape, dim = problem.shape, problem.dim
    strides, spaced = reduced_strides(shape, x.stride(), dim)
    positions = row_major(shape) if whole else tuple(int(axis == dim) for axis in range(len(shape)))
    shortest = 0 if whole else SHORTEST_SEARCH if finds else SHORTEST_LINE
    layout = layout_for(shape, dim, (x.stride(), spaced, *[positions] * finds), shortest)
    extents = threads.extents(*layout[:3], threads.parts(problem, problem.numel, **split))
    halves = op == "sum" and problem.dtype in ("float16", "bfloat16") and problem.work_dtype == "float32"
    starts = start, np.float32(0) if halves else start
    loop, width, counts = _loop(op, mean, finds, layout, starts, problem.itemsize, tile)
    shared = (len(extents) > 1 and (whole or extents[0][-1] < layout.n)) or (whole and mean)
    source = arrays.flat(x)
    with arrays.flat_output(out, strides) as target:
        partials = np.empty((len(extents), len(target) * shared), start.dtype)
        places = np.empty(partials.shape, target.dtype)
        threads.run_all(
            partial(
                loop, source, places[part] if shared else target, partials[part], layout.table, starts,
                (*extent, 1, int(whole)), (np.empty(width, start.dtype), np.empty(max(width, 16), counts)),
            )
            for part, extent in enumerate(extents)
        )  # fmt: skip
        if shared:
            _finisher(op, mean, finds)(partials, places, target, problem.length)
