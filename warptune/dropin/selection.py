"""What happens at a new key: a stored winner is taken, a near one is borrowed, or the configs are tuned."""

import logging
import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field, replace
from typing import Any

import torch
import triton

from warptune.dropin import clocks
from warptune.dropin.arguments import Call
from warptune.dropin.contest import LABELS, Contest, Known
from warptune.dropin.identity import Identity
from warptune.dropin.memory import Memory
from warptune.dropin.naming import Listing
from warptune.dropin.runner import Rig, build
from warptune.dropin.vote import Judge
from warptune.kernels.core.errors import NotFoundError, WarptuneError, listing
from warptune.kernels.core.fields import format_values
from warptune.kernels.core.space import Config
from warptune.service.lookup.ranking import NoConfigError
from warptune.service.tuning import HINTS
from warptune.tuner.backends import compiling, devices
from warptune.tuner.records import Trial
from warptune.tuner.search.sampler import Prior
from warptune.tuner.workers import processes
from warptune.tuner.workers.locks import host_lock


@dataclass(frozen=True)
class Choice:
    """One that is not `lasting` serves this call alone. `timings` are in Triton's form."""

    config: triton.Config
    origin: str
    checked_against: str | None = None
    timings: dict[triton.Config, list[float]] = field(default_factory=dict)
    lasting: bool = True


def measuring_device() -> devices.Attached | None:
    """The interpreter is no device, so nothing from it is stored."""
    if triton.knobs.runtime.interpret:
        return None
    return devices.gpu(torch.cuda.current_device())


class Selection:
    def __init__(self, tuner: Any, identity: Identity, call: Call, configs: Sequence[triton.Config]) -> None:
        self._tuner, self._identity, self._call = tuner, identity, call
        self._listing, self._clock = Listing(configs), clocks.clock_for(tuner)
        self._configs, self._values = self._listing.configs, identity.keys.values(call)
        self._asked = f"{identity.name} {format_values(self._values)}"
        self._local = measuring_device()
        self._memory: Memory | None = None
        self._broken: dict[Config, Trial] = {}
        if self._local is not None and self._clock is not None:
            self._memory = identity.memory(call, self._listing, self._local, self._clock)

    def choose(self) -> Choice:
        known = self._recall()
        if (choice := self._stored(known)) is not None:
            return choice
        on_miss = self._tuner.on_miss
        if on_miss != "tune" and known.holder is not None and self._works(known.holder.config):
            return self._choice(known.holder, "stored", known.trials)
        if on_miss == "error":
            raise NotFoundError(f"on_miss='error', and no winner is stored for {self._asked}.")
        if on_miss == "nearest" and (config := self._nearest(known)) is not None:
            return Choice(self._configs[config], "nearest")
        if not self._may_run():
            return replace(self._untuned(known), lasting=False)
        with self._alone():
            known = self._recall()  # whoever had the device may have tuned just this
            return self._stored(known) or self._tune(known)

    def _recall(self) -> Known:
        return self._memory.recall() if self._memory else Known()

    def _stored(self, known: Known) -> Choice | None:
        for candidate in self._memory.candidates[:1] if self._memory else ():
            config = self._listing.read(candidate.config)
            # Ours are timed in another way, so an exact match is the winner of a `warptune tune`.
            pinned = candidate.pinned and candidate.match in ("exact", "stale")
            if (pinned or candidate.match == "exact") and self._works(config):
                against = "reference" if self._tuner.reference else "configs"
                return Choice(self._configs[config], *(("pinned",) if pinned else ("stored", against)))
        complete = not known.to_measure(list(self._configs), self._tuner.trials)[1]
        if known.holder is not None and complete and self._works(known.holder.config):
            return self._choice(known.holder, "stored", known.trials)
        return None

    def _hints(self, known: Known) -> list[Config]:
        near = [self._listing.read(item.config) for item in self._memory.candidates] if self._memory else []
        failed = {config for config, trial in known.trials.items() if trial.status != "ok"}
        return [config for config in dict.fromkeys(near) if config in self._configs and config not in failed]

    def _nearest(self, known: Known) -> Config | None:
        return next(filter(self._works, self._hints(known)), None)

    def _untuned(self, known: Known) -> Choice:
        if (config := self._nearest(known)) is not None:
            return Choice(self._configs[config], "nearest")
        untried = [config for config in self._configs if config not in known.trials] or list(self._configs)
        return Choice(self._configs[next(filter(self._works, untried), untried[0])], "first")

    def _works(self, config: Config) -> bool:
        """Whether it is on the list, compiles and fits, which the launch would have to find out anyway."""
        if config not in self._configs or config in self._broken:
            return False
        if self._configs[config].pre_hook is not None and self._call.has_descriptor:
            return True  # only the hook can prepare it, and that must run once on the caller's arguments
        try:
            built = build(self._tuner, self._call, self._configs[config])
            if not self._call.kwargs.get("warmup"):
                getattr(built, "run", None)
        except triton.TritonError as error:
            self._broken[config] = Trial(config, "compile_error", compiling.explain(error))
            _warn(f"warptune set aside {self._identity.name}'s config {config}: {compiling.explain(error)}")
        return config not in self._broken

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

    def _tune(self, known: Known) -> Choice:
        if torch.cuda.is_initialized():
            torch.cuda.current_stream().synchronize()  # an earlier kernel's error is no config's
        try:
            with torch.no_grad():
                return self._contest(replace(known, trials={**known.trials, **self._broken}))
        except torch.OutOfMemoryError:
            pass  # leaving the handler frees the copies
        _warn(f"Copies of the arguments of {self._asked} do not fit in memory, so it runs untuned.")
        return self._untuned(known)

    def _contest(self, known: Known) -> Choice:
        tuner, memory = self._tuner, self._memory
        rig = Rig(tuner, self._call, self._configs)
        contest = Contest(rig, Judge(rig, tuner.reference, tuner.tolerance), self._clock, known)
        searching = memory is not None and len(self._configs) > tuner.trials
        prior = Prior(related=memory.related() if memory and searching else ())
        try:
            winner = contest.run(tuner.trials, self._hints(known)[:HINTS], prior)
        except RuntimeError:
            if memory is not None and contest.crash is not None:
                memory.keep([contest.crash], None, {})  # this process is lost, but the next can avoid it
            raise
        failed = [trial for trial in contest.trials.values() if trial.status != "ok"]
        wrong = [trial for trial in contest.new.values() if trial.status == "wrong"]
        if winner is None:
            if rig.first_error is not None and not wrong:
                raise rig.first_error  # what the call would raise without us
            counts = listing(f"{n} {status}" for status, n in Counter(t.status for t in failed).items())
            example = (wrong or failed)[0]
            raise NoConfigError(
                f"No config of {self._asked} passed ({counts}); {example.config}: {example.reason}."
            )
        if memory is not None and self._local is not None:
            memory.keep(
                [*contest.new.values(), *self._broken.values()], winner, rig.launches(self._local.device)
            )
        if wrong:
            _warn(
                f"{len(wrong)} of the configs of {self._asked} gave wrong results and cannot win; "
                f"({self._configs[wrong[0].config]}): {wrong[0].reason}."
            )
        return self._choice(winner, "tuned", contest.trials)

    def _choice(self, winner: Trial, origin: str, trials: Any) -> Choice:
        against = next((key for key, label in LABELS.items() if label == winner.reason), None)
        timings = {
            self._configs[config]: _quantiles_ms(trial.samples_us)
            for config, trial in trials.items()
            if trial.samples_us or trial.status != "ok"
        }
        return Choice(self._configs[winner.config], origin, against, timings)


def _quantiles_ms(samples_us: Sequence[float]) -> list[float]:
    ordered = sorted(samples_us) or [float("inf")]
    return [ordered[int(share * len(ordered))] / 1e3 for share in (0.5, 0.2, 0.8)]


def _warn(message: str) -> None:
    warnings.warn(message, RuntimeWarning, stacklevel=2)
