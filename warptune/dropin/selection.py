"""What happens at a new key: a stored winner is taken, a near one is borrowed, or the configs are tuned."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from typing import Any

import torch
import triton

from warptune.dropin import tuning, turns
from warptune.dropin.admitting import CallGate
from warptune.dropin.arguments import Call
from warptune.dropin.identity import Identity
from warptune.dropin.launcher import Launcher, build
from warptune.dropin.naming import Listing
from warptune.dropin.records import KeyResults
from warptune.dropin.runner import UNABLE, CallRunner, is_device_error
from warptune.dropin.vote import BlindError, DisagreementError, Vote
from warptune.kernels.core.errors import NoConfigError, NotFoundError, WarptuneError, warn
from warptune.kernels.core.fields import format_values
from warptune.kernels.core.space import Config
from warptune.service.lookup import answers
from warptune.service.records import Ranked, Ranking
from warptune.tuner.backends import devices, triton_internals
from warptune.tuner.backends.failures import explain
from warptune.tuner.records import Failure, Trial
from warptune.tuner.search.loop import none_passed

# Storing a trial takes about as long as the device's timer needs to measure one.
KEEP_EVERY_S = 1.0


@dataclass(frozen=True)
class Selected:
    """One that is not `lasting` serves this call alone: because the call's data is `blind`, or because
    nothing may run now. `timings` are in Triton's form, and `wrong` counts the configs that were refuted."""

    config: triton.Config
    origin: str
    checked_against: str | None = None
    timings: dict[triton.Config, list[float]] = field(default_factory=dict)
    lasting: bool = True
    blind: bool = False
    wrong: int = 0
    note: str = ""


def measuring_device() -> devices.Attached | None:
    """The interpreter is no device, so nothing from it is stored."""
    return None if triton.knobs.runtime.interpret else devices.gpu(torch.cuda.current_device())


class Selection:
    def __init__(self, tuner: Any, identity: Identity, call: Call, configs: Sequence[triton.Config]) -> None:
        self._tuner, self._call, self._name, self._options = (
            tuner,
            call,
            identity.name,
            tuner.warptune.options,
        )
        listing, self._local = self._place(configs)
        self._configs, self._may_run = listing.configs, call.may_run
        self._asked = f"{identity.name} {format_values(identity.keys.values(call))}"
        self._results = KeyResults(identity, call, listing, self._local)
        self._broken: dict[Config, Trial] = {}
        self._put_off = False

    def _place(self, configs: Sequence[triton.Config]) -> tuple[Listing, devices.Attached | None]:
        return Listing(configs), measuring_device()

    def _new_runner(self) -> CallRunner:
        launcher = Launcher(self._tuner, self._call, self._configs)
        return CallRunner(launcher, Vote(launcher), self._local, self._asked)

    def choose(self) -> Selected:
        try:
            selected = self._choose()
        except BlindError as error:
            note = f"{error} The first config runs, unchecked, until a call has other data."
            return Selected(self._configs[self._untuned()], "first", lasting=False, blind=True, note=note)
        return replace(selected, lasting=selected.lasting and not self._put_off)

    def _choose(self) -> Selected:
        results, on_miss = self._results, self._options.on_miss
        exported = results.exported()
        if choice := next(self._ranked(exported, results.is_own), None):
            return self._selected(choice.built.config, "stored", choice.ranked)
        if selected := self._stored(whole=on_miss == "tune") or self._carried_over(exported):
            return selected
        for ranking in (exported, results.ranking):
            if selected := self._admitted(ranking, lambda item: item.in_range):
                return replace(selected, origin="nearest")
        if on_miss == "error" and not self._put_off:
            raise NotFoundError(f"on_miss='error', and no winner is stored for {self._asked}.")
        for ranking in (exported, results.ranking) if on_miss == "nearest" or not self._may_run else ():
            for choice in self._ranked(ranking, lambda _: True):
                if self._admits(choice):
                    return replace(self._selected(choice.built.config, "nearest"), lasting=self._may_run)
                if self._may_run:
                    break
        if not self._may_run:
            return Selected(self._configs[self._untuned()], "first", lasting=False)
        _synchronise()  # which may wait for another rank, so not while that one waits for the key
        with turns.at_key(self._local, self._asked):  # whoever had it may have tuned just this
            return self._stored(whole=True) or self._tune()

    def _stored(self, whole: bool) -> Selected | None:
        """With `whole`, a search of this list that has configs left to measure does not count."""
        results = self._results
        results.recall()

        def is_decided(item: Ranked) -> bool:
            """The winner of a `warptune tune` has no grid of a call's, and stands whatever is listed now."""
            return _is_pinned(item) or (item.match == "exact" and not item.result.inputs)

        if selected := self._admitted(results.ranking, is_decided):
            return selected
        known = results.known
        left = known.to_measure(list(self._configs), self._options.trials)[1] if whole else 0
        complete = known.finished and not left
        if complete and known.passed and self._build(config := known.passed[0].config).status == "ok":
            return self._selected(config, "stored")
        return None

    def _carried_over(self, exported: Ranking | None) -> Selected | None:
        """A winner under another driver costs a check and no search, as does a file's under another grid."""
        results = self._results

        def in_file(item: Ranked) -> bool:
            return _is_pinned(item) or item.differs in ([], ["driver"])

        def in_store(item: Ranked) -> bool:
            is_alike = item.differs == ["driver"] and results.has_grid(item.result)
            return is_alike and results.has_met_all(item.result) and not results.known.finished

        return self._admitted(exported, in_file) or self._admitted(results.ranking, in_store)

    def _admitted(self, ranking: Ranking | None, wanted: Callable[[Ranked], bool]) -> Selected | None:
        for choice in self._ranked(ranking, wanted):
            if choice.ranked and self._admits(choice):
                origin = "pinned" if choice.ranked.pin else "stored"
                return self._selected(choice.built.config, origin, choice.ranked)
        return None

    def _ranked(self, ranking: Ranking | None, wanted: Callable[[Ranked], bool]) -> Iterator[answers.Pick]:
        if ranking is not None:
            with suppress(NoConfigError, NotFoundError):
                yield from answers.choices(
                    replace(ranking, winners=list(filter(wanted, ranking.winners))), None, self._build
                )

    def _untuned(self, unless: Config | None = None) -> Config:
        """The first config that builds and has not failed here. If there is none, the launch says why."""
        configs = [config for config in self._configs if config != unless] or list(self._configs)
        failed = self._results.failures
        return next((x for x in configs if x not in failed and self._build(x).status == "ok"), configs[0])

    def _admits(self, choice: answers.Pick) -> bool:
        gate = CallGate(self._results, self._runner, self._untuned, may_run=self._may_run)
        admitted = gate.admits(choice)
        self._put_off |= gate.put_off
        return admitted

    def _build(self, config: Config) -> Trial:
        """Whether it is on the list, compiles and fits, which the launch would have to find out anyway."""
        if config not in self._configs:
            return Trial(config, "compile_error", "it is not on the list")
        # Only the hook can prepare a descriptor, and that must run once on the caller's arguments.
        if config not in self._broken and not (self._configs[config].pre_hook and self._call.has_descriptor):
            try:
                built = build(self._tuner, self._call, self._configs[config])
                if not self._call.kwargs.get("warmup"):
                    triton_internals.load(built)
            except triton.TritonError as error:
                self._broken[config] = Trial(config, "compile_error", explain(error))
                warn(f"warptune set aside {self._name}'s config {config}: {explain(error)}")
        return self._broken.get(config) or Trial(config)

    @contextmanager
    def _runner(self) -> Iterator[CallRunner]:
        _synchronise()  # an earlier kernel's error is no config's
        with torch.no_grad():
            runner = self._new_runner()
            try:
                yield runner
            except (WarptuneError, Failure, triton.TritonError, *UNABLE):
                raise
            except Exception as error:
                if runner.has_run or is_device_error(error):
                    raise
                # If the copies are not the cause, the launch on the real arguments raises it again.
                raise BlindError(
                    f"{self._name} cannot be checked on copies of its arguments ({explain(error)})."
                ) from error
            finally:
                runner.release()
                if runner.crash is not None:  # this process is lost, but the next can avoid it
                    self._results.keep([runner.crash], None)
                try:
                    runner.close()
                finally:
                    self._results.send()

    def _tune(self) -> Selected:
        new = dict(self._broken)
        try:
            with self._runner() as runner:
                return self._search(runner, new)
        except DisagreementError as error:
            tried = {**self._results.known.trials, **new}
            ran = [x for x in self._configs if x in tried and tried[x].status in ("ok", "wrong")]
            first = min(ran, key=lambda config: tried[config].status != "ok")
            note = f"{error} Until then the first config that runs is launched, unchecked."
        except UNABLE as error:
            lacks_memory, first = isinstance(error, torch.OutOfMemoryError), self._untuned()
            cause = "do not fit in memory" if lacks_memory else "cannot be compared"
            note = f"Copies of the arguments of {self._asked} {cause}, so it runs untuned."
        warn(note)
        return Selected(self._configs[first], "first", note=note)

    def _search(self, runner: CallRunner, new: dict[Config, Trial]) -> Selected:
        results, budget, launcher, vote = self._results, self._options.trials, runner.launcher, runner.vote
        kept: set[str] = set()
        kept_at = time.monotonic()

        def keep(trials: list[Trial], winner: Trial | None = None) -> None:
            trials = [trial for trial in trials if trial.id not in kept or trial is winner]
            kept.update(trial.id for trial in trials)
            if trials and self._local:
                results.keep(trials, vote.against, winner, launcher.launches(self._local.device))

        def keep_the_settled() -> None:
            """So that a tune which is interrupted can resume. Those of the final race are stored together."""
            nonlocal kept_at
            if runner.repeats and time.monotonic() < kept_at + KEEP_EVERY_S:
                return
            kept_at = time.monotonic()
            stored = [*results.known.passed, *(x for x in new.values() if x.id in kept and x.status == "ok")]
            if vote.against and all(vote.trusts(x.config) for x in stored):  # which all count as agreeing
                searched = [trial for trial in new.values() if trial.stage == "search"]
                keep([x for x in searched if x.status != "ok" or vote.trusts(x.config)])

        steering = results.steering(related=len(self._configs) > budget)
        winner = tuning.tune(runner, results.known, budget, steering, new, keep_the_settled)
        trials = {**results.known.trials, **new}
        wrong = [trial for trial in new.values() if trial.status == "wrong"]
        if winner is None and launcher.first_error is not None and not wrong:
            raise launcher.first_error  # what the call would raise without us
        if winner is None and wrong and not vote.against:
            raise DisagreementError(f"{none_passed(self._asked, wrong)} Give it a reference=.")
        keep(list(new.values()), winner)
        if winner is None:
            raise NoConfigError(none_passed(self._asked, list(trials.values())))
        note = ""
        if wrong:
            warn(
                note := f"{len(wrong)} of the configs of {self._asked} gave wrong results and cannot win; "
                f"({self._configs[wrong[0].config]}): {wrong[0].reason}."
            )
        chosen, timings = self._configs[winner.config], self._timings(trials)
        return Selected(chosen, "tuned", vote.against, timings, wrong=len(wrong), note=note)

    def _selected(self, config: Config, origin: str, ranked: Ranked | None = None) -> Selected:
        against = self._results.checked_against.get(config)
        if ranked is not None and self._results.is_own(ranked):
            against = ranked.result.checked_against
        return Selected(self._configs[config], origin, against, self._timings(self._results.known.trials))

    def _timings(self, trials: Mapping[Config, Trial]) -> dict[triton.Config, list[float]]:
        return {
            self._configs[config]: _quantiles_ms(trial.samples_us)
            for config, trial in trials.items()
            if trial.samples_us or trial.status != "ok"
        }


def _is_pinned(item: Ranked) -> bool:
    return item.pin is not None and item.match in ("exact", "stale")


def _synchronise() -> None:
    if torch.cuda.is_initialized():
        torch.cuda.current_stream().synchronize()


def _quantiles_ms(samples_us: Sequence[float]) -> list[float]:
    ordered = sorted(samples_us) or [float("inf")]
    return [ordered[int(share * len(ordered))] / 1e3 for share in (0.5, 0.2, 0.8)]
