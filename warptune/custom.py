"""`custom_stencil`: a Python function over fields as a registered kernel."""

import functools
import re
import sys
from collections.abc import Callable, Mapping
from numbers import Real
from typing import Any

import numpy as np
import torch
from torch import Tensor

from warptune.kernels.core.declarations import as_tuple
from warptune.kernels.core.errors import InputError, listing, quoted
from warptune.kernels.formula.declaration import free_name, register_stencil
from warptune.kernels.formula.definition import Definition
from warptune.kernels.formula.expressions import Expression
from warptune.kernels.formula.problem import checked_steps
from warptune.kernels.formula.tracing import called
from warptune.kernels.stencil.boundaries import as_text
from warptune.runtime import arrays
from warptune.runtime.ops import formulas
from warptune.runtime.overlaps import require_apart


def custom_stencil(
    function: Callable[..., Any] | None = None, /, *, name: str | None = None, state: int = 1
) -> Any:
    """Decorates a function of fields and numbers, in which `e[0, 1]` is `e` at the last axis's next index.

    The kernel has the function's name unless given one. With `steps=`, the first `state` fields that it
    returns replace the first `state` that it takes.
    """
    caller = sys._getframe(1).f_globals
    if isinstance(state, bool) or not isinstance(state, int) or state < 1:
        raise InputError(f"state={quoted(state)} must be a number of fields, from 1.")

    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        if not callable(function):
            raise InputError(f"custom_stencil decorates a function, not {quoted(function)}.")
        own = re.sub(r"^[^A-Za-z]+|\W", "", getattr(function, "__name__", ""), flags=re.ASCII)[:64]
        return _stencil(caller, Definition(function, free_name(name or own or "formula"), state))

    return decorate if function is None else decorate(function)


def _stencil(caller: Mapping[str, Any], definition: Definition) -> Callable[..., Any]:
    kernel = register_stencil(caller, definition)
    name, names, defaults = definition.name, definition.names, definition.defaults

    def with_arrays(values: list[Any], **options: Any) -> Any:
        return call(*values, **options)

    @functools.wraps(definition.function)
    def call(
        *values: Any,
        boundary: Any = "zero",
        steps: int = 1,
        deterministic: bool | None = None,
        out: Any = None,
        **named: Any,
    ) -> Any:
        if named or len(values) != len(names):
            values = _in_order(name, names, defaults, values, named)
        options = {
            "boundary": as_text(boundary),
            "steps": checked_steps(steps),
            "deterministic": deterministic,
        }
        tensors, numbers, scalars = [], [], []
        for key, x in zip(names, values, strict=True):
            if isinstance(x, Tensor):
                tensors.append(x)
            elif isinstance(x, (float, int, torch.SymFloat, torch.SymInt, Real, np.bool_)):
                numbers.append(x)
                scalars.append(key)
            elif isinstance(x, Expression):  # as a helper of another stencil
                return _inlined(definition, values, options, out)
            elif arrays.is_array(x):
                require_apart(as_tuple(out))  # before any is copied
                return arrays.call(name, with_arrays, {"values": list(values), "out": out, **options}, x)
            else:
                raise InputError(f"{key} of {name} must be a tensor, an array or a number, not {quoted(x)}.")
        if not tensors:
            raise InputError(f"{name} needs a field: a tensor of one axis or more.")
        return formulas.call(kernel, name, tensors, ",".join(scalars), numbers, out, options)

    call.kernel = kernel  # type: ignore[attr-defined]
    return call


def _inlined(definition: Definition, values: tuple[Any, ...], options: dict[str, Any], out: Any) -> Any:
    if options["boundary"] != "zero" or options["steps"] != 1 or out is not None:
        raise InputError(f"within a stencil, {definition.name} takes no boundary, steps or out")
    return called(definition.function, values)


def _in_order(
    name: str,
    names: tuple[str, ...],
    defaults: dict[str, Any],
    values: tuple[Any, ...],
    named: dict[str, Any],
) -> tuple[Any, ...]:
    rest, known = names[len(values) :], {**defaults, **named}
    if len(values) > len(names) or any(key not in rest for key in named) or any(k not in known for k in rest):
        given = f"{len(values)} by position" + (f" and {listing(named)}" if named else "")
        raise InputError(f"{name} takes the arguments {listing(names)}, and was given {given}.")
    return (*values, *[known[key] for key in rest])
