"""Window sums on the CPU: sums of 1, 2, 4, ... neighbours, each pass a shifted load within the cache."""

from functools import partial
from typing import Any

import numpy as np
import torch

from warptune.kernels.cpu import arrays, threads
from warptune.kernels.cpu.simd import compiled

COLUMNS = 64


@compiled
def _add(a: Any, b: Any, out: Any, count: int) -> None:
    for i in range(count):
        out[i] = a[i] + b[i]


@compiled
def _copy(source: Any, target: Any, count: int) -> None:
    for i in range(count):
        target[i] = source[i]


@compiled
def _window_box(x: Any, out: Any, radius: int, tile: int, t0: int, t1: int, box: Any) -> None:
    """A block of rows and columns is laid out flat with its halo, so a shift along the axis is an offset."""
    n, inner, window = x.shape[1], x.shape[2], 2 * radius + 1
    columns = min(box[3] - box[2], COLUMNS)
    rows = min(max(tile // columns, window), t1 - t0)
    runs, spare, total = np.empty((3, (rows + window) * columns), x.dtype)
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
                    _copy(source[row * inner + c :], runs[(row - t + radius) * width :], together * width)
                _copy(runs, total, count)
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
                    _copy(total[row * width :], target[(t + row) * inner + c :], together * width)


def window_threaded(problem: Any, x: torch.Tensor, out: torch.Tensor, *, tile: int, **split: Any) -> None:
    order = arrays.memory_order(x)
    outer, n, inner = shape = arrays.folded(problem.shape, order, problem.dim)
    source, count = arrays.readable(x, order, shape), threads.parts(problem, problem.numel, **split)
    if threads.too_few_lines(outer, inner, count):
        extents = [(*chunk, (0, outer, 0, inner)) for chunk in threads.spans(n, count)]
    else:
        extents = [(0, n, box) for box in threads.boxes(outer, inner, count)]
    with arrays.writable(out, order, shape) as target:
        threads.run_all(
            partial(_window_box, source, target, problem.radius, tile, *extent) for extent in extents
        )
