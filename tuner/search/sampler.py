"""The `gp` sampler: Bayesian optimisation over a list of legal configs.

Its constants were chosen on `benchmarks.simulated_spaces`, not on the recorded spaces that judge it.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from warptune.kernels.core.space import Config
from warptune.tuner.measure.statistics import PRECISION
from warptune.tuner.search.features import Array, ConfigTable, features
from warptune.tuner.search.surrogate import Surrogate, Trend

RANDOM_STARTS = 5
# Each variant is sure of an equal part of this share of the budget, up to a limit.
FAIR_SHARE, MOST_FAIR_TRIALS = 0.25, 8
# The weights are fitted again when the trials have grown by this share.
REFIT_GROWTH = 0.15
# The model keeps a figure for every pair of a trial and a config, so it holds only so many trials.
MOST_FIGURES, FEWEST_ROWS, MOST_ROWS = 2**23, 96, 256
START_SLOPE, RELATED_SLOPE = 0.3, 0.7
FEWEST_RELATED = 5


@dataclass(frozen=True)
class Prior:
    """What is believed before anything is measured. Measurements that disagree soon outweigh it.

    starts:  for some variants, the config near which their author expects the best.
    related: the times of runs on other sizes, devices or fingerprints. None is a failure.
    """

    starts: Sequence[Config] = ()
    related: Sequence[Mapping[Config, float | None]] = ()


class BayesianSearch:
    """Chooses a row of the table, and never the same one twice.

    It takes the config with the greatest expected improvement, times its chance of working. A running
    trial counts as if it had turned out as predicted, which spreads a batch. A failed trial lowers its
    neighbours' chance of working, but not their expected speed: the fastest config is often next to one
    that does not fit.
    """

    def __init__(self, table: ConfigTable, *, budget: float, prior: Prior, seed: int) -> None:
        self._random = np.random.default_rng(seed)
        self._features, self._variants = features(table), table.variants
        self._fair_trials = max(int(min(budget * FAIR_SHARE / len(table.names), MOST_FAIR_TRIALS)), 1)
        self._most_rows = min(max(MOST_FIGURES // len(table.configs), FEWEST_ROWS), MOST_ROWS)
        trends = self._trends(table.configs, prior) if prior.starts or prior.related else []
        self._random_starts = 0 if trends else RANDOM_STARTS
        self._model = Surrogate(self._features, trends)
        self._offered: set[int] = set()
        self._refit_at = 0

    def choose(self, times: dict[int, float]) -> int:
        """A time is infinite for a failure, and NaN while it is being measured."""
        candidates = self._candidates(list(times))
        if sum(not math.isnan(time) for time in times.values()) < self._random_starts:
            return int(self._random.choice(candidates))
        self._update(times)
        # The noise only breaks ties, which would otherwise all go to the low end of a knob.
        merit = self._merit(np.array([times[row] for row in self._model.rows]))[candidates]
        return int(candidates[(merit * self._random.uniform(1, 1.001, len(candidates))).argmax()])

    def _candidates(self, taken: list[int]) -> Array:
        """The open rows; only those of the least tried variants, while any is short of its fair start."""
        rows = np.delete(np.arange(len(self._variants)), taken)
        if not len(rows):
            raise ValueError("Every config has been sampled.")
        tried = np.bincount(self._variants[taken], minlength=self._variants.max() + 1)[self._variants[rows]]
        return rows[tried == tried.min()] if tried.min() < self._fair_trials else rows

    def _update(self, times: dict[int, float]) -> None:
        fresh = [row for row in times if row not in self._offered]
        if len(times) >= self._refit_at:
            room = min(max(int(len(times) * REFIT_GROWTH), 1), self._most_rows // 4)
            fresh, self._refit_at = self._condition(self._model, times, room), len(times) + room
        for row in fresh:
            self._model.add(row)
        self._offered.update(times)

    def _condition(self, model: Surrogate, times: Mapping[int, float], room: int) -> list[int]:
        """Fits the model afresh, and returns the rows for it to hold: all, or the running, the fastest and
        a random part of the rest."""
        ranked = sorted(times, key=lambda row: 0 if math.isnan(times[row]) else times[row])
        fastest = self._most_rows // 4
        rows = [*ranked[:fastest], *self._random.permutation(ranked[fastest:]).tolist()][: self._most_rows]
        if len(passed := [row for row in rows if math.isfinite(times[row])]) > 2:
            model.fit(passed, _costs(np.array([times[row] for row in passed])))
        model.reset(len(rows) + room)
        return rows

    def _merit(self, times: Array) -> Array:
        """Expected improvement, with logistic errors, whose long tails forgive a wrong model."""
        known, failed = _costs(times), np.isinf(times)
        costs, spread = self._model.costs(known), self._model.deviation() / 1.7
        held = np.where(np.isnan(known), costs[self._model.rows], known)[~failed]
        best = held.min() if len(held) else costs.min()
        merit = spread * np.logaddexp(0, (best - costs) / spread)
        if failed.any():
            risk = self._model.interpolate(np.where(np.isnan(times), np.nan, failed))
            merit *= np.exp(-np.logaddexp(0, (risk - 0.5) / (spread / 2 + 0.03)))
        return merit

    def _trends(self, configs: Sequence[Config], prior: Prior) -> list[Trend]:
        rows, trends = {config: row for row, config in enumerate(configs)}, []
        if starts := [rows[config] for config in prior.starts if config in rows]:
            distances = np.full(len(configs), np.nan)
            for start in starts:
                own = self._variants == self._variants[start]
                distances[own] = self._features.metric(self._features.weights)(start)[own]
            trends.append(Trend(np.nan_to_num(_standardised(distances)), START_SLOPE))
        predictions = []
        for run in prior.related:
            times = {rows[config]: time or math.inf for config, time in run.items() if config in rows}
            if sum(map(math.isfinite, times.values())) >= FEWEST_RELATED:
                predictions.append(self._predict(times))
        if predictions:
            trends.append(Trend(_standardised(np.mean(predictions, axis=0)), RELATED_SLOPE))
        return trends

    def _predict(self, times: dict[int, float]) -> Array:
        """Every config's cost in another run, where a failure counts as its slowest."""
        slowest = max(filter(math.isfinite, times.values()))
        times, model = {row: min(time, slowest) for row, time in times.items()}, Surrogate(self._features)
        for row in self._condition(model, times, 0):
            model.add(row)
        return model.costs(_costs(np.array([times[row] for row in model.rows])))


def _costs(times: Array) -> Array:
    """Standardised, and NaN where there is no time. The second logarithm spreads out the fast configs
    and draws in the very slow ones, which would otherwise be all that the model explains."""
    passed, costs = np.isfinite(times), np.full(len(times), np.nan)
    if passed.any():
        behind = np.log(times[passed] / times[passed].min())
        costs[passed] = _standardised(np.log(behind + np.median(behind) / 2 + PRECISION))
    return costs


def _standardised(values: Array) -> Array:
    return (values - np.nanmean(values)) / max(float(np.nanstd(values)), 1e-6)
