"""Reductions on the CPU. Sums and products are carried in float64 or int64.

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
from warptune.kernels.cpu.layouts import layout_for, origin, reduced_strides
from warptune.kernels.cpu.memory import AHEAD_BYTES, NEAR_BYTES, borrowed, prefetch
from warptune.kernels.cpu.operators import (
    absorb,
    beats,
    combine,
    divided,
    first_of,
    start_of,
    take_better,
    total_of,
)
from warptune.kernels.cpu.simd import compiled
from warptune.kernels.cpu.vectors import load, load_whole, put, spread, store, store_whole
from warptune.kernels.tensors import row_major

# Enough registers to hide an addition's latency.
VECTOR_BYTES = 128
SHORTEST_LINE = 12
# One core reads faster from several places at once than from one.
STREAMS = 8
SHORTEST_STREAM = 1024
# A count of vectors that fits in the narrowest lane.
SEARCH_VECTORS = 127


@compiled(inline=True)
def stream_length(length: int, lanes: int) -> int:
    """An odd number of vectors, so that the streams do not all fall on the same cache sets."""
    return (length // (STREAMS * lanes) - 1 | 1) * lanes if length >= STREAMS * SHORTEST_STREAM else 0


@compiled(inline=True)
def _give(out: Any, partials: Any, to: int, total: Any, result: Any) -> None:
    if len(partials):
        put(partials, to, total)
    else:
        put(out, to, result)


@functools.cache
def _along_long(op: str, mean: bool, lanes: int) -> Any:
    @compiled
    def reduce_long(x: Any, out: Any, partials: Any, table: Any, start: Any, job: Any, _: Any) -> None:
        first, end, _c0, _c1, t0, t1, one, whole = job
        step, n, nothing = table[1, 0], t1 - t0, spread(start, lanes)
        out, partials = borrowed(out), borrowed(partials)
        part, state = stream_length(n, lanes), nothing
        for line in range(first, end):
            at = origin(table, 1, line) + t0 * step
            for near in range(at, at + part if step == 1 else at, lanes):
                for stream in range(STREAMS):
                    prefetch(x, near + stream * part, lanes, NEAR_BYTES)
                    state = absorb(op, state, load_whole(nothing, x, near + stream * part), one)
            t, stream, rest = STREAMS * part if step == 1 else 0, 0, STREAMS * part
            while t < n:  # the streams of a strided line, and then the rest, so that one load serves both
                state = absorb(op, state, load(nothing, x, at + (t + stream * part) * step, step, n - t), one)
                stream += 1
                if t >= rest or stream == STREAMS:
                    t, stream = rest if t + lanes == part else t + lanes, 0
            if not whole or line == end - 1:
                total, state = total_of(op, state), nothing
                _give(out, partials, origin(table, 2, line), total, total / table[0, 0] if mean else total)

    return reduce_long


@functools.cache
def _along_short(op: str, mean: bool, lanes: int) -> Any:
    @compiled
    def reduce_short(x: Any, out: Any, partials: Any, table: Any, start: Any, job: Any, held: Any) -> None:
        """Here the streams are four lines, a quarter of the job apart. The last may lie past its end."""
        first, end, _c0, _c1, t0, t1, one, whole = job
        step, nothing, quarter, starts = table[1, 0], spread(start, lanes), (end - first + 3) // 4, held[1]
        a = b = c = d = nothing
        running, out, partials = start, borrowed(out), borrowed(partials)
        for line in range(first, first + quarter):
            for stream in range(4):
                starts[stream] = origin(table, 1, min(line + stream * quarter, end - 1))
            for t in range(t0, t1, lanes):
                for stream in range(4):
                    at = starts[stream] + t * step
                    prefetch(x, at, lanes, NEAR_BYTES)
                    a, b, c, d = b, c, d, absorb(op, a, load(nothing, x, at, step, t1 - t), one)
            for stream in range(4):
                total, own = total_of(op, a), line + stream * quarter
                a, b, c, d = b, c, d, nothing
                if own < end and whole:
                    running = combine(op, running, total)
                elif own < end:
                    _give(out, partials, origin(table, 2, own), total, total / table[0, 0] if mean else total)
        if whole:
            _give(out, partials, 0, running, running)

    return reduce_short


@functools.cache
def _finder(op: str, lanes: int) -> Any:
    @compiled
    def find_in_lines(x: Any, out: Any, partials: Any, table: Any, start: Any, job: Any, held: Any) -> None:
        """The third operand is the positions. Lanes count vectors in integers of the elements' width."""
        first, end, _c0, _c1, t0, t1, _one, whole = job
        step, nothing, best, found = table[1, 0], spread(start, lanes), start, -1
        for line in range(first, end):
            at = origin(table, 1, line)
            for block in range(t0, t1, SEARCH_VECTORS * lanes):
                state, places = nothing, spread(held[1].dtype.type(0), lanes)
                for i in range(min(SEARCH_VECTORS, (t1 - block + lanes - 1) // lanes)):
                    t = block + i * lanes
                    prefetch(x, at + t * step, lanes, AHEAD_BYTES)
                    state, places = take_better(
                        op, state, places, load(nothing, x, at + t * step, step, t1 - t), i
                    )
                top = total_of(op, state)
                if found < 0 or not beats(op, best, top):
                    place = origin(table, 3, line) + (block + first_of(op, state, places, top)) * table[3, 0]
                    if found < 0 or place < found or beats(op, top, best):
                        best, found = top, place
            if not whole or line == end - 1:
                to = origin(table, 2, line)
                put(out, to, found)
                if len(partials):
                    put(partials, to, best)
                found = -1

    return find_in_lines


@functools.cache
def _across(op: str, mean: bool, finds: bool, lanes: int) -> Any:
    @compiled
    def reduce_columns(x: Any, out: Any, partials: Any, table: Any, start: Any, job: Any, held: Any) -> None:
        """A tile of columns is taken a few rows at a time, and its states are `held` in between."""
        first, end, c0, c1, t0, t1, one, _whole = job
        down, step, out_step, nothing = table[1, 0], table[1, 1], table[2, 1], spread(start, lanes)
        states, positions, tile = held[0], held[1], len(held[0])
        rows = t1 - t0 if c1 - c0 <= lanes else STREAMS
        for plane in range(first, end):
            at, to = origin(table, 1, plane), origin(table, 2, plane)
            for left in range(c0, c1, tile):
                for top in range(t0, t1, rows):
                    for c in range(left, min(left + tile, c1), lanes):
                        state, places = nothing, spread(top, lanes)
                        if top > t0:
                            state = load_whole(state, states, c - left)
                            if finds:
                                places = load_whole(places, positions, c - left)
                        for t in range(top, min(top + rows, t1)):
                            prefetch(x, at + t * down + c * step, lanes, NEAR_BYTES)
                            row = load(nothing, x, at + t * down + c * step, step, c1 - c)
                            if finds:
                                state, places = take_better(op, state, places, row, t)
                            else:
                                state = absorb(op, state, row, one)
                        if top + rows < t1:
                            store_whole(state, states, c - left, False)
                            if finds:
                                store_whole(places, positions, c - left, False)
                            continue
                        if len(partials):
                            store(state, partials, to + c * out_step, out_step, c1 - c, False)
                        if finds:
                            store(places, out, to + c * out_step, out_step, c1 - c, False)
                        elif not len(partials):
                            if mean:
                                state = divided(state, table[0, 0])
                            store(state, out, to + c * out_step, out_step, c1 - c, False)

    return reduce_columns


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


def reduce_threaded(problem: Any, x: torch.Tensor, out: torch.Tensor, *, tile: int, **split: Any) -> None:
    finds, mean, whole = problem.op.startswith("arg"), problem.op == "mean", problem.dim is None
    op = "sum" if mean else problem.op.removeprefix("arg")
    start = start_of(op, problem.dtype, problem.work_dtype)
    shape, dim = problem.shape, problem.dim
    strides, spaced = reduced_strides(shape, x.stride(), dim)
    positions = row_major(shape) if whole else tuple(int(axis == dim) for axis in range(len(shape)))
    layout = layout_for(shape, dim, (x.stride(), spaced, *[positions] * finds), 0 if whole else SHORTEST_LINE)
    extents = threads.extents(*layout[:3], threads.parts(problem, problem.numel, **split))
    lanes, width, counts = min(VECTOR_BYTES // start.itemsize, 64), 4, np.dtype(np.int64)
    if layout.inner > 1:
        lanes = min(16 if finds else lanes, max(next_power_of_2(layout.inner), 4))
        loop, width = _across(op, mean, finds, lanes), min(tile, next_power_of_2(layout.inner) + lanes)
    elif finds:
        loop, counts = _finder(op, lanes), np.dtype(f"i{start.itemsize}")
    elif layout.n >= STREAMS * SHORTEST_STREAM or layout.outer < 4:
        loop = _along_long(op, mean, lanes)
    else:
        loop = _along_short(op, mean, lanes // 2)
    shared = (len(extents) > 1 and (whole or extents[0][-1] < layout.n)) or (whole and mean)
    source = arrays.flat(x)
    with arrays.flat_output(out, strides) as target:
        partials = np.empty((len(extents), len(target) * shared), start.dtype)
        places = np.empty(partials.shape, target.dtype)
        threads.run_all(
            partial(
                loop, source, places[part] if shared else target, partials[part], layout.table, start,
                (*extent, 1, int(whole)), (np.empty(width, start.dtype), np.empty(max(width, 16), counts)),
            )
            for part, extent in enumerate(extents)
        )  # fmt: skip
        if shared:
            _finisher(op, mean, finds)(partials, places, target, problem.length)
