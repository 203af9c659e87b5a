"""Which winners serve a problem that lies in a tuned range. Look-ups, calls and exports all ask here."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, Generic, Protocol, TypeVar

from warptune.kernels.core.fields import Field, Values
from warptune.kernels.core.ranges import Sizes, gap, sizes_of
from warptune.kernels.core.space import Config
from warptune.service.records import Result, SizeRange


class Won(Protocol):
    """A config, and the problem that it won."""

    @property
    def problem(self) -> Values: ...
    @property
    def variant(self) -> str: ...
    @property
    def config(self) -> dict[str, Any]: ...


Row = TypeVar("Row", bound=Won)


class RangeTable(Generic[Row]):
    """The winners of one range tune, smallest first."""

    def __init__(self, fields: Sequence[Field], size_range: SizeRange, winners: Iterable[Row]) -> None:
        self.range, self._fields = size_range, fields
        self._divisors = size_range.divisors_of(name for name, _, _ in size_range.bounds)
        self._others = [field.name for field in fields if field.role != "size"]
        placed = [(sizes, row) for row in winners if (sizes := self.sizes(row.problem)) is not None]
        self._rows: dict[tuple[Any, ...], list[tuple[Sizes, Config, Row]]] = defaultdict(list)
        placed.sort(key=lambda pair: pair[0])
        for sizes, row in placed:
            self._rows[self._rest(row.problem)].append((sizes, Config.of(row.variant, row.config), row))
        self.winners = [row for _, row in placed]

    def sizes(self, values: Mapping[str, Any]) -> Sizes | None:
        """None for those outside the range."""
        sizes, bounds = sizes_of(self._fields, values), self.range.bounds
        if len(sizes) == len(bounds) and all(low <= sizes.get(name, 0) <= high for name, low, high in bounds):
            return tuple(sizes[name] for name, _, _ in bounds)
        return None

    def nearest(self, values: Mapping[str, Any]) -> list[Row]:
        """Each config's nearest winner, the nearest first. There are none for a problem outside the range."""
        if (sizes := self.sizes(values)) is None:
            return []
        found: dict[Config, Row] = {}
        rows, divisors = self._rows.get(self._rest(values), ()), self._divisors
        for _, config, row in sorted(rows, key=lambda x: gap(sizes, x[0], divisors)):
            found.setdefault(config, row)
        return list(found.values())

    def alike(self, values: Mapping[str, Any]) -> list[Row]:
        """The winners whose problems differ from this one in size alone."""
        return [row for _, _, row in self._rows.get(self._rest(values), ())]

    def _rest(self, values: Mapping[str, Any]) -> tuple[Any, ...]:
        return tuple(map(values.get, self._others))


class Ranges:
    """One kernel's `tables`, which are replaced when a winner of theirs changes."""

    def __init__(self, fields: Sequence[Field]) -> None:
        self._fields = fields
        self._winners: dict[Hashable, list[Result]] = {}
        self.tables: list[RangeTable[Result]] = []

    def update(self, changed: Iterable[tuple[Values, list[Result]]]) -> None:
        """Takes problems as they are written today, each with all its winners."""
        differs = False
        for values, winners in changed:
            key, own = tuple(values.items()), [replace(x, problem=values) for x in winners if x.serves]
            differs |= self._winners.pop(key, []) != own
            if own:
                self._winners[key] = own
        if differs:
            self.tables = list(tables(self._fields, (x for own in self._winners.values() for x in own)))


def tables(fields: Sequence[Field], winners: Iterable[Result]) -> Iterator[RangeTable[Result]]:
    """Newest first, which is the order in which they serve where they overlap."""
    by_range: dict[SizeRange, list[Result]] = defaultdict(list)
    for winner in winners:
        if winner.serves is not None and winner.winner == "overall":
            by_range[winner.serves].append(winner)
    for size_range, own in sorted(by_range.items(), key=lambda item: item[0].tuned_at, reverse=True):
        if (table := RangeTable(fields, size_range, own)).winners:
            yield table
