"""What stands for a tensor or a NumPy array in a hash. Neither library is imported for it."""

import ast
import hashlib
import math
import re
import sys
from contextlib import suppress
from importlib.util import resolve_name
from typing import Any

from warptune.kernels.core.hashing.scopes import Scope, is_library, local_names, module_body
from warptune.kernels.core.hashing.syntax import last_name, shape, walk

MAX_ELEMENTS = 2**20
# Calls that give other values in every process.
_UNSTEADY = re.compile(r"(new_)?empty.*|rand.*|default_rng|(standard_)?normal_?|uniform_?|bernoulli_?")


def is_array(value: Any) -> bool:
    bases = {f"{kind.__module__}.{kind.__name__}" for kind in type(value).__mro__}
    return not bases.isdisjoint(("torch.Tensor", "numpy.ndarray", "numpy.generic"))


def is_unsteady(statements: list[Any]) -> bool:
    return any(
        _UNSTEADY.fullmatch(last_name(node)) for node in walk(statements) if isinstance(node, ast.Call)
    )


class Array:
    """Read last of all, so that one that turns out to be state never is."""

    def __init__(self, value: Any) -> None:
        self._value, self._read = value, not getattr(value, "requires_grad", False)  # those are trained
        self._on_device = not getattr(value, "is_cpu", True)
        self._made_by: list[Any] = []
        self.traced = False

    def made_by(self, statements: list[Any]) -> None:
        """They count for the values that cannot be read: at all, without synchronising, or cheaply."""
        self.traced |= bool(statements)
        unreadable = bool(statements) and (self._on_device or is_unsteady(statements))
        self._read &= not unreadable
        if unreadable or math.prod(self._value.shape) > MAX_ELEMENTS:
            self._made_by += shape(statements)

    def content(self) -> list[Any]:
        parts = [str(self._value.dtype), self._made_by]
        with suppress(Exception):  # a meta, sparse or nested tensor
            parts.append(list(self._value.shape))
            if self._read and not (
                self._on_device and sys.modules["torch"].cuda.is_current_stream_capturing()
            ):
                parts.append(hashlib.sha256(_sample(self._value)).hexdigest())
        return parts


def _sample(array: Any) -> bytes:
    while math.prod(array.shape) > MAX_ELEMENTS:
        array = array[(slice(None),) * array.shape.index(max(array.shape)) + (slice(None, None, 3),)]
    if hasattr(array, "tobytes"):
        return repr(array.tolist()).encode() if array.dtype.hasobject else array.tobytes()
    dense = array.new_empty(array.numel(), device="cpu")
    dense.view(array.shape).copy_(array)
    return dense.view(sys.modules["torch"].uint8).numpy().tobytes()


def origin(namespace: dict[str, Any], name: str, function: Any = None) -> list[ast.stmt]:
    """The statements that make a global, or a variable that `function` closes over, and all they use."""
    body = module_body(namespace)
    if function is not None:
        line = getattr(getattr(function, "__code__", None), "co_firstlineno", 0)
        outer = [n for n in walk(body) if isinstance(n, ast.FunctionDef) and name in local_names(n)]
        body = next((n.body for n in reversed(outer) if n.lineno < line <= (n.end_lineno or 0)), [])
    return _making(body, namespace, {name}, set())


def bindings(scope: Scope) -> list[Any]:
    """What a definition is given on import, as in `partial(launch, x)` or `Launcher(x)`, and its defaults."""
    body, name = module_body(scope.globals), scope.definition.__name__
    loose = [node for node in body if not isinstance(node, ast.FunctionDef | ast.ClassDef)]
    given: list[Any] = [
        argument
        for call in walk(loose)
        if isinstance(call, ast.Call)
        and name in [getattr(node, "id", "") for node in (call.func, *call.args)]
        for argument in (*call.args, *call.keywords)
        if last_name(argument) != name
    ]
    if isinstance(scope.statement, ast.FunctionDef):
        given += filter(None, scope.statement.args.defaults + scope.statement.args.kw_defaults)
    names = {node.id for node in walk(given) if isinstance(node, ast.Name)}
    return given + _making(body, scope.globals, names, set())


def _making(
    body: list[ast.stmt], namespace: dict[str, Any], names: set[str], done: set[Any]
) -> list[ast.stmt]:
    found = []
    while more := [node for node in body if node not in done and _made(node) & names]:
        done.update(more)
        for node in more:
            if isinstance(node, ast.ImportFrom):
                module = resolve_name("." * node.level + (node.module or ""), namespace.get("__package__"))
                if not is_library(module) and module in sys.modules:
                    other = vars(sys.modules[module])
                    used = {item.name for item in node.names if (item.asname or item.name) in names}
                    found += _making(module_body(other), other, used, done)
            else:
                found.append(node)
                own = local_names(node) if isinstance(node, ast.FunctionDef | ast.ClassDef) else set()
                names |= {n.id for n in walk(node) if isinstance(n, ast.Name)} - own
    return found


def _made(statement: ast.stmt) -> set[str]:
    """The names that a statement binds or fills."""
    if isinstance(statement, ast.FunctionDef | ast.ClassDef):
        return {statement.name}
    if isinstance(statement, ast.ImportFrom):
        return {item.asname or item.name for item in statement.names}
    targets: list[Any] = [n for n in walk(statement) if isinstance(getattr(n, "ctx", None), ast.Store)]
    targets += [n.func for n in walk(statement) if isinstance(n, ast.Call) and last_name(n).endswith("_")]
    return {n.id for n in walk(targets) if isinstance(n, ast.Name)}
