"""Runs a user's function once, on stand-ins for its arguments, and makes a formula of what it returns."""

import inspect
import operator
import traceback
from collections.abc import Callable, Sequence
from typing import Any

from warptune.kernels.core.errors import InputError, quoted
from warptune.kernels.formula.expressions import Expression
from warptune.kernels.formula.graph import Builder, Formula, Node, Ref, Result
from warptune.kernels.formula.terms import MAX_OPERATIONS, Total, Trace

MAX_REACH, MAX_RESULTS = 64, 16
_ROUNDINGS = ("floor", "ceil", "trunc", "round")
_LIBRARIES = ("torch", "numpy", "warptune.custom", __package__)


def called(function: Callable[..., Any], values: Sequence[Any]) -> Any:
    """With a value for each parameter, keyword-only ones too."""
    pairs = list(zip(inspect.signature(function).parameters.values(), values, strict=True))
    named = {p.name: x for p, x in pairs if p.kind == p.KEYWORD_ONLY}
    return function(*[x for p, x in pairs if p.name not in named], **named)


def trace(function: Callable[..., Any], count: int) -> tuple[Formula, int, bool, tuple[int, ...]]:
    """The formula with all arguments as fields, its rank, whether it gives a tuple, and its conditions."""
    builder = Trace()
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
