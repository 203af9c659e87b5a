"""The operators that only scans have: the recurrences, and each operator within segments."""

import functools
from dataclasses import replace
from typing import Any

import triton
import triton.language as tl

from warptune.kernels.axis.operators import Operator, _logsumexp, _max, _min, _prod, _sum
from warptune.kernels.axis.operators import operator_for as plain_operator_for
from warptune.kernels.core.dtypes import COMPLEX


@triton.jit
def _recurrence(a1: tl.tensor, h1: tl.tensor, a2: tl.tensor, h2: tl.tensor) -> tl.tuple:
    # A run of gains can overflow where the serial loop, whose state is still zero, stays finite.
    # So zero times anything but NaN is zero.
    gain = tl.where(tl.minimum(tl.abs(a1), tl.abs(a2), propagate_nan=tl.PropagateNan.ALL) == 0, 0.0, a1 * a2)
    return gain, tl.where((h1 == 0) & (a2 == a2), h2, a2 * h1 + h2)


@triton.jit
def _complex_recurrence(
    a1: tl.tensor, b1: tl.tensor, x1: tl.tensor, y1: tl.tensor,
    a2: tl.tensor, b2: tl.tensor, x2: tl.tensor, y2: tl.tensor,
) -> tl.tuple:  # fmt: skip
    """Gains are a + bi, and states x + yi. A product that overflows has NaN parts, so a zero cancels them."""
    size1, size2 = tl.abs(a1) + tl.abs(b1), tl.abs(a2) + tl.abs(b2)
    no_gain, no_state = (size1 == 0) | (size2 == 0), (x1 == 0) & (y1 == 0)
    return (
        tl.where(no_gain, 0.0, a1 * a2 - b1 * b2),
        tl.where(no_gain, 0.0, a1 * b2 + b1 * a2),
        tl.where(no_state, x2, a2 * x1 - b2 * y1 + x2),
        tl.where(no_state, y2, a2 * y1 + b2 * x1 + y2),
    )


@triton.jit
def _within(head1: tl.tensor, head2: tl.tensor, later: tl.tuple, joined: tl.tuple) -> tl.tuple:
    """A run that holds a segment's first element takes nothing from before it, not even a NaN."""
    state: tl.tuple = (head1 | head2,)
    for i in tl.static_range(len(later)):
        state = state + (tl.where(head2 != 0, later[i], joined[i]),)
    return state


# Triton cannot make one function from another, so each operator has its own.
@triton.jit
def _sum_within(head1: tl.tensor, a: tl.tensor, head2: tl.tensor, b: tl.tensor) -> tl.tuple:
    return _within(head1, head2, (b,), (_sum(a, b),))


@triton.jit
def _prod_within(head1: tl.tensor, a: tl.tensor, head2: tl.tensor, b: tl.tensor) -> tl.tuple:
    return _within(head1, head2, (b,), (_prod(a, b),))


@triton.jit
def _min_within(head1: tl.tensor, a: tl.tensor, head2: tl.tensor, b: tl.tensor) -> tl.tuple:
    return _within(head1, head2, (b,), (_min(a, b),))


@triton.jit
def _max_within(head1: tl.tensor, a: tl.tensor, head2: tl.tensor, b: tl.tensor) -> tl.tuple:
    return _within(head1, head2, (b,), (_max(a, b),))


@triton.jit
def _logsumexp_within(head1: tl.tensor, a: tl.tensor, head2: tl.tensor, b: tl.tensor) -> tl.tuple:
    return _within(head1, head2, (b,), (_logsumexp(a, b),))


@triton.jit
def _recurrence_within(
    head1: tl.tensor, a1: tl.tensor, h1: tl.tensor, head2: tl.tensor, a2: tl.tensor, h2: tl.tensor
) -> tl.tuple:
    return _within(head1, head2, (a2, h2), _recurrence(a1, h1, a2, h2))


@triton.jit
def _complex_within(
    head1: tl.tensor, a1: tl.tensor, b1: tl.tensor, x1: tl.tensor, y1: tl.tensor,
    head2: tl.tensor, a2: tl.tensor, b2: tl.tensor, x2: tl.tensor, y2: tl.tensor,
) -> tl.tuple:  # fmt: skip
    return _within(head1, head2, (a2, b2, x2, y2), _complex_recurrence(a1, b1, x1, y1, a2, b2, x2, y2))


_WITHIN = {
    "sum": _sum_within,
    "prod": _prod_within,
    "min": _min_within,
    "max": _max_within,
    "logsumexp": _logsumexp_within,
    "recurrence": _recurrence_within,
    "complex": _complex_within,
}


def operator_for(problem: Any) -> Operator:
    if problem.op == "recurrence":
        name = "complex" if problem.dtype in COMPLEX else "recurrence"
        operator = _recurrence_operator(name, problem.work_dtype, problem.backward)
    else:
        name, operator = problem.op, plain_operator_for(problem)
    return _in_segments(name, operator) if problem.segmented else operator


@functools.cache
def _recurrence_operator(name: str, dtype: str, backward: bool) -> Operator:
    combine, identity = (_complex_recurrence, (1, 0, 0, 0)) if name == "complex" else (_recurrence, (1, 0))
    return Operator(
        combine, (getattr(tl, dtype),) * len(identity), identity, joint=True, commutes=False,
        parts=len(identity) // 2, recurrence=True, backward=backward,
    )  # fmt: skip


@functools.cache
def _in_segments(name: str, operator: Operator) -> Operator:
    head = tl.int64 if operator.dtypes[0].primitive_bitwidth == 64 else tl.int32
    return replace(
        operator, combine=_WITHIN[name], dtypes=(head, *operator.dtypes), identity=(0, *operator.identity),
        joint=True, commutes=False, heads=1,
    )  # fmt: skip
