"""Launches the window sums in CUDA C++, whose cost does not grow with the radius."""

import math
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import torch

from warptune.kernels.axis.lines import fold
from warptune.kernels.core.dtypes import working_dtype
from warptune.kernels.core.integers import cdiv
from warptune.kernels.cuda import read_sources
from warptune.kernels.cuda.kernel import CudaKernel
from warptune.kernels.window.tiled import segments

_RING = CudaKernel("window_ring", read_sources(__package__, "runs.cu", "ring.cu"))
_TOTALS = CudaKernel("window_totals", read_sources(__package__, "runs.cu", "levels.cu"))
_ENDS = CudaKernel("window_ends", _TOTALS.source)


@dataclass(frozen=True)
class Ring:
    """Shared memory in elements. Pitches are padded so that a warp's lines start in different banks."""

    step: int
    slots: int
    pitch: int
    sum_pitch: int
    size: int

    @classmethod
    def of(cls, radius: int, across: bool, run: int, lines: int, num_warps: int) -> "Ring":
        groups = 32 * num_warps // lines
        slots = groups + cdiv(2 * radius, run)
        in_warp = max(32 // lines, 1) if across else min(groups, 32)
        pitch, sum_pitch = (n + (in_warp - n) % (2 * in_warp) for n in ((slots + 2) * run, slots))
        size = lines * (pitch + 2 * sum_pitch + (0 if across else groups * run))
        return cls(groups * run, slots, pitch, sum_pitch, size)


def ring(
    problem: Any, x: torch.Tensor, out: torch.Tensor, *, run: int, lines: int, steps: int, num_warps: int
) -> None:
    """A block's chunk of a line is `steps` times as long as what it reads before its first result."""
    radius = problem.radius
    layout = Ring.of(radius, problem.lines.cols > 1, run, lines, num_warps)
    chunk = min(steps * cdiv(2 * radius, layout.step), cdiv(problem.lines.n, layout.step)) * layout.step
    grid, arguments, macros = _prepare(problem, x, out, chunk, run, lines, num_warps)
    whole = 2 * radius // run - 1
    radix = math.isqrt(whole) if whole > 11 else 1
    _RING[grid](
        *arguments, radius, radix, layout.slots, layout.pitch, layout.sum_pitch,
        shared=layout.size * max(problem.itemsize, 4), **macros,
    )  # fmt: skip


def levels(problem: Any, x: torch.Tensor, out: torch.Tensor, *, run: int, lines: int, num_warps: int) -> None:
    """Totals of steps, the window sums of those, and then the two ends of each window."""
    step = 32 * num_warps // lines * run
    grid, arguments, macros = _prepare(problem, x, out, step, run, lines, num_warps)
    shape, dtype = (
        (problem.lines.count, cdiv(problem.lines.n, step)),
        getattr(torch, working_dtype(problem.dtype)),
    )
    totals, heads, tails = (torch.empty(shape, dtype=dtype, device=x.device) for _ in range(3))
    _TOTALS[grid](*arguments, problem.radius % step, totals, heads, tails, **macros)
    middles = totals
    if radius := problem.radius // step - 1:
        middles = torch.empty(shape, dtype=dtype, device=x.device)
        coarse = SimpleNamespace(shape=shape, dim=1, radius=radius, itemsize=dtype.itemsize)
        segments(coarse, totals, middles, tile=1024, num_warps=4)
    _ENDS[grid](*arguments, problem.radius, middles, heads, tails, **macros)


def _prepare(
    problem: Any, x: torch.Tensor, out: torch.Tensor, chunk: int, run: int, lines: int, num_warps: int
) -> tuple[tuple[int], tuple[Any, ...], dict[str, Any]]:
    folded = fold(problem.shape, problem.dim, (out.stride(), x.stride()))
    (out_step, *out_strides), (in_step, *in_strides) = folded.strides
    axes = [
        axis
        for axis in zip((folded.cols, *folded.outer), in_strides, out_strides, strict=True)
        if axis[0] > 1
    ]
    macros = {
        "num_warps": num_warps,
        "THREADS": 32 * num_warps,
        "T": problem.dtype,
        "RUN": run,
        "LINES": lines,
        "ACROSS": problem.lines.cols > 1,
        "UNIT": in_step == out_step == 1,
        "Index": "Long" if max(folded.n, folded.count, in_step, out_step) >= 2**29 else "int",
        "OUTER(F)": " ".join(f"F({axis})" for axis in range(len(axes))),
    }
    arguments = (
        x,
        out,
        folded.n,
        in_step,
        out_step,
        folded.count,
        chunk,
        *[n for axis in axes for n in axis],
    )
    return (cdiv(folded.count, lines) * cdiv(folded.n, chunk),), arguments, macros
