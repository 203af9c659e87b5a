"""When to stop timing, and when one config has beaten another. These take numbers and touch no device."""

import math
from collections.abc import Mapping, Sequence
from statistics import fmean, median
from typing import TypeVar

Key = TypeVar("Key")

PRECISION = 0.003
LOSER_RATIO = 1.15
MARGIN = 0.003
FALSE_WIN_RATE = 0.001
MAX_SAMPLES = 100
MAX_TOTAL_US = 250_000


def timed_enough(samples: Sequence[float], best_us: float | None) -> bool:
    """True for a stable median, a clear loser, or a spent allowance."""
    if len(samples) < 3:
        return sum(samples) > 4 * MAX_TOTAL_US
    if len(samples) >= MAX_SAMPLES or sum(samples) > MAX_TOTAL_US:
        return True
    if best_us is not None and min(samples) > LOSER_RATIO * best_us:
        return True
    middle = median(samples)
    # The standard error of a median, from the median absolute deviation.
    error = 1.86 * median(abs(sample - middle) for sample in samples) / math.sqrt(len(samples))
    return len(samples) >= 9 and error <= PRECISION * middle


def fastest(rounds: Mapping[Key, Sequence[float]]) -> Key:
    """Each time counts relative to its own round, so drift between rounds cancels."""
    levels = [fmean(map(math.log, times)) for times in zip(*rounds.values(), strict=True)]
    return min(
        rounds, key=lambda key: median(math.log(t) - at for t, at in zip(rounds[key], levels, strict=True))
    )


def beats(challenger: Sequence[float], holder: Sequence[float]) -> bool:
    """A sign test: faster by the margin in so many paired rounds that luck would do it once in a thousand."""
    wins = sum(ours < theirs * (1 - MARGIN) for ours, theirs in zip(challenger, holder, strict=True))
    count = len(challenger)
    return sum(math.comb(count, k) for k in range(wins, count + 1)) / 2**count <= FALSE_WIN_RATE


def decide(rounds: Mapping[Key, Sequence[float]], holder: Key | None) -> Key:
    """The fastest of those that beat the holder, who otherwise stays."""
    if holder is None or holder not in rounds:
        return fastest(rounds)
    better = {key: times for key, times in rounds.items() if beats(times, rounds[holder])}
    return fastest(better) if better else holder
