"""Picks a few configs that between them are fast at every size. This takes numbers and touches no device."""

from collections.abc import Collection, Mapping, Sequence

import numpy as np

from warptune.kernels.core.space import Config

# A config is added only if it takes this much off the mean loss.
WORTH = 0.001
# A standing winner counts as this much faster, since a race would not replace it for less.
STANDING = 0.005
# The loss at a size where none of the configs runs. It outweighs any that can be measured.
_UNCOVERED = 1e4


def cover(
    losses: Sequence[Mapping[Config, float]],
    weights: Sequence[float],
    most: int,
    standing: Collection[Config],
) -> list[Config]:
    """`losses` has, for each size, the logarithm of each config's time over the fastest's. They count by
    the `weights`.

    It returns more than `most` only where fewer would leave a size with none.
    """
    configs = list(dict.fromkeys(config for row in losses for config in row))
    table = np.array([[row.get(config, _UNCOVERED) for config in configs] for row in losses if row])
    table -= STANDING * np.array([config in standing for config in configs])
    shares = np.array([weight for weight, row in zip(weights, losses, strict=True) if row])
    shares = shares / shares.sum()
    chosen: list[int] = []

    def served(columns: list[int]) -> np.ndarray:
        return table[:, columns].min(axis=1, initial=2 * _UNCOVERED)

    def best_with(columns: list[int]) -> int:
        return int((shares @ np.minimum(table, served(columns)[:, None])).argmin())

    while configs and (len(chosen) < most or served(chosen).max() > _UNCOVERED / 2):
        more = [*chosen, best_with(chosen)]
        for _ in range(3):  # an early pick is a compromise, which later ones make needless
            for _ in range(len(more)):
                more = [*more[1:], best_with(more[1:])]
        if shares @ served(more) > shares @ served(chosen) - WORTH:
            break
        chosen = more
    return [configs[column] for column in dict.fromkeys(chosen)]
