"""Finds a slowdown that no single run tripped. This takes numbers and touches no database."""

import math
from dataclasses import dataclass
from statistics import median

import numpy as np

from warptune.service.history import changes
from warptune.service.history.levels import RECENT, Levels

# Fewer points than this are not a level to raise an alarm on, or against.
LEAST_POINTS = 5
# In standard errors: how far the slowdown must be from none, and from the threshold. The first is high
# because the levels were chosen for being different, and are compared after every run.
FROM_NONE, FROM_THRESHOLD = 7, 2
# A busy machine can slow a kernel by more than it slows a copy.
MACHINE_FACTOR = 2


@dataclass(frozen=True)
class Drift:
    """The indices of the earlier level's last point and of the present level's first, and their times."""

    good: int
    bad: int
    before_us: float
    after_us: float


def find(levels: Levels, since: int = 0, accepted_us: float = 0) -> Drift | None:
    """Against the latest level that the present one is clearly slower than.

    Levels before the one that holds the point `since` are settled, and that one counts as no faster than
    `accepted_us`.
    """
    logs, present = levels.logs, levels.members[-1][-RECENT:]
    if len(levels.spans) < 2 or len(present) < LEAST_POINTS or present[-1] != len(logs) - 1:
        return None
    restarts = [index for index, reading in enumerate(levels.readings) if reading.verdict == "new"]
    first = levels.holding(max([since, *restarts]))
    sigma = max(changes.lasting_noise(changes.despiked(logs)), levels.spread()[0])
    after, threshold = float(np.median(logs[present])), math.log1p(levels.readings[-1].threshold)
    for level in reversed(range(first, len(levels.spans) - 1)):
        earlier = levels.members[level][-RECENT:]
        before = float(np.median(logs[earlier]))
        if level == first and accepted_us:
            before = max(before, math.log(accepted_us))
        if len(earlier) < LEAST_POINTS or logs[-1] < (before + after) / 2:
            continue
        error = sigma * math.sqrt(1 / len(earlier) + 1 / len(present))
        slowdown = after - before - MACHINE_FACTOR * _machine_slowdown(levels, earlier, present)
        if slowdown > max(FROM_NONE * error, threshold + FROM_THRESHOLD * error):
            return Drift(earlier[-1], levels.members[-1][0], math.exp(before), math.exp(after))
    return None


def _machine_slowdown(levels: Levels, earlier: list[int], present: list[int]) -> float:
    then, now = ([x for i in indices if (x := levels.readings[i].copy_us)] for indices in (earlier, present))
    return max(math.log(median(now) / median(then)), 0) if then and now else 0
