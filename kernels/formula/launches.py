"""Launches generated kernels: one for each pass, and one that finishes any totals."""

import functools
import itertools
import math
from typing import Any

import torch

from warptune.kernels.core.dtypes import working_dtype
from warptune.kernels.core.integers import cdiv
from warptune.kernels.cuda import read_sources
from warptune.kernels.cuda.kernel import CudaKernel
from warptune.kernels.formula.hashed import HashedOnce
from warptune.kernels.formula.passes import Pass, passes
from warptune.kernels.formula.schedule import schedule
from warptune.kernels.formula.source import Form, Operand, Writer
from warptune.kernels.formula.tiles import Tile
from warptune.kernels.formula.wall_source import WallWriter
from warptune.kernels.formula.walls import Walls
from warptune.kernels.tensors import Shape

_PARTS = ("../stencil/boundaries.cu", "formula.cu")
_HEAD = read_sources(__package__, *_PARTS)
_TOTALS = CudaKernel("formula_totals", read_sources(__package__, *_PARTS, "totals.cu"))
_WALL_HEAD = read_sources(__package__, *_PARTS, "walls.cu")
WALL_THREADS = 512


@functools.lru_cache(maxsize=256)
def _kernel(form: Form) -> CudaKernel:
    return _written(_HEAD, Writer(form))


@functools.lru_cache(maxsize=256)
def _wall_kernel(
    walls: Walls, dtype: str, origin: Shape, operands: tuple[Operand, ...], outer: int, count: int, live: Any
) -> CudaKernel:
    """It is the same for all configs that fuse as many steps."""
    plan = schedule(walls.formula, (1, 1, 1), False, False)
    assert plan is not None
    tile = Tile(plan, WALL_THREADS, WALL_THREADS, False, 0, dtype, origin, False)
    form = Form(tile, walls.boundaries, operands, outer, count, live, False, 1)
    return _written(_WALL_HEAD, WallWriter(form, walls))


def _written(head: str, writer: Writer) -> CudaKernel:
    """The graph says which products are fused into sums."""
    return CudaKernel(writer.name, f'{head}#line 1 "generated"\n{writer.text()}', options=["--fmad=false"])


def tile_of(one: Pass, knobs: Any, limit: int = 2**30) -> Tile | None:
    """None if a thread would have more than `limit` operations."""
    marches = "share" in knobs
    patch = (knobs.get("batch", 1), knobs["rows"], knobs["width"])
    if (plan := schedule(one.formula, patch, marches, knobs.get("share", False), limit)) is None:
        return None
    threads = 32 * knobs["num_warps"]
    # Two stores to a sector cost less than regrouping them would.
    scattered = any(patch[2] > 2 * math.gcd(vector, patch[2]) for vector in one.vectors[one.fields :])
    trades = scattered and not any(plan.margins[1])
    return Tile(plan, knobs["lanes"], threads, marches, knobs.get("stages", 0), one.dtype, one.origin, trades)


@HashedOnce
def launch(problem: Any, *arguments: Any, fuse: int = 1, live: Any = None, **knobs: Any) -> None:
    for one, operands, numbers, totals in passes(problem, arguments, fuse, marches=True):
        tile = tile_of(one, knobs)
        assert tile is not None
        axes, (batch, _, width) = (*one.outer, *one.axes), tile.schedule.patch
        strides = list(zip(*[axis.strides for axis in axes], strict=True))
        described = tuple(
            Operand(strides.index(own), own[-1] if own[-1] <= 1 else None, vector)
            for own, vector in zip(strides, one.vectors, strict=True)
        )
        whole, count = one.out_sizes[2] % width == 0, len(numbers.values)
        form = Form(tile, one.boundaries, described, len(one.outer), count, live, whole, _unroll(tile))
        if one.walls and totals:
            form = form._replace(strips=one.walls.widths)
        planes = _planes(one, tile, knobs["planes"]) if tile.marches else batch
        blocks, sizes = tile.blocks(one, planes), (*one.sizes, *one.out_sizes)
        rest = [axis.size for axis in one.outer]
        rest += [step for like in sorted({x.like for x in described}) for step in strides[like]]
        types = {"T": one.dtype, "Index": _index_type(one, tile, strides)}
        partial = _partial_totals(one, blocks, operands[0])
        _kernel(form)[(blocks,)](
            *operands, partial, *sizes, planes, *rest, numbers,
            num_warps=tile.threads // 32, shared=tile.shared_bytes, THREADS=tile.threads, **types,
        )  # fmt: skip
        strips, ends = 0, [0]
        if walls := one.walls:
            repeats = math.prod(axis.size for axis in one.outer)
            ends = list(itertools.accumulate(repeats * n for n in walls.blocks(one.out_sizes)))
            strips = _partial_totals(one, ends[-1], operands[0])
            _wall_kernel(walls, one.dtype, one.origin, described, len(one.outer), count, live)[(ends[-1],)](
                *operands, strips, *sizes, (tuple(ends),), *rest, numbers, num_warps=WALL_THREADS // 32,
                shared=walls.shared_bytes, THREADS=WALL_THREADS, STEPS=walls.steps, **types,
            )  # fmt: skip
        if kinds := [kind.upper() for kind, _ in one.formula.totals]:
            targets = [(x, at * sum(x.stride())) for x in totals for at in range(x.numel())]
            _TOTALS[(len(kinds),)](
                partial, blocks, strips, ends[-1], (tuple(x for x, _ in targets),), num_warps=16,
                THREADS=512, T=one.dtype, Index="int", COUNT=len(kinds), KINDS=",".join(kinds),
                PLACES=",".join(str(place) for _, place in targets),
            )  # fmt: skip


def _partial_totals(one: Pass, blocks: int, like: torch.Tensor) -> Any:
    """A null pointer if there are none."""
    count, wide = len(one.formula.totals) * blocks, getattr(torch, working_dtype(one.dtype))
    return torch.empty(count, dtype=wide, device=like.device) if count else 0


def _index_type(one: Pass, tile: Tile, strides: list[tuple[int, ...]]) -> str:
    """Threads work out offsets up to a block and a reach past the edge, without using them."""
    (planes, rows, width), (before, after) = tile.schedule.patch, one.formula.reach
    block = (planes + tile.stages, tile.threads // tile.lanes * rows, tile.lanes * width + 16)
    padded = [axis.size for axis in one.outer] + [
        *map(sum, zip(one.sizes, block, before, after, strict=True))
    ]
    furthest = max(2 * max(padded), *[sum(map(int.__mul__, padded, own)) for own in strides])
    return "Long" if furthest >= 2**31 else "int"


def _planes(one: Pass, tile: Tile, planes: int) -> int:
    """About so many, in even shares that end with a whole batch."""
    batch, warm_up = tile.schedule.patch[0], tile.schedule.warm_up
    even = cdiv(one.out_sizes[0], cdiv(one.out_sizes[0], planes))
    return cdiv(even + warm_up, batch) * batch - warm_up


def _unroll(tile: Tile) -> int:
    """Unrolled, a march renames its carried values instead of moving them."""
    plan = tile.schedule
    if not tile.stages or 8 * plan.moves < plan.operations:
        return 1
    return 3 if plan.operations <= 600 else 1
