"""A round of two sides, on made-up times."""

import itertools
from dataclasses import dataclass, field

import pytest

from warptune.tuner.workers.sides import MAX_OFFSET_US, time_round


@dataclass
class MadeUp:
    time_us: float
    offset_us: float = 0.0
    drift: object = field(default_factory=lambda: itertools.repeat(0.0))

    def prepare(self, task, seed):
        return self.time_us

    def sample(self, task, count):
        return [self.time_us + self.offset_us + next(self.drift)] * count

    def overhead(self, count):
        return [2 + self.offset_us] * count

    def waited_s(self):
        return 0.0


def times(*sides, seed=0):
    return time_round([(side, None) for side in sides], seed).times_us


def test_a_timers_offset_is_removed_and_a_real_change_is_kept():
    assert times(MadeUp(7, 0.08), MadeUp(7, -0.08)) == pytest.approx([7, 7])
    assert times(MadeUp(7.25, -0.08), MadeUp(7, 0.08)) == pytest.approx([7.25, 7])


def test_a_disturbed_empty_kernel_cannot_hide_a_slowdown():
    slower = MadeUp(110)
    slower.overhead = lambda count: [50.0] * count
    ours, theirs = times(slower, MadeUp(100))
    assert ours - theirs == pytest.approx(10 - 2 * MAX_OFFSET_US)


@pytest.mark.parametrize("seed", [0, 1])
def test_a_steady_drift_favours_neither_side(seed):
    drift = itertools.count(0, 0.5)
    ours, theirs = times(MadeUp(100, drift=drift), MadeUp(100, drift=drift), seed=seed)
    assert ours == pytest.approx(theirs)
    assert ours > 102
