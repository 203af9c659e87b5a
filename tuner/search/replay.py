"""Runs the real search over a recorded space. The record stands in for the compiler and the device."""

import time
from collections.abc import Iterable
from concurrent.futures import Future
from dataclasses import dataclass
from statistics import geometric_mean

from warptune.kernels.core.errors import InputError, quoted
from warptune.kernels.core.space import Config
from warptune.tuner.measure.engine import Compiler, Runner
from warptune.tuner.records import Failure, Trial
from warptune.tuner.search.listed import ListedSpace
from warptune.tuner.search.loop import Budget, Earlier, Search
from warptune.tuner.search.proposals import DEFAULT_SAMPLER, check_sampler

_NO_HISTORY = Earlier()


@dataclass(frozen=True)
class Replay:
    """`ratios` has each seed's winning time over the optimum; a seed that found no config that works
    counts the slowest. `cpu_ms_per_trial` is this process's time in the search loop, sampler included."""

    sampler: str
    configs: int
    trials: int
    seeds: int
    optimum_us: float
    ratio_to_optimum: float
    ratios: list[float]
    cpu_ms_per_trial: float


class _Player(Compiler, Runner):
    """Gives away a config's outcome only when it is measured. Even a failure to compile waits until then."""

    def __init__(self, recorded: dict[Config, Trial], width: int) -> None:
        self._recorded, self.width = recorded, width

    def submit(self, space: ListedSpace, config: Config) -> Future[Trial]:
        future: Future[Trial] = Future()
        future.set_result(Trial(config))
        return future

    def check(self, built: Trial) -> None:
        if (trial := self._recorded[built.config]).status != "ok":
            raise Failure(trial.status, trial.reason)

    def sample(self, config: Config, count: int) -> list[float]:
        return [self._recorded[config].time_us or 0.0] * count


def replay(
    recorded: Iterable[Trial],
    trials: int,
    seeds: int,
    sampler: str = DEFAULT_SAMPLER,
    width: int = 1,
    history: Earlier = _NO_HISTORY,
) -> Replay:
    """`width` configs are in flight at once, as with a compile pool of that size."""
    check_sampler(sampler)
    for name, count in (("trials", trials), ("seeds", seeds)):
        if count < 1:
            raise InputError(f"{name}={quoted(count)} must be a whole number, 1 or more.")
    outcomes = {trial.config: trial for trial in recorded}
    times = [trial.time_us for trial in outcomes.values() if trial.time_us]
    if not times:
        raise InputError(f"None of the {len(outcomes):,} recorded configs has a time, so none can win.")
    space, player, trials = ListedSpace(outcomes), _Player(outcomes, width), min(trials, len(outcomes))
    ratios, began = [], time.process_time()
    for seed in range(seeds):
        search = Search(space, player, player, lambda *_: None, Budget(trials), history, seed, sampler)
        winner = search.run().winner
        ratios.append(((winner.time_us if winner else None) or max(times)) / min(times))
    cpu_ms = round(1e3 * (time.process_time() - began) / (seeds * trials), 2)
    return Replay(sampler, len(outcomes), trials, seeds, min(times), geometric_mean(ratios), ratios, cpu_ms)
