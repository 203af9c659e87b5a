"""Where a series of times changes its level. Everything is done on logarithms, so sizes are relative."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

Logs = NDArray[np.float64]

# Fewer points that stand out together are taken for outliers.
SHORTEST_LEVEL = 5
# Times the log of the count of points, it is Schwarz's criterion: a change costs its place and its level.
PENALTY = 2
# No timer resolves less, and equal times would otherwise have no noise at all.
LEAST_NOISE = 1e-4
MAD_TO_SIGMA = 1.48
_BLOCK = 8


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
    """The standard deviation of one point, from how far each lies off the line between its neighbours.

    Steps hardly move that, and a steady climb does not at all.
    """
    return max(
        min(scatter(np.diff(logs)) / math.sqrt(2), scatter(np.diff(logs, 2)) / math.sqrt(6)), LEAST_NOISE
    )


def lasting_noise(logs: Logs) -> float:
    """The noise that, over the root of n, is the error of a mean of n neighbours.

    It is more than `noise` where a machine has slow spells, which would otherwise pass for levels.
    """
    block = min(_BLOCK, len(logs) // _BLOCK)
    if block < 2:
        return noise(logs)
    means = sliding_window_view(logs, block).mean(axis=1)
    moves = means[block:] - means[:-block]
    bends = moves[block:] - moves[:-block]
    typical = min(np.median(np.abs(moves)) / math.sqrt(2), np.median(np.abs(bends)) / math.sqrt(6))
    return max(noise(logs), MAD_TO_SIGMA * float(typical) * math.sqrt(block))


def despiked(logs: Logs) -> Logs:
    """Points far from the median of their neighbours take that median."""
    limit = 3 * noise(logs)
    # Lone ones first, or one near a step would tip the wider median, and move the step.
    for width in (3, 2 * SHORTEST_LEVEL - 1):
        if len(logs) >= width:
            middles = np.pad(np.median(sliding_window_view(logs, width), axis=1), width // 2, "edge")
            logs = np.where(np.abs(logs - middles) > limit, middles, logs)
    return logs
