"""The constraints and starting points of the GPU variants of `window_sum`."""

from typing import Any

from warptune.kernels.axis.rules import is_aligned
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


def prefer(problem: Any) -> str:
    lines, radius, aligned = problem.lines, problem.radius, is_aligned(problem)
    narrow = lines.cols * problem.itemsize < 128
    if radius <= 3 and problem.numel * problem.itemsize <= 2**22:
        return "shifts"
    if radius <= 1:
        gains = (
            narrow
            and not aligned
            and (lines.cols > 1 or (problem.itemsize == 2 and lines.rows > 1 and lines.n > 16))
        )
        return "staged" if gains and staged.takes_problem(problem, {}) else "shifts"
    reach = 128 if lines.cols == 1 else 256 if lines.cols <= 4 else 12 if aligned or narrow else 0
    if radius <= reach and staged.takes_problem(problem, {}):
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
    return {
        "run": 23 if radius > 512 else run,
        "lines": min(next_power_of_2(lines.cols), max(fitting, 1), 128 if ragged else 64),
        "steps": 32 if far and many else 8 if ragged else 2,
        "num_warps": 16 if radius > 64 else 8,
    }


def start_levels(problem: Any) -> dict[str, int]:
    together = min(next_power_of_2(problem.lines.cols), 32)
    return {"run": 15, "lines": together, "num_warps": max(together, 2)}
