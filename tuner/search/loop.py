"""The search loop: compile ahead in parallel, check and time one at a time, then race the finalists."""

import functools
import math
import time
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field, replace
from itertools import chain, zip_longest
from statistics import median

from warptune.kernels.core.errors import listing
from warptune.kernels.core.space import Config, Space
from warptune.tuner.measure import statistics
from warptune.tuner.measure.engine import Compiler, Runner, measure, race
from warptune.tuner.records import Failure, Trial
from warptune.tuner.search import defaults
from warptune.tuner.search.listed import ListedSpace
from warptune.tuner.search.proposals import DEFAULT_SAMPLER, Proposer, Sampler
from warptune.tuner.search.sampler import Prior

FINALISTS = 4
CONTENDER_RATIO = 1.3
# Ten straight wins are the fewest that `statistics.beats` accepts.
MIN_ROUNDS, MAX_ROUNDS, RACE_S = 11, 25, 2.0


@dataclass(frozen=True)
class Budget:
    """`trials` counts distinct configs, the ones already known included."""

    trials: float = math.inf
    seconds: float = math.inf


@dataclass(frozen=True)
class Earlier:
    """Trials to resume from, oldest first; standing winners, the overall one first; configs to try early.

    Each of `related` has the trials of another size, device or fingerprint. They only steer the sampler.
    """

    trials: Sequence[Trial] = ()
    holders: Sequence[Config] = ()
    hints: Sequence[Config] = ()
    related: Sequence[Sequence[Trial]] = ()


@dataclass(frozen=True)
class Verdict:
    """Each winner and the default come from the one final race."""

    winner: Trial | None
    by_variant: dict[str, Trial]
    default: Trial | None
    trials: list[Trial]
    resumed: int
    space_size: int


class _Failed(Exception):
    def __init__(self, trial: Trial) -> None:
        self.trial = trial


@dataclass
class Search:
    """`record` gets each trial as it lands, with the number of configs done and planned.

    `default` is the untuned choice, where it is not the occupancy model's to make.
    """

    space: Space | ListedSpace
    compiler: Compiler
    runner: Runner
    record: Callable[[Trial, int, int], None]
    budget: Budget
    history: Earlier = field(default_factory=Earlier)
    seed: int = 0
    sampler: Sampler = DEFAULT_SAMPLER
    default: Config | None = None
    race_s: float = RACE_S

    def run(self) -> Verdict:
        self._deadline = time.monotonic() + self.budget.seconds
        self._latest = {
            trial.config: trial for trial in self.history.trials if self.space.allows(trial.config)
        }
        self._submit = functools.cache(functools.partial(self.compiler.submit, self.space))
        self._scores: dict[Config, float] = {}
        self._leader = next(iter(self._passed()), None)
        resumed = len(self._latest)
        self._variants = self.space.order()
        if self.default is None:
            self._compile_seeds()
        configs = [config for name in self._variants for config in self.space.ranked(name)]
        self._planned = int(max(min(self.budget.trials, len(configs)), resumed))
        proposer = self._proposer(configs)
        if resumed < self._planned:
            self.runner.prepare(self.space, self.seed)  # while the seeds compile
        default = self._seed(proposer)
        self._explore(proposer)
        for config, reason in self.runner.outvoted().items():
            self._keep(Trial(config, "wrong", reason))
        if not self.runner.repeats:
            fastest = next(iter(self._passed()), None)
            return Verdict(fastest, {}, None, list(self._latest.values()), resumed, len(configs))
        holders = [config for config in self.history.holders if self.space.allows(config)]
        raced, rounds = self._final(default, holders)
        by_variant = {}
        for name in dict.fromkeys(config.variant for config in rounds):
            own = {config: times for config, times in rounds.items() if config.variant == name}
            by_variant[name] = raced[
                statistics.decide(own, next((c for c in holders if c.variant == name), None))
            ]
        winner = None
        if rounds:
            winner = raced[statistics.decide(rounds, holders[0] if holders else None)]
            by_variant[winner.config.variant] = winner
        return Verdict(
            winner, by_variant, raced.get(default), list(self._latest.values()), resumed, len(configs)
        )

    def _compile_seeds(self) -> None:
        """The picks are made one build at a time, so idle compilers start on those that may be needed."""
        shortlists = [defaults.shortlist(self.space, name) for name in self._variants]
        known = [
            config for config in (*self.history.holders, *self.history.hints) if self.space.allows(config)
        ]
        likeliest_first = dict.fromkeys(filter(None, chain(*zip_longest(*shortlists, known))))
        for config in list(likeliest_first)[: max(self.compiler.width, len(shortlists))]:
            self._submit(config)

    def _proposer(self, configs: list[Config]) -> Proposer:
        # With all of the space to be measured, or none of it, there is nothing to choose.
        settled = self._planned in (len(configs), len(self._latest)) and self.budget.seconds == math.inf
        prior = Prior(
            starts=[
                next(self.space.ranked(name))
                for name in self._variants
                if defaults.has_start(self.space, name)
            ],
            related=[{trial.config: trial.time_us for trial in run} for run in self.history.related],
        )
        # A sampler of the user's own is asked even then, since its study is the user's record.
        sampler = "exhaustive" if settled and isinstance(self.sampler, str) else self.sampler
        proposer = Proposer(configs, sampler, budget=self._planned, prior=prior, seed=self.seed)
        for trial in self._latest.values():
            proposer.tell(trial.config, trial.time_us)
        return proposer

    def _seed(self, proposer: Proposer) -> Config:
        """Starts from the occupancy model's pick for every variant, and returns the untuned default."""
        default, picks = self.default, []
        if default is None:
            default = defaults.default(self.space, self._build).config
            picks = [defaults.pick(self.space, name, self._build).config for name in self._variants]
        hints = self.history.hints
        proposer.seed([default, *self.history.holders, *hints[:1], *picks, *hints])
        return default

    def _explore(self, proposer: Proposer) -> None:
        pending: list[Future[Trial]] = []
        # Looking far ahead would spend a small budget before any result could steer it. With nothing to
        # steer, a second batch waits, so that no compiler is idle while a config is timed.
        width = self.compiler.width
        most = min(width, max(self._planned // 4, 2)) if proposer.learns else 2 * width
        overlaps = self.compiler.overlaps
        if not (overlaps or proposer.learns):
            most = self._planned
        while len(self._latest) < self._planned and not (self._leader and time.monotonic() > self._deadline):
            ahead = min(most, self._planned - len(self._latest)) if overlaps or not pending else 0
            while len(pending) < ahead and (config := proposer.propose()) is not None:
                pending.append(self._submit(config))
            pending.remove(ready := self.compiler.next_built(pending, self._latest))
            trial = self._measure(ready.result())
            proposer.tell(trial.config, self._score(trial) if self._is_sound(trial) else None)
            self._keep(trial)
        for future in pending:
            future.cancel()

    def _measure(self, built: Trial) -> Trial:
        leader = self._leader
        best_us = leader.time_us if leader else None
        trial = measure(self.runner, built, best_us)
        if leader and best_us and self.runner.repeats and self._score(trial) < CONTENDER_RATIO * best_us:
            # Clocks drift during a search, so a contender is ranked by a turn between two of the leader's.
            try:
                before, own, after = (
                    median(self._turn(item, 1 if best_us > 1000 else 5)) for item in (leader, trial, leader)
                )
                self._scores[trial.config] = self._score(leader) * 2 * own / (before + after)
            except _Failed as failed:
                if failed.trial.config == trial.config:
                    return failed.trial
                self._keep(failed.trial)
        return trial

    def _turn(self, entrant: Trial, count: int) -> list[float]:
        try:
            return self.runner.sample(entrant.config, count)
        except Failure as failure:
            raise _Failed(failure.trial(entrant.config, entrant.launches)) from None

    def _recheck(self, config: Config) -> Trial:
        if (built := self._latest.get(config) or self._build(config)).status != "ok":
            raise _Failed(built)
        try:
            self.runner.check(built)
        except Failure as failure:
            raise _Failed(failure.trial(config)) from None
        return built

    def _final(
        self, default: Config, holders: list[Config]
    ) -> tuple[dict[Config, Trial], dict[Config, list[float]]]:
        """Checks the finalists on new inputs and races them. One that fails makes room for the next."""
        self.runner.prepare(self.space, self.seed + 1)
        checked: dict[Config, Trial] = {}

        def turn(config: Config) -> list[float]:
            return self._turn(checked[config], 1 if (checked[config].time_us or 0) > 1000 else 3)

        while finalists := self._finalists([*holders, *[default] * (self.default is None)]):
            try:
                checked.update((item, self._recheck(item)) for item in finalists if item not in checked)
                samples = race(
                    turn, finalists, MIN_ROUNDS, most=MAX_ROUNDS, seconds=self.race_s, seed=self.seed
                )
            except _Failed as failed:
                self._keep(replace(failed.trial, stage="final"))
                continue
            clocks, raced = self.runner.clocks_mhz(), {}
            for config, rounds in samples.items():
                flat = tuple(sample for batch in rounds for sample in batch)
                raced[config] = Trial(config, "ok", "", flat, checked[config].launches, clocks, "final")
                self._keep(raced[config])
            return raced, {config: [median(batch) for batch in rounds] for config, rounds in samples.items()}
        return {}, {}

    def _finalists(self, invited: list[Config]) -> list[Config]:
        """The fastest few, the fastest of each variant, and those invited unless they have failed."""
        passed = [trial.config for trial in self._passed()]
        leaders = {config.variant: config for config in reversed(passed)}
        sound = [config for config in invited if config in passed or config not in self._latest]
        return list(dict.fromkeys([*passed[:FINALISTS], *leaders.values(), *sound]))

    def _is_sound(self, trial: Trial) -> bool:
        return trial.status == "ok" and self.runner.trusts(trial.config)

    def _passed(self) -> list[Trial]:
        """Fastest first."""
        return sorted((t for t in self._latest.values() if t.status == "ok"), key=self._score)

    def _score(self, trial: Trial) -> float:
        return self._scores.get(trial.config) or trial.time_us or math.inf

    def _build(self, config: Config) -> Trial:
        future = self._submit(config)
        self.compiler.finish()
        return (self.compiler.submit(self.space, config) if future.cancelled() else future).result()

    def _keep(self, trial: Trial) -> None:
        self._latest[trial.config] = trial
        if self._leader and (self._leader.config == trial.config or not self._is_sound(self._leader)):
            self._leader = next(filter(self._is_sound, self._passed()), None)
        elif self._is_sound(trial):
            self._leader = min(self._leader or trial, trial, key=self._score)
        self.record(trial, min(len(self._latest), self._planned), self._planned)


def none_passed(asked: str, trials: Sequence[Trial]) -> str:
    counts = listing(f"{count} {status}" for status, count in Counter(t.status for t in trials).items())
    example = min(trials, key=lambda trial: trial.status != "wrong")
    return f"No config of {asked} passed ({counts}); {example.config}: {example.reason}."
