"""The trials of a range at each of its sizes, and the turns that those take on the one runner."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from contextlib import contextmanager

from warptune.kernels.core.errors import WarptuneError
from warptune.kernels.core.fields import format_values
from warptune.kernels.core.ranges import Sizes
from warptune.kernels.core.space import Config, Space
from warptune.tuner.measure.engine import Compiler, Runner
from warptune.tuner.records import FAULTS, Trial
from warptune.tuner.search.grid import aligned
from warptune.tuner.search.loop import Earlier
from warptune.tuner.search.trials import Effort, ProblemTrials

Plan = Mapping[Sizes, Sequence[Config]]

# A config is judged by its trials at many sizes, so each needs few samples.
EFFORT = Effort(trial=5, contender=3, race=1)
# While one size is timed, the builds for this many more are made.
AHEAD = 3


class Size:
    """One problem of the range. `unstored` has the trials of its turn so far."""

    def __init__(self, space: Space, earlier: Earlier, compiler: Compiler, runner: Runner) -> None:
        self.space, self.earlier, self.unstored = space, earlier, list[Trial]()
        self.holders = [config for config in earlier.holders if space.allows(config)]
        self.trials = ProblemTrials(space, compiler, runner, self.unstored.append, earlier.trials, EFFORT)

    def may_run(self, config: Config) -> bool:
        return self.space.allows(config) and not self.trials.has_failed(config)

    def losses(self) -> dict[Config, float]:
        """The logarithm of each config's time over the fastest's, fastest first."""
        scores = {trial.config: self.trials.score(trial) for trial in self.trials.passed()}
        fastest = min(scores.values(), default=1.0)
        return {config: math.log(score / fastest) for config, score in scores.items()}


class RangeTrials:
    """`find` gives a size's space and what is stored of it, and `record` gets the trials of each turn."""

    def __init__(
        self,
        find: Callable[[Sizes], tuple[Space, Earlier]],
        compiler: Compiler,
        runner: Runner,
        record: Callable[[Sizes, list[Trial]], None],
        seed: int,
    ) -> None:
        self._find, self._compiler, self._runner = find, compiler, runner
        self._record, self._seed = record, seed
        self.sizes: dict[Sizes, Size] = {}
        self._first_builds: dict[tuple[object, Config], Future[Trial]] = {}
        self._faulty: set[Config] = set()

    def __getitem__(self, sizes: Sizes) -> Size:
        if sizes not in self.sizes:
            self.sizes[sizes] = size = Size(*self._find(sizes), self._compiler, self._runner)
            self._note(list(size.trials.latest.values()))
        return self.sizes[sizes]

    def is_faulty(self, config: Config) -> bool:
        """One that is wrong or crashes at any size cannot be trusted at those that are not measured."""
        return config in self._faulty

    def start(self, plan: Plan) -> None:
        """Compiles each config once for each kind of size. Its builds at other sizes then find the code."""
        for sizes, configs in plan.items():
            for config in configs:
                if (key := _code(sizes, config)) not in self._first_builds:
                    self._first_builds[key] = self[sizes].trials.submit(config)

    def turns(self, plan: Plan) -> Iterator[Sizes]:
        """Each size, once the builds of its configs are under way."""
        self.start(plan)
        order = list(plan)
        for number, sizes in enumerate(order):
            for soon in order[number : number + 1 + AHEAD]:
                for config in plan[soon]:
                    if self._first_builds[_code(soon, config)].done():
                        self[soon].trials.submit(config)
            self._compiler.finish()
            for config in plan[sizes]:
                self._first_builds[_code(sizes, config)].result()
                self[sizes].trials.submit(config)
            yield sizes

    @contextmanager
    def turn(self, sizes: Sizes) -> Iterator[ProblemTrials]:
        """On new inputs. Its trials are recorded even if it is interrupted."""
        size, self._seed = self[sizes], self._seed + 1
        try:
            self._runner.prepare(size.space, self._seed)
        except WarptuneError as error:
            error.args = (f"At {format_values(size.space.kernel.values(size.space.problem))}: {error}",)
            raise
        try:
            yield size.trials
        finally:
            landed, size.unstored[:] = list(size.unstored), []
            self._note(landed)
            self._record(sizes, landed)

    def unmeasured(self, plan: Plan) -> dict[Sizes, list[Config]]:
        def is_new(size: Size, config: Config) -> bool:
            return config not in size.trials.latest and size.space.allows(config)

        return {
            sizes: [x for x in dict.fromkeys(configs) if is_new(self[sizes], x) and not self.is_faulty(x)]
            for sizes, configs in plan.items()
        }

    def measure(self, plan: Plan) -> bool:
        """Checks and times those that are legal and have no trial. It says whether there were any."""
        plan = {sizes: configs for sizes, configs in self.unmeasured(plan).items() if configs}
        for sizes in self.turns(plan):
            with self.turn(sizes) as trials:
                for config in plan[sizes]:
                    trials.keep(trials.measure(trials.build(config)))
        return bool(plan)

    def _note(self, trials: list[Trial]) -> None:
        for trial in trials:
            if trial.status in FAULTS and not trial.out_of_memory:
                self._faulty.add(trial.config)


def _code(sizes: Sizes, config: Config) -> tuple[object, Config]:
    """What Triton specialises on."""
    return (aligned(sizes), tuple(size == 1 for size in sizes)), config
