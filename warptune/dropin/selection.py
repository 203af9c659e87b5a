"""What happens at a new key: a stored winner is taken, a near one is borrowed, or the configs are tuned."""

import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field, replace
from typing import Any

import torch
import triton

from warptune.dropin import tuning
from warptune.dropin.arguments import Call
from warptune.dropin.identity import Identity
from warptune.dropin.launcher import Launcher, build
from warptune.dropin.naming import InOrder, Listing
from warptune.dropin.records import KeyResults
from warptune.dropin.runner import CallRunner
from warptune.kernels.core.errors import NoConfigError, NotFoundError, WarptuneError, warn
from warptune.kernels.core.fields import format_values
from warptune.kernels.core.space import Config
from warptune.service.lookup import answers
from warptune.service.records import Ranked, Ranking
from warptune.tuner.backends import devices, triton_internals
from warptune.tuner.backends.failures import explain
from warptune.tuner.records import Failure, Trial
from warptune.tuner.search.loop import none_passed
from warptune.tuner.workers import processes
from warptune.tuner.workers.locks import host_lock


@dataclass(frozen=True)
class Selected:
    """One that is not `lasting` serves this call alone. `timings` are in Triton's form."""

    config: triton.Config
    origin: str
    checked_against: str | None = None
    timings: dict[triton.Config, list[float]] = field(default_factory=dict)
    lasting: bool = True


def measuring_device() -> devices.Attached | None:
    """The interpreter is no device, so nothing from it is stored."""
    return None if triton.knobs.runtime.interpret else devices.gpu(torch.cuda.current_device())


class Selection:
    def __init__(self, tuner: Any, identity: Identity, call: Call, configs: Sequence[triton.Config]) -> None:
        self._tuner, self._call, self._name = tuner, call, identity.name
        listing, self._local = Listing(configs), measuring_device()
        self._configs, self._asked = (
            listing.configs,
            f"{identity.name} {format_values(identity.keys.values(call))}",
        )
        self._results = KeyResults(identity, call, listing, self._local)
        self._broken: dict[Config, Trial] = {}
        self._put_off = False

    def choose(self) -> Selected:
        if exported := next(self._ranked(self._results.exported(), lambda x: x.match == "exact"), None):
            return self._selected(exported.built.config, "stored", exported.ranked)
        on_miss = self._tuner.on_miss
        if (selected := self._stored(whole=on_miss == "tune")) is not None:
            return replace(selected, lasting=not self._put_off)
        if on_miss == "error":
            raise NotFoundError(f"on_miss='error', and no winner is stored for {self._asked}.")
        if on_miss == "nearest" or not self._may_run():
            for choice in self._ranked(self._results.ranking, lambda _: True):
                if self._admits(choice):
                    return replace(self._selected(choice.built.config, "nearest"), lasting=self._may_run())
                if self._may_run():
                    break
        if not self._may_run():
            return Selected(self._configs[self._untuned()], "first", lasting=False)
        with self._alone():  # whoever had the device may have tuned just this
            return self._stored(whole=True) or self._tune()

    def _stored(self, whole: bool) -> Selected | None:
        """With `whole`, a search of this list that has configs left to measure does not count."""
        results = self._results
        results.recall()

        def is_decided(item: Ranked) -> bool:
            """The winner of a `warptune tune` has no grid of a call's, and stands whatever is listed now."""
            return (
                item.match in ("exact", "stale")
                if item.pin
                else item.match == "exact" and not item.result.inputs
            )

        for choice in self._ranked(results.ranking, is_decided):
            if choice.ranked and self._admits(choice):
                return self._selected(
                    choice.built.config, "pinned" if choice.ranked.pin else "stored", choice.ranked
                )
        known = results.known
        complete = not (whole and known.to_measure(list(self._configs), self._tuner.trials)[1])
        if complete and known.passed and self._build(config := known.passed[0].config).status == "ok":
            return self._selected(config, "stored")
        return None

    def _ranked(self, ranking: Ranking | None, wanted: Callable[[Ranked], bool]) -> Iterator[answers.Pick]:
        if ranking is not None:
            with suppress(NoConfigError, NotFoundError):
                yield from answers.choices(
                    replace(ranking, winners=list(filter(wanted, ranking.winners))), None, self._build
                )

    def _untuned(self) -> Config:
        """The first config that builds and has not failed here. If there is none, the launch says why."""
        first = next(iter(self._configs))
        if ranking := self._results.ranking:
            with suppress(NoConfigError):
                first = next(
                    answers.choices(replace(ranking, winners=[]), InOrder(self._configs), self._build)
                ).built.config
        return first

    def _admits(self, choice: answers.Pick) -> bool:
        """A config from another key, or from other code, is checked on this call first: against the
        reference, or else against the config that an untuned call would run."""
        config, ranking = choice.built.config, self._results.ranking
        assert ranking is not None
        if (choice.ranked and choice.ranked.match == "exact") or answers.has_passed(ranking, choice):
            return True
        if not self._may_run():
            self._put_off = True
            return False
        if self._tuner.reference is None and config == (untuned := self._untuned()):
            return True
        with suppress(torch.OutOfMemoryError), self._runner() as (_, runner):
            try:
                runner.check(Trial(config))
            except Failure as failure:
                self._results.keep([failure.trial(config, stage="check")], None, {}, runner.vote.against)
                return False
            with suppress(Failure):
                if self._tuner.reference is None:
                    runner.check(Trial(untuned))
            if agrees := self._tuner.reference is not None or runner.vote.against == "configs":
                self._results.keep([Trial(config, stage="check")], None, {}, runner.vote.against)
            return agrees
        return False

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

    def _may_run(self) -> bool:
        """Not while the call is only compiled or traced, or captured in a graph."""
        if self._call.kwargs.get("warmup") or any(x.is_meta for x in self._call.pointers.values()):
            return False
        return not (torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing())

    @contextmanager
    def _alone(self) -> Iterator[None]:
        def say_so() -> None:
            logging.getLogger("warptune").warning("Waiting for another tune before tuning %s.", self._asked)

        with ExitStack() as stack:
            if self._local is not None and not processes.inside_worker:  # whose parent has the lock
                with suppress(WarptuneError):
                    stack.enter_context(host_lock(self._local.uuid, say_so))
            yield

    @contextmanager
    def _runner(self) -> Iterator[tuple[Launcher, CallRunner]]:
        if torch.cuda.is_initialized():
            torch.cuda.current_stream().synchronize()  # an earlier kernel's error is no config's
        with torch.no_grad():
            launcher = Launcher(self._tuner, self._call, self._configs)
            runner = CallRunner(launcher, self._local)
            try:
                yield launcher, runner
            except RuntimeError:
                if runner.crash is not None:  # this process is lost, but the next can avoid it
                    self._results.keep([runner.crash], None, {}, None)
                raise

    def _tune(self) -> Selected:
        with suppress(torch.OutOfMemoryError), self._runner() as (launcher, runner):
            return self._search(launcher, runner)
        warn(f"Copies of the arguments of {self._asked} do not fit in memory, so it runs untuned.")
        return Selected(self._configs[self._untuned()], "first")

    def _search(self, launcher: Launcher, runner: CallRunner) -> Selected:
        results, budget, new = self._results, self._tuner.trials, dict(self._broken)
        steering = results.steering(related=len(self._configs) > budget)
        winner = tuning.tune(launcher, runner, results.known, budget, steering, new)
        trials, wrong = (
            {**results.known.trials, **new},
            [trial for trial in new.values() if trial.status == "wrong"],
        )
        if winner is None and launcher.first_error is not None and not wrong:
            raise launcher.first_error  # what the call would raise without us
        launches = launcher.launches(self._local.device) if self._local else {}
        results.keep(list(new.values()), winner, launches, runner.vote.against)
        if winner is None:
            raise NoConfigError(none_passed(self._asked, list(trials.values())))
        if wrong:
            warn(
                f"{len(wrong)} of the configs of {self._asked} gave wrong results and cannot win; "
                f"({self._configs[wrong[0].config]}): {wrong[0].reason}."
            )
        return Selected(self._configs[winner.config], "tuned", runner.vote.against, self._timings(trials))

    def _selected(self, config: Config, origin: str, ranked: Ranked | None = None) -> Selected:
        against = self._results.checked_against.get(config)
        if ranked is not None and ranked.match == "exact":
            against = ranked.result.checked_against
        return Selected(self._configs[config], origin, against, self._timings(self._results.known.trials))

    def _timings(self, trials: Mapping[Config, Trial]) -> dict[triton.Config, list[float]]:
        return {
            self._configs[config]: _quantiles_ms(trial.samples_us)
            for config, trial in trials.items()
            if trial.samples_us or trial.status != "ok"
        }


def _quantiles_ms(samples_us: Sequence[float]) -> list[float]:
    ordered = sorted(samples_us) or [float("inf")]
    return [ordered[int(share * len(ordered))] / 1e3 for share in (0.5, 0.2, 0.8)]
