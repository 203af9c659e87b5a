"""Scans of short lines on the CPU, which are carried in the working dtype.

Lines without gaps between them are one run of vectors, with a count for each lane of how far its line goes
back. Any others are scalar loops.
"""

import functools
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from warptune.kernels.core.integers import cdiv
from warptune.kernels.cpu import threads
from warptune.kernels.cpu.layouts import Layout, origin
from warptune.kernels.cpu.memory import AHEAD_BYTES, LINE_BYTES, STREAMING_BYTES, prefetch
from warptune.kernels.cpu.operators import combine, scan_lanes, scan_packed, unless_first
from warptune.kernels.cpu.simd import compiled
from warptune.kernels.cpu.vectors import get, load_spaced, load_whole, put, spread, store_whole

Jobs = list[Callable[[], None]]

LONGEST_SCALAR = 39
LONGEST_UNROLLED = 8
LONGEST_ROW = 511
LONGEST_PACKED = 11
# With fewer columns than fill a vector, packing pays for longer lines too.
FEWEST_COLUMNS = 8
LONGEST_PACKED_COLUMNS = 1024


@functools.cache
def _one_by_one(op: str, length: int, reverse: bool, exclusive: bool) -> Any:
    """A `length` other than 0 is that of the lines, and unrolls them."""

    @compiled
    def scan_short(x: Any, out: Any, table: Any, start: Any, box: Any) -> None:
        n = length if length else table[0, 0]
        down, step, out_down, out_step = table[2, 0], table[2, 1], table[1, 0], table[1, 1]
        for plane in range(box[0], box[1]):
            at, to = origin(table, 2, plane), origin(table, 1, plane)
            for c in range(box[2], box[3]):
                carry, i = start, 0
                while i < n:
                    t = n - 1 - i if reverse else i
                    after = combine(op, carry, get(x, at + c * step + t * down))
                    put(out, to + c * out_step + t * out_down, carry if exclusive else after)
                    carry, i = after, i + 1

    return scan_short


@functools.cache
def _by_vectors(op: str, lanes: int, reverse: bool, exclusive: bool) -> Any:
    ahead, lowest = (-1, 1 - lanes) if reverse else (1, 0)

    @compiled
    def scan_rows(x: Any, out: Any, table: Any, start: Any, box: Any) -> None:
        n, down, step, out_step = table[0, 0], table[2, 0], table[2, 1], table[1, 1]
        like, first, count = spread(start, lanes), n - 1 if reverse else 0, n - exclusive
        for plane in range(box[0], box[1]):
            source, target = origin(table, 2, plane) + first * down, origin(table, 1, plane) + first
            for c in range(box[2], box[3]):
                at, to, carry, i = source + c * step, target + c * out_step, start, 0
                if exclusive:
                    put(out, to, carry)
                    to += ahead
                while i + lanes <= count:
                    low = lowest + ahead * i
                    prefetch(x, at + low * down, 1, AHEAD_BYTES)
                    scanned, last = scan_lanes(
                        op, reverse, carry, load_spaced(like, x, at + low * down, down)
                    )
                    store_whole(scanned, out, to + low, False)
                    carry, i = combine(op, carry, last), i + lanes
                for _ in range(lanes - 1):
                    if i == count:
                        break
                    carry = combine(op, carry, get(x, at + ahead * i * down))
                    put(out, to + ahead * i, carry)
                    i += 1

    return scan_rows


@functools.cache
def _packed(op: str, lanes: int, columns: int, reverse: bool, exclusive: bool) -> Any:
    ahead = -1 if reverse else 1
    advance, behind = ahead * AHEAD_BYTES, ahead * columns * exclusive

    @compiled
    def scan_run(x: Any, out: Any, step: int, start: Any, counts: Any, first: int, end: int) -> None:
        """Both ends are those of a plane and of a vector. An exclusive scan reads a row beyond."""
        size, scanned, like = len(counts) - lanes, spread(start, lanes), spread(counts[0], lanes)
        nothing, place, turn = scanned, -lanes % size if reverse else 0, ahead * lanes % size
        for i in range(0, end - first, lanes):
            to = end - lanes - i if reverse else first + i
            prefetch(x, to * step, lanes, advance)
            places, own = load_whole(like, counts, place), load_spaced(nothing, x, (to - behind) * step, step)
            if exclusive:
                own = unless_first(own, places, nothing)
            scanned = scan_packed(op, reverse, columns, scanned, own, places)
            store_whole(scanned, out, to, out.size * out.itemsize >= STREAMING_BYTES)
            place += turn - (size if place + turn >= size else 0)

    return scan_run


def _lanes(out: np.ndarray) -> int:
    return min(max(LINE_BYTES // out.itemsize, FEWEST_COLUMNS), 32)


def _step(layout: Layout) -> int:
    return int(layout.table[2, int(layout.inner > 1)])


def _packs(layout: Layout, out: np.ndarray, longest_row: int = LONGEST_PACKED) -> bool:
    """Whether the lines are many and short, and the input has the output's order at one step throughout."""
    longest = longest_row if layout.inner == 1 else LONGEST_PACKED_COLUMNS
    sizes, out_strides, strides = layout.table
    return (
        layout.n <= longest
        and layout.inner < FEWEST_COLUMNS
        and layout.outer >= 3 * _lanes(out)
        and bool(((strides == _step(layout) * out_strides) | (sizes == 1)).all())
    )


def takes(layout: Layout, out: np.ndarray) -> bool:
    longest = LONGEST_ROW if layout.inner == 1 else LONGEST_SCALAR
    return _packs(layout, out) or (layout.n <= longest and layout.inner < FEWEST_COLUMNS)


def jobs_for(problem: Any, x: np.ndarray, out: np.ndarray, layout: Layout, start: Any, count: int) -> Jobs:
    (outer, n, inner, table), lanes = layout, _lanes(out)
    order = problem.reverse, problem.exclusive
    # The other loops take some scalar steps, which for logsumexp are calls to the C library.
    if not _packs(layout, out, LONGEST_ROW if problem.op == "logsumexp" else LONGEST_PACKED):
        if inner == 1:  # the rows become columns, which are cheaper to find than planes
            table = table.copy()
            table[:, [1, 2]] = table[:, [2, 1]]
            outer, inner = outer // int(table[0, 1]), int(table[0, 1])
        unrolled = n if n <= LONGEST_UNROLLED and len(out) >= 2**16 else 0
        if layout.inner == 1 and n > LONGEST_UNROLLED:
            loop = _by_vectors(problem.op, min(32 // start.itemsize, 8), *order)
        else:
            loop = _one_by_one(problem.op, unrolled, *order)
        return [partial(loop, x, out, table, start, box) for box in threads.boxes(outer, inner, count)]
    rows = np.arange(n * inner + lanes) // inner % n
    counts = np.minimum(n - 1 - rows if problem.reverse else rows, lanes).astype(f"i{start.itemsize}")
    vectors = partial(_packed(problem.op, lanes, inner, *order), x, out, _step(layout), start, counts)
    scalars = partial(_one_by_one(problem.op, 0, *order), x, out, table, start)
    # A group of `lanes` planes is whole vectors. The first and last are left out, for the run to read into.
    last, group = cdiv(outer, lanes) - 1, lanes * n * inner

    def scan(first: int, end: int) -> None:
        if first == 0:
            scalars((0, lanes, 0, inner))
            scalars((last * lanes, outer, 0, inner))
        vectors((first + 1) * group, (end + 1) * group)

    return [partial(scan, *span) for span in threads.spans(last - 1, count)]
