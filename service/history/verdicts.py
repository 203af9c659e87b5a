"""What a judged case says, whether warptune or another tool timed it."""

import math
from typing import Any

from warptune.tuner.measure import significance
from warptune.tuner.measure.significance import Estimate


def figures(time_us: float, estimate: Estimate) -> dict[str, Any]:
    """The fields of a case that come from its estimate."""
    change, low, high = (round(fraction, 5) for fraction in estimate.fractions())
    baseline_us = rounded(time_us / math.exp(estimate.change))
    return {"baseline_us": baseline_us, "change": change, "change_low": low, "change_high": high}


def rounded(time_us: float) -> float:
    return round(time_us, 3) if time_us >= 1 else float(f"{time_us:.4g}")


def slower(estimate: Estimate, threshold: float) -> str:
    return f"{estimate.fractions()[0]:.1%} slower, past {_limit(threshold)}"


def doubt(estimate: Estimate, threshold: float, machine: float = 0.0) -> str:
    """Why it is inconclusive. `machine` is as much of the change as the machine's state could explain."""
    change, _, high = estimate.fractions()
    if significance.is_disturbed(estimate, threshold, machine):
        state = (
            "The machine was busy or slower"
            if change > 0
            else "The machine was busy, now or for the baseline"
        )
        return f"{state}, enough to explain a change of {math.expm1(machine):.1%}."
    if high - change > threshold:
        return f"The noise, {high - change:.1%} either way, is more than {_limit(threshold)}."
    return f"The noise, {high - change:.1%} either way, hides which side of {_limit(threshold)} it is on."


def timer_notes(estimate: Estimate, threshold: float) -> tuple[str, ...]:
    if estimate.resolution <= math.log1p(threshold):
        return ()
    least = math.expm1(estimate.resolution)
    return (f"The timer is too coarse for {_limit(threshold)} here; a pass means under {least:.1%} slower.",)


def _limit(threshold: float) -> str:
    return f"the threshold of {100 * threshold:g}%"
