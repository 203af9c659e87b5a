"""The measuring engine's runner for one call of an autotuned function, in the caller's process."""

import math
import re
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import cached_property, partial
from typing import Any

import torch
import triton

from warptune.dropin import turns
from warptune.dropin.launcher import Launcher
from warptune.dropin.vote import Vote
from warptune.kernels.core.space import Config
from warptune.tuner.backends import devices, triton_internals
from warptune.tuner.backends.failures import explain
from warptune.tuner.measure import timers
from warptune.tuner.measure.engine import Runner
from warptune.tuner.records import Failure, Trial

# There is no memory for a check, or torch has no operations for a dtype.
UNABLE = (torch.OutOfMemoryError, NotImplementedError)


def is_device_error(error: Exception) -> bool:
    return re.search(r"(CUDA error|\[CUDA\]):(?! out of memory)", str(error)) is not None


class CallRunner(Runner):
    """It times with the author's `do_bench`, or else with the device's timer. The interpreter has none.

    `crash` is the trial of a config that ended the CUDA context. It has the device to itself from its first
    launch until something has to be compiled, or until `release`.
    """

    def __init__(self, launcher: Launcher, vote: Vote, local: devices.Attached | None, asked: str) -> None:
        self.launcher, self._local, self.vote, self._asked = launcher, local, vote, asked
        self._turn: ExitStack | None = None
        launcher.before_compiling = self.release
        self._has_benchmark = triton_internals.own_benchmark(launcher.tuner) is not None
        self.has_timer = self._has_benchmark or local is not None
        self.repeats = launcher.times_early = local is not None and not self._has_benchmark
        self._examined: set[Config] = set()
        self._timed: dict[Config, timers.Timed] = {}
        self.crash: Trial | None = None

    @property
    def has_run(self) -> bool:
        return bool(self._examined)

    def check(self, built: Trial, *alike: Config) -> None:
        """Once for a config, since the caller's arguments are all the inputs there are."""
        if built.config not in self._examined:
            with self._running(built.config):
                self.vote.examine(built.config, *alike)
            self._examined.update((built.config, *alike))

    def sample(self, config: Config, count: int) -> list[float]:
        with self._running(config):
            if self._has_benchmark:
                return [self._benchmark_us(config)]
            if self.repeats and config not in self._timed:
                run = partial(self.launcher.launch, config)
                self._timed[config] = self._timer.wrap(run, partial(self._restored, config))
            return [self._timed[config]() for _ in range(count)] if self.repeats else []

    def release(self) -> None:
        turn, self._turn = self._turn, None
        if turn is not None:
            turn.close()

    def close(self) -> None:
        """Frees the copies and outputs now. Cycles and tracebacks would keep them until a collection."""
        try:
            self.launcher.close()
        finally:
            vars(self.vote).clear()
            vars(self).pop("_timer", None)
            self._timed.clear()

    def clocks_mhz(self) -> dict[str, int]:
        return devices.clocks_mhz(self._local) if self._local else {}

    def trusts(self, config: Config) -> bool:
        return self.vote.trusts(config)

    def outvoted(self) -> Mapping[Config, str]:
        return self.vote.outvoted()

    @cached_property
    def _timer(self) -> timers.Timer:
        assert self._local is not None
        return timers.timer(self._local.address, shared=True)

    def _benchmark_us(self, config: Config) -> float:
        launcher, call = self.launcher, self.launcher.copies.call
        time_ms = triton_internals.benchmark_ms(
            launcher.tuner, launcher.configs[config], call.args, call.kwargs
        )
        if not math.isfinite(time_ms):
            raise Failure("out_of_resources", f"do_bench gave the time {time_ms}")
        return max(1e3 * time_ms, 1e-6)

    @contextmanager
    def _restored(self, config: Config) -> Iterator[None]:
        self.launcher.copies.restore()
        with self.launcher.hooks(config):
            yield

    @contextmanager
    def _running(self, config: Config) -> Iterator[Any]:
        self.launcher.require(config)
        if self._turn is None:
            self._turn = ExitStack()
            self._turn.enter_context(turns.at_device(self._local, self._asked))
        try:
            yield
        except (triton.OutOfResources, triton.CompilationError) as error:
            raise self.launcher.blame(config, error) from error
        except RuntimeError as error:
            # Unless another config ran on these arguments, they are as likely to be at fault.
            if self._examined - {config} and is_device_error(error):
                self.crash = Trial(config, "crashed", explain(error))
            error.add_note(f"warptune was trying the config {self.launcher.configs[config]}")
            raise
