"""Decides whether a regression is over. This takes numbers and touches no database."""

import math
from collections.abc import Sequence
from statistics import fmean, median, median_high, stdev

from warptune.service.history.levels import RECENT, Levels, Reading

# How many standard errors below the slow time the recovered one must be. It is asked after every run, of
# noise that has heavy tails.
SIGMAS = 6
DOUBTFUL_RUNS = 3


def find(levels: Levels, bad: int, good_commit: str, before_us: float, after_us: float) -> int | None:
    """The index of the first point that was back, if the newest is.

    `bad` is the index of the first slow point, or -1 if that is older than all of these.
    """
    readings, newest = levels.readings, len(levels.readings) - 1
    before, slowdown = math.log(before_us), math.log(after_us / before_us)
    allowed = min(math.log1p(readings[-1].threshold), slowdown) / 2
    left = _left_by_pairs(readings, bad, good_commit, before_us, slowdown)
    if bad < newest and left is not None and left <= allowed:
        return newest
    offsets = (levels.logs[bad + 1 :] - before).tolist()
    if not offsets or offsets[-1] > slowdown / 2:
        return None
    # What a faster machine explains is doubted like noise: a few such runs close nothing, and many do.
    machine = _machine_gain(readings, bad) if left is None else max(left - offsets[-1], 0)
    sigma = math.hypot(max(levels.spread()[0], _error(readings[-1].rounds_us)), machine / 2)
    # One run will do on a quiet machine, or after a slowdown that is far beyond any luck.
    sure = sigma <= allowed or slowdown > 2 * SIGMAS * sigma
    least = 1 if sure and readings[-1].verdict != "inconclusive" else DOUBTFUL_RUNS
    for count in range(least, min(len(offsets), 3 * RECENT) + 1):
        level = max(fmean(offsets[-count:]), median_high(offsets[-count:]))
        if level <= allowed and slowdown - level > SIGMAS * sigma / math.sqrt(count):
            slow = [at for at, offset in enumerate(offsets) if offset > slowdown / 2]
            return bad + 1 + (slow[-1] + 1 if slow else 0)
    return None


def time_now(
    readings: Sequence[Reading], bad: int, good_commit: str, before_us: float, after_us: float
) -> float:
    """The newest point's time, on the machine that `before_us` is of."""
    left = _left_by_pairs(readings, bad, good_commit, before_us, math.log(after_us / before_us))
    return readings[-1].time_us if left is None else before_us * math.exp(left)


def _left_by_pairs(
    readings: Sequence[Reading], bad: int, good_commit: str, before_us: float, slowdown: float
) -> float | None:
    """How much of the slowdown the newest point has left, if it was measured against a base revision.

    Such a run may be on another machine, and passes if its base is as slow. So its change is added to what
    its base had left; for a base that was never measured, to what the point before had.
    """
    by_commit = {x.commit: max(math.log(x.time_us / before_us), 0.0) for x in readings[: max(bad, 0)]}
    by_commit[good_commit] = 0.0
    left, paired = slowdown, False
    for index, reading in enumerate(readings[max(bad, 0) :], max(bad, 0)):
        paired = bool(reading.base_commit and reading.baseline_us)
        if index > bad and reading.verdict != "inconclusive":
            left = (
                by_commit.get(reading.base_commit, left) if paired else math.log(reading.time_us / before_us)
            )
            # A pass against a slow base adds nothing, or its noise would pile up along a chain of commits.
            if paired and reading.baseline_us and (reading.verdict != "pass" or left < slowdown / 2):
                left += math.log(reading.time_us / reading.baseline_us)
        if reading.commit != good_commit:
            by_commit[reading.commit] = left
    return left if paired and readings[-1].verdict != "inconclusive" else None


def _machine_gain(readings: Sequence[Reading], bad: int) -> float:
    then = [reading.copy_us for reading in readings[: max(bad, 1)][-RECENT:] if reading.copy_us]
    now = readings[-1].copy_us
    return max(math.log(median(then) / now), 0) if then and now else 0


def _error(rounds_us: Sequence[float]) -> float:
    return stdev(map(math.log, rounds_us)) / math.sqrt(len(rounds_us)) if len(rounds_us) > 1 else 0
