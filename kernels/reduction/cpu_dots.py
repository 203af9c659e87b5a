"""Inner products on the CPU, summed in float64 or int64.

Long dense runs add a few hundred terms in float32.
"""

import functools
from functools import partial
from typing import Any

import numba
import numpy as np
import torch
from numba.core import cgutils
from numba.extending import intrinsic

from warptune.kernels.cpu import arrays, threads
from warptune.kernels.cpu.layouts import layout_for, origin
from warptune.kernels.cpu.memory import AHEAD_BYTES, emit_prefetch
from warptune.kernels.cpu.operators import emit_add_product, emit_combine, start_of, total_of
from warptune.kernels.cpu.simd import compiled
from warptune.kernels.cpu.vectors import Elements, emit_convert, spread
from warptune.kernels.reduction.cpu import STREAMS, stream_length

STEPS = 32


@intrinsic(prefer_literal=True)
def _each_pair(_: Any, names: Any, value: Any) -> Any:
    kind = numba.types.UniTuple(value, names.literal_value.count(",") + 1)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return context.make_tuple(builder, kind, [values[1]] * len(kind))

    return kind(names, value), generate


@intrinsic
def _add_each(_: Any, sums: Any, more: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        kind, (totals, parts) = sums.dtype.dtype, (cgutils.unpack_tuple(builder, value) for value in values)
        wide = [emit_convert(context, builder, part, more.dtype.dtype, kind) for part in parts]
        added = [
            emit_combine(context, builder, "sum", kind, *pair) for pair in zip(totals, wide, strict=True)
        ]
        return context.make_tuple(builder, sums, added)

    return sums(sums, more), generate


@intrinsic(prefer_literal=True)
def _add_products(
    _: Any, names: Any, sums: Any, inputs: Any, starts: Any, steps: Any, t: Any, count: Any
) -> Any:
    """`sums` plus a vector of each pair's products, from position `t` of the lines at `starts`.

    `names` spells the pairs, as in "aa,ab". Each input is loaded once. A `count` of None promises whole,
    dense vectors.
    """
    pairs = [[ord(letter) - ord("a") for letter in pair] for pair in names.literal_value.split(",")]
    dense, kind, lanes = count == numba.none, sums.dtype.dtype, sums.dtype.lanes

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        totals, loaded = cgutils.unpack_tuple(builder, values[1]), []
        for position, array in enumerate(cgutils.unpack_tuple(builder, values[2])):
            start, step = (
                Elements(context, builder, starts, value).read(cgutils.intp_t(position), numba.int64)
                for value in values[3:5]
            )
            source = Elements(context, builder, inputs.dtype, array)
            if dense:
                loaded.append(source.read(builder.add(start, values[5]), kind, lanes))
            else:
                at = builder.add(start, builder.mul(values[5], step))
                emit_prefetch(builder, source.address(at), lanes * source.itemsize, AHEAD_BYTES // 2)
                loaded.append(source.load(totals[0].type(None), kind, at, step, values[6]))
        added = [
            emit_add_product(builder, total, loaded[i], loaded[j])
            for total, (i, j) in zip(totals, pairs, strict=True)
        ]
        return context.make_tuple(builder, sums, added)

    return sums(names, sums, inputs, starts, steps, numba.int64, count if dense else numba.int64), generate


@functools.cache
def _multiplier(pairs: tuple[tuple[int, int], ...], lanes: int) -> Any:
    names = ",".join(chr(ord("a") + i) + chr(ord("a") + j) for i, j in pairs)

    @compiled
    def dots_of_lines(
        inputs: Any, totals: Any, table: Any, steps: Any, zero: Any, starts: Any, job: Any
    ) -> None:
        first, end, _c0, _c1, t0, t1, dense = job
        n, sums = t1 - t0, _each_pair(names, spread(totals[0], lanes))
        part = stream_length(n, lanes) * dense
        for line in range(first, end):
            for operand in range(len(inputs)):
                starts[operand] = origin(table, operand + 1, line) + t0 * steps[operand]
            for block in range(0, part, STEPS * lanes):
                some = _each_pair(names, spread(zero, lanes))
                for t in range(block, min(block + STEPS * lanes, part), lanes):
                    for stream in range(STREAMS):
                        some = _add_products(names, some, inputs, starts, steps, t + stream * part, None)
                sums = _add_each(sums, some)
            for t in range(STREAMS * part, n, lanes):
                sums = _add_products(names, sums, inputs, starts, steps, t, n - t)
        for pair in range(len(sums)):
            totals[pair] = total_of("sum", sums[pair])

    return dots_of_lines


def dots_threaded(problem: Any, *tensors: torch.Tensor, lanes: int, **split: Any) -> None:
    inputs, out, pairs = tensors[:-1], tensors[-1].detach(), problem.index_pairs
    layout = layout_for(problem.shape, None, tuple(x.stride() for x in inputs))
    extents = threads.extents(*layout[:3], threads.parts(problem, problem.numel, **split))
    totals = np.zeros((len(extents), len(pairs)), start_of("sum", problem.dtype, problem.work_dtype).dtype)
    loop, steps = (
        partial(_multiplier(pairs, lanes), tuple(map(arrays.flat, inputs))),
        layout.table[1:, 0].copy(),
    )
    zero, dense = np.dtype(problem.work_dtype).type(0), int((steps == 1).all())
    # Each thread's starts are a cache line from the next's, or the threads would fight over one.
    threads.run_all(
        partial(loop, row, layout.table, steps, zero, np.empty(len(inputs) + 16, np.int64), (*extent, dense))
        for row, extent in zip(totals, extents, strict=True)
    )
    out.copy_(torch.from_numpy(totals.sum(0)).view(out.shape))
