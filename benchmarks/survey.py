"""Measures generated problems for the shipped model: many configs on each, with few compilations."""

from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Iterable, Iterator
from concurrent.futures import Future, as_completed
from contextlib import suppress
from dataclasses import dataclass
from itertools import count, islice
from random import Random

from warptune.bench.cases import BenchCase
from warptune.bench.generated import FAMILIES, SIZES
from warptune.bench.training import BACKWARD
from warptune.kernels.core.errors import InputError
from warptune.kernels.core.fields import Values
from warptune.kernels.core.space import Config, Space
from warptune.service import tuning
from warptune.service.lookup.answers import config_of
from warptune.service.lookup.distances import ProblemType
from warptune.service.records import Result, Tuned
from warptune.service.results import Results
from warptune.tuner.backends.devices import Attached
from warptune.tuner.measure.engine import measure
from warptune.tuner.records import Trial
from warptune.tuner.workers.session import Session

# Each problem gets this many configs that did well on others, and a search of this many more.
KNOWN, SEARCHED = 24, 16
NEAR_BEST = 1.03
# A third of the problems are smaller than the generator's own, down to this power of two in bytes.
SMALLEST = 19


def orders(local: Attached, kernels: Collection[str] = ()) -> Iterator[tuning.Order]:
    """Without end, and the same in every run. No seed of `warptune bench --seed` gives these."""
    families = [
        *FAMILIES,
        *[(BACKWARD, 2, make) for name, _, make in FAMILIES if name == "linear_recurrence"],
    ]
    families = [family for family in families if not kernels or family[0] in kernels]
    low, high = SIZES[local.device.backend]
    for turn in count() if families else ():
        for kernel, share, make in families:
            for number in range(max(share // 2, 2)):
                draw = Random(f"survey {turn} {kernel} {number}")
                size = 2 ** draw.uniform(*draw.choice([(low, high), (low, high), (SMALLEST, low)]))
                # A layout may not exist at so small a size.
                with suppress(InputError, ZeroDivisionError):
                    yield tuning.Order.of(
                        kernel, BenchCase("", kernel, make(draw, round(size))[1]).fields, local
                    )


def key_of(kernel: str, values: Values) -> Hashable:
    return kernel, tuple(values.items())


@dataclass(frozen=True)
class Started:
    """A problem whose known configs are compiling."""

    space: Space
    builds: list[Future[Trial]]


class Survey:
    """`trials` has each problem's, by `key_of`. Those it starts from say which configs are worth timing."""

    def __init__(self, results: Results, session: Session, trials: Iterable[Result]) -> None:
        self._results, self._session = results, session
        self.trials: dict[Hashable, list[Result]] = defaultdict(list)
        for trial in trials:
            self.trials[key_of(trial.kernel, trial.problem)].append(trial)

    def start(self, space: Space) -> Started:
        configs = islice(filter(space.allows, self._promising(space)), KNOWN)
        return Started(space, [self._session.compiler.submit(space, config) for config in configs])

    def finish(self, started: Started) -> Tuned:
        """An ordinary tune resumes from the known configs' trials, and ends in the usual race."""
        session, space = self._session, started.space
        known, best_us = tuning.results_of(self._results, space, session.local), None
        measured: list[Result] = []
        if started.builds:
            session.runner.prepare(space, 0)
        for build in as_completed(started.builds):
            trial = measure(session.runner, build.result(), best_us)
            best_us = min(filter(None, [best_us, trial.time_us]), default=None)
            against, deadline_s = space.kernel.checked_against, session.runner.deadline_s
            measured.append(known.result(trial, checked_against=against, timeout_s=deadline_s))
        known.add(measured, session.device)
        order = tuning.Order.of(
            space.kernel, space.problem, session.local, max(len(measured), KNOWN) + SEARCHED
        )
        tuned = tuning.tune(self._results, session, order)
        latest = {config_of(trial): trial for trial in known.trials()}
        self.trials[key_of(space.kernel.name, known.values)] = list(latest.values())
        return tuned

    def _promising(self, space: Space) -> list[Config]:
        """Near the best most often, above all on near problems with the same options, whose builds serve."""
        kernel = space.kernel
        problem_type = ProblemType(kernel.name, kernel.fields, kernel)
        place, votes = problem_type.place_of(space.problem), Counter[Config]()
        for own in self.trials.values():
            times = {config_of(x): x.time_us for x in own if x.kernel == kernel.name and x.time_us}
            other = problem_type.stored_place(own[0].problem) if times else None
            if other is None or len(other.sizes) != len(place.sizes):
                continue
            weight = (4 if other.options == place.options else 1) / (1 + place.distance(other))
            limit = NEAR_BEST * min(times.values())
            near = sorted((config for config in times if times[config] <= limit), key=times.__getitem__)
            votes.update({config: weight / rank for rank, config in enumerate(near, 1)})
        return [config for config, _ in votes.most_common()]
