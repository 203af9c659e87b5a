"""What a kernel's source says that it does with each argument, and which floats it computes in.

Branches are not followed, and an argument that is used in a way not known here counts as read and written.
"""

import ast
import inspect
import textwrap
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

# Their result points into whatever their arguments point into.
_PASSING = {
    *("make_block_ptr", "advance", "make_tensor_descriptor", "multiple_of", "max_contiguous", "where"),
    *("to", "cast", "reshape", "broadcast_to", "expand_dims", "trans", "permute", "ravel"),
    *("range", "static_range", "arange", "cdiv", "min", "max", "minimum", "maximum", "len"),
}
_EXACT_DOTS = ("ieee", "tf32x3", "bf16x6", False)


@dataclass
class Access:
    """`words` are the attributes that the code names, such as bfloat16.

    `dots` has the precision that each `tl.dot` asks for, as an expression.
    """

    read: set[str] = field(default_factory=set)
    written: set[str] = field(default_factory=set)
    words: set[str] = field(default_factory=set)
    dots: set[str] = field(default_factory=set)

    def uses_tf32(self, values: dict[str, Any]) -> bool:
        """`values` are those of the kernel's arguments."""
        known = values | {repr(value): value for value in _EXACT_DOTS}
        asked = [known.get(text) for text in self.dots]
        return not all(isinstance(x, str | bool) and x in _EXACT_DOTS for x in asked)


def syntax_of(function: Callable[..., Any]) -> ast.FunctionDef:
    (tree,) = ast.parse(textwrap.dedent(inspect.getsource(function))).body
    assert isinstance(tree, ast.FunctionDef)
    return tree


def access_of(function: Callable[..., Any]) -> Access:
    return _Flow(function, ()).access


class _Flow:
    """Follows which parameters each variable may point into, until nothing more is learnt."""

    def __init__(self, function: Callable[..., Any], callers: tuple[Any, ...]) -> None:
        self.access, self._callers = Access(), (*callers, function)
        self._scope = function.__globals__ | dict(inspect.getclosurevars(function).nonlocals)
        self._helpers: dict[Any, Access] = {}
        self._origins = {name: {name} for name in inspect.signature(function).parameters}
        nodes = [node for statement in syntax_of(function).body for node in ast.walk(statement)]
        self.access.words = {node.attr for node in nodes if isinstance(node, ast.Attribute)}
        before = None
        while before != (before := sum(map(len, self._origins.values()))):
            for node in nodes:
                self._visit(node)

    def _visit(self, node: ast.AST) -> None:
        match node:
            case ast.Assign(targets=targets, value=value):
                self._bind(targets, value)
            case ast.AugAssign() | ast.AnnAssign() | ast.NamedExpr() if node.value:
                self._bind([node.target], node.value)
            case ast.For() | ast.comprehension():
                self._bind([node.target], node.iter)
            case ast.Call():
                self._call(node)

    def _bind(self, targets: list[ast.expr], value: ast.expr) -> None:
        origins = self._of(value)
        for node in (node for target in targets for node in ast.walk(target)):
            if isinstance(node, ast.Name):
                self._origins.setdefault(node.id, set()).update(origins)

    def _of(self, *nodes: ast.AST) -> set[str]:
        found: set[str] = set()
        for node in nodes:
            match node:
                case ast.Name(id=name):
                    found |= self._origins.get(name, set())
                case ast.Compare() | ast.Attribute(attr="dtype" | "type" | "shape" | "block_shape"):
                    pass
                case ast.Call(func=ast.Attribute(attr=name)) if name == "load" or name.startswith("atomic_"):
                    pass
                case _:
                    found |= self._of(*ast.iter_child_nodes(node))
        return found

    def _call(self, call: ast.Call) -> None:
        access, name = self.access, getattr(call.func, "attr", None) or getattr(call.func, "id", "")
        keywords = {item.arg: item.value for item in call.keywords}
        receiver = self._of(call.func) if isinstance(call.func, ast.Attribute) else set()
        everything = self._of(call.func, *call.args, *call.keywords)
        helper = self._helper(call.func)
        is_spread = None in keywords or any(isinstance(x, ast.Starred) for x in call.args)
        if helper and not is_spread and len(call.args) <= helper.__code__.co_argcount:
            given = dict(zip(inspect.signature(helper).parameters, call.args, strict=False)) | keywords
            if helper not in self._helpers:
                self._helpers[helper] = _Flow(helper, self._callers).access
            inner = self._helpers[helper]
            access.read |= self._of(*(x for key, x in given.items() if key in inner.read))
            access.written |= self._of(*(x for key, x in given.items() if key in inner.written))
            access.words |= inner.words
            access.dots |= {ast.unparse(given[text]) if text in given else text for text in inner.dots}
        elif name in ("load", "store") and not helper:
            pointer = receiver or self._of(*call.args[:1] or keywords.values())
            (access.read if name == "load" else access.written).update(pointer)
        elif name == "dot" and not helper:
            asked = keywords.get("input_precision") or keywords.get("allow_tf32")
            access.dots.add(ast.unparse(asked) if asked else "None")
        elif helper or name not in _PASSING:
            access.read |= everything
            access.written |= everything

    def _helper(self, node: ast.expr) -> Callable[..., Any] | None:
        """The Python function of a jit function that is not Triton's own."""
        function = getattr(self._resolve(node), "fn", None)
        if not inspect.isfunction(function) or function in self._callers:
            return None
        return None if function.__module__.startswith("triton.") else function

    def _resolve(self, node: ast.expr) -> Any:
        if isinstance(node, ast.Attribute):
            return getattr(self._resolve(node.value), node.attr, None)
        return self._scope.get(node.id) if isinstance(node, ast.Name) else None
