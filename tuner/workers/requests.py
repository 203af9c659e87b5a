"""What a worker process does."""

import math
import os
import random
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cached_property, partial
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import torch

from warptune.kernels.core import registry
from warptune.kernels.core.declarations import Kernel
from warptune.kernels.core.errors import InputError, WarptuneError
from warptune.kernels.core.fields import Values, format_values
from warptune.kernels.core.space import Config, Space
from warptune.kernels.programs.declaration import Program
from warptune.tuner.backends import compiling, contexts, devices, triton_internals
from warptune.tuner.backends.failures import failure_of
from warptune.tuner.measure import timers
from warptune.tuner.measure.engine import Runner
from warptune.tuner.measure.local import LocalRunner
from warptune.tuner.measure.verification import Operands
from warptune.tuner.programs.building import ProgramCompiler
from warptune.tuner.programs.running import ProgramRunner
from warptune.tuner.records import Device, Trial
from warptune.tuner.workers import forking, processes, revisions


class Requests:
    """Each public method is a request that the parent can make."""

    MAX_SPACER_BYTES = 2**26

    def __init__(self) -> None:
        self._origins: set[registry.Origin] = set()
        # Hashing a kernel can take longer than a build, and only loading more code can alter its hashes.
        self._hashes: dict[str, dict[str, str]] = {}

    def extend_path(self, folders: Sequence[str]) -> None:
        sys.path += [folder for folder in folders if folder not in sys.path]

    def load(
        self, name: str, origins: tuple[registry.Origin, ...], sources: dict[str, str], arrays: Any
    ) -> None:
        def stop_when_complete(kernel: Kernel) -> None:
            if kernel.name == name and registry.code_hashes(kernel) == sources:
                raise processes.DoneLoading

        processes.inside_worker = True
        if not self._origins.issuperset(origins) or self._hashes.get(name, sources) != sources:
            self._origins.update(origins)
            self._hashes.clear()
        for origin in origins:
            # The rest of a script is its own work, not to be done again in every worker.
            registry.on_register[:] = [stop_when_complete] if origin.module == "__main__" else []
            with suppress(processes.DoneLoading):
                registry.load_origin(origin)
        kernel = registry.find(name)
        found = self._hashes[name] = (
            (self._hashes.get(name) or registry.code_hashes(kernel)) if kernel else {}
        )
        if kernel is None or not sources.keys() <= found.keys():
            raise InputError(
                f"A worker process cannot find {name} and all its variants; "
                "call register at the top level of a .py file."
            )
        if any(found[key] != source for key, source in sources.items()):
            raise InputError(
                f"The code of {name} has changed since this process loaded it; start it again. "
                "If the program itself sets a value that this code reads, it must do so before register."
            )
        self._kernel: Kernel = kernel.reading(arrays)

    def enter(self, root: Path, checkout: Path, builds: str, files: Sequence[Path]) -> None:
        """Loads a revision's kernels, whatever they are. `load` insists on the parent's."""
        processes.inside_worker = True
        revisions.enter(root, checkout, builds)
        self._builder = ProgramCompiler(
            Path(builds), partial(revisions.relocated, root=root, checkout=checkout)
        )
        for file in files:
            with suppress(processes.DoneLoading):
                registry.load_file(file)

    def take(self, name: str, values: Values, wanted: Config) -> Config:
        """The legal config that shares the most with the wanted one."""
        self._kernel = registry.get(name)
        space = self._space(values)
        if not space.allows(config := wanted):
            variant = wanted.variant if wanted.variant in space.order() else space.order()[0]
            config = max(space.ranked(variant), key=lambda legal: len({*legal.items} & {*wanted.items}))
        if isinstance(self._kernel, Program):  # here, where the deadline allows for a long build
            self._builder.build(space, config)
        return config

    def reap(self, pid: int) -> int | None:
        ended, status = os.waitpid(pid, os.WNOHANG)
        return os.waitstatus_to_exitcode(status) if ended else None

    def build(self, values: Values, config: Config, device: Device) -> Trial:
        return compiling.build(self._kernel, self._kernel.problem(**values), config, device)

    def attach(self, address: str) -> None:
        self._local = devices.find_attached(address)
        if address != "cpu":
            torch.cuda.set_device(address)
            # Now, while the first configs compile.
            triton_internals.start_driver()
            triton_internals.preload()
        self._runner = LocalRunner(address)
        self._idle: timers.Timed | None = None

    def copy_gbps(self, moved_bytes: int | None = None) -> float:
        memory_bytes = self._local.device.memory_bytes or 0
        gbps = timers.copy_gbps(self._runner.timer, self._local.address, memory_bytes, moved_bytes)
        self._settle()
        return gbps

    def prepare(self, values: Values, seed: int) -> None:
        try:
            self._running.prepare(self._space(values), seed)
            self._settle()
        except torch.OutOfMemoryError:
            raise InputError(
                f"{self._kernel.name} {format_values(values)} and its reference do not fit in the free "
                f"memory of {self._local.device.id}; tune a smaller size, whose winner serves this one."
            ) from None

    def place(self, name: str, values: Values, seed: int) -> None:
        """`prepare` for timing alone. Where operands lie in memory sways a time, so each call moves them."""
        self._kernel, self._idle, address = registry.get(name), None, self._local.address
        self._runner.release()
        if address != "cpu":
            torch.cuda.empty_cache()
        if isinstance(self._kernel, Program):
            return self.prepare(values, seed)
        size = random.SystemRandom().randrange(self.MAX_SPACER_BYTES)
        _spacer = torch.empty(size, dtype=torch.uint8, device=address)
        self._runner.prepare(self._space(values), seed, Operands)

    def check(self, config: Config) -> None:
        self._running.check(Trial(config))

    def sample(self, config: Config, count: int) -> list[float]:
        return self._running.sample(config, count)

    def overhead(self, count: int) -> list[float]:
        """Times of next to no work. A program has its own timer, which this would say nothing of."""
        if isinstance(self._kernel, Program):
            return [0.0]
        if self._idle is None:
            self._idle = self._runner.timer.wrap(torch.zeros(1, device=self._local.address).zero_)
        return [self._idle() for _ in range(count)]

    def switch_contexts(self) -> None:
        contexts.switch(self._local.address)

    @cached_property
    def _programs(self) -> ProgramRunner:
        """The deadlines are the parent's, and a program ends with this process."""
        return ProgramRunner(self._builder, self._local, math.inf)

    @property
    def _running(self) -> Runner:
        return self._programs if isinstance(self._kernel, Program) else self._runner

    def _settle(self) -> None:
        """Ends the device's work, which no config is to be blamed for, and gives back what that needed."""
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
            torch.cuda.empty_cache()

    def _space(self, values: Values) -> Space:
        return Space(
            self._kernel, self._kernel.parse(values), self._local.device.backend, arch=self._local.device.arch
        )


def _answer(request: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
    try:
        return request(*arguments)
    except WarptuneError as error:
        return error
    except Exception as error:
        return failure_of(error)


def _preload() -> None:
    """What every forked worker would otherwise do for itself."""
    registry.load_built_ins()
    triton_internals.preload()
    torch.randn(1, device="meta")  # the first one imports SymPy


def serve(connection: Connection) -> None:
    requests = Requests()
    with suppress(EOFError, ConnectionError):
        while True:
            name, arguments = connection.recv()
            if name == "preload":
                _preload()
            elif name == "fork":
                _preload()
                connection = forking.fork(connection)
            else:
                connection.send(_answer(getattr(requests, name), arguments))
