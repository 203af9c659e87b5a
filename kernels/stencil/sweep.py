"""Launches the stencil kernels. A pattern of weights is compiled in, and their values are an argument."""

import functools
import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from warptune.kernels.core.dtypes import working_dtype
from warptune.kernels.core.integers import cdiv
from warptune.kernels.cuda import read_sources
from warptune.kernels.cuda.kernel import CudaKernel
from warptune.kernels.stencil.problem import pattern
from warptune.kernels.tensors import Shape, axis_order

_MARCH = CudaKernel("stencil_march", read_sources(__package__, "field.cu", "march.cu"))
_LOADS = CudaKernel("stencil_loads", read_sources(__package__, "field.cu", "loads.cu"))
_FINISH = CudaKernel("stencil_finish", read_sources(__package__, "finish.cu"))


@dataclass(frozen=True)
class Grid:
    """A problem on the axes z, y and x, from the outermost in memory.

    Two axes are z and x, to march on, unless rows are too short to fill a block.
    `extent` is of the box round the taps and the centre.
    """

    sizes: Shape
    strides: Shape
    out_sizes: Shape
    out_strides: Shape
    taps: tuple[Shape, ...]
    extent: Shape
    centre: Shape
    vector: int


@functools.lru_cache(maxsize=1024)
def grid_of(problem: Any, out_strides: Shape | None = None, out_offset: int = 0) -> Grid:
    """Without `out_strides` nothing is stored. `vector` is the most elements that can move as one."""
    order = sorted(axis_order(problem.steps), key=lambda axis: problem.shape[axis] > 1)
    narrow = problem.shape[order[-1]] <= 32
    places = {1: (None, None, 0), 2: (None, 0, 1) if narrow else (0, None, 1), 3: (0, 1, 2)}[len(order)]
    axes = tuple([None if place is None else order[place] for place in places])
    spread = functools.partial(_spread, axes)

    def steps(shape: Shape, strides: Shape) -> Shape:
        z, y, x = spread([step * (n > 1) for n, step in zip(shape, strides, strict=True)], 0)
        return z, y, x if shape[order[-1]] > 1 else 1

    sizes, out_sizes, centre = spread(problem.shape, 1), spread(problem.interior, 1), spread(problem.halo, 0)
    strides = steps(problem.shape, problem.steps)
    written = (0, 0, 1) if out_strides is None else steps(problem.interior, out_strides)
    taps, extent = _taps(axes, centre, problem.footprint, problem.taps)
    starts = (problem.offset, out_offset, sizes[2], out_sizes[2], *strides[:2], *written[:2])
    vector = math.gcd(16 // problem.itemsize, *starts) if strides[2] == written[2] == 1 else 1
    return Grid(sizes, strides, out_sizes, written, taps, extent, centre, vector)


def _spread(axes: tuple[int | None, ...], values: Any, filler: int) -> Shape:
    return tuple([filler if axis is None else values[axis] for axis in axes])


@functools.lru_cache(maxsize=256)
def _taps(
    axes: tuple[int | None, ...], centre: Shape, footprint: Shape, name: str
) -> tuple[tuple[Shape, ...], Shape]:
    offsets = pattern(footprint, name).offsets
    taps = tuple(tuple(map(sum, zip(_spread(axes, tap, 0), centre, strict=True))) for tap in offsets)
    return taps, tuple(max(axis) - min(axis) + 1 for axis in zip(centre, *taps, strict=True))


@dataclass(frozen=True)
class Tile:
    """A block is `lanes` threads wide. Each has `rows` rows of `cols` vectors."""

    vector: int
    cols: int
    rows: int
    lanes: int
    threads: int

    @classmethod
    def of(cls, grid: Grid, width: int, rows: int, lanes: int, num_warps: int) -> "Tile":
        vector = min(grid.vector, width)
        return cls(vector, width // vector, rows, lanes, 32 * num_warps)

    @property
    def shape(self) -> tuple[int, int]:
        return self.threads // self.lanes * self.rows, self.lanes * self.cols * self.vector

    def blocks(self, grid: Grid, planes: int) -> int:
        return math.prod(map(cdiv, grid.out_sizes, (planes, *self.shape)))

    def staged_vectors(self, grid: Grid) -> int:
        """In one plane of the tile with its halo."""
        reach = [tap[2] for tap in (grid.centre, *grid.taps)]
        beside = cdiv(max(reach), self.vector) - min(reach) // self.vector
        return (self.shape[0] + grid.extent[1] - 1) * (self.lanes * self.cols + beside)


def loads(
    problem: Any, x: torch.Tensor, weights: Any, out: torch.Tensor, *, each: int, num_warps: int
) -> None:
    """A load for every weight."""
    grid = _grid(problem, out)
    blocks = cdiv(math.prod(grid.out_sizes), 32 * num_warps * each)
    _run(_LOADS, blocks, problem, grid, (x, weights, out), (), num_warps, EACH=each)


def march(
    problem: Any,
    x: torch.Tensor,
    weights: Any,
    out: torch.Tensor,
    *,
    planes: int,
    shuffle: bool = False,
    batch: int = 1,
    stages: int = 0,
    **shape: int,
) -> None:
    """Carries planes in registers. Neighbours come through the cache, or with `stages` shared memory."""
    grid = _grid(problem, out)
    tile = Tile.of(grid, **shape)
    _run(
        _MARCH, tile.blocks(grid, planes), problem, grid, (x, weights, out), (planes,), shape["num_warps"],
        shared=stages * tile.staged_vectors(grid) * tile.vector * problem.itemsize,
        VEC=tile.vector, COLS=tile.cols, ROWS=tile.rows, TX=tile.lanes,
        SHUFFLE=shuffle, BATCH=batch, STAGES=stages,
    )  # fmt: skip


def _grid(problem: Any, out: torch.Tensor) -> Grid:
    if problem.fused:
        return grid_of(problem)
    return grid_of(problem, out.stride(), out.data_ptr() % 16 // problem.itemsize)


def _run(
    kernel: CudaKernel,
    blocks: int,
    problem: Any,
    grid: Grid,
    operands: tuple[Any, ...],
    more: Shape,
    num_warps: int,
    **options: Any,
) -> None:
    x, weights, out = operands
    target = out
    if weights.live:
        dtype, strides = weights.live
        places = (
            np.array(problem.offsets, int).reshape(-1, len(strides)) + np.array(problem.footprint) // 2
        ) @ strides
        options |= {"LIVE": dtype, "PLACES": "".join(f"{place}," for place in places)}
    if problem.fused:
        target = torch.empty(3 * blocks, dtype=getattr(torch, working_dtype(problem.dtype)), device=x.device)
    # Threads work out the offsets of positions up to a tile and a halo past the edge, without using them.
    padded = [
        n + extent + margin
        for n, extent, margin in zip(grid.sizes, grid.extent, (8, 1024, 16384), strict=True)
    ]
    reach = max(sum(map(int.__mul__, padded, steps)) for steps in (grid.strides, grid.out_strides))
    kernel[(blocks,)](
        x, *grid.sizes, *grid.strides, target, *grid.out_sizes, *grid.out_strides, weights, *more,
        num_warps=num_warps, THREADS=32 * num_warps, T=problem.dtype, DOTS=problem.fused,
        Index="Long" if max(reach, problem.numel + 2**16) >= 2**31 else "int",
        TAPS=_listed(grid.taps), COUNT=len(grid.taps), CENTRE=_listed((grid.centre,))[:-1],
        PERIODIC=problem.boundary == "periodic", UNIT=grid.strides[2] == grid.out_strides[2] == 1, **options,
    )  # fmt: skip
    if problem.fused:
        warps = min(cdiv(blocks, 128), 32)
        _FINISH[(3,)](target, blocks, out, out.stride(0), num_warps=warps, T=problem.dtype)


@functools.lru_cache(maxsize=256)
def _listed(taps: tuple[Shape, ...]) -> str:
    return "".join("{%d,%d,%d}," % tap for tap in taps)  # noqa: UP031
