"""One kernel's winners and pins in memory, arranged so that the nearest are found quickly."""

import functools
import math
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from warptune.kernels.core.fields import Values
from warptune.kernels.core.space import Config
from warptune.service.lookup.distances import Place, ProblemType
from warptune.service.lookup.model import Model
from warptune.service.lookup.nearest import Tree, nearest_first
from warptune.service.lookup.ranges import Ranges
from warptune.service.records import Pin, Result
from warptune.service.shipped import Shipment

_REMEMBERED_CHANGES = 256

Kind = tuple[str, str, bool, bool]


@dataclass(frozen=True, slots=True)
class IndexEntry:
    """A winner, or with `pin` a pinned trial."""

    result: Result
    place: Place
    pin: Pin | None = None
    config: Config = field(init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "config", Config.of(self.result.variant, self.result.config))

    @property
    def kind(self) -> Kind:
        """Its device, its variant, whether it stands for all variants, and whether it is `imported`."""
        overall = self.pin is not None or self.result.winner == "overall"
        return self.result.fingerprint.device, self.result.variant, overall, self.imported

    @property
    def imported(self) -> bool:
        """Timed elsewhere, and neither checked here nor chosen by anyone."""
        return self.pin is None and self.result.stage == "imported" and not self.result.verified


class Group:
    """The entries of problems with the same options. It never changes; `WinnerIndex` replaces it.

    `version` counts the problems whose entries have changed, and `changes` has the last of them.
    """

    def __init__(
        self, by_problem: Mapping[Hashable, list[IndexEntry]], version: int = 0, changes: Sequence[Place] = ()
    ) -> None:
        self.by_problem, self.version, self.changes = by_problem, version, changes[-_REMEMBERED_CHANGES:]

    def ordered(
        self, origin: Place, cost: Callable[[Kind], float], own: Callable[[IndexEntry], float]
    ) -> Iterator[list[IndexEntry]]:
        """Groups of entries that tie, lowest score first, leaving out those whose score is infinite.

        An entry of `origin` itself scores `own`. Any other scores the `cost` of its kind plus its distance.
        """
        if not self.by_problem:
            return
        entries, firsts, layouts, trees = self._arranged
        owns = enumerate(map(own, self.by_problem.get(origin.items, ())), firsts.get(origin.items, 0))
        penalties = [*map(origin.penalty, layouts)]
        handicapped = [
            (price + penalties[layout], tree)
            for kind, by_layout in trees.items()
            if (price := cost(kind)) < math.inf
            for layout, tree in by_layout.items()
        ]
        for ties in nearest_first(origin.logs, handicapped, dict(owns)):
            yield [*map(entries.__getitem__, ties)]

    @functools.cached_property
    def _arranged(self) -> "_Arranged":
        found = _Arranged([], {}, [], {})
        numbers: dict[Hashable, int] = {}
        for items, own in self.by_problem.items():
            found.firsts[items], place = len(found.entries), own[0].place
            if (layout := numbers.setdefault((place.layout, place.divisibility), len(numbers))) == len(
                found.layouts
            ):
                found.layouts.append(place)
            if all(place.sizes):  # a kernel's own `axes` may give a 0, which is near no other size
                logs = tuple(place.logs)
                for number, entry in enumerate(own, len(found.entries)):
                    by_layout = found.trees.setdefault(entry.kind, {})
                    if layout not in by_layout:
                        by_layout[layout] = Tree([])
                    by_layout[layout].points.append((logs, number))
            found.entries.extend(own)
        return found


class _Arranged(NamedTuple):
    """A group's `entries`, and where each problem's begin. `layouts` has a place of each layout and
    divisibility, and `trees` the entries of each kind and each of those."""

    entries: list[IndexEntry]
    firsts: dict[Hashable, int]
    layouts: list[Place]
    trees: dict[Kind, dict[int, Tree]]


_EMPTY = Group({})


class WinnerIndex:
    """`revisions` has each problem that ever had a winner, a failure or a check, with the revision of its
    last."""

    def __init__(self, problem_type: ProblemType, shipments: Sequence[Shipment] = ()) -> None:
        self.problem_type = problem_type
        self.ranges = Ranges(problem_type.fields)
        self.revisions: dict[Hashable, int] = {}
        self._groups: dict[Hashable, Group] = {}
        self._older: dict[Hashable, list[Values]] = {}
        self._buckets: dict[Hashable, dict[Hashable, None]] = {}
        self.models: list[Model] = []
        self._examples: dict[str, IndexEntry] = {}
        self._reaches = {
            winner.id: item.reach
            for item in shipments
            for winner in item.winners
            if winner.kernel == problem_type.name
        }
        held: list[tuple[Result, Pin | None]] = [
            (winner, None) for item in shipments for winner in item.winners
        ]
        held += [(pin.result, pin) for item in shipments for pin in item.pins]
        held = [pair for pair in held if pair[0].kernel == problem_type.name]
        tried = [trial for item in shipments for trial in item.trials if trial.kernel == problem_type.name]
        tried += [pin.result for _, pin in held if pin]
        self._enter({tuple(trial.problem.items()): 0 for trial in tried}, held)

    def set_models(self, models: list[Model]) -> None:
        self.models, self._examples = models, {}

    def example(self, trial: Result) -> IndexEntry | None:
        """A model's trial of a config, unless its problem is no longer one."""
        if (entry := self._examples.get(trial.id)) is None or entry.result is not trial:
            if (place := self.problem_type.stored_place(trial.problem)) is None:
                return None
            entry = self._examples[trial.id] = IndexEntry(trial, place)
        return entry

    def neighbours(self, place: Place) -> list[Values]:
        """The problems of its bucket that have results."""
        return [dict(items) for items in list(self._buckets.get(place.bucket, ()))]  # type: ignore[call-overload]

    def serves(self, entry: IndexEntry, place: Place) -> bool:
        """Whether it is near enough to be preferred to the kernel's default."""
        result = entry.result
        if entry.pin or result.origin != "shipped":
            return True
        return place.distance(entry.place) <= self._reaches.get(result.id, math.inf)

    def group(self, place: Place) -> Group:
        return self._groups.get(place.options, _EMPTY)

    def by_problem(self) -> Iterator[list[IndexEntry]]:
        """Each problem's entries. It is safe while another thread updates them."""
        for group in list(self._groups.values()):
            yield from group.by_problem.values()

    def spellings(self, place: Place) -> list[Values]:
        """The problem as it is written now, and as it was stored before, say, its kernel gained a field."""
        return [place.values, *self._older.get(place.items, ())]

    def is_respelled(self, place: Place) -> bool:
        """Whether it has more than one spelling."""
        return place.items in self._older

    def update(self, changed: Iterable[tuple[Values, int]], winners: list[Result], pins: list[Pin]) -> None:
        """Replaces the stored entries of the `changed` problems."""
        revisions = {tuple(values.items()): number for values, number in changed}
        held: list[tuple[Result, Pin | None]] = [(winner, None) for winner in winners]
        held += [(pin.result, pin) for pin in pins]
        self._enter(revisions, [item for item in held if tuple(item[0].problem.items()) in revisions])

    def _note_spelling(self, place: Place, values: Values) -> None:
        """Problems that were stored in different words can share a place."""
        if values != place.values and values not in (older := self._older.get(place.items, [])):
            self._older[place.items] = [*older, values]

    def _enter(
        self,
        revisions: Mapping[tuple[tuple[str, Hashable], ...], int],
        held: list[tuple[Result, Pin | None]],
    ) -> None:
        drafts: dict[Hashable, dict[Hashable, list[IndexEntry]]] = {}

        places: dict[Hashable, dict[Hashable, Place]] = {}

        def draft(place: Place) -> dict[Hashable, list[IndexEntry]]:
            places.setdefault(place.options, {})[place.items] = place
            self._buckets.setdefault(place.bucket, {})[place.items] = None
            if place.options not in drafts:
                drafts[place.options] = dict(self.group(place).by_problem)
            return drafts[place.options]

        touched: dict[Hashable, int] = {}
        for items, number in revisions.items():
            if (place := self.problem_type.stored_place(values := dict(items))) is not None:
                touched[place.items] = max(number, touched.get(place.items, 0))
                self._note_spelling(place, values)
                others = [
                    entry
                    for entry in draft(place).pop(place.items, ())
                    if entry.result.origin == "shipped" or entry.result.problem != values
                ]
                if others:
                    draft(place)[place.items] = others
        for result, pin in held:
            if (place := self.problem_type.stored_place(result.problem)) is not None:
                self._note_spelling(place, result.problem)
                draft(place)[place.items] = [
                    *draft(place).get(place.items, ()),
                    IndexEntry(result, place, pin),
                ]
        won: list[tuple[Values, list[Result]]] = []
        for options, by_problem in drafts.items():
            old = self._groups.get(options, _EMPTY)
            changes = [
                at for key, at in places[options].items() if by_problem.get(key) != old.by_problem.get(key)
            ]
            if changes:
                self._groups[options] = Group(
                    by_problem, old.version + len(changes), [*old.changes, *changes]
                )
            won += [
                (at.values, [x.result for x in by_problem.get(at.items, ()) if not x.pin]) for at in changes
            ]
        self.ranges.update(won)
        self.revisions.update(touched)


class Watch:
    """Says whether a problem, and all entries within a distance of it, are still as they are now."""

    __slots__ = ("_index", "_place", "_revision", "_tables", "_version")

    def __init__(self, index: WinnerIndex, place: Place) -> None:
        self._index, self._place, self._tables = index, place, index.ranges.tables
        self._version, self._revision = index.group(place).version, index.revisions.get(place.items)

    def unchanged(self, radius: float) -> bool:
        index, place = self._index, self._place
        group = index.group(place)
        if missed := group.version - self._version:
            if missed > len(group.changes) or min(map(place.distance, group.changes[-missed:])) <= radius:
                return False
            self._version = group.version
        return index.revisions.get(place.items) == self._revision and index.ranges.tables is self._tables
