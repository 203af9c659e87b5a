"""What a stored result is held to, and the order of one problem's winners. Lookup and the pages share it."""

import math
import typing
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

from warptune.service.lookup.catalog import Catalog, hashes
from warptune.service.lookup.index import IndexEntry, Kind
from warptune.service.records import KernelDescription, Match, Question, Result
from warptune.service.store.failures import holds_under, judged_alike
from warptune.tuner.backends.devices import TIMING
from warptune.tuner.records import Device, Fingerprint

MATCHES: tuple[Match, ...] = typing.get_args(Match)
EXACT, STALE, NEAREST, OTHER_DEVICE = range(4)


# Most questions look for the same few.
_fingerprint = lru_cache(maxsize=256)(Fingerprint)


@dataclass(slots=True)
class Criteria:
    """An empty driver or compiler matches any. `sent` are the source hashes that the caller has named."""

    description: KernelDescription
    device: Device
    driver: str
    compiler: str
    sent: tuple[str, ...] = ()
    variant: str | None = None
    # Of the variants that the device can run.
    sources: dict[str, str] = field(init=False, repr=False, compare=False)
    _compared: dict[object, tuple[Fingerprint, tuple[str, ...]]] = field(
        default_factory=dict, init=False, repr=False, compare=False
    )

    def __post_init__(self) -> None:
        self.sources = self.description.sources_by_backend.get(self.device.backend, {})

    @classmethod
    def of(
        cls,
        catalog: Catalog,
        description: KernelDescription,
        device: Device,
        question: Question | None = None,
    ) -> "Criteria":
        """Another language's program has a toolchain of its own, which counts only if the caller names it."""
        driver, compiler = (not description.external and catalog.newest(device)) or ("", "")
        if question is None:
            return cls(description, device, driver, compiler)
        sent = tuple(hashes(question.source))
        return cls(
            description,
            device,
            question.driver or driver,
            question.compiler or compiler,
            sent,
            question.variant,
        )

    def takes(self, result: Result) -> bool:
        return result.variant in self.sources and self.description.takes(result)

    def fingerprint(self, variant: str, seen: Fingerprint | None = None) -> Fingerprint:
        """What the caller has. It sends its sources as a set, so a winner's own is looked for among them."""
        description, source = self.description, self.sources.get(variant, "gone")
        if self.sent:
            if seen and seen.source in self.sent:
                source = seen.source
            elif source not in self.sent:
                source = ",".join(self.sent)
        if description.external and seen:
            driver, compiler = self.driver or seen.driver, self.compiler or seen.compiler
            return Fingerprint(self.device.id, driver, compiler, source, seen.timing)
        timing = TIMING.get(self.device.backend, "")
        if description.timing and (seen is None or seen.timing != timing):
            timing = description.timing
        return _fingerprint(self.device.id, self.driver, self.compiler, source, timing)

    def changes(self, variant: str, used: Fingerprint, checks: str = "") -> tuple[str, ...]:
        """What is not as it was when a result was measured."""
        return self.compared(variant, used, checks)[1]

    def compared(self, variant: str, used: Fingerprint, checks: str) -> tuple[Fingerprint, tuple[str, ...]]:
        """`fingerprint` and `changes`, which most of a kernel's results share."""
        key = variant, used.driver, used.compiler, used.source, used.timing, checks
        if (found := self._compared.get(key)) is None:
            ours = self.fingerprint(variant, used)
            changed = () if ours == used else _changed(ours, used)
            self._compared[key] = found = (
                ours,
                changed if judged_alike(checks, self.description.checks) else (*changed, "checks"),
            )
        return found

    def stale(self, result: Result) -> tuple[str, ...]:
        return self.changes(result.variant, result.fingerprint, result.checks)

    def counts(self, trial: Result) -> bool:
        """Whether a trial of the problem says anything of its config today."""
        if not (self.takes(trial) and judged_alike(trial.checks, self.description.checks)):
            return False
        used, ours = trial.fingerprint, self.fingerprint(trial.variant, trial.fingerprint)
        if trial.status == "ok" or self.description.external:
            return used.source == ours.source
        return holds_under(trial, ours)

    def tier(self, kind: Kind) -> float:
        """Of a winner of another problem. Lower is better, and infinite is not to be served."""
        device, variant, overall, imported = kind
        if variant not in self.sources or not (variant == self.variant if self.variant else overall):
            return math.inf
        # Where warptune can check a kernel, what it has checked comes first.
        return (NEAREST if device == self.device.id else OTHER_DEVICE) + 0.5 * self._doubts(imported)

    def own_tier(self, entry: IndexEntry) -> float:
        """Of a winner of the very problem."""
        device, variant, overall, imported = entry.kind
        if device != self.device.id or variant not in self.sources or self.variant not in (None, variant):
            return self.tier(entry.kind)
        if self._doubts(imported):
            return self.tier(entry.kind)
        stale = self.stale(entry.result)
        if self.variant or overall:
            return -1 if entry.pin else STALE if stale else EXACT
        # A variant's own winner, for when the overall one is no longer legal.
        return math.inf if stale else STALE + 0.5

    def tie_break(self, entry: IndexEntry) -> tuple[Any, ...]:
        winner = entry.result
        # Two branches of one kernel can each have an overall winner. Ours is the one that beat our code.
        strangers = len(set(winner.rivals) - set(self.sent or self.sources.values()))
        trust = (entry.pin is None, not winner.verified, len(self.stale(winner)), strangers)
        # And one that won among other knob values has not met all of ours. Older results have no space.
        other_space = {self.description.space: 0, "": 1}.get(winner.space, 2)
        return *trust, winner.origin == "shipped", other_space, -winner.measured_at.timestamp()

    def _doubts(self, imported: bool) -> bool:
        return imported and not self.description.external


def _changed(ours: Fingerprint, used: Fingerprint) -> tuple[str, ...]:
    names = ("driver", "compiler", "source", "timing")
    return tuple(name for name in names if getattr(ours, name) not in ("", getattr(used, name)))
