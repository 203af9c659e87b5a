"""Scans on the CPU, with the carry of a long sum or product in float64 or int64.

Along the closest axis a vector is scanned in its register; along any other the lanes are columns. In a
layout's table the output is the first operand, and has no gaps.

Threads that share a line take its blocks in turn. Each totals its next block while it scans the one before,
which is then still in its cache, so memory is read once.
"""

import functools
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
import torch

from warptune.kernels.core.dtypes import FLOATS
from warptune.kernels.core.integers import cdiv, next_power_of_2
from warptune.kernels.cpu import arrays, threads
from warptune.kernels.cpu.layouts import Layout, layout_for, origin
from warptune.kernels.cpu.memory import (
    AHEAD_BYTES,
    LINE_BYTES,
    NEAR_BYTES,
    STREAMING_BYTES,
    borrowed,
    count_up,
    counted,
    prefetch,
)
from warptune.kernels.cpu.operators import combine, scan_lanes, start_of, total_of
from warptune.kernels.cpu.simd import compiled
from warptune.kernels.cpu.vectors import get, load, load_spaced, load_whole, put, spread, store_whole
from warptune.kernels.scan import cpu_short
from warptune.kernels.tensors import dense_like

BLOCK_BYTES = 2**17
# About as long as a block takes. A thread that has lost its core would be waited for a thousand times longer.
PATIENCE = 2**15
COLUMN_LANES = 16
ROWS_TOGETHER = 2
NARROW_ROWS = 16
NARROW_BYTES = 512
WIDE_BYTES = 2**13
SHORTEST_STREAMED = 512
# Columns of halves up to this long are carried in the working dtype, as widening them would bound the loop.
LONGEST_IN_FLOAT32 = 2**14


def _along(op: str, lanes: int, reverse: bool) -> Any:
    ahead, vectors = -1 if reverse else 1, lanes > 1
    advance = ahead * AHEAD_BYTES

    @compiled(inline=True)
    def scan_line(
        x: Any, out: Any, table: Any, starts: Any, flags: Any, held: Any, work: Any, later: Any
    ) -> None:
        line, _c0, _c1, t0, t1 = work
        step, n, carry, t = table[2, 0], t1 - t0, held[0, 0], t1 - 1 if reverse else t0
        at, to = origin(table, 2, line) + t * step, origin(table, 1, line) + t
        if flags[0] and n:
            put(out, to, carry)
            to, n = to + ahead, n - 1
        # The vectors start on a cache line if the output does, as the bits must not follow its address.
        streaming = flags[1] and n >= SHORTEST_STREAMED
        head = (to + 1 if reverse else -to) & LINE_BYTES // out.itemsize - 1 if streaming else 0
        whole = (n - head) // lanes * lanes if vectors else 0
        for i in range(head):
            carry = combine(op, carry, get(x, at + ahead * i * step))
            put(out, to + ahead * i, carry)
        lowest, nothing, like = (
            1 - lanes - head if reverse else head,
            spread(starts[0], lanes),
            spread(starts[1], lanes),
        )
        total, rest, beyond = nothing, later[2] - later[1], origin(table, 2, later[0]) + later[1] * step
        for i in range(0, max(whole, rest), lanes):
            if i < rest:
                prefetch(x, beyond + i * step, lanes, AHEAD_BYTES)
                total = combine(op, total, load(nothing, x, beyond + i * step, step, rest - i))
            if vectors and i < whole:
                low = lowest + ahead * i
                if not rest:
                    prefetch(x, at + low * step, lanes, advance)
                scanned, last = scan_lanes(op, reverse, carry, load(like, x, at + low * step, step, lanes))
                store_whole(scanned, out, to + low, streaming)
                carry = combine(op, carry, last)
        for i in range(head + whole, n):
            carry = combine(op, carry, get(x, at + ahead * i * step))
            put(out, to + ahead * i, carry)
        if rest:
            held[1, 0] = total_of(op, total)

    return scan_line


def _across(op: str, lanes: int, reverse: bool) -> Any:
    slow = op == "logsumexp"  # a step takes so long that those of a row's vectors must overlap

    @compiled(inline=True)
    def scan_columns(
        x: Any, out: Any, table: Any, starts: Any, flags: Any, held: Any, work: Any, later: Any
    ) -> None:
        """The last vector of a row overlaps the one before, so there must be at least `lanes` columns."""
        plane, c0, c1, t0, t1 = work
        down, step, nothing = table[2, 0], table[2, 1], spread(starts[0], lanes)
        at, to, out_down = origin(table, 2, plane), origin(table, 1, plane), table[1, 0]
        width, last = (c1 - c0) * x.itemsize, c1 - lanes
        rows = 1 if slow else NARROW_ROWS if width <= NARROW_BYTES else ROWS_TOGETHER
        skip = rows + AHEAD_BYTES // width
        onward = NEAR_BYTES // x.itemsize if width > WIDE_BYTES else -skip * down if reverse else skip * down
        for top in range(t0, t1, rows):
            tail = load_whole(nothing, held, last - c0)
            for left in range(c0, c1, lanes):
                c = min(left, last)
                state = tail if c == last else load_whole(nothing, held, c - c0)
                for i in range(top, min(top + rows, t1)):
                    t = t0 + t1 - 1 - i if reverse else i
                    here, there = at + t * down + c * step, to + t * out_down + c
                    prefetch(x, here + onward, lanes, 0)
                    after = combine(op, state, load_spaced(nothing, x, here, step))
                    store_whole(state if flags[0] else after, out, there, False)
                    state = after
                store_whole(state, held, c - c0, False)
        at, totals = origin(table, 2, later[0]), held.shape[1] - c0
        for top in range(later[1], later[2], rows):
            tail = load_whole(nothing, held, totals + last) if top > later[1] else nothing
            for left in range(c0, c1, lanes):
                c, state = min(left, last), tail
                if c < last and top > later[1]:
                    state = load_whole(nothing, held, totals + c)
                for t in range(top, min(top + rows, later[2])):
                    prefetch(x, at + (t + skip) * down + c * step, lanes, 0)
                    state = combine(op, state, load_spaced(nothing, x, at + t * down + c * step, step))
                store_whole(state, held, totals + c, False)

    return scan_columns


@functools.cache
def _scanner(op: str, lanes: int, reverse: bool, across: bool) -> Any:
    """Scans `work` from the carries in held[0], and leaves the totals of the block `later` in held[1].

    `starts` is the identity as it is carried and as vectors are scanned, and `flags` (exclusive, streaming).
    """
    return (_across if across else _along)(op, lanes, reverse)


@functools.cache
def _own_lines(op: str, lanes: int, reverse: bool, across: bool) -> Any:
    scan = _scanner(op, lanes, reverse, across)

    @compiled
    def scan_own(
        x: Any, out: Any, table: Any, starts: Any, flags: Any, held: Any, cuts: Any, box: Any
    ) -> None:
        x, out, table, held = borrowed(x), borrowed(out), borrowed(table), borrowed(held)
        for plane in range(box[0], box[1]):
            for segment in range(1, len(cuts)):
                c0 = box[2]
                while c0 < box[3]:
                    c1 = min(c0 + held.shape[1], box[3])
                    if across and 0 < box[3] - c1 < lanes:
                        c1 -= lanes
                    for c in range(c1 - c0 if across else 1):
                        held[0, c] = starts[0]
                    scan(
                        x,
                        out,
                        table,
                        starts,
                        flags,
                        held,
                        (plane, c0, c1, cuts[segment - 1], cuts[segment]),
                        (0, 0, 0),
                    )
                    c0 = c1

    return scan_own


@functools.cache
def _shared_lines(op: str, lanes: int, reverse: bool, across: bool) -> Any:
    scan = _scanner(op, lanes, reverse, across)

    @compiled(inline=True)
    def place(block: int, blocks: int, length: int, n: int) -> tuple[int, int, int]:
        """The plane, and the positions in it."""
        plane, t0 = block // blocks, (blocks - 1 - block % blocks if reverse else block % blocks) * length
        return plane, t0, min(t0 + length, n)

    @compiled
    def scan_shared(
        x: Any, out: Any, table: Any, starts: Any, flags: Any, held: Any, shared: Any, length: int
    ) -> None:
        """A carry is the earlier blocks' totals in order, so its bits do not depend on who took which.

        `counters` says which totals are there, and its last hands out the blocks. A total that is late is
        worked out again.
        """
        (totals, counters), n, inner = shared, table[0, 0], table[0, 1]
        blocks, count = -(-n // length), len(totals)
        current, carried = -1, 0
        while current < count:
            if current >= 0 and carried <= current - current % blocks:
                carried = current - current % blocks
                for c in range(inner):
                    held[0, c] = starts[0]
            waited = 0
            while carried < current and waited < PATIENCE:
                waited += 1
                if counted(counters, carried):
                    for c in range(inner):
                        held[0, c] = combine(
                            op, held[2, c] if carried % blocks else starts[0], totals[carried, c]
                        )
                        held[2, c] = held[0, c]
                    carried += 1
            now, later = (0, 0, 0), carried
            if carried >= current:
                if current >= 0:
                    now = place(current, blocks, length, n)
                current = later = count_up(counters, count)
            then = place(later, blocks, length, n) if later < count else (0, 0, 0)
            scan(x, out, table, starts, flags, held, (now[0], 0, inner, now[1], now[2]), then)
            if later < count:
                for c in range(inner):
                    totals[later, c] = held[1, c]
                count_up(counters, later)

    return scan_shared


def _block_length(n: int, inner: int, itemsize: int, count: int) -> int:
    """A few blocks for each thread, which fit in its cache but are over 50 times the size of their totals."""
    rows = max(BLOCK_BYTES // (inner * itemsize), 512 // itemsize)
    return 64 * max(min(rows, n // (4 * count)) // 64, 1)


def _column_lanes(columns: int, itemsize: int) -> int:
    """A cache line of the output or more, unless there are too few columns."""
    return min(max(COLUMN_LANES, min(LINE_BYTES // itemsize, 32)), next_power_of_2(columns + 1) // 2)


def _jobs(
    problem: Any, x: np.ndarray, out: np.ndarray, layout: Layout, offsets: Any, starts: Any, knobs: Any
) -> list[Any]:
    (outer, n, inner, table), (lanes, tile, count) = layout, knobs
    given = x, out, table, starts, (problem.exclusive, out.nbytes >= STREAMING_BYTES)
    own = offsets is not None or not threads.too_few_lines(outer, inner, count) or n < 64 * count
    shares = shares_of(offsets, layout, count) if own else []
    if inner > 1:
        lanes = _column_lanes(min([box[3] - box[2] for _, box in shares], default=inner), out.itemsize)
    kind = problem.op, lanes, problem.reverse, inner > 1
    if own:
        loop, width = partial(_own_lines(*kind), *given), min(tile, cdiv(inner, 64) * 64)
        return [partial(loop, np.empty((2, width), starts[0].dtype), *share) for share in shares]
    length = _block_length(n, inner, problem.itemsize, count)
    blocks, loop = outer * cdiv(n, length), partial(_shared_lines(*kind), *given)
    shared = np.empty((blocks, inner), starts[0].dtype), np.zeros(blocks + 1, np.int64)
    held = [np.empty((3, cdiv(inner, 64) * 64), starts[0].dtype) for _ in range(count)]
    return [partial(loop, own, shared, length) for own in held]


def scan_threaded(problem: Any, *tensors: torch.Tensor, lanes: int, tile: int, **split: Any) -> None:
    (x,), _, offsets, (out,) = problem.split(tensors)
    strides = dense_like(problem.shape, x.stride())
    layout = layout_for(problem.shape, problem.dim, (strides, x.stride()))
    start = start_of(problem.op, problem.dtype, problem.work_dtype)
    starts = start, start.astype(problem.work_dtype) if problem.work_dtype in FLOATS else start
    if problem.op == "prod":  # a vector's partial products could leave float32's range where no prefix does
        starts = start, start
    elif layout.inner > 1 and layout.n <= LONGEST_IN_FLOAT32 and out.itemsize == 2:
        starts = starts[1], starts[1]
    count, source = threads.parts(problem, problem.numel, **split), arrays.flat(x)
    with arrays.flat_output(out, strides) as target:
        if offsets is None and cpu_short.takes(layout, target):
            jobs = cpu_short.jobs_for(problem, source, target, layout, starts[1], count)
        else:
            jobs = _jobs(problem, source, target, layout, offsets, starts, (lanes, tile, count))
        threads.run_all(jobs)


def shares_of(offsets: torch.Tensor | None, layout: Layout, count: int) -> list[tuple[Any, Any]]:
    """For each thread, a run of offsets and a box of lines. With few lines, they share out the segments."""
    outer, n, inner, _ = layout
    cuts = np.array([0, n] if offsets is None else offsets.numpy(), np.int64)
    if offsets is None or not threads.too_few_lines(outer, inner, count):
        return [(cuts, box) for box in threads.boxes(outer, inner, count)]
    edges = np.unique(cuts.searchsorted(np.arange(count + 1) * n // count))
    return [(cuts[first : last + 1], (0, outer, 0, inner)) for first, last in pairwise(edges)]
