"""Launches the scan in which each thread has whole columns, and says which configs suit it."""

from typing import Any

import torch

from warptune.kernels.axis import staging
from warptune.kernels.axis.lines import VECTOR_BYTES, Lines, alignment, fold
from warptune.kernels.core.dtypes import dtype_name
from warptune.kernels.core.integers import cdiv
from warptune.kernels.cuda import read_sources
from warptune.kernels.cuda.kernel import CudaKernel
from warptune.kernels.scan import columns
from warptune.kernels.scan.rounding import keeps_small_terms
from warptune.kernels.scan.states import itemsizes, state_macros

_SCAN = CudaKernel(
    "scan_whole_columns",
    read_sources(__package__, staging.OPERATORS, staging.SOURCE, staging.ELEMENTS, "whole_columns.cu"),
)
KNOBS = {"vector": (1, 2, 4, 8), "run": (2, 4, 8, 16), "num_warps": (2, 4, 8, 16, 32)}
FEWEST_THREADS = 2**14


def whole_columns(
    problem: Any, x: torch.Tensor, out: torch.Tensor, *, vector: int, run: int, num_warps: int
) -> None:
    lines = fold(problem.shape, problem.dim, (out.stride(), x.stride()))
    vector = min(vector, _widest(problem, lines, (out.data_ptr() | x.data_ptr()) % VECTOR_BYTES))
    views = [(tensor, *strides) for tensor, strides in zip((out, x), lines.strides, strict=True)]
    # The kernel numbers the outermost axis last, and needs no size for it.
    arguments = [item for view in views for item in (*view[:3], view[-1], *view[3:-1])]
    _SCAN[(cdiv(lines.count, 32 * num_warps * vector),)](
        lines.n, lines.count, lines.cols, *lines.outer[:-1], *arguments,
        num_warps=num_warps, THREADS=32 * num_warps, VECTOR=vector, RUN=run, STEP_PITCH=0,
        REVERSE=problem.reverse, EXCLUSIVE=problem.exclusive, X=problem.dtype, Out=dtype_name(out.dtype),
        Count="unsigned" if lines.count < 2**31 else "Long",
        **state_macros(problem), **staging.outer_macro(len(lines.outer) - 1),
    )  # fmt: skip


def steps(problem: Any, knobs: Any) -> int:
    """How often a line's running value is extended."""
    return int(problem.lines.n)


def columns_are_many(problem: Any, knobs: Any) -> bool:
    """A row of them fills two sectors, and a large input has threads enough for the device."""
    lines = problem.lines
    if problem.segmented or not columns.takes_problem(problem, knobs):
        return False
    threads = lines.count // knobs["vector"]
    busy = threads >= max(FEWEST_THREADS, 100 * 32 * knobs["num_warps"]) or problem.numel <= 2**16
    return busy and lines.cols * max(itemsizes(problem)) >= 2 * staging.SECTOR_BYTES


def rows_move_as_vectors(problem: Any, knobs: Any) -> bool:
    """Two runs of them fit in registers."""
    vector = knobs["vector"]
    held = 2 * knobs["run"] * cdiv(vector * problem.itemsize, 4)
    return vector <= _widest(problem, problem.lines, problem.offset) and held <= min(
        64, 1024 // knobs["num_warps"]
    )


def _widest(problem: Any, lines: Lines, offset: int) -> int:
    """The most columns that move as one."""
    return 1 if offset or not staging.is_contiguous(lines) else alignment(lines, max(itemsizes(problem)), 2)


def suits(problem: Any) -> bool:
    """Where threads that move vectors fill the device, lines are very short, or the operator is costly."""
    lines, vector = problem.lines, start(problem)["vector"]
    if problem.numel <= 2**16 or not columns_are_many(problem, {"vector": vector, "num_warps": 2}):
        return False
    if problem.op == "logsumexp":
        if not keeps_small_terms(steps, problem, {}):
            return False
        if problem.itemsize == 2 and vector == 1:
            return lines.count >= 2**15
        whole_sectors = problem.itemsize == 4 and lines.cols % 8 == 0
        return problem.itemsize == 8 or lines.count >= (2**16 if whole_sectors else 2**18)
    wide = vector * problem.itemsize >= 8 and lines.cols * problem.itemsize >= 1024
    return lines.count >= 3 * 2**15 * vector and (wide or lines.n <= 4)


def start(problem: Any) -> dict[str, int]:
    """Eight bytes a load or more. Unaligned rows get large blocks, whose warps then share most sectors."""
    lines, size = problem.lines, problem.itemsize
    if problem.op == "logsumexp" and size == 8:
        return {"vector": 1, "run": 2, "num_warps": 4}
    widest = _widest(problem, lines, problem.offset)
    vector = min(widest, (16 if lines.count >= 2**21 and size >= 4 else 8) // size)
    run = 4 if lines.n <= 32 else 8 if vector * size >= 8 and lines.count >= 2**17 else 16
    large_blocks = widest == 1 and lines.count >= (2**16 if size == 2 else 2**18)
    return {"vector": vector, "run": run, "num_warps": 16 if large_blocks else 4}
