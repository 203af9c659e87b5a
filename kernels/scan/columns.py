"""Launches the scans down a strided axis that are written in CUDA C++, and says which configs suit them."""

import math
from itertools import chain
from typing import Any

import torch

from warptune.kernels.axis.lines import VECTOR_BYTES, alignment
from warptune.kernels.axis.staging import OPERATORS, SECTOR_BYTES, carried_dtype, outer_macro
from warptune.kernels.core.dtypes import ITEMSIZE, dtype_name
from warptune.kernels.core.integers import cdiv, next_power_of_2
from warptune.kernels.cuda import read_sources
from warptune.kernels.cuda.kernel import CudaKernel
from warptune.kernels.cuda.limits import PORTABLE_SHARED_BYTES
from warptune.kernels.scan.operands import plan_scan
from warptune.kernels.scan.states import itemsizes, new_status, slots_are_few, state_macros, states_take

_SCAN = CudaKernel(
    "scan_columns", read_sources(__package__, OPERATORS, "states.cu", "logarithms.cu", "columns.cu")
)
KNOBS = {
    "lanes": (8, 16, 32, 64, 128, 256, 512),
    "vector": (1, 2, 4, 8),
    "run": (4, 8, 16, 32),
    "num_warps": (2, 4, 8, 16, 32),
    "overlap": (False, True),
}


def columns(look_back: bool, problem: Any, *tensors: torch.Tensor, **knobs: int) -> None:
    lanes, vector, run, num_warps = (knobs[name] for name in ("lanes", "vector", "run", "num_warps"))
    work, io = plan_scan(problem, tensors, tile=256, cols=8)
    n, rows, cols, *outer = work.sizes
    outer.append(rows // math.prod(outer))
    gated, states = problem.op == "recurrence", len(io.outs) == 2
    one_gate = gated and io.ins[0][2] == 0
    if not all(_moves_as(vector, cols, *view) for view in (*io.outs, *io.ins[one_gate:])):
        vector = 1
    depth, width = 32 * num_warps // lanes, lanes * vector
    overlap = _overlap(problem, knobs)
    blocks = groups = cdiv(rows * cols, width - overlap)
    views = (*io.outs, *io.ins, io.initial, io.heads[:1], io.tails[:1])
    arguments = [n, rows * cols, cols, int(work.tiling.REVERSE), *outer, *chain(*views)]
    if look_back:
        blocks *= cdiv(n, depth * run)
        arguments += [groups, new_status(problem, blocks * width, tensors[0].device)]
    types = {"Out": io.outs[0], "Gate": io.ins[0], "X": io.ins[gated], "Initial": io.initial or io.ins[0]}
    _SCAN[(blocks,)](
        *arguments, num_warps=num_warps, shared=_shared_bytes(problem, look_back, depth, width),
        THREADS=32 * num_warps, LANES=lanes, VECTOR=vector, GATE_VECTOR=1 if one_gate else vector, RUN=run,
        LOOK_BACK=look_back, EXCLUSIVE=problem.exclusive, BACKWARD=problem.backward,
        GATES=gated, STATES=states, INITIAL=bool(io.initial), SEGMENTS=bool(io.heads),
        OVERLAP=overlap, Count="unsigned" if rows * cols < 2**31 else "Long",
        Step="int" if max(view[1] for view in (*io.outs, *io.ins)) < 2**27 else "Long",
        **{name: dtype_name(view[0].dtype) for name, view in types.items()},
        **state_macros(problem), **outer_macro(len(outer)),
    )  # fmt: skip


def _moves_as(vector: int, cols: int, x: torch.Tensor, step: int, across: int, *outer: int) -> bool:
    return across == 1 and x.data_ptr() % VECTOR_BYTES == 0 and math.gcd(cols, step, *outer) % vector == 0


def _overlap(problem: Any, knobs: Any) -> int:
    """The lines that neighbouring tiles have in common."""
    return int(knobs["overlap"] * SECTOR_BYTES // itemsizes(problem)[0])


def _splits_sectors(problem: Any) -> bool:
    return bool(problem.lines.cols * itemsizes(problem)[0] % SECTOR_BYTES)


def _shared_bytes(problem: Any, look_back: bool, depth: int, width: int) -> int:
    parts = 1 + (problem.op == "recurrence") + bool(problem.segmented)
    return (parts * depth * (1 + look_back) + 1) * width * ITEMSIZE[carried_dtype(problem)] + 4


def _counts(problem: Any, knobs: Any) -> tuple[int, int, int]:
    """Groups of columns, tiles down each, and threads down a tile."""
    lines, depth = problem.lines, 32 * knobs["num_warps"] // knobs["lanes"]
    groups = cdiv(lines.count, max(knobs["lanes"] * knobs["vector"] - _overlap(problem, knobs), 1))
    return groups, cdiv(lines.n, max(depth, 1) * knobs["run"]), depth


def steps(look_back: bool, problem: Any, knobs: Any) -> int:
    """How often a line's running value is extended: for each tile, or for each look back."""
    _, tiles, depth = _counts(problem, knobs)
    return cdiv(tiles, max(depth, 1)) if look_back else tiles


def takes_problem(problem: Any, knobs: Any) -> bool:
    """Rows are numbered in 32 bits, and an output in another layout can make every line a row."""
    return problem.lines.cols > 1 and problem.lines.count < 2**32 and states_take(problem)


def tile_suits_lines(problem: Any, knobs: Any) -> bool:
    """Each column has a thread to scan it, and no side of a tile is far beyond the tensor's."""
    lines, vector, depth = problem.lines, knobs["vector"], _counts(problem, knobs)[2]
    widest = max(itemsizes(problem))
    aligned = problem.offset == 0 and alignment(lines, widest, 2) % vector == 0
    return (
        depth >= vector
        and (vector == 1 or aligned)
        and knobs["lanes"] * vector <= max(next_power_of_2(lines.count), 8)
        and depth * knobs["run"] <= max(next_power_of_2(lines.n), 32)
    )


def overlap_helps(problem: Any, knobs: Any) -> bool:
    """Rows of results start within sectors, and at most a quarter of a tile is repeated."""
    return not knobs["overlap"] or (
        _splits_sectors(problem) and knobs["vector"] == 1 and knobs["lanes"] >= 4 * _overlap(problem, knobs)
    )


def rows_fit_registers(look_back: bool, problem: Any, knobs: Any) -> bool:
    """A block that walks holds two tiles."""
    held = knobs["run"] * sum(cdiv(knobs["vector"] * size, 4) for size in itemsizes(problem)[1:])
    threads, width = 32 * knobs["num_warps"], knobs["lanes"] * knobs["vector"]
    shared = _shared_bytes(problem, look_back, threads // knobs["lanes"], width)
    return held * (2 - look_back) <= min(128, 2**15 // threads) and shared <= PORTABLE_SHARED_BYTES


def groups_are_many(problem: Any, knobs: Any) -> bool:
    groups, tiles, _ = _counts(problem, knobs)
    return groups >= 100 or tiles <= 4 or problem.numel <= 2**14


def status_is_small(problem: Any, knobs: Any) -> bool:
    """Lines have several tiles, and the slots of a large input stay under 2% of it."""
    groups, tiles, _ = _counts(problem, knobs)
    return tiles > 1 and slots_are_few(problem, groups * tiles * knobs["lanes"] * knobs["vector"])


def moves_in_pairs(problem: Any) -> bool:
    """One set of columns, an even ten or more, which fill a narrow tile."""
    lines = problem.lines
    even = lines.cols >= 10 and lines.cols % 2 == 0
    return even and problem.operands == lines.rows == 1 and max(itemsizes(problem)) > 1


def prefer(problem: Any) -> str | None:
    """Neither, where a row of columns is under two sectors, unless they are an even ten or more, and long."""
    lines = problem.lines
    wide = lines.cols * max(itemsizes(problem)) >= 64 or (moves_in_pairs(problem) and problem.numel >= 2**22)
    if not (wide and takes_problem(problem, {})):
        return None
    if problem.op == "logsumexp" and lines.count < 2**13 and lines.n > 2**11:
        return "columns_lookback"  # too few threads would walk, for its arithmetic
    if _splits_sectors(problem) and problem.itemsize >= 4 and lines.count < 2**15 and lines.n >= 2048:
        return "columns_lookback"  # too few blocks would walk, to overlap their tiles
    return "columns" if lines.count >= 100 * 32 or lines.n <= 512 else "columns_lookback"


def start(look_back: bool, problem: Any) -> dict[str, int]:
    """Eight bytes a load. Where rows split sectors, tiles overlap if they are wide enough."""
    aligned = alignment(problem.lines, max(itemsizes(problem)), 2) if problem.offset == 0 else 1
    vector = min(max(8 // problem.itemsize, 1), aligned)
    values = (_look_back_tile if look_back else _walking_tile)(problem, vector)
    knobs = dict(zip(KNOBS, values, strict=True))
    return knobs | {"overlap": knobs["overlap"] and overlap_helps(problem, knobs)}


def _most_lanes(problem: Any, vector: int) -> int:
    return max(next_power_of_2(problem.lines.count) // vector, 8)


def _look_back_tile(problem: Any, vector: int) -> tuple[int, ...]:
    """In the order of KNOBS. Narrow rows get tall tiles, so that each has bytes enough for its waits."""
    count, size, ragged = problem.lines.count, problem.itemsize, _splits_sectors(problem)
    if problem.operands == 1 and (size <= 2 or (size == 4 and count < 16)):
        widens = itemsizes(problem)[0] >= 4 * size
        vector = min(vector, 2) if size <= 2 and not widens else 1
        large = ragged or (not widens and (vector == 1 or count <= 32))
        lanes = min(32 if large and not widens else 16, _most_lanes(problem, vector))
        return lanes, vector, 32, 16 if large else 8, ragged
    if ragged and itemsizes(problem) == [4, 4] and count >= 64:
        return 64 if count >= 128 else 32, 1, 32, 16, ragged
    lanes = min(32 if vector == 1 else 64 // (vector * size), _most_lanes(problem, vector))
    return lanes, vector, 16, 16 if vector == 1 else 8, ragged


def _walking_tile(problem: Any, vector: int) -> tuple[int, ...]:
    """In the order of KNOBS. Rows of one or two cache lines, and 4 MB in flight in all.

    Many unaligned lines get wider tiles.
    """
    lines, size, ragged = problem.lines, problem.itemsize, _splits_sectors(problem)
    if problem.operands == 1 and size <= 2:
        if itemsizes(problem)[0] >= 4 * size and lines.count >= 2**14 and not ragged:
            return 32, 1, 16, 8, False
        if problem.op == "logsumexp" and vector > 1:
            return (16, 2, 16, 8, False) if lines.count < 2**15 else (32, 2, 16, 4, False)
    if vector == 1 and lines.count >= 2**15:
        lanes, run, warps = (256 if ragged else 64, 16, 8) if size <= 2 and lines.n > 64 else (128, 8, 4)
        return lanes, 1, run, warps, ragged
    lanes = min(
        (256 if lines.count * size >= 2**15 else 128) // (vector * size), _most_lanes(problem, vector), 64
    )
    run = 4 if lines.n <= 64 else 16 if problem.operands == 1 else 8
    threads = 2**22 * lanes // (lines.count * run * size * problem.operands)
    return lanes, vector, run, min(max(next_power_of_2(threads // 32), 4), 16), False
