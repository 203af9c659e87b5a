"""A fitted model as plain data, and its predictions. They need NumPy alone."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from pydantic import TypeAdapter
from pydantic_core import from_json

from warptune.kernels.core.fields import tupled
from warptune.kernels.core.hashing import digest
from warptune.kernels.core.space import Config, Space
from warptune.service.lookup.distances import Place, ProblemType
from warptune.service.lookup.features import Encoding, Profile, Table
from warptune.service.records import KernelDescription, Result
from warptune.tuner.records import Device

# A change to the features needs a new number here, which makes older models stale.
FORMAT = 1
# In doublings: how far beyond the bytes of its problems a model is believed.
MARGIN = 1.0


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
        roots, features, children, numbers = self._arrays
        nodes = np.repeat(roots[:, None], len(rows), axis=1)
        flat, starts = rows.ravel(), np.arange(len(rows)) * rows.shape[1]
        for _ in range(self.depth):
            nodes = children.take(
                2 * nodes + (flat.take(features.take(nodes) + starts) > numbers.take(nodes))
            )
        return rows[:, -len(self.weights) :] @ self.weights + numbers.take(nodes).sum(axis=0)

    @cached_property
    def _arrays(self) -> tuple[np.ndarray, ...]:
        return tuple(map(np.array, (self.roots, self.features, self.children, self.numbers)))


@dataclass(frozen=True)
class Predictor:
    """Orders `profiles` for a problem with no winner within `radius`. `loss` is from problems held out."""

    encoding: Encoding
    profiles: list[Profile]
    trees: Trees
    log_bytes: tuple[float, float]
    radius: float = 0.0
    loss: float | None = None

    def covers(self, place: Place, space: Space | None) -> bool:
        """Whether it has met problems of this rank, with each of these options, and of about this size."""
        least, most = self.log_bytes
        return (
            len(place.sizes) in self._tables
            and self.encoding.knows(place)
            and least - MARGIN <= self.encoding.log_bytes(place) <= most + MARGIN
            and (space is None or self._has_default(len(place.sizes), space))
        )

    def _has_default(self, rank: int, space: Space) -> bool:
        """Without the author's own choice among its configs, its best may be far worse than no model's."""
        if (name := space.preferred()) is None or name not in space.variants:
            return True
        start = space.start(name)
        config = Config.of(name, {knob: start[knob] for knob in space.variants[name].knobs if knob in start})
        return (rank, config) in self._configs or not space.allows(config)

    @cached_property
    def _configs(self) -> set[tuple[int, Config]]:
        return {(item.rank, Config.of(item.example.variant, item.example.config)) for item in self.profiles}

    def ordered(self, place: Place, processors: int, space: Space | None) -> Iterator[Result]:
        """A trial of each config on some other problem, the most promising first. Some may not be legal."""
        examples, table = self._tables[len(place.sizes)]
        costs = self.trees.predict(table.rows(place, processors, space)).round(6)
        return (examples[row] for row in costs.argsort(kind="stable").tolist())

    @cached_property
    def _tables(self) -> dict[int, tuple[list[Result], Table]]:
        tables = {}
        for rank in {profile.rank for profile in self.profiles}:
            own = [profile for profile in self.profiles if profile.rank == rank]
            examples = [replace(item.example, problem=tupled(item.example.problem)) for item in own]
            tables[rank] = examples, Table(self.encoding, own)
        return tables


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
    problems: int
    neighbours: Sequence[tuple[float, float]] = ()
    predictor: Predictor | None = None
    default_loss: float | None = None

    @classmethod
    def of(
        cls, description: KernelDescription, problem_type: ProblemType, device: Device, problems: int
    ) -> "Model":
        sources = {x.name: x.source for x in description.variants if x.backend == device.backend}
        return cls(description.name, device.id, frame_of(problem_type), description.checks, sources, problems)

    @property
    def basis(self) -> str:
        """A later model of the same kernel, device and basis replaces it."""
        return digest([self.frame, self.checks, self.sources])

    def holds_for(self, description: KernelDescription) -> bool:
        """Variants may have been added since, but none changed, which could alter the place of them all."""
        return self.checks == description.checks and self.sources.items() <= description.sources.items()

    def neighbour_loss(self, distance: float) -> float | None:
        return next((loss for reach, loss in self.neighbours if distance <= reach), None)


MODEL = TypeAdapter(Model)


def frame_of(problem_type: ProblemType) -> str:
    """A hash of what decides the features of a problem."""
    fields = [[item.name, item.type, item.role] for item in problem_type.fields]
    return digest([FORMAT, fields, problem_type.code is not None])


def read_models(contents: Iterable[str | bytes], problem_type: ProblemType) -> list[Model]:
    """Those that can describe these problems. Another release's may have other parts."""
    frame = frame_of(problem_type)
    return [MODEL.validate_python(item) for item in map(from_json, contents) if item["frame"] == frame]
