"""Registers the kernel of a user's stencil function."""

import itertools
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from warptune.kernels.core import registry
from warptune.kernels.core.built_in import kernel_of
from warptune.kernels.core.declarations import Kernel, Variant
from warptune.kernels.formula import cpu, rules, stepwise
from warptune.kernels.formula.definition import CustomProblem, Definition


def variants() -> list[Variant]:
    return [*rules.variants(), cpu.variant()]


def free_name(wanted: str) -> str:
    """A notebook or a factory defines one name many times, and each function must keep its own formula."""
    taken = set(registry.names())
    names = (wanted if number == 1 else f"{wanted[:56]}-{number}" for number in itertools.count(1))
    return next(name for name in names if name not in taken)


def register_stencil(caller: Mapping[str, Any], given: Definition) -> Kernel:
    @dataclass(frozen=True, kw_only=True)
    class OwnStencil(CustomProblem):
        definition = given

    def own(variant: Variant) -> Variant:
        """So that the formula is part of the variant's hash."""
        general = variant.launch

        def launch(problem: Any, *arguments: Any, **knobs: Any) -> None:
            assert problem.definition is given
            general(problem, *arguments, **knobs)

        return replace(variant, launch=launch)

    OwnStencil.__module__ = caller["__name__"]  # it is the caller's kernel
    kernel = kernel_of(
        given.name, "a stencil with its own formula", OwnStencil, OwnStencil.describe, rules.prefer
    )
    kernel = replace(kernel, reference=stepwise.reference)
    return registry.register_for(caller, kernel, *map(own, variants()))
