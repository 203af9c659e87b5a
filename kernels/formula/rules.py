"""The knobs, constraints and starting points of the generated GPU variants."""

import dataclasses
import functools
import math
from typing import Any, NamedTuple

import torch

from warptune.kernels.core.declarations import Variant, as_tuple
from warptune.kernels.core.integers import next_power_of_2
from warptune.kernels.cuda.limits import shared_limit
from warptune.kernels.formula import walls
from warptune.kernels.formula.launches import launch, tile_of
from warptune.kernels.formula.passes import Pass, passes
from warptune.kernels.formula.schedule import shareable
from warptune.kernels.formula.tiles import Tile
from warptune.kernels.stencil.boundaries import FOLDED

KNOBS = {
    "fuse": (1, 2, 4, 8),
    "width": (1, 2, 4, 6, 8, 12),
    "rows": (1, 2, 4),
    "lanes": (8, 16, 32, 64, 128, 256),
    "num_warps": (1, 2, 4, 8),
}
MARCHING = {**KNOBS, "planes": (4, 8, 16, 32, 48, 64, 96, 160), "share": (False, True)}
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
    """The code stays small, and a window on any wall fits shared memory."""
    fuse = knobs["fuse"]
    return fuse == 1 or (
        fuse <= problem.steps
        and fuse * len(problem.formula.nodes) <= 600
        and all(one.walls.shared_bytes <= walls.MAX_BYTES for one in _walled(problem, fuse) if one.walls)
    )


def _walled(problem: Any, fuse: int) -> tuple[Pass, ...]:
    return _passes(problem, fuse) if any(name in FOLDED for name in problem.boundaries) else ()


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


class _Outline(NamedTuple):
    """Of one step, on the axes z, y and x. `spans` are the reaches on both sides together."""

    sizes: tuple[int, ...]
    spans: tuple[int, ...]
    vector: int
    fields: int


def _outline(problem: Any) -> _Outline:
    one = _passes(problem, 1)[-1]
    spans = tuple(map(sum, zip(*one.formula.reach, strict=True)))
    fields = sum(node.op == "field" for node in one.formula.nodes)
    return _Outline(one.out_sizes, spans, max(one.vectors), fields)


def _is_odd_plane(problem: Any) -> bool:
    """One step on one field in two axes, whose rows move by elements. A thread's points then share loads."""
    _, (z, y, _), vector, fields = _outline(problem)
    return vector == 1 and fields == 1 and z > 0 and not y and _fused(problem) == 1


def _fused(problem: Any) -> int:
    """As many steps as leave most of a tile to results, and the carried planes room in registers."""
    z, y, x = _outline(problem).spans
    most = min(16 // max(z * max(problem.itemsize // 4, 1), 2 * y, x, 1), 256 // len(problem.formula.nodes))
    legal = [n for n in KNOBS["fuse"] if n <= max(most, 1) and steps_can_fuse(problem, {"fuse": n})]
    return max(n for n in legal if all(map(_strips_are_few, _walled(problem, n))))


def _strips_are_few(one: Pass) -> bool:
    """A cell of a window costs about as much as a few points of a single step, of which fusing saves most."""
    if one.walls is None:
        return True
    strips = zip(one.walls.blocks(one.out_sizes), one.walls.tiles, strict=True)
    cells = sum(blocks * one.walls.cells(*tile) for blocks, tile in strips)
    return 8 * cells <= one.walls.steps * math.prod(one.out_sizes)


def prefer(problem: Any) -> str:
    """The cache serves a shallow halo well. A deep one, or several steps, want a march that is fed ahead."""
    _, (z, y, x), _, fields = _outline(problem)
    if _fused(problem) > 1:
        return "staged" if z or y else "march"
    if not (z + y > 6 or x > 16 or (fields == 1 and not y and min(z, x) >= 4)):
        return "direct"
    return "march" if problem.itemsize == 2 and max(z, x) <= 4 and _is_odd_plane(problem) else "staged"


def _fitted(problem: Any, knobs: dict[str, Any]) -> dict[str, Any]:
    """To the field, with enough blocks to fill a card."""
    nz, ny, nx = map(next_power_of_2, _outline(problem).sizes)
    width = knobs["width"] if nx >= 8 * knobs["width"] else max(nx // 8, 1)
    lanes = min(knobs["lanes"], max(next_power_of_2(nx // width + 1) // 2, 8))
    rows, warps = min(knobs["rows"], ny), knobs["num_warps"]
    while warps > 1 and 32 * warps // lanes * rows > ny:
        warps //= 2
    fitted = knobs | {"width": width, "rows": rows, "lanes": lanes, "num_warps": warps}
    if "batch" in knobs:
        fitted["batch"] = min(knobs["batch"], nz)
    if "planes" in knobs:
        most = min(knobs["planes"], nz, math.prod(problem.interior) // 2**18)
        fitted["planes"] = max(n for n in MARCHING["planes"] if n <= max(most, 4))
    return fitted


def start_direct(problem: Any) -> dict[str, Any]:
    """Fewer planes at once where each takes many registers."""
    _, (_, y, _), vector, fields = _outline(problem)
    width = vector if vector * problem.itemsize == 16 else min(8 // problem.itemsize, 2)
    heavy = fields > 2 or width == 8 or (y and problem.itemsize == 8)
    lanes, warps = (32, 4) if y else (32 if width == 8 else 64, 2)
    if problem.itemsize == 4 and _is_odd_plane(problem):
        width, lanes, warps = 6, 128, 4
    knobs = {"width": width, "rows": 1, "batch": 2 if heavy else 4, "lanes": lanes, "num_warps": warps}
    return _fitted(problem, knobs | {"fuse": 1})


def start_march(problem: Any) -> dict[str, Any]:
    own = {"batch": 4, "lanes": 32, "num_warps": 1} if _is_odd_plane(problem) else {"batch": 2}
    return _fitted(problem, start_staged(problem) | own)


def start_staged(problem: Any) -> dict[str, Any]:
    fuse, (_, (z, y, x), _, fields) = _fused(problem), _outline(problem)
    width, stages = min(16 // problem.itemsize, 4), 3 if z else 2
    if y and fuse > 1:
        shape = width, 2, 16, 8
    elif y:
        shape, stages = (2, 2, 16, 8 if fields > 1 else 4), 2 if fields > 1 else stages
    elif fuse > 1:  # one warp, whose lanes share by shuffles
        shape = 4 if z else 8, 1, 32, 1
    elif x > 8 and not z:  # three vectors wide, lanes read shared memory without conflicts
        shape = 3 * width, 1, 128, 4
    else:
        shape = 6 if z <= 6 and _is_odd_plane(problem) else width, 1, 64, 2
    knobs = dict(zip(("width", "rows", "lanes", "num_warps"), shape, strict=True))
    planes = 96 if z > 8 else 64
    return _fitted(problem, knobs | {"fuse": fuse, "share": fuse > 1, "planes": planes, "stages": stages})


def variants() -> list[Variant]:
    declare = functools.partial(Variant, launch=launch, replayable=True, any_size=True)
    return [
        declare(
            name="direct",
            summary="a patch in registers, read through the cache; intermediate fields are computed again",
            knobs={**KNOBS, "batch": (1, 2, 4, 8)},
            constraints=RULES,
            start=start_direct,
        ),
        declare(
            name="march",
            summary="carries fields and intermediates from plane to plane; threads may share the latter",
            knobs={**MARCHING, "batch": (1, 2, 4)},
            start=start_march,
            constraints=MARCH_RULES,
        ),
        declare(
            name="staged",
            summary="the same march, over rings of tiles that are copied ahead into shared memory",
            knobs=STAGED,
            start=start_staged,
            constraints=MARCH_RULES,
        ),
    ]
