"""The trials of one problem: building and measuring its configs, and the final race between the best."""

import functools
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from statistics import median

from warptune.kernels.core.space import Config, Space
from warptune.tuner.measure import statistics
from warptune.tuner.measure.engine import Compiler, Runner, measure, race
from warptune.tuner.records import Failure, Trial
from warptune.tuner.search.listed import ListedSpace

CONTENDER_RATIO = 1.3
# Ten straight wins are the fewest that `statistics.beats` accepts.
MIN_ROUNDS, MAX_ROUNDS = 11, 25


@dataclass(frozen=True)
class Effort:
    """Samples: the most of one trial, of a contender's turn beside the leader, and of a turn in a race."""

    trial: float = math.inf
    contender: int = 5
    race: int = 3


@dataclass(frozen=True)
class Final:
    """Each entrant's trial, and its time in every round."""

    trials: dict[Config, Trial] = field(default_factory=dict)
    rounds: dict[Config, list[float]] = field(default_factory=dict)

    def winners(self, holders: Sequence[Config]) -> tuple[Trial | None, dict[str, Trial]]:
        """The overall one, and each variant's. `holders` are the standing ones, the overall one first."""
        if not self.rounds:
            return None, {}
        by_variant = {}
        for name in dict.fromkeys(config.variant for config in self.rounds):
            own = {config: times for config, times in self.rounds.items() if config.variant == name}
            holder = next((config for config in holders if config.variant == name), None)
            by_variant[name] = self.trials[statistics.decide(own, holder)]
        winner = self.trials[statistics.decide(self.rounds, holders[0] if holders else None)]
        return winner, by_variant | {winner.config.variant: winner}


class _Failed(Exception):
    def __init__(self, trial: Trial) -> None:
        self.trial = trial


class ProblemTrials:
    """`record` gets each trial that is kept. The caller prepares the runner for the problem."""

    def __init__(
        self,
        space: Space | ListedSpace,
        compiler: Compiler,
        runner: Runner,
        record: Callable[[Trial], None],
        earlier: Iterable[Trial],
        effort: Effort | None = None,
    ) -> None:
        self._space, self._compiler, self._runner, self._record = space, compiler, runner, record
        self._effort = effort or Effort()
        self.latest = {trial.config: trial for trial in earlier if space.allows(trial.config)}
        self.submit = functools.cache(functools.partial(compiler.submit, space))
        self._scores: dict[Config, float] = {}
        self.leader = next(iter(self.passed()), None)

    def build(self, config: Config) -> Trial:
        future = self.submit(config)
        self._compiler.finish()
        return (self._compiler.submit(self._space, config) if future.cancelled() else future).result()

    def measure(self, built: Trial) -> Trial:
        leader, runner = self.leader, self._runner
        best_us = leader.time_us if leader else None
        trial = measure(runner, built, best_us, self._effort.trial)
        if leader and best_us and runner.repeats and self.score(trial) < CONTENDER_RATIO * best_us:
            # Clocks drift during a search, so a contender is ranked by a turn between two of the leader's.
            count = 1 if best_us > 1000 else self._effort.contender
            try:
                before, own, after = (median(self._turn(item, count)) for item in (leader, trial, leader))
                self._scores[trial.config] = self.score(leader) * 2 * own / (before + after)
            except _Failed as failed:
                if failed.trial.config == trial.config:
                    return failed.trial
                self.keep(failed.trial)
        return trial

    def race(
        self, entrants: Callable[[], list[Config]], seed: int, *, rounds: int = MIN_ROUNDS, seconds: float = 0
    ) -> Final:
        """Checks the entrants again and races them. One that fails makes room for the next."""
        checked: dict[Config, Trial] = {}

        def turn(config: Config) -> list[float]:
            is_slow = (checked[config].time_us or 0) > 1000
            return self._turn(checked[config], 1 if is_slow else self._effort.race)

        while finalists := entrants():
            try:
                checked.update((item, self._recheck(item)) for item in finalists if item not in checked)
                samples = race(turn, finalists, rounds, most=MAX_ROUNDS, seconds=seconds, seed=seed)
            except _Failed as failed:
                self.keep(replace(failed.trial, stage="final"))
                continue
            clocks, final = self._runner.clocks_mhz(), Final()
            for config, batches in samples.items():
                flat = tuple(sample for batch in batches for sample in batch)
                final.trials[config] = Trial(
                    config, "ok", "", flat, checked[config].launches, clocks, "final"
                )
                final.rounds[config] = [median(batch) for batch in batches]
                self.keep(final.trials[config])
            return final
        return Final()

    def keep(self, trial: Trial) -> None:
        self.latest[trial.config] = trial
        if self.leader and (self.leader.config == trial.config or not self.is_sound(self.leader)):
            self.leader = next(filter(self.is_sound, self.passed()), None)
        elif self.is_sound(trial):
            self.leader = min(self.leader or trial, trial, key=self.score)
        self._record(trial)

    def has_failed(self, config: Config) -> bool:
        return config in self.latest and self.latest[config].status != "ok"

    def is_sound(self, trial: Trial) -> bool:
        return trial.status == "ok" and self._runner.trusts(trial.config)

    def passed(self) -> list[Trial]:
        """Fastest first."""
        return sorted((trial for trial in self.latest.values() if trial.status == "ok"), key=self.score)

    def score(self, trial: Trial) -> float:
        return self._scores.get(trial.config) or trial.time_us or math.inf

    def _turn(self, entrant: Trial, count: int) -> list[float]:
        try:
            return self._runner.sample(entrant.config, count)
        except Failure as failure:
            raise _Failed(failure.trial(entrant.config, entrant.launches)) from None

    def _recheck(self, config: Config) -> Trial:
        if (built := self.latest.get(config) or self.build(config)).status != "ok":
            raise _Failed(built)
        try:
            self._runner.check(built)
        except Failure as failure:
            raise _Failed(failure.trial(config)) from None
        return built
