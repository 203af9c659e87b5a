"""Stencils on the CPU: each vector of results is a sum of shifted, unaligned loads.

The output is taken in flat order. A run of it has the same taps throughout: one row, or many where the field
has no gaps between them. Only a vector at the end of a row needs masks, and only for the taps that shift.
The weights and their pattern are run-time data, so no stencil compiles anything new.
"""

import functools
from functools import partial
from typing import Any

import numpy as np
import torch
from numba.extending import intrinsic

from warptune.kernels.core.dtypes import working_dtype
from warptune.kernels.cpu import arrays, threads
from warptune.kernels.cpu.copying import before_line, write_out
from warptune.kernels.cpu.memory import AHEAD_BYTES, LINE_BYTES, STREAMING_BYTES, borrowed, prefetch
from warptune.kernels.cpu.operators import add_product, total_of
from warptune.kernels.cpu.simd import compiled
from warptune.kernels.cpu.vectors import emit_spread, get, load, load_whole, spread, store_whole
from warptune.kernels.tensors import axis_order, dense_like

TILE = 4096
PRODUCT_LANES = 8


@intrinsic
def _split_at(_: Any, columns: Any, limit: Any, below: Any, others: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        chosen = builder.icmp_signed("<", values[0], emit_spread(builder, values[1], columns.lanes))
        return builder.select(chosen, values[2], values[3])

    return below(columns, columns.dtype, below, below), generate


@compiled(inline=True)
def _list_taps(
    taps: Any, live: Any, shape: Any, steps: Any, z: int, y: int, periodic: bool
) -> tuple[int, int, int]:
    """Lists the distance, weight and shift of each tap whose row exists. Gives their count and their span."""
    (offsets, weights), count, low, high = taps, 0, 0, 0
    for tap in range(len(weights)):
        p, q = z + offsets[tap, 0], y + offsets[tap, 1]
        if periodic:
            p, q = p % shape[0], q % shape[1]
        if 0 <= p < shape[0] and 0 <= q < shape[1]:
            distance = (p - z) * steps[0] + (q - y) * steps[1] + offsets[tap, 2] * steps[2]
            live[0][count], live[1][count], live[2][count] = distance, weights[tap], offsets[tap, 2]
            count, low, high = count + 1, min(low, distance), max(high, distance)
    return count, low, high


@compiled(inline=True)
def _point(x: Any, live: Any, count: int, at: int, column: int, width: int, wrap: int) -> Any:
    """With the same bits as in a vector. `wrap` is the length of a periodic row in memory, or else -1."""
    total = zero = live[1].dtype.type(0)
    for tap in range(count):
        there, value = column + live[2][tap], zero
        if 0 <= there < width:
            value = get(x, at + live[0][tap])
        elif wrap >= 0:
            value = get(x, at + live[0][tap] + (wrap if there < 0 else -wrap))
        total = add_product(total, live[1][tap], value)
    return total


@functools.cache
def _sweeper(lanes: int, line: int, dense: bool, periodic: bool, fused: bool) -> Any:
    @compiled(inline=True)
    def read(zeros: Any, x: Any, at: int, step: int) -> Any:
        return load_whole(zeros, x, at) if dense else load(zeros, x, at, step, lanes)

    @compiled
    def sweep(x: Any, out: Any, taps: Any, field: Any, band: int, box: Any, scratch: Any) -> None:
        """Covers a box of the output's planes and of flat positions in them. `fused` adds products to `out`.

        Results pass through a tile in the cache, and leave it a little later, a cache line at a time: a load
        just behind a streaming store at the same place in another page waits for that to drain.
        """
        (shape, steps, halo, radii), (tile, numbers, live) = field, scratch
        x, out, tile = borrowed(x), borrowed(out), borrowed(tile)
        width, step, reach, zeros = shape[2], steps[2], radii[2], spread(tile.dtype.type(0), lanes)
        out_width, out_height, counted = width - 2 * halo[2], shape[1] - 2 * halo[1], len(numbers) - lanes
        joined, wrap = steps[1] == out_width * step, width * step if periodic else -1
        streaming = not fused and out.size * out.itemsize >= STREAMING_BYTES
        like, terms = spread(tile.dtype.type(0), line), spread(0.0, PRODUCT_LANES)
        (distances, weights, shifts), any_columns = live, spread(numbers[0], lanes)
        listed, count, low, high, advance = (-1, -1), 0, 0, 0, lanes % width
        plain = (0, width) if halo[2] or not reach else (reach, width - reach - lanes)
        # A band of rows is followed down the planes, so that its neighbours are still in the cache.
        for top in range(box[2], box[3], band):
            bottom = min(top + band, box[3])
            for plane in range(box[0], box[1]):
                z, first = plane + halo[0], top
                while first < bottom:
                    to = plane * out_height * out_width + first
                    sent = head = before_line(out, to) if streaming else 0
                    size, done = min(head + TILE, bottom - first), 0
                    rr = rs = ss = terms
                    while done < size:
                        row, column = divmod(first + done, out_width)
                        y, column = row + halo[1], column + halo[2]
                        inside = radii[1] <= y < shape[1] - radii[1]
                        rows = shape[1] - radii[1] - y if inside and joined else 1
                        end = min(done + rows * out_width - column + halo[2], size)
                        if listed != (z, -1 if inside else y):
                            listed = z, -1 if inside else y
                            count, low, high = _list_taps(taps, live, shape, steps, z, y, periodic)
                        start = z * steps[0] + y * steps[1] + (column - done) * step
                        last = len(x) - 1 - high - (lanes - 1) * step
                        for i in range(done, end, lanes):
                            at, total = start + (i if dense else i * step), zeros
                            edge = not plain[0] <= column <= plain[1]
                            margin = wrap if edge and periodic else 0
                            prefetch(x, at + high, lanes, AHEAD_BYTES)
                            if not margin - low <= at <= last - margin:
                                for lane in range(min(lanes, end - i)):
                                    tile[i + lane] = _point(
                                        x, live, count, at + lane * step, (column + lane) % width, width, wrap
                                    )
                            elif edge:
                                own = column if column < reach else column - width + counted
                                for tap in range(count):
                                    there, shift = at + distances[tap], shifts[tap]
                                    value = read(zeros, x, there, step)
                                    if shift:
                                        columns, beyond = load_whole(any_columns, numbers, own), zeros
                                        if periodic:
                                            beyond = read(
                                                zeros, x, there + (wrap if shift < 0 else -wrap), step
                                            )
                                        if shift < 0:
                                            value = _split_at(columns, -shift, beyond, value)
                                        else:
                                            value = _split_at(columns, counted - shift, value, beyond)
                                    total = add_product(total, weights[tap], value)
                                store_whole(total, tile, i, False)
                            else:
                                for tap in range(count):
                                    total = add_product(
                                        total, weights[tap], read(zeros, x, at + distances[tap], step)
                                    )
                                store_whole(total, tile, i, False)
                            column += advance - (width if column + advance >= width else 0)
                            if not fused and sent + lanes <= i:
                                store_whole(load_whole(zeros, tile, sent), out, to + sent, streaming)
                                sent += lanes
                        if fused:
                            for i in range(done, end, PRODUCT_LANES):
                                r, s = (
                                    load(terms, x, start + i * step, step, end - i),
                                    load(terms, tile, i, 1, end - i),
                                )
                                rr, rs, ss = (
                                    add_product(rr, r, r),
                                    add_product(rs, r, s),
                                    add_product(ss, s, s),
                                )
                        done = end
                    if fused:
                        out[0] += total_of("sum", rr)
                        out[1] += total_of("sum", rs)
                        out[2] += total_of("sum", ss)
                    else:
                        for left, right in ((0, min(head, size)), (sent, size)):
                            write_out(like, line, out, to + left, tile, left, right - left, streaming)
                    first += size

    return sweep


def _jobs(problem: Any, x: torch.Tensor, weights: Any, lanes: int, rows: int, split: Any) -> list[Any]:
    """For each thread, the sweep of its box, waiting for an output. The axes are three, in memory order."""
    order, dtype, periodic = (
        axis_order(x.stride()),
        np.dtype(working_dtype(problem.dtype)),
        problem.boundary == "periodic",
    )

    def in_three(values: Any, missing: int) -> tuple[int, ...]:
        return (*[missing] * (3 - len(order)), *[values[axis] for axis in order])

    shape, steps, (planes, height, width) = (
        in_three(problem.shape, 1),
        in_three(x.stride(), 0),
        in_three(problem.interior, 1),
    )
    offsets = np.array([in_three(offset, 0) for offset in problem.offsets], np.int64).reshape(-1, 3)
    if periodic:  # so that no tap goes round a row twice
        offsets[:, 2] = np.fmod(offsets[:, 2], width)
    taps, radii = (offsets, np.array(weights.values, dtype)), in_three([n // 2 for n in problem.footprint], 0)
    count = threads.parts(problem, problem.numel, **split)
    if planes >= 4 * count:
        boxes = [(*piece, 0, height * width) for piece in threads.spans(planes, count)]
    else:
        boxes = [(0, planes, *piece) for piece in threads.spans(height * width, count)]
    lanes = lanes * 4 // dtype.itemsize if steps[2] == 1 else 16
    loop = _sweeper(lanes, LINE_BYTES // problem.itemsize, steps[2] == 1, periodic, problem.fused)
    source, field = arrays.flat(x), (shape, steps, in_three(problem.halo, 0), radii)
    # The columns of a row and on into the next, less the middle of a wide one, where no vector needs them.
    counted = min(shape[2], 2 * (radii[2] + lanes))
    numbers = (np.arange(counted + lanes) % counted).astype(f"i{dtype.itemsize}")

    def sweep(box: Any, out: np.ndarray) -> None:
        live = (
            np.empty(len(offsets), np.int64),
            np.empty(len(offsets), dtype),
            np.empty(len(offsets), np.int64),
        )
        scratch = arrays.scratch(TILE + LINE_BYTES + lanes, dtype), numbers, live
        loop(source, out, taps, field, max(rows * width, TILE), box, scratch)

    return [partial(sweep, box) for box in boxes]


def stencil_threaded(
    problem: Any, x: torch.Tensor, weights: Any, out: torch.Tensor, *, lanes: int, rows: int, **split: Any
) -> None:
    with arrays.flat_output(out, dense_like(problem.interior, x.stride())) as target:
        threads.run_all(partial(job, target) for job in _jobs(problem, x, weights, lanes, rows, split))


def stencil_dots_threaded(
    problem: Any, x: torch.Tensor, weights: Any, out: torch.Tensor, *, lanes: int, rows: int, **split: Any
) -> None:
    jobs = _jobs(problem, x, weights, lanes, rows, split)
    totals = np.zeros((len(jobs), 16))  # rows are cache lines apart
    threads.run_all(partial(job, row) for job, row in zip(jobs, totals, strict=True))
    out.copy_(torch.from_numpy(totals.sum(0)[:3]))
