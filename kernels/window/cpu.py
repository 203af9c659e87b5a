"""Window sums on the CPU: sums of 1, 2, 4, ... neighbours, each pass a shifted load within the cache."""

from functools import partial
from typing import Any

import numpy as np
import torch

from warptune.kernels.cpu import arrays, threads
from warptune.kernels.cpu.copying import copy, write_out
from warptune.kernels.cpu.memory import STREAMING_BYTES, borrowed
from warptune.kernels.cpu.simd import compiled

COLUMNS = 64


@compiled
def _add(a: Any, b: Any, out: Any, count: int) -> None:
    for i in range(count):
        out[i] = a[i] + b[i]


@compiled
def _window_box(x: Any, out: Any, radius: int, scratch: Any, t0: int, t1: int, box: Any) -> None:
    """A block of rows and columns is laid out flat with its halo, so a shift along the axis is an offset."""
    n, inner, window = x.shape[1], x.shape[2], 2 * radius + 1
    x, out, scratch = borrowed(x), borrowed(out), borrowed(scratch)
    runs, spare, total = scratch[0], scratch[1], scratch[2]  # unpacked, they would not count as contiguous
    columns, streaming = min(box[3] - box[2], COLUMNS), out.size * out.itemsize >= STREAMING_BYTES
    rows = len(runs) // columns - window
    for o in range(box[0], box[1]):
        source, target = x[o].reshape(-1), out[o].reshape(-1)
        for t in range(t0, t1, rows):
            height, low = min(rows, t1 - t), max(t - radius, 0)
            high = min(t + height + radius, n)
            for c in range(box[2], box[3], columns):
                width = min(columns, box[3] - c)
                count, held = height * width, (height + window - 1) * width
                runs[: (low - t + radius) * width] = 0
                runs[(high - t + radius) * width : held] = 0
                together = high - low if width == inner else 1
                for row in range(low, high, together):
                    copy(runs[(row - t + radius) * width :], source[row * inner + c :], together * width)
                copy(total, runs, count)
                covered, length = 1, 1
                while 2 * length <= window:
                    held -= length * width
                    _add(runs, runs[length * width :], spare, held)
                    runs, spare, length = spare, runs, 2 * length
                    if window & length:
                        _add(total, runs[covered * width :], spare, count)
                        total, spare, covered = spare, total, covered + length
                together = height if width == inner else 1
                for row in range(0, height, together):
                    write_out(
                        target[(t + row) * inner + c :], total[row * width :], together * width, streaming
                    )


def window_threaded(problem: Any, x: torch.Tensor, out: torch.Tensor, *, tile: int, **split: Any) -> None:
    order = arrays.memory_order(x)
    outer, n, inner = shape = arrays.folded(problem.shape, order, problem.dim)
    source, count = arrays.readable(x, order, shape), threads.parts(problem, problem.numel, **split)
    if threads.too_few_lines(outer, inner, count):
        extents = [(*chunk, (0, outer, 0, inner)) for chunk in threads.spans(n, count)]
    else:
        extents = [(0, n, box) for box in threads.boxes(outer, inner, count)]
    columns = min(inner, COLUMNS)
    length = (min(max(tile // columns, problem.width), n) + problem.width) * columns
    with arrays.writable(out, order, shape) as target:
        threads.run_all(
            partial(_window_box, source, target, problem.radius, np.empty((3, length), source.dtype), *extent)
            for extent in extents
        )
