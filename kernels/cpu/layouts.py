"""Where a strided tensor's lines lie in its flat array.

Operands of one shape are `outer` planes of [n, inner], with the axis down each plane. Loops take them as a
table: the first row is the sizes (n, inner, *outer), and each later one an operand's strides.
"""

import functools
from typing import Any, NamedTuple

import numba
import numpy as np
from numba.core import cgutils
from numba.extending import intrinsic

from warptune.kernels.axis.lines import fold
from warptune.kernels.tensors import Shape, dense_like


class Layout(NamedTuple):
    outer: int
    n: int
    inner: int
    table: np.ndarray


@functools.lru_cache(maxsize=4096)
def layout_for(shape: Shape, dim: int | None, strides: tuple[Shape, ...], shortest: int = 0) -> Layout:
    """`inner` is 1 where the axis is the closest in the first operand, unless it is under `shortest` long."""
    lines = fold(shape, dim, strides)
    table = np.array([(lines.n, lines.cols, *lines.outer), *lines.strides], np.int64)
    if lines.cols == 1 and lines.n < min(shortest, lines.outer[0]):
        table[:, [1, 2]] = table[:, [2, 1]]
    return Layout(int(table[0, 2:].prod()), lines.n, int(table[0, 1]), table)


@functools.lru_cache(maxsize=4096)
def reduced_strides(shape: Shape, steps: Shape, dim: int | None) -> tuple[Shape, Shape]:
    """Those of a reduction's gapless result, and the same with a 0 for each axis that it lacks."""
    if dim is None:
        return (), (0,) * len(shape)
    kept = dense_like(shape[:dim] + shape[dim + 1 :], steps[:dim] + steps[dim + 1 :])
    return kept, (*kept[:dim], 0, *kept[dim:])


@intrinsic
def origin(_: Any, table: Any, operand: Any, plane: Any) -> Any:
    """Where a plane starts. Operands count from 1. With one outer axis it needs no division."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        array, index = cgutils.create_struct_proxy(table)(context, builder, values[0]), cgutils.intp_t
        strides = builder.gep(array.data, [builder.mul(values[1], builder.extract_value(array.shape, 1))])
        at, axis, rest = (
            cgutils.alloca_once_value(builder, value) for value in (index(0), index(2), values[2])
        )
        test, divide, end = (builder.append_basic_block() for _ in range(3))
        builder.branch(test)
        builder.position_at_end(test)
        size, stride = (builder.load(builder.gep(row, [builder.load(axis)])) for row in (array.data, strides))
        planes = builder.load(rest)
        builder.cbranch(builder.icmp_unsigned("<", planes, size), end, divide)
        builder.position_at_end(divide)
        builder.store(builder.add(builder.load(at), builder.mul(builder.urem(planes, size), stride)), at)
        builder.store(builder.udiv(planes, size), rest)
        builder.store(builder.add(builder.load(axis), index(1)), axis)
        builder.branch(test)
        builder.position_at_end(end)
        return builder.add(builder.load(at), builder.mul(planes, stride))

    return numba.int64(table, numba.int64, numba.int64), generate
