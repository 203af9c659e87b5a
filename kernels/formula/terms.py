"""The values of a function that is being traced, and how an operation on them is recorded in its graph.

Their attributes begin with an underscore, since on a field any other name is one of torch's methods.
"""

from collections.abc import Callable
from numbers import Real
from typing import Any, NoReturn, Self

import numpy as np
import torch

from warptune.kernels.core.errors import InputError
from warptune.kernels.formula.graph import Builder, Ref, Result
from warptune.kernels.formula.operations import COMPARISONS

MAX_OPERATIONS = 4000


class Trace(Builder):
    """`rank` is the number of shifted axes, once a shift has shown it.

    `conditions` are the arguments that &, |, ^ or ~ are applied to.
    """

    rank = 0
    conditions: tuple[int, ...] = ()


def refusal(message: str) -> Callable[..., NoReturn]:
    def refuse(*_: Any, **__: Any) -> NoReturn:
        raise InputError(message)

    return refuse


class _AnyDtype:
    """A trace serves every dtype."""

    def __eq__(self, other: object) -> bool:
        if other is not self:
            raise InputError("a stencil serves every dtype, so it cannot test one; pass what depends on it")
        return True

    __hash__ = object.__hash__


class Term:
    """A field, or something computed from fields and numbers. `truth` says that it is a comparison."""

    dtype = _AnyDtype()

    def __init__(self, trace: Trace, ref: Ref, truth: bool = False) -> None:
        self._trace, self._own, self._truth, self._changed_at = trace, ref, truth, ""

    @property
    def _ref(self) -> Ref:
        """After `a += b`, another name for `a` has the new value of a field, but the old of a number."""
        if self._changed_at:
            raise InputError(
                f"{self._changed_at}, changes in place a value that is used again by another name; "
                "write a = a + b there"
            )
        return self._own

    def _with(self, ref: Ref, truth: bool = False) -> Self:
        return type(self)(self._trace, ref, truth)


class Total:
    """A sum, minimum or maximum over the whole field, which can only be returned."""

    def __init__(self, result: Result) -> None:
        self.result = result

    __bool__ = __float__ = __getitem__ = __getattr__ = __torch_function__ = refuse = staticmethod(
        refusal("a sum, min or max is known only after the pass; return it, and use it after the call")
    )


def _ref(trace: Trace, x: Any) -> Ref:
    if isinstance(x, Term) and x._trace is trace:
        return x._ref
    if isinstance(x, Total):
        x.refuse()
    if isinstance(x, torch.Tensor | np.ndarray) and not (x.ndim or getattr(x, "requires_grad", False)):
        x = x.item()
    if not isinstance(x, Real | np.bool_):
        raise InputError(f"a {type(x).__name__} from outside cannot be used; pass it as an argument")
    return trace.constant(float(x))


def apply(op: str, *args: Any) -> Term:
    first = next(x for x in args if isinstance(x, Term))
    trace = first._trace
    if len(trace.nodes) > 4 * MAX_OPERATIONS:
        raise InputError(f"a stencil has at most {MAX_OPERATIONS:,} operations; split it into several")
    return first._with(trace.add(op, *[_ref(trace, x) for x in args]), op in COMPARISONS)


def is_truth(x: Any) -> bool:
    return x._truth if isinstance(x, Term) else isinstance(x, bool | np.bool_)


def marked(x: Term, truth: bool) -> Term:
    return x._with(x._ref, truth)


def full(like: Term, fill_value: Any) -> Term:
    return like._with(_ref(like._trace, fill_value))
