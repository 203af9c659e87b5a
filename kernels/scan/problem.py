"""out[t] = x[0] op ... op x[t] along one axis, and h[t] = a[t] h[t-1] + b[t].

Both read each input once and write one output of the same shape.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, ClassVar

import torch

from warptune.kernels.axis.lines import Lines, fold
from warptune.kernels.axis.operators import identity_of, operator_for, result_dtype
from warptune.kernels.axis.samples import fill_for, tolerance_for
from warptune.kernels.core.dtypes import FLOATS, ITEMSIZE
from warptune.kernels.core.fields import about
from warptune.kernels.tensors import (
    Shape,
    TensorProblem,
    dense_like,
    require_choice,
    require_dtype,
    resolve_dim,
)

REFERENCE_OPS: dict[str, Callable[[torch.Tensor, torch.Tensor], torch.Tensor]] = {
    "sum": torch.add,
    "prod": torch.mul,
    "min": torch.minimum,
    "max": torch.maximum,
    "logsumexp": torch.logaddexp,
}


@dataclass(frozen=True, kw_only=True)
class AlongAxis(TensorProblem):
    dim: int = field(default=-1, metadata=about("the axis to scan", role="axis"))
    reverse: bool = field(default=False, metadata=about("start from the far end"))
    deterministic: bool = field(default=False, metadata=about("the same bits across runs and retunes"))

    op: ClassVar[str]
    exclusive: ClassVar[bool]
    operands: ClassVar[int]
    index_pairs = ()

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set("dim", resolve_dim(self.dim, self.shape))
        if self.dtype not in FLOATS or self.op in ("min", "max"):
            self._set("deterministic", False)  # exact in any order

    @cached_property
    def _result(self) -> tuple[Shape, torch.dtype]:
        return dense_like(self.shape, self.steps), getattr(torch, result_dtype(self.op, self.dtype))

    @cached_property
    def lines(self) -> Lines:
        return fold(self.shape, self.dim, (self._result[0], *[self.steps] * self.operands))

    @cached_property
    def register_bytes(self) -> int:
        return operator_for(self).state_bytes

    def output(self, device: Any) -> torch.Tensor:
        strides, dtype = self._result
        return torch.empty_strided(self.shape, strides, dtype=dtype, device=device)

    def bytes(self) -> int:
        return self.numel * (self.operands * self.itemsize + ITEMSIZE[result_dtype(self.op, self.dtype)])

    def flops(self) -> int:
        return self.operands * self.numel

    def axes(self) -> Shape:
        return self.lines.axes

    def tolerance(self) -> tuple[float, float]:
        return tolerance_for(self.op, self.lines.n, self.dtype)

    def _wide_copy(self, x: torch.Tensor) -> torch.Tensor:
        """A private float64 or int64 copy, with the axis first and in the order of the scan."""
        wide = x.to(torch.float64 if self.dtype in FLOATS else torch.int64, copy=True)
        wide = torch.atleast_1d(wide).movedim(self.dim, 0)
        return wide.flip(0) if self.reverse else wide

    def _restore(self, wide: torch.Tensor) -> torch.Tensor:
        return (wide.flip(0) if self.reverse else wide).movedim(0, self.dim).reshape(self.shape)


@dataclass(frozen=True, kw_only=True)
class ScanProblem(AlongAxis):
    op: str = field(default="sum", metadata=about("the operator", choices=tuple(REFERENCE_OPS)))  # type: ignore[misc]
    exclusive: bool = field(default=False, metadata=about("leave out each position's own element"))  # type: ignore[misc]

    operands = 1

    def __post_init__(self) -> None:
        require_choice("op", self.op, tuple(REFERENCE_OPS))
        super().__post_init__()
        if self.op == "logsumexp":
            require_dtype(self.dtype, FLOATS, "op='logsumexp'")

    def inputs(self, device: Any) -> tuple[torch.Tensor]:
        return (self.tensor(device, partial(fill_for, self.op, self.lines.n, reverse=self.reverse)),)

    def reference(self, x: torch.Tensor) -> torch.Tensor:
        """By doubling, since torch's own scans take seconds along a long narrow axis."""
        y = self._wide_copy(x)
        if self.exclusive:
            y = y.roll(1, 0)
            y[:1] = identity_of(self.op, self.dtype)
        for level in range(max(len(y) - 1, 0).bit_length()):
            step = 1 << level
            y[step:] = REFERENCE_OPS[self.op](y[:-step], y[step:])
        return self._restore(y)


@dataclass(frozen=True, kw_only=True)
class RecurrenceProblem(AlongAxis):
    op = "recurrence"
    exclusive = False
    operands = 2

    def __post_init__(self) -> None:
        super().__post_init__()
        require_dtype(self.dtype, FLOATS, "linear_recurrence")

    def inputs(self, device: Any) -> tuple[torch.Tensor, torch.Tensor]:
        return self.tensor(device, partial(fill_for, "gain", self.lines.n)), self.tensor(device)

    def reference(self, a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
        gain, h = self._wide_copy(a), self._wide_copy(b)
        for level in range(max(len(h) - 1, 0).bit_length()):
            step = 1 << level
            h[step:] = gain[step:] * h[:-step] + h[step:]
            gain[step:] = gain[step:] * gain[:-step]
        return self._restore(h)
