"""The generated `staged` march as a variant of `stencil`, for wide stars and long filters.

Its threads own adjacent points and read shared memory in whole vectors, however the field is aligned.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from warptune.kernels.core.declarations import Variant
from warptune.kernels.formula import launches, rules
from warptune.kernels.stencil import sweep_rules
from warptune.kernels.stencil.general import GeneralProblem, can_be_written_out
from warptune.kernels.stencil.problem import pattern
from warptune.kernels.stencil.weights import Weights

_FIXED = {"fuse": 1, "share": False}
LEAST_WIDTH = 7
KNOBS = {
    "width": (2, 4, 6, 12),
    "rows": (1, 2, 4),
    "lanes": (16, 32, 64, 128),
    "num_warps": (2, 4, 8),
    "planes": rules.STAGED["planes"],
    "stages": (2, 3),
}


@functools.lru_cache(maxsize=256)
def _general(problem: Any) -> GeneralProblem:
    names = ("shape", "dtype", "strides", "offset", "footprint", "taps", "boundary", "deterministic")
    return GeneralProblem(**{name: getattr(problem, name) for name in names}, dots=problem.fused)


def launch(problem: Any, x: torch.Tensor, weights: Weights, out: torch.Tensor, **knobs: Any) -> None:
    live = None
    if weights.live:
        dtype, strides = weights.live
        places = (np.array(problem.offsets) + np.array(problem.footprint) // 2) @ strides
        live = dtype, tuple(places.tolist())
    launches.launch(_general(problem), x, weights, out, live=live, **_FIXED, **knobs)


@functools.lru_cache(maxsize=256)
def _is_wide(problem: Any) -> bool:
    footprint, mask = problem.footprint, pattern(problem.footprint, problem.taps).mask
    return min(max(footprint), mask.bit_count()) >= LEAST_WIDTH and can_be_written_out(footprint, mask)


def weights_are_wide(problem: Any, _: Any) -> bool:
    return _is_wide(problem)


def _on_weights(rule: Callable[[Any, Any], bool]) -> Callable[[Any, Any], bool]:
    @functools.wraps(rule)
    def holds(problem: Any, knobs: Any) -> bool:
        return rule(_general(problem), _FIXED | knobs)

    return holds


def _start(problem: Any) -> dict[str, Any]:
    """A deep halo wants long marches and large tiles. So does a sum, with which every block ends."""
    if not _is_wide(problem):
        return {}
    start, rank = rules.start_staged(_general(problem)), len(problem.footprint)
    if _copies_single_halves(problem):
        start["stages"] = 2  # they are only ever one plane ahead
    if rank == 2 and problem.numel >= 2**22:
        return start | _in_two_axes(problem)
    if rank == 3 and not problem.fused and problem.numel >= 2**22:
        return start | _in_three_axes(problem)
    if problem.numel < 2**23:
        return start
    if rank == 1:
        gains = problem.fused or _copies_single_halves(problem)
        widest = gains and problem.footprint[0] * problem.itemsize <= 256  # or it would spill
        return start | ({"width": 12, "lanes": 128, "num_warps": 4} if widest else {})
    if max(problem.footprint) <= 9 and problem.numel < 2**24:
        return start | {"planes": 64}
    return start | {"planes": 96 if problem.itemsize == 4 and max(problem.footprint) <= 13 else 160}


def _copies_single_halves(problem: Any) -> bool:
    return sweep_rules.load_bytes(problem) == 2


def _planes(problem: Any, most: int) -> int:
    """As many as leave blocks enough for the device."""
    return min(KNOBS["planes"], key=lambda n: abs(n - min(problem.numel >> 17, most)))


def _in_two_axes(problem: Any) -> dict[str, int]:
    """Three vectors a thread read shared memory without conflicts, where the registers allow them."""
    radius, size = max(problem.footprint) // 2, problem.itemsize
    if size == 8:
        width = 6 if radius <= 4 and not problem.fused else 4 if radius <= 6 and not problem.fused else 2
        return {"width": width, "planes": _planes(problem, 160)}
    if _copies_single_halves(problem):
        width = 6 if radius <= 4 else 4
    else:
        width = 12 if size == 2 and radius <= 4 else 6 if radius <= 6 or problem.fused else 4
    return {"width": width, "planes": _planes(problem, 64 if radius <= 4 and not problem.fused else 96)}


def _in_three_axes(problem: Any) -> dict[str, int]:
    """Threads take more points where those are small, or the halo is deep."""
    radius, size = max(problem.footprint) // 2, problem.itemsize
    long = {"planes": _planes(problem, 96) if problem.numel < 2**25 else 160}
    if _copies_single_halves(problem):
        return {"width": 4, "planes": _planes(problem, 64)} if radius <= 4 else long
    if size == 2 and radius <= 4:
        return {"width": 12, "rows": 1, "num_warps": 4, "planes": 64, "stages": 2}
    if size == 2:
        return long | {"width": 4, "num_warps": 2 if problem.numel >= 2**25 else 4}
    if size == 8:
        return long if radius > 4 else {"planes": 48}
    if radius >= 7:
        return long | {"width": 4}
    if radius <= 4 and problem.boundary != "valid":
        return {"width": 4, "planes": _planes(problem, 64)}
    return {"num_warps": 8 if problem.numel >= 2**23 else 4, "planes": _planes(problem, 96)}


def _outruns_others(problem: Any) -> bool:
    """Up to a radius of 4 the other marches keep up on filters, and on most aligned fields in three axes.

    On unaligned rows of halves they wait for each load, where this one computes meanwhile.
    """
    radius, rank, size = max(problem.footprint) // 2, len(problem.footprint), problem.itemsize
    if _copies_single_halves(problem):
        return True
    if radius > 4 or problem.fused:
        return radius > 4 or size >= 4
    if problem.numel < 2**22 or rank == 1 or min(problem.footprint) == 1:
        return rank == 3 and size == 4
    aligned = sweep_rules.load_bytes(problem) == 16
    doubles = radius == 4 or (aligned and problem.numel < 2**24)
    return rank == 2 or {4: not aligned, 8: doubles}.get(size, True)


def prefer(problem: Any) -> str:
    if _is_wide(problem) and _outruns_others(problem):
        smallest = ({"width": 2, "rows": 1, "lanes": lanes, "num_warps": 2} for lanes in (16, 64))
        if any(rules.tile_fits_field(_general(problem), tile) for tile in smallest):
            return "wide"
    return sweep_rules.prefer(problem)


def variant() -> Variant:
    return Variant(
        name="wide",
        summary="a staged march in which threads own adjacent points: for wide stars and long filters",
        launch=launch,
        replayable=True,
        any_size=True,
        knobs=KNOBS,
        constraints=(weights_are_wide, *map(_on_weights, rules.MARCH_RULES)),
        start=_start,
    )
