"""`scan` and `linear_recurrence`. The gradient of each is a scan or recurrence in the other direction."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from warptune.kernels.axis.operators import identity_of
from warptune.runtime.ops.derivatives import Gradients
from warptune.runtime.ops.op import Op
from warptune.runtime.ops.rules import along_axis, result_type, widened


def delayed(x: Tensor, dim: int, reverse: bool, first: float = 0) -> Tensor:
    """Each element's predecessor in a scan, and `first` where it has none."""
    if not x.dim():
        return torch.full_like(x, first)
    padding = [0, 0] * (x.dim() - 1 - dim % x.dim()) + ([0, 1] if reverse else [1, 0])
    return torch.nn.functional.pad(x, padding, value=first).narrow(dim, int(reverse), x.shape[dim])


def _accumulated(
    gradient: Tensor, gains: Tensor, *, dim: int, reverse: bool, deterministic: bool | None
) -> Tensor:
    """The whole gradient of each state, if `gains` are its derivatives by the state before it."""
    later = delayed(gains, dim, not reverse)
    return LINEAR_RECURRENCE(later, gradient, dim=dim, reverse=not reverse, deterministic=deterministic)


def _scan_gradients(
    _: Sequence[bool], g: Tensor, y: Tensor, x: Tensor, *, op: str, exclusive: bool, **along: Any
) -> Gradients:
    dim, reverse = along["dim"], along["reverse"]
    if op == "sum":
        return [SCAN(g, op=op, exclusive=exclusive, **along | {"reverse": not reverse})]
    wide = widened(delayed(x, dim, reverse, identity_of(op, "float64")) if exclusive else x)
    if wide.dtype != x.dtype:
        y = SCAN(wide, op=op, exclusive=False, **along)
    found = _inclusive_gradient(widened(g), y, wide, op, along)
    return [(delayed(found, dim, not reverse) if exclusive else found).to(x.dtype)]


def _inclusive_gradient(g: Tensor, y: Tensor, x: Tensor, op: str, along: dict[str, Any]) -> Tensor:
    dim, reverse = along["dim"], along["reverse"]
    if op == "prod":
        return delayed(y, dim, reverse, 1) * _accumulated(g, x, **along)
    # As in torch.cummax, the last of equal elements is the one taken.
    taken = (x == y) | x.isnan()
    if op == "logsumexp":  # which is a maximum where it is infinite
        by_state, by_element = (
            torch.where(y.isinf(), limit.to(y.dtype), (term - y).masked_fill(y.isinf(), 0).exp())
            for limit, term in ((~taken, delayed(y, dim, reverse, -math.inf)), (taken, x))
        )
        return by_element * _accumulated(g, by_state, **along)
    if not x.dim():
        return g
    # By position, since a mask would turn one infinite gradient into many NaN.
    positions = torch.arange(x.shape[dim], device=x.device).view([-1] + [1] * (x.dim() - 1 - dim % x.dim()))
    marks = torch.where(taken, positions, x.shape[dim] if reverse else 0)
    sources = SCAN(marks, op="min" if reverse else "max", exclusive=False, **along)
    return torch.zeros_like(g).scatter_add(dim, sources, g)


def _recurrence_gradients(
    needed: Sequence[bool], g: Tensor, h: Tensor, a: Tensor, _: Tensor, **along: Any
) -> Gradients:
    total = _accumulated(g, a, **along)
    return total * delayed(h, along["dim"], along["reverse"]) if needed[0] else None, total


SCAN: Op = Op(
    "scan",
    "(Tensor x, *, int dim, str combine, bool reverse, bool exclusive, bool? deterministic) -> Tensor",
    empty=lambda x, *, op, **_: torch.empty_like(x, dtype=result_type(op, x)),
    gradients=_scan_gradients,
    keeps=lambda op, **_: () if op == "sum" else (0, 1),
    batched=lambda x, **options: along_axis(SCAN, x, **options),
)
LINEAR_RECURRENCE: Op = Op(
    "linear_recurrence",
    "(Tensor a, Tensor b, *, int dim, bool reverse, bool? deterministic) -> Tensor",
    empty=lambda a, b, **_: torch.empty_like(b),
    gradients=_recurrence_gradients,
    keeps=lambda **_: (0, 1),
    batched=lambda a, b, **options: along_axis(LINEAR_RECURRENCE, a, b, **options),
)
