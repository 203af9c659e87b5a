"""Where a series of times changes its level. Everything is done on logarithms, so sizes are relative."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

Logs = NDArray[np.float64]

SHORTEST_LEVEL = 3
# Twice the Schwarz criterion, since a history is searched again after every run and its noise is estimated.
PENALTY = 4
# No timer resolves less, and equal times would otherwise have no noise at all.
LEAST_NOISE = 1e-4
_NEIGHBOURS, _BLOCK = 5, 8


def change_points(times: Sequence[float]) -> list[int]:
    """The index of the first point of each level but the first. A lone outlier starts none."""
    if len(times) < 2 * SHORTEST_LEVEL:
        return []
    # It takes over a second to import.
    from ruptures import KernelCPD

    logs = despiked(np.log(times))
    signal = (logs - logs.mean()) / lasting_noise(logs)
    ends = KernelCPD("linear", min_size=SHORTEST_LEVEL).fit_predict(signal, pen=PENALTY * math.log(len(logs)))
    return [int(end) for end in ends[:-1]]


def scatter(deviations: Logs) -> float:
    """A standard deviation that the largest quarter of the deviations cannot move."""
    return float(np.quantile(np.abs(deviations), 0.75)) / 1.15 if len(deviations) else 0.0


def noise(logs: Logs) -> float:
    """The standard deviation of one point. It comes from neighbours' differences, which steps hardly move."""
    return max(scatter(np.diff(logs)) / math.sqrt(2), LEAST_NOISE)


def lasting_noise(logs: Logs) -> float:
    """The noise that, over the root of n, is the error of a mean of n neighbours.

    It is more than `noise` where a machine has slow spells, which would otherwise pass for levels.
    """
    block = min(_BLOCK, len(logs) // _BLOCK)
    if block < 2:
        return noise(logs)
    means = sliding_window_view(logs, block).mean(axis=1)
    moves = means[block:] - means[:-block]
    # About their median, so that a steady climb is not taken for noise.
    return max(noise(logs), 1.48 * float(np.median(np.abs(moves - np.median(moves)))) * math.sqrt(block / 2))


def despiked(logs: Logs) -> Logs:
    """Points far from the median of their neighbours take that median."""
    if len(logs) < _NEIGHBOURS:
        return logs
    middles = np.pad(np.median(sliding_window_view(logs, _NEIGHBOURS), axis=1), _NEIGHBOURS // 2, "edge")
    return np.where(np.abs(logs - middles) > 3 * noise(logs), middles, logs)
