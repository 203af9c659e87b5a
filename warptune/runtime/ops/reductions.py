"""`reduce`, `dot` and `dots`."""

import functools
import math
from collections.abc import Callable, Sequence
from operator import itemgetter
from string import ascii_lowercase
from typing import Any

import torch
from torch import Tensor

from warptune.kernels.axis.operators import ARITHMETIC, result_dtype
from warptune.kernels.core.dtypes import dtype_name, working_dtype
from warptune.kernels.core.errors import InputError, quoted
from warptune.kernels.reduction.problem import MAX_PAIRS
from warptune.kernels.tensors import Shape, resolve_dim
from warptune.runtime import dispatch
from warptune.runtime.ops.derivatives import Gradients
from warptune.runtime.ops.op import Op
from warptune.runtime.ops.rules import result_type, widened
from warptune.runtime.ops.scans import Direction
from warptune.runtime.signatures import signature

PAIRS_WANTED = f"dots takes a list of 1 to {MAX_PAIRS} pairs of tensors, such as [(r, r), (r, s)]."


def axes_of(dim: Any, shape: Sequence[int]) -> list[int]:
    """In order. A tensor of no axes has none to reduce."""
    if dim is None:
        return list(range(len(shape)))
    axes = sorted([resolve_dim(item, shape) for item in (dim if isinstance(dim, (tuple, list)) else [dim])])
    if not axes or len(set(axes)) < len(axes):
        raise InputError(f"dim={quoted(dim)} must name one or more different axes, or be None for all.")
    return axes if len(shape) else []


def _reduce(tensors: tuple[Tensor, ...], out: Tensor | None, options: dict[str, Any]) -> Tensor:
    """Several axes take a launch for each run of them that is evenly spaced in memory, the longest first."""
    if not isinstance(options["dim"], (tuple, list)):
        return dispatch.launch("reduce", tensors, out, options)
    (x,), op = tensors, str(options["op"])
    dispatch.check_tensors("reduce", tensors)
    axes = axes_of(options["dim"], x.shape)
    if len(axes) in (1, x.dim()):
        return dispatch.launch(
            "reduce", tensors, out, options | {"dim": axes[0] if x.dim() > len(axes) else None}
        )
    kept = [axis for axis in range(x.dim()) if axis not in axes]
    if op.startswith("arg") or not x.numel():  # positions count in row-major order
        x = x.permute(*kept, *axes).flatten(len(kept))
    else:
        shape, strides = _with_runs(x.shape, x.stride(), tuple(kept))
        x = x.as_strided(shape, strides)
    result = options["out_dtype"] or result_dtype(op, dtype_name(x.dtype))
    between = working_dtype(dtype_name(x.dtype), result) if op in ARITHMETIC else None
    while x.dim() > len(kept) + 1:
        x = dispatch.launch("reduce", (x,), None, options | {"dim": -1, "out_dtype": between})
    return dispatch.launch("reduce", (x,), out, options | {"dim": -1, "out_dtype": result})


@functools.lru_cache(maxsize=1024)
def _with_runs(shape: Shape, strides: Shape, kept: Shape) -> tuple[Shape, ...]:
    """A shape and strides: the kept axes, and then the others merged, with the longest last."""
    runs: list[tuple[int, int]] = []
    for step, n in sorted((strides[at], n) for at, n in enumerate(shape) if at not in kept and n > 1):
        if runs and step == runs[-1][0] * runs[-1][1]:
            runs[-1] = (runs[-1][0] * n, runs[-1][1])
        else:
            runs.append((n, step))
    return tuple(zip(*[(shape[at], strides[at]) for at in kept], *sorted(runs or [(1, 1)]), strict=True))


def _empty_reduction(x: Tensor, *, dim: Any, op: str, out_dtype: str | None, **_: Any) -> Tensor:
    axes = axes_of(dim, x.shape)
    return x.new_empty(
        [n for at, n in enumerate(x.shape) if at not in axes], dtype=result_type(op, x, out_dtype)
    )


def _reduce_gradients(
    _: Sequence[bool], g: Tensor, y: Tensor, x: Tensor, *, dim: Any, op: str, **options: Any
) -> Gradients:
    axes = axes_of(dim, x.shape)
    for axis in axes:
        g, y = g.unsqueeze(axis), y.unsqueeze(axis)
    if op == "mean":
        g = widened(g) / math.prod([x.shape[axis] for axis in axes])
    if op in ("sum", "mean") or not axes:
        return [g.to(x.dtype).expand(x.shape)]
    if op == "prod":  # the product of all others, with no division, so that zeros are right
        last = list(range(x.dim() - len(axes), x.dim()))
        moved = widened(x, y).movedim(axes, last)
        lines, along = moved.flatten(last[0]), Direction(-1, False, options["deterministic"])
        others = along.scan(lines, op, exclusive=True) * along.back.scan(lines, op, exclusive=True)
        return [(g * others.reshape(moved.shape).movedim(last, axes)).to(x.dtype)]
    if y.dtype != x.dtype:  # rounded, it would equal other elements, or none
        y = REDUCE(x.detach(), dim=axes, op=op, out_dtype=None, deterministic=None).reshape(y.shape)
    taken = (x == y) | x.isnan()  # as in torch.amax, equal elements share the gradient
    return [torch.where(taken, widened(g) / taken.sum(axes, keepdim=True), 0).to(x.dtype)]


def _reduce_batch(x: Tensor, *, dim: Any, **options: Any) -> Tensor:
    axes = [axis + 1 for axis in axes_of(dim, x.shape[1:])]
    return REDUCE(x if axes else x[:, None], dim=axes or 1, **options)


def _dot(tensors: tuple[Tensor, ...], out: Tensor | None, options: dict[str, Any]) -> Tensor:
    if tensors[0] is tensors[1] and out is None:
        return dispatch.launch("dots", tensors[:1], None, {"pairs": "aa", **options}).resize_(())
    return dispatch.launch("dot", tensors, out, options)


def _dots(operands: tuple[Tensor, ...], out: Tensor | None, options: dict[str, Any]) -> Tensor:
    """`operands` has the pairs one after the other. Equal views of one tensor count as that tensor."""
    marks: list[Any] = [*map(id, operands)]
    pairs, pick = _pairs(*map(marks.index, marks))
    try:
        distinct = pick(operands)[:-1]
        if len({*map(Tensor.data_ptr, distinct)}) < len(distinct):
            marks = [(x.data_ptr(), signature(x)) for x in operands]
            pairs, pick = _pairs(*map(marks.index, marks))
            distinct = pick(operands)[:-1]
    except (TypeError, RuntimeError):
        raise InputError(PAIRS_WANTED) from None
    if len(distinct) > len(ascii_lowercase):
        raise InputError(f"dots takes at most {len(ascii_lowercase)} distinct tensors.")
    return dispatch.launch("dots", distinct, out, {"pairs": pairs, **options})


@functools.lru_cache(maxsize=1024)
def _pairs(*firsts: int) -> tuple[str, Callable[[Any], tuple[Tensor, ...]]]:
    """From where each operand first appears: their letters, and what picks each once, and then a spare."""
    distinct = sorted(set(firsts))
    letters = [chr(ord("a") + distinct.index(first)) for first in firsts]
    return ",".join(map(str.__add__, letters[::2], letters[1::2])), itemgetter(*distinct, 0)


def _dots_gradients(needed: Sequence[bool], g: Tensor, _: Tensor, *operands: Tensor, **__: Any) -> Gradients:
    return [g[at // 2] * operands[at ^ 1] if need else None for at, need in enumerate(needed)]


REDUCE: Op = Op(
    "reduce",
    "(Tensor x, *, int[1]? dim, str combine, str? out_dtype, bool? deterministic) -> Tensor",
    run=_reduce,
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
