"""Launches the scans that pass their tiles through shared memory, and says which configs suit them."""

from typing import Any

import torch

from warptune.kernels.axis import staging
from warptune.kernels.axis.lines import VECTOR_BYTES, Lines, alignment, fold
from warptune.kernels.axis.rules import is_aligned
from warptune.kernels.axis.staging import Tile
from warptune.kernels.core.dtypes import FLOATS, dtype_name
from warptune.kernels.core.integers import cdiv, next_power_of_2
from warptune.kernels.cuda import read_sources
from warptune.kernels.cuda.kernel import CudaKernel
from warptune.kernels.cuda.limits import most_shared_bytes
from warptune.kernels.scan.columns import moves_in_pairs
from warptune.kernels.scan.states import itemsizes, new_status, slots_are_few, state_macros, states_take

_SCAN = CudaKernel(
    "scan_staged",
    read_sources(__package__, staging.OPERATORS, staging.SOURCE, "states.cu", "logarithms.cu", "staged.cu"),
)
# Runs of an odd number of words start in different banks.
KNOBS = {"run": (3, 5, 7, 11, 15, 21, 33), "num_warps": (2, 4, 8, 16), "rounds": (1, 2, 4, 8, 16)}
LOOK_BACK_KNOBS = {"run": (*KNOBS["run"], 43, 66, 130), "num_warps": KNOBS["num_warps"]}


def staged(problem: Any, *tensors: torch.Tensor, run: int, num_warps: int, rounds: int = 0) -> None:
    """A block scans `rounds` sets of whole lines.

    With none, it scans one piece of its lines and looks back.
    """
    *ins, out = tensors
    lines = fold(problem.shape, problem.dim, tuple([x.stride() for x in (out, *ins)]))
    tile, depths = _tile(problem, lines, run, num_warps, rounds)
    arguments = [*tile.arguments((out, *ins))[0], depths]
    in_place = _lie_alike(problem, lines) and not (out.data_ptr() | ins[-1].data_ptr()) % VECTOR_BYTES
    shared = _shared_bytes(problem, tile, in_place)
    blocks = tile.groups * tile.pieces
    if not rounds:
        arguments += [tile.groups, new_status(problem, blocks * tile.cols, out.device)]
    _SCAN[(blocks,)](
        *arguments, num_warps=num_warps, shared=shared, THREADS=32 * num_warps, RUN=run, LOOK_BACK=not rounds,
        REVERSE=problem.reverse, EXCLUSIVE=problem.exclusive, GATES=problem.op == "recurrence",
        PADDED=tile.pieces > 1 and not problem.reverse, IN_PLACE=in_place, SEGMENTS=False,
        Out=dtype_name(out.dtype), Gate=dtype_name(ins[0].dtype), X=problem.dtype,
        **state_macros(problem), **tile.macros(len(tensors)),
    )  # fmt: skip


def _lie_alike(problem: Any, lines: Lines) -> bool:
    """If so, each result can take its input's place in shared memory."""
    return itemsizes(problem)[0] == problem.itemsize and lines.strides[0] == lines.strides[-1]


def _shared_bytes(problem: Any, tile: Tile, in_place: bool) -> int:
    return tile.shared_bytes(itemsizes(problem)[: -1 if in_place else None])


def _tile(problem: Any, lines: Lines, run: int, num_warps: int, rounds: int = 0) -> tuple[Tile, int]:
    """With the threads that share each of its lines."""
    threads, operands = 32 * num_warps, len(lines.strides)
    if rounds:
        depths = cdiv(lines.n, run)
        return Tile.of(lines, lines.n, threads // depths * rounds, operands, problem.itemsize), depths
    cols = min(lines.cols, threads)
    return Tile(lines, 1, threads // cols * run, cols), threads // cols


def steps(problem: Any, knobs: Any) -> int:
    """How often a line's running value is extended, by as many pieces as threads share it."""
    tile, depths = _tile(problem, problem.lines, **knobs)
    return cdiv(tile.pieces, depths)


def takes_problem(problem: Any, knobs: Any) -> bool:
    plain = not (problem.segmented or problem.initial)
    return plain and states_take(problem) and staging.is_contiguous(_lines(problem))


def _lines(problem: Any) -> Lines:
    gates = getattr(problem, "gate_strides", None)
    return (
        fold(problem.shape, problem.dim, (problem._result[0], gates, problem.steps))
        if gates
        else problem.lines
    )


def lines_fit_tile(problem: Any, knobs: Any) -> bool:
    """Whole lines, with no run much longer than they are."""
    n, run = problem.lines.n, knobs["run"]
    return n <= 32 * knobs["num_warps"] * run and run <= max(2 * n - 1, 3)


def tile_is_used(problem: Any, knobs: Any) -> bool:
    """It has columns at least a sector at a time, and lines for over half of its rounds."""
    tile, depths = _tile(problem, _lines(problem), **knobs)
    wide = tile.cols == problem.lines.cols or tile.cols * problem.itemsize >= staging.SECTOR_BYTES
    room = 32 * knobs["num_warps"] // depths * knobs["rounds"]
    return wide and (knobs["rounds"] == 1 or 2 * tile.rows * tile.cols > room)


def pieces_are_long(problem: Any, knobs: Any) -> bool:
    """Eight threads or more share a line, which has several pieces and few slots."""
    tile, depths = _tile(problem, problem.lines, **knobs)
    return depths >= 8 and tile.pieces > 1 and slots_are_few(problem, problem.lines.count * tile.pieces)


def tile_fits(problem: Any, knobs: Any) -> bool:
    """In registers, and twice in shared memory."""
    held = knobs["run"] if "rounds" in knobs else min(knobs["run"], 11)
    lines = _lines(problem)
    in_place = _lie_alike(problem, lines) and problem.offset == 0
    shared = _shared_bytes(problem, _tile(problem, lines, **knobs)[0], in_place)
    words = held * cdiv(problem.register_bytes, 4)
    return (words + 40) * knobs["num_warps"] <= 1024 + 512 and shared <= most_shared_bytes() // 2 - 4096


def prefer(problem: Any) -> str | None:
    """For costly operators along rows or down a few columns, and lines that others cannot vectorise."""
    lines, size = problem.lines, problem.itemsize
    if problem.backward or not takes_problem(problem, {}):
        return None
    if problem.op == "logsumexp" and lines.cols == 1:
        return "staged" if lines.n <= 2**13 else "staged_lookback"
    if problem.op == "logsumexp" and lines.n > 2**13 and lines.cols * size < 64:
        return "staged_lookback"
    if problem.op in ("min", "max") and problem.dtype == "float64" and lines.cols == 1:
        return "staged" if lines.n <= 2**12 else "staged_lookback"
    if problem.operands == 1 and (name := _for_unaligned(problem)):
        return name
    unaligned = lines.cols > 1 and alignment(lines, size, 2) * size < 4
    return "staged" if lines.n <= 16 and (unaligned or lines.cols * size < 4) else None


def _for_few_columns(problem: Any) -> str | None:
    """A Triton tile fills only with a power of two of them. Even counts from ten go to `columns_lookback`."""
    lines, size = problem.lines, max(itemsizes(problem))
    if lines.cols in (2, 4, 8) or problem.numel < 2**19:
        return None
    slab = lines.n * lines.cols * size
    if lines.rows >= 2**10 and slab <= (2**15 if size >= 4 and lines.cols % 2 else 2**13):
        return "staged"
    return "staged_lookback" if slab > 2**15 and not moves_in_pairs(problem) else None


def _for_unaligned(problem: Any) -> str | None:
    lines, size = problem.lines, problem.itemsize
    if lines.cols > 1:
        few = lines.cols * max(itemsizes(problem)) < (128 if size == 4 and lines.rows >= 2**10 else 64)
        return _for_few_columns(problem) if few and lines.cols not in (16, 32) else None
    if lines.rows == 1 or is_aligned(problem) or problem.numel < 2**22:
        return None
    if lines.n * size > 2**14:
        return "staged_lookback" if size == 2 and problem.dtype in FLOATS and lines.n < 2**20 else None
    return "staged" if lines.n > 128 or size <= 2 else None


def start(problem: Any) -> dict[str, int]:
    """The run that wastes the fewest threads on whole lines, in a tile of about 32 kB."""
    n, size = problem.lines.n, sum(itemsizes(problem))
    runs = [run for run in KNOBS["run"] if run * size <= 2**8 + 8 and run * 512 >= n] or [KNOBS["run"][-1]]
    run = min(runs, key=lambda run: cdiv(n, run) * (run + 4))
    depths = cdiv(n, run)
    warps = min(max(next_power_of_2(cdiv(depths * min(problem.lines.cols, 16), 32)), 4), 16)
    rounds = next_power_of_2(2**15 // (max(32 * warps // depths, 1) * n * size) + 1) // 2
    return {"run": run, "num_warps": warps, "rounds": min(max(rounds, 1), 16)}


def start_look_back(problem: Any) -> dict[str, int]:
    """Runs of about 150 bytes, or more where few threads share a line."""
    lines, size = problem.lines, max(itemsizes(problem)) * problem.operands
    few_threads = {1: lines.cols > 1, 2: lines.cols > 8 and lines.rows == 1, 4: lines.cols > 4}.get(
        size, False
    )
    usual, longer = (66, 130) if size <= 2 else (43, 66) if size == 4 else (33, 33)
    return {"run": longer if few_threads else usual, "num_warps": 4 if lines.cols == 1 else 8}
