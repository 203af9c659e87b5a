"""Declares a scan or a reduction from a user's combining function, on the built-in variants."""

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
from warptune.kernels.own_operators import cpu
from warptune.kernels.reduction import declaration as reductions
from warptune.kernels.reduction.problem import Reduction
from warptune.kernels.scan import declaration as scans
from warptune.kernels.scan.problem import AlongAxis
from warptune.kernels.tensors import TensorProblem, shared_layout

Tolerance = Callable[[Any], tuple[float, float]]

MAX_VALUES = 8


@cache
def _operator(
    combine: Any, identity: tuple[float, ...], commutes: bool, transform: Any, finish: Any, dtype: str
) -> Operator:
    dtypes = (getattr(tl, working_dtype(dtype)),) * len(identity)
    return Operator(
        combine,
        dtypes,
        identity,
        joint=len(identity) > 1,
        commutes=commutes,
        transform=transform,
        finish=finish,
    )


def register_scan(
    name: str,
    combine: Any,
    identity: float | tuple[float, ...],
    *,
    reference: Callable[..., Any],
    transform: Any = None,
    finish: Any = None,
    outputs: int = 1,
    fill: Callable[..., object] | None = None,
    tolerance: Tolerance | None = None,
) -> Kernel:
    """Registers the scan of `combine(*earlier, *later)`, a @triton.jit function that is associative.

    A state has a value for each number of `identity`, up to eight. They come from as many inputs, or from
    `transform` of an element of each input. The results are the last `outputs` of them, or as many that
    `finish` makes of them. `reference(*inputs)` scans float64 tensors along their first axis.
    `fill(*inputs)` may change the flat random tensors that configs are checked on.
    """
    start = _identity(identity, MAX_VALUES)
    width = len(start)
    _require_jit("combine", combine, range(2 * width, 2 * width + 1))
    count = _inputs(transform, width)
    if finish is not None:
        _require_jit("finish", finish, range(width, width + 1))
    if outputs not in range(1, 1 + (most := width if finish is None else MAX_VALUES)):
        raise InputError(f"outputs={quoted(outputs)} must be a whole number from 1 to {most}.")

    def operator_for(problem: Any) -> Operator:
        return _operator(combine, start, False, transform, finish, problem.dtype)

    @dataclass(frozen=True, kw_only=True)
    class OwnScan(AlongAxis):
        exclusive: bool = field(default=False, metadata=about("leave out each position's own element"))  # type: ignore[misc]

        takes = (name, FLOATS)
        op = "sum"  # for the default tolerance, and so that `deterministic` pins a config
        operands = count

        def __post_init__(self) -> None:
            super().__post_init__()
            if self.exclusive and finish is not None:
                raise InputError(f"{name} has a finish, so it cannot be exclusive.")

        @cached_property
        def register_bytes(self) -> int:
            return operator_for(self).state_bytes

        def inputs(self, device: Any) -> tuple[torch.Tensor, ...]:
            return _samples(self, device, count, fill)

        def output(self, device: Any) -> Any:
            results = [AlongAxis.output(self, device) for _ in range(outputs)]
            return tuple(results) if outputs > 1 else results[0]

        def bytes(self) -> int:
            return self.numel * self.itemsize * (count + outputs)

        def reference(self, *inputs: torch.Tensor) -> Any:
            results = as_tuple(reference(*map(self._wide_copy, inputs)))
            if self.exclusive:
                results = tuple(scanned.roll(1, 0) for scanned in results)
                for scanned, first in zip(results, start[-outputs:], strict=False):
                    scanned[:1] = first
            return tuple(map(self._restore, results)) if len(results) > 1 else self._restore(results[0])

    kernel = _kernel(name, "a scan with its own operator", OwnScan, count, scans.prefer, tolerance)
    variants = *scans.variants(operator_for), *cpu.variants(operator_for)
    return registry.register_for(sys._getframe(1).f_globals, kernel, *variants)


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
    count = _inputs(transform, 1)

    def operator_for(problem: Any) -> Operator:
        return _operator(combine, start, True, transform, None, problem.dtype)

    @dataclass(frozen=True, kw_only=True)
    class OwnReduction(Reduction):
        dim: int | None = field(default=None, metadata=about("the axis; all if left out", role="axis"))  # type: ignore[misc]

        takes = (name, FLOATS)
        operands = count

        def __post_init__(self) -> None:
            super().__post_init__()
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
    variants = *reductions.variants(operator_for), *cpu.variants(operator_for)
    return registry.register_for(sys._getframe(1).f_globals, kernel, *variants)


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


def _inputs(transform: Any, width: int) -> int:
    if transform is None:
        return width
    _require_jit("transform", transform, range(1, MAX_VALUES + 1))
    return len(transform.arg_names)


def _identity(given: object, most: int) -> tuple[float, ...]:
    parts = as_tuple(given)
    if not (1 <= len(parts) <= most and all(isinstance(part, Real) for part in parts)):
        raise InputError(
            f"identity={quoted(given)} must be a number{f', or a tuple of up to {most}' * (most > 1)}."
        )
    return tuple(map(float, parts))


def _require_jit(argument: str, function: Any, counts: range) -> None:
    if not (isinstance(function, triton.KernelInterface) and len(function.arg_names) in counts):
        wanted = " to ".join(map(str, sorted({counts[0], counts[-1]})))
        raise InputError(f"{argument} must be a @triton.jit function of {wanted} arguments.")
