"""A Gaussian process over a fixed list of configs, which predicts for all of them at once.

Large products use einsum rather than `@`, and solves stay under 100 rows, so BLAS starts no threads:
they would wait on cores that the compile pool has taken, and spin while a CPU variant is being timed.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from warptune.tuner.search.features import Array, Features

FIT_ROWS = 96
FIT_STEPS = 12
# The squared distance between two random configs, before fitting; and the share of noise.
TYPICAL_DISTANCE, NOISE = 2.2, 0.02
# How far the logarithms of the weights, the amplitude and the noise are expected to stray.
WEIGHT_SPREAD, AMPLITUDE_SPREAD, NOISE_SPREAD = 1.0, 0.7, 1.2
SLOPE_SPREAD = 0.5


@dataclass(frozen=True)
class Trend:
    """A guess at every config's cost, standardised, and the slope that it is expected to have."""

    costs: Array
    slope: float


class Surrogate:
    """A Matern 5/2 process with a weight for each feature, around a constant and some trends.

    It is conditioned on rows as soon as they are asked for, since the variance needs no outcomes.
    """

    def __init__(self, features: Features, trends: Sequence[Trend] = ()) -> None:
        self._features, size = features, features.values.shape[1]
        self._mean = sum((trend.slope * trend.costs for trend in trends), np.zeros(size)).astype(np.float32)
        self._linear = np.array([np.ones(size), *(SLOPE_SPREAD * t.costs for t in trends)], np.float32)
        some = np.random.default_rng(0).integers(size, size=64).tolist()
        typical = float(features.weights @ features.gaps(some).mean(axis=(1, 2))) or 1.0
        self._centres = np.log([*(features.weights * TYPICAL_DISTANCE / typical), 1, NOISE])
        self._spreads = np.array([*[WEIGHT_SPREAD] * len(features.weights), AMPLITUDE_SPREAD, NOISE_SPREAD])
        self._logs = self._centres.copy()
        self.reset(0)

    def fit(self, rows: Sequence[int], costs: Array) -> None:
        """Moves the weights, amplitude and noise toward their most probable values. `reset` applies them.

        A few sign steps (Rprop) from the last fit do: the data has changed little since.
        """
        rows, costs = list(rows[:FIT_ROWS]), costs[:FIT_ROWS]
        gaps, residuals = self._features.gaps(rows).astype(float), costs - self._mean[rows]
        linear = np.einsum("ti,tj->ij", self._linear[:, rows], self._linear[:, rows], dtype=float)
        steps, previous = np.full(len(self._logs), 0.2), np.zeros(len(self._logs))
        for _ in range(FIT_STEPS):
            values = np.exp(self._logs)
            weights, amplitude, noise = values[:-2], values[-2], values[-1]
            radius = np.sqrt(5 * np.einsum("f,fij->ij", weights, gaps))
            shape = _matern(radius)
            precision = np.linalg.inv(amplitude * shape + linear + noise * np.eye(len(rows)))
            pull = np.einsum("ij,j->i", precision, residuals)
            misfit = np.outer(pull, pull) - precision
            by_distance = -5 / 6 * amplitude * (1 + radius) * np.exp(-radius) * misfit
            slopes = [*np.einsum("fij,ij->f", gaps, by_distance), (misfit * shape).sum(), np.trace(misfit)]
            gradient = values * slopes / 2 - (self._logs - self._centres) / self._spreads**2
            steps *= np.where(gradient * previous < 0, 0.5, np.where(previous, 1.2, 1))
            self._logs, previous = self._logs + steps * np.sign(gradient), gradient

    def reset(self, capacity: int) -> None:
        """Forgets every row, and makes room for this many."""
        values = np.exp(self._logs)
        self._distances = self._features.metric(values[:-2])
        self._amplitude, self._noise = map(float, values[-2:])
        self.rows: list[int] = []
        # With L the Cholesky factor of the rows' covariance: L^-1, and L^-1 times their covariance with all.
        self._inverse = np.zeros((capacity, capacity))
        self._basis = np.empty((capacity, len(self._mean)), np.float32)
        self._variance = self._amplitude + np.square(self._linear).sum(axis=0)

    def add(self, row: int) -> None:
        count = len(self.rows)
        covariance = self._amplitude * _matern(5**0.5 * self._distances(row))
        covariance += np.einsum("t,tc->c", self._linear[:, row], self._linear)
        shared, pivot = self._basis[:count, row].copy(), math.sqrt(max(self._variance[row], 0) + self._noise)
        self._basis[count] = (covariance - np.einsum("r,rc->c", shared, self._basis[:count])) / pivot
        self._inverse[count, :count] = -np.einsum("r,rs->s", shared, self._inverse[:count, :count]) / pivot
        self._inverse[count, count] = 1 / pivot
        self._variance -= np.square(self._basis[count])
        self.rows.append(row)

    def deviation(self) -> Array:
        return np.sqrt(np.maximum(self._variance, 1e-6))

    def costs(self, known: Array) -> Array:
        """Every config's expected cost, from each row's own. A NaN row is believed to be as predicted."""
        return self._mean + self.interpolate(known - self._mean[self.rows])

    def interpolate(self, values: Array) -> Array:
        count, unknown = len(self.rows), np.isnan(values)
        inverse = self._inverse[:count, :count]
        whitened = np.einsum("rs,s->r", inverse, np.where(unknown, 0, values))
        if unknown.any():
            # The most probable values for those rows are the ones that leave the least to explain.
            free = inverse[:, unknown]
            believed = np.linalg.solve(
                np.einsum("ru,rv->uv", free, free), np.einsum("ru,r->u", free, whitened)
            )
            whitened -= np.einsum("ru,u->r", free, believed)
        return np.einsum("r,rc->c", whitened.astype(np.float32), self._basis[:count])


def _matern(radius: Array) -> Array:
    return (1 + radius + radius * radius / 3) * np.exp(-radius)
