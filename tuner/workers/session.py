"""Sole use of one device, and the processes that tune on it."""

import logging
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory

import triton

from warptune.kernels.core.declarations import Kernel
from warptune.kernels.core.errors import InputError
from warptune.kernels.programs.declaration import Program
from warptune.tuner.backends.devices import Attached
from warptune.tuner.programs.building import ProgramCompiler
from warptune.tuner.programs.running import ProgramRunner
from warptune.tuner.records import DEADLINE_S, Device
from warptune.tuner.workers.locks import host_lock
from warptune.tuner.workers.pool import CompilePool, WorkerRunner


@dataclass
class Session:
    local: Attached
    compiler: CompilePool | ProgramCompiler
    runner: WorkerRunner | ProgramRunner
    _cached_gbps: dict[int, float] = field(default_factory=dict)

    @cached_property
    def device(self) -> Device:
        """The device with its copy bandwidth, measured now.

        A program has no roof, and gets the whole device.
        """
        if isinstance(self.runner, ProgramRunner):
            return self.local.device
        return replace(self.local.device, copy_gbps=self.runner.copy_gbps())

    def roof_gbps(self, moved_bytes: int) -> float:
        """A CPU is timed with warm caches, which a small copy is quicker from too."""
        assert not isinstance(self.runner, ProgramRunner), "a program has no roof"
        if self.local.device.backend == "cpu" and moved_bytes not in self._cached_gbps:
            self._cached_gbps[moved_bytes] = self.runner.copy_gbps(moved_bytes)
        return max(self._cached_gbps.get(moved_bytes, 0), self.device.copy_gbps or 0)


@contextmanager
def exclusive(local: Attached, waiting: Callable[[], None] | None = None) -> Iterator[None]:
    """Waits until no other warptune process or thread on this host is timing on the device."""
    if local.device.backend != "cpu" and triton.knobs.runtime.interpret:
        raise InputError(
            "TRITON_INTERPRET is set, and the interpreter's times mean nothing; unset it to measure."
        )

    def say_so() -> None:
        logging.getLogger("warptune").warning("Waiting for another tune or benchmark on %s.", local.address)

    with host_lock(local.uuid, waiting or say_so):
        yield


@contextmanager
def open_session(
    local: Attached,
    deadline_s: float = DEADLINE_S,
    waiting: Callable[[], None] | None = None,
    kernel: Kernel | None = None,
) -> Iterator[Session]:
    """It serves every program if `kernel` is one, and otherwise every other kernel."""
    with exclusive(local, waiting), ExitStack() as stack:
        if isinstance(kernel, Program):
            folder = stack.enter_context(
                TemporaryDirectory(prefix="warptune-builds-", ignore_cleanup_errors=True)
            )
            compiler = stack.enter_context(closing(ProgramCompiler(Path(folder))))
            yield Session(local, compiler, ProgramRunner(compiler, local, deadline_s))
            return
        runner = stack.enter_context(closing(WorkerRunner(local, deadline_s)))
        yield Session(local, stack.enter_context(closing(CompilePool(local))), runner)
