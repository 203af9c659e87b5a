"""One kernel's winners as lookup ranks them, from the seats that the server holds in memory."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

from warptune.service.catalog import Catalog
from warptune.service.dashboard import pages, wording
from warptune.service.nearness import Place
from warptune.service.records import Pin, Result
from warptune.service.shelves import Seat
from warptune.tuner.devices import TIMING
from warptune.tuner.records import Fingerprint


class Standing(NamedTuple):
    """A variant's best on one problem and device. `stale` names what has changed since it was measured."""

    result: Result
    place: Place
    pin: Pin | None
    stale: tuple[str, ...]
    served: bool

    @property
    def device(self) -> str:
        return self.result.fingerprint.device

    @property
    def volume(self) -> int:
        return math.prod(self.place.sizes)


class Standings:
    def __init__(self, catalog: Catalog, kernel: str) -> None:
        self.description, self.atlas = catalog.kernel(kernel)
        self._catalog = catalog
        self._variants = {variant.name: variant for variant in self.description.variants}
        self._changes: dict[tuple[str, Fingerprint], tuple[str, ...]] = {}

    def __iter__(self) -> Iterator[Standing]:
        for seats in self._catalog.mirror.shelves(self.atlas).by_problem():
            yield from self._ranked(seats)

    def stored(self) -> Iterator[Standing]:
        """The best of each problem and device that was searched here, even if a shipped one outranks it."""
        for seats in self._catalog.mirror.shelves(self.atlas).by_problem():
            ranked = self._ranked([seat for seat in seats if seat.result.origin == "store"])
            yield from {item.device: item for item in reversed(list(ranked))}.values()

    def served(self, place: Place, device: str) -> Standing | None:
        seats = self._catalog.mirror.shelves(self.atlas).shelf(place).by_problem.get(place.items, [])
        return next((item for item in self._ranked(seats) if item.served and item.device == device), None)

    def changes(self, variant: str, used: Fingerprint) -> tuple[str, ...]:
        """The parts of a fingerprint that are not today's."""
        if (known := self._changes.get((variant, used))) is None:
            declared = self._variants.get(variant)
            today = {"source": declared.source if declared else None}
            if not self.description.external:
                device = next((item for item in self._catalog.devices() if item.id == used.device), None)
                driver, compiler = (device and self._catalog.newest(device)) or ("", "")
                timing = TIMING.get(device.backend, "") if device else ""
                today = {"driver": driver, "compiler": compiler, **today, "timing": timing}
            known = tuple(name for name, value in today.items() if value not in ("", getattr(used, name)))
            self._changes[variant, used] = known
        return known

    def search_link(self, place: Place, device: str, **more: object) -> str:
        problem = wording.words(wording.telling(place.values, self.description.fields))
        return pages.link("search", kernel=self.atlas.name, problem=problem, device=device, **more)

    def _ranked(self, seats: list[Seat]) -> Iterator[Standing]:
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
                yield Standing(seat.result, seat.place, seat.pin, stale, served)

    def _declared(self, result: Result) -> bool:
        variant = self._variants.get(result.variant)
        return variant is not None and (not self.description.external or variant.declares(result.config))

    def _rank(self, item: tuple[Seat, tuple[str, ...]]) -> tuple[Any, ...]:
        seat, stale = item
        result, doubted = seat.result, seat.imported and not self.description.external
        standing = (seat.pin is None, doubted, result.winner != "overall", bool(stale), not result.verified)
        return *standing, len(stale), result.origin == "shipped", -result.measured_at.timestamp()
