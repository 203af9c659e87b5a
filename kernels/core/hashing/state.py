"""Tells run-time state from constants: state is what the code itself writes.

It has to stay out of a hash, which must be the same in a process that has run the code and in a new one.
"""

import ast
import functools
import inspect
from collections import defaultdict, deque
from collections.abc import Callable, Mapping
from typing import Any

from warptune.kernels.core.hashing.scopes import MISSING, Scope, innermost, local_names, member, module_body
from warptune.kernels.core.hashing.syntax import last_name, walk

# A name, then attributes and keys. None is any key, so a path that ends in it is a change in place.
Path = tuple[Any, ...]

_TAKING = {"pop", "popitem", "popleft", "setdefault"}
# These count only where the result is dropped, since a tensor's `add` or `sort` changes nothing.
CHANGING = _TAKING | {
    *("append", "appendleft", "extend", "insert", "remove", "clear", "update", "add", "discard"),
    *("sort", "reverse", "fill", "move_to_end", "__setitem__"),
}
_VIEWING = {
    "get",
    "setdefault",
    "values",
    "view",
    "view_as",
    "reshape",
    "flatten",
    "ravel",
    "numpy",
    "detach",
}
_BUILDING = ("__init__", "__post_init__", "__new__", "__init_subclass__", "model_post_init")


class State:
    def __init__(self) -> None:
        self._written: dict[tuple[int, Any], Any] = {}  # the values keep the ids from being reused
        self._modules: set[int] = set()
        self._decorators: set[str] = set()
        self.called: set[str] = set()

    def __len__(self) -> int:
        """How much is known. It only grows."""
        return len(self._written)

    def holds(self, owner: Any, key: Any = None) -> bool:
        """Whether a part of `owner`, or without a key all of it, is state."""
        kinds = () if key is None else (owner if isinstance(owner, type) else type(owner)).__mro__
        return any((id(item), key) in self._written for item in (owner, *kinds))

    def notice(self, scope: Scope) -> None:
        """Takes in the names that a definition calls, which decide what `learn` makes of a method."""
        for node in scope.nodes:
            self._decorators.update(map(last_name, getattr(node, "decorator_list", ())))
        for function in _functions(scope):
            if getattr(function, "name", "") not in _BUILDING:
                self.called |= _attribute_names(function)

    def learn(self, scope: Scope) -> None:
        """Takes in what a definition writes, and what the other functions of its module add to."""
        functions = _functions(scope)
        building = [f for f in functions if getattr(f, "name", "") in _BUILDING]
        early = {name for function in building for name in _attribute_names(function)}
        for function in functions:
            name = getattr(function, "name", "")
            setter = "setter" in map(last_name, getattr(function, "decorator_list", ()))
            runs = not scope.owner or name in self.called or name.startswith("__") or name == "forward"
            if setter or function in building or (name in early and not runs):
                continue
            for path in _writes(function, scope, functools.partial(_is_shared, function, scope)):
                if runs or path[-1] is None:
                    self._mark(scope, path, registers=not runs or name in self._decorators)
        for read in [node.value for node in scope.nodes if isinstance(node, ast.Subscript)]:
            if isinstance(table := scope.resolve(read), defaultdict) and not last_name(read).isupper():
                self._written[id(table), None] = table  # reading a key adds it

    def learn_module(self, scope: Scope) -> None:
        """A function that is not reached may fill a cache too, unless it is called on import."""
        if id(scope.globals) not in self._modules:
            self._modules.add(id(scope.globals))
            body = module_body(scope.globals)
            loose = [node for node in body if not isinstance(node, ast.FunctionDef | ast.ClassDef)]
            early = {last_name(node) for node in walk(loose) if isinstance(node, ast.Call)}
            for function in body:
                if isinstance(function, ast.FunctionDef) and function.name not in early:
                    for path in _own_writes(function)[0]:
                        shared = path[0] not in {*local_names(function), *scope.cells}
                        if shared and path[-1] is None and not path[0].isupper():
                            self._mark(scope, path, registers=True)

    def _mark(self, scope: Scope, path: Path, registers: bool) -> None:
        owner, key = scope.home(path[0]), path[0]
        value = scope.lookup(key)
        if key in ("self", "cls") and scope.owner:
            value = scope.owner
        elif inspect.isfunction(scope.definition):
            value = _defaults(scope.definition).get(key, value)
        if value is MISSING and len(path) > 1:
            return
        for step in path[1:]:
            if isinstance(value, int | float | str | tuple) or value is None or value is MISSING:
                break
            owner, key = vars(value) if inspect.ismodule(value) else value, step
            if step is None or isinstance(value, list | deque) or hasattr(type(value), "dtype"):
                key = None
                break
            value = value.get(step, MISSING) if isinstance(value, dict) else member(value, step)
            if isinstance(owner, type) and not isinstance(value, dict | list | set):
                break
        if not (registers and _is_dispatch_table(owner)):
            self._written[id(owner), key] = owner


def _is_dispatch_table(value: Any) -> bool:
    """Functions that were registered on import. A cache has those that were made later."""
    items = list(value.values() if isinstance(value, Mapping) else value if isinstance(value, list) else ())
    return bool(items) and all(
        callable(item) and "<locals>" not in getattr(item, "__qualname__", "") for item in items
    )


def _functions(scope: Scope) -> list[Any]:
    if scope.is_class:
        return [node for node in getattr(scope.statement, "body", ()) if isinstance(node, ast.FunctionDef)]
    return [scope.statement or scope.tree]


@functools.lru_cache(maxsize=4096)
def _attribute_names(function: ast.AST) -> set[str]:
    return {node.attr for node in walk(function) if isinstance(node, ast.Attribute)}


def _is_shared(function: ast.AST, scope: Scope, name: str) -> bool:
    """Whether what is written through a name outlives the call."""
    if name not in local_names(function):
        return not isinstance(scope.lookup(name), int | float | str) or (name,) in _own_writes(function)[0]
    return name in (("self", "cls") if scope.owner else _defaults(scope.definition))


def _defaults(function: Any) -> dict[str, Any]:
    names = function.__code__.co_varnames[: function.__code__.co_argcount]
    return dict(zip(names[::-1], (function.__defaults__ or ())[::-1], strict=False)) | (
        function.__kwdefaults__ or {}
    )


def _writes(function: ast.AST, scope: Scope, wanted: Callable[[str], bool], depth: int = 4) -> list[Path]:
    """Those through a wanted name: its own, and what the functions that it calls do to their arguments."""
    own, calls = _own_writes(function)
    found = [path for path in own if wanted(path[0])]
    for callee, arguments in calls if depth else ():
        given = {key: [path for path in paths if wanted(path[0])] for key, paths in arguments.items()}
        if any(given.values()) and inspect.isfunction(target := innermost(scope.resolve(callee))):
            inner, names = Scope(target), target.__code__.co_varnames[: target.__code__.co_argcount]
            given |= {name: given[index] for index, name in enumerate(names) if index in given}
            passed = {name for name, paths in given.items() if paths}
            for first, *rest in _writes(_functions(inner)[0], inner, passed.__contains__, depth - 1):
                found += [(*path, *rest) for path in given[first]]
    return found


@functools.lru_cache(maxsize=4096)
def _own_writes(function: ast.AST) -> tuple[list[Path], list[tuple[ast.AST, dict[Any, list[Path]]]]]:
    """The paths that a function writes, and each call with its arguments' paths."""
    nodes = list(walk(function))
    shared = {name for n in nodes if isinstance(n, ast.Global | ast.Nonlocal) for name in n.names}
    dropped = {node.value for node in nodes if isinstance(node, ast.Expr)}
    dropped |= {node.body for node in nodes if isinstance(node, ast.Lambda)}
    aliases: dict[str, list[Path]] = {}
    written: list[Path] = []
    calls: list[tuple[ast.AST, dict[Any, list[Path]]]] = []

    def paths(node: Any) -> list[Path]:
        if isinstance(node, ast.Name):
            return [(node.id,), *aliases.get(node.id, ())]
        if isinstance(node, ast.Attribute):
            return [(*path, node.attr) for path in paths(node.value)]
        if isinstance(node, ast.Subscript):
            key = node.slice.value if isinstance(node.slice, ast.Constant) else None
            return [(*path, key) for path in paths(node.value)]
        if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute) and node.func.attr in _VIEWING:
            return [(*path, None) for path in paths(node.func.value)]
        return []

    def change(node: Any, key: Any = None) -> None:
        written.extend((*path, key) for path in paths(node))

    for node in nodes:
        if isinstance(node, ast.Assign) and isinstance(node.targets[0], ast.Name):
            aliases[node.targets[0].id] = paths(node.value)
        elif isinstance(node, ast.AugAssign) and not isinstance(node.target, ast.Name):
            change(node.target)
        elif isinstance(getattr(node, "ctx", None), ast.Store | ast.Del):
            if not isinstance(node, ast.Name):
                written += paths(node)
            elif node.id in shared:
                written.append((node.id,))
        elif isinstance(node, ast.Call):
            name, (first, second, *_) = last_name(node), (*node.args, None, None)
            in_place = name.endswith("_") and not name.startswith("_")
            if in_place or name in _TAKING or (name in CHANGING and node in dropped):
                change(getattr(node.func, "value", None))
            if name in ("setattr", "__setattr__"):
                change(first, second.value if isinstance(second, ast.Constant) else None)
            elif name in ("store", "copyto", "heappush") or name.startswith("atomic_"):
                while isinstance(first, ast.BinOp):  # a pointer and its offsets
                    first = first.left
                change(first)
            change(next((item.value for item in node.keywords if item.arg == "out"), None))
            arguments = [*enumerate(node.args), *[(item.arg, item.value) for item in node.keywords]]
            callee = node.func.value if isinstance(node.func, ast.Subscript) else node.func  # kernel[grid]
            calls.append((callee, {key: paths(item) for key, item in arguments}))
    return written, calls
