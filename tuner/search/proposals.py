"""Chooses the next config to measure. It is always on the list, and never one that was chosen before."""

import math
import random
from collections import deque
from collections.abc import Iterable, Mapping, Sequence
from typing import Protocol

import numpy as np
import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution
from optuna.trial import TrialState, create_trial

from warptune.kernels.core.errors import InputError, listing, quoted
from warptune.kernels.core.space import Config
from warptune.tuner.search.listed import levels
from warptune.tuner.search.sampler import PARAMETER, ConfigSampler, Prior

SAMPLERS = ("gp", "tpe", "random", "exhaustive")
DEFAULT_SAMPLER = "gp"


def check_sampler(name: str) -> None:
    if name not in SAMPLERS:
        raise InputError(f"There is no sampler {quoted(name)}; the samplers are {listing(SAMPLERS)}.")


class _Strategy(Protocol):
    """Works on row numbers. A row may be taken without having been chosen."""

    def choose(self) -> int: ...
    def take(self, row: int) -> None: ...
    def tell(self, row: int, time_us: float | None) -> None: ...


class Proposer:
    """Proposes from any list of distinct configs. Several proposals may be out before any is told.

    `budget` is how many will be measured in all, for the sampler to share out among the variants.
    """

    def __init__(
        self,
        configs: Sequence[Config],
        sampler: str = DEFAULT_SAMPLER,
        *,
        budget: float = math.inf,
        prior: Prior | None = None,
        seed: int = 0,
    ) -> None:
        check_sampler(sampler)
        self._configs, self._rows = configs, {config: row for row, config in enumerate(configs)}
        self._taken: set[int] = set()
        self._seeds: deque[Config] = deque()
        self._strategy: _Strategy
        if sampler == "gp":
            self._strategy = _Model(ConfigSampler(configs, budget=budget, prior=prior, seed=seed))
        elif sampler == "tpe":
            self._strategy = _Tpe(configs, seed)
        else:
            rows = range(len(configs))
            self._strategy = _Queue(
                random.Random(seed).sample(rows, len(rows)) if sampler == "random" else rows
            )
        # Whether a result can change what is proposed next.
        self.learns = not isinstance(self._strategy, _Queue)

    def seed(self, configs: Iterable[Config]) -> None:
        """These come first, unless they are off the list or already taken."""
        self._seeds.extend(config for config in configs if config in self._rows)

    def propose(self) -> Config | None:
        while self._seeds:
            if self._take(row := self._rows[self._seeds.popleft()]):
                return self._configs[row]
        if len(self._taken) == len(self._configs):
            return None
        self._take(row := self._strategy.choose())
        return self._configs[row]

    def tell(self, config: Config, time_us: float | None) -> None:
        """Once for a config, proposed or not. None is a failure."""
        self._take(row := self._rows[config])
        self._strategy.tell(row, time_us)

    def _take(self, row: int) -> bool:
        if row in self._taken:
            return False
        self._taken.add(row)
        self._strategy.take(row)
        return True


class _Queue:
    def __init__(self, rows: Iterable[int]) -> None:
        self._rows, self._taken = iter(rows), set[int]()

    def choose(self) -> int:
        return next(row for row in self._rows if row not in self._taken)

    def take(self, row: int) -> None:
        self._taken.add(row)

    def tell(self, row: int, time_us: float | None) -> None:
        pass


class _Model:
    """A study under our own sampler. A proposal is a running trial until it is told."""

    def __init__(self, sampler: ConfigSampler) -> None:
        self._study, self._space = _study(sampler), sampler.search_space
        self._running: dict[int, optuna.Trial] = {}

    def choose(self) -> int:
        trial = self._study.ask(self._space)
        self._running[row := trial.params[PARAMETER]] = trial
        return int(row)

    def take(self, row: int) -> None:
        if row not in self._running:
            self._study.enqueue_trial({PARAMETER: row})
            self.choose()

    def tell(self, row: int, time_us: float | None) -> None:
        state = TrialState.FAIL if time_us is None else TrialState.COMPLETE
        self._study.tell(self._running.pop(row), time_us, state)


class _Tpe:
    """Optuna's TPE knows nothing of constraints or repeats, so its point is moved to the nearest open
    config, and the study is told about that one. Knobs are categories: as ranges, it did far worse."""

    def __init__(self, configs: Sequence[Config], seed: int) -> None:
        self._configs, self._open = configs, np.ones(len(configs), bool)
        self._study = _study(optuna.samplers.TPESampler(seed=seed))
        self._rows: dict[str, list[int]] = {}
        for row, config in enumerate(configs):
            self._rows.setdefault(config.variant, []).append(row)
        self._variant: dict[str, BaseDistribution] = {"variant": CategoricalDistribution(list(self._rows))}
        self._levels = {name: levels(configs[row] for row in rows) for name, rows in self._rows.items()}
        self._points = {
            name: np.array([list(self._point(configs[row]).values()) for row in rows])
            for name, rows in self._rows.items()
        }

    def choose(self) -> int:
        asked = self._study.ask(self._variant)
        name = next(x for x in (asked.params["variant"], *self._rows) if self._open[self._rows[x]].any())
        point = [asked.suggest_categorical(knob, axis.choices) for knob, axis in self._axes(name).items()]
        self._study.tell(asked, state=TrialState.FAIL)
        distances = ((self._points[name] - point) ** 2).sum(axis=1)
        return self._rows[name][np.where(self._open[self._rows[name]], distances, np.inf).argmin()]

    def take(self, row: int) -> None:
        self._open[row] = False

    def tell(self, row: int, time_us: float | None) -> None:
        config = self._configs[row]
        params = {"variant": config.variant, **self._point(config)}
        axes = {**self._variant, **self._axes(config.variant)}
        self._study.add_trial(create_trial(params=params, distributions=axes, value=time_us or math.inf))

    def _axes(self, variant: str) -> Mapping[str, CategoricalDistribution]:
        knobs = self._levels[variant]
        return {
            f"{variant}/{name}": CategoricalDistribution(range(len(values))) for name, values in knobs.items()
        }

    def _point(self, config: Config) -> dict[str, int]:
        """Each knob's place among its values. One that the config lacks counts as the first."""
        knobs = config.knobs
        return {
            f"{config.variant}/{name}": values.index(knobs[name]) if name in knobs else 0
            for name, values in self._levels[config.variant].items()
        }


def _study(sampler: optuna.samplers.BaseSampler) -> optuna.Study:
    """Without Optuna's announcement of it, and without changing what the caller's own studies log."""
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    try:
        return optuna.create_study(sampler=sampler)
    finally:
        optuna.logging.set_verbosity(verbosity)
