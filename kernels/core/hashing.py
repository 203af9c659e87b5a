"""A hash of a function and the code it reaches, whatever its position, comments or Python version."""

import ast
import dataclasses
import functools
import hashlib
import inspect
import json
import sys
import textwrap
from collections.abc import Iterator, Mapping
from enum import Enum, EnumType
from types import ModuleType
from typing import Any

from warptune.kernels.core.errors import InputError

# Their versions are part of the fingerprint, or have no say in device time.
_LIBRARIES = frozenset({"torch", "triton", "numpy", "numba", "llvmlite"}) | sys.stdlib_module_names
_MISSING = object()


class Text:
    """Code in another language, or data, that says for itself what of it counts."""

    def hashed(self) -> list[str]:
        raise NotImplementedError


def digest(value: object) -> str:
    """A short hash of canonical JSON."""
    return hashlib.sha256(json.dumps(value, sort_keys=True, separators=(",", ":")).encode()).hexdigest()[:20]


def source_hash(function: object) -> str:
    return digest(_content(function, []))


def _content(value: Any, seen: list[Any]) -> Any:
    """What of `value` can change a launch, as JSON."""
    if value is None or isinstance(value, bool | int | float | str | bytes):
        return repr(value)
    if isinstance(value, Text):
        return value.hashed()
    if isinstance(value, tuple | list):
        return [_content(item, seen) for item in value]
    if isinstance(value, set | frozenset):
        return sorted(map(repr, value))
    if isinstance(value, Enum):
        return _content([value.name, value.value], seen)
    if isinstance(value, Mapping):
        return [[_content(key, seen), _content(item, seen)] for key, item in value.items()]
    if isinstance(value, functools.partial):
        return _content([value.func, value.args, value.keywords], seen)
    kind = type(value)
    if kind.__module__.startswith("triton."):
        return _triton_content(value, seen)
    if dataclasses.is_dataclass(kind):
        return _content([kind, [getattr(value, field.name) for field in dataclasses.fields(kind)]], seen)
    value = inspect.unwrap(value) if callable(value) else value
    if inspect.isfunction(value) or inspect.isclass(value):
        return None if _is_library(value.__module__) else _definition(value, seen)
    if inspect.ismethod(value):
        return _content(type(value.__self__), seen)
    return str(value) if kind.__name__ == "dtype" else _content(kind, seen)


def _triton_content(value: Any, seen: list[Any]) -> Any:
    if hasattr(value, "fn"):  # jit, interpreted, or under heuristics
        return _content([value.fn, getattr(value, "values", None)], seen)
    return _content(value.value, seen) if hasattr(value, "value") else getattr(value, "name", None)


def _is_library(module: str | None) -> bool:
    return (module or "").partition(".")[0] in _LIBRARIES or module in (__name__, InputError.__module__)


def _definition(definition: Any, seen: list[Any]) -> Any:
    if definition in seen:
        return seen.index(definition)
    seen.append(definition)
    try:
        tree = _parse(definition)
    except (OSError, TypeError, SyntaxError) as error:
        if inspect.isclass(definition):
            return definition.__qualname__
        raise InputError(
            f"The source of {definition.__qualname__} cannot be read; declare variants in a .py file."
        ) from error
    if inspect.isclass(definition):
        scope, defaults = getattr(inspect.getmodule(definition), "__dict__", {}), None
    else:
        closure = zip(definition.__code__.co_freevars, definition.__closure__ or (), strict=True)
        # From the tree, since the code object counts comprehensions' variables only from Python 3.12 on.
        stored = [n.id for n in _walk(tree) if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)]
        local = dict.fromkeys([*stored, *[n.arg for n in _walk(tree) if isinstance(n, ast.arg)]])
        scope = {**definition.__globals__, **local, **{name: cell.cell_contents for name, cell in closure}}
        defaults = [definition.__defaults__, definition.__kwdefaults__]
    reached = []
    for node in _walk(tree):
        value = _resolve(node, scope)
        # A list, set or dict that is not named like a constant is state, whose content depends on the moment.
        is_cache = isinstance(value, dict | list | set) and not ast.unparse(node).rpartition(".")[2].isupper()
        if value is not _MISSING and value is not None and not is_cache:
            reached.append(_content(value, seen))
    return [_shape(tree), [item for item in reached if item is not None], _content(defaults, seen)]


def _parse(definition: Any) -> ast.AST:
    if definition.__name__ != "<lambda>":
        return ast.parse(textwrap.dedent(inspect.getsource(definition)))
    # A lambda's lines are rarely a statement by themselves.
    module = ast.parse("".join(inspect.findsource(definition)[0]))
    line = definition.__code__.co_firstlineno
    return ast.Tuple([n for n in ast.walk(module) if isinstance(n, ast.Lambda) and n.lineno == line])


def _resolve(node: ast.AST, scope: Mapping[str, Any]) -> Any:
    if isinstance(node, ast.Name):
        return scope.get(node.id, _MISSING)
    if isinstance(node, ast.Attribute):
        owner = _resolve(node.value, scope)
        if isinstance(owner, EnumType) or (isinstance(owner, ModuleType) and not _is_library(owner.__name__)):
            return getattr(owner, node.attr, _MISSING)
    return _MISSING


def _children(node: ast.AST) -> Iterator[tuple[str, Any]]:
    """A node's fields without annotations, bare strings, or the empty fields newer Pythons add."""
    for name, value in ast.iter_fields(node):
        if isinstance(value, list):
            value = [v for v in value if not (isinstance(v, ast.Expr) and isinstance(v.value, ast.Constant))]
        if name == "annotation" and value is not None and ast.unparse(value).startswith("tl."):
            yield name, ast.unparse(value)  # tl.constexpr changes the compiled code
        elif name not in ("annotation", "returns", "ctx") and value is not None and value != []:
            yield name, value


def _walk(node: Any) -> Iterator[ast.AST]:
    if isinstance(node, ast.AST):
        yield node
        node = [value for _, value in _children(node)]
    if isinstance(node, list):
        for item in node:
            yield from _walk(item)


def _shape(node: Any) -> Any:
    if isinstance(node, ast.JoinedStr):  # 3.12 pads format specs with empty constants
        return [_shape(part) for part in node.values if getattr(part, "value", None) != ""]
    if isinstance(node, ast.AST):
        return [type(node).__name__, {name: _shape(value) for name, value in _children(node)}]
    return [_shape(item) for item in node] if isinstance(node, list) else repr(node)
