"""A formula on fields of one shape, for some number of steps."""

import math
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from warptune.kernels.core.dtypes import FLOATS
from warptune.kernels.core.errors import InputError
from warptune.kernels.core.fields import about, format_value
from warptune.kernels.formula.evaluation import in_steps
from warptune.kernels.formula.graph import Formula, Offset
from warptune.kernels.stencil import boundaries
from warptune.kernels.tensors import Shape, TensorProblem, axis_order, dense_like, require_dtype

MAX_STEPS = 10_000


@dataclass(frozen=True, kw_only=True)
class FormulaProblem:
    """A subclass has the `formula`, the `rank` of its shifts, and `inputs`: tensors, then `Floats`."""

    shape: tuple[int, ...] = field(metadata=about("sizes of the fields, such as 80x768x768"))
    dtype: str = field(default="float32", metadata=about("of the fields"))
    strides: tuple[int, ...] | None = field(
        default=None, metadata=about("in elements; row-major if left out", role="layout")
    )
    offset: int = field(default=0, metadata=about("elements past a 16-byte boundary", role="layout"))
    boundary: str = field(default="zero", metadata=about(boundaries.HELP))
    steps: int = field(default=1, metadata=about("how often the result is fed back"))
    deterministic: bool = field(default=False, metadata=about("the same bits across runs and retunes"))

    def __post_init__(self) -> None:
        require_dtype(self.dtype, FLOATS, "A stencil")
        checked_steps(self.steps)
        if len(self.shape) < max(self.rank, 1):
            raise InputError(
                f"The stencil needs fields of {max(self.rank, 1)} axes or more, not {self.shape}."
            )
        self._set("strides", self.field.strides)
        self._set("offset", self.field.offset)
        self._set("boundary", boundaries.canonical(self.boundary, self.rank))
        if self.field.numel and min(self.interior) < 1:
            least = [self.steps * (a + b) + 1 for a, b in zip(*self.reach, strict=True)][3 - self.rank :]
            raise InputError(f"boundary='valid' needs a shape of at least {format_value(least)}.")

    def _set(self, name: str, value: object) -> None:
        object.__setattr__(self, name, value)

    @property
    def formula(self) -> Formula:
        raise NotImplementedError

    @property
    def rank(self) -> int:
        raise NotImplementedError

    @property
    def fed(self) -> tuple[int, ...]:
        """The tensors that the first stored results replace at each step."""
        return (0,)

    @property
    def reach(self) -> tuple[Offset, Offset]:
        return self.formula.reach

    @cached_property
    def field(self) -> TensorProblem:
        return TensorProblem(shape=self.shape, dtype=self.dtype, strides=self.strides, offset=self.offset)

    @property
    def itemsize(self) -> int:
        return self.field.itemsize

    @cached_property
    def boundaries(self) -> tuple[str, ...]:
        return boundaries.per_axis(self.boundary, self.rank)

    def shape_after(self, steps: int, shape: Shape | None = None) -> Shape:
        return shape_after(shape or self.shape, self.reach, self.boundaries, steps)

    @cached_property
    def interior(self) -> Shape:
        return self.shape_after(self.steps)

    def output(self, device: Any) -> Any:
        strides, dtype = dense_like(self.interior, self.field.steps), getattr(torch, self.dtype)
        results = tuple(
            torch.empty_strided(self.interior, strides, dtype=dtype, device=device)
            if shape is None
            else torch.empty(shape, dtype=dtype, device=device)
            for shape in self.formula.outputs
        )
        return results if len(results) > 1 else results[0]

    def reference(self, *inputs: Any) -> Any:
        *tensors, numbers = inputs
        if not self.field.numel:
            if any(kind in ("min", "max") for kind, _ in self.formula.results):
                raise InputError("An empty field has no min or max.")
            results: Any = self.output(tensors[0].device)
            return results.zero_() if isinstance(results, Tensor) else tuple(x.zero_() for x in results)
        fields = [x.double().expand(self.shape) if x.dim() else x.double() for x in tensors]
        results = in_steps(
            self.formula, fields, numbers.values.tolist(), self.boundaries,
            steps=self.steps, fed=self.fed, dtype=getattr(torch, self.dtype), reach=self.reach,
        )  # fmt: skip
        return tuple(results) if len(results) > 1 else results[0]

    def flops(self) -> int:
        operations = sum(bool(node.args) and not node.uniform for node in self.formula.nodes)
        return operations * self.steps * math.prod(self.interior)

    def axes(self) -> Shape:
        """The steps, and the sizes from the outermost in memory."""
        return self.steps, *[self.shape[axis] for axis in axis_order(self.field.steps)]


def checked_steps(steps: Any) -> int:
    if isinstance(steps, bool) or not isinstance(steps, (int, np.integer)) or not 1 <= steps <= MAX_STEPS:
        raise InputError(f"steps={steps!r} must be a whole number from 1 to {MAX_STEPS:,}.")
    return int(steps)


def shape_after(shape: Any, reach: Any, names: tuple[str, ...], steps: int) -> Any:
    """Each step leaves out the points of a "valid" axis that would read beyond it."""
    sizes = list(shape)
    for axis in range(-len(names), 0):
        if names[axis] == "valid":
            sizes[axis] = torch.sym_max(sizes[axis] - steps * (reach[0][axis] + reach[1][axis]), 0)
    return tuple(sizes)
