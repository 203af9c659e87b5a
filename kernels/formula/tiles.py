"""How a block covers its part of a pass, and what it keeps in shared memory."""

import functools
import math
from dataclasses import dataclass
from typing import NamedTuple

from warptune.kernels.core.dtypes import ITEMSIZE
from warptune.kernels.core.integers import cdiv
from warptune.kernels.formula.passes import Pass
from warptune.kernels.formula.schedule import Schedule


class Ring(NamedTuple):
    """A field's planes in shared memory. They start `top` and `left` of the block's first thread."""

    start: int
    depth: int
    top: int
    rows: int
    left: int
    pitch: int


@dataclass(frozen=True)
class Tile:
    """A block is `lanes` threads wide. With `stages`, fields are copied ahead into shared memory.

    If it `trades`, a thread's results are several stores wide, and lanes regroup them first.
    """

    schedule: Schedule
    lanes: int
    threads: int
    marches: bool
    stages: int
    dtype: str
    origin: tuple[int, ...]
    trades: bool

    @functools.cached_property
    def shape(self) -> tuple[int, int]:
        """Of the results that it stores in a plane."""
        (y, x), (_, rows, width) = self.schedule.margins, self.schedule.patch
        return (self.threads // self.lanes - sum(y)) * rows, (self.lanes - sum(x)) * width

    @property
    def shuffles(self) -> bool:
        """Whether all that a thread borrows is in its own warp."""
        return self.lanes <= 32 and not any(self.schedule.margins[0])

    @functools.cached_property
    def rings(self) -> dict[int, Ring]:
        """By the node of each field."""
        rings, start, whole = {}, 0, 16 // ITEMSIZE[self.dtype]
        _, rows, width = self.schedule.patch
        for node, (low, high) in self.schedule.read_boxes.items() if self.stages else ():
            left = (self.origin[2] + low[2]) // whole * whole
            pitch = cdiv((self.lanes - 1) * width + self.origin[2] + high[2] + 1 - left, whole) * whole
            height = (self.threads // self.lanes - 1) * rows + high[1] - low[1] + 1
            ring = Ring(start, high[0] - low[0] + self.stages, self.origin[1] + low[1], height, left, pitch)
            rings[node], start = ring, start + ring.depth * height * pitch * ITEMSIZE[self.dtype]
        return rings

    @functools.cached_property
    def ring_bytes(self) -> int:
        return sum(ring.depth * ring.rows * ring.pitch for ring in self.rings.values()) * ITEMSIZE[self.dtype]

    @property
    def shared_bytes(self) -> int:
        return self.trade_start + self.trades * self.threads * self.schedule.patch[2] * ITEMSIZE[self.dtype]

    @property
    def trade_start(self) -> int:
        lent = 0 if self.shuffles else len(self.schedule.lent) * self.threads
        return self.ring_bytes + lent * max(ITEMSIZE[self.dtype], 4)

    def blocks(self, one: Pass, planes: int) -> int:
        return math.prod(
            [*map(cdiv, one.out_sizes, (planes, *self.shape)), *[axis.size for axis in one.outer]]
        )
