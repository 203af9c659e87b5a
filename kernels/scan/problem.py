"""out[t] = x[0] op ... op x[t] along one axis. Each input is read once, and each output has its shape."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, ClassVar

import torch

from warptune.kernels.axis.lines import Lines, fold
from warptune.kernels.axis.operators import identity_of, own_dtype, result_dtype
from warptune.kernels.axis.samples import fill_for, tolerance_for
from warptune.kernels.core.dtypes import FLOATS, working_dtype
from warptune.kernels.core.fields import about
from warptune.kernels.scan.operators import operator_for
from warptune.kernels.scan.segments import check_segments, sample_offsets, segment_numbers
from warptune.kernels.tensors import (
    Shape,
    TensorProblem,
    dense_like,
    require_choice,
    require_dtype,
    resolve_dim,
)

Tensors = Sequence[torch.Tensor]

REFERENCE_OPS: dict[str, Callable[[torch.Tensor, torch.Tensor], torch.Tensor]] = {
    "sum": torch.add,
    "prod": torch.mul,
    "min": torch.minimum,
    "max": torch.maximum,
    "logsumexp": torch.logaddexp,
}


@dataclass(frozen=True, kw_only=True)
class AlongAxis(TensorProblem):
    """A launch takes `operands` tensors of this shape, any initial state, any offsets, and the outputs."""

    dim: int = field(default=-1, metadata=about("the axis to scan", role="axis"))
    reverse: bool = field(default=False, metadata=about("start from the far end"))
    deterministic: bool = field(default=False, metadata=about("the same bits across runs and retunes"))

    op: ClassVar[str]
    exclusive: ClassVar[bool]
    operands: ClassVar[int]
    out_dtype: ClassVar[str | None] = None
    initial: ClassVar[bool | None] = None
    segmented: ClassVar[bool | None] = None
    backward: ClassVar[bool] = False
    index_pairs = ()

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set("dim", resolve_dim(self.dim, self.shape))
        if self.work_dtype not in FLOATS or self.op in ("min", "max"):
            self._set("deterministic", False)  # exact in any order

    @property
    def work_dtype(self) -> str:
        return working_dtype(self.dtype, self.out_dtype)

    @cached_property
    def length(self) -> int:
        return self.shape[self.dim] if self.shape else 1

    @cached_property
    def _result(self) -> tuple[Shape, torch.dtype]:
        dtype = self.out_dtype or result_dtype(self.op, self.dtype)
        return dense_like(self.shape, self.steps), getattr(torch, dtype)

    @cached_property
    def lines(self) -> Lines:
        return fold(self.shape, self.dim, (self._result[0], *[self.steps] * self.operands))

    @cached_property
    def register_bytes(self) -> int:
        return operator_for(self).state_bytes

    def split(self, tensors: Tensors) -> tuple[Tensors, Any, Any, Tensors]:
        """The operands, the initial state or None, the offsets or None, and the outputs."""
        rest = iter(tensors[self.operands :])
        initial, offsets = (next(rest) if given else None for given in (self.initial, self.segmented))
        return tensors[: self.operands], initial, offsets, tuple(rest)

    def output(self, device: Any) -> Any:
        strides, dtype = self._result
        return torch.empty_strided(self.shape, strides, dtype=dtype, device=device)

    def bytes(self) -> int:
        return self.numel * (self.operands * self.itemsize + self._result[1].itemsize)

    def flops(self) -> int:
        return self.operands * self.numel

    def axes(self) -> Shape:
        return self.lines.axes

    def tolerance(self) -> tuple[float, float]:
        return tolerance_for(self.op, self.lines.n, self.out_dtype or self.dtype, self.work_dtype)

    def _wide_copy(self, x: torch.Tensor) -> torch.Tensor:
        """A private copy in 64 bits, with the axis first and in the order of the scan."""
        real = torch.float64 if self.work_dtype in FLOATS else torch.int64
        wide = x.to(torch.complex128 if x.is_complex() else real, copy=True)
        wide = torch.atleast_1d(wide).movedim(self.dim, 0)
        return wide.flip(0) if self.reverse else wide

    def _restore(self, wide: torch.Tensor) -> torch.Tensor:
        return (wide.flip(0) if self.reverse else wide).movedim(0, self.dim).reshape(self.shape)


@dataclass(frozen=True, kw_only=True)
class BuiltInScan(AlongAxis):
    out_dtype: str | None = field(default=None, metadata=about("of the result, if not the usual one"))  # type: ignore[misc]
    segmented: bool | None = field(default=None, metadata=about("the axis holds packed sequences"))  # type: ignore[misc]

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set("segmented", self.segmented or None)

    def guard(self, *inputs: torch.Tensor) -> None:
        if self.segmented:
            check_segments(inputs[-1], self.length)

    def _offsets(self, device: Any) -> tuple[torch.Tensor, ...]:
        return (sample_offsets(self.length, device),) if self.segmented else ()

    def _segments(
        self, offsets: torch.Tensor | None, wide: torch.Tensor
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """For a wide copy: each position's segment, and whether it is that segment's first."""
        ends = torch.tensor([0, self.length], device=wide.device) if offsets is None else offsets
        numbers = segment_numbers(ends, self.length).view(-1, *[1] * (wide.dim() - 1))
        numbers = numbers.flip(0) if self.reverse else numbers
        heads = numbers != numbers.roll(1, 0)
        heads[:1] = True
        return numbers, heads


def doublings(length: int) -> list[int]:
    """References scan by doubling, since torch's own scans take seconds along a long narrow axis."""
    return [1 << level for level in range(max(length - 1, 0).bit_length())]


@dataclass(frozen=True, kw_only=True)
class ScanProblem(BuiltInScan):
    op: str = field(default="sum", metadata=about("the operator", choices=tuple(REFERENCE_OPS)))  # type: ignore[misc]
    exclusive: bool = field(default=False, metadata=about("leave out each position's own element"))  # type: ignore[misc]

    operands = 1

    def __post_init__(self) -> None:
        require_choice("op", self.op, tuple(REFERENCE_OPS))
        super().__post_init__()
        self._set("out_dtype", own_dtype(self.op, self.dtype, self.out_dtype))
        if self.op == "logsumexp":
            require_dtype(self.dtype, FLOATS, "op='logsumexp'")

    def inputs(self, device: Any) -> tuple[torch.Tensor, ...]:
        fill = partial(
            fill_for, self.op, self.length, reverse=self.reverse, rounded=self.work_dtype in FLOATS
        )
        return self.tensor(device, fill), *self._offsets(device)

    def reference(self, x: torch.Tensor, offsets: torch.Tensor | None = None) -> torch.Tensor:
        y = self._wide_copy(x)
        numbers, heads = self._segments(offsets, y)
        if self.exclusive:
            y = y.roll(1, 0).masked_fill_(heads, identity_of(self.op, self.dtype))
        for step in doublings(len(y)):
            joined = REFERENCE_OPS[self.op](y[:-step], y[step:])
            y[step:] = joined.where(numbers[:-step] == numbers[step:], y[step:]) if self.segmented else joined
        return self._restore(y)
