"""Tunes a range of sizes: resumes from its results, stores winners that serve it, and measures their loss."""

import functools
import math
import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from statistics import geometric_mean

from warptune.kernels.core.declarations import Kernel
from warptune.kernels.core.errors import InputError, NoConfigError, quoted
from warptune.kernels.core.fields import Values, format_values, tupled
from warptune.kernels.core.hashing import digest
from warptune.kernels.core.ranges import RangedProblem, Sizes, is_inside, sizes_of
from warptune.kernels.core.space import Config, Space
from warptune.service import tuning
from warptune.service.lookup.answers import config_of
from warptune.service.lookup.ranges import RangeTable
from warptune.service.range_checks import checked_grid
from warptune.service.records import Candidate, HeldBack, Result, SizeRange, TunedRange
from warptune.service.results import ProblemResults, Results
from warptune.tuner.backends.devices import Attached
from warptune.tuner.records import Trial, now
from warptune.tuner.search import ranges
from warptune.tuner.search.divisors import divisors_of
from warptune.tuner.search.grid import Grid
from warptune.tuner.search.loop import Earlier, none_passed
from warptune.tuner.search.proposals import DEFAULT_SAMPLER, Sampler
from warptune.tuner.search.ranges import Raced, RangeSearch
from warptune.tuner.search.sizes import RangeTrials
from warptune.tuner.workers.session import Session

# So many are raced even when the seconds are spent.
FEWEST_HELD_BACK = 4


@dataclass(frozen=True)
class RangeOrder:
    """A request to tune a range, checked before any process starts. `order` is that of its largest problem.

    `space` raises for sizes that the kernel does not take, or has no config for.
    """

    problem: RangedProblem
    grid: Grid
    space: Callable[[Sizes], Space]
    order: tuning.Order
    configs: int

    @classmethod
    def of(
        cls,
        kernel: Kernel,
        problem: RangedProblem,
        local: Attached,
        trials: int | None = None,
        seconds: float | None = None,
        fresh: bool = False,
        sampler: Sampler = DEFAULT_SAMPLER,
        configs: int | None = None,
    ) -> "RangeOrder":
        if configs is not None and not (isinstance(configs, int) and configs >= 1):
            raise InputError(f"configs={quoted(configs)} must be a whole number, 1 or more.")
        if not isinstance(sampler, str):
            raise InputError("A range is searched at several sizes at once, so name its sampler, such as gp.")
        device = local.device

        @functools.cache
        def space(sizes: Sizes) -> Space:
            found = Space(kernel, kernel.parse(problem.at(sizes)), device.backend, arch=device.arch)
            found.order()
            return found

        divisors = divisors_of(problem.bounds, space)
        grid = checked_grid(kernel, problem.bounds, lambda sizes: space(sizes).problem, device, divisors)
        if trials is None and not seconds and sampler != "exhaustive":
            trials = ranges.DEFAULT_TRIALS
        largest = problem.at(max(grid.spread, key=math.prod))
        order = tuning.Order.of(kernel, largest, local, trials, seconds, fresh, sampler)
        return cls(problem, grid, space, order, configs or ranges.DEFAULT_CONFIGS)


def tune(
    source: Results, session: Session, order: RangeOrder, progress: tuning.Progress | None = None
) -> TunedRange:
    with tuning.sending(source):
        return _RangeTune(source, session, order, progress).run()


class _RangeTune:
    def __init__(
        self, source: Results, session: Session, order: RangeOrder, progress: tuning.Progress | None
    ) -> None:
        self._source, self._session, self._order, self._progress = source, session, order, progress
        self._kernel, self._began = order.order.space.kernel, time.monotonic()
        self._known = functools.cache(self._results_of)
        self._raced: set[Sizes] = set()
        self._resumed: set[Config] = set()
        # Each run gets new inputs and new proposals, yet a run from an empty store can be repeated.
        stored = sum(len(self._known(sizes).trials()) for own in order.grid.anchors for sizes in own)
        seed = int(digest([self._kernel.name, order.problem.typed, stored])[:7], 16)
        self._trials = RangeTrials(self._find, session.compiler, session.runner, self._record, seed)
        budget, width, sampler = order.order.budget, session.compiler.width, order.order.sampler
        self._search = RangeSearch(order.grid, self._trials, budget, width, order.configs, seed, sampler)

    def run(self) -> TunedRange:
        search, problem, sizes = self._search, self._order.problem, self._trials.sizes
        suspects = self._recall_faults()
        search.search()
        while True:
            raced = search.settle()
            for config in search.chosen:
                for at in suspects[config]:
                    self._trials.measure({at: [config]})
            held_back = self._assess(raced) if len(self._tried()) > 1 else []
            if not any(map(self._trials.is_faulty, search.chosen)):
                break
        loss = geometric_mean(1 + item.loss for item in held_back) - 1 if held_back else None
        winners, kept = self._store(raced, replace(self._range(), loss=loss))
        failed = [(at, x) for at in sizes for x in sizes[at].trials.latest.values() if x.status != "ok"]
        if not raced:
            asked = f"{self._kernel.name} {format_values(problem.typed)} at all its sizes"
            earlier = " Some were stored earlier; --fresh runs them again." if self._resumed else ""
            raise NoConfigError(none_passed(asked, [trial for _, trial in failed]) + earlier)
        firsts = {config_of(winner): winner.id for winner in reversed(winners)}.values()
        return TunedRange(
            kernel=self._kernel.name,
            problem=problem.typed,
            device=self._session.local.device.id,
            configs=[Candidate(x.variant, x.config, "exact", x.problem) for x in winners if x.id in firsts],
            winners=winners,
            kept=kept,
            unserved=[self._known(at).values for at in search.spread if at not in raced],
            held_back=held_back,
            loss=loss,
            failures=[self._result(at, trial) for at, trial in failed],
            trials=len(self._tried()),
            resumed=len(self._resumed),
            sizes=sum(bool(size.trials.latest) for size in sizes.values()),
            seconds=round(time.monotonic() - self._began, 1),
        )

    def _recall_faults(self) -> defaultdict[Config, list[Sizes]]:
        """Of all sizes in the range, visited or not. It returns those whose trials no longer count, as in a
        fresh tune. A config must pass there before it serves."""
        suspects = defaultdict(list)
        for fault in self._known(self._order.grid.spread[0]).faults():
            config = config_of(fault)
            sizes = None if self._trials.is_faulty(config) else self._sizes_of(fault.problem)
            if sizes and self._trials[sizes].may_run(config):
                suspects[config].append(sizes)
        return suspects

    def _sizes_of(self, values: Values) -> Sizes | None:
        """None for a problem that is not one of the range's."""
        problem = self._order.problem
        with suppress(InputError, LookupError, TypeError):  # it may have other axes, or lack a size
            sizes = problem.sizes(values)
            if is_inside(sizes, problem.bounds) and self._known(sizes).values == tupled(values):
                return sizes
        return None

    def _tried(self) -> set[Config]:
        return {config for size in self._trials.sizes.values() for config in size.trials.latest}

    def _results_of(self, sizes: Sizes) -> ProblemResults:
        return tuning.results_of(self._source, self._order.space(sizes), self._session.local)

    def _find(self, sizes: Sizes) -> tuple[Space, Earlier]:
        known, space = self._known(sizes), self._order.space(sizes)
        earlier = tuning.resumed(known, known.trials(), space, self._order.order.since, self._session)
        self._resumed.update(trial.config for trial in earlier.trials if space.allows(trial.config))
        is_anchor = any(sizes in own for own in self._order.grid.anchors)
        return space, tuning.steered(known, earlier) if is_anchor else earlier

    def _record(self, sizes: Sizes, trials: list[Trial]) -> None:
        results = [self._result(sizes, trial) for trial in trials]
        self._known(sizes).add(results, self._session.device)
        if any(trial.stage == "final" for trial in trials):
            self._raced.add(sizes)
        if self._progress is not None:
            steps = self._steps()
            for result in results:
                self._progress(result, *steps)

    def _steps(self) -> tuple[int, int]:
        """Done and planned: the configs to compile, and then the most sizes that may be raced."""
        grid, compiled, raced = self._order.grid, self._search.compiled(), len(self._raced)
        budget = self._order.order.budget.trials
        configs = compiled if raced or budget == math.inf else max(int(budget), compiled)
        return compiled + raced, configs + max(
            len(grid.spread) + ranges.MORE_SIZES + len(grid.held_back), raced
        )

    def _store(self, raced: dict[Sizes, Raced], size_range: SizeRange) -> tuple[list[Result], list[Result]]:
        """Sets the new winners. It returns those, and the standing ones that stay."""
        winners, kept = [], []
        for sizes, race in sorted(raced.items()):
            result = self._result(sizes, race.winner)
            if race.winner.config not in self._search.chosen:
                kept.append(result)
                continue
            winners.append(replace(result, winner="overall", serves=size_range))
            # Another variant's own winner is only set to take the place of one that was raced.
            held = {holder.variant for holder in self._trials[sizes].holders} - {result.variant}
            others = (self._result(sizes, trial) for name, trial in race.by_variant.items() if name in held)
            self._known(sizes).add(
                [winners[-1], *(replace(other, winner="variant") for other in others)], self._session.device
            )
        return winners, kept

    def _range(self) -> SizeRange:
        """Of the sizes as they are stored, since a kernel may derive some from the typed ones."""
        problem, fields, spread = self._order.problem, self._kernel.fields, self._order.grid.spread
        stored = [sizes_of(fields, self._known(sizes).values) for sizes in spread]
        typed = [
            sizes_of(fields, problem.at(sizes)) for sizes in (*spread, *zip(*problem.bounds, strict=True))
        ]
        bounds = []
        for name in stored[-1]:
            values = [row[name] for row in stored if name in row]
            if values == [row.get(name) for row in typed[:-2]]:
                values = [row[name] for row in typed]
            bounds.append((name, min(values), max(values)))
        divisors = dict(zip(problem.names, self._order.grid.divisors, strict=True))
        return SizeRange(tuple(bounds), now(), divisors=divisors)

    def _assess(self, raced: dict[Sizes, Raced]) -> list[HeldBack]:
        """With the table that look-ups will have."""
        won = {sizes: x.winner.config for sizes, x in raced.items() if x.winner.config in self._search.chosen}
        rows = [Candidate(x.variant, x.knobs, "nearest", self._known(at).values) for at, x in won.items()]
        table, found = RangeTable(self._kernel.fields, self._range(), rows), list[HeldBack]()
        held_back = self._order.grid.held_back
        for sizes in (*held_back[1::3], *held_back[::3], *held_back[2::3]):  # any part spans the range
            if len(found) >= FEWEST_HELD_BACK and self._search.is_late(1):
                break
            values = self._known(sizes).values
            offered = [Config.of(row.variant, row.config) for row in table.nearest(values)]
            if pair := self._search.assess(sizes, offered):
                served, fastest = (self._result(sizes, trial) for trial in pair)
                loss = max((served.time_us or 0) / (fastest.time_us or 1) - 1, 0)
                found.append(HeldBack(values, served, fastest, loss))
        return found

    def _result(self, sizes: Sizes, trial: Trial) -> Result:
        return tuning.result_in(self._known(sizes), self._session, self._order.space(sizes), trial)
