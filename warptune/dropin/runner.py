"""Compiles and launches one call's configs on private copies of its arguments, with Triton's hooks."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from typing import Any

import torch
import triton

from warptune.dropin.arguments import Call, Copies
from warptune.kernels.core.space import Config
from warptune.tuner.backends import compiling
from warptune.tuner.records import Device, Launch
from warptune.tuner.workers.processes import Failure

MAX_THREADS = 16


class Rig:
    """`first_error` is the first that a compiler raised, for when no config compiles."""

    def __init__(self, tuner: Any, real: Call, configs: Mapping[Config, triton.Config]) -> None:
        self.tuner, self.configs, self.copies = tuner, configs, Copies(real)
        self.width = min(len(os.sched_getaffinity(0)), MAX_THREADS)
        self.first_error: Exception | None = None
        self._built: dict[Config, Any] = {}
        self._grids: dict[Config, tuple[int, ...]] = {}

    def compile(self, configs: Sequence[Config]) -> None:
        """In threads, as Triton's own asynchronous mode does: its passes and ptxas run without the GIL.

        It waits for them all, so that no compiler holds up the host while a config is timed.
        """
        new = [config for config in configs if config not in self._built]
        builds = [self._build(self.configs[config]) for config in new]
        self._built.update(zip(new, _in_threads(builds, self.width), strict=True))

    def require(self, config: Config) -> None:
        """Raises `Failure` for a config that does not compile, or does not fit the device."""
        self.compile([config])
        error = built = self._built[config]
        if not isinstance(built, Exception):
            try:
                getattr(built, "run", None)  # loads it, and compares its needs with the device's limits
                return
            except triton.OutOfResources as lack:
                error = lack
        raise self.blame(error)

    def blame(self, error: Exception) -> Failure:
        self.first_error = self.first_error or error
        lacking = isinstance(error, triton.OutOfResources)
        return Failure("out_of_resources" if lacking else "compile_error", compiling.explain(error))

    @contextmanager
    def hooked(self, config: Config) -> Iterator[Callable[[], None]]:
        """Between the tuner's hooks, which serve tuning alone: all that a real call would do."""
        call, chosen = self.copies.call, self.configs[config]
        named = call.named | chosen.all_kwargs()

        def grid(meta: Mapping[str, Any]) -> Any:
            given = call.kwargs["grid"]
            self._grids[config] = sizes = given(meta) if callable(given) else given
            return sizes

        def launch() -> None:
            if chosen.pre_hook is not None:
                chosen.pre_hook(named)
            self.tuner.fn.run(*call.args, **{**call.kwargs, "grid": grid}, **chosen.all_kwargs())

        self.tuner.pre_hook(named)
        try:
            yield launch
        except Exception as error:
            self.tuner.post_hook(named, exception=error)
            raise
        self.tuner.post_hook(named, exception=None)

    def launches(self, device: Device) -> dict[Config, tuple[Launch, ...]]:
        """Registers, shared memory and occupancy of the configs that ran, where the model knows the GPU."""

        def describe(config: Config) -> Callable[[], tuple[Launch, ...]]:
            grid = self._grids[config]
            return lambda: (compiling.describe(self._built[config], tuple(map(int, grid)), device),)

        ran = [config for config in self._grids if self._built.get(config) is not None]
        found = zip(ran, _in_threads([describe(config) for config in ran], self.width), strict=True)
        return {config: launches for config, launches in found if not isinstance(launches, Exception)}

    def _build(self, config: triton.Config) -> Callable[[], Any]:
        call = self.copies.call
        if config.pre_hook is not None and call.has_descriptor:
            call = call.mapped(lambda _, x: x)
            config.pre_hook(call.named | config.all_kwargs())
        return lambda: build(self.tuner, call, config)


def build(tuner: Any, call: Call, config: triton.Config) -> Any:
    """Compiles just what the launch would. The interpreter has nothing to compile, and gives None."""
    return tuner.fn.run(*call.args, **{**call.kwargs, "warmup": True}, **config.all_kwargs())


def _in_threads(jobs: Sequence[Callable[[], Any]], width: int) -> list[Any]:
    """Each job's result or exception."""
    index = torch.cuda.current_device() if torch.cuda.is_initialized() else None
    if not triton.knobs.runtime.interpret:
        with suppress(RuntimeError):  # without a driver, each job says so
            triton.runtime.driver.active.get_current_target()  # or every thread would build the driver

    def attempt(job: Callable[[], Any]) -> Any:
        if index is not None:
            torch.cuda.set_device(index)  # a new thread starts on device 0
        try:
            return job()
        except Exception as error:
            return error

    with ThreadPoolExecutor(width, "warptune-compile") as pool:
        return list(pool.map(attempt, jobs))
