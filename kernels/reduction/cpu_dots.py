"""Inner products on the CPU, summed in float64 or int64.

Each lane first adds a few hundred terms in the working dtype.
"""

import functools
from functools import partial
from typing import Any

import numba
import numpy as np
import torch
from numba.core import cgutils
from numba.extending import intrinsic

from warptune.kernels.core.integers import next_power_of_2
from warptune.kernels.cpu import arrays, threads
from warptune.kernels.cpu.layouts import Layout, layout_for, origin
from warptune.kernels.cpu.operators import emit_add_product, emit_combine, start_of, total_of
from warptune.kernels.cpu.simd import compiled
from warptune.kernels.cpu.vectors import Elements, emit_convert, spread
from warptune.kernels.reduction.cpu_lines import SHORTEST_STREAM
from warptune.kernels.tensors import Shape

# The vectors of each stream that are added up in the working dtype.
STEPS = 64
# For each input.
STREAMS = 4
SHORTEST_LINE = 17
# The rows that columns take their turns at.
SHARED_BLOCK = 64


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
    _: Any, names: Any, dense: Any, sums: Any, inputs: Any, starts: Any, steps: Any, place: Any, count: Any
) -> Any:
    """`sums` plus a vector of each pair's products. Each input is loaded once.

    `names` spells the pairs, as in "aa,ab". `place` is a row of `starts`, a position along the vectors and
    one across them, and `steps` has each input's strides for those two. A `count` of None promises whole
    vectors.
    """
    pairs = [[ord(letter) - ord("a") for letter in pair] for pair in names.literal_value.split(",")]
    whole, kind, lanes = count == numba.none, sums.dtype.dtype, sums.dtype.lanes

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        totals, sources, strides, (row, t, column) = (
            cgutils.unpack_tuple(builder, values[i]) for i in (2, 3, 5, 6)
        )
        loaded, index = [], cgutils.intp_t
        for position, array in enumerate(sources):
            source = Elements(context, builder, inputs.dtype, array)
            cell = builder.add(builder.mul(row, index(len(inputs))), index(position))
            step, across = cgutils.unpack_tuple(builder, strides[position])
            step = index(1) if dense.literal_value else step
            at = Elements(context, builder, starts, values[4]).read(cell, numba.int64)
            at = builder.add(at, builder.add(builder.mul(t, step), builder.mul(column, across)))
            loaded.append(
                source.read_spaced(kind, at, step, lanes)
                if whole
                else source.load(totals[0].type(None), kind, at, step, values[7])
            )
        added = [
            emit_add_product(builder, total, loaded[i], loaded[j])
            for total, (i, j) in zip(totals, pairs, strict=True)
        ]
        return context.make_tuple(builder, sums, added)

    given = names, dense, sums, inputs, starts, steps, numba.types.UniTuple(numba.int64, 3)
    return sums(*given, count if whole else numba.int64), generate


@functools.cache
def _multiplier(pairs: tuple[tuple[int, int], ...], lanes: int, dense: bool, sideways: bool) -> Any:
    """With `sideways`, a vector holds the few columns at one position, and not a run of positions."""
    names, advance = (
        ",".join(chr(ord("a") + i) + chr(ord("a") + j) for i, j in pairs),
        1 if sideways else lanes,
    )

    @compiled
    def dots_of_lines(
        inputs: Any, totals: Any, table: Any, steps: Any, zero: Any, starts: Any, job: Any
    ) -> None:
        """A turn reads short lines far apart, or the streams of one line, or what those streams leave over.

        Columns take their turns at a block while it is in the cache.
        """
        first, end, c0, c1, t0, t1 = job
        n, sums, operands = t1 - t0, _each_pair(names, spread(totals[0], lanes)), len(inputs)
        span = STEPS * advance if sideways or c1 - c0 == 1 else SHARED_BLOCK
        part = (n // (STREAMS * lanes) - 1 | 1) * lanes if n >= STREAMS * SHORTEST_STREAM else 0
        share = 0 if part else (end - first) // STREAMS
        for turn in range(share + 2 * (end - first - STREAMS * share)):
            line, hop, t, gap, length, streams = first + turn, share, t0, 0, n, STREAMS
            if turn >= share:
                line, hop, gap, length = first + STREAMS * share + (turn - share) // 2, 0, part, part
                if (turn - share) % 2:
                    t, length, streams = t0 + STREAMS * part, n - STREAMS * part, 1
            for s in range(streams):
                for i in range(operands):
                    starts[s * operands + i] = (
                        origin(table, i + 1, line + s * hop) + (t + s * gap) * table[i + 1, 0]
                    )
            for block in range(0, length, span):
                stop = min(block + span, length)
                rest = stop - stop % advance
                for c in range(c0, c0 + 1 if sideways else c1):
                    some = _each_pair(names, spread(zero, lanes))
                    for i in range(block, rest, advance):
                        for s in range(streams):
                            if sideways:
                                some = _add_products(
                                    names, dense, some, inputs, starts, steps, (s, c, i), c1 - c
                                )
                            else:
                                some = _add_products(
                                    names, dense, some, inputs, starts, steps, (s, i, c), None
                                )
                    for s in range(streams if rest < stop else 0):
                        some = _add_products(
                            names, dense, some, inputs, starts, steps, (s, rest, c), stop - rest
                        )
                    sums = _add_each(sums, some)
        for pair in range(len(sums)):
            totals[pair] = total_of("sum", sums[pair])

    return dots_of_lines


def _layout(shape: Shape, strides: tuple[Shape, ...]) -> Layout:
    """The next axis becomes the line if that is short, and the columns if it is some operand's closest."""
    outer, n, _, table = layout = layout_for(shape, None, strides)
    rows, table = int(table[0, 2]), table.copy()
    if n < min(SHORTEST_LINE, rows):
        table[:, :3] = table[:, [2, 0, 1]]
        return Layout(outer // rows, rows, n, table)
    if rows > 1 and any(0 < across < along for along, _, across in table[1:, :3].tolist()):
        table[:, :3] = table[:, [0, 2, 1]]
        return Layout(outer // rows, n, rows, table)
    return layout


def _loop(problem: Any, layout: Layout, lanes: int) -> tuple[Any, tuple[tuple[int, int], ...]]:
    """With each input's strides along its vectors and across them."""
    steps = tuple((along, across) for along, across in layout.table[1:, :2].tolist())
    if layout.inner < SHORTEST_LINE and all(across == 1 for _, across in steps):
        lanes = max(next_power_of_2(layout.inner), 4)
        return _multiplier(problem.index_pairs, lanes, True, True), tuple((1, along) for along, _ in steps)
    return _multiplier(problem.index_pairs, lanes, all(along == 1 for along, _ in steps), False), steps


def dots_threaded(problem: Any, *tensors: torch.Tensor, lanes: int, **split: Any) -> None:
    inputs, out, pairs = tensors[:-1], tensors[-1].detach(), problem.index_pairs
    layout = _layout(problem.shape, tuple(x.stride() for x in inputs))
    extents = threads.extents(*layout[:3], threads.parts(problem, problem.numel, **split))
    totals = np.zeros((len(extents), len(pairs)), start_of("sum", problem.dtype, problem.work_dtype).dtype)
    (loop, steps), sources = _loop(problem, layout, lanes), tuple(map(arrays.flat, inputs))
    given = layout.table, steps, np.dtype(problem.work_dtype).type(0)
    threads.run_all(
        partial(loop, sources, row, *given, arrays.scratch(STREAMS * len(inputs), np.int64), extent)
        for row, extent in zip(totals, extents, strict=True)
    )
    out.copy_(torch.from_numpy(totals.sum(0)).view(out.shape))
