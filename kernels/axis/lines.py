"""Any strided tensor, seen as independent lines along one axis, and cut into tiles.

A tile is [ROWS, BLOCK, COLS]: BLOCK positions along the axis of ROWS x COLS lines. COLS counts
lines that are closer together in memory than a line's own elements; ROWS counts all others.
"""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from warptune.kernels.core.integers import cdiv, next_power_of_2
from warptune.kernels.tensors import Shape

VECTOR_BYTES = 16


@dataclass(frozen=True)
class Lines:
    """`outer` runs from the innermost axis outward. An operand's strides are (axis, col, *outer)."""

    n: int
    cols: int
    outer: Shape
    strides: tuple[Shape, ...]

    @functools.cached_property
    def rows(self) -> int:
        return math.prod(self.outer)

    @functools.cached_property
    def rounded(self) -> Shape:
        """Rows, length and columns, each up to a power of two."""
        return next_power_of_2(self.rows), next_power_of_2(self.n), next_power_of_2(self.cols)

    @property
    def count(self) -> int:
        return self.rows * self.cols

    @property
    def axes(self) -> Shape:
        """The sizes that decide which config is fast."""
        return (self.rows, self.n) if self.cols == 1 else (self.rows, self.n, self.cols)


@dataclass(frozen=True)
class Tiling:
    """The compile-time part of a plan.

    ALIGN divides the contiguous size and every other stride, which lets masked loads be vectors.
    Where it is too small for that, SHIFT starts each row's tiles at the vector boundary before the
    row, and BRANCH leaves the mask off whole tiles. WIDE makes index arithmetic 64-bit.
    REPEATS has the sides along which the first input repeats.
    """

    ROWS: int
    BLOCK: int
    COLS: int
    OUTER: int
    ALIGN: int
    SHIFT: int
    BRANCH: bool
    WIDE: bool
    STAGES: int
    REVERSE: bool
    EXCLUSIVE: bool
    REPEATS: int


@dataclass(frozen=True)
class Plan:
    """`groups` sets of lines, each `tiles` tiles long."""

    tiling: Tiling
    sizes: Shape
    strides: tuple[Shape, ...]
    groups: int
    tiles: int

    def views(self, tensors: Sequence[Any], first: int = 0) -> tuple[tuple[Any, ...], ...]:
        """Kernel arguments: each tensor followed by its strides."""
        return tuple([(tensor, *self.strides[i]) for i, tensor in enumerate(tensors, first)])


@functools.lru_cache(maxsize=4096)
def fold(shape: Shape, dim: int | None, strides: tuple[Shape, ...]) -> Lines:
    """Merges the axes that are contiguous in every operand, ordered by the first operand's strides.

    Without `dim`, the innermost of them serves as the axis.
    """
    others = [
        (n, *steps) for axis, (n, *steps) in enumerate(zip(shape, *strides, strict=True)) if axis != dim
    ]
    merged: list[tuple[int, ...]] = []
    for n, *steps in sorted((item for item in others if item[0] > 1), key=lambda item: item[1] or math.inf):
        if merged and steps == [merged[-1][0] * step for step in merged[-1][1:]]:
            merged[-1] = (merged[-1][0] * n, *merged[-1][1:])
        else:
            merged.append((n, *steps))
    unit = (1, *[0] * len(strides))
    if dim is not None and shape:
        axis = (shape[dim], *[steps[dim] for steps in strides])
    else:
        axis = merged.pop(0) if merged else unit
    across = bool(merged) and (axis[0] == 1 or 0 < merged[0][1] < axis[1])
    col = merged.pop(0) if across else unit
    sizes, *operands = zip(axis, col, *(merged or [unit]), strict=True)
    return Lines(sizes[0], sizes[1], sizes[2:], tuple(operands))


def tile_shape(lines: Lines, tile: int, cols: int) -> tuple[int, int, int]:
    """At most `tile` elements, about `cols` wide. What a short axis leaves over goes to more lines."""
    rows, length, columns = lines.rounded
    width = min(columns, max(cols if cols > 1 else 32, tile // length), tile)
    block = min(length, tile // width)
    return min(rows, tile // (block * width)), block, width


def tile_counts(lines: Lines, tile: int, cols: int) -> tuple[int, int]:
    """Groups of lines, and tiles along each."""
    rows, block, width = tile_shape(lines, tile, cols)
    return cdiv(lines.rows, rows) * cdiv(lines.cols, width), cdiv(lines.n, block)


def alignment(lines: Lines, itemsize: int, operands: int) -> int:
    """The longest vector, in elements, that never straddles the end of a line or a row of columns."""
    across = lines.cols > 1
    steps = [step for strides in lines.strides[:operands] for step in (strides[0] * across, *strides[2:])]
    return math.gcd(VECTOR_BYTES // itemsize, lines.cols if across else lines.n, *steps)


@functools.lru_cache(maxsize=4096)
def plan(
    lines: Lines,
    itemsize: int,
    operands: int,
    tile: int,
    cols: int,
    stages: int = 1,
    reverse: bool = False,
    exclusive: bool = False,
    masked: bool = False,
    repeats: int = 0,
) -> Plan:
    """The first `operands` are moved a tile at a time; any others only have their offsets worked out.

    `masked` is for a kernel with loads that always have a mask, and that would gain nothing by SHIFT.
    """
    rows, block, width = tile_shape(lines, tile, cols)
    groups, tiles = tile_counts(lines, tile, cols)
    vector, align = VECTOR_BYTES // itemsize, alignment(lines, itemsize, operands)
    alike = len(set(lines.strides[:operands])) == 1 and lines.strides[0][0] == 1 and not masked
    shift = vector if align < vector and alike and width == 1 and lines.n >= 2 * block else 1
    if shift > 1 and lines.rows > 1:
        tiles = cdiv(lines.n + shift - 1, block)
    padded = (tiles * block + 1, lines.cols + width, *[n + rows for n in lines.outer])
    reach = max(sum(n * step for n, step in zip(padded, steps, strict=True)) for steps in lines.strides)
    tiling = Tiling(
        ROWS=rows,
        BLOCK=block,
        COLS=width,
        OUTER=len(lines.outer),
        ALIGN=align if shift == 1 else 1,
        SHIFT=shift,
        BRANCH=stages == 1 and lines.n >= block and lines.cols >= width and not masked,
        WIDE=max(reach, groups * tiles * rows * block * width) >= 2**31 - 2**20,
        STAGES=stages,
        REVERSE=reverse,
        EXCLUSIVE=exclusive,
        REPEATS=repeats,
    )
    return Plan(tiling, (lines.n, lines.rows, lines.cols, *lines.outer[:-1]), lines.strides, groups, tiles)


def split_count(work: Plan, programs: int, itemsize: int, state_bytes: int) -> int:
    """Pieces to cut each line into for about `programs` programs, with partial results under 2% of it."""
    affordable = work.sizes[0] * itemsize // (64 * state_bytes)
    return max(1, min(programs // work.groups, work.tiles, affordable))
