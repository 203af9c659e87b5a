"""(Lx)[p] = sum over offsets d of w[centre + d] x[p + d], in 1 to 3 axes, and (x.x, x.Lx, Lx.Lx).

The field is read once. A problem holds the pattern of the non-zero weights, and not their values.
"""

import math
import re
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch

from warptune.kernels.axis.samples import tolerance_for
from warptune.kernels.core.dtypes import EPSILON, FLOATS, working_dtype
from warptune.kernels.core.errors import InputError, quoted
from warptune.kernels.core.fields import about, format_value
from warptune.kernels.stencil.weights import MAX_TAPS, Weights, check_footprint, mask_of
from warptune.kernels.tensors import (
    Shape,
    TensorProblem,
    axis_order,
    dense_like,
    layout_of,
    require_choice,
    require_dtype,
)

BOUNDARIES = ("zero", "periodic", "valid")


class Pattern(NamedTuple):
    name: str
    mask: int
    offsets: list[Shape]


@lru_cache(maxsize=256)
def pattern(footprint: Shape, taps: str) -> Pattern:
    positions, text = np.argwhere(np.ones(footprint)) - np.array(footprint) // 2, taps.lower()
    named = {"star": mask_of((positions != 0).sum(1) <= 1), "box": (1 << len(positions)) - 1}
    if text not in named and not (re.fullmatch(r"(0x)?[0-9a-f]+", text) and int(text, 16) <= named["box"]):
        raise InputError(f"taps={quoted(taps)} must be star, box, or a hex mask of {len(positions)} bits.")
    mask = named[text] if text in named else int(text, 16)
    if mask.bit_count() > MAX_TAPS:
        raise InputError(f"A stencil has at most {MAX_TAPS:,} non-zero weights, not {mask.bit_count():,}.")
    present = [bit for bit, digit in enumerate(reversed(bin(mask))) if digit == "1"]
    name = next((name for name in named if named[name] == mask), hex(mask))
    return Pattern(name, mask, list(map(tuple, positions[present].tolist())))


@dataclass(frozen=True, kw_only=True)
class StencilProblem(TensorProblem):
    footprint: tuple[int, ...] = field(metadata=about("the weights' shape, such as 3x3x3", role="option"))
    taps: str = field(default="star", metadata=about("non-zero weights: star, box, or a hex mask from bit 0"))
    boundary: str = field(default="zero", metadata=about("what lies outside", choices=BOUNDARIES))
    deterministic: bool = field(default=False, metadata=about("the same bits across runs and retunes"))
    fused: ClassVar[bool] = False

    def __post_init__(self) -> None:
        super().__post_init__()
        require_dtype(self.dtype, FLOATS, "A stencil")
        require_choice("boundary", self.boundary, BOUNDARIES)
        if min(self.footprint, default=0) < 1 or len(self.footprint) != len(self.shape):
            raise InputError(
                f"Weights of shape {self.footprint} need one axis for each of the field's {self.shape}."
            )
        check_footprint(self.footprint)
        if self.numel and min(self.interior) < 1:
            raise InputError(f"boundary='valid' needs a shape of at least {format_value(self.footprint)}.")
        self._set("taps", pattern(self.footprint, self.taps).name)

    @property
    def offsets(self) -> list[Shape]:
        """Of the non-zero weights from the centre, in the order of `Weights.values`."""
        return pattern(self.footprint, self.taps).offsets

    @cached_property
    def halo(self) -> Shape:
        """The points at each end of an axis that are read but not written."""
        return tuple(n // 2 * (self.boundary == "valid") for n in self.footprint)

    @cached_property
    def interior(self) -> Shape:
        return tuple(max(n - 2 * halo, 0) for n, halo in zip(self.shape, self.halo, strict=True))

    @classmethod
    def describe(cls, x: torch.Tensor, weights: Weights, **options: Any) -> "StencilProblem":
        return cls(**layout_of(x), footprint=weights.footprint, taps=hex(weights.mask), **options)

    def inputs(self, device: Any) -> tuple[torch.Tensor, Weights]:
        values = torch.rand(len(self.offsets), dtype=torch.float64) + 0.5
        values[::2] *= -1
        return self.tensor(device), Weights(
            self.footprint, pattern(self.footprint, self.taps).mask, values.numpy()
        )

    def output(self, device: Any) -> torch.Tensor:
        strides = dense_like(self.interior, self.steps)
        return torch.empty_strided(self.interior, strides, dtype=getattr(torch, self.dtype), device=device)

    def reference(self, x: torch.Tensor, weights: Weights) -> torch.Tensor:
        radii, wide = [n // 2 for n in self.footprint], x.double()
        if self.boundary == "zero":
            wide = torch.nn.functional.pad(wide, [radius for radius in reversed(radii) for _ in range(2)])
        total = wide.new_zeros(self.interior)
        for offset, weight in zip(self.offsets, weights.values.tolist(), strict=True):
            if self.boundary == "periodic":
                total += weight * wide.roll([-d for d in offset], list(range(len(offset))))
            else:
                total += weight * self._window(wide, [r + d for r, d in zip(radii, offset, strict=True)])
        return total

    def _window(self, x: torch.Tensor, corner: Any) -> torch.Tensor:
        return x[tuple(slice(at, at + n) for at, n in zip(corner, self.interior, strict=True))]

    def bytes(self) -> int:
        return (self.numel + math.prod(self.interior)) * self.itemsize

    def flops(self) -> int:
        return 2 * len(self.offsets) * math.prod(self.interior)

    def tolerance(self) -> tuple[float, float]:
        return tolerance_for("sum", max(len(self.offsets), 1), self.dtype)

    def axes(self) -> Shape:
        """The sizes from the outermost in memory."""
        return tuple(self.shape[axis] for axis in axis_order(self.steps))


@dataclass(frozen=True, kw_only=True)
class StencilDotsProblem(StencilProblem):
    """With boundary="valid" all three products are over the interior."""

    fused: ClassVar[bool] = True

    def output(self, device: Any) -> torch.Tensor:
        return torch.empty(3, dtype=getattr(torch, self.dtype), device=device)

    def reference(self, x: torch.Tensor, weights: Weights) -> torch.Tensor:
        r, s = self._window(x, self.halo).double(), super().reference(x, weights)
        return torch.stack([(r * r).sum(), (r * s).sum(), (s * s).sum()])

    def bytes(self) -> int:
        return (self.numel + 3) * self.itemsize

    def flops(self) -> int:
        return super().flops() + 6 * math.prod(self.interior)

    def tolerance(self) -> tuple[float, float]:
        """Each term is about as large as there are weights, and r.Lr may cancel."""
        epsilon = 32 * EPSILON[working_dtype(self.dtype)]
        return EPSILON[self.dtype] + epsilon, epsilon * len(self.offsets) * math.sqrt(
            math.prod(self.interior)
        )
