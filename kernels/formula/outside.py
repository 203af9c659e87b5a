"""What a function and its helpers read from outside, to notice when any of it changes."""

import dis
import inspect
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from types import CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple

import numpy as np
import torch

from warptune.kernels.core.hashing.scopes import is_library

Read = Callable[[], Any]
# Of a list, dict or array. A formula has fewer operations than this.
MAX_ITEMS = 4096
MAX_DEPTH = 6


class Variable(NamedTuple):
    name: str
    read: Read
    value: Any


def changed(variables: list[Variable]) -> list[str]:
    try:
        return [
            name
            for name, read, value in variables
            if (now := read()) is not value and not (type(now) is type(value) is bytes and now == value)
        ]
    except (LookupError, AttributeError, ValueError):
        return ["a variable"]  # which is gone


def variables_of(function: Any) -> list[Variable]:
    """Globals, enclosed variables, and the items and attributes of those that the code may name."""
    found: list[Variable] = []
    names: set[str] = set()
    # A helper may name an attribute of an object that was met before it.
    for _ in range(MAX_DEPTH):
        known, found, seen, level = len(names), [], {}, [("", function)]
        for _ in range(MAX_DEPTH):
            holders, level = [(name, x) for name, x in level if id(x) not in seen], []
            for name, holder in holders:
                seen[id(holder)] = holder
                for part, read in _parts(name, holder, names):
                    with suppress(LookupError, AttributeError, ValueError):  # not yet assigned
                        found.append(Variable(part, read, value := read()))
                        level.append((part, value))
        if len(names) == known:
            break
    return found


def _parts(name: str, holder: Any, names: set[str]) -> Iterator[tuple[str, Read]]:
    """Adds the attributes that a function uses to `names`."""
    if isinstance(holder, FunctionType):
        if hasattr(holder, "__wrapped__"):
            yield name, partial(getattr, holder, "__wrapped__")
        elif not is_library(holder.__module__):
            steps = list(_instructions(holder.__code__))
            names.update(step.argval for step in steps if step.opname in ("LOAD_ATTR", "LOAD_METHOD"))
            for key in dict.fromkeys(step.argval for step in steps if step.opname == "LOAD_GLOBAL"):
                yield key, partial(holder.__globals__.__getitem__, key)
            for key, cell in zip(holder.__code__.co_freevars, holder.__closure__ or (), strict=True):
                yield key, partial(getattr, cell, "cell_contents")
            yield "a default", partial(getattr, holder, "__defaults__")
    elif isinstance(holder, partial | property) or inspect.ismethod(holder):
        for key in ("func", "args", "keywords", "fget", "__func__", "__self__"):
            yield name, partial(getattr, holder, key)
    elif isinstance(holder, dict | list | tuple):
        if len(holder) <= MAX_ITEMS:
            for index in holder if isinstance(holder, dict) else range(len(holder)):
                yield f"{name}[{index!r}]", partial(holder.__getitem__, index)
            yield name, lambda: b"%d" % len(holder)
    elif isinstance(holder, np.ndarray | torch.Tensor):
        if np.prod(holder.shape) <= MAX_ITEMS and not getattr(holder, "is_cuda", False):
            yield name, lambda: np.array(holder.tolist()).tobytes()
    elif not isinstance(holder, int | float | str | bytes | None):
        yield from _attributes(name, holder, names)


def _attributes(name: str, holder: Any, names: set[str]) -> Iterator[tuple[str, Read]]:
    """From where each is kept, so that no property runs."""
    if isinstance(holder, ModuleType) and is_library(holder.__name__):
        return
    kinds = holder.__mro__ if isinstance(holder, type) else type(holder).__mro__
    owners = [holder, *(kind for kind in kinds if kind is not holder and not is_library(kind.__module__))]
    for key in sorted(names | {"__call__"}):
        kept = [vars(owner) for owner in owners if hasattr(owner, "__dict__")]
        if inspect.ismemberdescriptor(inspect.getattr_static(type(holder), key, None)):
            yield f"{name}.{key}", partial(getattr, holder, key)
        elif any(key in members for members in kept):
            yield from ((f"{name}.{key}", partial(members.get, key)) for members in kept)


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _instructions(inner)
