"""Checks each case, times it in rounds until it can be judged, and confirms a change in new processes."""

import itertools
import math
import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from statistics import fmean, geometric_mean, median

from warptune.check.entries import PlannedCase
from warptune.kernels.core.errors import WarptuneError
from warptune.service.history import verdicts
from warptune.service.history.records import Verdict
from warptune.tuner.backends.devices import Attached
from warptune.tuner.measure import significance
from warptune.tuner.measure.significance import LOOKS, MOST_ROUNDS, Estimate, Finding
from warptune.tuner.workers.sides import Round, Side, SideFailure, Workload, time_round, together

_MOST_STALLED = 0.9


@dataclass
class _Attempt:
    """One case's rounds in one set of processes."""

    entry: PlannedCase
    rounds: list[Round] = field(default_factory=list)
    finding: Finding | None = None
    machine: float = 0.0


class Measuring:
    """The caller holds the device. Without a `base`, cases are judged against their histories."""

    def __init__(self, head: Side, base: Side | None, local: Attached, say: Callable[[str], None]) -> None:
        self._head, self._base, self._local, self._say = head, base, local, say
        self._sides = [head, base] if base else [head]
        self._backend = local.device.backend
        self._seeds = itertools.count(random.SystemRandom().randrange(2**30))

    def run(self, entries: Sequence[PlannedCase]) -> float | None:
        """Gives each entry its verdict, and returns the time of a copy of 1 GB."""
        try:
            return self._run(entries)
        finally:
            self._restart()  # the next holder of the device should find it empty

    def _run(self, entries: Sequence[PlannedCase]) -> float | None:
        self._attach()
        for entry in entries:
            self._say(f"checking {entry.case.name}")
            self._admit(entry)
        first = [_Attempt(entry) for entry in entries if entry.task]
        self._cases = len(first)
        copy_us = self._time(first)
        changed = [attempt for attempt in first if attempt.finding in ("regression", "faster")]
        reruns = {id(attempt): _Attempt(attempt.entry) for attempt in changed}
        if reruns:
            self._restart()
            self._time(list(reruns.values()), "confirming")
        for attempt in first:
            if attempt.entry.task:
                self._conclude(attempt, reruns.get(id(attempt)))
        return copy_us

    def _restart(self) -> None:
        for ended in together([side.restart for side in self._sides]):
            ended.result()

    def _attach(self) -> None:
        ours, *theirs = together([partial(side.attach, self._local.address) for side in self._sides])
        ours.result()
        if theirs and (error := theirs[0].exception()):
            raise WarptuneError(f"In the base revision: {error}") from error

    def _turns(self, entry: PlannedCase) -> list[tuple[Side, Workload]]:
        """It restarts any worker that an earlier case has crashed."""
        self._attach()
        pairs = zip(self._sides, (entry.task, entry.base_task), strict=False)
        return [(side, task) for side, task in pairs if task]

    def _admit(self, entry: PlannedCase) -> None:
        seed = next(self._seeds)
        admitted = together([partial(side.admit, task, seed) for side, task in self._turns(entry)])
        if entry.task is None:  # it does not run on this device today, but may have
            found = [future.result().variant for future in admitted if not future.exception()]
            if found and entry.case.listed_variant in ("", *found):
                entry.update(verdict="vanished")
            return
        assert entry.space is not None
        variant = entry.space.variants[entry.task.config.variant]
        entry.update(variant=variant.name, config=entry.task.config.knobs, source=variant.source)
        try:
            config = admitted[0].result()
            if entry.base_task:
                entry.base_task = replace(entry.base_task, config=admitted[1].result())
                if entry.base_task.config != config:
                    entry.note(f"The base revision timed another config: {entry.base_task.config}.")
        except SideFailure as failure:
            self._blame(entry, failure)
        except WarptuneError as error:
            if admitted[0].exception():
                raise WarptuneError(f"The case {entry.case.name!r} cannot run: {error}") from error
            self._go_without_base(entry, str(error), excused=False)

    def _blame(self, entry: PlannedCase, failure: SideFailure) -> None:
        if failure.side is not self._head:
            self._go_without_base(entry, failure.reason, excused=failure.status == "wrong")
        else:
            verdict: Verdict = "inconclusive" if failure.out_of_memory else "wrong"
            entry.settle(verdict, f"{failure.reason[0].upper()}{failure.reason[1:]}.")

    def _go_without_base(self, entry: PlannedCase, why: str, excused: bool) -> None:
        """A case that the base revision lists is not new just because our copy of that cannot run it."""
        entry.base_task = None
        verdict = "new" if excused or entry.old is None else "inconclusive"
        entry.update(verdict=verdict, reason=f"The base revision cannot run it: {why.rstrip('.')}.")

    def _time(self, attempts: list[_Attempt], doing: str = "timing") -> float | None:
        """A round of every open case, then the next, so that no passing disturbance covers one case's all."""
        if not attempts:
            return None
        self._attach()
        copy_us = 1e6 / self._head.copy_gbps()
        for number in range(1, MOST_ROUNDS[self._backend] + 1):
            for attempt in attempts:
                self._say(f"{doing} {attempt.entry.case.name}, round {number}")
                self._round(attempt)
                if number in LOOKS and attempt.entry.task:
                    self._look(attempt, copy_us)
            attempts = [
                a for a in attempts if a.entry.task and (number < LOOKS[0] or a.finding == "inconclusive")
            ]
        return round(copy_us, 3)

    def _round(self, attempt: _Attempt) -> None:
        entry = attempt.entry
        while entry.task:
            try:
                return attempt.rounds.append(time_round(self._turns(entry), next(self._seeds)))
            except SideFailure as failure:
                self._blame(entry, failure)

    def _look(self, attempt: _Attempt, copy_us: float) -> None:
        entry, attempt.finding = attempt.entry, None
        if (estimate := self._estimate(entry, attempt.rounds)) is None:
            return
        attempt.machine = 0.0
        if self._backend == "cpu":
            stalled = len(self._sides) * fmean(one.stalled for one in attempt.rounds)
            attempt.machine = -math.log1p(-min(max(stalled, 0), _MOST_STALLED))
        earlier = [p.copy_us for p in entry.baseline.points if p.copy_us] if entry.baseline else []
        if earlier and not self._base:
            attempt.machine = max(
                attempt.machine, math.copysign(1, estimate.change) * math.log(copy_us / median(earlier))
            )
        attempt.finding = significance.judge(estimate, entry.case.threshold, self._cases, attempt.machine)

    def _estimate(self, entry: PlannedCase, rounds: list[Round]) -> Estimate | None:
        ours = [one.times_us[0] for one in rounds]
        if entry.base_task:
            return significance.paired(ours, [one.times_us[1] for one in rounds], self._backend)
        if self._base or (baseline := entry.baseline) is None:
            return None
        history = [point.time_us for point in baseline.points]
        return significance.against_history(
            significance.Timed.of(ours), history, baseline.spread, baseline.spread_dof, self._backend
        )

    def _conclude(self, first: _Attempt, rerun: _Attempt | None) -> None:
        entry, rounds = first.entry, first.rounds + (rerun.rounds if rerun else [])
        time_us = geometric_mean(one.times_us[0] for one in rounds)
        rounds_us = tuple(verdicts.rounded(one.times_us[0]) for one in rounds)
        entry.update(time_us=verdicts.rounded(time_us), rounds_us=rounds_us)
        if (estimate := self._estimate(entry, rounds)) is None:
            return entry.settle(entry.case.verdict if self._base else "new", entry.case.reason)
        entry.update(**verdicts.figures(time_us, estimate))
        for note in verdicts.timer_notes(estimate, entry.case.threshold):
            entry.note(note)
        entry.settle(*_verdict(first, rerun, estimate))


def _verdict(first: _Attempt, rerun: _Attempt | None, estimate: Estimate) -> tuple[Verdict, str]:
    threshold = first.entry.case.threshold
    if first.finding == "pass":
        return "pass", ""
    if rerun and rerun.finding == first.finding == "regression":
        return "regression", f"{verdicts.slower(estimate, threshold)}, and again in a rerun."
    if rerun and rerun.finding == first.finding:
        return "faster", ""
    if rerun and first.finding == "faster" and rerun.finding == "pass":
        return "pass", ""
    if rerun:
        return "inconclusive", "A rerun did not confirm what the first timing showed."
    return "inconclusive", verdicts.doubt(estimate, threshold, first.machine)
