"""Lays out the tiles that CUDA C++ kernels pass through shared memory, and gives staging.cu its arguments."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch

from warptune.kernels.axis.lines import VECTOR_BYTES, Lines
from warptune.kernels.axis.operators import ARITHMETIC, identity_of
from warptune.kernels.core.dtypes import FLOATS
from warptune.kernels.core.integers import cdiv
from warptune.kernels.tensors import Shape

SOURCE, OPERATORS, ELEMENTS = "../axis/staging.cu", "../axis/operators.cu", "../axis/elements.cu"
ONE_STRIP, STRIP_PER_ROW, STRIP_PER_POSITION = range(3)
SECTOR_BYTES = 32


class Buffer(NamedTuple):
    """One tensor's tile in shared memory. Pitches are in elements."""

    strips: int
    row_pitch: int
    step_pitch: int
    bytes: int


@dataclass(frozen=True)
class Tile:
    """`rows` lie along the first outer axis of `lines`."""

    lines: Lines
    rows: int
    positions: int
    cols: int

    @classmethod
    def of(cls, lines: Lines, positions: int, count: int, operands: int, itemsize: int) -> "Tile":
        """Of at most `count` lines.

        Only whole rows share a tile, if the first `operands` keep each together.
        """
        if count < lines.cols:
            sector = SECTOR_BYTES // itemsize
            even = cdiv(
                lines.cols, cdiv(lines.cols, max(count // sector * sector, 1) if count > sector else count)
            )
            return cls(lines, 1, positions, min(cdiv(even, sector) * sector, count))
        together = all(_is_one_run(lines, strides) for strides in lines.strides[:operands])
        rows = min(count // lines.cols, lines.outer[0]) if together and positions >= lines.n else 1
        return cls(lines, rows, positions, lines.cols)

    @property
    def sets(self) -> tuple[int, int]:
        """Of rows, and of columns."""
        return cdiv(self.lines.outer[0], self.rows), cdiv(self.lines.cols, self.cols)

    @property
    def groups(self) -> int:
        return math.prod((*self.sets, *self.lines.outer[1:]))

    @property
    def pieces(self) -> int:
        return cdiv(self.lines.n, self.positions)

    def buffer(self, operand: int, itemsize: int, halo: int = 0) -> Buffer:
        """A pitch has the remainder of its stride in a vector, and no two strips share a vector."""
        lines, vector, strides = self.lines, VECTOR_BYTES // itemsize, self.lines.strides[operand]
        step, _, row = strides[:3]
        positions = min(self.positions + halo, lines.n)
        if self.cols < lines.cols or not _is_one_run(lines, strides):
            strips, count, length, stride = STRIP_PER_POSITION, positions, self.cols, step
        elif self.rows > 1 and row != lines.n * step:
            strips, count, length, stride = STRIP_PER_ROW, self.rows, positions * self.cols, row
        else:
            strips, count, length, stride = ONE_STRIP, 1, self.rows * positions * self.cols, 0
        pitch = length + vector - 1 + (stride - length + 1) % vector
        size = cdiv(count * pitch + vector, vector) * VECTOR_BYTES
        if strips == STRIP_PER_POSITION:
            return Buffer(strips, 0, pitch, size)
        return Buffer(strips, pitch if strips == STRIP_PER_ROW else positions * self.cols, self.cols, size)

    def macros(self, operands: int) -> dict[str, Any]:
        """The pitch is compiled in for up to four columns, if the first `operands` have no gaps between."""
        lines = self.lines
        few = self.cols == lines.cols <= 4 and all(_is_one_run(lines, x) for x in lines.strides[:operands])
        return outer_macro(len(lines.outer) - 1) | {"STEP_PITCH": few * lines.cols}

    def shared_bytes(self, itemsizes: Sequence[int]) -> int:
        return sum(self.buffer(operand, size).bytes for operand, size in enumerate(itemsizes))

    def arguments(self, tensors: Sequence[torch.Tensor], halos: Sequence[int] = ()) -> tuple[list[Any], int]:
        """TILING and then STAGED for each tensor, and the shared memory that they take."""
        lines, place = self.lines, 0
        arguments: list[Any] = [lines.n, lines.outer[0], lines.cols, self.rows, self.positions, self.cols]
        arguments += [*self.sets, *lines.outer[1:]]
        for operand, x in enumerate(tensors):
            buffer = self.buffer(operand, x.element_size(), halos[operand] if halos else 0)
            step, across, *outer = strides = lines.strides[operand]
            sizes = zip((lines.n, lines.cols, *lines.outer), strides, strict=True)
            span = 1 + sum((size - 1) * stride for size, stride in sizes)
            arguments += [x, step, across if lines.cols > 1 else step, *outer, span, *buffer[:3], place]
            place += buffer.bytes
        return arguments, place


def _is_one_run(lines: Lines, strides: Shape) -> bool:
    """Whether a row's positions and columns follow one another at one stride."""
    return lines.cols == 1 or strides[0] == lines.cols * strides[1]


def is_contiguous(lines: Lines) -> bool:
    """Whether every operand's innermost stride is 1. Others are copied by elements, which is slow."""
    return all(strides[lines.cols > 1] == 1 for strides in lines.strides)


def outer_macro(axes: int) -> dict[str, str]:
    return {"OUTER(F, x)": " ".join(f"F(x, {axis})" for axis in range(axes))}


def operator_macros(op: str, dtype: str) -> dict[str, str]:
    """For operators.cu, and an input of `dtype`."""
    identity = identity_of(op, dtype)
    text = f"({identity % 2**64}ull)" if math.isfinite(identity) else f"({identity:+}inity())"
    return {"OP": f"op_{op}", "IDENTITY": text}


def carried_dtype(problem: Any) -> str:
    """As in the Triton variants, integers that cannot grow stay within 32 bits."""
    exact = problem.dtype not in FLOATS and problem.op not in ARITHMETIC and problem.itemsize < 8
    return "int32" if exact else problem.work_dtype
