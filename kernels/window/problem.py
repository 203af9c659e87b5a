"""out[t] = x[t - r] + ... + x[t + r] along one axis, with zeros outside. Each element is read once."""

from dataclasses import dataclass, field
from functools import cached_property
from numbers import Integral
from typing import Any

import torch

from warptune.kernels.axis.lines import Lines, fold
from warptune.kernels.axis.samples import tolerance_for
from warptune.kernels.core.dtypes import FLOATS
from warptune.kernels.core.errors import InputError, quoted
from warptune.kernels.core.fields import about
from warptune.kernels.tensors import Shape, TensorProblem, dense_like, require_dtype, resolve_dim


@dataclass(frozen=True, kw_only=True)
class WindowProblem(TensorProblem):
    radius: int = field(metadata=about("elements on each side", role="axis"))
    dim: int = field(default=-1, metadata=about("the axis to sum along", role="axis"))
    deterministic: bool = field(default=False, metadata=about("the same bits across runs and retunes"))

    def __post_init__(self) -> None:
        super().__post_init__()
        require_dtype(self.dtype, FLOATS, "window_sum")
        self._set("dim", resolve_dim(self.dim, self.shape))
        if isinstance(self.radius, bool) or not isinstance(self.radius, Integral) or self.radius < 0:
            raise InputError(f"radius={quoted(self.radius)} must be a whole number, 0 or more.")
        self._set("radius", min(int(self.radius), max(self.lines.n - 1, 0)))

    @cached_property
    def _out_strides(self) -> Shape:
        return dense_like(self.shape, self.steps)

    @cached_property
    def lines(self) -> Lines:
        return fold(self.shape, self.dim, (self._out_strides, self.steps))

    @property
    def width(self) -> int:
        return 2 * self.radius + 1

    @property
    def register_bytes(self) -> int:
        return 2 * max(self.itemsize, 4)

    def inputs(self, device: Any) -> tuple[torch.Tensor]:
        return (self.tensor(device),)

    def output(self, device: Any) -> torch.Tensor:
        return torch.empty_strided(
            self.shape, self._out_strides, dtype=getattr(torch, self.dtype), device=device
        )

    def reference(self, x: torch.Tensor) -> torch.Tensor:
        """Sums of 1, 2, 4, ... neighbours, added as the bits of the width say. Nothing is subtracted."""
        wide = torch.atleast_1d(x.double()).movedim(self.dim, -1)
        runs = torch.nn.functional.pad(wide, (self.radius, self.radius))
        total, covered = torch.zeros_like(wide), 0
        for level in range(self.width.bit_length()):
            length = 1 << level
            if self.width & length:
                total += runs[..., covered : covered + wide.shape[-1]]
                covered += length
            runs = runs[..., :-length] + runs[..., length:]
        return total.movedim(-1, self.dim).reshape(self.shape)

    def bytes(self) -> int:
        return 2 * self.numel * self.itemsize

    def flops(self) -> int:
        return 2 * self.radius * self.numel

    def tolerance(self) -> tuple[float, float]:
        return tolerance_for("sum", self.width, self.dtype)

    def axes(self) -> Shape:
        return (self.width, *self.lines.axes)
