"""A problem, a config and a device as numbers, for any kernel and without compiling anything.

What a launch would be is estimated from the launches of stored trials. A config's threads, registers and
occupancy change little from problem to problem, and its grid follows a rule that `grid_rule` recovers.
"""

import functools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from warptune.kernels.core.declarations import Knob, as_tuple
from warptune.kernels.core.dtypes import ITEMSIZE
from warptune.kernels.core.fields import Field
from warptune.kernels.core.space import Space
from warptune.service.lookup.distances import Place
from warptune.service.records import Result
from warptune.tuner.search.listed import is_number

# For a knob that a config lacks. It is below every logarithm here.
ABSENT = -64.0
# In a grid rule, an axis that adds no blocks, and one that adds a block for each element.
NO_BLOCKS, EACH = "", "/"
# Features are rounded, so that a last bit that differs between machines changes no answer.
DECIMALS = 3
# The last columns say how a config departs from its author's choice: how far, whether at all, and in variant.
DEPARTURES = 3
# How many starting points a table keeps as numbers.
_STARTS = 256


class Resources(NamedTuple):
    """Of a config's largest launch. They are 0 where none is known, as on a CPU."""

    launches: float = 0
    threads: float = 0
    registers: float = 0
    shared_bytes: float = 0
    spill_bytes: float = 0
    blocks_per_sm: float = 0
    occupancy: float = 0


@dataclass(frozen=True)
class Profile:
    """A config on problems with `rank` sizes. `example` is the trial where it did best.

    Its blocks are those of its variant's grid rule, times two to the power of `scale`.
    """

    example: Result
    rank: int
    resources: Resources
    scale: float


@dataclass(frozen=True)
class Encoding:
    """The columns. `categories` has the values that were seen of each field that is no number.

    `grids` has a rule for each rank and variant: for each size, `NO_BLOCKS`, `EACH` or the knob that cuts it.
    """

    fields: tuple[Field, ...]
    categories: dict[str, list[str]]
    variants: list[str]
    knobs: dict[str, list[Knob]]
    rank: int
    grids: dict[int, dict[str, list[str]]]

    def knows(self, place: Place) -> bool:
        return all(
            str(value) in self.categories[name] for name, value in place.items if name in self.categories
        )

    @functools.cached_property
    def _dtype_at(self) -> int | None:
        return next((at for at, field in enumerate(self.fields) if field.type == "dtype"), None)

    def itemsize(self, place: Place) -> int:
        return 1 if self._dtype_at is None else ITEMSIZE.get(str(place.items[self._dtype_at][1]), 1)

    def log_bytes(self, place: Place) -> float:
        return sum(place.logs) + math.log2(self.itemsize(place))

    def of_problem(self, place: Place) -> list[float]:
        sizes, itemsize, values = (1, 1, *place.sizes), self.itemsize(place), place.values
        logs = [0.0, 0.0, *place.logs]
        row = [len(place.sizes), self.log_bytes(place), math.log2(itemsize), logs[-2], sum(logs[:-1])]
        row += [logs[-1], logs[-1] + math.log2(itemsize), _twos(sizes[-1]), _twos(sizes[-1] * itemsize)]
        row += [*logs[2:], *[0.0] * self.rank][: self.rank]
        steps = [sizes[-1]]
        for field in self.fields:
            value = values[field.name]
            if field.name in self.categories:
                row += [str(value) == known for known in self.categories[field.name]]
            elif field.role == "layout":
                own = [n for n in as_tuple(value or 0) if n > 1 or field.type == "int"]
                row.append(bool(value))
                steps += own
            elif field.role == "option":
                numbers = as_tuple(value or 0)
                row += [_log(max(numbers)), _log(math.prod(numbers))]
        # The widest vector, in bytes, that every row starts and ends on.
        return [*row, min(_twos(math.gcd(*steps) * itemsize), 4)]

    def of_knob(self, name: str, value: Knob | None) -> float:
        if value is None:
            return ABSENT
        if is_number(value):
            return _log(float(value))
        known = self.knobs[name]
        return ABSENT / 2 + (known.index(value) if value in known else -1) / len(known)


class Table:
    """Profiles of one rank. `rows` describes them all on a problem."""

    def __init__(self, encoding: Encoding, profiles: Sequence[Profile]) -> None:
        self._encoding, rank = encoding, profiles[0].rank
        examples = [profile.example for profile in profiles]
        self._variants = np.array([encoding.variants.index(item.variant) for item in examples])
        self._knobs = np.array([self._of_values(*map(item.config.get, encoding.knobs)) for item in examples])
        resources = np.array([profile.resources for profile in profiles], dtype=float)
        self._threads = np.log2(np.maximum(resources[:, 1], 1))
        self._resident = np.maximum(resources[:, 5], 1)
        self._scales = np.array([profile.scale for profile in profiles])
        rules = encoding.grids[rank]
        self._cuts = np.array([cuts(rules[item.variant], item.config) for item in examples])
        kinds = self._variants[:, None] == np.arange(len(encoding.variants))
        self._fixed = np.hstack([kinds, self._knobs, resources])
        self._of_start = functools.lru_cache(_STARTS, typed=True)(self._of_values)

    def rows(
        self,
        place: Place,
        problem: Sequence[float],
        processors: int,
        space: Space | None,
        chosen: np.ndarray,
    ) -> np.ndarray:
        """Of the `chosen` profiles. `problem` is the place's own features.

        With a `space`, they also say how far each config is from its author's starting point.
        """
        knobs, threads = self._knobs.take(chosen, axis=0), self._threads.take(chosen)
        present = knobs != ABSENT
        itemsize, innermost = math.log2(self._encoding.itemsize(place)), (0, *place.logs)[-1]
        relative = [knobs + itemsize - threads[:, None], knobs - innermost]
        departures = [np.zeros(len(chosen))] * DEPARTURES
        if space is not None:
            names, variants = self._encoding.variants, self._variants.take(chosen)
            of_variants = [self._of_start(*map(space.start(x).get, self._encoding.knobs)) for x in names]
            starts = np.array(of_variants).take(variants, axis=0)
            relative.append(steps := np.where(present & (starts != ABSENT), knobs - starts, 0))
            preferred = space.preferred()
            others = [preferred not in (name, None) for name in names]
            far = np.abs(steps).sum(axis=1)
            departures = [np.minimum(far, 4), far > 0, np.array(others).take(variants)]
            # The author's own choice tells much about a problem.
            default = others.index(min(others))
            problem = [*problem, default, *of_variants[default], _log(space.kernel.bytes(space.problem))]
        columns = [
            np.array([problem], dtype=float).repeat(len(chosen), axis=0),
            self._fixed.take(chosen, axis=0),
            *[np.where(present, item, ABSENT) for item in relative],
            np.array([*self._launches(place, processors, chosen, threads), *departures]).T,
        ]
        return np.concatenate(columns, axis=1).round(DECIMALS)

    def _launches(
        self, place: Place, processors: int, chosen: np.ndarray, threads: np.ndarray
    ) -> list[np.ndarray]:
        spans = place.sizes / self._cuts.take(chosen, axis=0)  # 0 along an axis that adds no blocks
        pieces = np.maximum(np.ceil(spans), 1)
        blocks = np.maximum(np.log2(pieces).sum(axis=1) + self._scales.take(chosen), 0)
        filled = np.where(spans, spans / pieces, 1).prod(axis=1)
        waves = 2**blocks / (max(processors, 1) * self._resident.take(chosen))
        a_block = self._encoding.log_bytes(place) - blocks
        return [blocks, np.log2(waves), waves / np.ceil(waves), filled, a_block, a_block - threads]

    def _of_values(self, *values: Knob | None) -> list[float]:
        """One for each of the encoding's knobs."""
        return [*map(self._encoding.of_knob, self._encoding.knobs, values)]


def cuts(rule: Sequence[str], knobs: Mapping[str, Knob]) -> list[float]:
    """How much of each size one block takes."""
    values = [math.inf if term == NO_BLOCKS else knobs.get(term, 1) for term in rule]
    return [
        float(value) if value == math.inf or (is_number(value) and float(value) >= 1) else 1
        for value in values
    ]


def grid_rule(trials: Sequence[tuple[Place, Result]], configs: np.ndarray) -> tuple[list[str], np.ndarray]:
    """The rule that best explains the blocks of one variant's trials, and what it leaves of each one's.

    `configs` numbers their configs. Each may have a factor of its own, so only the change with size counts.
    """
    sizes = np.array([place.sizes for place, _ in trials], dtype=float)
    blocks = np.log2([max([1, *(math.prod(x.grid) for x in trial.launches)]) for _, trial in trials])
    terms = [NO_BLOCKS, EACH, *sorted({name for _, trial in trials for name in trial.config})]
    lengths = np.array([cuts(terms, trial.config) for _, trial in trials])
    # By trial, axis and term.
    parts = np.log2(np.maximum(np.ceil(sizes[:, :, None] / lengths[:, None, :]), 1))
    axes, counts = np.arange(sizes.shape[1]), np.maximum(np.bincount(configs), 1)

    def left(rule: np.ndarray) -> np.ndarray:
        return blocks - parts[:, axes, rule].sum(axis=1)

    def misfit(rule: np.ndarray) -> float:
        rest = left(rule)
        within = rest - (np.bincount(configs, rest) / counts)[configs]
        # Where sizes hardly vary, the rule that needs the smallest factors is the likeliest.
        return float(np.abs(within).mean() + 0.01 * np.abs(rest).mean())

    rule = np.ones(len(axes), dtype=int)
    for axis in [*axes] * 3:
        rule = min((np.where(axes == axis, term, rule) for term in range(len(terms))), key=misfit)
    return [terms[term] for term in rule], left(rule)


def _log(number: float) -> float:
    return math.log2(number) if number > 0 else -16 - math.log2(1 - number)


def _twos(number: int) -> int:
    """How often it can be halved, up to 7 times."""
    return (math.gcd(number, 128)).bit_length() - 1
