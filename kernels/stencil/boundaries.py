"""What lies outside a field, on each of its axes."""

from collections.abc import Sequence
from typing import Any

import torch

from warptune.kernels.core.errors import InputError, quoted
from warptune.kernels.tensors import require_choice

BOUNDARIES = ("zero", "periodic", "valid", "reflect", "mirror", "nearest")
# Outside these, neighbours in the field are not neighbours in memory, or not in that order.
FOLDED = BOUNDARIES[3:]
HELP = f"what lies outside: {', '.join(BOUNDARIES)}; or one for each axis, with commas"


def as_text(boundary: Any) -> Any:
    """One for each axis as a problem holds them. Anything else is left for the problem to refuse."""
    if isinstance(boundary, str):
        return boundary
    if isinstance(boundary, (tuple, list)) and all(isinstance(name, str) for name in boundary):
        return ",".join(boundary)
    return repr(boundary)


def per_axis(boundary: Any, rank: int) -> tuple[str, ...]:
    names = [name.strip().lower() for name in as_text(boundary).split(",")]
    for name in names:
        require_choice("boundary", name, BOUNDARIES)
    if len(names) not in (1, rank):
        raise InputError(f"boundary={quoted(boundary)} must be one name, or one for each of the {rank} axes.")
    return tuple(names * rank if len(names) == 1 else names)


def canonical(boundary: Any, rank: int) -> str:
    names = per_axis(boundary, max(rank, 1))
    return names[0] if len(set(names)) == 1 else ",".join(names)


def sources(n: int, before: int, after: int, boundary: str, device: Any) -> torch.Tensor:
    """The index that each position from `-before` to `n + after` reads."""
    at = torch.arange(-before, n + after, device=device)
    if boundary == "periodic":
        return at % n
    if boundary == "nearest" or n == 1:
        return at.clamp(0, n - 1)
    period = 2 * n - 2 * (boundary == "mirror")
    return torch.minimum(at % period, period - (boundary == "reflect") - at % period)


def extended(
    x: torch.Tensor, before: Sequence[int], after: Sequence[int], boundaries: Sequence[str]
) -> torch.Tensor:
    """With what lies outside its last axes. A "valid" axis stays as it is."""
    for axis, low, high, boundary in zip(range(-len(before), 0), before, after, boundaries, strict=True):
        if boundary == "valid" or not (low or high):
            continue
        if boundary == "zero":
            x = torch.nn.functional.pad(x, [0, 0] * (-1 - axis) + [low, high])
        else:
            x = x.index_select(axis, sources(x.shape[axis], low, high, boundary, x.device))
    return x
