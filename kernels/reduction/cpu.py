"""Reductions and inner products on the CPU, carried in float64 or int64.

A contiguous line is read as rows of `lanes` elements, so that it is the same SIMD loop as a strided axis.
"""

import functools
from functools import partial
from typing import Any

import numpy as np
import torch

from warptune.kernels.cpu import arrays, threads
from warptune.kernels.cpu.memory import borrowed
from warptune.kernels.cpu.simd import PRODUCT_STREAMS, add_products, combine, compiled, start_of

# One core reads faster from several places at once than from one.
STREAMS = 16
PRODUCT_STEPS = 64


@compiled(inline=True)
def _stream_length(length: int, streams: int, lanes: int) -> int:
    """An odd number of rows, so that the streams do not all fall on the same cache sets."""
    rows = length // (streams * lanes)
    return max(rows - 1 + rows % 2, 0) * lanes


@functools.cache
def reducer(op: str) -> Any:
    @compiled
    def reduce_box(x: Any, out: Any, start: Any, lanes: int, t0: int, t1: int, box: Any) -> None:
        x, state = borrowed(x), np.empty(lanes, type(start))
        for o in range(box[0], box[1]):
            if x.shape[2] == 1:
                line, total = x[o].reshape(-1)[t0:t1], start
                part = _stream_length(len(line), STREAMS, lanes)
                whole = STREAMS * part
                if whole:
                    state[:] = start
                    for at in range(0, part, lanes):
                        for four in range(at, whole, 4 * part):
                            p, q = line[four:], line[four + part :]
                            r, s = line[four + 2 * part :], line[four + 3 * part :]
                            for lane in range(lanes):
                                some = combine(op, combine(op, state[lane], p[lane]), q[lane])
                                state[lane] = combine(op, combine(op, some, r[lane]), s[lane])
                    for value in state:
                        total = combine(op, total, value)
                for element in line[whole:]:
                    total = combine(op, total, element)
                out[o, 0] = total
                continue
            for c in range(box[2], box[3], lanes):
                width = min(lanes, box[3] - c)
                state[:] = start
                for t in range(t0, t1):
                    row = x[o, t, c : c + width]
                    for lane in range(width):
                        state[lane] = combine(op, state[lane], row[lane])
                for lane in range(width):
                    out[o, c + lane] = state[lane]

    return reduce_box


@functools.cache
def _finder(largest: bool) -> Any:
    @compiled
    def find_box(x: Any, out: Any, start: Any, lanes: int, t0: int, t1: int, box: Any) -> None:
        x, best, where = borrowed(x), np.empty(lanes, x.dtype), np.empty(lanes, np.int64)

        def beats(a: Any, b: Any) -> Any:
            return (a > b if largest else a < b) | ((a != a) & (b == b))

        def take(row: Any, t: int) -> None:
            for lane in range(len(row)):
                better = beats(row[lane], best[lane])
                best[lane] = row[lane] if better else best[lane]
                where[lane] = t if better else where[lane]

        for o in range(box[0], box[1]):
            if x.shape[2] == 1:
                line, found = x[o].reshape(-1), t0
                end = t0 + ((t1 - t0) // lanes * lanes if t1 - t0 >= 4 * lanes else 0)
                if end > t0:
                    best[:], where[:] = line[t0 : t0 + lanes], t0
                    for t in range(t0, end, lanes):
                        take(line[t : t + lanes], t)
                    for lane in range(lanes):
                        at = where[lane] + lane
                        if beats(line[at], line[found]) or (at < found and not beats(line[found], line[at])):
                            found = at
                for t in range(end, t1):
                    found = t if beats(line[t], line[found]) else found
                out[o, 0] = found
                continue
            for c in range(box[2], box[3], lanes):
                width = min(lanes, box[3] - c)
                best[:width], where[:] = x[o, t0, c : c + width], t0
                for t in range(t0, t1):
                    take(x[o, t, c : c + width], t)
                for lane in range(width):
                    out[o, c + lane] = where[lane]

    return find_box


def reduce_threaded(problem: Any, x: torch.Tensor, out: torch.Tensor, **knobs: Any) -> None:
    if problem.divisor is None:
        _reduce(problem, problem.op, x, out, **knobs)
        return
    _reduce(problem, "sum", x, totals := torch.empty_like(out, dtype=torch.float64), **knobs)
    out.copy_(totals.div_(problem.divisor))


def _reduce(problem: Any, op: str, x: torch.Tensor, out: torch.Tensor, *, lanes: int, **split: Any) -> None:
    dim, finds = problem.dim, op.startswith("arg")
    # Positions count in row-major order, so a whole tensor cannot be searched in its memory order.
    order = list(range(x.dim())) if finds and dim is None else arrays.memory_order(x)
    outer, n, inner = shape = arrays.folded(problem.shape, order, dim)
    source, start = arrays.readable(x, order, shape), start_of(op, problem.dtype, problem.work_dtype)
    loop = _finder(op == "argmax") if finds else reducer(op)
    count, everything = threads.parts(problem, problem.numel, **split), (0, outer, 0, inner)
    kept = [] if dim is None else [axis - (axis > dim) for axis in order if axis != dim]
    with arrays.writable(out, kept, (outer, inner)) as target:
        if not threads.too_few_lines(outer, inner, count):
            threads.run_all(
                partial(loop, source, target, start, lanes, 0, n, box)
                for box in threads.boxes(outer, inner, count)
            )
            return
        chunks = threads.spans(n, count)
        partials = np.empty((len(chunks), outer, inner), np.int64 if finds else type(start))
        threads.run_all(
            partial(loop, source, part, start, lanes, *chunk, everything)
            for part, chunk in zip(partials, chunks, strict=True)
        )
        partials = np.ascontiguousarray(partials.swapaxes(0, 1))
        loop(
            np.take_along_axis(source, partials, 1) if finds else partials,
            target,
            start,
            lanes,
            0,
            len(chunks),
            everything,
        )
        if finds:
            target[:] = np.take_along_axis(partials, target[:, None], 1)[:, 0]


@functools.cache
def _multiplier(pairs: tuple[tuple[int, int], ...], lanes: int) -> Any:
    names, table = ",".join(chr(ord("a") + i) + chr(ord("a") + j) for i, j in pairs), np.array(pairs)

    @compiled
    def dots_span(inputs: Any, totals: Any, first: int, end: int) -> None:
        part = _stream_length(end - first, PRODUCT_STREAMS, lanes)
        for at in range(0, part, PRODUCT_STEPS * lanes):
            add_products(
                inputs, totals, first + at, part, min(PRODUCT_STEPS, (part - at) // lanes), names, lanes
            )
        for at in range(first + PRODUCT_STREAMS * part, end):
            for pair in range(len(table)):
                a, b = inputs[table[pair, 0]][at], inputs[table[pair, 1]][at]
                totals[pair] += totals.dtype.type(a) * totals.dtype.type(b)

    return dots_span


def dots_threaded(problem: Any, *tensors: torch.Tensor, lanes: int, **split: Any) -> None:
    order, pairs = arrays.memory_order(tensors[0]), problem.index_pairs
    inputs = tuple(arrays.readable(x, order, (-1,)) for x in tensors[:-1])
    chunks = threads.spans(problem.numel, threads.parts(problem, problem.numel, **split))
    # Rows are a cache line apart, or the threads would fight over one.
    totals = np.zeros(
        (len(chunks), len(pairs) + 16), type(start_of("sum", problem.dtype, problem.work_dtype))
    )
    loop = _multiplier(pairs, lanes)
    threads.run_all(partial(loop, inputs, row, *chunk) for row, chunk in zip(totals, chunks, strict=True))
    tensors[-1].copy_(torch.from_numpy(totals.sum(0)[: len(pairs)]).view(tensors[-1].shape))
