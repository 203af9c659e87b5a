"""The functions that a stencil may call, by torch's names, in terms of a graph's operations."""

import functools
import inspect
from collections.abc import Callable
from numbers import Real
from typing import Any

import numpy as np
import torch

from warptune.kernels.core.errors import InputError
from warptune.kernels.formula.graph import TOTALS, Result
from warptune.kernels.formula.operations import BINARY, UNARY
from warptune.kernels.formula.terms import Term, Total, apply, full, is_truth, marked

NOT_BITS = "&, |, ^ and ~ take conditions, not bits"


def _copy(x: Term) -> Term:
    return marked(x, x._truth)


def _where(condition: Any, input: Any, other: Any) -> Term:
    return marked(apply("where", condition, input, other), is_truth(input) and is_truth(other))


def _truth(x: Any) -> Any:
    return x if is_truth(x) else x != 0


def _bitwise(name: str, *args: Any) -> Any:
    for x in args:
        if isinstance(x, Term) and (node := x._trace.nodes[x._ref.node]).op == "field":
            x._trace.conditions += (int(node.value),)
        elif not (is_truth(x) or isinstance(x, Total)):
            raise InputError(f"{NOT_BITS}; compare first, as in x != 0")
    return _FUNCTIONS[f"logical_{name}"](*args)


def _add(a: Any, b: Any) -> Term:
    return _where(a, True, b) if is_truth(a) and is_truth(b) else apply("add", a, b)


def _power(x: Any, exponent: Any) -> Any:
    if not isinstance(exponent, Real) or exponent not in (0.5, *range(-8, 9)):
        return apply("pow", x, exponent)
    if exponent == 0.5:
        return apply("sqrt", x)
    if (n := int(float(exponent))) <= 1:
        return _copy(x) if n == 1 else 1 / _power(x, -n) if n else full(x, 1)
    half = _power(x, n // 2)
    return half * half * x if n % 2 else half * half


def _converted(x: Term, dtype: Any) -> Term:
    if dtype is not Term.dtype and dtype not in (
        torch.float32,
        torch.float64,
        float,
        np.float32,
        np.float64,
    ):
        raise InputError("everything in a stencil has its fields' dtype; convert the result after the call")
    return marked(x, False)


def _clamp(x: Any, min: Any = None, max: Any = None) -> Any:
    """At a constant bound the gradient passes, as in torch."""
    if min is not None:
        x = apply("maximum", x, min) if isinstance(min, Term) else _where(x < min, min, x)
    if max is not None:
        x = apply("minimum", x, max) if isinstance(max, Term) else _where(x > max, max, x)
    return _copy(x)


def _remainder(a: Any, b: Any) -> Term:
    rest: Any = apply("fmod", a, b)
    return _where((rest != 0) & ((rest < 0) != (b < 0)), rest + b, rest)


def _total(kind: str, x: Term, *others: Any, **options: Any) -> Any:
    if kind != "sum" and len(others) == 1 and isinstance(others[0], Term | torch.Tensor):
        return apply(f"{kind}imum", x, *others)
    if others or options:
        raise InputError(
            f"{kind} is over the whole field, and takes no axis; reduce the result after the call"
        )
    return Total(Result(kind, x._ref))


_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{op: functools.partial(lambda op, x: apply(op, x), op) for op in UNARY},
    **{op: functools.partial(lambda op, x, other: apply(op, x, other), op) for op in BINARY},
    **{kind: functools.partial(_total, kind) for kind in TOTALS},
    **{f"bitwise_{name}": functools.partial(_bitwise, name) for name in ("and", "or", "xor", "not")},
    "add": _add,
    "mul": lambda a, b: marked(apply("mul", a, b), is_truth(a) and is_truth(b)),
    "gt": lambda a, b: apply("lt", b, a),
    "ge": lambda a, b: apply("le", b, a),
    "pow": _power,
    "remainder": _remainder,
    "where": _where,
    "masked_fill": lambda x, mask, value: _where(mask, value, x),
    "clamp": _clamp,
    "clamp_min": _clamp,
    "clamp_max": lambda x, max: _clamp(x, None, max),
    "relu": lambda x: _where(x <= 0, 0, x),
    "sign": lambda x: apply("sub", x > 0, x < 0),
    "sign_or_nan": lambda x: _where(x != x, x, apply("sub", x > 0, x < 0)),
    "square": lambda x: x * x,
    "reciprocal": lambda x: 1 / x,
    "rsqrt": lambda x: apply("div", 1, apply("sqrt", x)),
    "lerp": lambda start, end, weight: start + weight * (end - start),
    "isnan": lambda x: apply("ne", x, x),
    "isinf": lambda x: abs(x) == np.inf,
    "isfinite": lambda x: abs(x) < np.inf,
    "logical_and": lambda a, b: _where(a, _truth(b), False),
    "logical_or": lambda a, b: _where(a, True, _truth(b)),
    "logical_xor": lambda a, b: apply("ne", _truth(a), _truth(b)),
    "logical_not": lambda x: apply("eq", x, 0),
    "zeros_like": lambda x: full(x, 0),
    "ones_like": lambda x: full(x, 1),
    "full_like": full,
    "float": lambda x: marked(x, False),
    "to": _converted,
    "positive": _copy,
    "fmin": lambda a, b: _where((a != a) | (b < a), b, a),
    "fmax": lambda a, b: _where((a != a) | (b > a), b, a),
    "silu": lambda x: x * apply("sigmoid", x),
    "softplus": lambda x: _where(x > 20, x, apply("log1p", apply("exp", _clamp(x, None, 20)))),
}
_ALIASES = {
    "absolute": "abs", "fabs": "abs", "negative": "neg", "subtract": "sub", "multiply": "mul",
    "divide": "div", "true_divide": "div", "truediv": "div", "power": "pow", "mod": "remainder",
    "clip": "clamp", "rint": "round", "arcsin": "asin", "arccos": "acos", "arctan": "atan",
    "arctan2": "atan2", "less": "lt", "less_equal": "le", "greater": "gt", "greater_equal": "ge",
    "not_equal": "ne", "amin": "min", "amax": "max", "double": "float", "pos": "positive",
    "and": "bitwise_and", "or": "bitwise_or", "xor": "bitwise_xor", "invert": "bitwise_not", "astype": "to",
    "arcsinh": "asinh", "arccosh": "acosh", "arctanh": "atanh", "clone": "positive", "copy": "positive",
}  # fmt: skip


def function_named(name: str, written: str) -> Callable[..., Any]:
    if (function := _FUNCTIONS.get(_ALIASES.get(name, name))) is None:
        advice = {
            "roll": "shift the field, as in u[0, 1], and call with boundary='periodic'",
            "mean": "return the sum, and divide it after the call",
        }.get(name, "use shifts, arithmetic, comparisons, torch.where and element-wise functions")
        raise InputError(f"{written} is not known in a stencil; {advice}")

    def checked(*args: Any, **kwargs: Any) -> Any:
        try:
            _signature(function).bind(*args, **kwargs)
        except TypeError:
            raise InputError(
                f"in a stencil, {written} takes only its operands, by position, and no options"
            ) from None
        return function(*args, **kwargs)

    return checked


_signature = functools.cache(inspect.signature)
