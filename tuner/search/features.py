"""Describes configs by the ways in which two of them can differ."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from warptune.kernels.core.space import Config
from warptune.tuner.search.listed import is_number, levels

Array = NDArray[Any]

# How much each kind of difference is expected to matter, before anything is measured.
SCALE, CHOICE, IDENTITY, POWER_OF_TWO, PRODUCTS = 1.0, 0.3, 0.12, 0.1, 0.5
# Pairs grow with the square of the number of knobs.
MOST_PAIRED = 8


class ConfigTable:
    """Configs as columns of numbers: each one's place among the variants' `names`, and among the `levels`
    of every knob. The code of a knob that it lacks is -1."""

    def __init__(self, configs: Sequence[Config]) -> None:
        self.configs, self.levels = configs, levels(configs)
        names, self.variants = np.unique([config.variant for config in configs], return_inverse=True)
        self.names: list[str] = names.tolist()
        self.codes: dict[str, Array] = {}
        knobs = [config.knobs for config in configs]
        for name, values in self.levels.items():
            code_of = {value: code for code, value in enumerate(values)}
            self.codes[name] = np.array([code_of[own[name]] if name in own else -1 for own in knobs])


@dataclass(frozen=True)
class Features:
    """A row of `values` for each feature, and a column for each config.

    A feature is either a quantity between 0 and 1 or a whole number that labels a category, so a
    squared difference capped at 1 measures both.
    """

    values: Array
    weights: Array

    def gaps(self, columns: Sequence[int]) -> Array:
        """Each feature's squared distance between every two of these configs."""
        chosen = self.values[:, columns]
        return np.minimum(np.square(chosen[:, :, None] - chosen[:, None, :]), 1)

    def metric(self, weights: Array) -> Callable[[int], Array]:
        """A function that gives the weighted distance from one config to all."""
        labels = self.values.max(axis=1) > 1
        categories, category_weights = self.values[labels], weights[labels].astype(np.float32)
        points = self.values[~labels] * np.sqrt(weights[~labels, None]).astype(np.float32)
        norms = np.einsum("fc,fc->c", points, points)

        def distances(column: int) -> Array:
            # Multiplied out, the squares take one pass over the features instead of four.
            squares = norms + norms[column] - 2 * np.einsum("f,fc->c", points[:, column].copy(), points)
            squares += np.einsum("f,fc->c", category_weights, categories != categories[:, column, None])
            return np.sqrt(np.maximum(squares, 0))

        return distances


def features(table: ConfigTable) -> Features:
    """A knob that several variants have is taken to mean much the same in each."""
    found, sizes = [(table.variants, CHOICE)], []
    for name, values in table.levels.items():
        codes = table.codes[name]
        found += [(np.append(column, absent)[codes], weight) for column, absent, weight in _of_knob(values)]
        if len(values) > 2 and all(is_number(value) and value > 0 for value in values):
            logs = np.array([math.log2(value) for value in values])
            sizes.append(np.append(logs, logs.mean())[codes])
    # What a device feels is often a product or a ratio of two knobs: threads a block, elements a thread.
    for first, second in itertools.combinations(sizes[:MOST_PAIRED], 2):
        weight = PRODUCTS / (min(len(sizes), MOST_PAIRED) - 1)
        found += [(_unit(first + second), weight), (_unit(first - second), weight)]
    varying = [(column, weight) for column, weight in found if np.ptp(column) > 1e-6] or found[:1]
    columns, weights = zip(*varying, strict=True)
    return Features(np.array(columns, np.float32), np.array(weights))


def _of_knob(values: list[Any]) -> Iterator[tuple[Array, float, float]]:
    """Features of a knob's values, each with its figure for a config that lacks the knob, and its weight."""
    numbers = [value for value in values if is_number(value)]
    if len(numbers) < 3:
        yield np.arange(len(values)), -1, CHOICE
        return
    # Sizes act by ratios. Numbers come first, and what follows them, such as None, sits in the middle.
    shift = 0 if numbers[0] > 0 else 1 - numbers[0]
    scale = _unit(np.array([math.log2(max(number + shift, 1e-300)) for number in numbers]))
    yield np.append(scale, [0.5] * (len(values) - len(numbers))), 0.5, SCALE
    yield np.arange(len(values)), -1, IDENTITY
    powers = np.array([is_number(value) and math.frexp(value)[0] == 0.5 for value in values])
    if not powers.all():
        yield powers.astype(float), 0.5, POWER_OF_TWO


def _unit(column: Array) -> Array:
    return (column - column.min()) / max(np.ptp(column), 1e-3)
