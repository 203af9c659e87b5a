"""What the built-in problems share: a tensor's shape, dtype and layout, and random tensors like it."""

import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar

import torch

from warptune.kernels.core.dtypes import FLOATS, ITEMSIZE, REALS, dtype_name
from warptune.kernels.core.errors import InputError, listing, quoted
from warptune.kernels.core.fields import MAX_SIZE, about, format_values

Shape = tuple[int, ...]


@dataclass(frozen=True, kw_only=True)
class TensorProblem:
    """Fields are kept in one canonical form, so that equal problems are stored once."""

    shape: tuple[int, ...] = field(metadata=about("sizes of the input, such as 4096x1000"))
    dtype: str = field(default="float32", metadata=about("of the input"))
    strides: tuple[int, ...] | None = field(
        default=None, metadata=about("in elements; row-major if left out", role="layout")
    )
    offset: int = field(default=0, metadata=about("elements past a 16-byte boundary", role="layout"))

    # Who takes which dtypes, for an error.
    takes: ClassVar[tuple[str, tuple[str, ...]]] = ("warptune", REALS)

    def __post_init__(self) -> None:
        require_dtype(self.dtype, self.takes[1], self.takes[0])
        if self.strides is not None:
            self._set("strides", self._unless(self.strides, row_major(self.shape)))
        self._set("offset", self.offset % (16 // self.itemsize))
        if max(self.numel, span(self.shape, self.steps)) > MAX_SIZE:
            given = format_values({"shape": self.shape, "strides": self.strides})
            raise InputError(f"{given} covers more than 2^40 elements, beyond any device's memory.")

    def _set(self, name: str, value: object) -> None:
        object.__setattr__(self, name, value)

    def _unless(self, strides: Shape, usual: Shape) -> Shape | None:
        """None for strides that reach the same elements as the usual ones."""
        if len(strides) != len(self.shape):
            given = format_values({"strides": strides, "shape": self.shape})
            raise InputError(f"There must be one stride for each axis, unlike in {given}.")
        if 1 in self.shape:
            strides = tuple(u if n == 1 else s for n, s, u in zip(self.shape, strides, usual, strict=True))
        return None if strides == usual or self.numel == 0 else strides

    @cached_property
    def numel(self) -> int:
        return math.prod(self.shape)

    @property
    def itemsize(self) -> int:
        return ITEMSIZE[self.dtype]

    @cached_property
    def steps(self) -> Shape:
        """The strides, written out."""
        return self.strides or row_major(self.shape)

    def tensor(
        self,
        device: Any,
        fill: Callable[[torch.Tensor], object] | None = None,
        dtype: str | None = None,
        strides: Shape | None = None,
    ) -> torch.Tensor:
        """An input, by default with this dtype and layout.

        Its storage holds `fill`'s values, gaps included.
        """
        steps, kind = strides or self.steps, getattr(torch, dtype or self.dtype)
        storage = torch.empty(self.offset + span(self.shape, steps), dtype=kind, device=device)
        if not storage.is_meta:
            (fill or fill_random)(storage)
        return storage.as_strided(self.shape, steps, self.offset)


def fill_random(x: torch.Tensor) -> None:
    """Floats are 0.5 to 1.5 in size with either sign, so that no dropped term hides in the rounding."""
    if x.is_complex():
        fill_random(torch.view_as_real(x))
    elif dtype_name(x.dtype) in FLOATS:
        x.uniform_(-1, 1)
        x.add_(x.sign(), alpha=0.5)
    elif x.dtype == torch.bool:
        x.random_(0, 2)
    else:
        x.random_(max(torch.iinfo(x.dtype).min, -(2**40)), min(torch.iinfo(x.dtype).max, 2**40))


def layout_of(x: torch.Tensor) -> dict[str, Any]:
    """The `TensorProblem` fields of a real tensor."""
    return {
        "shape": tuple(x.shape),
        "dtype": dtype_name(x.dtype),
        "strides": x.stride(),
        "offset": x.data_ptr() % 16 // x.element_size(),
    }


def shared_layout(kernel: str, tensors: Sequence[torch.Tensor]) -> dict[str, Any]:
    """The layout of operands that must agree in shape and dtype: that of the least regular one."""
    first = tensors[0]
    for other in tensors[1:]:
        if not isinstance(other, torch.Tensor):
            raise TypeError("all must be tensors")
        if other.shape != first.shape or other.dtype != first.dtype:
            raise InputError(
                f"{kernel} needs tensors of one shape and dtype, not {dtype_name(first.dtype)} "
                f"{tuple(first.shape)} and {dtype_name(other.dtype)} {tuple(other.shape)}."
            )
    return layout_of(max(tensors, key=lambda x: (not x.is_contiguous(), x.data_ptr() % 16 != 0)))


def row_major(shape: Sequence[int]) -> Shape:
    strides, step = [], 1
    for n in reversed(shape):
        strides.append(step)
        step *= n or 1
    return tuple(strides[::-1])


def axis_order(strides: Sequence[int]) -> list[int]:
    """The axes from the outermost in memory. A broadcast has no such order, and counts as row-major."""
    axes = range(len(strides))
    return list(axes) if 0 in strides else sorted(axes, key=lambda axis: -strides[axis])


def dense_like(shape: Sequence[int], strides: Sequence[int]) -> Shape:
    """Gapless strides that keep the axes' order in memory, so that a transposed input stays coalesced."""
    packed, step = [0] * len(shape), 1
    for axis in reversed(axis_order(strides)):
        packed[axis] = step
        step *= shape[axis] or 1
    return tuple(packed)


def span(shape: Sequence[int], strides: Sequence[int]) -> int:
    """Elements from a tensor's first to its last, inclusive."""
    return 0 if 0 in shape else 1 + sum(map(operator.mul, shape, strides)) - sum(strides)


def resolve_dim(dim: object, shape: Sequence[int]) -> int:
    rank = max(len(shape), 1)
    if isinstance(dim, bool) or not hasattr(dim, "__index__") or not -rank <= dim.__index__() < rank:
        raise InputError(
            f"dim={quoted(dim)} is not an axis of shape {tuple(shape)}; choose from {-rank} to {rank - 1}."
        )
    return dim.__index__() % rank


def require_dtype(dtype: str, allowed: Sequence[str], what: str) -> None:
    if dtype not in allowed:
        raise InputError(f"{what} does not take {dtype}; it takes {listing(allowed)}.")


def require_choice(name: str, value: object, choices: Sequence[str]) -> None:
    if value not in choices:
        raise InputError(f"{name}={quoted(value)} is not supported; choose from {listing(choices)}.")
