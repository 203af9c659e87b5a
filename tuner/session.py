"""Sole use of one device, and the processes that tune on it."""

import logging
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import triton
from filelock import FileLock, Timeout

from warptune.kernels.errors import InputError
from warptune.tuner.devices import Attached
from warptune.tuner.records import Device
from warptune.tuner.workers import CompilePool, Runner

DEADLINE_S = 20.0
PATIENCE_S = 1.0


@dataclass
class Session:
    local: Attached
    compiler: CompilePool
    runner: Runner

    @cached_property
    def device(self) -> Device:
        """The device with its copy bandwidth, measured now."""
        return replace(self.local.device, copy_gbps=self.runner.copy_gbps())


@contextmanager
def exclusive(local: Attached) -> Iterator[None]:
    """Waits until no other warptune process or thread on this machine is timing on the device."""
    if local.device.backend != "cpu" and triton.knobs.runtime.interpret:
        raise InputError(
            "TRITON_INTERPRET is set, and the interpreter's times mean nothing; unset it to measure."
        )
    lock = FileLock(Path(tempfile.gettempdir()) / f"warptune-{local.uuid}.lock", mode=0o666)
    try:
        held = lock.acquire(timeout=PATIENCE_S)
    except Timeout:
        logging.getLogger("warptune").warning("Waiting for another tune or benchmark on %s.", local.address)
        held = lock.acquire()
    with held:
        yield


@contextmanager
def open_session(local: Attached, deadline_s: float = DEADLINE_S) -> Iterator[Session]:
    with exclusive(local), ExitStack() as stack:
        runner = stack.enter_context(closing(Runner(local, deadline_s)))
        yield Session(local, stack.enter_context(closing(CompilePool(local))), runner)
