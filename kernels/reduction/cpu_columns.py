"""The CPU's reduction loops whose lanes lie across columns."""

import functools
from typing import Any

from warptune.kernels.cpu.layouts import origin
from warptune.kernels.cpu.memory import AHEAD_BYTES, NEAR_BYTES, borrowed, prefetch
from warptune.kernels.cpu.operators import absorb, beats, combine, divided, take_better
from warptune.kernels.cpu.simd import compiled
from warptune.kernels.cpu.vectors import get, load, load_spaced, load_whole, put, spread, store, store_whole
from warptune.kernels.reduction.cpu_lines import STREAMS, give

# The rows of a plane larger than this are read as streams.
STREAMED_BYTES = 2**15
# A row wider than this is a stream by itself.
WIDE_BYTES = 2**13


@functools.cache
def across(op: str, mean: bool, finds: bool, lanes: int) -> Any:
    @compiled
    def reduce_columns(x: Any, out: Any, partials: Any, table: Any, starts: Any, job: Any, held: Any) -> None:
        """A tile of columns is taken a few rows at a time, and its states are `held` in between.

        Those rows are far apart in a large plane, unless their order matters. Lanes beyond the last column
        take whatever lies there, and are not stored.
        """
        first, end, c0, c1, t0, t1, one, _whole = job
        down, step, out_step, n = table[1, 0], table[1, 1], table[2, 1], t1 - t0
        nothing, like = spread(starts[0], lanes), spread(starts[1], lanes)
        states, positions, tile = held[0], held[1], len(held[0])
        groups, width = (n + STREAMS - 1) // STREAMS, min(tile, c1 - c0) * x.itemsize
        hop, gap, onward = STREAMS, 1, NEAR_BYTES // x.itemsize
        if not finds and n > STREAMS and n * width > STREAMED_BYTES:
            hop, gap = 1, groups
        if width < WIDE_BYTES and down > 2 * (c1 - c0) * step:
            onward = (hop + NEAR_BYTES // max(width, 1)) * down
        elif width < WIDE_BYTES and gap == 1:
            onward = max(min(n, STREAMS) * down, AHEAD_BYTES // x.itemsize)
        # Memory is asked for in its own order, though it is read down the columns.
        linear = gap == 1 and down == c1 - c0 and width < WIDE_BYTES
        safe = len(x) - lanes - (t1 - 1) * down if step == 1 else -1
        for plane in range(first, end):
            at, to = origin(table, 1, plane), origin(table, 2, plane)
            for left in range(c0, c1, tile):
                for group in range(groups):
                    top = t0 + group * hop
                    ask = at + top * down + onward
                    bottom = min(top + STREAMS * gap, t1)
                    for c in range(left, min(left + tile, c1), lanes):
                        state, places, run, t = nothing, spread(top, lanes), like, top
                        if group:
                            state = load_whole(state, states, c - left)
                            if finds:
                                places = load_whole(places, positions, c - left)
                        if at + c <= safe:
                            while t < bottom:
                                prefetch(x, ask if linear else at + t * down + c + onward, lanes, 0)
                                ask += lanes
                                row = load_whole(like, x, at + t * down + c)
                                if finds:
                                    state, places = take_better(op, state, places, row, t)
                                else:
                                    run = absorb(op, run, row, one)
                                t += gap
                        while t < bottom:
                            prefetch(x, at + t * down + c * step + onward, lanes, 0)
                            row = load(like, x, at + t * down + c * step, step, c1 - c)
                            if finds:
                                state, places = take_better(op, state, places, row, t)
                            else:
                                run = absorb(op, run, row, one)
                            t += gap
                        if not finds:
                            state = combine(op, state, run)
                        if group + 1 < groups:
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
def narrow(op: str, mean: bool, lanes: int) -> Any:
    @compiled
    def reduce_narrow(x: Any, out: Any, partials: Any, table: Any, starts: Any, job: Any, held: Any) -> None:
        """For rows with no gaps between them, as many of which as fit go in one vector."""
        first, end, c0, c1, t0, t1, one, _whole = job
        inner, step, nothing, like = (
            table[0, 1],
            table[1, 1],
            spread(starts[0], lanes),
            spread(starts[1], lanes),
        )
        size, width, states = (t1 - t0) * inner, lanes // inner * inner, held[0]
        runs, out, partials = (
            max(size - lanes + width, 0) // (STREAMS * width),
            borrowed(out),
            borrowed(partials),
        )
        streamed = size * x.itemsize > STREAMED_BYTES
        hop, gap = (width, runs * width) if streamed else (STREAMS * width, width)
        onward = (NEAR_BYTES if streamed else AHEAD_BYTES) // x.itemsize
        for plane in range(first, end):
            at, to, state = origin(table, 1, plane) + t0 * inner * step, origin(table, 2, plane), nothing
            for i in range(runs):
                run = like
                for stream in range(STREAMS):
                    here = at + (i * hop + stream * gap) * step
                    prefetch(x, here + onward, lanes, 0)
                    run = absorb(op, run, load_spaced(like, x, here, step), one)
                state = combine(op, state, run)
            for i in range(runs * STREAMS * width, size, width):
                prefetch(x, at + i * step + onward, lanes, 0)
                state = absorb(op, state, load(nothing, x, at + i * step, step, size - i), one)
            store_whole(state, states, 0, False)
            for c in range(c0, c1):
                total, lane = states[c], c + inner
                while lane < width:
                    total, lane = combine(op, total, get(states, lane)), lane + inner
                give(out, partials, to + c * table[2, 1], total, total / table[0, 0] if mean else total)

    return reduce_narrow


@functools.cache
def narrow_finder(op: str, lanes: int) -> Any:
    @compiled
    def find_in_narrow(x: Any, out: Any, partials: Any, table: Any, starts: Any, job: Any, held: Any) -> None:
        """As `narrow`. A lane's place is the first row of its vector."""
        first, end, c0, c1, t0, t1, _one, _whole = job
        inner, step, nothing, (states, rows) = table[0, 1], table[1, 1], spread(starts[0], lanes), held
        together = lanes // inner
        for plane in range(first, end):
            at, to, state, places = (
                origin(table, 1, plane),
                origin(table, 2, plane),
                nothing,
                spread(t0, lanes),
            )
            for t in range(t0, t1, together):
                here = at + t * inner * step
                prefetch(x, here, lanes, AHEAD_BYTES)
                state, places = take_better(
                    op, state, places, load(nothing, x, here, step, (t1 - t) * inner), t
                )
            store_whole(state, states, 0, False)
            store_whole(places, rows, 0, False)
            for c in range(c0, c1):
                best, found = states[c], rows[c]
                for row in range(1, together):
                    value, place = states[row * inner + c], rows[row * inner + c] + row
                    if beats(op, value, best) or (place < found and not beats(op, best, value)):
                        best, found = value, place
                put(out, to + c * table[2, 1], found)
                if len(partials):
                    put(partials, to + c * table[2, 1], best)

    return find_in_narrow
