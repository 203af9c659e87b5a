"""One kernel's winners as lookup ranks them, from the entries that the server holds in memory."""

import math
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import NamedTuple
from weakref import WeakKeyDictionary

from warptune.kernels.core.declarations import call_declared
from warptune.kernels.core.errors import WarptuneError
from warptune.service.dashboard import pages, wording
from warptune.service.lookup.catalog import Catalog
from warptune.service.lookup.criteria import Criteria
from warptune.service.lookup.distances import Place
from warptune.service.lookup.index import IndexEntry, WinnerIndex
from warptune.service.records import Pin, Result
from warptune.service.store.queries import problem_id


class Standing(NamedTuple):
    """A variant's best on one problem and device. `stale` names what has changed since it was measured."""

    result: Result
    place: Place
    device: str
    pin: Pin | None
    stale: tuple[str, ...]
    served: bool
    size: tuple[int, ...]


class _Order(NamedTuple):
    """Of one problem.

    `stored` has each device's best that was searched here, whatever is shipped or pinned.
    """

    entries: list[IndexEntry]
    standings: list[Standing]
    stored: list[Standing]


# Ranking 30,000 entries takes a fifth of a second. A problem's list of entries is replaced and never changed,
# so its ranking holds for as long as that list, the kernel's description and the cache's edition do.
_remembered: WeakKeyDictionary[WinnerIndex, tuple[object, dict[int, _Order]]] = WeakKeyDictionary()


class Standings:
    def __init__(self, catalog: Catalog, kernel: str) -> None:
        self._edition = catalog.cache.edition
        self.description, self.problem_type = catalog.kernel(kernel)
        self._catalog, self._index = catalog, catalog.cache.index(self.problem_type)
        self.drop_in = self.description.drop_in
        self._criteria: dict[str, Criteria] = {}

    def every(self) -> list[Standing]:
        return [item for ranking in self._rankings() for item in ranking.standings]

    def stored(self) -> list[Standing]:
        return [item for ranking in self._rankings() for item in ranking.stored]

    def served(self, place: Place, device: str) -> Standing | None:
        entries = self._index.group(place).by_problem.get(place.items, [])
        return next((item for item in self._ranked(entries) if item.served and item.device == device), None)

    def criteria(self, device: str) -> Criteria:
        if device not in self._criteria:
            self._criteria[device] = Criteria.of(
                self._catalog, self.description, self._catalog.device(device)
            )
        return self._criteria[device]

    def flops(self, place: Place) -> int | None:
        """Where the kernel's code is here, and counts them."""
        if (code := self.problem_type.code) and code.flops:
            with suppress(WarptuneError):
                return call_declared(code.flops, code.problem(**place.values))
        return None

    def problem_ids(self, place: Place) -> list[str]:
        """One for each form that the problem is stored in."""
        return [problem_id(self.problem_type.name, values) for values in self._index.spellings(place)]

    def search_link(self, place: Place, device: str, **more: object) -> str:
        problem = wording.words(wording.telling(place.values, self.description.fields))
        return pages.link("search", kernel=self.problem_type.name, problem=problem, device=device, **more)

    def _rankings(self) -> Iterable[_Order]:
        basis = (self._edition, self.description)
        known_basis, known = _remembered.get(self._index, (None, {}))
        known = known if known_basis == basis else {}
        fresh = {
            id(entries): known.get(id(entries)) or self._ranking(entries)
            for entries in self._index.by_problem()
        }
        _remembered[self._index] = basis, fresh
        return fresh.values()

    def _ranking(self, entries: list[IndexEntry]) -> _Order:
        standings, own = (
            list(self._ranked(entries)),
            [entry for entry in entries if entry.result.origin == "store" and not entry.pin],
        )
        stored = standings if len(own) == len(entries) else list(self._ranked(own))
        return _Order(entries, standings, list({item.device: item for item in reversed(stored)}.values()))

    def _ranked(self, entries: list[IndexEntry]) -> Iterator[Standing]:
        """One problem's entries in lookup's order, without those that are superseded."""
        live = [(entry, self.criteria(entry.kind[0])) for entry in entries]
        ranks = [
            (own.own_tier(entry), own.tie_break(entry), entry, own)
            for entry, own in live
            if own.takes(entry.result)
        ]
        taken, seen = set(), set()
        for tier, _, entry, own in sorted(ranks, key=lambda rank: rank[:2]):
            device, variant, _, _ = entry.kind
            if (device, variant) not in seen:
                seen.add((device, variant))
                if served := device not in taken and tier < math.inf:
                    taken.add(device)
                size = (math.prod(entry.place.sizes), *entry.place.sizes)
                yield Standing(
                    entry.pin.as_measured if entry.pin else entry.result,
                    entry.place,
                    device,
                    entry.pin,
                    own.stale(entry.result),
                    served,
                    size,
                )
