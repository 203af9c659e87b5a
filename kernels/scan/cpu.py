"""Scans on the CPU, with the carry in float64 or int64.

Along a contiguous axis a vector is scanned in its register; along a strided one the lanes are columns.
"""

import functools
from functools import partial
from typing import Any

import numpy as np
import torch

from warptune.kernels.core.integers import cdiv
from warptune.kernels.cpu import arrays, threads
from warptune.kernels.cpu.memory import STREAMING_BYTES, borrowed
from warptune.kernels.cpu.simd import combine, compiled, scan_lanes, start_of
from warptune.kernels.reduction.cpu import reducer

REDUCE_LANES = 128
FIRST_CHUNK = 0.75


@functools.cache
def _scanner(op: str, lanes: int, reverse: bool) -> Any:
    # There is no vector logarithm to call, so logsumexp stays scalar along a contiguous axis.
    vectors, vector_op = op != "logsumexp", "sum" if op == "logsumexp" else op

    @compiled
    def scan_box(
        x: Any, out: Any, carries: Any, ends: Any, exclusive: bool, tile: int, t0: int, t1: int, box: Any
    ) -> None:
        """Starts each line from `carries`, and leaves its total in `ends` unless that is empty."""
        x, out, state = borrowed(x), borrowed(out), np.empty(tile, carries.dtype)
        streaming = out.size * out.itemsize >= STREAMING_BYTES
        for o in range(box[0], box[1]):
            if x.shape[2] == 1:
                source, target, carry = x[o].reshape(-1)[t0:t1], out[o].reshape(-1)[t0:t1], carries[o, 0]
                if exclusive:
                    target[-1 if reverse else 0] = carry
                    source, target = (source[1:], target[:-1]) if reverse else (source[:-1], target[1:])
                n = len(source)
                whole = n // lanes * lanes if vectors else 0
                for step in range(0, whole, lanes):
                    at = n - lanes - step if reverse else step
                    carry = combine(
                        op, carry, scan_lanes(vector_op, lanes, reverse, source, target, at, carry, streaming)
                    )
                for step in range(whole, n):
                    at = n - 1 - step if reverse else step
                    target[at] = carry = combine(op, carry, source[at])
                if len(ends):
                    ends[o, 0] = (
                        combine(op, carry, x[o, t0 if reverse else t1 - 1, 0]) if exclusive else carry
                    )
                continue
            for c in range(box[2], box[3], tile):
                width = min(tile, box[3] - c)
                for lane in range(width):
                    state[lane] = carries[o, c + lane]
                for step in range(t0, t1):
                    t = t0 + t1 - 1 - step if reverse else step
                    source, target = x[o, t, c : c + width], out[o, t, c : c + width]
                    for lane in range(width):
                        after = combine(op, state[lane], source[lane])
                        target[lane], state[lane] = state[lane] if exclusive else after, after
                for lane in range(width if len(ends) else 0):
                    ends[o, c + lane] = state[lane]

    return scan_box


def scan_threaded(
    problem: Any, x: torch.Tensor, out: torch.Tensor, *, lanes: int, tile: int, **split: Any
) -> None:
    order = arrays.memory_order(x)
    outer, n, inner = shape = arrays.folded(problem.shape, order, problem.dim)
    source, start = arrays.readable(x, order, shape), start_of(problem.op, problem.dtype)
    count, everything = threads.parts(problem, problem.numel, **split), (0, outer, 0, inner)
    fresh, no_ends = _everywhere(start, outer, inner), np.empty((0, 0), type(start))
    loop = _scanner(problem.op, lanes, problem.reverse)
    with arrays.writable(out, order, shape) as target:

        def scan(carries: np.ndarray, ends: np.ndarray, *extent: Any) -> Any:
            return partial(loop, source, target, carries, ends, problem.exclusive, tile, *extent)

        if not threads.too_few_lines(outer, inner, count) or n < 64 * (count + 1):
            threads.run_all(scan(fresh, no_ends, 0, n, box) for box in threads.boxes(outer, inner, count))
            return
        # One more chunk than threads: the first is scanned while the others total theirs, and the last needs
        # no total. Totalling is the quicker, so the first is shorter. Chunks start on cache lines.
        blocks = cdiv(n, 64)
        lead = max(int(blocks * FIRST_CHUNK / (count + FIRST_CHUNK)), 1)
        cuts = [(0, lead), *[(lead + a, lead + b) for a, b in threads.spans(blocks - lead, count)]]
        cuts = [(blocks - b, blocks - a) for a, b in cuts] if problem.reverse else cuts
        chunks = [(64 * a, min(64 * b, n)) for a, b in cuts]
        totals, total = np.empty((count, outer, inner), type(start)), reducer(problem.op)
        others = [
            partial(total, source, totals[i], start, REDUCE_LANES, *chunks[i], everything)
            for i in range(1, count)
        ]
        threads.run_all([scan(fresh, totals[0], *chunks[0], everything), *others])
        rows, lines = totals.reshape(1, count, -1), outer * inner
        accumulate = _scanner(problem.op, lanes, False)
        accumulate(rows, rows, _everywhere(start, 1, lines), no_ends, False, tile, 0, count, (0, 1, 0, lines))
        threads.run_all(
            scan(_everywhere(totals[i], outer, inner), no_ends, *chunks[i + 1], everything)
            for i in range(count)
        )


def _everywhere(carries: Any, outer: int, inner: int) -> np.ndarray:
    """Never contiguous, so that Numba sees one type whatever the sizes, and a constant takes no memory."""
    padded = np.pad(carries, ((0, 1), (0, 2))) if np.ndim(carries) else carries
    return np.broadcast_to(padded, (outer + 1, inner + 2))[:, :-1]


@compiled
def _recur_box(a: Any, b: Any, out: Any, reverse: bool, tile: int, box: Any) -> None:
    a, b, out, n, state = borrowed(a), borrowed(b), borrowed(out), a.shape[1], np.empty(tile)
    for o in range(box[0], box[1]):
        if a.shape[2] == 1:
            h = 0.0
            for step in range(n):
                t = n - 1 - step if reverse else step
                gain = a[o, t, 0]
                out[o, t, 0] = h = b[o, t, 0] if h == 0 and gain == gain else gain * h + b[o, t, 0]
            continue
        for c in range(box[2], box[3], tile):
            width, state[:] = min(tile, box[3] - c), 0.0
            for step in range(n):
                t = n - 1 - step if reverse else step
                gains, pushes, target = (
                    a[o, t, c : c + width],
                    b[o, t, c : c + width],
                    out[o, t, c : c + width],
                )
                for lane in range(width):
                    gain, h, push = gains[lane], state[lane], pushes[lane]
                    target[lane] = state[lane] = push if (h == 0) & (gain == gain) else gain * h + push


def recurrence_threaded(
    problem: Any, a: torch.Tensor, b: torch.Tensor, out: torch.Tensor, *, tile: int, **split: Any
) -> None:
    """Threads share out whole lines, and each line is the serial loop."""
    order = arrays.memory_order(b)
    outer, _, inner = shape = arrays.folded(problem.shape, order, problem.dim)
    gains, pushes = arrays.readable(a, order, shape), arrays.readable(b, order, shape)
    boxes = threads.boxes(outer, inner, threads.parts(problem, problem.numel, **split))
    with arrays.writable(out, order, shape) as target:
        threads.run_all(
            partial(_recur_box, gains, pushes, target, problem.reverse, tile, box) for box in boxes
        )
