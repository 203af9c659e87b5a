"""Declares a scan or a reduction from a user's combining function, on the built-in GPU variants."""

import sys
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from numbers import Real
from typing import Any

import torch
import triton
import triton.language as tl

from warptune.kernels.axis.operators import Operator
from warptune.kernels.core import registry
from warptune.kernels.core.built_in import kernel_of
from warptune.kernels.core.declarations import Kernel, as_tuple
from warptune.kernels.core.dtypes import FLOATS, working_dtype
from warptune.kernels.core.errors import InputError, quoted
from warptune.kernels.core.fields import about
from warptune.kernels.reduction import declaration as reductions
from warptune.kernels.reduction.problem import Reduction
from warptune.kernels.scan import declaration as scans
from warptune.kernels.scan.problem import AlongAxis
from warptune.kernels.tensors import TensorProblem, require_dtype, shared_layout

Tolerance = Callable[[Any], tuple[float, float]]

MAX_OPERANDS = 4


@cache
def _operator(
    combine: Any, identity: tuple[float, ...], commutes: bool, transform: Any, dtype: str
) -> Operator:
    dtypes = (getattr(tl, working_dtype(dtype)),) * len(identity)
    return Operator(
        combine, dtypes, identity, joint=len(identity) == 2, commutes=commutes, transform=transform
    )


def register_scan(
    name: str,
    combine: Any,
    identity: float | tuple[float, float],
    *,
    reference: Callable[..., torch.Tensor],
    fill: Callable[..., object] | None = None,
    tolerance: Tolerance | None = None,
) -> Kernel:
    """Registers the scan of `combine(earlier, later)`, a @triton.jit function that is associative.

    With a pair for `identity` there are two inputs, `combine(a1, b1, a2, b2)` returns a pair, and the
    output is the second of each pair. `reference(*inputs)` scans float64 tensors along their first axis.
    `fill(*inputs)` may change the flat random tensors that configs are checked on.
    """
    start = _identity(identity, 2)
    count = len(start)
    _require_jit("combine", combine, range(2 * count, 2 * count + 1))

    def operator_for(problem: Any) -> Operator:
        return _operator(combine, start, False, None, problem.dtype)

    @dataclass(frozen=True, kw_only=True)
    class OwnScan(AlongAxis):
        exclusive: bool = field(default=False, metadata=about("leave out each position's own element"))  # type: ignore[misc]

        op = "sum"  # for the default tolerance, and so that `deterministic` pins a config
        operands = count

        def __post_init__(self) -> None:
            super().__post_init__()
            require_dtype(self.dtype, FLOATS, name)

        @cached_property
        def register_bytes(self) -> int:
            return operator_for(self).state_bytes

        def inputs(self, device: Any) -> tuple[torch.Tensor, ...]:
            return _samples(self, device, count, fill)

        def reference(self, *inputs: torch.Tensor) -> torch.Tensor:
            scanned = reference(*map(self._wide_copy, inputs))
            if self.exclusive:
                scanned = scanned.roll(1, 0)
                scanned[:1] = start[-1]
            return self._restore(scanned)

    kernel = _kernel(name, "a scan with its own operator", OwnScan, count, scans.prefer, tolerance)
    return registry.register_for(sys._getframe(1).f_globals, kernel, *scans.variants(operator_for))


def register_reduction(
    name: str,
    combine: Any,
    identity: float,
    *,
    reference: Callable[..., torch.Tensor],
    transform: Any = None,
    fill: Callable[..., object] | None = None,
    tolerance: Tolerance | None = None,
) -> Kernel:
    """Registers the reduction by `combine(a, b)`, a @triton.jit function that is associative and commutes.

    `transform`, also @triton.jit, makes each term from one element of each input, in registers.
    `reference(*inputs)` reduces float64 tensors along their first axis. `fill` is as for `register_scan`.
    """
    start = _identity(identity, 1)
    _require_jit("combine", combine, range(2, 3))
    if transform is not None:
        _require_jit("transform", transform, range(1, MAX_OPERANDS + 1))
    count = 1 if transform is None else len(transform.arg_names)

    def operator_for(problem: Any) -> Operator:
        return _operator(combine, start, True, transform, problem.dtype)

    @dataclass(frozen=True, kw_only=True)
    class OwnReduction(Reduction):
        dim: int | None = field(default=None, metadata=about("the axis; all if left out", role="axis"))  # type: ignore[misc]

        operands = count

        def __post_init__(self) -> None:
            super().__post_init__()
            require_dtype(self.dtype, FLOATS, name)
            if self.dim is not None and count > 1:
                raise InputError(f"{name} has {count} inputs, so it reduces them whole; leave out dim.")

        def inputs(self, device: Any) -> tuple[torch.Tensor, ...]:
            return _samples(self, device, count, fill)

        def reference(self, *inputs: torch.Tensor) -> torch.Tensor:
            if self.length == 0:
                return self.output(inputs[0].device).fill_(start[0])
            wide = [x.to(torch.float64, copy=True) for x in inputs]
            return reference(*[x.flatten() if self.dim is None else x.movedim(self.dim, 0) for x in wide])

    kernel = _kernel(
        name, "a reduction with its own operator", OwnReduction, count, reductions.prefer, tolerance
    )
    return registry.register_for(sys._getframe(1).f_globals, kernel, *reductions.variants(operator_for))


def _kernel(
    name: str,
    summary: str,
    problem: Any,
    count: int,
    prefer: Callable[[Any], str],
    tolerance: Tolerance | None,
) -> Kernel:
    def describe(*inputs: torch.Tensor, **options: Any) -> Any:
        if len(inputs) != count:
            raise InputError(f"{name} takes {count} tensors, not {len(inputs)}.")
        return problem(**shared_layout(name, inputs), **options)

    problem.__module__ = sys._getframe(2).f_globals["__name__"]  # it is the caller's kernel
    kernel = kernel_of(name, summary, problem, describe, prefer)
    return kernel if tolerance is None else replace(kernel, tolerance=tolerance)


def _samples(
    problem: TensorProblem, device: Any, count: int, fill: Callable[..., object] | None
) -> tuple[torch.Tensor, ...]:
    inputs = tuple(problem.tensor(device) for _ in range(count))
    if fill is not None and not inputs[0].is_meta:
        fill(*[x.new_empty(0).set_(x.untyped_storage()) for x in inputs])
    return inputs


def _identity(given: object, most: int) -> tuple[float, ...]:
    parts = as_tuple(given)
    if not (1 <= len(parts) <= most and all(isinstance(part, Real) for part in parts)):
        raise InputError(f"identity={quoted(given)} must be a number{' or a pair of them' * (most == 2)}.")
    return tuple(map(float, parts))


def _require_jit(argument: str, function: Any, counts: range) -> None:
    if not (isinstance(function, triton.KernelInterface) and len(function.arg_names) in counts):
        wanted = " to ".join(map(str, sorted({counts[0], counts[-1]})))
        raise InputError(f"{argument} must be a @triton.jit function of {wanted} arguments.")
