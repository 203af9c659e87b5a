"""The part of the store that lookup reads, kept in memory and brought up to date by what has changed."""

import threading
from dataclasses import replace

from warptune.service.lookup.distances import ProblemType
from warptune.service.lookup.index import WinnerIndex
from warptune.service.lookup.model import read_models
from warptune.service.records import Token
from warptune.service.shipped import Shipment
from warptune.service.store import models, tokens
from warptune.service.store.results import Described, Store
from warptune.tuner.records import Device

# Each set of fields that a kernel's name is asked about with has an index of its own.
INDEXES_A_KERNEL = 8


class StoreCache:
    """`edition` counts the changes of kernels, devices and models, which can alter any answer."""

    def __init__(self, store: Store | None, shipments: tuple[Shipment, ...]) -> None:
        self._store, self._shipments = store, shipments
        self._lock = threading.Lock()
        self._revision = 0
        self._indexes: dict[str, dict[ProblemType, WinnerIndex]] = {}
        self.edition = 0
        self.kernels: dict[str, list[Described]] = {}
        self.devices: list[tuple[Device, str, str]] = []
        self.tokens: dict[str, Token] = {}
        for description in shipments[0].kernels if shipments else ():
            self.kernels.setdefault(description.name, []).append(Described("", "", description))

    def refresh(self) -> None:
        """One small query, unless something has changed."""
        store = self._store
        if store is None or store.revision() == self._revision:
            return
        with self._lock:
            # Read first, so that a change made during the rest is read again next time.
            if (revision := store.revision()) == self._revision:
                return
            kernels, devices = store.descriptions(), store.devices()
            self.tokens = tokens.by_hash(store)
            restored = revision < self._revision
            if restored:
                self._indexes = {}
            refitted = models.changed(store, self._revision)
            for name, indexes in self._indexes.items():
                for index in indexes.values():
                    self._fill(index, self._revision)
                    if name in refitted:
                        self._read_models(index)
            altered = kernels != self.kernels or _for_lookup(devices) != _for_lookup(self.devices)
            self.kernels, self.devices = kernels, devices
            self.edition += altered or restored or bool(refitted)
            self._revision = revision

    def holds(self, problem_type: ProblemType) -> WinnerIndex | None:
        """The index, if it can be had without the store."""
        return self._indexes.get(problem_type.name, {}).get(problem_type)

    def index(self, problem_type: ProblemType) -> WinnerIndex:
        """A kernel's winners are read when it is first asked about."""
        if found := self.holds(problem_type):
            return found
        with self._lock:
            if (found := self.holds(problem_type)) is None:
                self._fill(found := WinnerIndex(problem_type, self._shipments), 0)
                self._read_models(found)
                if problem_type.code is None and problem_type.name not in self.kernels:
                    return found  # or callers could fill the memory with made-up names
                indexes = self._indexes.setdefault(problem_type.name, {})
                if len(indexes) >= INDEXES_A_KERNEL:
                    del indexes[next(iter(indexes))]
                    self.edition += 1  # the answers from it no longer learn of changes
                indexes[problem_type] = found
            return found

    def _fill(self, index: WinnerIndex, since: int) -> None:
        store, name = self._store, index.problem_type.name
        if store is not None and (changed := store.changed(name, since)):
            index.update(changed, store.winners(name, since), store.pins({"kernel": name}, active=True))

    def _read_models(self, index: WinnerIndex) -> None:
        name = index.problem_type.name
        stored = models.contents(self._store, name) if self._store else []
        shipped = [content for item in self._shipments if (content := item.model(name))]
        index.set_models(read_models([*stored, *shipped], index.problem_type))


def _for_lookup(devices: list[tuple[Device, str, str]]) -> list[object]:
    """Every tune measures the bandwidth anew, and no answer depends on it."""
    return [(replace(device, copy_gbps=None), *versions) for device, *versions in devices]
