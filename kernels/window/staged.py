"""Launches the window sums that pass their tiles through shared memory, and says which configs suit them."""

import functools
from collections import Counter
from typing import Any

import torch

from warptune.kernels.axis import staging
from warptune.kernels.axis.lines import Lines, fold
from warptune.kernels.axis.rules import is_aligned
from warptune.kernels.axis.staging import Tile
from warptune.kernels.core.integers import cdiv, next_power_of_2
from warptune.kernels.cuda import read_sources
from warptune.kernels.cuda.kernel import CudaKernel
from warptune.kernels.cuda.limits import most_shared_bytes

_WINDOW = CudaKernel("window_staged", read_sources(__package__, staging.SOURCE, "staged.cu"))
KNOBS = {
    "run": (3, 5, 6, 7, 10, 11, 14, 15, 21, 22, 30, 31, 42),
    "kilobytes": (4, 8, 16, 32, 64),
    "cols": (32, 64, 128, 256),
    "num_warps": (2, 4, 8, 16),
}


def staged(
    problem: Any, x: torch.Tensor, out: torch.Tensor, *, run: int, kilobytes: int, cols: int, num_warps: int
) -> None:
    lines = fold(problem.shape, problem.dim, (out.stride(), x.stride()))
    tile = _tile(problem, lines, run, kilobytes, cols, num_warps)
    arguments, shared = tile.arguments((out, x), (0, 2 * problem.radius))
    _WINDOW[(tile.groups * tile.pieces,)](
        *arguments, problem.radius, tile.pieces, shared,
        num_warps=num_warps, shared=shared + _totals_bytes(problem, tile, run), THREADS=32 * num_warps,
        RUN=run, T=problem.dtype, **tile.macros(2),
    )  # fmt: skip


def _tile(problem: Any, lines: Lines, run: int, kilobytes: int, cols: int, num_warps: int) -> Tile:
    """Of about that many bytes of results, with as many runs for each thread."""
    threads = 32 * num_warps
    runs = max(round(1024 * kilobytes / (problem.itemsize * run * threads)), 1) * threads
    whole_lines = runs // cdiv(lines.n, run)
    if whole_lines >= min(lines.cols, cols):
        return Tile.of(lines, lines.n, whole_lines, 2, problem.itemsize)
    width = Tile.of(lines, 1, min(lines.cols, cols, runs), 2, problem.itemsize).cols
    pieces = cdiv(lines.n, runs // width * run)
    return Tile(lines, 1, cdiv(lines.n, pieces * run) * run, width)


def _totals_bytes(problem: Any, tile: Tile, run: int) -> int:
    whole = problem.width // run - 1
    return (
        bool(whole) * tile.rows * tile.cols * (cdiv(tile.positions, run) + whole) * max(problem.itemsize, 4)
    )


def takes_problem(problem: Any, knobs: Any) -> bool:
    return problem.radius > 0 and not problem.deterministic and staging.is_contiguous(problem.lines)


def run_suits_window(problem: Any, knobs: Any) -> bool:
    """A window has at most 64 runs, none far shorter than it could be. Only halves have even ones."""
    run = knobs["run"]
    if run % 2 == 0 and problem.itemsize > 2:
        return False
    return run <= problem.width <= 64 * run and 3 * run >= min(problem.width, problem.lines.n, 31)


def tile_suits_lines(problem: Any, knobs: Any) -> bool:
    """Its halo is no larger than itself, and it fits in shared memory twice."""
    lines = problem.lines
    if knobs["cols"] > max(next_power_of_2(lines.cols), 32):
        return False
    if 1024 * knobs["kilobytes"] < 24 * knobs["num_warps"] * knobs["run"] * problem.itemsize:
        return False
    tile = _tile(problem, lines, **knobs)
    shared = (
        tile.buffer(0, problem.itemsize).bytes + tile.buffer(1, problem.itemsize, 2 * problem.radius).bytes
    )
    fits = shared + _totals_bytes(problem, tile, knobs["run"]) <= most_shared_bytes() // 2
    return fits and (tile.pieces == 1 or tile.positions >= 2 * problem.radius)


@functools.cache
def _conflicts(run: int, cols: int, itemsize: int) -> int:
    """The most words that a warp reads from one bank of shared memory."""
    word = max(itemsize, 4)
    words = {(lane // cols * run * cols + lane % cols) * itemsize // word for lane in range(128 // word)}
    return max(Counter(at % (128 // word) for at in words).values())


def start(problem: Any) -> dict[str, int]:
    """The run that takes the fewest reads for a line. Down few columns, bank conflicts add to them.

    Where rows of columns split cache lines, a tile has them whole, or else 512 bytes of each.
    """
    lines, width, size = problem.lines, problem.width, problem.itemsize
    few, halves = lines.cols <= 4, lines.cols == 1 and size == 2

    def reads(run: int) -> int:
        each = 3 * run + 20 + width % run + (width >= 2 * run) * (run + width // run)
        return cdiv(lines.n, run) * each * (max(_conflicts(run, lines.cols, size), 2) if few else 2)

    longest = 15 if halves and lines.n < 3 * width else 31 if few and (lines.cols > 1 or halves) else 21
    runs = [run for run in KNOBS["run"] if run <= min(width, longest) and (run % 2 or halves)]
    whole_rows = lines.cols <= 256 and lines.cols * size % 128 > 0
    row_bytes = 128 if is_aligned(problem) else 512
    cols = max(min(next_power_of_2(lines.cols), 256 if whole_rows else row_bytes // size), 32)
    if whole_rows and lines.cols * size > 320:
        kilobytes, warps = 32, 8 if lines.n > 256 else 4
    elif lines.cols == 1 and size >= 4 and width > 256:
        kilobytes, warps = 4 * size, 8
    else:
        kilobytes, warps = 8 if halves and lines.n >= 2**14 else 16, 4
    return {"run": min(runs or [3], key=reads), "kilobytes": kilobytes, "cols": cols, "num_warps": warps}
