"""One key's results in this machine's store and on the team's server. Neither can fail a launch."""

import time
import warnings
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from itertools import islice

from warptune import api
from warptune.client import Client
from warptune.dropin.contest import LABELS, Known
from warptune.dropin.naming import VARIANT, Listing, mark
from warptune.kernels.core.errors import InputError, NotFoundError, WarptuneError
from warptune.kernels.core.fields import Values
from warptune.kernels.core.space import Config
from warptune.service import limits
from warptune.service.lookup.ranking import Lookup
from warptune.service.records import Candidate, KernelDescription, Question, Result
from warptune.service.store.results import Store
from warptune.service.tuning import RELATED_RUNS, trial_of
from warptune.settings import settings
from warptune.tuner.backends.devices import Attached, clocks_mhz
from warptune.tuner.records import Fingerprint, Launch, Trial

RETRY_AFTER_S = 60.0
BATCH = limits.RESULTS // 2
# Begins an entry of a result's `rivals` that goes on with the marks of all configs that its search had.
_OFFERED = "configs:"

_down_until: dict[tuple[str, str], float] = {}


class Memory:
    """`checks` is a hash of what the configs are judged by. Trials judged otherwise do not count."""

    def __init__(
        self,
        description: KernelDescription,
        values: Values,
        listing: Listing,
        local: Attached,
        fingerprint: Fingerprint,
        checks: str,
    ) -> None:
        self._description, self._values, self._listing = description, values, listing
        self._local, self._fingerprint, self._checks = local, fingerprint, checks
        self._name = description.name
        self._theirs: list[Result] = []
        self.candidates: list[Candidate] = []

    def recall(self) -> Known:
        """Also finds `candidates`: pins, and the winners of this and other keys, best first."""
        fingerprint = self._fingerprint
        question = Question(
            self._name, self._values, fingerprint.device, None,
            fingerprint.driver, fingerprint.compiler, fingerprint.source,
        )  # fmt: skip
        results, remote = [], []
        if client := self._server():
            with _surviving("read"), suppress(NotFoundError):
                self._theirs = self._fetch(client)
                with suppress(InputError):
                    remote = client.best(**vars(question)).candidates
        if store := self._store():
            with _surviving("store"):
                self._introduce(store)
                store.add_many(self._theirs)
                results = self._history(store)
                seats = {result.id for result in results if result.winner}
                if others := [r for r in self._theirs if r.winner and r.id not in seats]:
                    store.set_winners(others)
                    results = self._history(store)
                with suppress(InputError):  # a registered namesake has another key
                    self.candidates = Lookup(api.catalog(), question).candidates()
        self.candidates = remote or self.candidates
        self._share(results)  # what was tuned while the server was away
        return self._known(results or sorted(self._theirs, key=lambda result: result.measured_at))

    def related(self) -> list[dict[Config, float | None]]:
        """The times of the nearest keys, and of this one under other fingerprints, to steer a search."""
        problems = {tuple(item.problem.items()): item.problem for item in self.candidates}
        runs: dict[object, dict[Config, float | None]] = {}
        for number, problem in enumerate(islice(problems.values(), RELATED_RUNS)):
            found: list[Result] = []
            if client := self._server():
                with _surviving("read"), suppress(NotFoundError, InputError):
                    found = list(islice(client.results(self._name, problem), limits.RESULTS))
            if not found and (store := self._store()):
                with _surviving("store"):
                    wanted = {"kernel": self._name, "problem": problem}
                    found = store.results(wanted, winning=False, offset=0, limit=limits.RESULTS)
            for result in found:
                if (problem, result.fingerprint) != (self._values, self._fingerprint):
                    run = runs.setdefault((number, result.fingerprint), {})
                    run.setdefault(self._listing.read(result.config), result.time_us)
        return list(runs.values())[:RELATED_RUNS]

    def keep(
        self, trials: Collection[Trial], winner: Trial | None, launches: Mapping[Config, tuple[Launch, ...]]
    ) -> None:
        clocks = clocks_mhz(self._local)
        results = [self._result(trial, launches.get(trial.config, ()), clocks) for trial in trials]
        if winner is not None and results:
            offered = _OFFERED + "".join(map(mark, self._listing.configs))
            results[0] = replace(results[0], rivals=(offered,))
        results = [replace(r, winner="overall") if winner and r.id == winner.id else r for r in results]
        if store := self._store():
            with _surviving("store"):
                store.add_many(results)
                store.set_winners([result for result in results if result.winner])
        self._share(results)

    def _known(self, results: Sequence[Result]) -> Known:
        trials, seated, offered = {}, None, set()
        for result in results:
            if result.checks != self._checks:
                continue
            for marks in (item.removeprefix(_OFFERED) for item in result.rivals if item.startswith(_OFFERED)):
                offered |= {marks[start : start + 8] for start in range(0, len(marks), 8)}
            if (config := self._listing.read(result.config)) in self._listing.configs:
                trials[config] = replace(trial_of(result), config=config)
                seated = config if result.winner else seated
        if not any(trial.status == "ok" for trial in trials.values()):
            trials = {config: trial for config, trial in trials.items() if trial.status == "crashed"}
        return Known(trials, seated, frozenset(offered))

    def _result(self, trial: Trial, launches: tuple[Launch, ...], clocks: dict[str, int]) -> Result:
        shared = ("id", "status", "reason", "stage", "measured_at", "samples_us", "time_us")
        return Result(
            **{name: getattr(trial, name) for name in shared},
            kernel=self._name,
            problem=self._values,
            fingerprint=self._fingerprint,
            variant=VARIANT,
            config=trial.config.knobs,
            share_of_roof=None,
            launches=launches,
            clocks_mhz=clocks,
            checks=self._checks,
            verified=trial.reason != LABELS[None],
        )

    def _history(self, store: Store) -> list[Result]:
        return store.history(self._name, self._values, {VARIANT: self._fingerprint})

    def _introduce(self, store: Store) -> None:
        cache, local = api.catalog().now().cache, self._local
        if cache.kernels.get(self._name) != self._description:
            store.save_kernel(self._description)
        if all(device.id != local.device.id for device, _, _ in cache.devices):
            store.save_device(local.device, local.driver, local.compiler)

    def _fetch(self, client: Client) -> list[Result]:
        try:
            found = client.results(self._name, self._values, device=self._fingerprint.device)
            return [result for result in found if result.fingerprint == self._fingerprint]
        except InputError:  # it knows a function with this name and another key
            return []

    def _share(self, results: Sequence[Result]) -> None:
        """Sends those that the server lacks, the winner last."""
        had = {result.id for result in self._theirs}
        lacking = [
            replace(result, config=config.knobs)
            for result in sorted(results, key=lambda result: result.winner is not None)
            if result.id not in had and (config := self._listing.read(result.config)) in self._listing.configs
        ]
        if lacking and _is_up("write") and (client := self._server()):
            with _surviving("write"):
                for start in range(0, len(lacking), BATCH):
                    batch = lacking[start : start + BATCH]
                    client._send_tuning(self._description, self._local.device, batch, self._theirs)
                self._theirs += lacking

    def _server(self) -> Client | None:
        return api.server(retries=0) if _is_up("read") else None

    def _store(self) -> Store | None:
        if _is_up("store"):
            with _surviving("store"):
                return api.catalog().store
        return None


def _place(use: str) -> str:
    return settings().db if use == "store" else settings().url or ""


def _is_up(use: str) -> bool:
    return time.monotonic() >= _down_until.get((_place(use), use), 0.0)


@contextmanager
def _surviving(use: str) -> Iterator[None]:
    """Warns once for a store or a server, and stops that use of it for a while."""
    try:
        yield
    except WarptuneError as error:
        place = _place(use)
        if all(place != known for known, _ in _down_until):
            warnings.warn(f"{error} warptune.autotune goes on without it.", RuntimeWarning, stacklevel=3)
        _down_until[place, use] = time.monotonic() + RETRY_AFTER_S
