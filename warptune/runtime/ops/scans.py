"""`scan` and `linear_recurrence`. The gradient of each is a scan or recurrence in the other direction."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from warptune.kernels.axis.operators import identity_of
from warptune.kernels.core.dtypes import dtype_name
from warptune.kernels.scan.segments import moved_beside
from warptune.kernels.tensors import resolve_dim
from warptune.runtime import dispatch
from warptune.runtime.modes import is_transformed, needs_derivative
from warptune.runtime.ops.derivatives import Gradients
from warptune.runtime.ops.op import Op
from warptune.runtime.ops.rules import along_axis, result_type, widened


@dataclass(frozen=True)
class Direction:
    """Which way a scan runs. `offsets` holds the segments' offsets, if there are any."""

    dim: int
    reverse: bool
    deterministic: bool | None
    offsets: tuple[Tensor, ...] = ()

    @property
    def back(self) -> "Direction":
        return replace(self, reverse=not self.reverse)

    @property
    def options(self) -> dict[str, Any]:
        flags = {
            "reverse": self.reverse,
            "segmented": bool(self.offsets),
            "deterministic": self.deterministic,
        }
        return {"dim": self.dim, **flags}

    def scan(self, x: Tensor, op: str, exclusive: bool = False, out_dtype: str | None = None) -> Tensor:
        return SCAN(x, *self.offsets, op=op, exclusive=exclusive, out_dtype=out_dtype, **self.options)

    def accumulated(self, gradient: Tensor, gains: Tensor) -> Tensor:
        """The whole gradient of each state, if `gains` are its derivatives by the state before it."""
        later = self.back.delayed(gains)
        return LINEAR_RECURRENCE(
            later, gradient, *self.offsets, initial=False, out_dtype=None, **self.back.options
        )

    def delayed(self, x: Tensor, first: Tensor | float = 0) -> Tensor:
        """Each element's predecessor, and `first` where it has none."""
        return torch.where(
            self.heads(x), first, x.roll(-1 if self.reverse else 1, self.dim) if x.dim() else x
        )

    def heads(self, x: Tensor) -> Tensor:
        """Whether each position has no predecessor, in a shape that broadcasts to that of `x`."""
        if not x.dim():
            return x.new_ones((), dtype=torch.bool)
        edges = torch.arange((length := x.shape[self.dim]) + 1, device=x.device)
        marks = (edges == 0) | (edges == length)
        for offsets in self.offsets:
            marks = marks.index_fill(0, offsets.to(edges).clamp(0, length), True)
        return self.spread(marks[1:] if self.reverse else marks[:-1], x)

    def spread(self, row: Tensor, x: Tensor) -> Tensor:
        return row.view([-1] + [1] * (x.dim() - 1 - self.dim % x.dim()))


def _scan_gradients(
    _: Sequence[bool],
    g: Tensor,
    y: Tensor,
    x: Tensor,
    *offsets: Tensor,
    op: str,
    exclusive: bool,
    **options: Any,
) -> Gradients:
    along = Direction(options["dim"], options["reverse"], options["deterministic"], offsets)
    if op == "sum":
        return [along.back.scan(g, op, exclusive, dtype_name(x.dtype)), *[None] * len(offsets)]
    wide = widened(along.delayed(x, identity_of(op, "float64")) if exclusive else x, y)
    if wide.dtype != y.dtype:
        y = along.scan(wide, op)
    found = _inclusive_gradient(g.to(wide.dtype), y, wide, op, along)
    return [(along.back.delayed(found) if exclusive else found).to(x.dtype), *[None] * len(offsets)]


def _inclusive_gradient(g: Tensor, y: Tensor, x: Tensor, op: str, along: Direction) -> Tensor:
    if op == "prod":
        return along.delayed(y, 1) * along.accumulated(g, x)
    # As in torch.cummax, the last of equal elements is the one taken.
    taken = (x == y) | x.isnan()
    if op == "logsumexp":  # which is a maximum where it is infinite
        by_state, by_element = (
            torch.where(y.isinf(), limit.to(y.dtype), (term - y).masked_fill(y.isinf(), 0).exp())
            for limit, term in ((~taken, along.delayed(y, -math.inf)), (taken, x))
        )
        return by_element * along.accumulated(g, by_state)
    if not x.dim():
        return g
    # By position, since a mask would turn one infinite gradient into many NaN.
    length = x.shape[along.dim]
    marks = torch.where(taken, along.spread(torch.arange(length, device=x.device), x), length * along.reverse)
    return torch.zeros_like(g).scatter_add(along.dim, along.scan(marks, "min" if along.reverse else "max"), g)


def _recurrence_gradients(
    needed: Sequence[bool],
    g: Tensor,
    h: Tensor,
    a: Tensor,
    b: Tensor,
    *rest: Tensor,
    initial: bool,
    **options: Any,
) -> Gradients:
    along = Direction(options["dim"], options["reverse"], options["deterministic"], rest[initial:])
    state = (rest[0].unsqueeze(along.dim) if h.dim() else rest[0]) if initial else None
    if needs_derivative((g, h, a, *rest)) or is_transformed():  # in steps that have derivatives themselves
        by_b = along.accumulated(widened(g, a), a.conj().resolve_conj())
        by_a = by_b * along.delayed(h, 0 if state is None else state).conj() if needed[0] else None
    else:
        # The initial state's gradient is made from that of b, which must then be as precise.
        kind = torch.promote_types(b.dtype, rest[0].dtype) if initial and needed[2] else b.dtype
        by_b, *others = RECURRENCE_BACKWARD(
            a, g.resolve_conj().resolve_neg(), *[h] * needed[0], *rest,
            initial=initial, fixed_gates=not needed[0], out_dtype=dtype_name(kind), **along.options,
        )  # fmt: skip
        by_a = others[0] if others else None
    found = [None if by_a is None else by_a.to(a.dtype), by_b.to(b.dtype), *[None] * len(rest)]
    if initial and needed[2]:
        found[2] = _by_initial(a, by_b, along).to(rest[0].dtype)
    return found


def _by_initial(a: Tensor, by_b: Tensor, along: Direction) -> Tensor:
    """It reads only each segment's first element."""
    if not a.dim() or not a.shape[along.dim]:
        return (a.conj() * by_b).sum(along.dim)
    if not along.offsets:
        return widened(a.select(along.dim, -along.reverse)).conj() * by_b.select(along.dim, -along.reverse)
    offsets = along.offsets[0].to(a.device, torch.int64)
    firsts = (offsets[1:] - 1 if along.reverse else offsets[:-1]).clamp(0, a.shape[along.dim] - 1)
    terms = widened(a.index_select(along.dim, firsts)).conj() * by_b.index_select(along.dim, firsts)
    return torch.where(along.spread(offsets.diff() > 0, a), terms, 0).sum(along.dim)


def _run(name: str, operands: tuple[Tensor, ...], out: Any, options: dict[str, Any]) -> Any:
    if options["segmented"] and operands[-1].is_cpu and (x := operands[0]).is_cuda:
        length = x.shape[resolve_dim(options["dim"], x.shape)] if x.dim() else 1
        operands = (*operands[:-1], moved_beside(x, operands[-1], length))
    return dispatch.launch(name, operands, out, options)


def _batch(op: Op, /, *stacks: Tensor, **options: Any) -> Tensor | None:
    """Each call with segments of its own is launched by itself."""
    if not options["segmented"]:
        return along_axis(op, *stacks, **options)
    if stacks[-1].stride(0) or not len(stacks[-1]):
        return None
    return along_axis(lambda *tensors, **given: op(*tensors, stacks[-1][0], **given), *stacks[:-1], **options)


def _empty_gradients(
    a: Tensor, g: Tensor, *_: Tensor, out_dtype: str, fixed_gates: bool, **__: Any
) -> list[Tensor]:
    return [
        torch.empty_like(g, dtype=kind) for kind in [getattr(torch, out_dtype), a.dtype][: 2 - fixed_gates]
    ]


_ALONG = "int dim, bool reverse, str? out_dtype, bool? deterministic"
SCAN: Op = Op(
    "scan",
    f"(Tensor x, Tensor? offsets, *, str combine, bool exclusive, {_ALONG}) -> Tensor",
    optional=("segmented",),
    run=partial(_run, "scan"),
    empty=lambda x, *_, op, out_dtype, **__: torch.empty_like(x, dtype=result_type(op, x, out_dtype)),
    gradients=_scan_gradients,
    keeps=lambda op, **_: (2,) if op == "sum" else (0, 1, 2),
    batched=lambda *stacks, **options: _batch(SCAN, *stacks, **options),
)
LINEAR_RECURRENCE: Op = Op(
    "linear_recurrence",
    f"(Tensor a, Tensor b, Tensor? initial, Tensor? offsets, *, {_ALONG}) -> Tensor",
    optional=("initial", "segmented"),
    run=partial(_run, "linear_recurrence"),
    empty=lambda a, b, *_, out_dtype, **__: torch.empty_like(
        b, dtype=result_type("recurrence", b, out_dtype)
    ),
    gradients=_recurrence_gradients,
    keeps=lambda **_: (0, 1, 3, 4),
    batched=lambda *stacks, **options: _batch(LINEAR_RECURRENCE, *stacks, **options),
)
RECURRENCE_BACKWARD = Op(
    "linear_recurrence_backward",
    f"(Tensor[] operands, *, bool initial, bool segmented, bool fixed_gates, {_ALONG}) -> Tensor[]",
    run=partial(_run, "linear_recurrence_backward"),
    empty=_empty_gradients,
)
