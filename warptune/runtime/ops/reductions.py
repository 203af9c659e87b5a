"""`reduce`, `dot` and `dots`."""

from collections.abc import Sequence
from string import ascii_lowercase
from typing import Any

import torch
from torch import Tensor

from warptune.kernels.core.errors import InputError
from warptune.kernels.reduction.problem import MAX_PAIRS
from warptune.kernels.tensors import resolve_dim
from warptune.runtime import dispatch
from warptune.runtime.ops.derivatives import Gradients
from warptune.runtime.ops.op import Op
from warptune.runtime.ops.rules import axis_after_batch, result_type, widened
from warptune.runtime.ops.scans import SCAN

PAIRS_WANTED = f"dots takes a list of 1 to {MAX_PAIRS} pairs of tensors, such as [(r, r), (r, s)]."


def _empty_reduction(x: Tensor, *, dim: int | None, op: str, **_: Any) -> Tensor:
    kept = [] if dim is None else [n for axis, n in enumerate(x.shape) if axis != resolve_dim(dim, x.shape)]
    return x.new_empty(kept, dtype=result_type(op, x))


def _reduce_gradients(
    _: Sequence[bool],
    g: Tensor,
    y: Tensor,
    x: Tensor,
    *,
    dim: int | None,
    op: str,
    deterministic: bool | None,
) -> Gradients:
    if dim is not None and x.dim():
        g, y = g.unsqueeze(dim), y.unsqueeze(dim)
    if op == "sum":
        return [g.expand(x.shape)]
    if op == "prod":  # the product of all others, with no division, so that zeros are right
        lines = widened(x.reshape(-1) if dim is None else x)
        before, after = (
            SCAN(lines, dim=dim or 0, op=op, reverse=reverse, exclusive=True, deterministic=deterministic)
            for reverse in (False, True)
        )
        return [(g * (before * after).reshape(x.shape)).to(x.dtype)]
    taken = (x == y) | x.isnan()  # as in torch.amax, equal elements share the gradient
    return [torch.where(taken, widened(g) / taken.sum(dim, keepdim=True), 0).to(x.dtype)]


def _reduce_batch(x: Tensor, *, dim: int | None, **options: Any) -> Tensor:
    axis = 1 if dim is None else axis_after_batch(x, dim)
    return REDUCE(x[..., None].flatten(1) if dim is None or x.dim() == 1 else x, dim=axis, **options)


def _dot(tensors: tuple[Tensor, ...], out: Tensor | None, options: dict[str, Any]) -> Tensor:
    if tensors[0] is tensors[1] and out is None:
        return dispatch.launch("dots", tensors[:1], None, {"pairs": "aa", **options}).resize_(())
    return dispatch.launch("dot", tensors, out, options)


def _dots(operands: tuple[Tensor, ...], out: Tensor | None, options: dict[str, Any]) -> Tensor:
    """`operands` has the pairs one after the other."""
    distinct: list[Tensor] = []
    letters: dict[int, str] = {}
    pairs = ""
    for at, x in enumerate(operands):
        if (letter := letters.get(id(x))) is None:
            letter = letters[id(x)] = _letter(x, distinct)
        pairs += letter + "," if at % 2 else letter
    return dispatch.launch("dots", tuple(distinct), out, {"pairs": pairs[:-1], **options})


def _letter(x: Tensor, distinct: list[Tensor]) -> str:
    if not isinstance(x, Tensor):
        raise InputError(PAIRS_WANTED)
    for position, seen in enumerate(distinct):
        if x.data_ptr() == seen.data_ptr() and dispatch.signature(x) == dispatch.signature(seen):
            return ascii_lowercase[position]
    if len(distinct) == len(ascii_lowercase):
        raise InputError(f"dots takes at most {len(distinct)} distinct tensors.")
    distinct.append(x)
    return ascii_lowercase[len(distinct) - 1]


def _dots_gradients(needed: Sequence[bool], g: Tensor, _: Tensor, *operands: Tensor, **__: Any) -> Gradients:
    return [g[at // 2] * operands[at ^ 1] if need else None for at, need in enumerate(needed)]


REDUCE: Op = Op(
    "reduce",
    "(Tensor x, *, int? dim, str combine, bool? deterministic) -> Tensor",
    empty=_empty_reduction,
    gradients=_reduce_gradients,
    keeps=lambda op, **_: {"min": (0, 1), "max": (0, 1), "prod": (1,)}.get(op, ()),
    batched=_reduce_batch,
)
DOT = Op(
    "dot",
    "(Tensor x, Tensor y, *, bool? deterministic) -> Tensor",
    run=_dot,
    empty=lambda x, y, **_: x.new_empty((), dtype=result_type("sum", x)),
    gradients=lambda needed, g, *rest, **_: _dots_gradients(needed, g[None], *rest),
    keeps=lambda **_: (1, 2),
)
DOTS = Op(
    "dots",
    "(Tensor[] operands, *, bool? deterministic) -> Tensor",
    run=_dots,
    empty=lambda x, *rest, **_: x.new_empty((1 + len(rest)) // 2, dtype=result_type("sum", x)),
    gradients=_dots_gradients,
    keeps=lambda **_: range(1, 1 + 2 * MAX_PAIRS),
)
