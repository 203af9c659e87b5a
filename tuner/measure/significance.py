"""Whether one revision is slower than another. These take numbers and touch no device.

Everything is in logarithms of times, where a change is a difference and noise does not depend on size.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean, stdev
from typing import Literal

from scipy.special import stdtrit

Finding = Literal["pass", "faster", "regression", "inconclusive"]

# A case is judged after this many rounds, and gets the next count only while it is inconclusive.
# On a CPU the last would add nothing, since its processes differ by more than 20 rounds leave.
LOOKS = (5, 10, 20, 40)
MOST_ROUNDS = {"cuda": 40, "cpu": 20}
# For a whole suite and before the rerun. It is shared out among the cases and the looks.
FALSE_ALARM_RATE = 0.01
CONFIDENCE = 0.95
# Two processes differ by about this much for reasons that more rounds do not average out.
PROCESS_NOISE = {"cuda": 0.001, "cpu": 0.015}
# Their timers differ too, by a fixed time. Two that take turns can measure and remove most of that.
TIMER_US, PAIRED_TIMER_US = 0.1, 0.03
# The least spread between runs that a short history is assumed to have, and how many runs that counts as.
RUN_NOISE = {"cuda": 0.005, "cpu": 0.04}
ASSUMED_RUNS = 8
# The share of a run's scatter that is assumed between runs too. A busy CPU stays busy for minutes, where a
# GPU's rounds differ by their memory and clocks, and average out.
LASTING_SCATTER = {"cuda": 0.5, "cpu": 1.0}
# No number of runs can show that a change is under about this many times the timer's own error.
RESOLVED_ERRORS = 4


@dataclass(frozen=True)
class Estimate:
    """A change with its standard error, which has `dof` degrees of freedom.

    `resolution` is the least change that the timer can rule out.
    """

    change: float
    error: float
    dof: float
    resolution: float = 0.0

    def margin(self, risk: float) -> float:
        return float(stdtrit(self.dof, 1 - risk)) * self.error

    def fractions(self) -> tuple[float, float, float]:
        """The change, and its lower and upper bounds at `CONFIDENCE` each."""
        margin = self.margin(1 - CONFIDENCE)
        return math.expm1(self.change), math.expm1(self.change - margin), math.expm1(self.change + margin)


@dataclass(frozen=True)
class Timed:
    """One run's time, from `count` rounds whose logarithms have the standard deviation `scatter`."""

    time_us: float
    scatter: float
    count: int

    @classmethod
    def of(cls, rounds: Sequence[float]) -> "Timed":
        logs = [math.log(time) for time in rounds]
        return cls(math.exp(fmean(logs)), stdev(logs) if len(logs) > 1 else 0.0, len(logs))


def paired(rounds: Sequence[float], base_rounds: Sequence[float], backend: str) -> Estimate:
    """Of two revisions that took turns within each round, so that a drifting machine cancels."""
    ratios = [math.log(ours / theirs) for ours, theirs in zip(rounds, base_rounds, strict=True)]
    variance = stdev(ratios) ** 2 / len(ratios)
    timer = PAIRED_TIMER_US / fmean(rounds)
    lasting = PROCESS_NOISE[backend] ** 2 + timer**2
    return _summed(fmean(ratios), timer, (variance, len(ratios) - 1), (lasting, math.inf))


def against_history(
    run: Timed,
    history: Sequence[float],
    spread: float,
    spread_dof: int,
    backend: str,
    timer_us: float = TIMER_US,
) -> Estimate:
    """Of one run against earlier ones, whose `spread` is how much unchanged code differs between runs."""
    timer, dof = timer_us / run.time_us, spread_dof + ASSUMED_RUNS
    assumed = max(RUN_NOISE[backend], timer, LASTING_SCATTER[backend] * run.scatter)
    between = (spread_dof * spread**2 + ASSUMED_RUNS * assumed**2) / dof
    return _summed(
        math.log(run.time_us) - fmean(map(math.log, history)),
        timer,
        (between * (1 + 1 / len(history)), dof),
        (run.scatter**2 / run.count, max(run.count - 1, 1)),
    )


def judge(
    estimate: Estimate, threshold: float, cases: int, machine: float = 0.0, looks: int = len(LOOKS)
) -> Finding:
    """`machine` is as much of the change, in its own direction, as the machine's own state could explain."""
    limit = math.log1p(threshold)
    bar = max(limit, estimate.margin(FALSE_ALARM_RATE / (cases * looks)))
    if abs(estimate.change) - machine > bar:
        return "regression" if estimate.change > 0 else "faster"
    below = estimate.change + estimate.margin(1 - CONFIDENCE) < max(limit, estimate.resolution)
    return "pass" if below and not is_disturbed(estimate, threshold, machine) else "inconclusive"


def is_disturbed(estimate: Estimate, threshold: float, machine: float) -> bool:
    """Whether it moved past the threshold, either way, on a machine whose state had a part in that."""
    limit = max(math.log1p(threshold), estimate.resolution)
    return abs(estimate.change) > limit and machine > limit / 4


def _summed(change: float, timer: float, *parts: tuple[float, float]) -> Estimate:
    """Independent variances with their degrees of freedom, by Welch and Satterthwaite's rule."""
    variance = sum(part for part, _ in parts)
    doubt = sum(part**2 / dof for part, dof in parts)
    return Estimate(
        change, math.sqrt(variance), variance**2 / doubt if doubt else math.inf, RESOLVED_ERRORS * timer
    )
