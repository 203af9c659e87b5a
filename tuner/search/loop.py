"""The search loop: compile ahead in parallel, check and time one at a time, then race the finalists."""

import math
import time
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from itertools import chain, zip_longest

from warptune.kernels.core.errors import listing
from warptune.kernels.core.space import Config, Space
from warptune.tuner.measure.engine import Compiler, Runner
from warptune.tuner.records import Trial
from warptune.tuner.search import defaults
from warptune.tuner.search.listed import ListedSpace
from warptune.tuner.search.proposals import DEFAULT_SAMPLER, Proposer, Sampler
from warptune.tuner.search.sampler import Prior
from warptune.tuner.search.trials import Effort, ProblemTrials

FINALISTS = 4
RACE_S = 2.0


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
    effort: Effort = field(default_factory=Effort)

    def run(self) -> Verdict:
        self._deadline = time.monotonic() + self.budget.seconds
        self._trials = ProblemTrials(
            self.space, self.compiler, self.runner, self._record, self.history.trials, self.effort
        )
        try:
            return self._run(self._trials)
        finally:
            del self._trials  # they refer back to this, which would keep the runner's tensors alive

    def _run(self, trials: ProblemTrials) -> Verdict:
        resumed = len(trials.latest)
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
            trials.keep(Trial(config, "wrong", reason))
        if not self.runner.repeats:
            fastest = next(iter(trials.passed()), None)
            return Verdict(fastest, {}, None, list(trials.latest.values()), resumed, len(configs))
        holders = [config for config in self.history.holders if self.space.allows(config)]
        invited = [*holders, *[default] * (self.default is None)]
        self.runner.prepare(self.space, self.seed + 1)
        final = trials.race(lambda: self._finalists(invited), self.seed, seconds=self.race_s)
        winner, by_variant = final.winners(holders)
        return Verdict(
            winner, by_variant, final.trials.get(default), list(trials.latest.values()), resumed, len(configs)
        )

    def _compile_seeds(self) -> None:
        """The picks are made one build at a time, so idle compilers start on those that may be needed."""
        shortlists = [defaults.shortlist(self.space, name) for name in self._variants]
        known = [
            config for config in (*self.history.holders, *self.history.hints) if self.space.allows(config)
        ]
        likeliest_first = dict.fromkeys(filter(None, chain(*zip_longest(*shortlists, known))))
        for config in list(likeliest_first)[: max(self.compiler.width, len(shortlists))]:
            self._trials.submit(config)

    def _proposer(self, configs: list[Config]) -> Proposer:
        # With all of the space to be measured, or none of it, there is nothing to choose.
        settled = (
            self._planned in (len(configs), len(self._trials.latest)) and self.budget.seconds == math.inf
        )
        # A sampler of the user's own is asked even then, since its study is the user's record.
        sampler = "exhaustive" if settled and isinstance(self.sampler, str) else self.sampler
        proposer = Proposer(
            configs,
            sampler,
            budget=self._planned,
            prior=prior_of(self.space, self.history.related),
            seed=self.seed,
        )
        for trial in self._trials.latest.values():
            proposer.tell(trial.config, trial.time_us)
        return proposer

    def _seed(self, proposer: Proposer) -> Config:
        """Starts from the occupancy model's pick for every variant, and returns the untuned default."""
        default, picks = self.default, []
        if default is None:
            default = defaults.default(self.space, self._trials.build).config
            picks = [defaults.pick(self.space, name, self._trials.build).config for name in self._variants]
        hints = self.history.hints
        proposer.seed([default, *self.history.holders, *hints[:1], *picks, *hints])
        return default

    def _explore(self, proposer: Proposer) -> None:
        trials, pending = self._trials, list[Future[Trial]]()
        # Looking far ahead would spend a small budget before any result could steer it. With nothing to
        # steer, a second batch waits, so that no compiler is idle while a config is timed.
        width = self.compiler.width
        most = min(width, max(self._planned // 4, 2)) if proposer.learns else 2 * width
        overlaps = self.compiler.overlaps
        if not (overlaps or proposer.learns):
            most = self._planned
        while len(trials.latest) < self._planned and not (
            trials.leader and time.monotonic() > self._deadline
        ):
            ahead = min(most, self._planned - len(trials.latest)) if overlaps or not pending else 0
            while len(pending) < ahead and (config := proposer.propose()) is not None:
                pending.append(trials.submit(config))
            pending.remove(ready := self.compiler.next_built(pending, trials.latest))
            trial = trials.measure(ready.result())
            proposer.tell(trial.config, trials.score(trial) if trials.is_sound(trial) else None)
            trials.keep(trial)
        for future in pending:
            future.cancel()

    def _finalists(self, invited: list[Config]) -> list[Config]:
        """The fastest few, the fastest of each variant, and those invited unless they have failed."""
        passed = [trial.config for trial in self._trials.passed()]
        leaders = {config.variant: config for config in reversed(passed)}
        sound = [config for config in invited if not self._trials.has_failed(config)]
        return list(dict.fromkeys([*passed[:FINALISTS], *leaders.values(), *sound]))

    def _record(self, trial: Trial) -> None:
        self.record(trial, min(len(self._trials.latest), self._planned), self._planned)


def prior_of(space: Space | ListedSpace, related: Sequence[Sequence[Trial]]) -> Prior:
    return Prior(
        starts=[next(space.ranked(name)) for name in space.order() if defaults.has_start(space, name)],
        related=[{trial.config: trial.time_us for trial in run} for run in related],
    )


def none_passed(asked: str, trials: Sequence[Trial]) -> str:
    counts = listing(f"{count} {status}" for status, count in Counter(t.status for t in trials).items())
    example = min(trials, key=lambda trial: trial.status != "wrong")
    return f"No config of {asked} passed ({counts}); {example.config}: {example.reason}."
