"""Everything known here: the registry, the store, the shipped results and the attached devices."""

import copy
import functools
import re
from collections.abc import Mapping
from typing import Any

from warptune.kernels.core import registry
from warptune.kernels.core.declarations import Kernel, Variant, name_of
from warptune.kernels.core.errors import InputError, NotFoundError, listing, quoted
from warptune.kernels.core.fields import Values
from warptune.service.lookup.cache import StoreCache
from warptune.service.lookup.distances import ProblemType
from warptune.service.records import KernelDescription, Page, Result, VariantDescription
from warptune.service.shipped import Shipment
from warptune.service.store import paging
from warptune.service.store.results import Store
from warptune.tuner.backends import devices
from warptune.tuner.backends.devices import Attached
from warptune.tuner.backends.occupancy import ARCHITECTURES, arch_name
from warptune.tuner.records import Device

# For a GPU known only by its architecture, grids are sized for a large card.
NOMINAL_PROCESSORS = 128


def describe(kernel: Kernel) -> KernelDescription:
    return _describe(kernel, tuple(registry.variants(kernel).values()))


@functools.lru_cache(maxsize=1024)
def _describe(kernel: Kernel, declared: tuple[Variant, ...]) -> KernelDescription:
    variants = [
        VariantDescription(
            name=variant.name,
            backend=variant.backend,
            summary=variant.summary,
            knobs={name: list(values) for name, values in variant.knobs.items()},
            constraints=[name_of(rule) for rule in variant.constraints],
            source=variant.source,
        )
        for variant in declared
    ]
    return KernelDescription(kernel.name, kernel.summary, kernel.fields, variants)


class Catalog:
    """Without a store it still knows what ships with the package.

    One that is `serving` answers for other machines, so its own devices mean nothing to it.
    """

    def __init__(
        self, store: Store | None, shipments: tuple[Shipment, ...] = (), *, serving: bool = False
    ) -> None:
        self.store, self._shipments, self._serving = store, shipments, serving
        self.cache = StoreCache(store, self.shipped({}))
        self._current = False

    @property
    def writable(self) -> Store:
        assert self.store is not None, "this catalog knows only what is shipped"
        return self.store

    def adopt(self, description: KernelDescription, device: Device) -> None:
        """Stores a built-in kernel or a shipped device, so that results can refer to it."""
        cache = self.now().cache
        if description.name not in cache.kernels:
            self.writable.save_kernel(description)
        if all(known.id != device.id for known, _, _ in cache.devices):
            self.writable.save_device(device, *self.newest(device) or ("", ""))

    def now(self) -> "Catalog":
        """For a burst of reads: it asks the store what has changed once, and not at each."""
        if self._current:
            return self
        self.cache.refresh()
        return self.lately()

    def lately(self) -> "Catalog":
        """As of the last refresh, without asking the store."""
        view = copy.copy(self)
        view._current = True
        return view

    def kernels(self) -> list[KernelDescription]:
        coded = {name: describe(kernel) for name, kernel in registry.kernels().items()}
        known = self.now().cache.kernels | coded
        return [known[name] for name in sorted(known)]

    def kernel(self, name: str) -> tuple[KernelDescription, ProblemType]:
        code = registry.kernels().get(name)
        description = describe(code) if code else self.now().cache.kernels.get(name)
        description = description or named(self.kernels(), name)
        return description, ProblemType(name, description.fields, code)

    def devices(self) -> list[Device]:
        """A stored description wins over the others, for its measured bandwidth."""
        known = {item.device.id: item.device for item in self._attached()}
        known |= {device.id: device for device, _, _ in self._measured()}
        return list(known.values())

    def device(self, name: str) -> Device:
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
        if (device := self.device(name)).id == device.arch:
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
        tuned = {known.id: (driver, compiler) for known, driver, compiler in self._measured() if driver}
        return tuned.get(device.id)

    def winners(self, kernel: str) -> list[Result]:
        return [*(self.store.winners(kernel) if self.store else []), *self.shipped({"kernel": kernel})]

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
            description, problem_type = self.kernel(filters["kernel"])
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

    def _measured(self) -> list[tuple[Device, str, str]]:
        prints = [(item.device, item.winners[0].fingerprint) for item in self._shipments]
        shipped = [(device, fingerprint.driver, fingerprint.compiler) for device, fingerprint in prints]
        return shipped + self.now().cache.devices


def named(kernels: list[KernelDescription], name: str) -> KernelDescription:
    for description in kernels:
        if description.name == name:
            return description
    raise NotFoundError(
        f"There is no kernel {quoted(name)}; the kernels are {listing(k.name for k in kernels)}."
    )


def check_variant(description: KernelDescription, variant: str | None) -> None:
    names = [item.name for item in description.variants]
    if variant is not None and variant not in names:
        raise NotFoundError(
            f"{description.name} has no variant {quoted(variant)}; its variants are {listing(names)}."
        )
