"""The constraints and starting points of the GPU variants of `window_sum`."""

from typing import Any

from warptune.kernels.axis.rules import is_aligned, starting_tile
from warptune.kernels.core.integers import cdiv, next_power_of_2
from warptune.kernels.cuda.limits import shared_limit
from warptune.kernels.window import staged
from warptune.kernels.window.runs import Ring

RING_KNOBS = {
    "run": (3, 5, 7, 11, 15, 23, 31),
    "lines": (1, 2, 4, 8, 16, 32, 64, 128, 256),
    "steps": (1, 2, 4, 8, 16, 32, 64),
    "num_warps": (2, 4, 8, 16, 32),
}
LEVEL_KNOBS = {"run": (15, 23), "lines": (1, 2, 4, 8, 16, 32), "num_warps": (1, 2, 4, 8, 16, 32)}


def shifts_are_few(problem: Any, knobs: Any) -> bool:
    """Its sum is serial, so a longer one would miss the tolerance now and then."""
    return problem.radius <= 128


def segments_are_few(problem: Any, knobs: Any) -> bool:
    """Every program reads the whole of its windows."""
    return 0 < problem.radius <= 16 * knobs["tile"]


def run_fits_window(problem: Any, knobs: Any) -> bool:
    """And a thread's two runs fit its registers."""
    words = 2 * knobs["run"] * max(problem.itemsize // 4, 1)
    return knobs["run"] <= 2 * problem.radius and (words + 32) * knobs["num_warps"] <= 2048


def block_fits_lines(problem: Any, knobs: Any) -> bool:
    """Columns go at least a sector at a time. Rows share a block only if one step covers them."""
    if knobs["lines"] > 32 * knobs["num_warps"]:
        return False
    lines, together, step = problem.lines, knobs["lines"], _ring(problem, knobs).step
    if together > next_power_of_2(lines.count) or (step > 2 * lines.n and knobs["num_warps"] > 2):
        return False
    if knobs["steps"] > 2 and knobs["steps"] // 2 * cdiv(2 * problem.radius, step) * step >= lines.n:
        return False
    if lines.cols > 1:
        return together * problem.itemsize >= min(32, lines.cols * problem.itemsize)
    return together == 1 or 4 * step >= lines.n


def ring_fits_shared_memory(problem: Any, knobs: Any) -> bool:
    return _shared_bytes(problem, knobs) <= shared_limit(problem)


def step_fits_radius(problem: Any, knobs: Any) -> bool:
    """A thread adds a total for each other group of its step, so there are few of them."""
    groups = 32 * knobs["num_warps"] // knobs["lines"]
    return groups <= 128 and groups * knobs["run"] <= problem.radius


def scratch_is_small(problem: Any, knobs: Any) -> bool:
    """Each step has three sums, and a fourth if whole steps lie between a window's ends."""
    step = 32 * knobs["num_warps"] // knobs["lines"] * knobs["run"]
    numbers = (3 + (problem.radius >= 2 * step)) * cdiv(problem.lines.n, step)
    return 50 * numbers * max(problem.itemsize, 4) <= problem.lines.n * problem.itemsize


def lines_match_layout(problem: Any, knobs: Any) -> bool:
    """Columns go at least a sector at a time."""
    cols = problem.lines.cols
    return min(cols, 32 // problem.itemsize if cols > 1 else 1) <= knobs["lines"] <= next_power_of_2(cols)


def _ring(problem: Any, knobs: Any) -> Ring:
    return Ring.of(problem.radius, problem.lines.cols > 1, knobs["run"], knobs["lines"], knobs["num_warps"])


def _shared_bytes(problem: Any, knobs: Any) -> int:
    return _ring(problem, knobs).size * max(problem.itemsize, 4)


def _staged_reach(problem: Any) -> int:
    """The largest radius at which `staged` beats `ring`."""
    lines, size = problem.lines, problem.itemsize
    if lines.cols == 1:
        return 8 if size == 8 and lines.n > 2**12 else 512 if size == 2 or lines.n <= 2**13 else 128
    if lines.cols <= 4 or lines.cols * size < 64:
        return 256
    return 12 if is_aligned(problem) or lines.cols <= 256 else 3


def _shifts_suit(problem: Any) -> bool:
    """A few loads cost least, unless a tile of them would be narrow and unaligned."""
    lines, size, aligned = problem.lines, problem.itemsize, is_aligned(problem)
    if problem.radius > 3 or problem.numel * size <= 2**22:
        return problem.radius <= 3
    narrow = lines.cols * size < 128
    if problem.radius > 1:
        return not narrow and (aligned or (size >= 4 and problem.radius == 2))
    ragged_rows = lines.n == 3 or (size == 2 and lines.rows > 1 and lines.n > 16)
    return (
        aligned or not narrow or not (lines.cols > 1 or ragged_rows) or not staged.takes_problem(problem, {})
    )


def prefer(problem: Any) -> str:
    if _shifts_suit(problem):
        return "shifts"
    if problem.radius <= _staged_reach(problem) and staged.takes_problem(problem, {}):
        return "staged"
    held = 2 * problem.radius * max(problem.itemsize, 4) * min(problem.lines.cols, 8)
    return "ring" if held <= (shared_limit(problem) // 2 if problem.lines.cols > 1 else 2**15) else "levels"


def start_ring(problem: Any) -> dict[str, int]:
    """Short chunks while their halo stays in L2; otherwise as many columns as fit, and whole lines."""
    lines, radius = problem.lines, problem.radius
    run = max(n for n in RING_KNOBS["run"] if n == 3 or n <= min(2 * radius, lines.n // 8, 15))
    if lines.cols == 1:
        together = min(max(64 // next_power_of_2(cdiv(lines.n, run)), 1), 64)
        return {
            "run": run,
            "lines": together,
            "steps": 2 if run > 5 else 4,
            "num_warps": 4 if radius < 512 else 8,
        }
    fitting = next_power_of_2(2**17 // (2 * max(radius, 1) * max(problem.itemsize, 4)) + 1) // 2
    far, many = radius > 32, lines.count >= 4096
    ragged = many and not (far or is_aligned(problem))  # wider rows split fewer sectors
    if 64 < radius <= 512 and problem.numel >= 2**23:  # long runs, of which a thread adds fewer totals
        steps = 16 if lines.n > 2**12 and is_aligned(problem) else 4 if lines.n <= 2**12 else 2
        return {
            "run": 23,
            "lines": min(next_power_of_2(lines.cols), fitting, 32),
            "steps": steps,
            "num_warps": 8 if lines.n > 2**10 else 4,
        }
    if (
        12 < radius <= 64
        and problem.itemsize == 2
        and is_aligned(problem)
        and lines.n >= 2**11
        and lines.cols >= 64
    ):
        return {"run": 23, "lines": 64, "steps": 16, "num_warps": 8}
    return {
        "run": 23 if radius > 512 else run,
        "lines": min(next_power_of_2(lines.cols), max(fitting, 1), 128 if ragged else 64),
        "steps": 1 if far and problem.numel < 2**22 else 32 if far and many else 8 if ragged else 2,
        "num_warps": 16 if radius > 64 else 8,
    }


def start_levels(problem: Any) -> dict[str, int]:
    together = min(next_power_of_2(problem.lines.cols), 32)
    return {"run": 15, "lines": together, "num_warps": max(together, 2)}


def start_shifts(problem: Any) -> dict[str, int]:
    """Down columns, a tile's rows share more of their loads as the radius grows."""
    if problem.lines.cols == 1 or problem.numel < 2**22:
        return starting_tile(problem, 1024, 4, cols=256)
    size, near = problem.itemsize, problem.radius <= 1
    tile = max(4096 // size, 1024) if near else 8192 // size
    cols = max(256 // size, 64) * (2 if near else 1) if is_aligned(problem) or size > 2 else 64
    return starting_tile(problem, tile, 4, cols=cols)
