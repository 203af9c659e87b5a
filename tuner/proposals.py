"""Chooses the next config to measure. It is always legal, and never one that was chosen before."""

import math
from collections import deque
from collections.abc import Iterable

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, IntDistribution

from warptune.kernels.space import Config, Space
from warptune.tuner.records import Trial


class Proposer:
    """Seeds first. Then Optuna's TPE takes turns with a step to the best config's nearest neighbour.

    TPE knows nothing of constraints or repeats, so its point is moved to the nearest open config,
    and the study is told about that one. A space within the budget is simply listed.
    """

    def __init__(self, space: Space, known: Iterable[Trial], budget: float, seed: int) -> None:
        self._space = space
        self._open = {name: {c: space.position(c) for c in space.ranked(name)} for name in space.order()}
        self.size = sum(map(len, self._open.values()))
        self._exhaustive = self.size <= budget < math.inf
        self._names = CategoricalDistribution(list(self._open))
        self._seeds: deque[Config] = deque()
        self._best: Trial | None = None
        self._turn = 0
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        self._study = optuna.create_study(sampler=optuna.samplers.TPESampler(n_startup_trials=5, seed=seed))
        for trial in known:
            self._open[trial.config.variant].pop(trial.config, None)
            self.tell(trial)

    def seed(self, configs: Iterable[Config]) -> None:
        self._seeds.extend(configs)

    def propose(self) -> Config | None:
        config = self._choose()
        if config is not None:
            del self._open[config.variant][config]
        return config

    def tell(self, trial: Trial) -> None:
        time_us = trial.time_us or math.inf
        if trial.time_us and (self._best is None or time_us < (self._best.time_us or math.inf)):
            self._best = trial
        knobs = self._distributions(trial.config.variant)
        params = dict(zip(knobs, self._space.position(trial.config), strict=True))
        self._study.add_trial(
            optuna.trial.create_trial(
                params={"variant": trial.config.variant, **params},
                distributions={"variant": self._names, **knobs},
                value=time_us,
            )
        )

    def _choose(self) -> Config | None:
        while self._seeds:
            if (config := self._seeds.popleft()) in self._open.get(config.variant, ()):
                return config
        remaining = [name for name, configs in self._open.items() if configs]
        if not remaining:
            return None
        if self._exhaustive:
            return next(iter(self._open[remaining[0]]))
        self._turn += 1
        if self._turn % 2 and self._best is not None and self._best.config.variant in remaining:
            return self._nearest(self._best.config.variant, self._space.position(self._best.config))
        asked = self._study.ask({"variant": self._names})
        name = asked.params["variant"] if asked.params["variant"] in remaining else remaining[0]
        knobs = self._space.variants[name].knobs
        point = tuple(
            asked.suggest_int(f"{name}/{knob}", 0, len(values) - 1) for knob, values in knobs.items()
        )
        self._study.tell(asked, state=optuna.trial.TrialState.FAIL)
        return self._nearest(name, point)

    def _nearest(self, variant: str, point: tuple[int, ...]) -> Config:
        configs = self._open[variant]
        return min(configs, key=lambda config: math.dist(configs[config], point))

    def _distributions(self, variant: str) -> dict[str, BaseDistribution]:
        knobs = self._space.variants[variant].knobs
        return {f"{variant}/{knob}": IntDistribution(0, len(values) - 1) for knob, values in knobs.items()}
