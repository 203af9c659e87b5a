"""Where a strided tensor's lines lie in its flat array.

Operands of one shape are `outer` planes of [n, inner], with the axis down each plane. Loops take them as a
table: the first row is the sizes (n, inner, *outer), and each later one an operand's strides.
"""

import functools
from typing import Any, NamedTuple

import numpy as np

from warptune.kernels.axis.lines import fold
from warptune.kernels.cpu.simd import compiled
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


def reduced_strides(shape: Shape, steps: Shape, dim: int | None) -> tuple[Shape, Shape]:
    """Those of a reduction's gapless result, and the same with a 0 for each axis that it lacks."""
    if dim is None:
        return (), (0,) * len(shape)
    kept = dense_like(shape[:dim] + shape[dim + 1 :], steps[:dim] + steps[dim + 1 :])
    return kept, (*kept[:dim], 0, *kept[dim:])


@compiled(inline=True)
def origin(table: Any, operand: int, plane: int) -> int:
    """Where a plane starts. Operands count from 1."""
    at, axis = 0, 2
    while axis < table.shape[1] - 1:
        plane, index = divmod(plane, table[0, axis])
        at, axis = at + index * table[operand, axis], axis + 1
    return at + plane * table[operand, axis]
