"""The knobs, constraints and starting points of the GPU stencil variants."""

import functools
from typing import Any

from warptune.kernels.core.integers import next_power_of_2
from warptune.kernels.stencil.sweep import Grid, Tile, grid_of

KNOBS = {
    "width": (1, 2, 4, 8),
    "rows": (1, 2, 4, 8),
    "lanes": (8, 16, 32, 64, 128, 256),
    "num_warps": (2, 4, 8),
    "planes": (2, 4, 8, 16, 32, 64, 128),
}


@functools.lru_cache(maxsize=256)
def _grid(problem: Any) -> Grid:
    return grid_of(problem, None if problem.fused else problem.output("meta").stride())


def _tile(problem: Any, knobs: Any) -> Tile:
    return Tile.of(_grid(problem), knobs["width"], knobs["rows"], knobs["lanes"], knobs["num_warps"])


def tile_fits_field(problem: Any, knobs: Any) -> bool:
    """On each axis no larger than the field, unless no tile is."""
    nz, ny, nx = map(next_power_of_2, _grid(problem).out_sizes)
    threads, lanes = 32 * knobs["num_warps"], knobs["lanes"]
    if lanes > threads or knobs["planes"] > max(nz, 2) or lanes * knobs["width"] > max(nx, 8):
        return False
    return threads // lanes * knobs["rows"] <= ny or (threads, knobs["rows"], lanes) == (
        64,
        1,
        min(max(nx, 8), 64),
    )


def vectors_are_whole(problem: Any, knobs: Any) -> bool:
    """Where the field allows vectors, half of one is the least worth trying. Only vectors are shuffled."""
    grid = _grid(problem)
    if knobs.get("shuffle") and (grid.extent[2] == 1 or min(grid.vector, knobs["width"]) == 1):
        return False
    return 2 * knobs["width"] >= grid.vector or grid.out_sizes[2] <= 64


def march_outlasts_halo(problem: Any, knobs: Any) -> bool:
    """A block must also have outputs enough that its three partial products are under 2% of them."""
    grid = _grid(problem)
    if problem.fused and problem.numel >= 2**24:
        scratch = _tile(problem, knobs).blocks(grid, knobs["planes"]) * 3 * max(problem.itemsize, 4)
        if 64 * scratch > problem.numel * problem.itemsize:
            return False
    return knobs["planes"] >= min(grid.extent[0] - 1, grid.out_sizes[0], 128)


def patch_fits_registers(problem: Any, knobs: Any) -> bool:
    """The carried planes and the neighbours of each plane in flight. It also bounds the unrolled code."""
    grid, tile = _grid(problem), _tile(problem, knobs)
    outputs = knobs["width"] * knobs["rows"]
    carried = outputs * (grid.extent[0] - 1 + problem.fused * (grid.extent[0] // 2))
    neighbours = tile.cols * _neighbours(grid, tile.rows, tile.vector)
    # Shared memory is quick enough that the compiler may read it as it goes.
    held = min(neighbours, outputs + 48) if "stages" in knobs else neighbours * knobs["batch"]
    cells = tile.cols * (tile.rows + grid.extent[1] - 1) * (grid.extent[2] // tile.vector + 1)
    unrolled = outputs * len(grid.taps) * knobs.get("batch", 1)
    return (
        (carried + held) * max(problem.itemsize // 4, 1) <= 176
        and unrolled <= 2048
        and max(len(grid.taps), cells) <= 400
    )


@functools.lru_cache(maxsize=1024)
def _neighbours(grid: Grid, rows: int, vector: int) -> int:
    return len({(y + row, x + e) for _, y, x in grid.taps for row in range(rows) for e in range(vector)})


def batch_fits_march(problem: Any, knobs: Any) -> bool:
    grid = _grid(problem)
    return knobs["batch"] <= min(knobs["planes"], grid.out_sizes[0]) + grid.extent[0] - 1


def ring_fits_shared_memory(problem: Any, knobs: Any) -> bool:
    tile = _tile(problem, knobs)
    vectors = tile.staged_vectors(_grid(problem))
    return (
        vectors <= 24 * tile.threads and knobs["stages"] * vectors * tile.vector * problem.itemsize <= 2**16
    )


def load_bytes(problem: Any) -> int:
    """The widest move that the field's rows allow."""
    return _grid(problem).vector * problem.itemsize


def prefer(problem: Any) -> str:
    """The cache serves a few whole vectors well. Many or unaligned neighbours are better copied ahead."""
    grid = _grid(problem)
    few = len(problem.offsets) <= 9 and (problem.itemsize > 2 or min(grid.extent) == 1)
    if problem.fused and min(grid.extent) > 1 and problem.itemsize == 4 and 2**22 <= problem.numel < 2**26:
        return "staged"  # long marches would leave too few blocks
    enough = 8 if problem.itemsize == 4 and min(grid.extent) > 1 and not problem.fused else 16
    return "march" if few and load_bytes(problem) >= enough else "staged"


def start_march(problem: Any) -> dict[str, Any]:
    knobs = _start(problem, 16 // problem.itemsize, rows=2, threads=256)
    if not problem.fused and _is_thin_plane(problem):
        return _start(problem, knobs["width"], 1, 128) | {"planes": 4, "batch": 4, "shuffle": False}
    return knobs | {"batch": 1 if problem.fused else 2, "shuffle": False}


def _is_thin_plane(problem: Any) -> bool:
    """A large field in two axes, with a radius of 1."""
    grid = _grid(problem)
    return grid.out_sizes[1] == 1 and grid.extent[0] == 3 and problem.numel >= 2**22


def start_staged(problem: Any) -> dict[str, Any]:
    grid = _grid(problem)
    if len(problem.shape) == 1:  # there is nothing to copy ahead
        width, threads = (8, 256) if problem.fused else (min(32 // problem.itemsize, 8), 128)
        return _start(problem, width, 1, threads) | {"stages": 2}
    width = (8 if grid.out_sizes[1] > 1 else 16) // problem.itemsize
    knobs = _start(problem, min(width, 8), rows=2 if len(grid.taps) > 25 else 4, threads=128)
    if grid.vector == 1 and knobs["lanes"] == 32 and grid.out_sizes[2] > 64 * width:
        knobs |= {"lanes": 64, "num_warps": 8}  # wider rows split fewer sectors
    knobs |= {"stages": 3 if grid.extent[0] > 3 else 4}
    if load_bytes(problem) == 2:  # each half is copied alone, and waited for
        if grid.out_sizes[1] > 1:
            knobs["width"] = 1 if problem.fused or grid.extent[0] > 3 else 2
        elif grid.extent[0] > 9:
            knobs["width"] = 4
    if problem.numel < 2**22:
        return knobs
    if problem.fused:
        return knobs | _with_products(problem)
    if _is_thin_plane(problem) and load_bytes(problem) >= 8:
        return knobs | {"planes": 4} | ({"lanes": 64, "num_warps": 2} if problem.itemsize == 4 else {})
    return knobs | (_in_three_axes(problem) if min(grid.extent) > 1 and grid.out_sizes[2] > 128 else {})


def _with_products(problem: Any) -> dict[str, int]:
    """What a large field changes in the start. Nothing is stored, so threads gain from more points each."""
    grid = _grid(problem)
    if grid.out_sizes[1] == 1:
        return {"lanes": 64, "num_warps": 2, "width": 8, "stages": 4} if problem.itemsize == 4 else {}
    if max(grid.extent) > 3 or problem.itemsize == 8:
        return {}
    shape = {"rows": 8} if load_bytes(problem) == 2 else {"rows": 2, "width": 4, "stages": 3}
    return shape | {"lanes": 32, "num_warps": 4, "planes": 32}


def _in_three_axes(problem: Any) -> dict[str, int]:
    """What a large field changes in the start. Marches stay short up to a radius of 2."""
    grid, size = _grid(problem), problem.itemsize
    radius, box = max(grid.extent) // 2, len(grid.taps) > sum(grid.extent)
    if radius == 1 and size == 4 and box:
        return {"lanes": 32, "num_warps": 4, "planes": 32, "stages": 3}
    if radius == 1 and load_bytes(problem) == 2:
        return {"lanes": 32, "num_warps": 4, "planes": 8, "rows": 4}
    if radius == 1:
        return {"lanes": 64, "num_warps": 4, "planes": 8} if size == 2 else {}
    if radius == 2 and size == 8:
        return {"lanes": 32, "num_warps": 8, "planes": 8, "rows": 2, "width": 2}
    if radius == 2:
        return {"lanes": 32, "num_warps": 4, "planes": 8, "stages": 4} if size == 4 else {}
    if radius == 3:
        return {4: {"rows": 2}, 8: {"lanes": 64, "num_warps": 8}}.get(size, {})
    return {}


def _start(problem: Any, width: int, rows: int, threads: int) -> dict[str, Any]:
    """Short marches keep a thin halo in L2. A deep halo, or a sum that writes nothing, wants long ones."""
    grid = _grid(problem)
    nz, ny, nx = map(next_power_of_2, grid.out_sizes)
    lanes = max(min(32 if ny > 1 else threads, nx // width), 8)
    planes = (
        128 if problem.fused else 64 if grid.extent[0] > 3 else 4 if len(grid.taps) <= 9 and ny > 1 else 8
    )
    planes = min(planes, nz, next_power_of_2(max(problem.numel // 2**20, grid.extent[0])))
    return {
        "width": width,
        "rows": min(rows, ny),
        "lanes": lanes,
        "num_warps": threads // 32,
        "planes": max(planes, 2),
    }
