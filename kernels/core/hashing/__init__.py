"""A hash of a function with the code and constants it reaches, whatever its position, comments or Python.

Stored results are found by it, so a change to what it gives for the same code makes them all stale.
"""

import ast
import dataclasses
import functools
import hashlib
import inspect
import json
import operator
import os
import re
import sys
from argparse import Namespace
from collections import deque
from collections.abc import Mapping
from contextlib import suppress
from decimal import Decimal
from enum import Enum, EnumType
from fractions import Fraction
from pathlib import PurePath
from types import BuiltinMethodType, MappingProxyType, MethodType, ModuleType, SimpleNamespace
from typing import Any

from warptune.kernels.core.hashing.constants import Array, bindings, is_array, is_unsteady, origin
from warptune.kernels.core.hashing.scopes import (
    MISSING,
    Scope,
    attributes,
    innermost,
    is_installed,
    is_library,
    member,
    wrapped,
)
from warptune.kernels.core.hashing.state import CHANGING, State
from warptune.kernels.core.hashing.syntax import last_name

MAX_DEPTH = 100
MAX_OBJECTS = 200_000
_IMMUTABLE = 1 << 8  # Py_TPFLAGS_IMMUTABLETYPE
_PRINTED = bool | int | float | complex | str | bytes | bytearray | range | slice | Decimal | Fraction
_GETTERS = operator.itemgetter | operator.methodcaller
_CUPY_SOURCE = (
    "name",
    "code",
    "options",
    "preamble",
    "operation",
    "map_expr",
    "reduce_expr",
    "post_map_expr",
)
_USUAL_NAMES = {"numpy": "np", "numba": "nb", "triton.language": "tl", "torch.nn.functional": "F"}


class Text:
    """Code in another language, or data, that says for itself what of it counts."""

    def hashed(self) -> list[str]:
        raise NotImplementedError

    @classmethod
    def hashed_by_name(cls, names: set[str], folders: set[str]) -> list[Any] | None:
        """What counts of those that code makes when it runs. It has `names`, and lies in `folders`."""
        return None


def digest(value: object) -> str:
    """A short hash of canonical JSON."""
    text = json.dumps(value, sort_keys=True, separators=(",", ":"), default=_late)
    return hashlib.sha256(text.encode()).hexdigest()[:20]


def source_hash(function: object) -> str:
    """Code that is met late can show that a value met early is state, so the walk is repeated."""
    state, scope_of = State(), functools.cache(Scope)
    while True:
        known, walk = len(state), _Walk(state, scope_of)
        content = walk.content(function)
        for scope in walk.scopes:
            with suppress(Exception):
                state.learn(scope)
        if len(state) == known:
            unnamed = [array for array in walk.arrays if not array.traced]
            for array in unnamed if walk.scopes else ():
                array.made_by(bindings(walk.scopes[0]))
            return digest(_joined(content, walk.made_later()))


def _late(value: object) -> object:
    return value.content() if isinstance(value, Array) else json.JSONEncoder().default(value)


class _Walk:
    def __init__(self, state: State, scope_of: Any) -> None:
        self._state, self._scope_of = state, scope_of
        self._seen: dict[int, tuple[int, Any]] = {}
        self._open: list[int] = []
        self._count = 0
        self.arrays: list[Array] = []
        self.scopes: list[Scope] = []
        self._names: set[str] = set()

    def made_later(self) -> list[Any]:
        """Such as the file of a `CudaKernel` that is made inside a function."""
        own = [x for x in self.scopes if not str(x.globals.get("__name__")).startswith("warptune.")]
        calls = [x.resolve(node.func) for x in own for node in x.nodes if isinstance(node, ast.Call)]
        if not (kinds := dict.fromkeys(x for x in calls if isinstance(x, type) and issubclass(x, Text))):
            return []
        constants = [node.value for x in own for node in x.nodes if isinstance(node, ast.Constant)]
        names = self._names | {value for value in constants if isinstance(value, str)}
        folders = {os.path.dirname(str(x.globals.get("__file__", ""))) for x in own}
        return [kind.hashed_by_name(names, folders) for kind in kinds]

    def content(self, value: Any, name: str = "") -> Any:
        """What of `value` can change a launch, as JSON. `name` is what the code calls it."""
        if issubclass(type(value), str | PurePath):
            self._names.add(os.fspath(value))
        if type(value) in (int, float, str):
            return repr(value)
        self._count += 1
        circle = id(value) in self._open and not callable(value)
        if circle or len(self._open) > MAX_DEPTH or self._count > MAX_OBJECTS:
            return None
        self._open.append(id(value))
        try:
            return self._content(value, name)
        except Exception:  # any object can be reached, and a launch must not fail for its oddities
            return type(value).__name__
        finally:
            self._open.pop()

    def _content(self, value: Any, name: str) -> Any:
        kind, module = type(value), str(type(value).__module__)
        if self._state.holds(value) or module in ("weakref", "os"):
            return [] if isinstance(value, Mapping | list | set) else None
        if value is None or isinstance(value, _PRINTED | _GETTERS | re.Pattern):
            return repr(value)
        if isinstance(value, Text):
            return value.hashed()
        if isinstance(value, tuple | list | deque):
            return [self.content(item) for item in value]
        if isinstance(value, set | frozenset):
            return self._set(value)
        if isinstance(value, Enum):
            return self.content([value.name, value.value])
        if isinstance(value, Mapping):
            kept = [item for item in list(value.items()) if not self._state.holds(value, item[0])]
            return [self.content(item) for item in kept]
        if isinstance(value, functools.partial | functools.partialmethod):
            return self.content([value.func, value.args, value.keywords])
        if is_array(value):
            self.arrays.append(Array(value))
            return self.arrays[-1]
        if any(str(base.__module__).startswith("triton.") for base in kind.__mro__):
            return self._triton(value, name)
        if module.startswith("cupy.") and kind.__name__.endswith(("Kernel", "Module")):
            return self.content([getattr(value, key, None) for key in _CUPY_SOURCE])
        if isinstance(value, ModuleType):
            return self._module(value, name)
        if isinstance(value, MethodType | BuiltinMethodType) and not inspect.ismodule(value.__self__):
            return self._method(value, name)
        if wrapped(value) is not MISSING and not isinstance(value, type):
            return self._wrapper(value, name)
        if inspect.isfunction(value) or inspect.isclass(value):
            return _library_name(value, name) if _of_library(value) else self._definition(value)
        return (
            str(value) if kind.__name__ == "dtype" or module == "numpy.dtypes" else self._object(value, name)
        )

    def _set(self, items: Any) -> Any:
        """Its order differs by process, so the code in it is met in the order of the names."""
        others = [item for item in items if " at 0x" in repr(item)]
        code = [item if hasattr(item, "__qualname__") else type(item) for item in others]
        met = [self.content(item) for item in sorted(code, key=operator.attrgetter("__qualname__"))]
        texts = [repr(item) for item in items if item not in others]
        return sorted(texts + [digest(self.content(item)) for item in others if item not in code]) + met

    def _triton(self, value: Any, name: str) -> Any:
        if hasattr(value, "fn"):  # jit, interpreted, or under heuristics
            return [self.content(value.fn, name), self.content(getattr(value, "values", None))]
        if hasattr(value, "all_kwargs"):  # a Config
            return self.content([value.all_kwargs(), value.pre_hook])
        return self.content(value.value) if hasattr(value, "value") else getattr(value, "name", None)

    def _module(self, module: ModuleType, name: str) -> Any:
        """One that is passed on or searched, so that any of it may be used."""
        if is_library(module.__name__):
            usual = (module.__name__.rpartition(".")[2], _USUAL_NAMES.get(module.__name__))
            return None if name in usual else module.__name__
        # A package has only those of its modules that happen to be imported.
        names = [key for key, item in vars(module).items() if key[:2] != "__" and not inspect.ismodule(item)]
        kept = [key for key in sorted(names) if not self._state.holds(vars(module), key)]
        return self._index(module) or [[k, self._named(vars(module)[k], k, vars(module))] for k in kept]

    def _method(self, method: Any, name: str) -> Any:
        if method.__self__ is None:  # torch's built-in functions
            return _library_name(method, name)
        if isinstance(method, BuiltinMethodType) and method.__name__ in CHANGING:
            return None
        self._state.called.add(method.__name__)
        owner = self.content(method.__self__)
        return owner if name == method.__name__ else [owner, method.__name__]

    def _wrapper(self, value: Any, name: str) -> Any:
        """A wrapper that is applied with @ is in the source already; one that is applied by a call is not."""
        layers, core = [], innermost(value)
        while value is not core:
            layers.append(value)
            value = wrapped(value)
        content = self.content(core, name) if wrapped(core) is MISSING else None
        if not inspect.isfunction(core) or _of_library(core):
            return content
        overloads = [
            x.registry for x in layers if isinstance(member(x, "registry"), MappingProxyType)
        ]  # singledispatch
        layers = layers[::-1][len(getattr(self._scope_of(core).statement, "decorator_list", ())) :]
        more = [self.content(member(x, "targetoptions")) for x in layers]
        more += [self._definition(x) for x in layers if inspect.isfunction(x) and not _of_library(x)]
        return _joined(content, more + [self.content(x) for x in overloads])

    def _object(self, value: Any, name: str) -> Any:
        kind, own = type(value), attributes(value)
        if _of_library(kind) and not (
            isinstance(value, SimpleNamespace | Namespace) or dataclasses.is_dataclass(kind)
        ):
            # Locks, loggers and the like say nothing, but an operator or a property holds a user's function.
            if isinstance(value, property | staticmethod | classmethod | functools.cached_property):
                return self.content([getattr(value, key, None) for key in ("fget", "__func__", "func")])
            functions = [f for f in own.values() if callable(value) and inspect.isfunction(f)]
            held = [self.content(f) for f in functions if not _of_library(f)]
            return held or (_library_name(value, name) if callable(value) else None)
        fields = [field.name for field in dataclasses.fields(kind)] if dataclasses.is_dataclass(kind) else []
        if not fields and self.scopes and not _of_library(kind) and self._is_foreign(self._scope_of(kind)):
            own = {}
        if not fields and own and (index := self._index(value)):
            return index
        content = self.content(kind, kind.__name__)
        own = {key: item for key, item in own.items() if self._counts(value, key)}
        if dataclasses.is_dataclass(kind):
            content = [content, [self.content(own.pop(key, None)) for key in fields]]
        return _joined(content, [[key, self._attribute(kind, key, own[key])] for key in sorted(own)])

    def _attribute(self, kind: type, key: str, value: Any) -> Any:
        first, content = len(self.arrays), self.content(value)
        if self.arrays[first:] and not _of_library(kind):
            nodes = [node for node in self._scope_of(kind).nodes if isinstance(node, ast.Assign)]
            if is_unsteady(statements := [node for node in nodes if key in map(last_name, node.targets)]):
                for array in self.arrays[first:]:
                    array.made_by(statements)
        return content

    def _counts(self, value: Any, key: str) -> bool:
        lazy = isinstance(inspect.getattr_static(type(value), key, None), functools.cached_property)
        return not lazy and not self._state.holds(value, key)

    def _index(self, value: Any) -> Any:
        """Its number, in a list, if it has been met before."""
        if id(value) in self._seen:
            return [self._seen[id(value)][0]]
        self._seen[id(value)] = len(self._seen), value
        return None

    def _definition(self, definition: Any) -> Any:
        if index := self._index(definition):
            return index[0]
        scope = self._scope_of(definition)
        self.scopes.append(scope)
        self._state.notice(scope)
        if self._is_foreign(scope):
            scope.imports = {}
        if scope.tree is None:
            return _joined(
                definition.__qualname__, [] if self._is_foreign(scope) else self._rest_of_class(scope)
            )
        owners = {node.value: node for node in scope.nodes if isinstance(node, ast.Attribute)}
        reached = []
        for node in scope.nodes:
            with suppress(Exception):
                reached.append(self._reached(scope, node, owners.get(node)))
        defaults = None if scope.is_class else [definition.__defaults__, definition.__kwdefaults__]
        content = [scope.shape, [item for item in reached if item is not None], self.content(defaults)]
        return _joined(
            content, self._rest_of_class(scope) if scope.is_class and not self._is_foreign(scope) else []
        )

    def _reached(self, scope: Scope, node: Any, outer: ast.Attribute | None) -> Any:
        """What a name or an attribute stands for. Of an object, only the attribute that is read counts."""
        value, name = scope.resolve(node), last_name(node)
        if value is MISSING or value is None or self._is_state(scope, node):
            return None
        if self._is_foreign(scope):
            return self._code_only(scope, node, value)
        if isinstance(value, ModuleType) and outer and not is_library(value.__name__):
            return None
        if outer and _is_plain(value) and (outer.attr in attributes(value) or self._is_state(scope, outer)):
            return self.content(type(value), type(value).__name__)
        if not isinstance(value, _PRINTED | tuple | ModuleType | type) and not callable(value):
            self._state.learn_module(scope)
        if isinstance(node, ast.Name):
            return self._named(value, name, scope.globals, scope.definition if name in scope.cells else None)
        if isinstance(owner := scope.resolve(node.value), ModuleType):
            return self._named(value, name, vars(owner))
        if (
            isinstance(owner, EnumType)
            or _is_plain(owner)
            or (inspect.isfunction(owner) and name[:2] != "__")
        ):
            while isinstance(node, ast.Attribute) and not inspect.ismodule(scope.resolve(node.value)):
                node = node.value
            home = vars(scope.resolve(node.value)) if isinstance(node, ast.Attribute) else scope.globals
            return self._named(value, last_name(node), home)
        return None  # it is part of its owner's content

    def _is_foreign(self, scope: Scope) -> bool:
        """Whether it is of an installed package, other than the one that is being hashed."""
        return is_installed(scope.globals.get("__file__")) and scope.package != self.scopes[0].package

    def _code_only(self, scope: Scope, node: Any, value: Any) -> Any:
        """Another package's objects are its own affair, and lead to most of what is installed."""
        if isinstance(node, ast.Attribute) and not isinstance(
            scope.resolve(node.value), ModuleType | EnumType
        ):
            return None
        if isinstance(value, dict | list | set):
            return self.content(value) if last_name(node).isupper() else None
        plain = _PRINTED | tuple | frozenset | Enum | Text | functools.partial
        if isinstance(value, plain) or type(value).__module__.startswith("triton."):
            return self.content(value, last_name(node))
        value = innermost(value)
        value = value if inspect.isfunction(value) or inspect.isclass(value) else type(value)
        return None if _of_library(value) else self._definition(value)

    def _named(self, value: Any, name: str, namespace: dict[str, Any], closure: Any = None) -> Any:
        first = len(self.arrays)
        content = self.content(value, name)
        if self.arrays[first:] and not inspect.isfunction(innermost(value)):
            statements = origin(namespace, name, closure)
            for array in self.arrays[first:]:
                array.made_by(statements)
        empty = content == [] and isinstance(value, dict | list | set) and not name.isupper()
        return None if empty else content

    def _is_state(self, scope: Scope, node: Any) -> bool:
        if isinstance(node, ast.Name):
            return self._state.holds(scope.home(node.id), node.id)
        owner = scope.resolve(node.value)
        owner = vars(owner) if isinstance(owner, ModuleType) else owner
        whole = self._state.holds(owner) or self._is_state(scope, node.value)
        return whole or not self._counts(owner, node.attr)

    def _rest_of_class(self, scope: Scope) -> list[Any]:
        """The attributes and bases that the class's source does not show."""
        kind, body = scope.definition, getattr(scope.statement, "body", [])
        shown = {node.name for node in body if isinstance(node, ast.FunctionDef | ast.ClassDef)}
        assigned = {
            last_name(target): ast.unparse(node.value)
            for node in body
            if isinstance(node, ast.Assign | ast.AnnAssign) and node.value
            for target in (node.targets if isinstance(node, ast.Assign) else [node.target])
        }
        rest = []
        for key, value in [] if isinstance(kind, EnumType) else sorted(vars(kind).items()):
            if (
                key in shown
                or key in getattr(kind, "__dataclass_fields__", ())
                or self._state.holds(kind, key)
            ):
                continue
            written = getattr(getattr(value, "__code__", None), "co_qualname", "")
            if inspect.isfunction(value):
                self._scope_of(value).owner = kind
            if key in assigned or key[0] != "_" or written.endswith(f"{kind.__name__}.{key}"):
                literal = isinstance(value, _PRINTED | tuple | None) and repr(value) == assigned.get(key)
                content = None if literal else self._named(value, kind.__name__, scope.globals)
                rest += [] if content is None else [[key, content]]
        return rest + [
            self.content(b) for b in kind.__bases__ if id(b) not in self._seen and not _of_library(b)
        ]


def _joined(content: Any, more: list[Any]) -> Any:
    more = [item for item in more if item is not None]
    return [content, more] if more else content


def _is_plain(value: Any) -> bool:
    """Whether it is an object whose attributes are independent settings."""
    special = _PRINTED | Text | Enum | Mapping | tuple | list | type | ModuleType
    if isinstance(value, special) or dataclasses.is_dataclass(value) or is_array(value):
        return False
    return isinstance(value, SimpleNamespace | Namespace) or not _of_library(type(value))


def _of_library(definition: Any) -> bool:
    module, name = str(definition.__module__), definition.__qualname__
    front_door = module.startswith("warptune.") and not module.startswith("warptune.kernels.")
    if front_door and (isinstance(definition, type) or name in sys.modules["warptune"].__all__):
        return True  # such as `scan` or the autotuner, which lead to the whole service
    if (module, name) == ("warptune.kernels.cuda.kernel", "CudaKernel"):
        return True  # it leads to the packages that find and run the compiler
    if inspect.isfunction(definition):  # a wrapper has the `__module__` of what it wraps
        return is_library(definition.__globals__.get("__name__"))
    # A class that is made by exec says that it is a built-in.
    made = definition.__module__ == "builtins" and not definition.__flags__ & _IMMUTABLE
    return is_library(definition.__module__) and not made


def _library_name(value: Any, name: str) -> str | None:
    """Which of a library's functions it is, unless the code says so by calling it by its own name."""
    own, module = (
        getattr(value, "__name__", name),
        getattr(value, "__module__", None) or type(value).__module__,
    )
    internal = "<" in getattr(value, "__qualname__", "") or module in ("triton.testing", "typing")
    return None if own == name or internal else f"{module.partition('.')[0]}.{own}"
