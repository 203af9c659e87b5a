"""Finds one key's winner: compiles a batch, checks and times it, and at the end races the fastest."""

import math
import random
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from statistics import median

import triton

from warptune.dropin.clocks import Clock
from warptune.dropin.naming import mark
from warptune.dropin.runner import Rig
from warptune.dropin.vote import Judge
from warptune.kernels.core.space import Config
from warptune.tuner.backends import compiling
from warptune.tuner.measure import statistics
from warptune.tuner.records import Trial
from warptune.tuner.search.loop import FINALISTS, MIN_ROUNDS
from warptune.tuner.search.proposals import DEFAULT_SAMPLER, Proposer
from warptune.tuner.search.sampler import Prior
from warptune.tuner.workers.processes import Failure

LABELS = {"reference": "agrees with the reference", "configs": "agrees with other configs", None: "unchecked"}


@dataclass(frozen=True)
class Known:
    """What the store has on a key. `offered` marks every config that an earlier search could have tried."""

    trials: Mapping[Config, Trial] = field(default_factory=dict)
    seated: Config | None = None
    offered: frozenset[str] = frozenset()

    @property
    def holder(self) -> Trial | None:
        """The standing winner or, where that has left the list, the fastest that remains."""
        passed = [trial for trial in self.trials.values() if trial.status == "ok"]
        return min(passed, key=lambda trial: (trial.config != self.seated, trial.time_us), default=None)

    def to_measure(self, configs: Sequence[Config], budget: int) -> tuple[list[Config], int]:
        """The configs to choose from, and how many: the rest of the budget, or else the added ones."""
        unmeasured = [config for config in configs if config not in self.trials]
        added = [config for config in unmeasured if mark(config) not in self.offered]
        left = min(budget - len(self.trials), len(unmeasured))
        if self.holder is None:
            return unmeasured, min(budget, len(unmeasured))
        return (unmeasured, left) if left > len(added) else (added, min(budget, len(added)))


class Contest:
    """`new` has each config's latest trial from this run. Without a clock, the first that passes wins."""

    def __init__(self, rig: Rig, judge: Judge, clock: Clock | None, known: Known) -> None:
        self._rig, self._judge, self._clock, self._known = rig, judge, clock, known
        self.new: dict[Config, Trial] = {}
        self.crash: Trial | None = None
        self._holder: Trial | None = None

    @property
    def trials(self) -> dict[Config, Trial]:
        return {**self._known.trials, **self.new}

    def run(self, budget: int, hints: Sequence[Config], prior: Prior) -> Trial | None:
        self._recheck_holder()
        known = replace(self._known, trials=self.trials)
        choices, count = known.to_measure(list(self._rig.configs), budget)
        searching = count < len(choices) and self._clock is not None
        sampler = DEFAULT_SAMPLER if searching else "exhaustive"
        proposer = Proposer([*known.trials, *choices], sampler, budget=len(known.trials) + count, prior=prior)
        for trial in known.trials.values():
            proposer.tell(trial.config, trial.time_us)
        proposer.seed([*hints, *choices[:1]] if searching else [])
        # Larger batches would spend the budget before any result could steer it.
        width = min(self._rig.width, max(count // 4, 2)) if searching else max(count, 1)
        while batch := list(filter(None, (proposer.propose() for _ in range(min(width, count))))):
            self._rig.compile(batch)
            for config in batch:
                self.new[config] = self._measure(config)
            for config in batch:
                trusted = self._judge.trusts(config)
                proposer.tell(config, self.new[config].time_us if trusted else None)
            count -= len(batch)
            if count == 0 and not self._passed():
                count = width  # a budget is no reason to fail while a config is left that may work
        for config, reason in self._judge.outvoted().items():
            self.new[config] = Trial(config, "wrong", reason)
        winner = self._winner()
        for config, trial in self.new.items():
            if trial.status == "ok":
                self.new[config] = replace(trial, reason=LABELS[self._judge.against])
        return self.trials[winner] if winner else None

    def _recheck_holder(self) -> None:
        """It runs once, untimed, to give new configs the outputs that the stored ones agreed on."""
        while (holder := replace(self._known, trials=self.trials).holder) is not None:
            peers = [trial.config for trial in self._passed() if trial is not holder]
            try:
                self._examine(holder.config, *peers)
                self._holder = holder
                return
            except Failure as failure:
                self.new[holder.config] = Trial(holder.config, failure.status, failure.reason)

    def _examine(self, config: Config, *alike: Config) -> None:
        self._rig.require(config)
        try:
            self._judge.examine(config, *alike)
        except (triton.OutOfResources, triton.CompilationError) as error:
            raise self._rig.blame(error) from error

    def _measure(self, config: Config) -> Trial:
        try:
            self._examine(config)
            return Trial(config, samples_us=tuple(self._samples(config)))
        except Failure as failure:
            return Trial(config, failure.status, failure.reason)
        except RuntimeError as error:
            # Unless another config ran on these arguments, they are as likely to be at fault.
            ran = self._holder or any(trial.status == "ok" for trial in self.new.values())
            if ran and re.search(r"(CUDA error|\[CUDA\]):(?! out of memory)", str(error)):
                self.crash = Trial(config, "crashed", compiling.explain(error))
            error.add_note(f"warptune was trying the config {self._rig.configs[config]}")
            raise

    def _samples(self, config: Config) -> list[float]:
        if (clock := self._clock) is None:
            return []
        best_us = next((t.time_us for t in self._passed() if self._judge.trusts(t.config)), None)
        samples = [clock.time_us(self._rig, config)]
        while clock.repeats and not statistics.timed_enough(samples, best_us):
            samples.append(clock.time_us(self._rig, config))
        return samples

    def _passed(self) -> list[Trial]:
        """Fastest first."""
        passed = [trial for trial in self.trials.values() if trial.status == "ok"]
        return sorted(passed, key=lambda trial: trial.time_us or math.inf)

    def _winner(self) -> Config | None:
        if not (passed := self._passed()):
            return None
        holder = self._holder if self._holder in passed else None
        if self._clock is None or not self._clock.repeats:
            return passed[0].config
        best_us = holder.time_us if holder else statistics.LOSER_RATIO * (passed[0].time_us or 0)
        finalists = [
            trial.config
            for trial in passed
            if (trial.time_us or 0) < (best_us or 0) and trial.config in self.new
        ][:FINALISTS]
        finalists += [holder.config] if holder else []
        if len(finalists) < 2:
            return finalists[0] if finalists else passed[0].config
        return statistics.decide(self._race(self._clock, finalists), holder.config if holder else None)

    def _race(self, clock: Clock, finalists: list[Config]) -> dict[Config, list[float]]:
        """Whole rounds, each in a new order and then backwards, so that drifting clocks favour nobody."""
        repeats = 1 if (self.trials[finalists[0]].time_us or 0) > 1000 else 3
        rounds: dict[Config, list[float]] = {config: [] for config in finalists}
        shuffler, order = random.Random(0), finalists
        for number in range(MIN_ROUNDS + 5):
            order = order[::-1] if number % 2 else shuffler.sample(order, len(order))
            for config in order:
                rounds[config].append(median(clock.time_us(self._rig, config) for _ in range(repeats)))
        for config, times in rounds.items():
            self.new[config] = Trial(config, samples_us=tuple(times), stage="final")
        return rounds
