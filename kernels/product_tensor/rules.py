"""The constraints and starting points of the GPU variants of `galerkin_matvec`."""

from typing import Any

from warptune.kernels.core.architectures import asked_about
from warptune.kernels.core.dtypes import ITEMSIZE
from warptune.kernels.core.integers import cdiv, next_power_of_2
from warptune.kernels.cuda.limits import most_shared_bytes, shared_limit
from warptune.kernels.product_tensor.launches import (
    stokhos_bytes,
    tiles_bytes,
    tiles_registers,
    unrolled_bytes,
)
from warptune.kernels.product_tensor.schedule import MAX_SIZE

STOKHOS_KNOBS = {
    "block": (1, 3, 5, 7, 9, 11, 13, 27),
    "lanes": (16, 32),
    "stage_a": (True, False),
    "num_warps": (1, 2, 4, 8, 12, 16, 24, 32),
}
UNROLLED_KNOBS = {
    "lanes": (1, 2, 4, 8, 16, 32),
    "batch": (1, 2, 4),
    "staging": ("entries", "none", "sums"),
    "num_warps": (1, 2, 4, 8),
}
TILE_KNOBS = {
    "cores": (True, False),
    "entries": (4, 8, 16),
    "stages": (2, 3, 4),
    "held": (2, 3, 4, 6, 8, 12, 16),
    "num_warps": (1, 2, 3, 4, 6, 8, 12, 16),
}


def _row_length(problem: Any) -> int:
    return max(cdiv(problem.entries, max(problem.rows, 1)), 1)


def _tiles(problem: Any) -> int:
    """About how many a tensor needs. One from entries may not be symmetric."""
    strips, halves = cdiv(problem.size, 16), 2 if problem.basis == "custom" else 1
    dense = strips * cdiv(problem.size, 8) * halves // 2 + strips * (2 - halves)
    return min(dense, problem.nonzeros * halves**4 // 180 + 2)


def block_fits_basis(problem: Any, knobs: Any) -> bool:
    return knobs["block"] <= max(next_power_of_2(problem.size), 16)


def threads_have_work(problem: Any, knobs: Any) -> bool:
    return 1 <= knobs["block"] * knobs["entries"] // (32 * knobs["num_warps"]) <= 16


def basis_is_small_or_huge(problem: Any, knobs: Any) -> bool:
    """In between, a single trial would take longer than a whole search of the other variants."""
    return not 64 < problem.size <= MAX_SIZE


def staged_entries_fit(problem: Any, knobs: Any) -> bool:
    shared = stokhos_bytes(problem.size, ITEMSIZE[problem.dtype], knobs["block"], knobs["stage_a"])
    return shared <= shared_limit(problem) and knobs["block"] <= _row_length(problem) + 4


def warps_fill_device(problem: Any, knobs: Any) -> bool:
    """Each has rows of the tensor, and the blocks that shared memory allows have 16 warps between them."""
    blocks = most_shared_bytes() // stokhos_bytes(
        problem.size, ITEMSIZE[problem.dtype], knobs["block"], knobs["stage_a"]
    )
    return blocks * knobs["num_warps"] >= 16 and knobs["num_warps"] <= problem.size


def _fits(problem: Any, batch: int, staging: str) -> bool:
    """With the sums staged, A and a part of x are all that a thread holds."""
    words = problem.size * ITEMSIZE[problem.dtype] // 4
    if staging == "sums":
        return batch == 1 and 32 <= words <= 170 and problem.nonzeros <= 6400
    return (2 * batch + 1) * words <= 216 and problem.nonzeros * batch <= 6000


def vectors_fit_registers(problem: Any, knobs: Any) -> bool:
    """And the code fits the instruction cache."""
    return _fits(problem, knobs["batch"], knobs["staging"])


def lanes_have_entries(problem: Any, knobs: Any) -> bool:
    return knobs["lanes"] * knobs["batch"] <= next_power_of_2(_row_length(problem))


def staging_fits(problem: Any, knobs: Any) -> bool:
    sizes = problem.size, ITEMSIZE[problem.dtype]
    shared = unrolled_bytes(*sizes, knobs["batch"], knobs["staging"], knobs["num_warps"])
    return shared <= shared_limit(problem) * 3 // 4


def tensor_cores_suit(problem: Any, knobs: Any) -> bool:
    """They work in float64, which cards before sm_80 lack, and which is slow on most of the later ones."""
    if problem.dtype == "float64":
        return knobs["cores"] and asked_about.get().float64_tiles != "none"
    return not knobs["cores"] or _widens(problem)


def _widens(problem: Any) -> bool:
    return asked_about.get().float64_tiles == "fast" and not problem.deterministic


def tiles_fit(problem: Any, knobs: Any) -> bool:
    """In shared memory and in registers, where a thread also keeps up to eight results."""
    held, warps = knobs["held"], knobs["num_warps"]
    shared = tiles_bytes(
        problem.size, ITEMSIZE[problem.dtype], knobs["entries"] * knobs["stages"], held, warps
    )
    return (
        problem.size <= min(MAX_SIZE, 256 * warps)
        and tiles_registers(knobs["cores"], held) * cdiv(warps, 4) <= 512
        and shared + 128 <= shared_limit(problem)
    )


def warps_have_tiles(problem: Any, knobs: Any) -> bool:
    """A pass takes at least a quarter of the tiles, or 32, and a smaller `held` would not take all."""
    tiles, warps, held = _tiles(problem), knobs["num_warps"], knobs["held"]
    fewer = max([n for n in TILE_KNOBS["held"] if n < held], default=1)
    return min(tiles // 4, 32) <= warps * held and warps * fewer <= max(tiles * 5 // 4, 1)


def buffers_suit_rows(problem: Any, knobs: Any) -> bool:
    """Two threads or more copy a line, and a row is not far shorter than the buffers."""
    entries = knobs["entries"]
    return entries <= 8 * knobs["num_warps"] and entries * (knobs["stages"] - 1) <= _row_length(problem) + 4


def prefer(problem: Any) -> str:
    """Short rows share too little work for tiles."""
    short = _row_length(problem) <= 12 and _fits(problem, 1, "sums")
    return "unrolled" if short or _fits(problem, 1, "none") else "tiles"


def start_direct(problem: Any) -> dict[str, int]:
    return {"block": min(next_power_of_2(problem.size), 16), "entries": 32, "num_warps": 2}


def start_stokhos(problem: Any) -> dict[str, int]:
    """The fewest passes over the graph's mean row that leave room for two blocks, and 48 warps an SM.

    Each block also takes 1 KiB that the driver reserves.
    """
    resident = {
        block: min(
            (most_shared_bytes() + 1024)
            // (stokhos_bytes(problem.size, ITEMSIZE[problem.dtype], block, True) + 1024),
            32,
        )
        for block in STOKHOS_KNOBS["block"]
    }
    block = min(
        (b for b in resident if resident[b] >= 2), key=lambda b: cdiv(_row_length(problem), b), default=1
    )
    warps = max(n for n in STOKHOS_KNOBS["num_warps"] if n * resident[block] <= 48)
    return {
        "block": block,
        "lanes": 32 if problem.nonzeros >= 176 * problem.size else 16,
        "stage_a": True,
        "num_warps": warps,
    }


def start_unrolled(problem: Any) -> dict[str, Any]:
    return {
        "lanes": min(next_power_of_2(_row_length(problem) // 4), 4),
        "batch": 1,
        "staging": "none" if _fits(problem, 1, "none") else "sums",
        "num_warps": 2,
    }


def start_tiles(problem: Any) -> dict[str, int]:
    tiles = _tiles(problem)
    warps = next((n for n in TILE_KNOBS["num_warps"] if 10 * n >= tiles), 16)
    cores = problem.dtype == "float64" or _widens(problem)
    return {"cores": cores, "entries": 8, "stages": 3, "held": 8, "num_warps": warps}
