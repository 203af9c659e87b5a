"""Answers "what should I launch?" from winners alone, and says how well the answer matches."""

import math
import typing
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, partial
from itertools import islice
from typing import Any

import torch

from warptune.kernels.core.declarations import MAX_CONFIGS, Kernel
from warptune.kernels.core.errors import InputError, NotFoundError, WarptuneError
from warptune.kernels.core.fields import format_values
from warptune.kernels.core.space import Config, Space
from warptune.service.lookup.catalog import Catalog, check_variant
from warptune.service.lookup.index import IndexEntry, Kind
from warptune.service.records import Answer, Candidate, Match, Question, Result
from warptune.tuner.backends import compiling
from warptune.tuner.backends.devices import TIMING
from warptune.tuner.records import Device, Fingerprint, Launch
from warptune.tuner.search import defaults

MATCHES: tuple[Match, ...] = typing.get_args(Match)
MAX_CANDIDATES = 16
# In a seat's score, its kind of match outweighs its architecture, and that outweighs any distance.
_PER_MATCH, _OTHER_ARCH = 1e5, 1e4


@dataclass(frozen=True)
class _Lead:
    seat: IndexEntry
    match: Match
    differs: list[str]

    @property
    def winner(self) -> Result:
        return self.seat.result

    @property
    def config(self) -> Config:
        return Config.of(self.winner.variant, self.winner.config)


class Lookup:
    """One question, resolved against a catalog."""

    def __init__(self, catalog: Catalog, question: Question) -> None:
        catalog = catalog.now()
        self._catalog, self._question, self._edition = catalog, question, catalog.cache.edition
        description, self._problem_type = catalog.kernel(question.kernel)
        self._external = description.external
        self._variants = {variant.name: variant for variant in description.variants}
        check_variant(description, question.variant)
        self._place = self._problem_type.place(question.problem)
        backends = {variant.backend for variant in description.variants}
        self._device = (
            catalog.only_device(backends) if question.device is None else catalog.device(question.device)
        )
        self._sources = {v.name: v.source for v in description.variants if v.backend == self._device.backend}
        self._sent = (question.source or "").replace(",", " ").split()
        driver, compiler = catalog.newest(self._device) or (None, None)
        self._driver, self._compiler = question.driver or driver, question.compiler or compiler
        self._space: Space | None = None
        if (code := self._problem_type.code) is not None:
            problem = code.problem(**self._place.values)
            if code.bytes(problem) > (self._device.memory_bytes or 0):
                check_fits(code, problem, self._device)
            self._space = Space(code, problem, self._device.backend, question.variant)
        self._index = catalog.cache.index(self._problem_type)
        self._unchanged = self._index.watch(self._place)
        self._leads = list(islice(self._rank(), MAX_CANDIDATES))

    def watch(self) -> Callable[[], bool]:
        """Says whether the answer still holds as of the catalog's last refresh. It keeps little alive."""
        cache, edition, unchanged = self._catalog.cache, self._edition, self._unchanged
        # A change beyond the last candidate cannot alter a full list of this device's winners.
        radius = math.inf
        if len(self._leads) == MAX_CANDIDATES and (last := self._leads[-1]).match != "other_device":
            doubted = last.seat.imported and not self._external
            radius = math.inf if doubted else self._place.distance(last.seat.place) + 1e-6
        return lambda: cache.edition == edition and unchanged(radius)

    @property
    def settled(self) -> bool:
        """Whether `answer` will neither query nor compile."""
        exact = bool(self._leads) and self._leads[0].match == "exact"
        return exact or (self._space is None and self._place.items not in self._index.revisions)

    def candidates(self) -> list[Candidate]:
        return [
            Candidate(x.winner.variant, x.winner.config, x.match, x.winner.problem, x.seat.pin is not None)
            for x in self._leads
        ]

    def failures(self) -> dict[Config, str]:
        """Configs whose last trial of this very problem failed. They are never borrowed or guessed."""
        if self._catalog.store is None or (self._leads and self._leads[0].match == "exact"):
            return {}
        if self._place.items not in self._index.revisions:
            return {}
        store, name, values = self._catalog.store, self._problem_type.name, self._place.values
        if self._external:  # under any toolchain
            where = {
                "kernel": name,
                "problem": self._index.spellings(self._place),
                "device": self._device.id,
            }
            history = store.results(where, winning=False, offset=0, limit=MAX_CONFIGS)[::-1]
        else:
            history = store.history(name, values, {item: self._fingerprint(item) for item in self._sources})
        checks = self._problem_type.code.checks if self._problem_type.code else None
        return {
            Config.of(r.variant, r.config): r.reason for r in standing(history, checks) if r.status != "ok"
        }

    def answer(self) -> Answer:
        """The first lead that still compiles; failing that, the occupancy model's default."""
        space = self._space
        failed = self.failures()
        for lead in self._leads:
            if lead.match == "exact" or (space is None and lead.config not in failed):
                own = lead.match in ("exact", "stale")
                return self._answer(lead.config, lead.winner.launches if own else (), lead)
            if space is None:
                continue
            built = compiling.build_unless_failed(failed, space, self._device, lead.config)
            if built.status == "ok":
                return self._answer(lead.config, built.launches, lead)
        asked = f"{self._problem_type.name} {format_values(self._place.values)}"
        if space is None:
            raise NotFoundError(
                f"Nothing like {asked} has been tuned, and its code is not here to suggest a default."
            )
        built = defaults.default(space, partial(compiling.build_unless_failed, failed, space, self._device))
        if built.status != "ok":
            raise NoConfigError(
                f"No config of {asked} works on {self._device.id}; {built.config}: {built.reason}."
            )
        return self._answer(built.config, built.launches, None)

    def _rank(self) -> Iterator[_Lead]:
        archs = {device.id: device.arch for device in self._catalog.devices()}
        asked, here = self._question.variant, self._device
        ours = set(self._sent or self._sources.values())
        allows = cache(self._space.allows) if self._space else self._declared

        def cost(kind: Kind) -> float:
            device, variant, overall, imported = kind
            if variant not in self._sources or not (variant == asked if asked else overall):
                return math.inf
            tier = MATCHES.index("nearest" if device == here.id else "other_device")
            # Where warptune can check a kernel, what it has checked comes first.
            doubt = 0.5 * (imported and not self._external)
            return (tier + doubt) * _PER_MATCH + (archs.get(device) != here.arch) * _OTHER_ARCH

        def own(seat: IndexEntry) -> float:
            device, variant, overall, imported = seat.kind
            if device != here.id or variant not in self._sources or asked not in (None, variant):
                return cost(seat.kind)
            if imported and not self._external:
                return cost(seat.kind)
            match = self._lead(seat).match
            if asked or overall:
                return (-1 if seat.pin else MATCHES.index(match)) * _PER_MATCH
            # A variant's own winner, for when the overall one is no longer legal.
            return (MATCHES.index("stale") + 0.5) * _PER_MATCH if match == "exact" else math.inf

        def tie_break(lead: _Lead) -> tuple[Any, ...]:
            winner = lead.winner
            # Two branches of one kernel can each have an overall winner. Ours is the one that beat our code.
            strangers = len(set(winner.rivals) - ours)
            trust = (lead.seat.pin is None, not winner.verified, len(lead.differs), strangers)
            return *trust, winner.origin == "shipped", -winner.measured_at.timestamp()

        for ties in self._index.group(self._place).ordered(self._place, cost, own):
            leads = sorted(map(self._lead, ties), key=tie_break)
            yield from (lead for lead in leads if allows(lead.config))

    def _declared(self, config: Config) -> bool:
        """A Python kernel's description may be another branch's, so there the caller's code decides."""
        return not self._external or self._variants[config.variant].declares(config.knobs)

    def _lead(self, seat: IndexEntry) -> _Lead:
        winner, theirs = seat.result, seat.result.fingerprint
        pairs = zip(self._place.items, seat.place.items, strict=True)
        problem = [name for (name, value), (_, other) in pairs if other != value]
        ours = self._fingerprint(winner.variant, theirs)
        stale = [
            name
            for name in ("driver", "compiler", "source", "timing")
            if getattr(ours, name) not in ("", getattr(theirs, name))
        ]
        if ours.device != theirs.device:
            return _Lead(seat, "other_device", [*problem, "device", *stale])
        match: Match = "nearest" if problem else "stale" if stale else "exact"
        return _Lead(seat, match, problem + stale)

    def _fingerprint(self, variant: str, seen: Fingerprint | None = None) -> Fingerprint:
        """What the caller has. It sends its sources as a set, so a winner's own is looked for among them."""
        source = self._sources[variant]
        if self._sent:
            known = (seen.source if seen else "", source)
            source = next((item for item in known if item in self._sent), ",".join(self._sent))
        if self._external and seen:
            # Another language's program has a toolchain of its own, which counts only if the caller names it.
            driver, compiler = self._question.driver or seen.driver, self._question.compiler or seen.compiler
            return Fingerprint(self._device.id, driver, compiler, source, seen.timing)
        timing = TIMING.get(self._device.backend, "")
        return Fingerprint(self._device.id, self._driver or "", self._compiler or "", source, timing)

    def _answer(self, config: Config, launches: tuple[Launch, ...], lead: _Lead | None) -> Answer:
        own = lead.winner if lead and lead.match == "exact" else None
        fingerprint = self._fingerprint(config.variant, lead.winner.fingerprint if lead else None)
        return Answer(
            kernel=self._problem_type.name,
            problem=self._place.values,
            device=self._device.id,
            variant=config.variant,
            config=config.knobs,
            match=lead.match if lead else "heuristic",
            differs=lead.differs if lead else [],
            launches=launches,
            time_us=own.time_us if own else None,
            share_of_roof=own.share_of_roof if own else None,
            fingerprint=fingerprint if self._driver or self._external else None,
            measured=lead.winner if lead else None,
            checked=self._space is not None or own is not None,
            verified=lead is not None and lead.winner.verified,
            pin=lead.seat.pin if lead and lead.match in ("exact", "stale") else None,
            candidates=self.candidates(),
        )


class NoConfigError(WarptuneError):
    """Every config that was considered fails."""


def standing(history: list[Result], checks: str | None, timeout_s: float = 0.0) -> list[Result]:
    """Each config's last trial, unless it would be judged differently now: by other checks, with more
    time to run, or with the device's memory free."""
    latest = {Config.of(result.variant, result.config): result for result in history}
    return [
        result
        for result in latest.values()
        if checks in (None, result.checks)
        and not (result.status == "timed_out" and timeout_s > (result.timeout_s or 0))
        and not result.reason.startswith(torch.OutOfMemoryError.__name__)
    ]


def check_fits(kernel: Kernel, problem: Any, device: Device) -> None:
    """Counts the storage of the inputs and outputs, which for a view is not the bytes it moves."""
    if device.memory_bytes is None:
        return
    needed = kernel.bytes(problem)
    with suppress(Exception):  # an input builder that needs real data leaves the estimate at `bytes`
        arguments = (*kernel.inputs(problem, "meta"), *kernel.outputs(problem, "meta"))
        needed = sum(x.untyped_storage().nbytes() for x in arguments if isinstance(x, torch.Tensor))
    if needed > device.memory_bytes:
        raise InputError(
            f"{kernel.name} {format_values(kernel.values(problem))} needs {needed / 2**30:,.1f} GiB, "
            f"and {device.id} has {device.memory_bytes / 2**30:,.1f} GiB."
        )
