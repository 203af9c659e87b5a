"""A history as a row of levels, and the noise within them. This takes numbers and touches no database."""

import math
from bisect import bisect_right
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import pairwise, takewhile
from statistics import median, stdev

import numpy as np

from warptune.service.history import changes
from warptune.service.history.changes import MAD_TO_SIGMA, SHORTEST_LEVEL, Logs
from warptune.service.history.records import Verdict

# How many of a level's latest points give its time.
RECENT = 20
# How many of a history's latest points give its spread, which so follows a machine that gets noisier.
SPREAD_POINTS = 100
OUTLIER_SIGMAS = 4
FEW_POINTS = 2 * SHORTEST_LEVEL


@dataclass(frozen=True, kw_only=True)
class Reading:
    """What judging needs of a point. With a `base_commit`, `baseline_us` is that revision's time."""

    run: str
    commit: str
    base_commit: str = ""
    verdict: Verdict
    threshold: float
    time_us: float
    baseline_us: float | None = None
    copy_us: float | None = None
    rounds_us: Sequence[float] = ()


def settled(readings: Sequence[Reading]) -> int:
    """How many readings there are without the latest that were slower, but inconclusive.

    In a baseline they would hide a regression that landed on a busy day. They count once a later run has
    another verdict, or when there are so many that the machine itself has changed.
    """
    doubtful = takewhile(
        lambda r: (
            r.verdict == "inconclusive" and r.time_us > (r.baseline_us or math.inf) * (1 + r.threshold / 2)
        ),
        reversed(readings[1:]),
    )
    return len(readings) - (count if (count := len(list(doubtful))) <= RECENT else 0)


class Levels:
    """Of readings, oldest first. `marks` are the runs at which a regression began or ended.

    Level k has the indices `spans[k]`, of which `members[k]` are no outliers.
    """

    def __init__(self, readings: Sequence[Reading], marks: Collection[str | None] = ()) -> None:
        self.readings, self.logs = readings, np.log([reading.time_us for reading in readings])
        confirmed, strays = self._confirmed(marks)
        kept = [index for index in range(len(readings)) if index not in strays]
        found = [kept[at] for at in changes.change_points([readings[index].time_us for index in kept])]
        # A verdict knows the very run, where the detector can be a point or two out.
        found = [index for index in found if all(abs(index - known) >= SHORTEST_LEVEL for known in confirmed)]
        self.starts = sorted({0, *confirmed, *found})
        self.spans = [range(*ends) for ends in pairwise([*self.starts, len(readings)])]
        self._groups = [np.array([index for index in span if index not in strays]) for span in self.spans]
        self.members = self._without_outliers()

    def holding(self, index: int) -> int:
        return bisect_right(self.starts, index) - 1

    def spread(self, points: int = SPREAD_POINTS) -> tuple[float, int]:
        """The pooled standard deviation within levels over the latest points, and its degrees of freedom."""
        recent = [group[group >= len(self.logs) - points] for group in self._groups]
        groups = [self.logs[group] - np.median(self.logs[group]) for group in recent if len(group) > 1]
        if not groups:
            return 0.0, 0
        # Clipped and not dropped: heavy tails are noise too, but one wild run must not blind a hundred more.
        limit = OUTLIER_SIGMAS * changes.scatter(np.concatenate(groups))
        dof = sum(len(group) - 1 for group in groups)
        return math.sqrt(sum(np.clip(x, -limit, limit).var() * len(x) for x in groups) / dof), dof

    def _confirmed(self, marks: Collection[str | None]) -> tuple[list[int], set[int]]:
        """The points whose verdicts start a level, and those that the very next point took back."""
        logs, noise = self.logs.tolist(), self._noise()
        starts, strays, level = [], set(), logs[:1]
        for index, reading in enumerate(self.readings[1:], 1):
            least = math.inf
            failing = self.readings[index - 1].verdict == "regression"
            back = failing and reading.verdict == "pass"
            if back or reading.run in marks or reading.verdict in ("faster", "new"):
                least = math.log1p(reading.threshold) / 2
            # Every run fails while a regression is open, and one that is nearly back may be inconclusive.
            elif reading.verdict == "regression" or (failing and logs[index] < logs[index - 1]):
                least = max(math.log1p(reading.threshold), 3 * noise)
            if least < math.inf and abs(logs[index] - (old := median(level[-5:]))) > least:
                if any(abs(x - old) < min(abs(x - logs[index]), least) for x in logs[index + 1 : index + 2]):
                    strays.add(index)
                    continue
                starts.append(index)
                level = []
            level.append(logs[index])
        return starts, strays

    def _noise(self) -> float:
        """Between a few points, the steps themselves would pass for noise. Their rounds tell better."""
        between = changes.noise(self.logs)
        within = [stdev(np.log(x.rounds_us)) for x in self.readings[:FEW_POINTS] if len(x.rounds_us) > 1]
        return between if len(self.logs) > FEW_POINTS else min(between, max(within, default=0))

    def _without_outliers(self) -> list[list[int]]:
        offsets = [self.logs[group] - _middle(self.logs[group]) for group in self._groups]
        sigma = MAD_TO_SIGMA * np.median(
            np.abs(np.concatenate([x for x in offsets if len(x) > 1] or offsets))
        )
        limit = max(OUTLIER_SIGMAS * sigma, math.log1p(self.readings[-1].threshold))
        return [group[np.abs(x) <= limit].tolist() for group, x in zip(self._groups, offsets, strict=True)]


def _middle(logs: Logs) -> float:
    """Always one of the points. Of two it is the first, which started the level."""
    return logs[0] if len(logs) == 2 else np.sort(logs)[(len(logs) - 1) // 2]
