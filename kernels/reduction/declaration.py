"""Registers `reduce`, `dot` and `dots`, which share their variants."""

from functools import partial
from typing import Any

import torch

from warptune.kernels.axis import rules
from warptune.kernels.axis.operators import OperatorFor, operator_for
from warptune.kernels.core.built_in import kernel_of
from warptune.kernels.core.declarations import Variant
from warptune.kernels.core.errors import InputError
from warptune.kernels.core.integers import next_power_of_2
from warptune.kernels.core.registry import register
from warptune.kernels.cpu.variant import threaded
from warptune.kernels.reduction import gpu
from warptune.kernels.reduction.cpu import reduce_threaded
from warptune.kernels.reduction.cpu_dots import dots_threaded
from warptune.kernels.reduction.passes import one_pass, two_pass
from warptune.kernels.reduction.problem import DotProblem, DotsProblem, ReduceProblem
from warptune.kernels.tensors import layout_of, shared_layout


def _counts(problem: Any, knobs: Any) -> tuple[int, int]:
    """Programs with one result each, and the tiles that each then reads."""
    groups, tiles = rules.counts(problem, knobs)
    return (1, groups * tiles) if problem.dim is None else (groups, tiles)


def enough_results(problem: Any, knobs: Any) -> bool:
    return rules.keeps_device_busy(problem, knobs, *_counts(problem, knobs))


def worth_splitting(problem: Any, knobs: Any) -> bool:
    """There is more than one tile to share out, and not so few that fewer waves would do the same."""
    groups, tiles = _counts(problem, knobs)
    fewest = groups <= 64 * knobs["waves"] and (knobs["waves"] == 1 or groups > 32 * knobs["waves"])
    return tiles > 1 and (fewest or 2 * groups <= 128 * knobs["waves"] < 2 * groups * tiles)


def prefer(problem: Any) -> str:
    groups, tiles = _counts(problem, _start(problem))
    return "one_pass" if tiles <= 4 or groups >= 1024 else "two_pass"


def _start(problem: Any) -> dict[str, int]:
    tile = max(2**15 // next_power_of_2(problem.register_bytes), 512)
    start = rules.starting_tile(problem, tile, 8, 128)
    if problem.dim is not None and problem.lines.cols == 1 and problem.lines.rows >= 1024:
        start["num_warps"] = min(start["num_warps"], 4)
        start["tile"] = min(start["tile"], 1024 if problem.lines.n <= 4096 else 2048)
    return start | {"waves": min(next_power_of_2(problem.numel // (256 * start["tile"])), 16)}


_TILED = (rules.cols_match_layout, rules.tile_fits_registers, rules.tile_is_used, rules.stages_can_overlap)
_KNOBS = {**rules.TILE_KNOBS, "num_stages": (1, 3)}


def variants(operator_for: OperatorFor) -> tuple[Variant, ...]:
    return (
        Variant(
            name="one_pass",
            summary="a program reduces whole lines: for many results, or a small input",
            launch=partial(one_pass, operator_for),
            replayable=True,
            any_size=True,
            knobs=_KNOBS,
            constraints=(*_TILED, enough_results),
            start=_start,
        ),
        Variant(
            name="two_pass",
            summary="programs share lines and a second launch combines them: for few results",
            launch=partial(two_pass, operator_for),
            replayable=True,
            any_size=True,
            knobs={**_KNOBS, "waves": rules.WAVES},
            constraints=(*_TILED, worth_splitting),
            start=_start,
        ),
    )


def _prefer_reduce(problem: Any) -> str:
    return gpu.prefer(problem) or prefer(problem)


def _describe_reduce(x: torch.Tensor, **options: Any) -> ReduceProblem:
    return ReduceProblem(**layout_of(x), **options)


def _describe_dot(x: torch.Tensor, y: torch.Tensor, **options: Any) -> DotProblem:
    return DotProblem(**shared_layout("dot", (x, y)), **options)


def _describe_dots(first: torch.Tensor, *others: torch.Tensor, **options: Any) -> DotsProblem:
    problem = DotsProblem(**shared_layout("dots", (first, *others)), **options)
    if problem.operands != 1 + len(others):
        raise InputError(f"pairs={problem.pairs} names {problem.operands} tensors, not {1 + len(others)}.")
    return problem


_VARIANTS = variants(operator_for)
_REDUCE = threaded(reduce_threaded, "lanes along each line, or across columns", tile=(256, 16384, 65536))
_DOTS = threaded(dots_threaded, "every product in one pass, each summed in a register", lanes=(8, 16, 32))
register(
    kernel_of(
        "reduce", "reduction of a tensor or along one axis", ReduceProblem, _describe_reduce, _prefer_reduce
    ),
    *_VARIANTS,
    Variant(
        name="vectors",
        summary="threads total 16 bytes at a time: for contiguous lines of halves and small integers",
        launch=gpu.vectors,
        replayable=True,
        any_size=True,
        knobs=gpu.VECTOR_KNOBS,
        constraints=(gpu.takes_problem, gpu.lanes_suit_lines),
        start=gpu.start_vectors,
    ),
    Variant(
        name="staged",
        summary="tiles pass through shared memory: for short lines, and for few or unaligned columns",
        launch=gpu.staged,
        replayable=True,
        any_size=True,
        knobs=gpu.STAGED_KNOBS,
        constraints=(gpu.takes_problem, gpu.tile_suits_lines),
        start=gpu.start_staged,
    ),
    Variant(
        name="short",
        summary="a thread has several whole lines in registers: for lines of up to 8 elements",
        launch=gpu.short,
        replayable=True,
        any_size=True,
        knobs=gpu.SHORT_KNOBS,
        constraints=(gpu.lines_are_short, gpu.sets_fit_registers),
        start=gpu.start_short,
    ),
    _REDUCE,
)
register(kernel_of("dot", "inner product", DotProblem, _describe_dot, prefer), *_VARIANTS, _DOTS)
register(
    kernel_of("dots", "several inner products in one pass", DotsProblem, _describe_dots, prefer),
    *_VARIANTS,
    _DOTS,
)
