"""The knobs and constraints that tiled variants share. A problem here has `lines` and `operator`."""

from typing import Any

from warptune.kernels.axis.lines import VECTOR_BYTES, alignment, tile_counts, tile_shape
from warptune.kernels.core.architectures import asked_about
from warptune.kernels.core.integers import next_power_of_2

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
    # Columns take more registers than their elements, and unaligned ones an address for each.
    room = 512 if problem.lines.cols == 1 else 256 if is_aligned(problem) else 192
    return per_thread == 2 or (per_thread > 2 and per_thread * problem.register_bytes <= room)


def tile_is_used(problem: Any, knobs: Any) -> bool:
    """A tile larger than the whole tensor compiles to the same code as a smaller one."""
    rows, block, width = tile_shape(problem.lines, knobs["tile"], knobs["cols"])
    return rows * block * width == knobs["tile"] or knobs["tile"] == TILE_KNOBS["tile"][0]


def stages_can_overlap(problem: Any, knobs: Any) -> bool:
    """Staging tiles in shared memory needs a loop of aligned loads, and room for them."""
    if knobs["num_stages"] == 1:
        return True
    loops = problem.dim is None or counts(problem, knobs)[1] >= knobs["num_stages"]
    staged = (knobs["num_stages"] - 1) * knobs["tile"] * problem.itemsize * problem.operands
    return is_aligned(problem) and loops and staged <= min(2**17, asked_about.get().block_shared_bytes)


def enough_lines(problem: Any, knobs: Any) -> bool:
    return keeps_device_busy(problem, knobs, *counts(problem, knobs))


def keeps_device_busy(problem: Any, knobs: Any, programs: int, tiles: int) -> bool:
    """Programs that each walk a long way must between them have megabytes in flight."""
    return tiles <= 4 or problem.numel <= 2**14 or programs * knobs["tile"] * knobs["num_stages"] >= 2**19


def lines_are_long(problem: Any, knobs: Any) -> bool:
    return counts(problem, knobs)[1] > 1


def lines_are_few(problem: Any, knobs: Any) -> bool:
    """With programs enough for every line, cutting lines up only adds a pass."""
    return counts(problem, knobs)[0] <= 64 * knobs["waves"]


def is_aligned(problem: Any) -> bool:
    """Whether even masked tiles move as whole vectors."""
    vector = VECTOR_BYTES // problem.itemsize
    return problem.offset == 0 and alignment(problem.lines, problem.itemsize, 1) == vector


def counts(problem: Any, knobs: Any) -> tuple[int, int]:
    return tile_counts(problem.lines, knobs["tile"], knobs["cols"])


def starting_tile(problem: Any, tile: int, warps: int, cols: int = 32) -> dict[str, int]:
    """A start from the given one, which suits a large aligned problem; others get smaller tiles."""
    lines = problem.lines
    if lines.cols == 1 and lines.n <= 128 and lines.rows > 1:
        tile, warps = min(tile, 1024), 1  # rows within one warp need no shared memory
    elif lines.cols > 1 and not is_aligned(problem):
        tile = min(tile, 1024 * warps)
    tile = max(256, min(tile, max(1024, next_power_of_2(problem.numel // 1024))))
    width = 1 if lines.cols == 1 else max(8, min(next_power_of_2(lines.cols), cols))
    return {"tile": tile, "cols": width, "num_warps": min(warps, tile // 256), "num_stages": 1}
