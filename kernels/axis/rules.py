"""The knobs and constraints that tiled variants share. A problem here has `lines` and `operator`."""

from typing import Any

from warptune.kernels.axis.lines import VECTOR_BYTES, alignment, tile_counts, tile_shape
from warptune.kernels.integers import next_power_of_2

TILE_KNOBS = {
    "tile": (256, 512, 1024, 2048, 4096, 8192, 16384),
    "cols": (1, 8, 16, 32, 64, 128, 256),
    "num_warps": (1, 2, 4, 8, 16),
}
STAGES = (1, 2, 3, 4)
WAVES = (1, 2, 4, 8, 16, 32)


def cols_match_layout(problem: Any, knobs: Any) -> bool:
    """One column where the axis is innermost; otherwise no more than there are."""
    if problem.lines.cols == 1:
        return knobs["cols"] == 1
    return 1 < knobs["cols"] <= min(max(next_power_of_2(problem.lines.cols), 8), knobs["tile"] // 4)


def tile_fits_registers(problem: Any, knobs: Any) -> bool:
    per_thread = knobs["tile"] // (32 * knobs["num_warps"])
    return per_thread == 2 or (per_thread > 2 and per_thread * problem.register_bytes <= 512)


def tile_is_used(problem: Any, knobs: Any) -> bool:
    """A tile larger than the whole tensor compiles to the same code as a smaller one."""
    rows, block, width = tile_shape(problem.lines, knobs["tile"], knobs["cols"])
    return rows * block * width == knobs["tile"] or knobs["tile"] == TILE_KNOBS["tile"][0]


def stages_can_overlap(problem: Any, knobs: Any) -> bool:
    """Staging tiles in shared memory needs a loop of aligned loads, and room for them."""
    if knobs["num_stages"] == 1:
        return True
    aligned = alignment(problem.lines, problem.itemsize, 1) == VECTOR_BYTES // problem.itemsize
    loops = problem.dim is None or counts(problem, knobs)[1] >= knobs["num_stages"]
    staged = (knobs["num_stages"] - 1) * knobs["tile"] * problem.itemsize * problem.operands
    return aligned and loops and problem.offset == 0 and staged <= 2**17


def enough_lines(problem: Any, knobs: Any) -> bool:
    """One program for each group of lines leaves the device idle when they are few and long."""
    groups, tiles = counts(problem, knobs)
    return tiles <= 16 or groups >= 64


def lines_are_long(problem: Any, knobs: Any) -> bool:
    return counts(problem, knobs)[1] > 1


def lines_are_few(problem: Any, knobs: Any) -> bool:
    """With programs enough for every line, cutting lines up only adds a pass."""
    return counts(problem, knobs)[0] <= 64 * knobs["waves"]


def counts(problem: Any, knobs: Any) -> tuple[int, int]:
    return tile_counts(problem.lines, knobs["tile"], knobs["cols"])


def starting_tile(problem: Any, tile_bytes: int, per_thread_bytes: int, cols: int = 32) -> dict[str, int]:
    """A tile of about `tile_bytes` of registers, smaller where that would leave SMs without one."""
    element = next_power_of_2(problem.register_bytes)
    tile = max(256, min(tile_bytes // element, max(1024, next_power_of_2(problem.numel // 256))))
    warps = max(
        min(tile // 256, 4 if tile * element < tile_bytes else 1), tile * element // (32 * per_thread_bytes)
    )
    width = 1 if problem.lines.cols == 1 else max(8, min(next_power_of_2(problem.lines.cols), cols))
    return {"tile": tile, "cols": width, "num_warps": warps, "num_stages": 1}
