"""Runs a user's function once, on stand-ins for its arguments that record what is done with them."""

import functools
import inspect
import operator
import sys
import traceback
from collections.abc import Callable, Sequence
from numbers import Real
from typing import Any, NoReturn

import numpy as np
import torch

from warptune.kernels.core.errors import InputError, quoted
from warptune.kernels.formula.graph import TOTALS, Builder, Formula, Node, Ref, Result
from warptune.kernels.formula.operations import BINARY, COMPARISONS, UNARY

MAX_OPERATIONS, MAX_REACH, MAX_RESULTS = 4000, 64, 16
NOT_BITS = "&, |, ^ and ~ take conditions, not bits"
_ROUNDINGS = ("floor", "ceil", "trunc", "round")
_LIBRARIES = ("torch", "numpy", "warptune.custom", __name__)


class _Trace(Builder):
    """`rank` is the number of shifted axes, once a shift has shown it.

    `conditions` are the arguments that &, |, ^ or ~ are applied to.
    """

    rank = 0
    conditions: tuple[int, ...] = ()


def _refusal(message: str) -> Callable[..., NoReturn]:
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


class Expression:
    """A field, or something computed from fields and numbers. `truth` says that it is a comparison."""

    dtype = _AnyDtype()

    def __init__(self, trace: _Trace, ref: Ref, truth: bool = False) -> None:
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
        return Expression(self._trace, self._trace.shifted(self._ref, (z, y, x)), self._truth)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        if name == "where":
            return lambda condition, other: _where(condition, self, other)
        return functools.partial(_function(name, f".{name}"), self)

    @classmethod
    def __torch_function__(cls, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = function.__name__.removeprefix("special_")
        kwargs = {key: x for key, x in (kwargs or {}).items() if key != "inplace" or x}
        return _function(name, f"torch.{name}")(*args, **kwargs)

    def __array_ufunc__(self, function: Any, method: str, *args: Any, **kwargs: Any) -> Any:
        name = function.__name__ if method == "__call__" else f"{function.__name__}.{method}"
        return _function(_NUMPY_NAMES.get(name, name), f"numpy.{name}")(*args, **kwargs)

    def __array_function__(self, function: Any, _: Any, args: Any, kwargs: Any) -> Any:
        return _function(function.__name__, f"numpy.{function.__name__}")(*args, **kwargs)

    __hash__ = object.__hash__
    __bool__ = _refusal(
        "an argument has no value yet, so if, and, or, not, min() and max() cannot test it; "
        "use torch.where, &, |, ~, torch.minimum or torch.maximum"
    )
    __float__ = _refusal("an argument has no value yet; use torch's functions on it, not those of math")
    __index__ = __int__ = _refusal(
        "an argument has no value yet; take counts and shifts from constants outside the function"
    )
    __iter__ = __len__ = _refusal("a field has no items to loop over; shift it, as in u[0, 1]")
    __floordiv__ = __rfloordiv__ = _refusal("// is not known in a stencil; write torch.floor(a / b)")
    __setitem__ = _refusal("a field cannot be assigned to; build a new one with torch.where")


class Total:
    """A sum, minimum or maximum over the whole field, which can only be returned."""

    def __init__(self, result: Result) -> None:
        self.result = result

    __bool__ = __float__ = __getitem__ = __getattr__ = __torch_function__ = refuse = staticmethod(
        _refusal("a sum, min or max is known only after the pass; return it, and use it after the call")
    )


def _trace_of(*values: Any) -> _Trace:
    return next(x._trace for x in values if isinstance(x, Expression))


def _ref(trace: _Trace, x: Any) -> Ref:
    if isinstance(x, Expression) and x._trace is trace:
        return x._ref
    if isinstance(x, Total):
        x.refuse()
    if isinstance(x, torch.Tensor | np.ndarray) and not (x.ndim or getattr(x, "requires_grad", False)):
        x = x.item()
    if not isinstance(x, Real | np.bool_):
        raise InputError(f"a {type(x).__name__} from outside cannot be used; pass it as an argument")
    return trace.constant(float(x))


def _apply(op: str, *args: Any) -> Expression:
    trace = _trace_of(*args)
    if len(trace.nodes) > 4 * MAX_OPERATIONS:
        raise InputError(f"a stencil has at most {MAX_OPERATIONS:,} operations; split it into several")
    return Expression(trace, trace.add(op, *[_ref(trace, x) for x in args]), op in COMPARISONS)


def _is_truth(x: Any) -> bool:
    return x._truth if isinstance(x, Expression) else isinstance(x, bool | np.bool_)


def _marked(x: Expression, truth: bool) -> Expression:
    return Expression(x._trace, x._ref, truth)


def _copy(x: Expression) -> Expression:
    return _marked(x, x._truth)


def _where(condition: Any, input: Any, other: Any) -> Expression:
    return _marked(_apply("where", condition, input, other), _is_truth(input) and _is_truth(other))


def _truth(x: Any) -> Any:
    return x if _is_truth(x) else x != 0


def _bitwise(name: str, *args: Any) -> Any:
    for x in args:
        if isinstance(x, Expression) and (node := x._trace.nodes[x._ref.node]).op == "field":
            x._trace.conditions += (int(node.value),)
        elif not (_is_truth(x) or isinstance(x, Total)):
            raise InputError(f"{NOT_BITS}; compare first, as in x != 0")
    return _FUNCTIONS[f"logical_{name}"](*args)


def _add(a: Any, b: Any) -> Expression:
    return _where(a, True, b) if _is_truth(a) and _is_truth(b) else _apply("add", a, b)


def _power(x: Any, exponent: Any) -> Any:
    if not isinstance(exponent, Real) or exponent not in (0.5, *range(-8, 9)):
        return _apply("pow", x, exponent)
    if exponent == 0.5:
        return _apply("sqrt", x)
    if (n := int(float(exponent))) <= 1:
        return _copy(x) if n == 1 else 1 / _power(x, -n) if n else _full(x, 1)
    half = _power(x, n // 2)
    return half * half * x if n % 2 else half * half


def _full(like: Expression, fill_value: Any) -> Expression:
    return Expression(like._trace, _ref(like._trace, fill_value))


def _converted(x: Expression, dtype: Any) -> Expression:
    if dtype is not Expression.dtype and dtype not in (
        torch.float32,
        torch.float64,
        float,
        np.float32,
        np.float64,
    ):
        raise InputError("everything in a stencil has its fields' dtype; convert the result after the call")
    return _marked(x, False)


def _clamp(x: Any, min: Any = None, max: Any = None) -> Any:
    """At a constant bound the gradient passes, as in torch."""
    if min is not None:
        x = _apply("maximum", x, min) if isinstance(min, Expression) else _where(x < min, min, x)
    if max is not None:
        x = _apply("minimum", x, max) if isinstance(max, Expression) else _where(x > max, max, x)
    return _copy(x)


def _remainder(a: Any, b: Any) -> Expression:
    rest: Any = _apply("fmod", a, b)
    return _where((rest != 0) & ((rest < 0) != (b < 0)), rest + b, rest)


def _total(kind: str, x: Expression, *others: Any, **options: Any) -> Any:
    if kind != "sum" and len(others) == 1 and isinstance(others[0], Expression | torch.Tensor):
        return _apply(f"{kind}imum", x, *others)
    if others or options:
        raise InputError(
            f"{kind} is over the whole field, and takes no axis; reduce the result after the call"
        )
    return Total(Result(kind, x._ref))


_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{op: functools.partial(lambda op, x: _apply(op, x), op) for op in UNARY},
    **{op: functools.partial(lambda op, x, other: _apply(op, x, other), op) for op in BINARY},
    **{kind: functools.partial(_total, kind) for kind in TOTALS},
    **{f"bitwise_{name}": functools.partial(_bitwise, name) for name in ("and", "or", "xor", "not")},
    "add": _add,
    "mul": lambda a, b: _marked(_apply("mul", a, b), _is_truth(a) and _is_truth(b)),
    "gt": lambda a, b: _apply("lt", b, a),
    "ge": lambda a, b: _apply("le", b, a),
    "pow": _power,
    "remainder": _remainder,
    "where": _where,
    "masked_fill": lambda x, mask, value: _where(mask, value, x),
    "clamp": _clamp,
    "clamp_min": _clamp,
    "clamp_max": lambda x, max: _clamp(x, None, max),
    "relu": lambda x: _where(x <= 0, 0, x),
    "sign": lambda x: _apply("sub", x > 0, x < 0),
    "sign_or_nan": lambda x: _where(x != x, x, _apply("sub", x > 0, x < 0)),
    "square": lambda x: x * x,
    "reciprocal": lambda x: 1 / x,
    "rsqrt": lambda x: _apply("div", 1, _apply("sqrt", x)),
    "lerp": lambda start, end, weight: start + weight * (end - start),
    "isnan": lambda x: _apply("ne", x, x),
    "isinf": lambda x: abs(x) == np.inf,
    "isfinite": lambda x: abs(x) < np.inf,
    "logical_and": lambda a, b: _where(a, _truth(b), False),
    "logical_or": lambda a, b: _where(a, True, _truth(b)),
    "logical_xor": lambda a, b: _apply("ne", _truth(a), _truth(b)),
    "logical_not": lambda x: _apply("eq", x, 0),
    "zeros_like": lambda x: _full(x, 0),
    "ones_like": lambda x: _full(x, 1),
    "full_like": _full,
    "float": lambda x: _marked(x, False),
    "to": _converted,
    "positive": _copy,
    "fmin": lambda a, b: _where((a != a) | (b < a), b, a),
    "fmax": lambda a, b: _where((a != a) | (b > a), b, a),
    "silu": lambda x: x * _apply("sigmoid", x),
    "softplus": lambda x: _where(x > 20, x, _apply("log1p", _apply("exp", _clamp(x, None, 20)))),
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
# Where NumPy means something else than torch.
_NUMPY_NAMES = {"equal": "eq", "sign": "sign_or_nan"}


def _function(name: str, written: str) -> Callable[..., Any]:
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


def _method(name: str, reflected: bool = False) -> Callable[..., Any]:
    function = _function(name, name)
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


def called(function: Callable[..., Any], values: Sequence[Any]) -> Any:
    """With a value for each parameter, keyword-only ones too."""
    pairs = list(zip(inspect.signature(function).parameters.values(), values, strict=True))
    named = {p.name: x for p, x in pairs if p.kind == p.KEYWORD_ONLY}
    return function(*[x for p, x in pairs if p.name not in named], **named)


def trace(function: Callable[..., Any], count: int) -> tuple[Formula, int, bool, tuple[int, ...]]:
    """The formula with all arguments as fields, its rank, whether it gives a tuple, and its conditions."""
    builder = _Trace()
    try:
        returned = called(
            function, [Expression(builder, builder.add("field", value=at)) for at in range(count)]
        )
    except Exception as error:
        raise InputError(_with_line(function, error)) from error
    several = isinstance(returned, tuple | list)
    items, title = returned if several else [returned], _title(function)
    if not 1 <= len(items) <= MAX_RESULTS or not all(isinstance(x, Expression | Total) for x in items):
        raise InputError(
            f"{title} must return 1 to {MAX_RESULTS} expressions of its arguments, not {quoted(returned)}."
        )
    results = []
    for item in items:
        results.append(item.result if isinstance(item, Total) else Result("field", item._ref))
        if results[-1].kind == "sum":  # its terms' sizes tell a check how far off it may be if they cancel
            results.append(Result("next_sum", builder.add("abs", results[-1].ref)))
    formula = _divided_exactly(builder.formula(results))
    if (count := sum(map(bool, map(operator.attrgetter("args"), formula.nodes)))) > MAX_OPERATIONS:
        raise InputError(f"{title} has {count:,} operations, and the limit is {MAX_OPERATIONS:,}; split it.")
    if (reach := max(map(max, formula.reach))) > MAX_REACH:
        raise InputError(f"{title} reads {reach:,} points away, and the limit is {MAX_REACH}.")
    return formula, builder.rank, several, builder.conditions


def _divided_exactly(formula: Formula) -> Formula:
    """Kernels multiply by the reciprocal of a number, which would make floor(49 / 49) zero.

    So a quotient that is later rounded gets a divisor that depends on the dividend, though only at NaN.
    """
    rounded: set[Node] = set()
    for node in reversed(formula.nodes):
        if node.op in _ROUNDINGS or node in rounded:
            rounded.update(formula.nodes[ref.node] for ref in node.args)
    builder = Builder()

    def rewrite(node: Node, args: list[Ref]) -> Ref | None:
        if node.op != "div" or node not in rounded:
            return None
        x, divisor = args
        return builder.add("div", x, builder.add("where", builder.add("ne", x, x), x, divisor))

    return builder.formula(builder.copy(formula, rewrite)) if rounded else formula


def _title(function: Any) -> str:
    code = getattr(function, "__code__", None)
    return f"{code.co_name} ({code.co_filename}, line {code.co_firstlineno})" if code else quoted(function)


def _with_line(function: Any, error: Exception) -> str:
    frames = zip(
        traceback.walk_tb(error.__traceback__), traceback.extract_tb(error.__traceback__), strict=True
    )
    own = [
        summary
        for (frame, _), summary in frames
        if not f"{frame.f_globals.get('__name__')}.".startswith(tuple(f"{name}." for name in _LIBRARIES))
    ]
    cause = str(error) if isinstance(error, InputError) else f"{type(error).__name__}: {error}"
    if not own:
        return f"{_title(function)} cannot be traced: {cause}."
    return (
        f"{own[-1].filename}, line {own[-1].lineno}, cannot be traced: {cause}.\n    {own[-1].line}".rstrip()
    )
