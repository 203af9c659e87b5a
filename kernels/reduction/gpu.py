"""Launches the reductions that are written in CUDA C++, and says which configs suit them."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch

from warptune.kernels.axis import staging
from warptune.kernels.axis.lines import VECTOR_BYTES, Lines, fold
from warptune.kernels.axis.operators import operator_for
from warptune.kernels.axis.staging import Tile
from warptune.kernels.core.dtypes import ITEMSIZE, dtype_name
from warptune.kernels.core.integers import cdiv, next_power_of_2
from warptune.kernels.cuda import read_sources
from warptune.kernels.cuda.kernel import CudaKernel
from warptune.kernels.cuda.limits import most_shared_bytes
from warptune.kernels.reduction.passes import _finish, _partials
from warptune.kernels.target import processors
from warptune.kernels.tensors import row_major

_STAGED, _VECTORS = (
    CudaKernel(
        f"reduce_{name}",
        read_sources(__package__, staging.OPERATORS, staging.SOURCE, "totals.cu", f"{name}.cu"),
    )
    for name in ("staged", "vectors")
)
_SHORT = CudaKernel(
    "reduce_short", read_sources(__package__, staging.OPERATORS, staging.ELEMENTS, "totals.cu", "short.cu")
)
_WAVES = (0, 2, 4, 8, 16, 32)
STAGED_KNOBS = {
    "kilobytes": (4, 8, 16, 32),
    "cols": (32, 64, 128, 256),
    "num_warps": (2, 4, 8),
    "waves": _WAVES,
}
VECTOR_KNOBS = {
    "lanes": (1, 2, 4, 8, 16, 32, 64, 128, 256, 512),
    "loads": (2, 4, 8),
    "num_warps": (4, 8, 16),
    "waves": _WAVES,
}
SHORT_KNOBS = {"lines": (1, 2, 4, 8, 16), "sets": (1, 2, 4), "num_warps": (4, 8, 16)}
LONGEST_SHORT = 8


def staged(
    problem: Any, x: torch.Tensor, out: torch.Tensor, *, kilobytes: int, cols: int, num_warps: int, waves: int
) -> None:
    lines = _lines(problem, x.stride(), out.stride())
    tile, depths = _tile(problem, lines, kilobytes, cols, num_warps)
    splits = _splits(problem, waves * processors(x.device) // tile.groups, tile.pieces)
    arguments, shared = tile.arguments((x,))

    def launch(result: list[Any], macros: dict[str, Any]) -> None:
        _STAGED[(tile.groups * splits,)](
            *arguments,
            *result,
            depths,
            splits,
            num_warps=num_warps,
            shared=shared,
            THREADS=32 * num_warps,
            **macros,
        )

    _in_passes(problem, lines, out, splits, launch)


def vectors(
    problem: Any, x: torch.Tensor, out: torch.Tensor, *, lanes: int, loads: int, num_warps: int, waves: int
) -> None:
    lines = _lines(problem, x.stride(), out.stride())
    groups, pieces = _counts(problem, lanes, loads, num_warps)
    splits = _splits(problem, waves * processors(x.device) // groups, pieces)

    def rotated(strides: Any) -> list[Any]:
        """The kernel numbers the outermost axis last, and needs no size for it."""
        return [*strides[:2], strides[-1], *strides[2:-1]]

    def launch(result: list[Any], macros: dict[str, Any]) -> None:
        end = 3 + len(lines.outer)
        _VECTORS[(groups * splits,)](
            lines.n, lines.rows, *lines.outer[:-1], x, *rotated(lines.strides[0]),
            result[0], *rotated(result[1:end]), *result[end:], splits,
            num_warps=num_warps, THREADS=32 * num_warps, LANES=lanes, LOADS=loads, **macros,
        )  # fmt: skip

    _in_passes(problem, lines, out, splits, launch)


def short(problem: Any, x: torch.Tensor, out: torch.Tensor, *, lines: int, sets: int, num_warps: int) -> None:
    folded = _lines(problem, x.stride(), out.stride())
    if folded.strides != ((1, 0, folded.n), (0, 0, 1)):  # an output with gaps, or in another order
        staged(problem, x, out, kilobytes=16, cols=32, num_warps=4, waves=0)
        return

    def move(tensor: torch.Tensor, count: int) -> int:
        return math.gcd(VECTOR_BYTES, count * tensor.element_size(), tensor.data_ptr())

    def launch(_: list[Any], macros: dict[str, Any]) -> None:
        _SHORT[(cdiv(folded.rows, 32 * num_warps * lines * sets),)](
            folded.rows, x, out, num_warps=num_warps, THREADS=32 * num_warps, LENGTH=folded.n, LINES=lines,
            SETS=sets, X_MOVE=move(x, lines * folded.n), OUT_MOVE=move(out, lines), **macros,
        )  # fmt: skip

    _in_passes(problem, folded, out, 1, launch)


def _in_passes(
    problem: Any,
    lines: Lines,
    out: torch.Tensor,
    splits: int,
    launch: Callable[[list[Any], dict[str, Any]], None],
) -> None:
    """`launch` gets the arguments and macros of totals.cu.

    Partial results go to the Triton variants' last pass.
    """
    operator, real = operator_for(problem), staging.carried_dtype(problem)
    op = problem.op.removeprefix("arg").replace("mean", "sum")
    outs, strides = (out,), lines.strides[1]
    if splits > 1:
        outs = _partials(operator, splits * lines.count, out.device)  # type: ignore[assignment]
        *outer, axis, col = row_major((*reversed(lines.outer), splits, lines.cols))
        strides = (axis, col, *reversed(outer))
    macros = staging.operator_macros(op, problem.dtype) | staging.outer_macro(len(lines.outer) - 1)
    launch(
        [outs[0], *strides, *outs[1:]],
        macros | {
            "STEP_PITCH": 0, "X": problem.dtype, "Out": dtype_name(outs[0].dtype), "Real": real,
            "Term": "int32" if op == "sum" and real == "int64" and problem.itemsize <= 2 else real,
            "Index": dtype_name(operator.torch_dtypes[-1]) if operator.indexed else "int32",
            "INDEXED": operator.indexed, "MEAN": problem.op == "mean", "SPLIT": splits > 1,
        },
    )  # fmt: skip
    if splits > 1:
        partial = replace(lines, n=splits, strides=(strides,) * len(outs) + lines.strides[1:])
        _finish(operator, outs, out, partial, problem.divisor)


def _lines(problem: Any, strides: Any, out_strides: Any) -> Lines:
    dim = problem.dim
    results = (0,) * len(strides) if dim is None else (*out_strides[:dim], 0, *out_strides[dim:])
    return fold(problem.shape, dim, (strides, results))


def _tile(problem: Any, lines: Lines, kilobytes: int, cols: int, num_warps: int) -> tuple[Tile, int]:
    """With the threads that share each of its lines."""
    size, threads, itemsize = 1024 * kilobytes // problem.itemsize, 32 * num_warps, problem.itemsize
    if lines.n * min(lines.cols, cols) > size:
        width = Tile.of(lines, 1, min(cols, threads, lines.cols), 1, itemsize).cols
        return Tile(lines, 1, size // width, width), threads // width
    tile = Tile.of(lines, lines.n, size // lines.n, 1, itemsize)
    # Enough threads share a line to spread short ones of a round length over the banks.
    spread = (
        min(math.gcd(lines.n * itemsize, 128) // 8, next_power_of_2(lines.n) // 8) if lines.cols == 1 else 1
    )
    return tile, max(next_power_of_2(threads // (tile.rows * tile.cols) + 1) // 2, spread, 1)


def _counts(problem: Any, lanes: int, loads: int, num_warps: int) -> tuple[int, int]:
    """Groups of lines, and pieces of each."""
    lines = problem.lines
    return cdiv(lines.rows * lanes, 32 * num_warps), cdiv(
        lines.n * problem.itemsize, VECTOR_BYTES * lanes * loads
    )


def _splits(problem: Any, wanted: int, pieces: int) -> int:
    """Partial results stay under 2% of the input."""
    affordable = problem.lines.n * problem.itemsize // (64 * operator_for(problem).state_bytes)
    return max(min(wanted, pieces, affordable), 1)


def takes_problem(problem: Any, knobs: Any) -> bool:
    """Along an axis, or all of a dense tensor.

    Halves are not made from float64, which would round them twice.
    """
    lines = problem.lines
    if problem.deterministic or not lines.n or not staging.is_contiguous(lines):
        return False
    if problem.work_dtype == "float64" and ITEMSIZE[problem.out_dtype or "float64"] == 2:
        return False
    if problem.dim is not None:
        return True
    numbered = (row_major(problem.shape),) * problem.op.startswith("arg")
    return fold(problem.shape, None, (problem.steps, *numbered)).rows == 1


def _waves_suit(problem: Any, groups: int, pieces: int, waves: int) -> bool:
    """Lines must be split if their blocks are very few and long. They may be if fewer waves would differ."""
    if not waves:
        return groups >= 128 or pieces <= 4 or _splits(problem, 2, pieces) == 1
    fewer, splits = (_splits(problem, 128 * n // groups, pieces) for n in (waves // 2 * (waves > 2), waves))
    return splits > fewer


def tile_suits_lines(problem: Any, knobs: Any) -> bool:
    """It is no wider than the columns or the block, and holds contiguous lines whole."""
    lines, cols = problem.lines, knobs["cols"]
    if problem.dim is None or cols > max(min(next_power_of_2(lines.cols), 32 * knobs["num_warps"]), 32):
        return False
    tile = _tile(problem, lines, knobs["kilobytes"], cols, knobs["num_warps"])[0]
    fits = tile.shared_bytes([problem.itemsize]) <= most_shared_bytes() - 1024
    return (
        fits
        and (tile.pieces == 1 or lines.cols > 1)
        and _waves_suit(problem, tile.groups, tile.pieces, knobs["waves"])
    )


def lanes_suit_lines(problem: Any, knobs: Any) -> bool:
    """A line fills its lanes. One that is split has a block, and one with under a warp is short."""
    lines, lanes, threads = problem.lines, knobs["lanes"], 32 * knobs["num_warps"]
    if lines.cols > 1 or lines.rows >= 2**31 or lanes > threads or (knobs["waves"] and lanes < threads):
        return False
    groups, pieces = _counts(problem, lanes, knobs["loads"], knobs["num_warps"])
    filled = lanes * knobs["loads"] * VECTOR_BYTES <= max(2 * lines.n * problem.itemsize, 2 * VECTOR_BYTES)
    return filled and (lanes >= 32 or pieces <= 4) and _waves_suit(problem, groups, pieces, knobs["waves"])


def lines_are_short(problem: Any, knobs: Any) -> bool:
    """They follow one another with no gaps."""
    lines = problem.lines
    dense = problem.dim is not None and lines.strides == ((1, 0, lines.n),)
    return dense and lines.n <= LONGEST_SHORT and takes_problem(problem, knobs)


def sets_fit_registers(problem: Any, knobs: Any) -> bool:
    """A set's input is at most eight vectors, and its results one, so that a warp's stores fill sectors."""
    read, written = (knobs["lines"] * size for size in _line_bytes(problem))
    return read <= 8 * VECTOR_BYTES and written <= VECTOR_BYTES and read * knobs["sets"] <= 256


def _line_bytes(problem: Any) -> tuple[int, int]:
    """Those read, and those written."""
    read = problem.lines.n * problem.itemsize
    return read, problem.bytes() // problem.lines.count - read


def prefer(problem: Any) -> str | None:
    """`vectors`, if lines are contiguous and fill two sectors, and `short` if they are very short.

    Many plain columns need no shared memory, and Triton's variants are as quick on one small line.
    """
    lines = problem.lines
    small_and_flat = lines.count == 1 and problem.itemsize >= 4 and problem.numel <= 2**20
    if small_and_flat or not takes_problem(problem, {}):
        return None
    if lines_are_short(problem, {}):
        return "short"
    short_or_wide = lines.n <= 16 or (problem.itemsize >= 4 and lines.rows > 1 and lines.count >= 2**15)
    if lines.cols >= 256 and short_or_wide and not problem.op.startswith("arg"):
        return "one_pass"
    return "vectors" if lines.cols == 1 and lines.n * problem.itemsize >= 64 else "staged"


def start_staged(problem: Any) -> dict[str, int]:
    cols = min(max(256 // problem.itemsize, 32), max(next_power_of_2(problem.lines.cols), 32), 128)
    tile = _tile(problem, problem.lines, 16, cols, 4)[0]
    split = tile.groups <= 512 and tile.pieces > 1
    return {"kilobytes": 16 if split else 32, "cols": cols, "num_warps": 4, "waves": 8 * split}


def start_vectors(problem: Any) -> dict[str, int]:
    """About a dozen vectors a lane, but fewer where the lines are too few to fill the device."""
    lines = problem.lines
    count = next_power_of_2(cdiv(lines.n * problem.itemsize, VECTOR_BYTES))
    lanes = min(max(count // 16, min(count // 2, max(2**17 // next_power_of_2(lines.rows), 4)), 1), 128)
    groups, pieces = _counts(problem, lanes, 4, 4)
    split = groups <= 256 and pieces > 4
    return {"lanes": lanes, "loads": 8 if split or lanes == 4 else 4, "num_warps": 4, "waves": 4 * split}


def start_short(problem: Any) -> dict[str, int]:
    """A thread reads up to 24 bytes, and writes up to a vector."""
    read, written = _line_bytes(problem) if lines_are_short(problem, {}) else (1, 1)
    most = max(min(24 // read, VECTOR_BYTES // written), 1)
    return {"lines": next_power_of_2(most + 1) // 2, "sets": 1, "num_warps": 8}
