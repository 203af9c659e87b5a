"""Stencils on the CPU. A row is a SIMD body of shifted unaligned loads, and scalar ends where none fits.

The weights and their pattern are run-time data, so no stencil compiles anything new.
"""

import functools
from functools import partial
from typing import Any

import numpy as np
import torch

from warptune.kernels.cpu import arrays, threads
from warptune.kernels.cpu.copying import write_out
from warptune.kernels.cpu.memory import LINE_BYTES, STREAMING_BYTES, borrowed
from warptune.kernels.cpu.simd import compiled
from warptune.kernels.stencil.cpu_row import weigh_row

TILE = 4096


@compiled(reorder=True)
def _add_products(r: Any, s: Any, totals: Any) -> None:
    rr = rs = ss = r.dtype.type(0)
    for i in range(len(r)):
        rr, rs, ss = rr + r[i] * r[i], rs + r[i] * s[i], ss + s[i] * s[i]
    totals[0], totals[1], totals[2] = totals[0] + rr, totals[1] + rs, totals[2] + ss


@compiled(inline=True)
def _row_taps(taps: Any, row: Any, shape: Any, z: int, y: int, periodic: bool) -> int:
    """Lists the taps whose rows exist: where each is read for column 0, its weight and its shift."""
    (offsets, weights), (starts, live, shifts), count = taps, row, 0
    for tap in range(len(weights)):
        p, q = z + offsets[tap, 0], y + offsets[tap, 1]
        inside = 0 <= p < shape[0] and 0 <= q < shape[1]
        if inside or periodic:
            p, q = (p, q) if inside else (p % shape[0], q % shape[1])
            starts[count] = (p * shape[1] + q) * shape[2] + offsets[tap, 2]
            live[count], shifts[count] = weights[tap], offsets[tap, 2]
            count += 1
    return count


@compiled(inline=True)
def _point(source: Any, row: Any, count: int, at: int, width: int, periodic: bool) -> Any:
    (starts, live, shifts), total = row, source.dtype.type(0)
    for tap in range(count):
        column = at + shifts[tap]
        if 0 <= column < width:
            total += live[tap] * source[starts[tap] + at]
        elif periodic:
            total += live[tap] * source[starts[tap] - shifts[tap] + column % width]
    return total


@functools.cache
def _sweeper(lanes: int) -> Any:
    @compiled
    def sweep(
        x: Any, out: Any, totals: Any, taps: Any, halo: Any, periodic: bool, rows: int, box: Any, scratch: Any
    ) -> None:
        """Covers the points of `box`. With `totals`, each tile goes into the products instead of `out`."""
        x, out, spare = borrowed(x), borrowed(out), borrowed(scratch[0])
        taps, row = (
            (borrowed(taps[0]), borrowed(taps[1])),
            (borrowed(scratch[1]), borrowed(scratch[2]), borrowed(scratch[3])),
        )
        source, width, fused = x.reshape(-1), x.shape[2], len(totals) > 0
        streaming = not fused and out.size * out.itemsize >= STREAMING_BYTES
        reach = np.abs(taps[0][:, 2]).max() if len(taps[1]) else 0
        # Vectors mask the columns outside the row, but cannot wrap round, nor count them past 2^31.
        margin = reach if periodic or width >= 2**30 else 0
        step = min(lanes, LINE_BYTES // x.itemsize)
        # A band of rows is followed down the planes, so that its neighbours are still in the cache.
        for band in range(box[2], box[3], rows):
            for z in range(box[0], box[1]):
                for y in range(band, min(band + rows, box[3])):
                    count = _row_taps(taps, row, x.shape, z, y, periodic)
                    for first in range(box[4], box[5], TILE):
                        end = min(first + TILE, box[5])
                        target = spare if fused else out[z - halo[0], y - halo[1], first - halo[2] :]
                        # Vectors fit from low to high. From left to right they lie on cache lines.
                        low, high = max(first, margin), min(end, width - margin)
                        left = right = end
                        if high - low < lanes or not count:
                            low = high = end
                        else:
                            left = low + (first - low - np.int64(target.ctypes.data) // x.itemsize) % step
                            right = left + (high - left) // lanes * lanes
                            for at in (low, high - lanes):
                                if at < left or at + lanes > right:
                                    span = (at, at + lanes, width, reach)
                                    weigh_row(lanes, source, row, count, span, spare[at - first :], False)
                        for edge in ((first, low), (high, end)):
                            for at in range(edge[0], edge[1]):
                                spare[at - first] = _point(source, row, count, at, width, periodic)
                        write_out(target, spare, left - first, streaming)
                        if left < right:
                            span = (left, right, width, reach)
                            weigh_row(lanes, source, row, count, span, target[left - first :], streaming)
                        write_out(target[right - first :], spare[right - first :], end - right, streaming)
                        if fused:
                            _add_products(x[z, y, first:end], spare, totals)

    return sweep


def _jobs(
    problem: Any, x: torch.Tensor, weights: Any, lanes: int, rows: int, split: Any
) -> tuple[Any, list[Any]]:
    """The sweep, waiting for its output and totals, and a box for each thread. Both are in three axes."""
    order = arrays.memory_order(x)

    def in_three(values: Any, missing: int) -> tuple[int, ...]:
        return (*[missing] * (3 - len(order)), *[values[axis] for axis in order])

    shape, halo = in_three(problem.shape, 1), in_three(problem.halo, 0)
    source = arrays.readable(x, order, shape)
    offsets = np.array([in_three(offset, 0) for offset in problem.offsets], np.int64).reshape(-1, 3)
    taps = (offsets, np.array(weights.values, source.dtype))
    whole = [(edge, n - edge) for n, edge in zip(shape, halo, strict=True)]
    count = threads.parts(problem, problem.numel, **split)
    axis = next(
        (axis for axis in range(2) if shape[axis] - 2 * halo[axis] >= 4 * count), int(np.argmax(shape))
    )
    pieces = [(halo[axis] + a, halo[axis] + b) for a, b in threads.spans(shape[axis] - 2 * halo[axis], count)]
    boxes = [sum((*whole[:axis], piece, *whole[axis + 1 :]), ()) for piece in pieces]

    def sweep(out: np.ndarray | None, totals: np.ndarray, box: Any) -> None:
        target = source if out is None else out.reshape(in_three(problem.interior, 1))
        live = np.empty_like(taps[1])
        scratch = (
            np.empty(TILE, source.dtype),
            np.empty(len(live), np.int64),
            live,
            np.empty(len(live), np.int64),
        )
        _sweeper(lanes)(
            source, target, totals, taps, halo, problem.boundary == "periodic", rows, box, scratch
        )

    return sweep, boxes


def stencil_threaded(
    problem: Any, x: torch.Tensor, weights: Any, out: torch.Tensor, *, lanes: int, rows: int, **split: Any
) -> None:
    sweep, boxes = _jobs(problem, x, weights, lanes, rows, split)
    with arrays.writable(out, arrays.memory_order(x), (-1,)) as target:
        threads.run_all(partial(sweep, target, np.empty(0), box) for box in boxes)


def stencil_dots_threaded(
    problem: Any, x: torch.Tensor, weights: Any, out: torch.Tensor, *, lanes: int, rows: int, **split: Any
) -> None:
    sweep, boxes = _jobs(problem, x, weights, lanes, rows, split)
    totals = np.zeros((len(boxes), 16))  # rows are cache lines apart
    threads.run_all(partial(sweep, None, row, box) for row, box in zip(totals, boxes, strict=True))
    out.copy_(torch.from_numpy(totals.sum(0)[:3]))
