"""Scans on the CPU, with the carry in float64 or int64.

Along a contiguous axis a vector is scanned in its register; along a strided one the lanes are columns.
"""

import functools
from functools import partial
from itertools import pairwise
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


@functools.cache
def _segment_scanner(op: str, lanes: int, reverse: bool) -> Any:
    scan_box = _scanner(op, lanes, reverse)

    @compiled
    def scan_segments(
        x: Any, out: Any, carries: Any, ends: Any, exclusive: bool, tile: int, offsets: Any, box: Any
    ) -> None:
        for at in range(1, len(offsets)):
            if offsets[at - 1] < offsets[at]:
                scan_box(x, out, carries, ends, exclusive, tile, offsets[at - 1], offsets[at], box)

    return scan_segments


def scan_threaded(problem: Any, *tensors: torch.Tensor, lanes: int, tile: int, **split: Any) -> None:
    (x,), _, offsets, (out,) = problem.split(tensors)
    order, dtype = arrays.memory_order(x), None
    if problem.out_dtype:  # vectors are scanned in the dtype that they are stored in
        dtype = getattr(torch, problem.work_dtype) if out.is_floating_point() else out.dtype
        x = x.to(dtype)
    outer, n, inner = shape = arrays.folded(problem.shape, order, problem.dim)
    source, start = arrays.readable(x, order, shape), start_of(problem.op, problem.dtype, problem.work_dtype)
    count, everything = threads.parts(problem, problem.numel, **split), (0, outer, 0, inner)
    fresh, no_ends = _everywhere(start, outer, inner), np.empty((0, 0), type(start))
    loop = _scanner(problem.op, lanes, problem.reverse)
    with arrays.writable(out, order, shape, dtype) as target:
        if offsets is not None:
            within = partial(
                _segment_scanner(problem.op, lanes, problem.reverse), source, target, fresh, no_ends
            )
            shares = shares_of(offsets, shape, count)
            threads.run_all(partial(within, problem.exclusive, tile, *share) for share in shares)
            return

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


def shares_of(offsets: torch.Tensor | None, shape: tuple[int, int, int], count: int) -> list[tuple[Any, Any]]:
    """For each thread, a run of offsets and a box of lines. With few lines, they share out the segments."""
    outer, n, inner = shape
    cuts = np.array([0, n] if offsets is None else offsets.numpy(), np.int64)
    if offsets is None or not threads.too_few_lines(outer, inner, count):
        return [(cuts, box) for box in threads.boxes(outer, inner, count)]
    edges = np.unique(cuts.searchsorted(np.arange(count + 1) * n // count))
    return [(cuts[first : last + 1], (0, outer, 0, inner)) for first, last in pairwise(edges)]


def _everywhere(carries: Any, outer: int, inner: int) -> np.ndarray:
    """Never contiguous, so that Numba sees one type whatever the sizes, and a constant takes no memory."""
    padded = np.pad(carries, ((0, 1), (0, 2))) if np.ndim(carries) else carries
    return np.broadcast_to(padded, (outer + 1, inner + 2))[:, :-1]
