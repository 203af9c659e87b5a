"""Whether two runs of a kernel left the same result in a tensor."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import torch
import triton.language as tl

from warptune.dropin.access import Access
from warptune.dropin.arguments import Call
from warptune.dropin.start import same_bits
from warptune.tuner.measure.tolerances import comparable, default_tolerance, differing, mismatch, rtol_of

# Of a tolerance for single elements, the share that rounding may reach on average.
TYPICAL = 0.25
# Partial results of larger blocks fill no more than this share of what those of smaller ones fill.
FEWER = 0.8

_FLOATS = {tl.float32: torch.float32, tl.float16: torch.float16, tl.bfloat16: torch.bfloat16}


@dataclass(frozen=True)
class Difference:
    """It is `relaid` if one run filled far fewer elements, and those with other values.

    It is `blank` if both wrote only zeros, which may be a layout as well as a fault. It is `excused` if the
    two are partial results of one whole.
    """

    label: str
    text: str
    relaid: bool = False
    blank: bool = False
    excused: bool = False

    def __str__(self) -> str:
        return f"in {self.label} {self.text}"


def rounding_of(access: Access, call: Call, knobs: Iterable[dict[str, Any]]) -> float:
    """The rtol of the narrowest float in a kernel's arguments, casts and products.

    Floats of one byte count as bfloat16, since no kernel adds in them.
    """
    settings = [call.named | own for own in knobs]
    passed = {x for values in settings for x in values.values() if isinstance(x, tl.dtype)}
    dtypes = [x.dtype for x in call.pointers.values()]
    dtypes += [x for ours, x in _FLOATS.items() if ours in passed or ours.codegen_name() in access.words]
    rtol = max(map(rtol_of, dtypes), default=0.0)
    if rtol >= rtol_of(torch.float32) and any(map(access.uses_tf32, settings)):
        rtol = max(rtol, rtol_of(torch.float16))  # which has as many digits
    return min(rtol, rtol_of(torch.bfloat16))


@dataclass(frozen=True)
class Comparer:
    """`tolerance` is the author's, if any. With `partials`, per-block results may agree in their total."""

    tolerance: tuple[float, float] | None
    rounding: float
    partials: bool

    def difference(
        self, label: str, actual: torch.Tensor, expected: torch.Tensor, before: torch.Tensor
    ) -> Difference | None:
        if same_bits(actual, expected):
            return None
        rtol, atol = self._allowed(expected, before)
        if (text := mismatch(actual, expected, rtol, atol)) is None:
            is_widened = self.tolerance is None and rtol > rtol_of(expected.dtype)
            text = _biased(actual, expected, before, rtol) if is_widened else None
            return None if text is None else Difference(label, text)
        if not self.partials or expected.is_complex():
            return Difference(label, text)
        runs, before = (comparable(actual), comparable(expected)), comparable(before)
        filled = [differing(x, before, 0, 0) & (x != 0) for x in runs]
        fewer, more = sorted(int(mask.sum()) for mask in filled)
        both = filled[0] & filled[1]
        # One that skips elements has the other's values in the rest, and may skip some that add up to zero.
        moved = 2 * int((differing(*runs, rtol * TYPICAL**2, atol * TYPICAL**2) & both).sum()) > int(
            both.sum()
        )
        relaid = 0 < fewer <= FEWER * more and moved
        if relaid and _combine_alike(runs, filled, before, rtol):
            return Difference(label, text, relaid, excused=True)
        return Difference(label, text, relaid, blank=not more)

    def _allowed(self, expected: torch.Tensor, before: torch.Tensor) -> tuple[float, float]:
        if self.tolerance is not None and expected.is_floating_point():
            return self.tolerance
        after = comparable(expected)
        rtol, atol = default_tolerance(expected, (after != comparable(before)) & (after != 0))
        factor = max(self.rounding / rtol, 1) if rtol else 1
        return rtol * factor, atol * factor


def _biased(actual: torch.Tensor, expected: torch.Tensor, before: torch.Tensor, rtol: float) -> str | None:
    """Narrow arithmetic puts single elements of a wide output far off, but not all of them."""
    counted = expected.isfinite() & (expected != before)
    error, size = (float(x.where(counted, 0).double().norm()) for x in (actual - expected, expected))
    return (
        f"the elements differ by {error / size:.2%} on average" if error > TYPICAL * rtol * size > 0 else None
    )


def _combine_alike(
    runs: tuple[torch.Tensor, torch.Tensor], filled: list[torch.Tensor], before: torch.Tensor, rtol: float
) -> bool:
    """Whether what was written, or added, has one sum; or has one extreme, as maxima or minima of blocks."""
    values = [x[mask] for x, mask in zip(runs, filled, strict=True)]
    wide, step = (torch.float64, torch.finfo(before.dtype).eps) if rtol else (torch.int64, 0)
    stored = [x.to(wide) for x in values]
    added = [x - before[mask].to(wide) for x, mask in zip(stored, filled, strict=True)]
    # Errors of arithmetic partly cancel in a sum. Those of rounding the parts need not.
    slack = max(TYPICAL * rtol * float(x.double().norm()) + step * float(x.abs().sum()) for x in stored)
    if any(abs((one.sum() - other.sum()).item()) <= slack < math.inf for one, other in (stored, added)):
        return True
    few, many = sorted(stored, key=len)
    return bool(torch.isin(few, many).all() and _are_extremes(few, many))


def _are_extremes(few: torch.Tensor, many: torch.Tensor) -> bool:
    """If each of the few is the largest of some of the many, the k-th largest of them is no smaller than
    what the many have at k times that share."""
    share = -(-len(many) // len(few))
    for sign in (1, -1):
        ours, theirs = ((sign * x).sort(descending=True).values for x in (few, many))
        floors = theirs[::share]
        if (ours[: len(floors)] >= floors).all():
            return True
    return False
