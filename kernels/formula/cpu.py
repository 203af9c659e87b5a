"""Formulas on the CPU. One loop, the same for all, finds the rows that a formula's compiled code works on.

Rows are read in place, except where they are strided or cross a boundary: those parts go through a buffer.
"""

import math
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any

import numba
import numpy as np
import torch
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic

from warptune.kernels.core.declarations import Variant
from warptune.kernels.cpu import arrays, threads
from warptune.kernels.cpu.simd import compiled
from warptune.kernels.cpu.variant import threaded
from warptune.kernels.formula.graph import turned
from warptune.kernels.formula.hashed import HashedOnce
from warptune.kernels.formula.operations import LIBRARY
from warptune.kernels.formula.passes import Pass, passes
from warptune.kernels.formula.schedule import schedule, shareable
from warptune.kernels.formula.simd_source import NEUTRAL, SIGNATURE, compiled_rows, worth_staging
from warptune.kernels.stencil.boundaries import BOUNDARIES

MAX_OPERATIONS = 1000
_TOTALS: dict[str, Any] = {"min": torch.amin, "max": torch.amax}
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


@intrinsic
def _copy(_: Any, target: Any, source: Any, size: Any) -> Any:
    """Any number of bytes, between two addresses."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        to, start = (builder.inttoptr(x, cgutils.voidptr_t) for x in values[:2])
        cgutils.raw_memcpy(builder, to, start, values[2], 1)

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


@compiled(inline=True)
def _address(x: Any) -> Any:
    return np.int64(x.ctypes.data)


@compiled(inline=True)
def _gather(buffer: int, ends: Any, row: Any, zeros: int, size: int) -> None:
    """A row's positions between two `ends`, to a buffer that would have position 0 at this address."""
    (first, end), (line, step, n, boundary) = ends, row
    start = min(max(first, 0), end)
    stop = max(min(end, n), start) if step == size else start
    _copy(buffer + start * size, line + start * size, (stop - start) * size)
    for at in range(first, start):
        p = _wrapped(at, n, boundary)
        _move(buffer + at * size, zeros if p < 0 else line + p * step, size)
    for at in range(stop, end):
        p = _wrapped(at, n, boundary)
        _move(buffer + at * size, zeros if p < 0 else line + p * step, size)


@compiled
def _sweep(code: Any, reads: Any, operands: Any, outer: Any, frame: Any, box: Any, scratch: Any) -> None:
    """Covers a box of planes, rows and columns. An operand is its address, and its steps in bytes."""
    (function, lanes, chunk, rows, band, size, fields), (sizes, planes, origin, boundaries, reach) = (
        code,
        frame,
    )
    table, pitch = scratch[0], scratch[2]
    zeros, numbers, totals = _address(scratch[1]), _address(scratch[3]), _address(scratch[4])
    count, written = len(reads), (len(operands) - fields) * rows
    lines, given, corners = table[0], table[1], table[2]
    sources = _address(given)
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
                    n = min(box[5] - x, chunk, sizes[2] - reach[1] - first) // lanes * lanes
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
                            ends = first + low, first + reads[k, 4] + n
                            row = lines[k], step, sizes[2], boundaries[2]
                            _gather(buffer - first * size, ends, row, zeros, size)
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


@HashedOnce
def launch(problem: Any, *arguments: Any, rows: int, stage: bool, band: int, **split: Any) -> None:
    """`grain` counts points of a light formula, so a heavy one takes more threads."""
    count = threads.parts(problem, problem.field.numel * (1 + len(problem.formula.nodes) // 16), **split)
    dtype = arrays.flat(arguments[0].new_empty(1)).dtype
    converts = dtype.itemsize != problem.itemsize
    # On a small field, preparing a step takes longer than taking it, and every other step is the same.
    prepared: dict[tuple[Any, ...], list[Any]] = {}
    for one, tensors, numbers, totals in passes(problem, arguments, 1, marches=False):
        if (key := (one, *map(torch.Tensor.data_ptr, tensors))) in prepared:
            threads.run_all(prepared[key])
            continue
        with ExitStack() as stack:
            flat = [arrays.flat(x) for x in tensors[: one.fields] if converts]
            flat += [stack.enter_context(arrays.flat_output(x, x.stride())) for x in tensors[one.fields :]]
            given = np.array(
                [*[0 if x.dim() else x.item() for x in tensors[: one.fields]], *numbers.values], float
            )
            addresses = [x.ctypes.data for x in flat] if converts else key[1:]
            jobs = [job(addresses, given) for job in _jobs(one, dtype, rows, stage, band, count)]
            parts = threads.run_all(jobs)
        if problem.interior == problem.shape and not converts:
            prepared[key] = jobs
        found = [
            _TOTALS.get(kind, torch.sum)(torch.from_numpy(np.stack([part[at] for part in parts])))
            for at, (kind, _) in enumerate(one.formula.totals)
        ]
        for target in totals:
            target.copy_(torch.stack([found.pop(0) for _ in range(target.numel())]).view(target.shape))


@lru_cache(maxsize=1024)
def _jobs(one: Pass, dtype: np.dtype, rows: int, stage: bool, band: int, count: int) -> list[Any]:
    """Each is bound to the operands' addresses and the numbers, and when run gives its lanes' totals."""
    formula, size, (before, after) = one.formula, dtype.itemsize, one.formula.reach
    if not (before[1] or after[1]) or not schedule(formula, (1, rows, 1), False, False, MAX_OPERATIONS):
        rows = 1  # they would share nothing, or take long to compile
    code = compiled_rows(formula, rows, stage, dtype, one.fields)
    steps = size * np.array([(0,) * len(one.vectors), *[axis.strides for axis in (*one.axes, *one.outer)]]).T
    outer = np.array([axis.size for axis in one.outer], np.int64)
    extents = [math.prod(outer.tolist()) * one.out_sizes[0], *one.out_sizes[1:]]
    boundaries = tuple(map(BOUNDARIES.index, one.boundaries))
    frame = one.sizes, one.out_sizes[0], one.origin, boundaries, (before[2], after[2])
    band = band if before[0] or after[0] else extents[1]
    plan = code.address, code.lanes, code.chunk, rows, band, size, one.fields
    lines = len(code.reads) + rows * len(formula.stored)
    pitch = size * ((min(code.chunk, extents[2]) + before[2] + after[2]) // 8 * 8 + 24)
    neutral = (
        np.array([NEUTRAL[kind] for kind, _ in formula.totals]).repeat(code.lanes).reshape(-1, code.lanes)
    )

    def bind(box: tuple[int, ...], addresses: Sequence[int], numbers: np.ndarray) -> Callable[[], np.ndarray]:
        table, buffers = np.empty((3, lines + len(steps)), np.int64), np.zeros((1 + lines) * pitch, np.uint8)
        operands, totals = steps.copy(), neutral.copy()
        operands[:, 0] = addresses

        def run() -> np.ndarray:
            _sweep(plan, code.reads, operands, outer, frame, box, (table, buffers, pitch, numbers, totals))
            return totals

        return run

    axis = next((at for at, n in enumerate(extents) if n >= 4 * count), 2)
    return [
        partial(bind, tuple(end for at, n in enumerate(extents) for end in (piece if at == axis else (0, n))))
        for piece in threads.spans(extents[axis], count)
    ]


def staging_saves_work(problem: Any, knobs: Any) -> bool:
    return not knobs["stage"] or any(
        worth_staging(turned(problem.formula, (None, None, axis))) for axis in range(3)
    )


def start(problem: Any) -> dict[str, Any]:
    """Memory streams best by single rows, and plain arithmetic is quicker to compute again than to stage."""
    shares = problem.rank == 2 and bool(shareable(problem.formula))
    costly = any(node.op in (*LIBRARY, "sigmoid") and node.op != "abs" for node in problem.formula.nodes)
    return {**threads.START, "rows": 1 + shares, "stage": costly}


def variant() -> Variant:
    summary = "rows of vectors; intermediate fields are computed again, or staged in the cache"
    plain = threaded(launch, summary, rows=(1, 2, 4), stage=(False, True), band=(16, 64, 256))
    return replace(plain, constraints=(staging_saves_work,), start=start)
