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
    if problem.numel < 2**23 or rank == 2:
        return start
    if rank == 1:
        widest = problem.fused and problem.footprint[0] * problem.itemsize <= 256  # or it would spill
        return start | ({"width": 12, "lanes": 128, "num_warps": 4} if widest else {})
    if problem.fused:
        return start | {"planes": 160}
    by_itemsize = {2: {"planes": 160, "width": 4, "num_warps": 2}, 4: {"planes": 96, "num_warps": 8}}
    return start | by_itemsize.get(problem.itemsize, {"planes": 96})


def prefer(problem: Any) -> str:
    """Up to a radius of 4 the other marches keep up, but for float32 in three axes, or with products."""
    heavy = problem.itemsize >= 4 if problem.fused else problem.itemsize == 4 and len(problem.footprint) == 3
    if (heavy or max(problem.footprint) > 9) and _is_wide(problem):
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
