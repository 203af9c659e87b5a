"""h[t] = a[t] h[t-1] + b[t] along one axis, and its backward pass."""

import math
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

import torch

from warptune.kernels.axis.samples import fill_for, tolerance_for
from warptune.kernels.core.dtypes import COMPLEX, EPSILON, FLOATS, ITEMSIZE, dtype_name, working_dtype
from warptune.kernels.core.errors import InputError, listing
from warptune.kernels.core.fields import about
from warptune.kernels.scan.problem import BuiltInScan, doublings
from warptune.kernels.scan.segments import require_offsets
from warptune.kernels.tensors import fill_random, layout_of, require_dtype

DTYPES = (*FLOATS, *COMPLEX)


@dataclass(frozen=True, kw_only=True)
class RecurrenceProblem(BuiltInScan):
    """The layout is b's. Gates that broadcast have strides of 0."""

    dtype: str = field(default="float32", metadata=about("of b", choices=DTYPES))
    gate_dtype: str | None = field(default=None, metadata=about("of a, if not b's", choices=FLOATS))
    gate_strides: tuple[int, ...] | None = field(
        default=None, metadata=about("of a, if not b's; 0 where it repeats", role="layout")
    )
    initial: bool | None = field(default=None, metadata=about("starts from a given state", role="layout"))  # type: ignore[misc]

    takes = ("linear_recurrence", DTYPES)
    op = "recurrence"
    exclusive = False
    operands = 2

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("gate_dtype", "out_dtype"):
            if (given := getattr(self, name)) in (None, self.dtype):
                self._set(name, None)
            else:
                require_dtype(
                    given,
                    FLOATS if self.dtype in FLOATS else (self.dtype,),
                    f"With b of {self.dtype}, {name}",
                )
        if self.gate_strides is not None:
            self._set("gate_strides", self._unless(self.gate_strides, self.steps))
        self._set("initial", self.initial or None)

    @classmethod
    def describe(cls, a: torch.Tensor, b: torch.Tensor, *others: torch.Tensor, **options: Any) -> Any:
        problem = cls(**layout_of(b), gate_dtype=dtype_name(a.dtype), gate_strides=_strides(a, b), **options)
        wanted = problem.operands + bool(problem.initial) + bool(problem.segmented)
        if 2 + len(others) != wanted:
            raise InputError(
                f"With these options a recurrence takes {wanted} tensors, not {2 + len(others)}."
            )
        (_, *alike), initial, offsets, _ = problem.split((a, b, *others))
        if any((x.shape, x.dtype) != (b.shape, b.dtype) for x in alike):
            raise InputError("The states and their gradient must have one shape and dtype.")
        if initial is not None:
            require_dtype(
                dtype_name(initial.dtype), FLOATS if b.is_floating_point() else (problem.dtype,), "initial"
            )
            if initial.shape != problem.state_shape:
                raise InputError(
                    f"initial must have the shape {problem.state_shape}, not {tuple(initial.shape)}."
                )
        if offsets is not None:
            require_offsets(offsets)
        return problem

    @property
    def work_dtype(self) -> str:
        return working_dtype(self.dtype, self.gate_dtype, self.out_dtype)

    @property
    def state_shape(self) -> tuple[int, ...]:
        return self.shape[: self.dim] + self.shape[self.dim + 1 :]

    def inputs(self, device: Any) -> tuple[torch.Tensor, ...]:
        tensors = [
            self.tensor(device, partial(fill_for, "gain", self.length), self.gate_dtype, self.gate_strides)
        ]
        tensors += [self.tensor(device) for _ in range(1, self.operands)]
        if self.initial:
            tensors.append(tensors[1].new_empty(self.state_shape))
            if not tensors[-1].is_meta:
                fill_random(tensors[-1])
        return *tensors, *self._offsets(device)

    def bytes(self) -> int:
        steps = self.gate_strides or self.steps
        gates = math.prod(n for n, step in zip(self.shape, steps, strict=True) if step)
        return super().bytes() - self.numel * self.itemsize + gates * ITEMSIZE[self.gate_dtype or self.dtype]

    def reference(self, *inputs: torch.Tensor) -> Any:
        (a, b), initial, offsets, _ = self.split(inputs)
        gain, h = self._wide_copy(a), self._wide_copy(b)
        numbers, heads = self._segments(offsets, h)
        if initial is not None:
            h = torch.where(heads, gain * initial + h, h)
        return self._restore(_states(gain, h, numbers))


@dataclass(frozen=True, kw_only=True)
class BackwardProblem(RecurrenceProblem):
    """From a, the gradient of h, and h, it gives the gradients of b and a.

    `dtype` is that of h, and `out_dtype` that of b. `reverse` is the forward pass's.
    """

    fixed_gates: bool = field(default=False, metadata=about("only the gradient of b, which needs no h"))

    takes = ("linear_recurrence_backward", DTYPES)
    backward = True

    @cached_property
    def operands(self) -> int:  # type: ignore[override]
        return 2 if self.fixed_gates else 3

    @cached_property
    def _dtypes(self) -> tuple[torch.dtype, ...]:
        return self._result[1], *[getattr(torch, self.gate_dtype or self.dtype)] * (not self.fixed_gates)

    def output(self, device: Any) -> tuple[torch.Tensor, ...]:
        shape, strides = self.shape, self._result[0]
        return tuple(
            [torch.empty_strided(shape, strides, dtype=dtype, device=device) for dtype in self._dtypes]
        )

    def bytes(self) -> int:
        return super().bytes() + self.numel * sum(dtype.itemsize for dtype in self._dtypes[1:])

    def tolerance(self) -> tuple[float, float]:
        """The gradient of a is that of b times a state of size up to two."""
        coarsest = max(map(dtype_name, self._dtypes), key=EPSILON.__getitem__)
        rtol, atol = tolerance_for(self.op, self.length, coarsest, self.work_dtype)
        return rtol, 2 * atol

    def reference(self, *inputs: torch.Tensor) -> tuple[torch.Tensor, ...]:
        operands, initial, offsets, _ = self.split(inputs)
        gain, gradient, *states = map(self._wide_copy, operands)
        numbers, heads = self._segments(offsets, gradient)
        total = _states(gain.conj().roll(-1, 0).flip(0), gradient.flip(0), numbers.flip(0)).flip(0)
        before = [torch.where(heads, 0 if initial is None else initial.to(h), h.roll(1, 0)) for h in states]
        return tuple(map(self._restore, [total, *[total * h.conj() for h in before]]))


def _states(gain: torch.Tensor, h: torch.Tensor, segments: torch.Tensor) -> torch.Tensor:
    """Along the first axis. It changes `gain` and `h`."""
    for step in doublings(len(h)):
        h[step:] = torch.where(
            segments[:-step] == segments[step:], gain[step:] * h[:-step] + h[step:], h[step:]
        )
        gain[step:] = gain[step:] * gain[:-step]
    return h


def _strides(a: torch.Tensor, b: torch.Tensor) -> tuple[int, ...]:
    if a.shape != b.shape:
        raise InputError(f"a and b must have one shape, not {listing(str(tuple(x.shape)) for x in (a, b))}.")
    return a.stride()
