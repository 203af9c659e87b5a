"""Formulas on the CPU. One loop, the same for all, finds the rows that a formula's compiled code works on.

Rows are read in place, except where they are strided or cross a boundary: those parts go through a buffer.
"""

import math
from contextlib import ExitStack
from functools import partial
from typing import Any

import numba
import numpy as np
import torch
from llvmlite import ir
from numba.extending import intrinsic

from warptune.kernels.cpu import arrays, threads
from warptune.kernels.cpu.simd import compiled
from warptune.kernels.formula.passes import Pass, passes
from warptune.kernels.formula.simd_source import NEUTRAL, SIGNATURE, compiled_rows
from warptune.kernels.stencil.boundaries import BOUNDARIES

CHUNK, MAX_OPERATIONS = 1024, 600
ZERO, PERIODIC, REFLECT, MIRROR = map(BOUNDARIES.index, ("zero", "periodic", "reflect", "mirror"))


@intrinsic
def _call(_: Any, address: Any, arguments: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        function = builder.inttoptr(values[0], SIGNATURE.as_pointer())
        builder.call(function, [builder.extract_value(values[1], at) for at in range(len(arguments))])

    return numba.void(numba.int64, numba.types.UniTuple(numba.int64, len(SIGNATURE.args))), generate


@intrinsic
def _move(_: Any, target: Any, source: Any, size: Any) -> Any:
    """One element of 2, 4 or 8 bytes, between two addresses."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        for width in (2, 4, 8):
            with builder.if_then(builder.icmp_signed("==", values[2], values[2].type(width))):
                to, start = (builder.inttoptr(x, ir.IntType(8 * width).as_pointer()) for x in values[:2])
                builder.store(builder.load(start), to)

    return numba.void(*[numba.int64] * 3), generate


@compiled(inline=True)
def _wrapped(at: int, n: int, boundary: int) -> int:
    """Where a position is read, or -1 for a zero."""
    if 0 <= at < n:
        return at
    if boundary == ZERO:
        return -1
    if boundary == PERIODIC:
        return at % n
    if n == 1 or (boundary != REFLECT and boundary != MIRROR):
        return 0 if at < 0 else n - 1
    period = 2 * n - 2 * (boundary == MIRROR)
    return min(at % period, period - (boundary == REFLECT) - at % period)


@compiled
def _sweep(code: Any, reads: Any, operands: Any, outer: Any, frame: Any, box: Any, scratch: Any) -> None:
    """Covers a box of planes, rows and columns. An operand is its address, and its steps in bytes."""
    (function, lanes, rows, band, size, fields), (sizes, planes, origin, boundaries, reach) = code, frame
    table, zeros, pitch, numbers, totals = scratch
    count, written = len(reads), (len(operands) - fields) * rows
    lines, given, corners = table[0], table[1], table[2]
    sources = np.int64(given.ctypes.data)
    # A band of rows is followed down the planes, so that its neighbours are still in the cache.
    for top in range(box[2], box[3], band):
        bottom = min(top + band, box[3])
        for plane in range(box[0], box[1]):
            z = plane % planes
            for at in range(len(operands)):
                corners[at], rest = operands[at, 0], plane // planes
                for axis in range(len(outer) - 1, -1, -1):
                    corners[at] += rest % outer[axis] * operands[at, 4 + axis]
                    rest //= outer[axis]
            for y in range(top, bottom, rows):
                for k in range(count):
                    at = reads[k, 0]
                    p = _wrapped(z + origin[0] + reads[k, 1], sizes[0], boundaries[0])
                    q = _wrapped(y + origin[1] + reads[k, 2], sizes[1], boundaries[1])
                    lines[k] = 0 if min(p, q) < 0 else corners[at] + p * operands[at, 1] + q * operands[at, 2]
                for k in range(written):
                    at, q = fields + k // rows, y + k % rows
                    lines[count + k] = (
                        corners[at] + z * operands[at, 1] + q * operands[at, 2] if q < bottom else 0
                    )
                x = box[4]
                while x < box[5]:
                    first = x + origin[2]
                    n = min(box[5] - x, CHUNK, sizes[2] - reach[1] - first) // lanes * lanes
                    if n <= 0 or first < reach[0]:
                        n = min(box[5] - x, lanes)
                    for k in range(count):
                        step, low, end = operands[reads[k, 0], 3], reads[k, 3], reads[k, 4] + max(n, lanes)
                        if not lines[k]:
                            given[k] = zeros - low * size
                        elif step == size and first + low >= 0 and first + end <= sizes[2]:
                            given[k] = lines[k] + first * size
                        else:
                            given[k] = buffer = zeros + (1 + k) * pitch - low * size
                            for i in range(low, reads[k, 4] + n):
                                p = _wrapped(first + i, sizes[2], boundaries[2])
                                _move(buffer + i * size, zeros if p < 0 else lines[k] + p * step, size)
                    for k in range(count, count + written):
                        direct = lines[k] and n >= lanes and operands[fields + (k - count) // rows, 3] == size
                        given[k] = lines[k] + x * size if direct else zeros + (1 + k) * pitch
                    _call(function, (sources, sources + 8 * count, numbers, totals, n, bottom - y))
                    for k in range(count, count + written):
                        if lines[k] and given[k] != lines[k] + x * size:
                            step = operands[fields + (k - count) // rows, 3]
                            for i in range(n):
                                _move(lines[k] + (x + i) * step, given[k] + i * size, size)
                    x += n


def launch(problem: Any, *arguments: Any, rows: int, band: int, **split: Any) -> None:
    for one, tensors, numbers, totals in passes(problem, arguments, 1, marches=False):
        with ExitStack() as stack:
            flat = [arrays.flat(x) for x in tensors[: one.fields]]
            flat += [stack.enter_context(arrays.flat_output(x, x.stride())) for x in tensors[one.fields :]]
            points = [0 if x.dim() else x.item() for x in tensors[: one.fields]]
            count = threads.parts(problem, problem.field.numel, **split)
            partial_totals = _run(one, flat, np.array([*points, *numbers.values], float), rows, band, count)
        found = [
            {"min": torch.amin, "max": torch.amax}.get(kind, torch.sum)(
                torch.from_numpy(partial_totals[:, at])
            )
            for at, (kind, _) in enumerate(one.formula.totals)
        ]
        for target in totals:
            target.copy_(torch.stack([found.pop(0) for _ in range(target.numel())]).view(target.shape))


def _run(
    one: Pass, flat: list[np.ndarray], numbers: np.ndarray, rows: int, band: int, count: int
) -> np.ndarray:
    """Gives the totals of each thread and lane. Rows are taken together only where they share values."""
    formula, size, (before, after) = one.formula, flat[0].itemsize, one.formula.reach
    shares = (before[1] or after[1]) and rows * len(formula.nodes) <= MAX_OPERATIONS
    rows = rows if shares else 1
    code = compiled_rows(formula, rows, flat[0].dtype, one.fields)
    steps = [[size * axis.strides[at] for axis in (*one.axes, *one.outer)] for at in range(len(flat))]
    operands = np.array([[x.ctypes.data, *own] for x, own in zip(flat, steps, strict=True)], np.int64)
    outer = np.array([axis.size for axis in one.outer], np.int64)
    extents = [math.prod(outer.tolist()) * one.out_sizes[0], *one.out_sizes[1:]]
    axis = next((at for at, n in enumerate(extents) if n >= 4 * count), 2)
    boxes = [
        tuple(end for at, n in enumerate(extents) for end in (piece if at == axis else (0, n)))
        for piece in threads.spans(extents[axis], count)
    ]
    boundaries = tuple(map(BOUNDARIES.index, one.boundaries))
    frame = one.sizes, one.out_sizes[0], one.origin, boundaries, (before[2], after[2])
    plan = code.address, code.lanes, rows, band if before[0] or after[0] else extents[1], size, one.fields
    lines = len(code.reads) + rows * len(formula.stored)
    pitch = (min(CHUNK, extents[2]) + before[2] + after[2]) // 8 * 8 + 24
    neutral = np.array([NEUTRAL[kind] for kind, _ in formula.totals])

    def sweep(box: tuple[int, ...]) -> np.ndarray:
        table, buffers = (
            np.empty((3, lines + len(flat)), np.int64),
            np.zeros((1 + lines) * pitch * size, "u1"),
        )
        totals = np.repeat(neutral[:, None], code.lanes, 1)
        scratch = table, buffers.ctypes.data, pitch * size, numbers.ctypes.data, totals.ctypes.data
        _sweep(plan, code.reads, operands, outer, frame, box, scratch)
        return totals

    return np.stack(threads.run_all(partial(sweep, box) for box in boxes))
