"""When one call's configs compile, and which of them are worth waiting for."""

import os
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, InvalidStateError, wait
from contextlib import nullcontext, suppress
from functools import partial
from typing import Any

import torch
import triton

from warptune.dropin.arguments import Call
from warptune.kernels.core.space import Config
from warptune.kernels.core.threads import run_all, run_beside
from warptune.tuner.backends import triton_sharing
from warptune.tuner.measure.engine import Compiler
from warptune.tuner.records import Trial

MAX_THREADS = 16
POLL_S = 0.01
# A config that compiles within this is always measured.
PATIENCE_S = 2.0
SLOWER = 1.1


class Compiles(Compiler):
    """A search's compiler: in threads, as Triton's own asynchronous mode is, since its passes and ptxas run
    without the GIL. Its front end does not, and would hold up the host while a config is timed.

    With `times_early`, as under the device's own timer, timing starts once the last compilation has.
    """

    overlaps = False
    times_early = False

    def __init__(self, fn: Any, configs: Mapping[Config, triton.Config]) -> None:
        self._fn, self.configs = fn, configs
        self.before_compiling: Callable[[], None] = lambda: None
        self.width = min(len(os.sched_getaffinity(0)), MAX_THREADS)
        self._device_index = torch.cuda.current_device() if torch.cuda.is_initialized() else None
        self._waiting: dict[Config, Call] = {}
        self._began: dict[Config, float] = {}
        self._submitted: dict[Config, Future[Trial]] = {}

    def finish(self) -> None:
        waiting, self._waiting = self._waiting, {}
        if waiting:
            self.before_compiling()
            self._build_all(waiting)

    def next_built(self, pending: Sequence[Future[Trial]], settled: Mapping[Config, Trial]) -> Future[Trial]:
        if not self.times_early:
            return super().next_built(pending, settled)
        if self._waiting:
            self._start_all()
        while (ready := next((future for future in pending if future.done()), None)) is None:
            self.before_compiling()
            late = time.monotonic() - PATIENCE_S
            for config in [x for x, began in self._began.items() if began < late and x not in settled]:
                if trial := _given_up(config, self.configs, settled):
                    self._settle(trial)
            wait(pending, POLL_S, FIRST_COMPLETED)
        return ready

    def _start_all(self) -> None:
        waiting, self._waiting = self._waiting, {}
        self.before_compiling()

        def build_all() -> None:
            try:
                self._enter_device()
                self._build_all(waiting)
            except BaseException as error:
                for config in waiting:
                    self._began.setdefault(config, time.monotonic())
                    with suppress(InvalidStateError):
                        self._submitted[config].set_exception(error)

        try:
            run_beside(build_all)
            while not all(config in self._began for config in waiting):
                time.sleep(POLL_S)
        except KeyboardInterrupt:
            for config in waiting:
                self._submitted[config].cancel()
            raise

    def _build_all(self, waiting: Mapping[Config, Call]) -> None:
        def job(config: Config) -> None:
            self._began[config] = time.monotonic()
            if not self._submitted[config].cancelled():
                self._settle(self._build(waiting[config], config))

        shares = len(waiting) > 1 and not triton.knobs.runtime.interpret
        with triton_sharing.shared_work(self._fn) if shares else nullcontext():
            run_all([partial(job, config) for config in _in_order(waiting, self.configs)], self.width)

    def _settle(self, built: Trial) -> None:
        with suppress(InvalidStateError):  # it was given up, or has just compiled
            self._submitted[built.config].set_result(built)

    def _enter_device(self) -> None:
        if self._device_index is not None:
            torch.cuda.set_device(self._device_index)  # a new thread starts on device 0

    def _build(self, call: Call, config: Config) -> Trial:
        raise NotImplementedError


def _in_order(waiting: Iterable[Config], configs: Mapping[Config, triton.Config]) -> list[Config]:
    """Those that may reuse another's code come last, or they would hold threads while they wait for it.

    Otherwise those with the most warps come first, since they are quick and say which to wait for.
    """
    by_warps = sorted(waiting, key=lambda config: -_warps(configs[config]))
    firsts = {repr(configs[config].all_kwargs() | {"num_stages": 0}): config for config in by_warps[::-1]}
    return sorted(by_warps, key=lambda config: config not in firsts.values())


def _warps(config: triton.Config) -> int:
    return int(config.num_warps or 4)


def _given_up(
    config: Config, configs: Mapping[Config, triton.Config], settled: Mapping[Config, Trial]
) -> Trial | None:
    """Its trial, if the same config has been getting slower with each step to fewer warps.

    Fewer warps mean more code for each thread. On a large tile such a config can take longer to compile than
    all the others together, and then spills its registers and loses.
    """
    own, knobs = _warps(configs[config]), configs[config].all_kwargs() | {"num_warps": 0}
    by_warps = {
        _warps(x): settled.get(other)
        for other, x in configs.items()
        if _warps(x) > own and x.all_kwargs() | {"num_warps": 0} == knobs
    }
    steps = [(n, trial) for n, trial in sorted(by_warps.items()) if not trial or trial.status != "timed_out"]
    times = [trial and trial.time_us for _, trial in steps[:2]]
    if len(times) < 2 or not (times[0] and times[1] and times[0] > SLOWER * times[1]):
        return None
    reason = (
        f"it was slow to compile, and is {times[0] / times[1]:.1f} times as slow "
        f"with {steps[0][0]} warps as with {steps[1][0]}"
    )
    return Trial(config, "timed_out", reason)
