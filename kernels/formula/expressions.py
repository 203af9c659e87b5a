"""What a user's function gets for each argument: a term with the operators and methods of a tensor."""

import functools
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from warptune.kernels.core.errors import InputError
from warptune.kernels.formula.functions import function_named
from warptune.kernels.formula.terms import Term, Total, refusal

# Where NumPy means something else than torch.
_NUMPY_NAMES = {"equal": "eq", "sign": "sign_or_nan"}


class Expression(Term):
    def __getitem__(self, shift: Any) -> "Expression":
        parts = shift if isinstance(shift, tuple | list) else (shift,)
        if not all(isinstance(part, int | np.integer) for part in parts) or not 1 <= len(parts) <= 3:
            raise InputError(
                "a shift is one to three constant whole numbers, as in u[0, -1]; "
                "to choose between shifts, use torch.where"
            )
        if self._trace.rank not in (0, len(parts)):
            raise InputError(
                f"this shift has {len(parts)} axes and an earlier one {self._trace.rank}; "
                "write 0 for an axis that is not shifted"
            )
        self._trace.rank = len(parts)
        z, y, x = (0, 0, *map(int, parts))[-3:]
        return self._with(self._trace.shifted(self._ref, (z, y, x)), self._truth)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        if name == "where":
            return lambda condition, other: function_named(name, ".where")(condition, self, other)
        return functools.partial(function_named(name, f".{name}"), self)

    @classmethod
    def __torch_function__(cls, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = function.__name__.removeprefix("special_")
        kwargs = {key: x for key, x in (kwargs or {}).items() if key != "inplace" or x}
        return function_named(name, f"torch.{name}")(*args, **kwargs)

    def __array_ufunc__(self, function: Any, method: str, *args: Any, **kwargs: Any) -> Any:
        name = function.__name__ if method == "__call__" else f"{function.__name__}.{method}"
        return function_named(_NUMPY_NAMES.get(name, name), f"numpy.{name}")(*args, **kwargs)

    def __array_function__(self, function: Any, _: Any, args: Any, kwargs: Any) -> Any:
        return function_named(function.__name__, f"numpy.{function.__name__}")(*args, **kwargs)

    __hash__ = object.__hash__
    __bool__ = refusal(
        "an argument has no value yet, so if, and, or, not, min() and max() cannot test it; "
        "use torch.where, &, |, ~, torch.minimum or torch.maximum"
    )
    __float__ = refusal("an argument has no value yet; use torch's functions on it, not those of math")
    __index__ = __int__ = refusal(
        "an argument has no value yet; take counts and shifts from constants outside the function"
    )
    __iter__ = __len__ = refusal("a field has no items to loop over; shift it, as in u[0, 1]")
    __floordiv__ = __rfloordiv__ = refusal("// is not known in a stencil; write torch.floor(a / b)")
    __setitem__ = refusal("a field cannot be assigned to; build a new one with torch.where")


def _method(name: str, reflected: bool = False) -> Callable[..., Any]:
    function = function_named(name, name)
    return lambda *args: function(*(args[::-1] if reflected else args))


def _in_place(name: str) -> Callable[..., Any]:
    function = _method(name)

    def changed(x: Expression, other: Any) -> Any:
        result, caller = function(x, other), sys._getframe(1)
        x._changed_at = f"{caller.f_code.co_filename}, line {caller.f_lineno}"
        return result

    return changed


for _name in ("add", "sub", "mul", "truediv", "pow", "mod", "and", "or", "xor"):
    setattr(Expression, f"__i{_name}__", _in_place(_name))
    for _prefix in ("", "r"):
        setattr(Expression, f"__{_prefix}{_name}__", _method(_name, bool(_prefix)))
        setattr(Total, f"__{_prefix}{_name}__", Total.refuse)
for _name in ("lt", "le", "gt", "ge", "eq", "ne", "neg", "pos", "abs", "invert", "round"):
    setattr(Expression, f"__{_name}__", _method(_name))
    setattr(Total, f"__{_name}__", Total.refuse)
