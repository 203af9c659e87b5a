"""Everything known here: the registry, the store, the shipped results and the attached devices."""

import copy
import functools
import re
from collections.abc import Mapping
from typing import Any

from warptune.kernels.core import registry
from warptune.kernels.core.architectures import ARCHITECTURES
from warptune.kernels.core.declarations import Kernel
from warptune.kernels.core.errors import InputError, WarptuneError, listing, quoted
from warptune.kernels.core.fields import Values
from warptune.service.descriptions import check_variant, describe
from warptune.service.lookup.cache import StoreCache
from warptune.service.lookup.distances import Place, ProblemType
from warptune.service.lookup.index import WinnerIndex
from warptune.service.records import KernelDescription, Page, Result
from warptune.service.shipped import Shipment
from warptune.service.store import paging
from warptune.service.store.results import Store
from warptune.tuner.backends import devices, models
from warptune.tuner.backends.devices import Attached
from warptune.tuner.backends.occupancy import arch_name
from warptune.tuner.records import Device

# For a GPU known only by its architecture, grids are sized for a large card.
NOMINAL_PROCESSORS = 128
# How many spellings of devices a server remembers.
_NAMES = 64


class UnreadError(WarptuneError):
    """The kernel's winners have yet to be read from the store."""


class Catalog:
    """Without a store it still knows what ships with the package.

    One that is `serving` answers for other machines, so its own devices mean nothing to it.
    """

    def __init__(
        self, store: Store | None, shipments: tuple[Shipment, ...] = (), *, serving: bool = False
    ) -> None:
        self.store, self._shipments, self._serving = store, shipments, serving
        self.cache = StoreCache(store, shipments)
        self._current = self._in_memory = False
        self._named: dict[str, tuple[object, Device]] = {}

    @property
    def writable(self) -> Store:
        if self.store is None:
            raise InputError("This needs a database or a server; a file of results cannot be changed.")
        return self.store

    def adopt(self, device: Device, description: KernelDescription | None) -> None:
        """Stores a shipped device and a built-in kernel, so that results can refer to them."""
        cache = self.now().cache
        if description and description.name not in cache.kernels:
            self.writable.save_kernel(description)
        if all(known.id != device.id for known, _, _ in cache.devices):
            self.writable.save_device(device, *self.newest(device) or ("", ""))

    def now(self) -> "Catalog":
        """For a burst of reads: it asks the store what has changed once, and not at each."""
        if self._current:
            return self
        return self.refreshed()

    def refreshed(self) -> "Catalog":
        self.cache.refresh()
        return self.lately()

    def lately(self) -> "Catalog":
        """As of the last refresh, without asking the store."""
        view = copy.copy(self)
        view._current = True
        return view

    def in_memory(self) -> "Catalog":
        """For an event loop: as `lately`, and its `index` raises rather than wait for the store."""
        view = self.lately()
        view._in_memory = True
        return view

    def index(self, problem_type: ProblemType) -> WinnerIndex:
        if (found := (self.cache.holds if self._in_memory else self.cache.index)(problem_type)) is None:
            raise UnreadError(problem_type.name)
        return found

    def kernels(self) -> list[KernelDescription]:
        """One for each name: that of the code here, or else the latest."""
        return [self.descriptions(name)[0] for name in self.names()]

    def names(self) -> list[str]:
        return sorted({*registry.names(), *self.now().cache.kernels})

    def descriptions(self, name: str, source: str | None = None, owner: str = "") -> list[KernelDescription]:
        """Those with more of the `source` hashes first; then the code's, the `owner`'s and the latest."""
        stored = self.now().cache.kernels.get(name, [])
        if owner and len(stored) > 1:
            stored = sorted(stored, key=lambda item: item.owner != owner)
        found = [item.description for item in stored]
        if code := registry.find(name):
            found = [describe(code), *(item for item in found if source or item.fields != code.fields)]
        if not found:
            raise registry.unknown(name, self.names())
        sent = set(hashes(source))
        return (
            sorted(found, key=lambda item: -len(sent.intersection(item.sources.values()))) if sent else found
        )

    def kernel(
        self, name: str, problem: Mapping[str, Any] | None = None, source: str | None = None, owner: str = ""
    ) -> tuple[KernelDescription, ProblemType]:
        """The first description that takes the problem, if one does."""
        pairs = [(item, problem_type_of(item)) for item in self.descriptions(name, source, owner)]
        return next((pair for pair in pairs if not problem or pair[1].takes(problem)), pairs[0])

    def devices(self) -> list[Device]:
        """A stored description wins over the others, for its measured bandwidth."""
        known = {item.device.id: item.device for item in self._attached()}
        known |= {device.id: device for device, _, _ in self._measured()}
        return list(known.values())

    def device(self, name: str) -> Device:
        """Also a common model that has no results."""
        if not self._serving:
            return self._device(name)
        stored, (basis, found) = self.now().cache.devices, self._named.get(name, (None, None))
        if found is None or basis is not stored:
            if len(self._named) >= _NAMES:
                self._named.clear()
            self._named[name] = stored, (found := self._device(name))
        return found

    def _device(self, name: str) -> Device:
        """Models known only by name neither make a common name ambiguous nor hide what is known of it."""
        known = self.devices()
        common, matches = models.common(name), devices.matching(name, known)
        if common and len(matches) != 1 and not any(map(devices.is_measured, matches)):
            found = next((device for device in known if device.id == common.id), common)
        else:
            found = self._known_device(name)
        listed = None if devices.is_measured(found) else models.common(found.id)
        return listed if listed and listed.id == found.id else found

    def _known_device(self, name: str) -> Device:
        word = name.strip().lower()
        if re.fullmatch(r"sm_?\d+[af]?", word):
            name = arch_name(name)
            return Device(
                name, f"any {name} GPU", "cuda", ARCHITECTURES[name].warp_size, NOMINAL_PROCESSORS, name
            )
        if self._serving and word == "cpu":
            return self.only_device({"cpu"})
        if self._serving and devices.is_address(word):
            names = listing(sorted(device.id for device in self.devices()))
            raise InputError(f"A server cannot tell which model {quoted(name)} is; it knows {names}.")
        return devices.find(name, self.devices())

    def model(self, name: str) -> Device:
        """A device that results can belong to, which a bare architecture is not."""
        if (device := self._known_device(name)).id == device.arch:
            raise InputError(f"{quoted(name)} is an architecture; name a device model.")
        return device

    def only_device(self, backends: set[str]) -> Device:
        """The device meant when none is named: the attached one that suits, or else the only one known."""
        here = [item.device.id for item in self._attached() if item.device.backend in backends]
        fitting = [device for device in self.devices() if device.backend in backends]
        if not here and len(fitting) != 1:
            names = listing(sorted(device.id for device in fitting))
            raise InputError(f"Name a device ({names} known), or an architecture such as sm_90.")
        return next(device for device in fitting if not here or device.id == here[0])

    def newest(self, device: Device) -> tuple[str, str] | None:
        """The driver and compiler that the device was last tuned under."""
        for known, driver, compiler in reversed(self._measured()):
            if driver and known.id == device.id:
                return driver, compiler
        return None

    def trials(
        self, index: WinnerIndex, place: Place, device: str, *, imported: bool, samples: bool
    ) -> list[Result]:
        """One problem's on one device, oldest first."""
        name, spellings = index.problem_type.name, index.spellings(place)
        if self.store is not None:
            return self.store.trials(name, spellings, device, imported=imported, samples=samples)
        return [
            trial
            for shipment in self._shipments
            for trial in shipment.trials
            if (shipment.device.id, trial.kernel) == (device, name) and trial.problem in spellings
        ]

    def results(
        self,
        filters: Mapping[str, str],
        problem: Mapping[str, str],
        *,
        winning: bool,
        cursor: str | None,
        limit: int,
    ) -> Page[Result]:
        """Trials, newest first; or only the winners, with the shipped ones."""
        wanted, after = self.resolve(filters, problem), paging.mark(cursor)
        found = (
            self.store.results(wanted, winning=winning, after=after, limit=limit + 1) if self.store else []
        )
        if winning:
            found += [
                r
                for r in sorted(self.shipped(wanted), key=lambda r: r.id)
                if after is None
                or r.measured_at < after[0]
                or (r.measured_at == after[0] and r.id > after[1])
            ]
            found.sort(key=lambda r: r.measured_at, reverse=True)
        return paging.by_time(found, lambda r: (r.measured_at, r.id), limit)

    def resolve(self, filters: Mapping[str, str], problem: Mapping[str, Any]) -> dict[str, Any]:
        """Filters as they are typed, in the store's terms."""
        wanted: dict[str, Any] = dict(filters)
        if "device" in filters:
            wanted["device"] = self.device(filters["device"]).id
        if "kernel" in filters:
            description, problem_type = self.kernel(filters["kernel"], problem)
            if not any(
                filters.get("variant") in item.sources for item in self.descriptions(description.name)
            ):
                check_variant(description, filters.get("variant"))
            if problem:
                wanted["problem"] = self.spellings(problem_type, problem)
        elif problem:
            raise InputError("A problem is no filter by itself; name the kernel as well.")
        return wanted

    def spellings(self, problem_type: ProblemType, problem: Mapping[str, Any]) -> list[Values]:
        """Every form that a problem is stored in, today's first."""
        return self.now().cache.index(problem_type).spellings(problem_type.place(problem))

    def _attached(self) -> list[Attached]:
        return [] if self._serving else devices.attached()

    def shipped(self, wanted: Mapping[str, Any]) -> list[Result]:
        return [
            winner
            for shipment in self._shipments
            for winner in shipment.winners
            if all(
                winner.problem in value
                if key == "problem"
                else getattr(winner.fingerprint if key == "device" else winner, key) == value
                for key, value in wanted.items()
            )
        ]

    def shipped_trials(self, kernel: str, device: str) -> list[Result]:
        """Those that the shipped model was fitted to."""
        return [x for item in self._shipments if item.device.id == device for x in item.fitted_to(kernel)]

    @functools.cached_property
    def _shipped_on(self) -> list[tuple[Device, str, str]]:
        prints = [(item.device, (item.winners or item.trials)[0].fingerprint) for item in self._shipments]
        return [(device, fingerprint.driver, fingerprint.compiler) for device, fingerprint in prints]

    def _measured(self) -> list[tuple[Device, str, str]]:
        return self._shipped_on + self.now().cache.devices


def problem_type_of(description: KernelDescription) -> ProblemType:
    """With the code here only if the description is that code's: a branch's may read problems otherwise."""
    code = registry.find(description.name)
    if code and _describes(description, code):
        return _with_code(code)
    return ProblemType(description.name, description.fields, None)


@functools.lru_cache(maxsize=1024)
def _with_code(code: Kernel) -> ProblemType:
    return ProblemType(code.name, code.fields, code)


def _describes(description: KernelDescription, code: Kernel) -> bool:
    return (own := describe(code)) is description or own == description


def hashes(source: str | None) -> list[str]:
    return (source or "").replace(",", " ").split()
