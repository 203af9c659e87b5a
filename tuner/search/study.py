"""A search as an Optuna study, under any sampler. Each trial holds the config that is measured for it."""

import copy
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import optuna
from optuna.distributions import BaseDistribution
from optuna.samplers import BaseSampler, CmaEsSampler, GPSampler, RandomSampler, TPESampler
from optuna.trial import FrozenTrial, TrialState

from warptune.kernels.core.space import Config
from warptune.tuner.search.features import ConfigTable
from warptune.tuner.search.parameters import Parameters
from warptune.tuner.search.sampler import BayesianSearch, Prior


class ConfigSampler(BaseSampler):
    """`BayesianSearch` as an Optuna sampler. It samples a variant and all of its knobs at once."""

    def __init__(self, table: ConfigTable, search: BayesianSearch) -> None:
        self._search, self._parameters = search, Parameters(table)
        self._all, self._rows = np.ones(len(table.configs), bool), dict[int, int]()

    def infer_relative_search_space(
        self, study: optuna.Study, trial: FrozenTrial
    ) -> dict[str, BaseDistribution]:
        return self._parameters.distributions

    def sample_relative(
        self, study: optuna.Study, trial: FrozenTrial, search_space: dict[str, BaseDistribution]
    ) -> dict[str, Any]:
        times = {}
        for past in study.get_trials(deepcopy=False)[: trial.number]:
            if past.number not in self._rows:
                self._rows[past.number] = self._parameters.nearest(past.params, self._all)
            times[self._rows[past.number]] = past.value or (math.inf if past.datetime_complete else math.nan)
        self._rows[trial.number] = row = self._search.choose(times)
        return self._parameters.of(row)

    def sample_independent(
        self, study: optuna.Study, trial: FrozenTrial, param_name: str, param_distribution: BaseDistribution
    ) -> Any:
        raise ValueError(f"The config that was sampled has no knob {param_name!r}.")


class _BudgetedStudy(optuna.Study):
    def stop(self) -> None:
        """A grid calls this when it is used up. Only the budget ends a search, so the rest is random."""
        self.sampler = RandomSampler(seed=0)


class SearchStudy:
    """Optuna's samplers know nothing of constraints or repeats, so what one asks for is moved to the nearest
    config that is not taken. That is done within its trial: NSGA-II and CMA-ES learn only from their own."""

    def __init__(
        self, configs: Sequence[Config], sampler: str | BaseSampler, budget: float, prior: Prior, seed: int
    ) -> None:
        table = ConfigTable(configs)
        if sampler == "gp":
            sampler = ConfigSampler(table, BayesianSearch(table, budget=budget, prior=prior, seed=seed))
        elif isinstance(sampler, str):
            sampler = TPESampler(seed=seed)
        # PartialFixedSampler has no public way to tell what it wraps and what it fixes.
        inner = getattr(sampler, "_base_sampler", sampler)
        self._fixed = getattr(sampler, "_fixed_params", None)
        # CMA-ES ignores categories and GPSampler sees no order in them. TPE did far worse with ranges.
        self._parameters = Parameters(table, ranges=isinstance(inner, CmaEsSampler | GPSampler))
        # TPE ignores a failed trial, but keeps away from a pruned one.
        self._failed = TrialState.PRUNED if isinstance(inner, TPESampler) else TrialState.FAIL
        self._open, self._running = np.ones(len(configs), bool), dict[int, int]()
        self._storage = optuna.storages.InMemoryStorage()
        # Optuna announces every study. The caller's own studies must go on logging as before.
        verbosity = optuna.logging.get_verbosity()
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        self._id = self._storage.create_new_study([optuna.study.StudyDirection.MINIMIZE], "warptune")
        optuna.logging.set_verbosity(verbosity)
        self._study = _BudgetedStudy("warptune", self._storage, sampler)

    def choose(self) -> int:
        trial_id = self._ask()
        row = self._parameters.nearest(self._sample(trial_id), self._open, self._fixed)
        self._assign(trial_id, row)
        return row

    def take(self, row: int) -> None:
        """Starts a trial for a row that the sampler did not choose."""
        self._study.enqueue_trial(self._parameters.of(row))
        self._assign(self._ask(), row)

    def tell(self, row: int, time_us: float | None) -> None:
        """As `Study.tell`, without its deep copy of the trial, which would add 0.1 ms to each."""
        trial_id = self._running.pop(row)
        state, values = (self._failed, None) if time_us is None else (TrialState.COMPLETE, [time_us])
        self._study.sampler.after_trial(self._study, self._storage.get_trial(trial_id), state, values)
        self._storage.set_trial_state_values(trial_id, state, values)

    def _ask(self) -> int:
        return self._storage.get_trial_id_from_study_id_trial_number(self._id, self._study.ask().number)

    def _sample(self, trial_id: int) -> dict[str, Any]:
        """What `Trial.suggest_*` would give, without storing it."""
        study, parameters = self._study, self._parameters
        trial = copy.copy(self._storage.get_trial(trial_id))
        trial.params, trial.distributions = {}, {}
        # A sampler that has served another search may remember that one's space.
        inferred = study.sampler.infer_relative_search_space(study, trial)
        space = dict(item for item in inferred.items() if item in parameters.distributions.items())
        relative = study.sampler.sample_relative(study, trial, space)

        def suggest(name: str) -> Any:
            if (distribution := parameters.distributions[name]).single():
                value = parameters.values[name][0]
            elif name in relative:
                value = relative[name]
            else:
                value = study.sampler.sample_independent(study, trial, name, distribution)
            trial.params[name], trial.distributions[name] = value, distribution
            return value

        for name in parameters.knobs[suggest(parameters.variant)]:
            suggest(name)
        return trial.params

    def _assign(self, trial_id: int, row: int) -> None:
        self._open[row], self._running[row] = False, trial_id
        # This storage hands out its own object. `set_trial_param` would compare every choice each time.
        trial = self._storage.get_trial(trial_id)
        trial.params = self._parameters.of(row)
        trial.distributions = {name: self._parameters.distributions[name] for name in trial.params}
