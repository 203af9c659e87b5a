"""Weights as a formula, which gives them batch axes, every boundary, and steps."""

import math
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import Any

import torch

from warptune.kernels.axis.samples import tolerance_for
from warptune.kernels.core.dtypes import EPSILON, working_dtype
from warptune.kernels.core.errors import InputError
from warptune.kernels.core.fields import about
from warptune.kernels.formula.graph import Builder, Formula, Offset, Result
from warptune.kernels.formula.problem import FormulaProblem
from warptune.kernels.stencil.problem import pattern
from warptune.kernels.stencil.weights import Weights, check_footprint
from warptune.kernels.tensors import Shape, axis_order, layout_of

MAX_TAPS, MAX_RADIUS = 400, 200


def can_be_written_out(footprint: Shape, mask: int) -> bool:
    return mask.bit_count() <= MAX_TAPS and max(footprint) // 2 <= MAX_RADIUS


def _in_three(values: Any) -> Offset:
    z, y, x = (0, 0, *values)[-3:]
    return z, y, x


@lru_cache(maxsize=256)
def _formula(footprint: Shape, taps: str, order: Shape, dots: bool) -> Formula:
    """Terms are added in their `order` in memory, so that a march can carry one sum for each plane."""
    builder, offsets = Builder(), pattern(footprint, taps).offsets
    x, total = builder.add("field"), None
    for at in sorted(range(len(offsets)), key=lambda at: [offsets[at][axis] for axis in order]):
        term = builder.add("mul", builder.add("number", value=at), builder.shifted(x, _in_three(offsets[at])))
        total = term if total is None else builder.add("add", total, term)
    total = total or builder.constant(0)
    if not dots:
        return builder.formula([Result("field", total)])
    products = (("sum", x, x), ("next_sum", x, total), ("next_sum", total, total))
    return builder.formula([Result(kind, builder.add("mul", a, b)) for kind, a, b in products])


@dataclass(frozen=True, kw_only=True)
class GeneralProblem(FormulaProblem):
    footprint: tuple[int, ...] = field(metadata=about("the weights' shape, such as 3x3x3", role="option"))
    taps: str = field(default="star", metadata=about("non-zero weights: star, box, or a hex mask from bit 0"))
    dots: bool = field(default=False, metadata=about("give the three products of stencil_dots"))

    def __post_init__(self) -> None:
        check_footprint(self.footprint)
        found = pattern(self.footprint, self.taps)
        if not can_be_written_out(self.footprint, found.mask):
            raise InputError(
                f"general_stencil takes {MAX_TAPS} non-zero weights within a radius of {MAX_RADIUS}; "
                "a call with more runs stencil with boundary=valid."
            )
        if self.dots and self.steps != 1:
            raise InputError("dots takes no steps.")
        self._set("taps", found.name)
        super().__post_init__()

    @property
    def offsets(self) -> list[Shape]:
        return pattern(self.footprint, self.taps).offsets

    @property
    def rank(self) -> int:
        return len(self.footprint)

    @cached_property
    def formula(self) -> Formula:
        order = tuple(axis_order(self.field.steps[-self.rank :]))
        return _formula(self.footprint, self.taps, order, self.dots)

    @cached_property
    def reach(self) -> tuple[Offset, Offset]:
        radii = _in_three([n // 2 for n in self.footprint])
        return radii, radii

    @classmethod
    def describe(cls, x: torch.Tensor, weights: Weights, **options: Any) -> "GeneralProblem":
        return cls(**layout_of(x), footprint=weights.footprint, taps=hex(weights.mask), **options)

    def inputs(self, device: Any) -> tuple[torch.Tensor, Weights]:
        """With steps, one weight outweighs the rest and their sizes add up to one, so values last."""
        values = torch.rand(len(self.offsets), dtype=torch.float64) + 0.5
        values[::2] *= -1
        if self.steps > 1:
            values /= values.abs().sum() * self.steps
            values[len(values) // 2 :][:1] += 1 - 1 / self.steps
        mask = pattern(self.footprint, self.taps).mask
        return self.field.tensor(device), Weights(self.footprint, mask, values.numpy())

    def bytes(self) -> int:
        return (self.field.numel + (3 if self.dots else math.prod(self.interior))) * self.itemsize

    def flops(self) -> int:
        return (2 * len(self.offsets) * self.steps + 6 * self.dots) * math.prod(self.interior)

    def tolerance(self) -> tuple[float, float]:
        """Any step's rounding may fall the other way, and r.Lr may cancel."""
        count, epsilon = max(len(self.offsets), 1), 32 * EPSILON[working_dtype(self.dtype)]
        if self.dots:
            return EPSILON[self.dtype] + epsilon, epsilon * count * math.sqrt(math.prod(self.interior))
        rtol, atol = tolerance_for("sum", count, self.dtype)
        return rtol, atol + 2 * math.sqrt(self.steps - 1) * (EPSILON[self.dtype] + atol)
