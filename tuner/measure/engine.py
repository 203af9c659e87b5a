"""Verifies, samples and races configs, through a runner in this process or in a worker."""

import math
import random
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from typing import Any, TypeVar

from warptune.kernels.core.space import Config
from warptune.tuner.measure import statistics
from warptune.tuner.records import Failure, Trial

Key = TypeVar("Key")
Value = TypeVar("Value")


class Compiler:
    """Builds up to `width` configs at once. One that would hold up the timer never `overlaps` with it."""

    width = 1
    overlaps = True

    def submit(self, space: Any, config: Config) -> Future[Trial]:
        raise NotImplementedError

    def finish(self) -> None:
        """One that does not overlap builds all that was submitted, now."""

    def next_built(self, pending: Sequence[Future[Trial]], settled: Mapping[Config, Trial]) -> Future[Trial]:
        """One of them that is done. `settled` has the trials so far."""
        self.finish()
        wait(pending, return_when=FIRST_COMPLETED)
        return next(future for future in pending if future.done())


class Runner:
    """Runs one config at a time. `check` and `sample` raise `Failure`."""

    # False where a sample is a summary of many already, or where there is no timer.
    repeats = True
    max_samples = statistics.MAX_SAMPLES

    def prepare(self, space: Any, seed: int) -> None:
        """Later requests use new inputs, drawn from `seed`."""

    def check(self, built: Trial) -> None:
        raise NotImplementedError

    def sample(self, config: Config, count: int) -> list[float]:
        """At least one time, and `count` where they are cheap."""
        raise NotImplementedError

    def clocks_mhz(self) -> dict[str, int]:
        return {}

    def trusts(self, config: Config) -> bool:
        """Where configs are checked against each other, one that has passed may be in a minority."""
        return True

    def outvoted(self) -> Mapping[Config, str]:
        """Those that are not trusted in the end, each with how it differs."""
        return {}


def measure(runner: Runner, built: Trial, best_us: float | None = None, most: float = math.inf) -> Trial:
    """Checks a config, and times it until its median is stable, it is clearly behind `best_us`, or it has the
    `most` samples."""
    if built.status != "ok":
        return built
    try:
        runner.check(built)
        samples = runner.sample(built.config, 1)
        while (
            runner.repeats
            and len(samples) < min(runner.max_samples, most)
            and not statistics.timed_enough(samples, best_us)
        ):
            samples += runner.sample(built.config, 2)
    except Failure as failure:
        return failure.trial(built.config, built.launches)
    return Trial(built.config, "ok", "", tuple(samples), built.launches, runner.clocks_mhz())


def race(
    turn: Callable[[Key], Value],
    entrants: Sequence[Key],
    rounds: int,
    *,
    most: int = 0,
    seconds: float = 0.0,
    seed: int | None = None,
) -> dict[Key, list[Value]]:
    """Each entrant's result in every round. Every second round runs backwards, so drift favours none.

    Further rounds, up to `most`, start within `seconds`. With a `seed`, each pair of rounds has a new order.
    """
    results: dict[Key, list[Value]] = {entrant: [] for entrant in entrants}
    shuffler, order, deadline = random.Random(seed), list(entrants), time.monotonic() + seconds
    for number in range(max(rounds, most)):
        if number >= rounds and time.monotonic() > deadline:
            break
        if seed is not None and number % 2 == 0:
            order = shuffler.sample(order, len(order))
        for entrant in order:
            results[entrant].append(turn(entrant))
        order.reverse()
    return results
