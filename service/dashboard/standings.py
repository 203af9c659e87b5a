"""One kernel's winners as lookup ranks them, from the seats that the server holds in memory."""

import math
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from warptune.service.dashboard import pages, wording
from warptune.service.lookup.catalog import Catalog
from warptune.service.lookup.distances import Place
from warptune.service.lookup.index import IndexEntry, WinnerIndex
from warptune.service.records import Pin, Result
from warptune.service.store.queries import problem_id
from warptune.tuner.backends.devices import TIMING
from warptune.tuner.records import Fingerprint


class Standing(NamedTuple):
    """A variant's best on one problem and device. `stale` names what has changed since it was measured."""

    result: Result
    place: Place
    device: str
    pin: Pin | None
    stale: tuple[str, ...]
    served: bool
    size: tuple[int, ...]


class _Ranking(NamedTuple):
    """Of one problem. `stored` has each device's best that was searched here, even if a shipped one wins."""

    seats: list[IndexEntry]
    standings: list[Standing]
    stored: list[Standing]


# Ranking 30,000 seats takes a fifth of a second. A problem's list of seats is replaced and never changed, so
# its ranking holds for as long as that list, the kernel's description and the cache's edition do.
_remembered: WeakKeyDictionary[WinnerIndex, tuple[object, dict[int, _Ranking]]] = WeakKeyDictionary()


class Standings:
    def __init__(self, catalog: Catalog, kernel: str) -> None:
        self._edition = catalog.cache.edition
        self.description, self.problem_type = catalog.kernel(kernel)
        self._catalog, self._index = catalog, catalog.cache.index(self.problem_type)
        self._variants = {variant.name: variant for variant in self.description.variants}
        # The mark of `warptune.autotune`, whose variant's one constraint is the user's list of configs.
        self.drop_in = any(variant.constraints == ["listed"] for variant in self.description.variants)
        self._changes: dict[tuple[str, Fingerprint], tuple[str, ...]] = {}

    def every(self) -> list[Standing]:
        return [item for ranking in self._rankings() for item in ranking.standings]

    def stored(self) -> list[Standing]:
        return [item for ranking in self._rankings() for item in ranking.stored]

    def served(self, place: Place, device: str) -> Standing | None:
        seats = self._index.group(place).by_problem.get(place.items, [])
        return next((item for item in self._ranked(seats) if item.served and item.device == device), None)

    def changes(self, variant: str, used: Fingerprint) -> tuple[str, ...]:
        """The parts of a fingerprint that are not today's."""
        if (known := self._changes.get((variant, used))) is None:
            declared = self._variants.get(variant)
            today = {"source": declared.source if declared else None}
            if not self.description.external:
                device = next((item for item in self._catalog.devices() if item.id == used.device), None)
                driver, compiler = (device and self._catalog.newest(device)) or ("", "")
                # A drop-in kernel is timed by a method of its caller's choice.
                timing = TIMING.get(device.backend, "") if device and not self.drop_in else ""
                today = {"driver": driver, "compiler": compiler, **today, "timing": timing}
            known = tuple(name for name, value in today.items() if value not in ("", getattr(used, name)))
            self._changes[variant, used] = known
        return known

    def problem_ids(self, place: Place) -> list[str]:
        """One for each form that the problem is stored in."""
        return [problem_id(self.problem_type.name, values) for values in self._index.spellings(place)]

    def search_link(self, place: Place, device: str, **more: object) -> str:
        problem = wording.words(wording.telling(place.values, self.description.fields))
        return pages.link("search", kernel=self.problem_type.name, problem=problem, device=device, **more)

    def _rankings(self) -> Iterable[_Ranking]:
        basis = (self._edition, self.description)
        known_basis, known = _remembered.get(self._index, (None, {}))
        known = known if known_basis == basis else {}
        fresh = {
            id(seats): known.get(id(seats)) or self._ranking(seats) for seats in self._index.by_problem()
        }
        _remembered[self._index] = basis, fresh
        return fresh.values()

    def _ranking(self, seats: list[IndexEntry]) -> _Ranking:
        standings, own = list(self._ranked(seats)), [seat for seat in seats if seat.result.origin == "store"]
        stored = standings if len(own) == len(seats) else list(self._ranked(own))
        return _Ranking(seats, standings, list({item.device: item for item in reversed(stored)}.values()))

    def _ranked(self, seats: list[IndexEntry]) -> Iterator[Standing]:
        """One problem's seats, best first, without those that are superseded."""
        live = [
            (seat, self.changes(seat.result.variant, seat.result.fingerprint))
            for seat in seats
            if self._declared(seat.result)
        ]
        taken, seen = set(), set()
        for seat, stale in sorted(live, key=self._rank):
            device, variant, overall, _ = seat.kind
            if (device, variant) not in seen:
                seen.add((device, variant))
                if served := device not in taken and (overall or not stale):
                    taken.add(device)
                size = (math.prod(seat.place.sizes), *seat.place.sizes)
                yield Standing(seat.result, seat.place, device, seat.pin, stale, served, size)

    def _declared(self, result: Result) -> bool:
        variant = self._variants.get(result.variant)
        return variant is not None and (not self.description.external or variant.declares(result.config))

    def _rank(self, item: tuple[IndexEntry, tuple[str, ...]]) -> tuple[Any, ...]:
        seat, stale = item
        result, doubted = seat.result, seat.imported and not self.description.external
        standing = (seat.pin is None, doubted, result.winner != "overall", bool(stale), not result.verified)
        return *standing, len(stale), result.origin == "shipped", -result.measured_at.timestamp()
