"""The knobs, constraints and starting points of the generated GPU variants."""

import dataclasses
import functools
import math
from typing import Any

import torch

from warptune.kernels.core.declarations import Variant, as_tuple
from warptune.kernels.core.integers import next_power_of_2
from warptune.kernels.cuda.limits import shared_limit
from warptune.kernels.formula.launches import launch, tile_of
from warptune.kernels.formula.passes import Pass, passes
from warptune.kernels.formula.schedule import shareable
from warptune.kernels.formula.tiles import Tile
from warptune.kernels.stencil.boundaries import FOLDED

KNOBS = {
    "fuse": (1, 2, 4, 8),
    "width": (1, 2, 4, 8, 12),
    "rows": (1, 2, 4),
    "lanes": (8, 16, 32, 64, 128, 256),
    "num_warps": (1, 2, 4, 8),
}
MARCHING = {**KNOBS, "planes": (4, 8, 16, 32, 64, 128, 256), "share": (False, True)}
STAGED = {**MARCHING, "stages": (2, 3, 4)}
MAX_OPERATIONS, MAX_REGISTERS = 3000, 168


@functools.lru_cache(maxsize=256)
def _passes(problem: Any, fuse: int) -> tuple[Pass, ...]:
    """One for each formula that is launched."""
    if problem.steps > 2 * fuse:
        return _passes(dataclasses.replace(problem, steps=fuse + (problem.steps - 1) % fuse + 1), fuse)
    with torch.random.fork_rng(devices=[]):
        arguments = (*problem.inputs("meta"), *as_tuple(problem.output("meta")))
    return tuple({one.formula: one for one, *_ in passes(problem, arguments, fuse, marches=True)}.values())


def _tiles(problem: Any, knobs: Any) -> list[Tile | None]:
    return [tile_of(one, knobs, MAX_OPERATIONS) for one in _passes(problem, knobs["fuse"])]


def _is_least(knobs: Any) -> bool:
    """One point for each thread, which any formula can have."""
    return "share" not in knobs and knobs["fuse"] == knobs["width"] == knobs["rows"] == knobs["batch"] == 1


def steps_can_fuse(problem: Any, knobs: Any) -> bool:
    """A step's result beyond a wall is a copy of one inside, which the formula does not give there."""
    fuse = knobs["fuse"]
    folded = any(name in FOLDED for name in problem.boundaries)
    return fuse == 1 or (fuse <= problem.steps and not folded and fuse * len(problem.formula.nodes) <= 600)


def tile_fits_field(problem: Any, knobs: Any) -> bool:
    """On each axis no larger than the field, unless no tile is."""
    nz, ny, nx = map(next_power_of_2, _passes(problem, 1)[-1].out_sizes)
    threads, lanes = 32 * knobs["num_warps"], knobs["lanes"]
    if lanes > threads or lanes * knobs["width"] > max(nx, 8):
        return False
    if knobs.get("planes", 0) > max(nz, 4) or knobs.get("batch", 1) > min(nz, knobs.get("planes", nz)):
        return False
    smallest = (threads, knobs["rows"], lanes) == (32, 1, min(max(nx, 8), 32))
    return threads // lanes * knobs["rows"] <= ny or smallest


def patch_fits_registers(problem: Any, knobs: Any) -> bool:
    """What is carried, and what is read at once. It also bounds the unrolled code."""
    if _is_least(knobs):
        return True
    for tile in _tiles(problem, knobs):
        if tile is None:
            return False
        plan = tile.schedule
        read = sum(map(len, plan.reads.values()))
        held = min(read, math.prod(plan.patch) + 24) if tile.stages else read
        if (plan.kept + held) * max(problem.itemsize // 4, 1) > MAX_REGISTERS:
            return False
    return True


def sharing_saves_work(problem: Any, knobs: Any) -> bool:
    """There is something to share, and over half of the threads give results."""
    if not knobs["share"]:
        return True
    return any(shareable(one.formula) for one in _passes(problem, knobs["fuse"])) and all(
        tile is not None
        and min(tile.shape) > 0
        and 2 * math.prod(tile.shape) > tile.threads * knobs["rows"] * knobs["width"]
        for tile in _tiles(problem, knobs)
    )


def march_outlasts_halo(problem: Any, knobs: Any) -> bool:
    one = _passes(problem, knobs["fuse"])[0]
    return knobs["planes"] >= min(sum(side[0] for side in one.formula.reach), one.out_sizes[0], 128)


def tile_fits_shared_memory(problem: Any, knobs: Any) -> bool:
    return all(
        tile is not None
        and tile.shared_bytes <= shared_limit(problem) - 2048
        and all(ring.rows * ring.pitch <= 32 * tile.threads for ring in tile.rings.values())
        for tile in _tiles(problem, knobs)
    )


RULES = (steps_can_fuse, tile_fits_field, patch_fits_registers)
MARCH_RULES = (*RULES, march_outlasts_halo, sharing_saves_work, tile_fits_shared_memory)


def start_staged(problem):
    return start(problem)


def prefer(problem: Any) -> str:
    return "direct"


def start(problem: Any) -> dict[str, Any]:
    return {"fuse": 1, "width": 4, "rows": 1, "lanes": 32, "num_warps": 4, "planes": 16, "share": False}


def variants() -> list[Variant]:
    declare = functools.partial(Variant, launch=launch, replayable=True, any_size=True, start=start)
    return [
        declare(
            name="direct",
            summary="a patch in registers, read through the cache; intermediate fields are computed again",
            knobs={**KNOBS, "batch": (1, 2, 4, 8)},
            constraints=RULES,
        ),
        declare(
            name="march",
            summary="carries fields and intermediates from plane to plane; threads may share the latter",
            knobs={**MARCHING, "batch": (1, 2, 4)},
            constraints=MARCH_RULES,
        ),
        declare(
            name="staged",
            summary="the same march, over rings of tiles that are copied ahead into shared memory",
            knobs=STAGED,
            constraints=MARCH_RULES,
        ),
    ]
