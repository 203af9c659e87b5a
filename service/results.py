"""What tuning and launching need of results: the interface, the store behind it, and one problem's part."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import Any, Protocol

from warptune.kernels.core.errors import InputError
from warptune.kernels.core.fields import Values
from warptune.kernels.core.hashing import digest
from warptune.kernels.core.space import Config
from warptune.service.lookup.answers import config_of
from warptune.service.lookup.catalog import Catalog
from warptune.service.lookup.learning import learn
from warptune.service.lookup.ranking import look_up
from warptune.service.records import ClientQuestion, KernelDescription, Ranking, Result, Tuning
from warptune.tuner.backends.devices import Attached
from warptune.tuner.records import FAULTS, Device, Fingerprint, Trial

HINTS = 3
RELATED_RUNS = 3
# Of each status, the newest so many.
MAX_FAULTS = 5000
_SHARED = (
    "id",
    "status",
    "reason",
    "stage",
    "launches",
    "clocks_mhz",
    "measured_at",
    "samples_us",
    "out_of_memory",
)


class Results(Protocol):
    def rank(self, question: ClientQuestion) -> Ranking: ...

    def trials(self, question: ClientQuestion) -> list[Result]:
        """Of the problem on the device, under any fingerprint, oldest first."""

    def faults(self, question: ClientQuestion) -> list[Result]:
        """The kernel's trials on the device that were wrong or crashed, on any problem."""

    def add(self, tuning: Tuning) -> None:
        """Its winners are set unless a config that they did not race has won meanwhile."""

    def send(self) -> None:
        """Passes on what was added, if that is kept elsewhere, or else learns from it."""


class StoredResults:
    def __init__(self, catalog: Catalog, by: str = "") -> None:
        self.catalog, self._by = catalog, by
        self._tuned: dict[str, KernelDescription] = {}

    def rank(self, question: ClientQuestion) -> Ranking:
        return look_up(self.catalog, question, self._by).ranking()

    def trials(self, question: ClientQuestion) -> list[Result]:
        return look_up(self.catalog, question, self._by).trials()

    def faults(self, question: ClientQuestion) -> list[Result]:
        if (store := self.catalog.store) is None:
            return []
        wanted = {"kernel": question.kernel, "device": question.device}
        found = (store.results(wanted | {"status": x}, winning=False, limit=MAX_FAULTS) for x in FAULTS)
        return list(chain(*found))

    def add(self, tuning: Tuning) -> None:
        catalog, description = self.catalog.now(), tuning.kernel
        store, known = catalog.writable, catalog.cache.kernels.get(description.name, [])
        if any(item.description.external for item in known):
            raise InputError(
                f"The kernel {description.name!r} is registered without code; choose another name."
            )
        if not tuning.results:
            return
        if not any((item.owner, item.description) == (self._by, description) for item in known):
            store.save_kernel(description, self._by, latest=False)
        self._save_device(catalog, tuning.device)
        if not (winners := [result for result in tuning.results if result.winner]):
            store.add(*tuning.results)
            return
        with store.changing() as connection:
            store.insert(connection, tuning.results)
            raced = {*tuning.rivals, *(winner.id for winner in winners)}
            sources = {source for winner in winners for source in (winner.fingerprint.source, *winner.rivals)}
            holders = store.comparable(connection, winners[0], winning=True)
            # One from before spaces were stored, or an upload, is of any space that has its config.
            holders = [
                x
                for x in holders
                if x.fingerprint.source in sources
                and (x.space == winners[0].space if x.space else description.takes(x))
            ]
            if all(x.id in raced for x in holders if x.verified):
                replaced = {x.fingerprint.source for x in winners if x.space}
                store.remove_winners(
                    connection, [x for x in holders if not x.space and x.fingerprint.source in replaced]
                )
                store.set_winners(connection, [x for x in winners if not store.has_failed(connection, x)])
                store.describe(connection, description, self._by)
        self._tuned[description.name] = description

    def send(self) -> None:
        """Fits the models that the new winners have made due."""
        tuned, self._tuned = self._tuned, {}
        for description in tuned.values():
            learn(self.catalog, description)

    def _save_device(self, catalog: Catalog, device: Device) -> None:
        """A model that was described in full keeps all but its bandwidth, which every tune measures anew."""
        known = next(
            (item for item in catalog.devices() if item.id == device.id and item.memory_bytes), device
        )
        device = replace(known, copy_gbps=device.copy_gbps or known.copy_gbps)
        if all(device != stored for stored, _, _ in catalog.cache.devices):
            catalog.writable.save_device(device, *catalog.newest(device) or ("", ""))


@dataclass
class ProblemResults:
    """One problem on one attached device, under this process's code.

    `timing` is for an author's own timer.
    """

    source: Results
    description: KernelDescription
    values: Values
    local: Attached
    inputs: str = ""
    timing: str = ""
    _rivals: list[str] = field(default_factory=list)

    @property
    def question(self) -> ClientQuestion:
        return question_for(self.description, self.values, self.local, inputs=self.inputs)

    def rank(self) -> Ranking:
        return self.source.rank(self.question)

    def fingerprint(self, variant: str) -> Fingerprint:
        used = self.local.fingerprint(self.description.sources[variant])
        return replace(used, timing=self.timing or used.timing)

    def trials(self) -> list[Result]:
        """Those under this process's fingerprints. The winners among them are the ones to race."""
        found = [result for result in self.source.trials(self.question) if self._is_own(result)]
        self._rivals = [result.id for result in found if result.winner]
        return found

    def faults(self) -> list[Result]:
        """On any problem, under this process's fingerprints."""
        return list(filter(self._is_own, self.source.faults(self.question)))

    def related(self, ranking: Ranking) -> list[list[Trial]]:
        """Runs that can steer a search, each with times that compare with one another.

        First comes this problem under other fingerprints or on other devices, then the nearest tuned
        problems.
        """
        here, runs = self.local.device.id, []
        places = [
            (self.values, here),
            *((x.result.problem, x.result.fingerprint.device) for x in ranking.winners if not x.predicted),
        ]
        places.sort(key=lambda place: place[0] != self.values)
        for problem, device in {digest(place): place for place in places}.values():
            question = replace(self.question, problem=problem)
            found: dict[Fingerprint, dict[Config, Trial]] = {}
            for result in self.source.trials(
                question if device == here else replace(question, device=device, model=None)
            ):
                own = (
                    problem == self.values
                    and self._is_own(result)
                    and result.checks == self.description.checks
                )
                if result.variant in self.description.sources and not own and is_searched(result):
                    found.setdefault(replace(result.fingerprint, source=""), {})[config_of(result)] = (
                        trial_of(result)
                    )
            runs += [list(run.values()) for run in reversed(found.values())]
            if len(runs) >= RELATED_RUNS:
                break
        return runs[:RELATED_RUNS]

    def result(self, trial: Trial, **more: Any) -> Result:
        sources = [
            item.source for item in self.description.variants if item.backend == self.local.device.backend
        ]
        more.setdefault("share_of_roof", None)
        return Result(
            **{name: getattr(trial, name) for name in (*_SHARED, "time_us")},
            kernel=self.description.name,
            problem=self.values,
            fingerprint=self.fingerprint(trial.config.variant),
            variant=trial.config.variant,
            config=trial.config.knobs,
            checks=self.description.checks,
            inputs=self.inputs,
            rivals=tuple(sources) if trial.stage == "final" else (),
            space=self.description.space if trial.stage == "final" else "",
            **more,
        )

    def add(self, results: Sequence[Result], device: Device | None = None) -> None:
        self.source.add(Tuning(self.description, device or self.local.device, list(results), self._rivals))

    def _is_own(self, result: Result) -> bool:
        return result.variant in self.description.sources and result.fingerprint == self.fingerprint(
            result.variant
        )


def question_for(
    description: KernelDescription, values: Values, local: Attached, **more: Any
) -> ClientQuestion:
    """With this machine's own fingerprint."""
    return ClientQuestion(
        description.name,
        dict(values),
        local.device.id,
        driver=local.driver,
        compiler=local.compiler,
        description=description,
        model=local.device,
        **more,
    )


def is_searched(result: Result) -> bool:
    """A check that passed has no time, so a search has yet to measure its config."""
    return result.status != "ok" or result.time_us is not None


def trial_of(result: Result) -> Trial:
    shared = {name: getattr(result, name) for name in _SHARED}
    if result.time_us and not result.samples_us:  # a time outlasts its samples
        shared["samples_us"] = (result.time_us,)
    return Trial(config_of(result), **shared)
