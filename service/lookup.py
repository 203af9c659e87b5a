"""Answers "what should I launch?" from winners alone, and says how well the answer matches."""

import typing
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import Any

import torch

from warptune.kernels.declare import Kernel
from warptune.kernels.errors import InputError, NotFoundError, WarptuneError
from warptune.kernels.fields import format_values
from warptune.kernels.space import Config, Space
from warptune.service.catalog import Catalog, check_variant
from warptune.service.records import Answer, Candidate, Match, Question, Result
from warptune.tuner import compiling, defaults
from warptune.tuner.devices import TIMING
from warptune.tuner.records import Device, Fingerprint, Launch

MATCHES: tuple[Match, ...] = typing.get_args(Match)
MAX_CANDIDATES = 16


@dataclass(frozen=True)
class _Lead:
    winner: Result
    match: Match
    differs: list[str]

    @property
    def config(self) -> Config:
        return Config.of(self.winner.variant, self.winner.config)


class Lookup:
    """One question, resolved against a catalog."""

    def __init__(self, catalog: Catalog, question: Question) -> None:
        self._catalog, self._question = catalog, question
        description, self._atlas = catalog.kernel(question.kernel)
        check_variant(description, question.variant)
        self._place = self._atlas.place(question.problem)
        backends = {variant.backend for variant in description.variants}
        self._device = (
            catalog.only_device(backends) if question.device is None else catalog.device(question.device)
        )
        self._sources = {v.name: v.source for v in description.variants if v.backend == self._device.backend}
        self._sent = (question.source or "").replace(",", " ").split()
        driver, compiler = catalog.newest(self._device) or (None, None)
        self._driver, self._compiler = question.driver or driver, question.compiler or compiler
        self._space: Space | None = None
        if (code := self._atlas.code) is not None:
            problem = code.problem(**self._place.values)
            if code.bytes(problem) > (self._device.memory_bytes or 0):
                check_fits(code, problem, self._device)
            self._space = Space(code, problem, self._device.backend, question.variant)
        self._leads = self._rank()

    def candidates(self) -> list[Candidate]:
        return [Candidate(x.winner.variant, x.winner.config, x.match, x.winner.problem) for x in self._leads]

    def failures(self) -> dict[Config, str]:
        """Configs whose last trial of this very problem failed. They are never borrowed or guessed."""
        if self._catalog.store is None or (self._leads and self._leads[0].match == "exact"):
            return {}
        prints = {variant: self._fingerprint(variant) for variant in self._sources}
        history = self._catalog.store.history(self._atlas.name, self._place.values, prints)
        checks = self._atlas.code.checks if self._atlas.code else None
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
        asked = f"{self._atlas.name} {format_values(self._place.values)}"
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

    def _rank(self) -> list[_Lead]:
        archs = {device.id: device.arch for device in self._catalog.devices()}
        ranked: list[tuple[Any, _Lead]] = []
        for winner in self._catalog.winners(self._atlas.name):
            if winner.variant not in self._sources or self._question.variant not in (None, winner.variant):
                continue
            place = self._atlas.stored_place(winner.problem)
            if place is None or place.options != self._place.options:
                continue
            lead = self._lead(winner, place.values)
            tier: float = MATCHES.index(lead.match)
            if winner.winner != "overall" and self._question.variant is None:
                if lead.match != "exact":
                    continue
                tier = MATCHES.index("stale") + 0.5  # for when the overall winner is no longer legal
            other_arch = archs.get(winner.fingerprint.device) != self._device.arch
            # Two branches of one kernel can each have an overall winner. Ours is the one that beat our code.
            strangers = len(set(winner.rivals) - set(self._sent or self._sources.values()))
            rank = (tier, other_arch, self._place.distance(place), len(lead.differs), strangers)
            ranked.append(((*rank, winner.origin == "shipped", -winner.measured_at.timestamp()), lead))
        ranked.sort(key=lambda item: item[0])
        legal = (lead for _, lead in ranked if self._space is None or self._space.allows(lead.config))
        return list(islice(legal, MAX_CANDIDATES))

    def _lead(self, winner: Result, values: dict[str, Any]) -> _Lead:
        problem = [name for name, value in self._place.items if values[name] != value]
        ours, theirs = self._fingerprint(winner.variant, winner.fingerprint.source), winner.fingerprint
        stale = [
            name
            for name in ("driver", "compiler", "source", "timing")
            if getattr(ours, name) not in ("", getattr(theirs, name))
        ]
        if ours.device != theirs.device:
            return _Lead(winner, "other_device", [*problem, "device", *stale])
        return _Lead(winner, "nearest" if problem else "stale" if stale else "exact", problem + stale)

    def _fingerprint(self, variant: str, seen: str = "") -> Fingerprint:
        """What the caller has. It sends its sources as a set, so a winner's own is looked for among them."""
        source = self._sources[variant]
        if self._sent:
            source = next((item for item in (seen, source) if item in self._sent), ",".join(self._sent))
        timing = TIMING[self._device.backend]
        return Fingerprint(self._device.id, self._driver or "", self._compiler or "", source, timing)

    def _answer(self, config: Config, launches: tuple[Launch, ...], lead: _Lead | None) -> Answer:
        own = lead.winner if lead and lead.match == "exact" else None
        fingerprint = self._fingerprint(config.variant, lead.winner.fingerprint.source if lead else "")
        return Answer(
            kernel=self._atlas.name,
            problem=self._place.values,
            device=self._device.id,
            variant=config.variant,
            config=config.knobs,
            match=lead.match if lead else "heuristic",
            differs=lead.differs if lead else [],
            launches=launches,
            time_us=own.time_us if own else None,
            share_of_roof=own.share_of_roof if own else None,
            fingerprint=fingerprint if self._driver else None,
            measured=lead.winner if lead else None,
            checked=self._space is not None or own is not None,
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
