"""The part of the store that lookup reads, kept in memory and brought up to date by what has changed."""

import threading
from dataclasses import replace

from warptune.service.lookup.distances import ProblemType
from warptune.service.lookup.index import WinnerIndex
from warptune.service.records import KernelDescription, Result, Token
from warptune.service.store import tokens
from warptune.service.store.results import Store
from warptune.tuner.records import Device


class StoreCache:
    """`edition` counts the changes of kernels and devices, which can alter any answer."""

    def __init__(self, store: Store | None, shipped: list[Result]) -> None:
        self._store, self._shipped = store, shipped
        self._lock = threading.Lock()
        self._revision = 0
        self._index: dict[str, WinnerIndex] = {}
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
                self._index = {}
            for index in self._index.values():
                self._fill(index, self._revision)
            altered = kernels != self.kernels or _for_lookup(devices) != _for_lookup(self.devices)
            self.kernels, self.devices = kernels, devices
            self.edition += altered or restored
            self._revision = revision

    def holds(self, problem_type: ProblemType) -> bool:
        """Whether `index` can answer without the store."""
        return (
            found := self._index.get(problem_type.name)
        ) is not None and found.problem_type == problem_type

    def index(self, problem_type: ProblemType) -> WinnerIndex:
        """A kernel's winners are read when it is first asked about."""
        if self.holds(problem_type) and (found := self._index.get(problem_type.name)):
            return found
        with self._lock:
            if not self.holds(problem_type):
                found = WinnerIndex(
                    problem_type, (winner for winner in self._shipped if winner.kernel == problem_type.name)
                )
                self._fill(found, 0)
                self._index[problem_type.name] = found
            return self._index[problem_type.name]

    def _fill(self, index: WinnerIndex, since: int) -> None:
        store, name = self._store, index.problem_type.name
        if store is not None and (changed := store.changed(name, since)):
            index.update(changed, store.winners(name, since), store.pins({"kernel": name}, active=True))


def _for_lookup(devices: list[tuple[Device, str, str]]) -> list[object]:
    """Every tune measures the bandwidth anew, and no answer depends on it."""
    return [(replace(device, copy_gbps=None), *versions) for device, *versions in devices]
