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
LOOKS = (5, 10, 20)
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


@dataclass(frozen=True)
class Estimate:
    """A change with its standard error, which has `dof` degrees of freedom."""

    change: float
    error: float
    dof: float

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
    lasting = PROCESS_NOISE[backend] ** 2 + (PAIRED_TIMER_US / fmean(rounds)) ** 2
    return _summed(fmean(ratios), (variance, len(ratios) - 1), (lasting, math.inf))


def against_history(
    run: Timed,
    history: Sequence[float],
    spread: float,
    spread_dof: int,
    backend: str,
    timer_us: float = TIMER_US,
) -> Estimate:
    """Of one run against earlier ones, whose `spread` is how much unchanged code differs between runs."""
    # A machine that is unsteady within a run is no steadier between runs.
    assumed, dof = max(RUN_NOISE[backend], timer_us / run.time_us, run.scatter), spread_dof + ASSUMED_RUNS
    between = (spread_dof * spread**2 + ASSUMED_RUNS * assumed**2) / dof
    return _summed(
        math.log(run.time_us) - fmean(map(math.log, history)),
        (between * (1 + 1 / len(history)), dof),
        (run.scatter**2 / run.count, max(run.count - 1, 1)),
    )


def judge(estimate: Estimate, threshold: float, cases: int, machine: float = 0.0) -> Finding:
    """`machine` is as much of a slowdown as the machine's own state could explain."""
    limit = math.log1p(threshold)
    bar = max(limit, estimate.margin(FALSE_ALARM_RATE / (cases * len(LOOKS))))
    if estimate.change - machine > bar:
        return "regression"
    if -estimate.change > bar:
        return "faster"
    return "pass" if estimate.change + estimate.margin(1 - CONFIDENCE) < limit else "inconclusive"


def _summed(change: float, *parts: tuple[float, float]) -> Estimate:
    """Independent variances with their degrees of freedom, by Welch and Satterthwaite's rule."""
    variance = sum(part for part, _ in parts)
    doubt = sum(part**2 / dof for part, dof in parts)
    return Estimate(change, math.sqrt(variance), variance**2 / doubt if doubt else math.inf)
