"""The built-in scan and reduction variants, around an operator that is not one of theirs.

Their launch functions find their operator through a module global. Each copy made here has the same code
and other globals, so the built-in ones, and the source hashes of their results, stay as they are.
"""

import functools
import inspect
import types
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import triton
import triton.language as tl

from warptune.kernels.axis import tiles
from warptune.kernels.axis.operators import Operator
from warptune.kernels.core.declarations import Variant
from warptune.kernels.core.dtypes import working_dtype
from warptune.kernels.core.hashing import source_hash
from warptune.kernels.reduction import declaration as reductions
from warptune.kernels.reduction import passes
from warptune.kernels.scan import declaration as scans
from warptune.kernels.scan import lookback, walk

MAX_OPERANDS = 4


@dataclass(frozen=True)
class Recipe:
    """An operator for any float dtype. `transform` makes one term from the inputs' elements."""

    combine: Any
    identity: tuple[float, ...]
    commutes: bool
    transform: Any = None

    def operator(self, problem: Any) -> Operator:
        return _operator(self, working_dtype(problem.dtype))


@dataclass(frozen=True)
class _OwnOperator(Operator):
    """Triton tells constants apart by their text, where `source` stands for the functions' code."""

    transform: Any = None
    transforms: bool = False
    source: str = ""

    __hash__ = Operator.__hash__


@functools.cache
def _operator(recipe: Recipe, carried: str) -> Operator:
    width = len(recipe.identity)
    return _OwnOperator(
        recipe.combine, (getattr(tl, carried),) * width, recipe.identity, joint=width == 2,
        commutes=recipe.commutes, transform=recipe.transform, transforms=recipe.transform is not None,
        source=source_hash([recipe.combine, recipe.transform]),
    )  # fmt: skip


def scan_variants(recipe: Recipe) -> list[Variant]:
    walking = _graft(walk, operator_for=_finder(recipe))
    looking = _graft(lookback, operator_for=_finder(recipe), walk=walking["walk"])
    return [replace(item, launch=(walking | looking)[item.launch.__name__]) for item in scans.VARIANTS]


def reduction_variants(recipe: Recipe) -> list[Variant]:
    scope = _graft(passes, operator_for=_finder(recipe), _terms=_transformed, _on_states=_untransformed)
    return [replace(item, launch=scope[item.launch.__name__]) for item in reductions.VARIANTS]


def _finder(recipe: Recipe) -> Callable[[Any], Operator]:
    def operator_for(problem: Any) -> Operator:
        return _operator(recipe, working_dtype(problem.dtype))

    return operator_for


@triton.jit
def _transformed(
    ins: tl.tuple,
    order: tl.tuple,
    place: tl.tuple,
    start: tl.tensor,
    sizes: tl.tuple,
    OP: tl.constexpr,
    T: tl.constexpr,
) -> tl.tuple:
    state = tiles.load_tile(ins, place, start, sizes, OP, T)
    if OP.transforms:
        if len(ins) == 1:
            term = OP.transform(state[0])
        elif len(ins) == 2:
            term = OP.transform(state[0], state[1])
        elif len(ins) == 3:
            term = OP.transform(state[0], state[1], state[2])
        else:
            term = OP.transform(state[0], state[1], state[2], state[3])
        # The padding was the identity, but what it is transformed into need not be.
        inside = tiles._inside(place, tiles._positions(start, T), T)
        state = (tl.where(inside, term.to(OP.dtypes[0]), tl.full((), OP.identity[0], OP.dtypes[0])),)
    return state


@functools.cache
def _untransformed(operator: _OwnOperator) -> Operator:
    """For the second pass, whose inputs are partial results."""
    return replace(operator, transform=None, transforms=False)


def _graft(module: types.ModuleType, **replaced: Any) -> dict[str, Any]:
    """The module's globals with some replaced, and its functions copied so that they see those."""
    scope = dict(vars(module))

    def copied(function: Any) -> Any:
        copy = types.FunctionType(function.__code__, scope, None, function.__defaults__)
        copy.__annotations__, copy.__kwdefaults__ = function.__annotations__, function.__kwdefaults__
        return copy

    for name, value in vars(module).items():
        if inspect.isfunction(value) and value.__module__ == module.__name__:
            scope[name] = copied(value)
        elif isinstance(value, triton.KernelInterface) and replaced.keys() & value.fn.__code__.co_names:
            options = getattr(value, "kwargs", None) or vars(value)  # the interpreter keeps them apart
            scope[name] = type(value)(copied(value.fn), do_not_specialize=options["do_not_specialize"])
    scope.update(replaced)
    return scope
