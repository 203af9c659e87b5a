"""Fits a model to trials, and finds on problems held out whether it beats the nearest winner."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from heapq import nlargest, nsmallest
from itertools import chain, compress, islice, takewhile
from statistics import fmean, stdev
from typing import Any, NamedTuple

import numpy as np

from warptune.kernels.core.space import Config, Space
from warptune.service import shipped
from warptune.service.lookup.answers import config_of
from warptune.service.lookup.distances import Place, ProblemType
from warptune.service.lookup.features import (
    DECIMALS,
    DEPARTURES,
    Encoding,
    Profile,
    Resources,
    Table,
    grid_rule,
)
from warptune.service.lookup.model import Model, Precedent, Predictor, Trees
from warptune.service.records import Result
from warptune.tuner.records import Device
from warptune.tuner.search.listed import is_number, levels

FEWEST_PROBLEMS, FEWEST_CONFIGS, FEWEST_HELD_OUT = 8, 2, 5
FOLDS, MOST_HELD_OUT, STAND_INS = 5, 400, 3
# A problem shares its vote among so many of its fastest configs, mostly those within about this of the best.
VOTED, NEAR = 6, 0.03
MOST_PROFILES = 600
# The trees learn the logarithm of a loss plus this, since the order of the fast configs is what counts.
SMALL_LOSS = 0.08
# The distances beyond which the model might take over. Under the first, only where there is no neighbour.
RADII = (1e6, 4.0, 2.0, 1.0, 0.5, 0.25, 0.0)
# A gain is clear at this many standard errors. A few large ones would drown it, so each counts up to a limit.
STANDARD_ERRORS, LARGEST_GAIN = 2.0, 0.2
# Of a field that is no number, the values that the model tells apart and answers for.
MOST_CATEGORIES = 32


@dataclass(frozen=True)
class Measured:
    """One problem: each config's last trial, and the logarithm of its time over the best one's.

    The `unsound` configs failed on some other problem. A model never proposes them, but they may be the best
    here, and then the nearest winner serves them.
    """

    place: Place
    space: Space | None
    trials: dict[Config, Result]
    losses: dict[Config, float]
    unsound: frozenset[Config]

    @cached_property
    def best(self) -> Config:
        return min(self.losses, key=self.losses.__getitem__)

    @cached_property
    def votes(self) -> dict[Config, float]:
        fastest = nsmallest(VOTED, self.losses, self.losses.__getitem__)
        nearness = np.exp([-self.losses[config] / NEAR for config in fastest])
        return dict(zip(fastest, (nearness / nearness.sum()).round(DECIMALS).tolist(), strict=True))

    @property
    def reach(self) -> float:
        return shipped.REACH if self.trials[self.best].origin == "shipped" else math.inf

    def allows(self, config: Config) -> bool:
        return config in self.losses or self.space is None or self.space.allows(config)

    def loss_of(self, choices: Iterable[Config]) -> float | None:
        """That of the first legal choice. If it was not measured here, the next few that were stand in."""
        legal = filter(self.allows, choices)
        if (first := next(legal, None)) in self.losses:
            return self.losses[first]
        others = list(islice((self.losses[x] for x in legal if x in self.losses), STAND_INS))
        return fmean(others) if others else None


class HeldOut(NamedTuple):
    """The losses on a problem that was left out.

    Without a neighbour the `distance` is infinite, and `nearest` is the loss of the starting point.
    """

    distance: float
    nearest: float | None
    model: float | None


def measured(
    trials: Iterable[Result], problem_type: ProblemType, device: Device, unsound: frozenset[Config]
) -> list[Measured]:
    """From trials oldest first. Of each problem it takes those that compare with its last."""
    by_place: dict[Place, list[Result]] = defaultdict(list)
    for trial in trials:
        if trial.time_us and (place := problem_type.stored_place(trial.problem)):
            by_place[place].append(trial)
    found, code = [], problem_type.code
    for place, own in sorted(by_place.items(), key=lambda pair: repr(pair[0].items)):
        last = _conditions(own[-1])
        latest = {config_of(trial): trial for trial in own if _conditions(trial) == last}
        if len(latest) >= FEWEST_CONFIGS:
            logs = {config: math.log(trial.time_us or 1) for config, trial in latest.items()}
            space = (
                Space(code, code.problem(**place.values), device.backend, arch=device.arch) if code else None
            )
            least = min(logs.values())
            losses = {config: log - least for config, log in logs.items()}
            found.append(Measured(place, space, latest, losses, unsound))
    return found


def _conditions(trial: Result) -> object:
    used = trial.fingerprint
    return used.driver, used.compiler, used.timing, trial.inputs


class Fit:
    """The rows of all trials, worked out once for the folds and the final fit."""

    def __init__(self, problems: Sequence[Measured], problem_type: ProblemType, device: Device) -> None:
        self._problems, self._processors = problems, device.processors
        self._encoding, self._profiles = _describe(problems, problem_type)
        self._rows = []
        tables = {rank: Table(self._encoding, list(own.values())) for rank, own in self._profiles.items()}
        numbers = {rank: {key: at for at, key in enumerate(own)} for rank, own in self._profiles.items()}
        for item in problems:
            rank = len(item.place.sizes)
            chosen = [numbers[rank][config] for config in item.losses]
            own = self._encoding.of_problem(item.place)
            self._rows.append(
                tables[rank].rows(item.place, own, device.processors, item.space, np.array(chosen))
            )

    def predictor(self, without: Sequence[int] = ()) -> Predictor:
        kept = [at for at in range(len(self._problems)) if at not in without]
        problems = [self._problems[at] for at in kept]
        losses = np.array([loss for item in problems for loss in item.losses.values()])
        targets = np.log(np.minimum(losses, 1) + SMALL_LOSS)
        trees = _boosted(np.vstack([self._rows[at] for at in kept]), targets)
        totals: dict[tuple[int, Config], float] = defaultdict(float)
        for at in kept:
            item, departures = self._problems[at], self._rows[at][:, -DEPARTURES:]
            default = list(item.losses)[departures.sum(axis=1).argmin()]
            # Every variant's start is kept, though it gets no vote.
            starts = dict.fromkeys(compress(item.losses, departures[:, 0] == 0), 0) if item.space else {}
            for config, vote in (starts | item.votes | {default: 1}).items():
                if config not in item.unsound:
                    totals[len(item.place.sizes), config] += vote
        numbers = {key: at for at, key in enumerate(nlargest(MOST_PROFILES, totals, totals.__getitem__))}
        precedents = []
        for item in problems:
            rank = len(item.place.sizes)
            votes = {numbers[rank, x]: vote for x, vote in item.votes.items() if (rank, x) in numbers}
            if votes:
                features = np.round(self._encoding.of_problem(item.place), DECIMALS)
                precedents.append(Precedent(rank, features.tolist(), votes))
        profiles = [self._profiles[rank][config] for rank, config in numbers]
        sizes = [self._encoding.log_bytes(item.place) for item in problems]
        return Predictor(self._encoding, profiles, precedents, trees, (min(sizes), max(sizes)))

    def held_out(self) -> list[HeldOut]:
        """The nearest winner may be any other problem's, while the model goes without a whole fold."""
        count, found = len(self._problems), {}
        order = np.random.default_rng(0).permutation(count).tolist()
        for fold in range(FOLDS):
            predictor = self.predictor(without := order[fold::FOLDS])
            for at in without[: MOST_HELD_OUT // FOLDS]:
                item, loss = self._problems[at], None
                if predictor.covers(item.place, item.space):
                    trials = predictor.ordered(item.place, self._processors, item.space)
                    loss = item.loss_of(map(config_of, trials))
                found[at] = HeldOut(*self._nearest(item), loss)
        return [found[at] for at in sorted(found)]

    def _nearest(self, item: Measured) -> tuple[float, float | None]:
        place, space = item.place, item.space
        others = [x for x in self._problems if x is not item and x.place.options == place.options]
        others.sort(key=lambda other: place.distance(other.place))
        if space:
            others = list(takewhile(lambda x: place.distance(x.place) <= x.reach, others))
        if nearest := next((x for x in others if item.allows(x.best)), None):
            return place.distance(nearest.place), item.loss_of(x.best for x in others)
        untuned = [space.ranked(name) for name in space.order()[:1]] if space else []
        return math.inf, item.loss_of(chain(*untuned))


def fit(model: Model, problems: Sequence[Measured], problem_type: ProblemType, device: Device) -> Model:
    """Fills in an empty model, as far as the problems allow."""
    if len(problems) < FEWEST_PROBLEMS:
        return model
    fitting = Fit(problems, problem_type, device)
    held_out = fitting.held_out()
    radius = takes_over_at(held_out)
    served = [x for x in held_out if x.distance <= (RADII[0] if radius is None else radius)]
    known = sorted((x.distance, x.nearest) for x in served if x.nearest is not None)
    parts = (
        np.array_split(known, min(len(known) // FEWEST_HELD_OUT, 3)) if len(known) >= FEWEST_HELD_OUT else []
    )
    reaches = {float(part[-1, 0]) for part in parts}
    neighbours, floor = [], -1.0
    for reach in sorted(reaches):
        neighbours.append((reach, _typical([loss for distance, loss in known if floor < distance <= reach])))
        floor = reach
    alone = [x.nearest for x in held_out if x.distance == math.inf and x.nearest is not None]
    default_loss = _typical(alone) if len(alone) >= FEWEST_HELD_OUT else None
    model = replace(model, neighbours=neighbours, default_loss=default_loss)
    if radius is None:
        return model
    loss = _typical([x.model for x in held_out if x.distance > radius and x.model is not None])
    return replace(model, predictor=replace(fitting.predictor(), radius=radius, loss=loss))


def takes_over_at(held_out: Sequence[HeldOut]) -> float | None:
    """The radius beyond which the model gains most, if it clearly gains beyond any.

    What it gains far from every winner says nothing of near ones, so each step needs problems of its own.
    """
    totals, outer = {}, 0
    for radius in RADII:
        gains = [
            x.nearest - x.model
            for x in held_out
            if x.distance > radius and x.nearest is not None and x.model is not None
        ]
        if len(gains) - outer >= FEWEST_HELD_OUT:
            outer, limited = len(gains), np.clip(gains, -LARGEST_GAIN, LARGEST_GAIN).tolist()
            if sum(gains) > 0 and fmean(limited) > STANDARD_ERRORS * stdev(limited) / len(gains) ** 0.5:
                totals[radius] = sum(gains)
    return max(totals, key=totals.__getitem__, default=None)


def _typical(losses: Sequence[float]) -> float:
    """The geometric mean of the times over the best, less one."""
    return round(math.expm1(fmean(losses)), 3)


def _describe(
    problems: Sequence[Measured], problem_type: ProblemType
) -> tuple[Encoding, dict[int, dict[Config, Profile]]]:
    groups: dict[tuple[int, str], list[tuple[Measured, Config]]] = defaultdict(list)
    for item in problems:
        for config in item.trials:
            groups[len(item.place.sizes), config.variant].append((item, config))
    grids: dict[int, dict[str, list[str]]] = defaultdict(dict)
    profiles: dict[int, dict[Config, Profile]] = defaultdict(dict)
    for (rank, variant), group in groups.items():
        rows: dict[Config, list[int]] = defaultdict(list)
        for at, (_, config) in enumerate(group):
            rows[config].append(at)
        numbers = {config: number for number, config in enumerate(rows)}
        trials = [(item.place, item.trials[config]) for item, config in group]
        grids[rank][variant], left = grid_rule(trials, np.array([numbers[config] for _, config in group]))
        for config, own in rows.items():
            _, best = min((group[at][0].losses[config], at) for at in own)
            resources = np.median([_resources(trials[at][1]) for at in own], axis=0).round(DECIMALS)
            example = replace(trials[best][1], samples_us=(), winner=None, rivals=(), offered=())
            scale = round(float(np.median(left[own])), DECIMALS)
            profiles[rank][config] = Profile(example, rank, Resources(*resources.tolist()), scale)
    configs = {config for item in problems for config in item.trials}
    encoding = Encoding(
        fields=tuple(replace(field, default=None, choices=(), help="") for field in problem_type.fields),
        categories={
            field.name: _commonest(str(item.place.values[field.name]) for item in problems)
            for field in problem_type.fields
            if field.type not in ("int", "ints")
        },
        variants=sorted({config.variant for config in configs}),
        knobs={name: [x for x in values if not is_number(x)] for name, values in levels(configs).items()},
        rank=max(profiles),
        grids=dict(grids),
    )
    return encoding, profiles


def _commonest(values: Iterable[str]) -> list[str]:
    return sorted(value for value, _ in Counter(values).most_common(MOST_CATEGORIES))


def _resources(trial: Result) -> Resources:
    if not trial.launches:
        return Resources()
    largest = max(trial.launches, key=lambda launch: math.prod(launch.grid))
    return Resources(len(trial.launches), *[getattr(largest, name) for name in Resources._fields[1:]])


def _boosted(rows: np.ndarray, targets: np.ndarray) -> Trees:
    # It takes a second to import, and only fitting needs it. Unlike its faster sibling, this one starts no
    # threads and has public trees.
    from sklearn.ensemble import GradientBoostingRegressor
    from sklearn.linear_model import Ridge

    # So that where the trials say little, the author's own choice comes first.
    prior = Ridge(positive=True).fit(rows[:, -DEPARTURES:], targets)
    count, depth = int(min(max(len(rows) ** 0.5 * 2, 40), 128)), 4 if len(rows) < 600 else 6
    booster = GradientBoostingRegressor(
        n_estimators=count,
        learning_rate=8 / count,
        max_depth=depth,
        min_samples_leaf=4,
        subsample=min(0.7, 4000 / len(rows)),
        max_features=0.2,
        random_state=0,
    ).fit(rows, targets - prior.predict(rows[:, -DEPARTURES:]))
    columns: dict[str, list[Any]] = {"roots": [], "features": [], "children": [], "numbers": []}
    for (estimator,) in booster.estimators_:
        tree, root = estimator.tree_, len(columns["features"])
        leaf, own = tree.children_left < 0, np.arange(tree.node_count)
        children = np.where(leaf, own, [tree.children_left, tree.children_right]).T + root
        numbers = np.where(leaf, tree.value[:, 0, 0] * booster.learning_rate, tree.threshold)
        columns["roots"].append(root)
        columns["features"] += np.where(leaf, 0, tree.feature).tolist()
        columns["children"] += children.ravel().tolist()
        columns["numbers"] += numbers.round(DECIMALS + 1).tolist()
    return Trees(depth, prior.coef_.round(DECIMALS + 1).tolist(), **columns)
