"""Launches generated kernels: one for each pass, and one that finishes any totals."""

import functools
from typing import Any

import torch

from warptune.kernels.core.dtypes import working_dtype
from warptune.kernels.core.integers import cdiv
from warptune.kernels.cuda import read_sources
from warptune.kernels.cuda.kernel import CudaKernel
from warptune.kernels.formula.passes import Pass, passes
from warptune.kernels.formula.schedule import schedule
from warptune.kernels.formula.source import Form, Operand, Writer, total_rows
from warptune.kernels.formula.tiles import Tile

_PARTS = ("../stencil/boundaries.cu", "formula.cu")
_HEAD = read_sources(__package__, *_PARTS)
_TOTALS = CudaKernel("formula_totals", read_sources(__package__, *_PARTS, "totals.cu"))


@functools.lru_cache(maxsize=256)
def _kernel(form: Form) -> CudaKernel:
    """The graph says which products are fused into sums."""
    return CudaKernel("formula", f'{_HEAD}#line 1 "generated"\n{Writer(form).text()}', options=["--fmad=false"])


def tile_of(one: Pass, knobs: Any, limit: int = 2**30) -> Tile | None:
    """None if a thread would have more than `limit` operations."""
    marches = "share" in knobs
    patch = (knobs.get("batch", 1), knobs["rows"], knobs["width"])
    if (plan := schedule(one.formula, patch, marches, knobs.get("share", False), limit)) is None:
        return None
    threads = 32 * knobs["num_warps"]
    return Tile(plan, knobs["lanes"], threads, marches, knobs.get("stages", 0), one.dtype, one.origin)


def launch(problem: Any, *arguments: Any, fuse: int, **knobs: Any) -> None:
    for one, operands, numbers, totals in passes(problem, arguments, fuse, marches=True):
        tile = tile_of(one, knobs)
        assert tile is not None
        axes, (batch, _, width) = (*one.outer, *one.axes), tile.schedule.patch
        strides = list(zip(*[axis.strides for axis in axes], strict=True))
        described = tuple(
            Operand(strides.index(own), own[-1] if own[-1] <= 1 else None, vector)
            for own, vector in zip(strides, one.vectors, strict=True)
        )
        whole = one.out_sizes[2] % width == 0
        form = Form(tile, one.boundaries, described, len(one.outer), len(numbers.values), whole, _unroll(tile))
        planes = _planes(one, tile, knobs["planes"]) if tile.marches else batch
        blocks, rows = tile.blocks(one, planes), total_rows(form)
        wide = getattr(torch, working_dtype(one.dtype))
        partial = torch.empty(len(rows) * blocks, dtype=wide, device=operands[0].device) if rows else None
        # Threads work out the offsets of positions up to a tile and a reach past the edge, without using them.
        margins = (0,) * len(one.outer) + (1024, 4096, 8192)
        padded = [n + more for n, more in zip((*[a.size for a in one.outer], *one.sizes), margins, strict=True)]
        padded[-3] = one.sizes[0] + tile.schedule.warm_up + sum(side[0] for side in one.formula.reach) + 16
        far = max(2 * max(padded), *[sum(map(int.__mul__, padded, own)) for own in strides]) >= 2**31
        _kernel(form)[(blocks,)](
            *operands, partial, *one.sizes, *one.out_sizes, planes, *[axis.size for axis in one.outer],
            *[step for like in sorted({x.like for x in described}) for step in strides[like]], numbers,
            num_warps=tile.threads // 32, shared=tile.shared_bytes,
            THREADS=tile.threads, T=one.dtype, Index="Long" if far else "int",
        )  # fmt: skip
        if rows:
            _TOTALS[(len(rows),)](
                partial, blocks, (tuple(totals[at] for _, at, _ in rows),), num_warps=16,
                THREADS=512, T=one.dtype, Index="int", COUNT=len(rows), KINDS=",".join(row[0] for row in rows),
                PLACES=",".join(str(place and totals[at].stride(0)) for _, at, place in rows),
            )  # fmt: skip


def _planes(one: Pass, tile: Tile, planes: int) -> int:
    """About so many, in even shares that end with a whole batch."""
    batch, warm_up = tile.schedule.patch[0], tile.schedule.warm_up
    even = cdiv(one.out_sizes[0], cdiv(one.out_sizes[0], planes))
    return cdiv(even + warm_up, batch) * batch - warm_up


def _unroll(tile: Tile) -> int:
    """Unrolled, a march renames its carried values instead of moving them."""
    plan = tile.schedule
    if not tile.stages or 8 * plan.kept < plan.operations:
        return 1
    return 3 if plan.operations <= 600 else 1
