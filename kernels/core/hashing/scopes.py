"""What the names in a function or class stand for, found without running it."""

import ast
import importlib
import importlib.util
import inspect
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property, lru_cache
from types import CellType, MemberDescriptorType, ModuleType
from typing import Any

from warptune.kernels.core.hashing.syntax import parse, read, tree_of, walk

MISSING: Any = object()
# Their versions are part of the fingerprint, or have no say in device time.
_LIBRARIES = sys.stdlib_module_names | {
    *("torch", "triton", "numpy", "numba", "llvmlite"),
    *("pydantic", "pydantic_core", "pydantic_settings", "structlog", "loguru"),
}
_UNCOUNTED = ("warptune.kernels.core.hashing", "warptune.kernels.core.errors")


def is_library(module: str | None) -> bool:
    return str(module).partition(".")[0] in _LIBRARIES or module in _UNCOUNTED


def is_installed(path: object) -> bool:
    return "site-packages" in str(path) or "dist-packages" in str(path)


def attributes(value: Any) -> dict[str, Any]:
    """An object's own, from its `__dict__` and slots. No property runs."""
    found: dict[str, Any] = {}
    with suppress(AttributeError):
        found |= vars(value) if isinstance(value, type) else object.__getattribute__(value, "__dict__")
    for kind in type(value).__mro__:
        for name, slot in vars(kind).items() if "__slots__" in vars(kind) else ():
            if isinstance(slot, MemberDescriptorType):
                with suppress(AttributeError):
                    found[name] = slot.__get__(value)
    return found


def member(owner: Any, name: str) -> Any:
    """The attribute of a user's module, of a class, or that an object has for itself."""
    with suppress(Exception):
        if isinstance(owner, ModuleType):
            return MISSING if is_library(owner.__name__) else getattr(owner, name)
        if isinstance(owner, type):
            return MISSING if is_library(owner.__module__) else getattr(owner, name)
        return attributes(owner)[name]
    return MISSING


def wrapped(value: Any) -> Any:
    """What a decorator, a Numba dispatcher or a Triton function was made from."""
    return member(value, "fn" if str(type(value).__module__).startswith("triton.") else "__wrapped__")


def innermost(value: Any, depth: int = 20) -> Any:
    return value if not depth or (inner := wrapped(value)) is MISSING else innermost(inner, depth - 1)


@lru_cache(maxsize=4096)
def local_names(function: ast.AST) -> set[str]:
    """From the tree, since the code object counts comprehensions' variables only from Python 3.12 on."""
    nodes = list(walk(function))
    names = {n.id for n in nodes if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)}
    names |= {n.arg for n in nodes if isinstance(n, ast.arg)}
    return names - {name for n in nodes if isinstance(n, ast.Global | ast.Nonlocal) for name in n.names}


def module_body(namespace: dict[str, Any]) -> list[ast.stmt]:
    """The statements of the module that has these globals."""
    try:
        return parse(inspect.getsource(sys.modules[namespace["__name__"]])).body
    except (KeyError, OSError, TypeError, SyntaxError):
        return []


class Scope:
    """A function or a class, with its tree and the names that it can see."""

    def __init__(self, definition: Any) -> None:
        self.definition, self.is_class = definition, isinstance(definition, type)
        self.owner = definition if self.is_class else None  # what `self` and `cls` stand for
        self.tree = tree_of(definition if self.is_class else definition.__code__)
        self.nodes, self.shape = read(self.tree)
        if self.is_class:
            self.globals = getattr(inspect.getmodule(definition), "__dict__", {})
            functions = [getattr(item, "__func__", item) for item in vars(definition).values()]
            own = f"{definition.__qualname__}."
            functions = [f for f in functions if inspect.isfunction(f) and own in f.__code__.co_qualname]
        else:
            self.globals, functions = definition.__globals__, [definition]
        self.package = str(self.globals.get("__name__")).partition(".")[0]
        self.cells: dict[str, CellType] = {
            name: cell
            for function in functions
            for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
        }

    @cached_property
    def statement(self) -> Any:
        """The `def` or `class`, if the tree is one."""
        return getattr(self.tree, "body", [None])[0]

    @cached_property
    def imports(self) -> dict[str, Any]:
        return {name: value for node in self.nodes for name, value in self._imported(node)}

    @cached_property
    def _locals(self) -> set[ast.AST]:
        methods = [node for node in self.nodes if isinstance(node, ast.FunctionDef)]
        parts = [(method, method.body) for method in methods] if self.is_class else [(self.tree, self.tree)]
        return {
            node
            for function, body in parts
            for node in walk(body)
            if isinstance(node, ast.Name) and node.id in local_names(function)
        }

    def lookup(self, name: str) -> Any:
        if name in self.cells:
            with suppress(ValueError):  # an empty cell
                return self.cells[name].cell_contents
            return MISSING
        return self.imports[name] if name in self.imports else self.globals.get(name, MISSING)

    def home(self, name: str) -> Any:
        """Where a name is bound: the same object for all the code that shares it."""
        return self.cells.get(name, self.globals)

    def resolve(self, node: ast.AST) -> Any:
        if isinstance(node, ast.Name):
            local = node in self._locals and node.id not in self.cells and node.id not in self.imports
            return MISSING if local else self.lookup(node.id)
        if isinstance(node, ast.Attribute) and (owner := self.resolve(node.value)) is not MISSING:
            return member(owner, node.attr)
        return MISSING

    def _imported(self, node: ast.AST) -> Iterator[tuple[str, Any]]:
        if isinstance(node, ast.Import):
            for alias in node.names:
                module, first = self._module(alias.name), alias.name.partition(".")[0]
                yield (alias.asname, module) if alias.asname else (first, self._module(first))
        elif isinstance(node, ast.ImportFrom):
            module = self._module("." * node.level + (node.module or ""))
            for alias in node.names:
                value = member(module, alias.name)
                if value is MISSING and module is not MISSING:
                    value = self._module(f"{module.__name__}.{alias.name}")
                yield alias.asname or alias.name, value

    def _module(self, name: str) -> Any:
        """Imported now, so that it makes no difference whether the code has run.

        Another installed package is left alone: it is imported late because it is large or optional.
        """
        with suppress(Exception, SystemExit):
            name = importlib.util.resolve_name(name, self.globals.get("__package__"))
            first = name.partition(".")[0]
            if not is_library(name):
                spec = importlib.util.find_spec(first)
                places = spec and (spec.origin, spec.submodule_search_locations)
                if first == self.package or not is_installed(places):
                    return importlib.import_module(name)
        return MISSING
