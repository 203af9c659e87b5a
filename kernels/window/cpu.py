"""Window sums on the CPU: sums of 1, 2, 4, ... neighbours, each pass a shifted load within the cache."""

import functools
from functools import partial
from typing import Any

import torch

from warptune.kernels.core.dtypes import working_dtype
from warptune.kernels.core.integers import cdiv
from warptune.kernels.cpu import arrays, threads
from warptune.kernels.cpu.copying import write_out
from warptune.kernels.cpu.layouts import layout_for, origin
from warptune.kernels.cpu.memory import AHEAD_BYTES, LINE_BYTES, STREAMING_BYTES, borrowed, prefetch
from warptune.kernels.cpu.operators import combine
from warptune.kernels.cpu.simd import compiled
from warptune.kernels.cpu.vectors import load, load_whole, spread, store, store_whole
from warptune.kernels.tensors import dense_like

COLUMNS = 64
# Shorter lines are taken as columns.
SHORTEST_LINE = 28
SHORTEST_STREAMED = 512


@compiled(inline=True)
def _add(like: Any, lanes: int, scratch: Any, a: int, b: int, to: int, count: int) -> None:
    for i in range(0, count, lanes):
        both = combine("sum", load_whole(like, scratch, a + i), load_whole(like, scratch, b + i))
        store_whole(both, scratch, to + i, False)


@functools.cache
def _summer(lanes: int) -> Any:
    @compiled
    def sum_windows(x: Any, out: Any, table: Any, radius: int, rows: int, scratch: Any, extent: Any) -> None:
        """A block of rows and columns is laid out flat with its halo, so a shift along the axis is an offset.

        Each third of `scratch` ends in a spare vector, as every loop over it runs on to a whole one.
        """
        (first, end, c0, c1, t0, t1), out, scratch = extent, borrowed(out), borrowed(scratch)
        n, out_down, down, window = table[0, 0], table[1, 0], table[2, 0], 2 * radius + 1
        step, zeros = table[2, 1] if table[0, 1] > 1 else down, spread(scratch.dtype.type(0), lanes)
        for plane in range(first, end):
            at, to = origin(table, 2, plane), origin(table, 1, plane)
            for t in range(t0, t1, rows):
                height, low = min(rows, t1 - t), max(t - radius, 0)
                high = min(t + height + radius, n)
                for c in range(c0, c1, COLUMNS):
                    width, runs, spare, total = (
                        min(COLUMNS, c1 - c),
                        0,
                        len(scratch) // 3,
                        len(scratch) // 3 * 2,
                    )
                    count, held = height * width, (height + window - 1) * width
                    for i in range(0, (low - t + radius) * width, lanes):
                        store_whole(zeros, scratch, i, False)
                    together = high - low if down == width * step else 1
                    for row in range(low, high, together):
                        for i in range(0, together * width, lanes):
                            here = at + row * down + (c + i) * step
                            prefetch(x, here, lanes, AHEAD_BYTES)
                            store_whole(
                                load(zeros, x, here, step, together * width - i),
                                scratch,
                                (row - t + radius) * width + i,
                                False,
                            )
                    for i in range((high - t + radius) * width, held, lanes):
                        store_whole(zeros, scratch, i, False)
                    for i in range(0, count, lanes):
                        store_whole(load_whole(zeros, scratch, i), scratch, total + i, False)
                    covered, length = 1, 1
                    while 2 * length <= window:
                        held -= length * width
                        _add(zeros, lanes, scratch, runs, runs + length * width, spare, held)
                        runs, spare, length = spare, runs, 2 * length
                        if window & length:
                            _add(zeros, lanes, scratch, total, runs + covered * width, total, count)
                            covered += length
                    if table[1, 1] > 1:
                        for row in range(height):
                            for i in range(0, width, lanes):
                                sums = load_whole(zeros, scratch, total + row * width + i)
                                there = to + (t + row) * out_down + (c + i) * table[1, 1]
                                store(sums, out, there, table[1, 1], width - i, False)
                        continue
                    together = height if out_down == width else 1
                    streaming = out.size * out.itemsize >= STREAMING_BYTES and (
                        together * width >= SHORTEST_STREAMED or not (to | c | out_down) % lanes
                    )
                    for row in range(0, height, together):
                        write_out(
                            zeros,
                            lanes,
                            out,
                            to + (t + row) * out_down + c,
                            scratch,
                            total + row * width,
                            together * width,
                            streaming,
                        )

    return sum_windows


def window_threaded(problem: Any, x: torch.Tensor, out: torch.Tensor, *, tile: int, **split: Any) -> None:
    strides, lanes = dense_like(problem.shape, x.stride()), LINE_BYTES // problem.itemsize
    outer, n, inner, table = layout_for(problem.shape, problem.dim, (strides, x.stride()), SHORTEST_LINE)
    columns, dtype = min(inner, COLUMNS), working_dtype(problem.dtype)
    rows = min(max(tile // columns, problem.width), n)
    length = 3 * lanes * (cdiv((rows + problem.width) * columns, lanes) + 1)
    with arrays.flat_output(out, strides) as target:
        loop = partial(_summer(lanes), arrays.flat(x), target, table, problem.radius, rows)
        extents = threads.extents(outer, n, inner, threads.parts(problem, problem.numel, **split))
        threads.run_all(partial(loop, arrays.scratch(length, dtype), extent) for extent in extents)
