"""The globals and enclosed variables that a function and its helpers read, to notice when one is rebound."""

import dis
import inspect
from collections.abc import Callable, Iterator
from functools import partial
from types import CellType, CodeType, FunctionType
from typing import Any, NamedTuple

from warptune.kernels.core.hashing.scopes import is_library


class Variable(NamedTuple):
    name: str
    read: Callable[[], Any]
    value: Any


def variables_of(function: Any) -> list[Variable]:
    found, waiting, seen = [], [function], set()
    while waiting:
        one = waiting.pop()
        while isinstance(one, partial) or inspect.ismethod(one):
            one = one.func if isinstance(one, partial) else one.__func__
        if not isinstance(one, FunctionType) or one in seen or is_library(one.__module__):
            continue
        seen.add(one)
        if (inner := getattr(one, "__wrapped__", None)) is not None:
            waiting.append(inner)
            continue
        readers = {name: partial(one.__globals__.get, name) for name in _globals_in(one.__code__)}
        for name, cell in zip(one.__code__.co_freevars, one.__closure__ or (), strict=True):
            readers[name] = partial(_contents, cell)
        found += [Variable(name, read, read()) for name, read in readers.items()]
        waiting += [read() for read in readers.values()]
    return found


def _globals_in(code: CodeType) -> Iterator[str]:
    yield from (step.argval for step in dis.get_instructions(code) if step.opname == "LOAD_GLOBAL")
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _globals_in(inner)


def _contents(cell: CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:  # not yet assigned
        return None
