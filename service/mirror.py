"""The part of the store that lookup reads, kept in memory and brought up to date by what has changed."""

import threading
from dataclasses import replace

from warptune.service import tokens
from warptune.service.nearness import Atlas
from warptune.service.records import KernelDescription, Result, Token
from warptune.service.shelves import Shelves
from warptune.service.store import Store
from warptune.tuner.records import Device


class Mirror:
    """`edition` counts the changes of kernels and devices, which can alter any answer."""

    def __init__(self, store: Store | None, shipped: list[Result]) -> None:
        self._store, self._shipped = store, shipped
        self._lock = threading.Lock()
        self._revision = 0
        self._shelves: dict[str, Shelves] = {}
        self.edition = 0
        self.kernels: dict[str, KernelDescription] = {}
        self.devices: list[tuple[Device, str, str]] = []
        self.tokens: dict[str, Token] = {}

    def refresh(self) -> None:
        """One small query, unless something has changed."""
        store = self._store
        if store is None or store.revision() == self._revision:
            return
        with self._lock:
            # Read first, so that a change made during the rest is read again next time.
            if (revision := store.revision()) == self._revision:
                return
            kernels, devices = {item.name: item for item in store.kernels()}, store.devices()
            self.tokens = tokens.by_hash(store)
            restored = revision < self._revision
            if restored:
                self._shelves = {}
            for shelves in self._shelves.values():
                self._fill(shelves, self._revision)
            altered = kernels != self.kernels or _for_lookup(devices) != _for_lookup(self.devices)
            self.kernels, self.devices = kernels, devices
            self.edition += altered or restored
            self._revision = revision

    def holds(self, atlas: Atlas) -> bool:
        """Whether `shelves` can answer without the store."""
        return (found := self._shelves.get(atlas.name)) is not None and found.atlas == atlas

    def shelves(self, atlas: Atlas) -> Shelves:
        """A kernel's winners are read when it is first asked about."""
        if self.holds(atlas) and (found := self._shelves.get(atlas.name)):
            return found
        with self._lock:
            if not self.holds(atlas):
                found = Shelves(atlas, (winner for winner in self._shipped if winner.kernel == atlas.name))
                self._fill(found, 0)
                self._shelves[atlas.name] = found
            return self._shelves[atlas.name]

    def _fill(self, shelves: Shelves, since: int) -> None:
        store, name = self._store, shelves.atlas.name
        if store is not None and (changed := store.changed(name, since)):
            shelves.update(changed, store.winners(name, since), store.pins({"kernel": name}, active=True))


def _for_lookup(devices: list[tuple[Device, str, str]]) -> list[object]:
    """Every tune measures the bandwidth anew, and no answer depends on it."""
    return [(replace(device, copy_gbps=None), *versions) for device, *versions in devices]
