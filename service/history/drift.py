"""Finds a slowdown that no single run tripped. This takes numbers and touches no database."""

import math
from dataclasses import dataclass
from itertools import chain
from statistics import median

import numpy as np

from warptune.service.history import changes
from warptune.service.history.changes import SHORTEST_LEVEL
from warptune.service.history.levels import RECENT, Levels

# In standard errors: how far the slowdown must be from none, and from the threshold. The first is high
# because levels are chosen for being different and compared after every run, and a rare long spell is
# missing from the noise. At 7, one in ten flat histories of a busy machine without copy_us raised an alarm.
FROM_NONE, FROM_THRESHOLD = 11, 2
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
    logs, threshold = levels.logs, math.log1p(levels.readings[-1].threshold)
    restarts = [index for index, reading in enumerate(levels.readings) if reading.verdict == "new"]
    first, last = levels.holding(max([since, *restarts])), len(levels.spans) - 1
    if first == last:
        return None
    sigma = changes.lasting_noise(changes.despiked(logs))
    # Where noise can reach the threshold, so can a slow spell, and only many points tell the two apart.
    least, most = (RECENT, 3 * RECENT) if sigma > threshold / 2 else (SHORTEST_LEVEL, RECENT)

    def ending(level: int) -> list[int]:
        """A short level borrows from those before it, since a steep climb is cut into many."""
        count = min(max(len(levels.members[level]), least), most)
        return list(chain(*levels.members[first : level + 1]))[-count:]

    present = ending(last)
    after = float(np.median(logs[present]))
    for level in reversed(range(first, last)):
        earlier = ending(level)
        before = float(np.median(logs[earlier]))
        if level == first and accepted_us:
            before = max(before, math.log(accepted_us))
        if len(earlier) < least or earlier[-1] >= present[0] or logs[-1] < (before + after) / 2:
            continue
        error = sigma * math.sqrt(1 / len(earlier) + 1 / len(present))
        slowdown = after - before - MACHINE_FACTOR * _machine_slowdown(levels, earlier, present)
        if slowdown > max(FROM_NONE * error, threshold + FROM_THRESHOLD * error):
            return Drift(earlier[-1], levels.members[last][0], math.exp(before), math.exp(after))
    return None


def _machine_slowdown(levels: Levels, earlier: list[int], present: list[int]) -> float:
    then, now = ([x for i in indices if (x := levels.readings[i].copy_us)] for indices in (earlier, present))
    return max(math.log(median(now) / median(then)), 0) if then and now else 0
