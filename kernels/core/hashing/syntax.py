"""Code as syntax trees, without what differs by position, comment or Python version."""

import ast
import dis
import functools
import inspect
import linecache
import textwrap
from contextlib import suppress
from types import CodeType
from typing import Any

MAX_LEVELS = 150

parse = functools.lru_cache(maxsize=1024)(ast.parse)


def tree_of(definition: type | CodeType) -> ast.AST | None:
    """From the source. Without any, a function has a sketch of its bytecode, and a class has no tree."""
    return _tree(definition, id(definition))


@functools.lru_cache(maxsize=4096)
def _tree(definition: type | CodeType, _identity: int) -> ast.AST | None:
    """Code objects are equal if their bytecode is, whatever their annotations and decorators."""
    with suppress(OSError, TypeError, SyntaxError, RecursionError):
        if not isinstance(definition, CodeType):
            return parse(textwrap.dedent(inspect.getsource(definition)))
        if not _is_generated(definition) and (tree := _from_source(definition)):
            return tree
    return ast.Module([_sketch(definition)], []) if isinstance(definition, CodeType) else None


def _from_source(code: CodeType) -> ast.AST | None:
    if code.co_name != "<lambda>":
        tree = parse(text := textwrap.dedent(inspect.getsource(code)))
        return None if _is_deep(tree, text) else tree
    # A lambda's lines are rarely a statement by themselves.
    nodes = ast.walk(parse("".join(inspect.findsource(code)[0])))
    found = [n for n in nodes if isinstance(n, ast.Lambda) and n.lineno == code.co_firstlineno]
    return ast.Tuple([*found]) if found else None


def _is_deep(tree: ast.AST, text: str) -> bool:
    """Whether a long chain of operators is more than `shape` and `walk` could recurse through."""
    level = [tree] if sum(map(text.count, "+-*/&|^%.@")) > MAX_LEVELS / 2 else []
    for _ in range(MAX_LEVELS):
        level = [child for node in level for child in ast.iter_child_nodes(node)]
    return bool(level)


def _is_generated(code: CodeType) -> bool:
    """Such as a dataclass's methods, whose source `inspect` would look for in every module."""
    return code.co_filename == "<string>" and "<string>" not in linecache.cache


@functools.lru_cache(maxsize=4096)
def read(tree: ast.AST | None) -> tuple[list[ast.AST], Any]:
    """Its nodes and its `shape`, once for the many variants that share a helper."""
    return walk(tree), shape(tree)


def walk(node: Any) -> list[ast.AST]:
    """Those of a node, or of a list of them, each before its children. Do not change the list."""
    if not isinstance(node, ast.AST):
        return [below for item in node for below in walk(item)] if isinstance(node, list) else []
    if (nodes := vars(node).get("walked")) is None:
        nodes = [node]
        for _, value in _children(node):
            nodes += walk(value)
        vars(node)["walked"] = nodes
    return nodes


def shape(node: Any) -> Any:
    """The tree as JSON."""
    if isinstance(node, ast.JoinedStr):  # 3.12 pads format specs with empty constants
        return [shape(part) for part in node.values if getattr(part, "value", None) != ""]
    if isinstance(node, ast.AST):
        return [type(node).__name__, {name: shape(value) for name, value in _children(node)}]
    return [shape(item) for item in node] if isinstance(node, list) else repr(node)


def last_name(node: ast.AST) -> str:
    """`c`, of `c`, `a.b.c` or `a.b.c(x)`."""
    return (
        last_name(node.func) if isinstance(node, ast.Call) else getattr(node, "attr", getattr(node, "id", ""))
    )


def _children(node: ast.AST) -> list[tuple[str, Any]]:
    """A node's fields without annotations, bare strings, or the empty fields newer Pythons add."""
    if (kept := vars(node).get("kept")) is not None:
        return kept
    kept = []
    for name in node._fields:
        if type(value := getattr(node, name, None)) is list:
            value = [v for v in value if not (type(v) is ast.Expr and type(v.value) is ast.Constant)]
        if value is None or name in ("returns", "ctx") or value == []:
            continue
        if name != "annotation":
            kept.append((name, value))
        elif (text := ast.unparse(value)).startswith("tl."):
            kept.append((name, text))  # tl.constexpr changes the compiled code
    vars(node)["kept"] = kept
    return kept


def _sketch(code: CodeType) -> ast.stmt:
    """The bytecode as a constant, and a statement for each name that it reads, writes or imports."""
    constants = [sorted(map(repr, c)) if isinstance(c, frozenset) else c for c in code.co_consts]
    plain = repr([code.co_code, code.co_names, [c for c in constants if not isinstance(c, CodeType)]])
    body: list[Any] = [ast.Constant(plain), *[_sketch(c) for c in constants if isinstance(c, CodeType)]]
    starts: dict[Any, Any] = {}  # a store begins at the same column as the name that it goes through
    steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
    for index, step in enumerate(steps):
        kind, name = step.opname, step.argval
        start = step.positions and (step.positions.lineno, step.positions.col_offset)
        if kind in ("LOAD_GLOBAL", "LOAD_NAME", "LOAD_DEREF", "LOAD_FAST", "LOAD_FAST_CHECK"):
            body.append(starts.setdefault(start, ast.Expr(ast.Name(name, ast.Load()))))
        elif kind == "STORE_GLOBAL" or (kind == "STORE_DEREF" and name in code.co_freevars):
            body += [ast.Global([name]), ast.Name(name, ast.Store())]
        elif kind == "IMPORT_NAME":
            level, names = (earlier.argval for earlier in steps[index - 2 : index])
            if names is None:
                stored = next(later.argval for later in steps[index:] if later.opname.startswith("STORE"))
                body.append(ast.Import([ast.alias(name, None if stored == name.split(".")[0] else stored)]))
            else:
                stores = [later.argval for later in steps[index:] if later.opname.startswith("STORE")]
                body.append(ast.ImportFrom(name, list(map(ast.alias, names, stores)), level))
        elif (use := starts.get(start)) is None:
            continue
        elif kind in ("LOAD_ATTR", "LOAD_METHOD", "STORE_ATTR"):
            use.value = ast.Attribute(use.value, name, ast.Store() if kind == "STORE_ATTR" else ast.Load())
        elif kind.endswith(("_SUBSCR", "_SLICE")):
            context = ast.Load() if kind.startswith("BINARY") else ast.Store()
            use.value = ast.Subscript(use.value, ast.Tuple([]), context)
        elif kind == "CALL":
            use.value = ast.Call(use.value, [], [])
    parameters = [ast.arg(name) for name in code.co_varnames[: code.co_argcount]]
    function: Any = ast.FunctionDef  # its fields differ by Python version
    return function(code.co_name, ast.arguments([], parameters, None, [], [], None, []), body, [])
