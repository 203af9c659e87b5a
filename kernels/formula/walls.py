"""Fused steps beside a "reflect", "mirror" or "nearest" boundary, which is a wall.

A step's result beyond a wall is a copy of one inside, which the fused formula does not give there. So its
results are wrong in a strip along each wall, and a second kernel writes those again. A block of that kernel
holds a window around its tile in shared memory, and takes the steps there one at a time.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property

from warptune.kernels.core.integers import cdiv
from warptune.kernels.formula.graph import Formula
from warptune.kernels.stencil.boundaries import FOLDED
from warptune.kernels.tensors import Shape

# With the totals' own shared memory, that is within the 64 KiB of any card.
MAX_BYTES, TILE_POINTS = 62 * 1024, 1024


@dataclass(frozen=True)
class Walls:
    """`formula` is one step, on the axes z, y and x. `tiles` has each axis that has walls, and its tile.

    A strip leaves out those of earlier axes, so that no point is in two.
    """

    formula: Formula
    steps: int
    fed: tuple[int, ...]
    boundaries: tuple[str, ...]
    itemsize: int
    tiles: tuple[tuple[int, Shape], ...] = ()

    @cached_property
    def reach(self) -> list[tuple[int, int]]:
        """Before and after, on each axis. A wall turns a read around, so with one they are equal."""
        return [
            (max(low, high),) * 2 if name in FOLDED else (low, high)
            for low, high, name in zip(*self.formula.reach, self.boundaries, strict=True)
        ]

    @cached_property
    def widths(self) -> Shape:
        """Of the strips at both ends of each axis."""
        return tuple(
            self.steps * low * (name in FOLDED)
            for (low, _), name in zip(self.reach, self.boundaries, strict=True)
        )

    @cached_property
    def windows(self) -> list[int]:
        """The field in each window. One that is fed has two, which take turns."""
        read = [int(node.value) for node in self.formula.nodes if node.op == "field"]
        return [field for field in read for _ in range(1 + (field in self.fed))]

    def cells(self, wall: int, tile: Shape) -> int:
        """Of a window. Beyond its wall it needs the reach of one step only."""
        return math.prod(
            n + self.steps * low + (1 if axis == wall else self.steps) * high
            for axis, (n, (low, high)) in enumerate(zip(tile, self.reach, strict=True))
        )

    def bytes(self, wall: int, tile: Shape) -> int:
        """A table of an int for each cell, and then the windows."""
        cells = self.cells(wall, tile)
        return cdiv(cells, 2) * 8 + cells * len(self.windows) * self.itemsize

    @property
    def shared_bytes(self) -> int:
        return max(self.bytes(wall, tile) for wall, tile in self.tiles)

    def blocks(self, sizes: Shape) -> list[int]:
        """For each of `tiles`, where the results have these sizes."""
        return [
            math.prod(
                1 + (n > width) if axis == wall else cdiv(max(n - 2 * width * (axis < wall), 0), tile[axis])
                for axis, (n, width) in enumerate(zip(sizes, self.widths, strict=True))
            )
            for wall, tile in self.tiles
        ]

    def tiled(self, sizes: Shape) -> "Walls | None":
        """None if no read crosses a wall."""
        tiles = tuple((wall, self._tile(wall, sizes)) for wall in range(3) if self.widths[wall])
        return replace(self, tiles=tiles) if tiles else None

    def _tile(self, wall: int, sizes: Shape) -> Shape:
        """As wide as the strip. It is doubled along the axis that adds least halo, or else the innermost."""
        tile = tuple(self.widths[axis] if axis == wall else 1 for axis in range(3))
        while math.prod(tile) < TILE_POINTS:
            larger = [
                tuple(n * (1 + (at == axis)) for at, n in enumerate(tile))
                for axis in (2, 1, 0)
                if axis != wall and tile[axis] < sizes[axis]
            ]
            best = min(larger, key=lambda one: self.cells(wall, one), default=None)
            if best is None or self.bytes(wall, best) > MAX_BYTES:
                break
            tile = best
        return tile
