"""A constraint as text: arithmetic and comparisons of knobs and fields, and nothing else."""

import ast
from collections.abc import Collection
from typing import Any

from simpleeval import EvalWithCompoundTypes

from warptune.kernels.core.declarations import Knobs
from warptune.kernels.core.errors import InputError, listing, quoted
from warptune.kernels.core.fields import format_values
from warptune.kernels.core.toml_file import unknown

FUNCTIONS = {"min": min, "max": max, "abs": abs}
_COMPOUND = ast.BoolOp | ast.BinOp | ast.UnaryOp | ast.Compare | ast.IfExp | ast.Call | ast.Tuple | ast.List
_SYNTAX = _COMPOUND | ast.Name | ast.Constant | ast.Load | ast.boolop | ast.operator | ast.unaryop | ast.cmpop


class Constraint:
    def __init__(self, text: str, names: Collection[str], place: str) -> None:
        self.__name__, self._place = " ".join(text.split()), place
        try:
            self._tree = ast.parse(text.strip().replace("\n", " "), mode="eval").body
        except (SyntaxError, ValueError, RecursionError, MemoryError):
            raise InputError(
                f"{place}: {quoted(text)} is no expression; write it as Python would, with ==, and, or."
            ) from None
        called = [node.func for node in ast.walk(self._tree) if isinstance(node, ast.Call)]
        for node in ast.walk(self._tree):
            if not isinstance(node, _SYNTAX) or (node in called and getattr(node, "id", "") not in FUNCTIONS):
                raise InputError(
                    f"{place}: {quoted(text)} may have only names, values, arithmetic, comparisons, "
                    f"and {listing(FUNCTIONS)}."
                )
            if isinstance(node, ast.Name) and node not in called and node.id not in names:
                raise InputError(f"{place}: {unknown('name', node.id, names)}")

    def __call__(self, problem: Any, knobs: Knobs) -> bool:
        values = {**vars(problem), **knobs}
        try:
            evaluator = EvalWithCompoundTypes(names=values, functions=dict(FUNCTIONS), allowed_attrs={})
            return bool(evaluator.eval(self.__name__, self._tree))
        except Exception as error:
            raise InputError(
                f"{self._place}: {quoted(self.__name__)} fails for {format_values(values)}: {error}"
            ) from None
