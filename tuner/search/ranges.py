"""The search for a few configs that serve a range of sizes.

Compiling costs far more than timing, and sizes share compiled code. So configs are searched for at a few
sizes, the good ones are timed at many, and the few that are chosen race wherever the winner may change.
"""

import math
import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, chain, islice, repeat
from statistics import median

from warptune.kernels.core.ranges import Sizes
from warptune.kernels.core.space import Config
from warptune.tuner.records import Trial
from warptune.tuner.search import defaults
from warptune.tuner.search.covering import cover
from warptune.tuner.search.grid import Grid, aligned, neighbours
from warptune.tuner.search.loop import Budget, prior_of
from warptune.tuner.search.proposals import DEFAULT_SAMPLER, Proposer, Sampler
from warptune.tuner.search.sizes import RangeTrials
from warptune.tuner.search.trials import CONTENDER_RATIO, MIN_ROUNDS, Final

# A config, and which sizes are aligned. Each is compiled once.
Code = tuple[tuple[bool, ...], Config]

DEFAULT_CONFIGS, DEFAULT_TRIALS = 8, 240
# The anchors' shares of the trials, for unaligned and for aligned sizes. The rest is for the sizes between.
SHARES = (1 / 2, 1 / 4)
# No anchor gets more trials than this share of the whole, however few configs there are to compile.
ANCHOR_SHARE = 1 / 4
# How many of a size's fastest configs are tried at its neighbours, and how many race at one size.
PASSED_ON, FINALISTS = 4, 4
ROUNDS, CHOICES = 5, 4
# Each size's fastest config is tried at those within this gap of it, and that so many times over.
REACH, SPREADS = 8.0, 3
# Sizes that are added where the winner changes: at the most, and at a time.
MORE_SIZES, MORE_AT_ONCE = 64, 8
# The shares of the seconds at which the search ends, the spread does, and no more sizes are added.
SEARCH_UNTIL, SPREAD_UNTIL, MORE_UNTIL = 0.4, 0.6, 0.85
# In logarithms of times: a config that may yet win nearby, one that may be chosen, and what noise explains.
_CONTENDER, _CANDIDATE, _NOISE = math.log(CONTENDER_RATIO), 0.05, 0.02
# In the choice of the few, a size counts by this power of its time: a percent of a slow call is worth more.
_WEIGHT = 1 / 3
# A size is added where the doublings between two others, times the loss that a wrong side means, exceed this.
_WORTH_A_SIZE = 0.002


@dataclass(frozen=True)
class Raced:
    """One size's race. Its winner is none of the chosen configs if a standing winner has stayed."""

    winner: Trial
    by_variant: dict[str, Trial]
    losses: dict[Config, float]


@dataclass
class RangeSearch:
    """`budget.trials` counts each config once at unaligned sizes and once at aligned ones, as Triton compiles
    it. `width` configs compile at once."""

    grid: Grid
    trials: RangeTrials
    budget: Budget
    width: int
    most_configs: int = DEFAULT_CONFIGS
    seed: int = 0
    sampler: Sampler = DEFAULT_SAMPLER

    def __post_init__(self) -> None:
        self.chosen: list[Config] = []
        self.spread: list[Sizes] = []
        self._began = time.monotonic()

    def compiled(self) -> int:
        return len(self._builds())

    def search(self) -> None:
        """Finds the configs to choose from, and times them at as much of the grid as the seconds allow."""
        if self.budget.seconds < math.inf:  # starting the workers could take the search's whole share
            first = next(chain(*self.grid.anchors, self.grid.spread))
            self.trials.measure({first: [self._start(first)]})
            self._began = time.monotonic()
        searched = list[Sizes]()
        shares = [share * bool(own) for share, own in zip(SHARES, self.grid.anchors, strict=True)]
        for anchors, share, so_far in zip(self.grid.anchors, shares, accumulate(shares), strict=True):
            if anchors:
                budget = self.budget.trials * sum(SHARES) * share / sum(shares)
                self._explore(anchors, searched, budget, SEARCH_UNTIL * so_far / sum(shares))
                searched += anchors
        batch, left = searched, self.grid.coarse_first(searched)
        at_once = len(left) if self.budget.seconds == math.inf else MORE_AT_ONCE
        while batch or (left and not self.spread):
            self.trials.measure({x: [self._start(x), *self._passed_on(x, searched)] for x in sorted(batch)})
            self.spread = sorted({*self.spread, *batch})
            if self.spread and self.is_late(SPREAD_UNTIL):
                break
            batch, left = left[:at_once], left[at_once:]
        for _ in range(SPREADS) if self.budget.seconds == math.inf else repeat(None):
            if self.is_late(SPREAD_UNTIL) or not self.trials.measure(
                {x: [*self._winners_around(x), *steps] for x, steps in self._steps().items()}
            ):
                break

    def settle(self) -> dict[Sizes, Raced]:
        """Chooses, and races the chosen. If one of them proves faulty, it starts again without that."""
        while True:
            self._choose()
            raced: dict[Sizes, Raced] = {}
            self._race(self.spread, raced)
            limit, tried = len(raced) + MORE_SIZES, {*raced}
            while (
                len(raced) < limit and not self.is_late(MORE_UNTIL) and (more := self._doubtful(raced, tried))
            ):
                tried.update(more)
                self._race(more, raced)
            if not any(map(self.trials.is_faulty, self.chosen)):
                return raced

    def assess(self, sizes: Sizes, offered: list[Config]) -> tuple[Trial, Trial] | None:
        """Races the first of the `offered` that works at a size against the fastest configs around it,
        chosen or not. It returns its trial and the fastest's, or None if none of them works."""
        offered = list(filter(self.trials[sizes].may_run, offered))
        if not offered:
            return None
        rivals = [*self._passed_on(sizes, self.spread, 2 * PASSED_ON), *self._winners_around(sizes)]
        self.trials.measure({sizes: [*offered, *rivals]})
        with self.trials.turn(sizes) as trials:

            def entrants() -> list[Config]:
                served = [config for config in offered if not trials.has_failed(config)][:1]
                return served and list(dict.fromkeys([*served, *self._fastest(sizes, FINALISTS)]))

            final = trials.race(entrants, self.seed)
        fastest, _ = final.winners([])
        return (next(final.trials[x] for x in offered if x in final.trials), fastest) if fastest else None

    def _explore(self, anchors: list[Sizes], searched: list[Sizes], budget: float, until: float) -> None:
        """Each anchor has a sampler, which is also told how its neighbours' good configs do there."""
        trials, most = self.trials, max(self.budget.trials * ANCHOR_SHARE, 1)
        known = {config for sizes in anchors for config in trials[sizes].trials.latest}
        if len(known) >= budget:
            return
        proposers = {sizes: self._proposer(sizes, searched, most) for sizes in anchors}
        told: dict[Sizes, set[Config]] = {sizes: set() for sizes in anchors}

        def propose() -> dict[Sizes, list[Config]]:
            plan: dict[Sizes, list[Config]] = {sizes: [] for sizes in anchors}
            for sizes, proposer in proposers.items():
                size = trials[sizes].trials
                for config in [x for x in size.latest if x not in told[sizes]]:
                    trial = size.latest[config]
                    proposer.tell(config, size.score(trial) if trial.status == "ok" else None)
                    told[sizes].add(config)
            for sizes in anchors * math.ceil(min(self.width, budget / 4) / len(anchors)):
                is_open = len(known) < budget and len(told[sizes]) + len(plan[sizes]) < most
                if is_open and (proposal := self._next(proposers[sizes])):
                    plan[sizes].append(proposal)
                    known.add(proposal)
            trials.start(trials.unmeasured(plan))
            return plan

        plan = propose()
        while any(plan.values()) and not (self.is_late(until) and any(trials[x].losses() for x in anchors)):
            coming = propose()  # it compiles while this round is timed
            trials.measure({x: [*plan[x], *self._contenders(x, anchors)] for x in anchors})
            plan = coming if any(coming.values()) else propose()
        trials.measure({sizes: self._contenders(sizes, anchors) for sizes in anchors})

    def _next(self, proposer: Proposer) -> Config | None:
        return next((x for x in iter(proposer.propose, None) if not self.trials.is_faulty(x)), None)

    def _proposer(self, sizes: Sizes, searched: list[Sizes], budget: float) -> Proposer:
        size, near = self.trials[sizes], neighbours(sizes, searched, alike=False)
        space, earlier = size.space, size.earlier
        related = [*(list(self.trials[other].trials.latest.values()) for other in near), *earlier.related]
        configs = [config for name in space.order() for config in space.ranked(name)]
        prior = prior_of(space, related)
        sampler = "exhaustive" if len(configs) <= budget < math.inf else self.sampler
        proposer = Proposer(configs, sampler, budget=budget, prior=prior, seed=self.seed + sum(sizes))
        starts = [next(space.ranked(name)) for name in space.order()]
        proposer.seed([*size.holders, *starts, *self._passed_on(sizes, searched, 3), *earlier.hints[:1]])
        return proposer

    def _contenders(self, sizes: Sizes, anchors: list[Sizes]) -> list[Config]:
        return [x for other in neighbours(sizes, anchors) for x in self._fastest(other, 2 * PASSED_ON, sizes)]

    def _passed_on(self, sizes: Sizes, others: list[Sizes], count: int = PASSED_ON) -> list[Config]:
        near = self.grid.guides(sizes, others)
        return [config for other in near for config in self._fastest(other, count, sizes)]

    def _fastest(self, sizes: Sizes, count: int, legal_at: Sizes | None = None) -> list[Config]:
        may_run = self.trials[legal_at or sizes].may_run
        legal = list(islice(((x, loss) for x, loss in self._losses(sizes).items() if may_run(x)), count))
        return [config for config, loss in legal if loss < legal[0][1] + _CONTENDER]

    def _losses(self, sizes: Sizes) -> dict[Config, float]:
        """Of those that may be chosen."""
        losses = {x: loss for x, loss in self.trials[sizes].losses().items() if not self.trials.is_faulty(x)}
        least = min(losses.values(), default=0.0)
        return {config: loss - least for config, loss in losses.items()}

    def _start(self, sizes: Sizes) -> Config:
        space = self.trials[sizes].space
        return next(space.ranked(space.order()[0]))

    def _winners_around(self, sizes: Sizes) -> list[Config]:
        """A config's place among the others jumps from size to size, as its last wave of blocks fills."""
        near = (other for other in self.spread if self.grid.gap(sizes, other) <= REACH)
        return [config for other in near for config in self._fastest(other, 1)]

    def _steps(self) -> dict[Sizes, list[Config]]:
        """The configs beside each size's fastest, since what wins between two anchors may lose at both.

        Of those that would have to compile, the budget goes to the ones that are most wanted.
        """
        trials, built = self.trials, self._builds()
        plan = trials.unmeasured(
            {x: [y for best in self._fastest(x, 1) for y in trials[x].space.steps(best)] for x in self.spread}
        )
        wanted = defaultdict[Code, float](float)
        for sizes, configs in plan.items():
            for config in configs:
                wanted[aligned(sizes), config] += self._weight(sizes)
        new = sorted((key for key in wanted if key not in built), key=wanted.__getitem__, reverse=True)
        at_once = len(new) if self.budget.seconds == math.inf else self.width
        built.update(new[: int(min(max(self.budget.trials - len(built), 0), at_once))])
        return {x: [config for config in plan[x] if (aligned(x), config) in built] for x in plan}

    def _weight(self, sizes: Sizes) -> float:
        leader = self.trials[sizes].trials.leader
        return float(((leader and leader.time_us) or 1) ** _WEIGHT)

    def _cover(self, estimates: dict[Sizes, dict[Config, float]], standing: set[Config]) -> list[Config]:
        return cover(
            list(estimates.values()), list(map(self._weight, estimates)), self.most_configs, standing
        )

    def _choose(self) -> None:
        """What is not measured is estimated from the nearest size, and measured if a choice rests on it."""
        spread, trials = self.spread, self.trials
        for sizes in spread:
            self._rescue(sizes)
        standing = {holder for sizes in spread for holder in trials[sizes].holders[:1]}
        trials.measure({sizes: trials[sizes].holders[:1] for sizes in spread})
        for _ in range(CHOICES):
            estimates = self._estimates()
            likely = self._cover(estimates, standing)
            plan = {}
            for sizes, losses in estimates.items():
                best = min((losses[x] for x in likely if x in losses), default=0.0)
                plan[sizes] = [x for x in likely if losses.get(x, math.inf) < best + _CONTENDER / 2]
            if not trials.measure(plan):
                break
        self.chosen = self._cover(self._estimates(), standing)

    def _estimates(self) -> dict[Sizes, dict[Config, float]]:
        measured = {sizes: self._losses(sizes) for sizes in self.spread}
        candidates = dict.fromkeys(x for row in measured.values() for x in row if row[x] < _CANDIDATE)
        estimates: dict[Sizes, dict[Config, float]] = {sizes: {} for sizes in measured}
        for sizes, row in estimates.items():
            nearest_first = sorted(measured, key=lambda other: self.grid.gap(sizes, other))
            for config in filter(self.trials[sizes].may_run, candidates):
                other = next(other for other in nearest_first if config in measured[other])
                row[config] = measured[other][config] + _NOISE * math.log2(self.grid.gap(sizes, other))
        return estimates

    def _rescue(self, sizes: Sizes) -> None:
        """Where nothing has passed, it tries what is fastest nearby, and then the kernel's own picks."""
        space = self.trials[sizes].space
        picks = (defaults.shortlist(space, name) for name in space.order())
        others = (list(islice(space.ranked(name), defaults.FURTHER)) for name in space.order())
        for configs in chain([self._passed_on(sizes, self.spread)], picks, others):
            if self._losses(sizes):
                return
            self.trials.measure({sizes: configs})

    def _plausible(self, sizes: Sizes, raced: dict[Sizes, Raced]) -> list[Config]:
        """The chosen configs that may run there, in the order of their losses there or nearby."""
        rows = [self._losses(sizes), *(raced[other].losses for other in self.grid.neighbours(sizes, raced))]
        rows += map(self._losses, self.grid.neighbours(sizes, self.spread))
        losses = {
            config: rows[0].get(config, min(row.get(config, math.inf) for row in rows))
            for config in filter(self.trials[sizes].may_run, self.chosen)
        }
        best = min(losses.values(), default=0.0)
        return [x for x in sorted(losses, key=losses.__getitem__) if losses[x] <= best + _CONTENDER]

    def _race(self, places: Sequence[Sizes], raced: dict[Sizes, Raced]) -> None:
        for sizes in places:
            if not self._plausible(sizes, raced):
                self._rescue(sizes)
                self.chosen += self._fastest(sizes, 1)
        plan = {sizes: self._plausible(sizes, raced)[:FINALISTS] for sizes in places}
        for sizes in self.trials.turns(self.trials.unmeasured(plan)):
            final, holders = self._final(sizes, raced), self.trials[sizes].holders
            winner, by_variant = final.winners(holders)
            if winner is not None:
                raced[sizes] = Raced(winner, by_variant, _relative(final, self.chosen))

    def _final(self, sizes: Sizes, raced: dict[Sizes, Raced]) -> Final:
        size = self.trials[sizes]

        def entrants() -> list[Config]:
            ours = self._plausible(sizes, raced)[:FINALISTS]
            return list(dict.fromkeys([*ours, *filter(size.may_run, size.holders)])) if ours else []

        with self.trials.turn(sizes) as trials:
            return trials.race(entrants, self.seed, rounds=MIN_ROUNDS if size.holders else ROUNDS)

    def _doubtful(self, raced: dict[Sizes, Raced], tried: set[Sizes]) -> list[Sizes]:
        """New sizes between those that differ most in which config is fast, and beside any that a standing
        winner keeps for itself."""
        worth: dict[Sizes | None, float] = {}
        for sizes, race in raced.items():
            if race.winner.config not in self.chosen:
                worth[self.grid.beside(sizes)] = math.inf
            for other in self.grid.neighbours(sizes, raced):
                stake = math.log2(self.grid.gap(sizes, other)) * _stake(race.losses, raced[other].losses)
                if stake > _WORTH_A_SIZE:
                    worth |= dict.fromkeys(self.grid.between(*sorted([sizes, other])), stake)
        ranked = sorted(worth, key=worth.__getitem__, reverse=True)
        return sorted([sizes for sizes in ranked if sizes and sizes not in tried][:MORE_AT_ONCE])

    def _builds(self) -> set[Code]:
        searched = chain(*self.grid.anchors, self.spread)
        return {(aligned(sizes), config) for sizes in searched for config in self.trials[sizes].trials.latest}

    def is_late(self, share: float) -> bool:
        return time.monotonic() - self._began > share * self.budget.seconds


def _relative(final: Final, chosen: list[Config]) -> dict[Config, float]:
    times = {config: median(rounds) for config, rounds in final.rounds.items() if config in chosen}
    return {config: math.log(time_us / min(times.values())) for config, time_us in times.items()}


def _stake(first: dict[Config, float], second: dict[Config, float]) -> float:
    """How much a config may gain between two sizes: by as much as its loss differs, less the smaller loss."""
    pairs = ((first.get(x, _CONTENDER), second.get(x, _CONTENDER)) for x in {*first, *second})
    return min(max(abs(one - other) - min(one, other) for one, other in pairs), _CONTENDER) - _NOISE
