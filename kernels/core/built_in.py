"""Declares a kernel whose problem class carries its functions, as the built-in ones do."""

from collections.abc import Callable
from operator import attrgetter
from typing import Any

from warptune.kernels.core.declarations import Kernel

_METHODS = ("inputs", "output", "reference", "bytes", "flops", "tolerance", "axes", "guard", "load")


def kernel_of(
    name: str,
    summary: str,
    problem: type,
    describe: Callable[..., Any],
    prefer: Callable[[Any], str] | None = None,
    after: Callable[..., None] | None = None,
) -> Kernel:
    methods = {method: getattr(problem, method) for method in _METHODS if hasattr(problem, method)}
    pinned = attrgetter("deterministic")
    return Kernel(
        name=name,
        summary=summary,
        problem=problem,
        describe=describe,
        prefer=prefer,
        pinned=pinned,
        after=after,
        **methods,
    )
