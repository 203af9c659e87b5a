"""Two ways to sum a window. Neither subtracts, so a NaN or a huge value stays in the windows that hold it."""

import functools
from dataclasses import replace
from typing import Any

import torch
import triton
import triton.language as tl

from warptune.kernels.axis import tiles
from warptune.kernels.axis.lines import Lines, Plan, fold, plan
from warptune.kernels.core.integers import cdiv, next_power_of_2


@triton.jit
def _read(line: tl.tensor, stride: tl.tensor, pos: tl.tensor, n: tl.tensor, wanted: tl.tensor) -> tl.tensor:
    x = tl.load(line + pos * stride, wanted & (pos >= 0) & (pos < n), 0.0)
    return x if x.dtype == tl.float64 else x.to(tl.float32)


@triton.jit
def _line(view: tl.tuple, line: tl.tensor, sizes: tl.tuple, T: tl.constexpr) -> tl.tensor:
    return view[0] + tiles.row_offset(line // sizes[2], view, sizes, T) + line % sizes[2] * view[2]


@triton.jit(do_not_specialize=["count", "radius"])
def _window_shifts(
    x: tl.tuple, out: tl.tuple, sizes: tl.tuple, count: tl.tensor, radius: tl.tensor, T: tl.constexpr
) -> None:
    program = tiles.as_index(tl.program_id(0), T)
    place = tiles.locate(program // count, out, sizes, T)
    start = program % count * T.BLOCK
    pos = (start + tl.arange(0, T.BLOCK))[None, :, None]
    line = x[0] + tiles.row_offset(place[0], x, sizes, T) + place[1] * x[2]
    total = _read(line, x[1], pos, sizes[0], place[2])
    for shift in tl.range(1, radius + 1, num_stages=T.STAGES):
        total += _read(line, x[1], pos - shift, sizes[0], place[2])
        total += _read(line, x[1], pos + shift, sizes[0], place[2])
    tiles.store_tile(out, total, place, start, sizes, T)


@triton.jit(do_not_specialize=["count"])
def _window_segments(
    x: tl.tuple,
    out: tl.tuple,
    sizes: tl.tuple,
    count: tl.tensor,
    radius: tl.tensor,
    SEGMENTS: tl.constexpr,
    LENGTH: tl.constexpr,
    T: tl.constexpr,
) -> None:
    program = tiles.as_index(tl.program_id(0), T)
    line, within = program // count, tl.arange(0, LENGTH)[None, :]
    pos = (program % count * SEGMENTS + tl.arange(0, SEGMENTS))[:, None] * LENGTH + within
    radius = tiles.as_index(radius, T)
    source, always = _line(x, line, sizes, T), within >= 0
    total = tl.cumsum(_read(source, x[1], pos - radius, sizes[0], always), 1, reverse=True)
    total += tl.cumsum(_read(source, x[1], pos + radius, sizes[0], always), 1)
    for skip in range(LENGTH, 2 * radius, LENGTH):
        middle = _read(source, x[1], pos - radius + skip, sizes[0], skip + within < 2 * radius)
        total += tl.sum(middle, 1, keep_dims=True)
    tl.store(_line(out, line, sizes, T) + pos * out[1], total, pos < sizes[0])


@functools.lru_cache(maxsize=1024)
def _plan(lines: Lines, itemsize: int, tile: int, cols: int, stages: int = 1) -> Plan:
    """Tiles start at position 0, and a position plus the radius can be twice the length."""
    work = plan(lines, itemsize, 2, tile, cols, stages)
    tiling = replace(work.tiling, SHIFT=1, WIDE=work.tiling.WIDE or lines.n >= 2**29)
    return replace(work, tiling=tiling, tiles=cdiv(lines.n, tiling.BLOCK))


def _prepare(problem: Any, x: torch.Tensor, out: torch.Tensor, *knobs: int) -> tuple[Lines, Plan, Any]:
    lines = fold(problem.shape, problem.dim, (out.stride(), x.stride()))
    work = _plan(lines, problem.itemsize, *knobs)
    out_view, x_view = work.views((out, x))
    return lines, work, (x_view, out_view, work.sizes)


def shifts(
    problem: Any, x: torch.Tensor, out: torch.Tensor, *, tile: int, cols: int, num_warps: int, num_stages: int
) -> None:
    """One load for each of the 2r + 1 shifts; all but the first come from the cache."""
    _, work, views = _prepare(problem, x, out, tile, cols, num_stages)
    grid = (work.groups * work.tiles,)
    _window_shifts[grid](*views, work.tiles, problem.radius, work.tiling, num_warps=num_warps)


def segments(problem: Any, x: torch.Tensor, out: torch.Tensor, *, tile: int, num_warps: int) -> None:
    """A window is a suffix of one segment, a middle that a whole segment of windows shares, and a prefix."""
    lines, work, views = _prepare(problem, x, out, tile, 1)
    length = min(1 << problem.radius.bit_length(), tile)
    together = min(tile // length, next_power_of_2(cdiv(lines.n, length)))
    count = cdiv(lines.n, together * length)
    grid = (lines.count * count,)
    _window_segments[grid](*views, count, problem.radius, together, length, work.tiling, num_warps=num_warps)
