"""The CPU's reduction loops whose lanes lie along a line."""

import functools
from typing import Any

from warptune.kernels.cpu.layouts import origin
from warptune.kernels.cpu.memory import AHEAD_BYTES, NEAR_BYTES, borrowed, prefetch
from warptune.kernels.cpu.operators import absorb, beats, combine, first_of, take_better, total_of
from warptune.kernels.cpu.simd import compiled
from warptune.kernels.cpu.vectors import load, load_whole, put, spread

# One core reads faster from several places at once than from one.
STREAMS = 8
SHORTEST_STREAM = 1024
# A shorter line is read faster whole than as streams.
LONG_BYTES = 2**17
# A count of vectors that fits in the narrowest lane.
SEARCH_VECTORS = 127
# The vectors of a stream whose best is compared at once with the best so far.
CHUNK_VECTORS = 4


@compiled(inline=True)
def stream_length(length: int, lanes: int) -> int:
    """An odd number of vectors, so that the streams do not all fall on the same cache sets."""
    return (length // (STREAMS * lanes) - 1 | 1) * lanes if length >= STREAMS * SHORTEST_STREAM else 0


@compiled(inline=True)
def give(out: Any, partials: Any, to: int, total: Any, result: Any) -> None:
    if len(partials):
        put(partials, to, total)
    else:
        put(out, to, result)


@functools.cache
def along_long(op: str, mean: bool, lanes: int) -> Any:
    @compiled
    def reduce_long(x: Any, out: Any, partials: Any, table: Any, starts: Any, job: Any, _: Any) -> None:
        first, end, _c0, _c1, t0, t1, one, whole = job
        step, n, nothing, like = table[1, 0], t1 - t0, spread(starts[0], lanes), spread(starts[1], lanes)
        out, partials = borrowed(out), borrowed(partials)
        part, state = stream_length(n, lanes), nothing
        for line in range(first, end):
            at = origin(table, 1, line) + t0 * step
            for near in range(at, at + part if step == 1 else at, lanes):
                prefetch(x, near, lanes, NEAR_BYTES)
                run = load_whole(like, x, near)
                for stream in range(1, STREAMS):
                    prefetch(x, near + stream * part, lanes, NEAR_BYTES)
                    run = combine(op, run, load_whole(like, x, near + stream * part))
                state = absorb(op, state, run, one)
            t, stream, rest = STREAMS * part if step == 1 else 0, 0, STREAMS * part
            while t < n:  # the streams of a strided line, and then the rest, so that one load serves both
                state = absorb(op, state, load(nothing, x, at + (t + stream * part) * step, step, n - t), one)
                stream += 1
                if t >= rest or stream == STREAMS:
                    t, stream = rest if t + lanes == part else t + lanes, 0
            if not whole or line == end - 1:
                total, state = total_of(op, state), nothing
                give(out, partials, origin(table, 2, line), total, total / table[0, 0] if mean else total)

    return reduce_long


@functools.cache
def along_short(op: str, mean: bool, lanes: int) -> Any:
    @compiled
    def reduce_short(x: Any, out: Any, partials: Any, table: Any, starts: Any, job: Any, held: Any) -> None:
        """Here the streams are four lines, a quarter of the job apart. The last may lie past its end.

        Each lane of a line is one run, or, for one total of the whole, each lane of a few lines.
        """
        first, end, _c0, _c1, t0, t1, one, whole = job
        step, nothing, quarter, heads = table[1, 0], spread(starts[1], lanes), (end - first + 3) // 4, held[1]
        a = b = c = d = nothing
        running, out, partials = starts[0], borrowed(out), borrowed(partials)
        rest, unfolded = t1 - (t1 - t0) % lanes if step == 1 else t0, 0
        for line in range(first, first + quarter):
            for stream in range(4):
                heads[stream] = origin(table, 1, min(line + stream * quarter, end - 1))
            for t in range(t0, rest, lanes):
                for stream in range(4):
                    prefetch(x, heads[stream] + t, lanes, NEAR_BYTES)
                    a, b, c, d = b, c, d, absorb(op, a, load_whole(nothing, x, heads[stream] + t), one)
            for t in range(rest, t1, lanes):
                for stream in range(4):
                    at = heads[stream] + t * step
                    prefetch(x, at, lanes, NEAR_BYTES)
                    a, b, c, d = b, c, d, absorb(op, a, load(nothing, x, at, step, t1 - t), one)
            unfolded += t1 - t0
            if whole and unfolded < SHORTEST_STREAM and line + 4 < first + quarter:
                continue
            unfolded = 0
            for stream in range(4):
                total, own = total_of(op, a), line + stream * quarter
                a, b, c, d = b, c, d, nothing
                if own < end and whole:
                    running = combine(op, running, total)
                elif own < end:
                    give(out, partials, origin(table, 2, own), total, total / table[0, 0] if mean else total)
        if whole:
            give(out, partials, 0, running, running)

    return reduce_short


@functools.cache
def finder(op: str, lanes: int) -> Any:
    chunk, onward = CHUNK_VECTORS * lanes, 2 * NEAR_BYTES

    @compiled(inline=True)
    def best_chunk(x: Any, at: int, part: int, start: Any) -> int:
        """Where, in streams of `part` neighbours, the first chunk with the best of them begins."""
        best, found, like = start, 0, spread(start, lanes)
        for near in range(0, part, chunk):
            for stream in range(STREAMS):
                t = near + stream * part
                prefetch(x, at + t, chunk, onward)
                state = load_whole(like, x, at + t)
                for i in range(1, CHUNK_VECTORS):
                    state = combine(op, state, load_whole(like, x, at + t + i * lanes))
                top = total_of(op, state)
                if not beats(op, best, top) and (t < found or beats(op, top, best)):
                    best, found = top, t
        return found

    @compiled
    def find_in_lines(x: Any, out: Any, partials: Any, table: Any, starts: Any, job: Any, held: Any) -> None:
        """The third operand is the positions. Lanes count vectors in integers of the elements' width.

        Of a long line only the best chunk is searched, and what the streams leave over.
        """
        first, end, _c0, _c1, t0, t1, _one, whole = job
        step, nothing, best, found = table[1, 0], spread(starts[0], lanes), starts[0], -1
        part = stream_length(t1 - t0, chunk) if step == 1 and (t1 - t0) * x.itemsize >= LONG_BYTES else 0
        for line in range(first, end):
            at, block, stop = origin(table, 1, line), t0, t1
            if part:
                block += best_chunk(x, at + t0, part, starts[0])
                stop = block + chunk
            while block < stop:
                state, places = nothing, spread(held[1].dtype.type(0), lanes)
                for i in range(min(SEARCH_VECTORS, (stop - block + lanes - 1) // lanes)):
                    t = block + i * lanes
                    prefetch(x, at + t * step, lanes, AHEAD_BYTES)
                    state, places = take_better(
                        op, state, places, load(nothing, x, at + t * step, step, stop - t), i
                    )
                top = total_of(op, state)
                if found < 0 or not beats(op, best, top):
                    place = origin(table, 3, line) + (block + first_of(op, state, places, top)) * table[3, 0]
                    if found < 0 or place < found or beats(op, top, best):
                        best, found = top, place
                block += SEARCH_VECTORS * lanes
                if stop < t1:
                    block, stop = t0 + STREAMS * part, t1
            if not whole or line == end - 1:
                to = origin(table, 2, line)
                put(out, to, found)
                if len(partials):
                    put(partials, to, best)
                found = -1

    return find_in_lines
