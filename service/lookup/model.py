"""A fitted model as plain data, and its predictions. They need NumPy alone."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from pydantic import TypeAdapter
from pydantic_core import from_json

from warptune.kernels.core.fields import tupled
from warptune.kernels.core.hashing import digest, source_hash
from warptune.kernels.core.space import Config, Space
from warptune.service.lookup.distances import Place, ProblemType
from warptune.service.lookup.features import Encoding, Profile, Table
from warptune.service.records import KernelDescription, Result
from warptune.tuner.records import Device

# A change to the features needs a new number here, which makes older models stale.
FORMAT = 3
# In doublings: how far beyond the bytes of its problems a model is believed.
MARGIN = 1.0
# How many configs are ordered for a problem, beside the variants' starts. The trees can only guess at one
# that never ran on a like problem, and of many such guesses the most hopeful would win.
SHORTLIST = 32


@dataclass(frozen=True)
class Trees:
    """Regression trees whose leaves add up. A node has two `children`, and a leaf is both of its own.

    They correct a weighted sum of the last features, with the `weights`.
    """

    depth: int
    weights: list[float]
    roots: list[int]
    features: list[int]
    children: list[int]
    # A leaf's value, or the threshold above which a feature leads to the second child.
    numbers: list[float]

    def predict(self, rows: np.ndarray) -> np.ndarray:
        features, thresholds, firsts, values = self._by_level
        flat, starts = rows.ravel(), np.arange(0, rows.size, rows.shape[1])
        nodes = np.arange(len(self.roots))[:, None]
        for _ in range(self.depth):
            # No index is out of range, and "wrap" is the mode that spends least on making sure.
            asked = flat.take(features.take(nodes, mode="wrap") + starts, mode="wrap")
            nodes = firsts.take(nodes, mode="wrap") + (asked > thresholds.take(nodes, mode="wrap"))
        return rows[:, -len(self.weights) :] @ self.weights + values.take(nodes, mode="wrap").sum(axis=0)

    @cached_property
    def _by_level(self) -> tuple[np.ndarray, ...]:
        """Each node's feature, threshold, first child and value, renumbered: the roots come first, and a
        second child follows the first. A leaf is its own first child, and nothing is above its threshold."""
        order, firsts = list(self.roots), []
        for at, node in enumerate(order):  # which grows meanwhile
            if self.children[2 * node] == node:
                firsts.append(at)
            else:
                firsts.append(len(order))
                order += self.children[2 * node : 2 * node + 2]
        numbers, is_leaf = np.take(self.numbers, order), np.equal(firsts, range(len(order)))
        return np.take(self.features, order), np.where(is_leaf, np.inf, numbers), np.array(firsts), numbers


@dataclass(frozen=True)
class Precedent:
    """A tuned problem's features, and its `votes` for the configs that were fast there, by profile."""

    rank: int
    features: list[float]
    votes: dict[int, float]


class _Candidates:
    """The profiles of one rank, and the problems that vote for them."""

    def __init__(self, predictor: "Predictor", rank: int) -> None:
        own = {at: item for at, item in enumerate(predictor.profiles) if item.rank == rank}
        self.examples = [replace(x.example, problem=tupled(x.example.problem)) for x in own.values()]
        self.table = Table(predictor.encoding, list(own.values()))
        self.rows = {Config.of(item.variant, item.config): row for row, item in enumerate(self.examples)}
        self.variants = {item.variant for item in self.examples}
        precedents = [item for item in predictor.precedents if item.rank == rank]
        self._features = np.array([item.features for item in precedents])
        row_of = {at: row for row, at in enumerate(own)}
        votes = [(by, row_of[at], vote) for by, x in enumerate(precedents) for at, vote in x.votes.items()]
        self._voters, self._chosen, self._votes = map(np.array, zip(*votes, strict=True))

    def shortlist(self, features: Sequence[float]) -> list[int]:
        """The rows with the most votes, where a problem counts for more the more it is like this one."""
        weights = 1 / (1 + np.square(self._features - features).sum(axis=1))
        votes = np.bincount(self._chosen, weights.take(self._voters) * self._votes).round(9)
        return (-votes).argsort(kind="stable")[:SHORTLIST].tolist()


@dataclass(frozen=True)
class Predictor:
    """Orders `profiles` for a problem with no winner within `radius`. `loss` is from problems held out."""

    encoding: Encoding
    profiles: list[Profile]
    precedents: list[Precedent]
    trees: Trees
    log_bytes: tuple[float, float]
    radius: float = 0.0
    loss: float | None = None

    def covers(self, place: Place, space: Space | None) -> bool:
        """Whether it has met problems of this rank, with each of these options, and of about this size."""
        least, most = self.log_bytes
        return (
            len(place.sizes) in self._candidates
            and self.encoding.knows(place)
            and least - MARGIN <= self.encoding.log_bytes(place) <= most + MARGIN
            and (space is None or self._has_default(len(place.sizes), space))
        )

    def _has_default(self, rank: int, space: Space) -> bool:
        """Without the author's own choice among its configs, its best may be far worse than no model's."""
        name = _authors_choice(space)
        return name is None or _default(space, name) in self._candidates[rank].rows

    def ordered(self, place: Place, processors: int, space: Space | None) -> Iterator[Result]:
        """A trial of each config on some other problem, the most promising first. Some may not be legal."""
        own = self._candidates[len(place.sizes)]
        starts = _starts(space, own.variants) if space else []
        likely = own.shortlist(problem := self.encoding.of_problem(place))
        rows = sorted({*likely, *(row for row in map(own.rows.get, starts) if row is not None)})
        costs = self.trees.predict(own.table.rows(place, problem, processors, space, np.array(rows))).round(6)
        return (own.examples[rows[at]] for at in costs.argsort(kind="stable").tolist())

    @cached_property
    def _candidates(self) -> dict[int, _Candidates]:
        return {rank: _Candidates(self, rank) for rank in {item.rank for item in self.precedents}}


def _authors_choice(space: Space) -> str | None:
    """The default's variant, if the kernel prefers it or it has a start."""
    if (name := space.preferred()) is not None:
        return name if name in space.variants else None
    if not any(variant.start for variant in space.variants.values()):
        return None
    first = next((name for name in space.variants if _default(space, name)), None)
    return first if first and space.variants[first].start else None


def _starts(space: Space, variants: set[str]) -> list[Config]:
    """Of those of the variants that the space has. Only the preferred one's is worth making legal."""
    first, names = _authors_choice(space), filter(variants.__contains__, space.variants)
    return [
        *filter(None, [_default(space, name) if name == first else _start(space, name) for name in names])
    ]


def _default(space: Space, name: str) -> Config | None:
    """A variant's start, or the nearest legal config, which takes longer to find."""
    return start if space.allows(start := _start(space, name)) else next(space.ranked(name), None)


def _start(space: Space, name: str) -> Config:
    start = space.start(name)
    return Config.of(name, {knob: start[knob] for knob in space.variants[name].knobs if knob in start})


@dataclass(frozen=True)
class Model:
    """What one kernel's trials on one device say of its other problems.

    `problems` had winners when it was fitted. It has a `predictor` only if that did better than the nearest
    winner. `neighbours` has, for growing distances, the loss of the nearest winner up to there.
    `default_loss` is that of the kernel's default, where no winner serves.
    """

    kernel: str
    device: str
    frame: str
    checks: str
    sources: dict[str, str]
    knob_hashes: dict[str, str]
    problems: int
    neighbours: Sequence[tuple[float, float]] = ()
    predictor: Predictor | None = None
    default_loss: float | None = None

    @classmethod
    def of(
        cls, description: KernelDescription, problem_type: ProblemType, device: Device, problems: int
    ) -> "Model":
        sources = description.sources_by_backend.get(device.backend, {})
        knobs = {name: own for name, own in description.knob_hashes.items() if name in sources}
        return cls(
            description.name, device.id, frame_of(problem_type), description.checks, sources, knobs, problems
        )

    @property
    def basis(self) -> str:
        """A later model of the same kernel, device and basis replaces it."""
        return digest([self.frame, self.checks, self.sources, self.knob_hashes])

    def holds_for(self, description: KernelDescription) -> bool:
        """Variants may have been added since, but none changed, which could alter the place of them all."""
        return (
            self.checks == description.checks
            and self.sources.items() <= description.sources.items()
            and self.knob_hashes.items() <= description.knob_hashes.items()
        )

    def neighbour_loss(self, distance: float) -> float | None:
        return next((loss for reach, loss in self.neighbours if distance <= reach), None)


MODEL = TypeAdapter(Model)


def frame_of(problem_type: ProblemType) -> str:
    """A hash of what decides the features of a problem."""
    fields = [[item.name, item.type, item.role] for item in problem_type.fields]
    code = problem_type.code
    return digest([FORMAT, fields, code and [code.axes and source_hash(code.axes)]])


def read_models(contents: Iterable[str | bytes], problem_type: ProblemType) -> list[Model]:
    """Those that can describe these problems. Another release's may have other parts."""
    frame = frame_of(problem_type)
    return [MODEL.validate_python(item) for item in map(from_json, contents) if item["frame"] == frame]
