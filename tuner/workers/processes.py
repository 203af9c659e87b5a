"""A worker process that can be given deadlines and killed, and that never outlives its parent."""

import fcntl
import os
import select
import signal
import socket
import subprocess
import sys
import tempfile
import threading
from collections.abc import Sequence
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any

from warptune.kernels.core.errors import WarptuneError
from warptune.tuner.records import Failure

# Importing torch on a cold, busy machine.
START_DEADLINE_S = 180.0
COMPILE_DEADLINE_S = 120.0
PREPARE_DEADLINE_S = 900.0

inside_worker = False


class DoneLoading(BaseException):
    """Stops a script that a worker is running only for its `register` calls."""


def stop_if_worker() -> None:
    if inside_worker:
        raise DoneLoading


def start(module: str, *words: str, ahead: Sequence[str] = (), **options: Any) -> subprocess.Popen[bytes]:
    """A new interpreter with our import path. It is to end when its stdin closes, even after our kill -9."""
    if not _has_working_directory():  # torch cannot be imported in one that has been deleted
        options["cwd"] = "/"
    return subprocess.Popen(
        [sys.executable, "-P", "-m", module, *words],
        stdin=subprocess.PIPE,
        env=os.environ | {"PYTHONPATH": os.pathsep.join(import_path(ahead))},
        start_new_session=True,  # Ctrl-C is ours to handle, or it would be blamed on a config
        **options,
    )


def import_path(ahead: Sequence[str] = ()) -> list[str]:
    folders = [*ahead, *sys.path]
    return [os.path.abspath(item) for item in folders if os.path.isabs(item) or _has_working_directory()]


def _has_working_directory() -> bool:
    with suppress(FileNotFoundError):
        return bool(os.getcwd())
    return False


def die_with_parent() -> None:
    """Has the system kill our process group when stdin closes. A thread would wait on a hung kernel's GIL."""
    fcntl.fcntl(0, fcntl.F_SETOWN, -os.getpgrp())
    fcntl.fcntl(0, fcntl.F_SETSIG, signal.SIGKILL)
    fcntl.fcntl(0, fcntl.F_SETFL, os.O_ASYNC)
    if select.select([0], [], [], 0)[0]:
        sys.exit(1)


def exit_with_parent() -> None:
    """For a process from `start` that runs no candidate itself, so that a thread can watch for it."""

    def watch() -> None:
        while os.read(0, 4096):
            pass
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def fate(code: int) -> str:
    return f"was killed by {signal.Signals(-code).name}" if code < 0 else f"exited with {code}"


class WorkerProcess:
    """Runs `warptune.tuner.workers.child`. It is a new interpreter, since CUDA does not survive a fork.

    The folders `ahead` go first on its import path.
    """

    def __init__(self, ahead: Sequence[str] = ()) -> None:
        ours, theirs = socket.socketpair()
        self._log = tempfile.TemporaryFile()  # noqa: SIM115 (closed with the process)
        with theirs:
            self._process = start(
                "warptune.tuner.workers.child",
                str(theirs.fileno()),
                *sys.argv,
                ahead=ahead,
                stdout=self._log,
                stderr=self._log,
                pass_fds=[theirs.fileno()],
            )
        self._connection = Connection(ours.detach())

    @property
    def pid(self) -> int:
        return self._process.pid

    @property
    def alive(self) -> bool:
        return self._process.poll() is None

    def call(self, deadline_s: float, request: str, *arguments: Any) -> Any:
        """Raises `Failure`, after which the process may be gone, or the child's own `WarptuneError`."""
        try:
            self._connection.send((request, arguments))
            if not self._connection.poll(deadline_s):
                self.kill()
                raise Failure("timed_out", f"no result within {deadline_s:g} s")
            reply = self._connection.recv()
        except (EOFError, OSError):
            raise Failure("crashed", self._cause_of_death()) from None
        if isinstance(reply, Failure) and reply.status == "crashed":
            self.kill()  # a CUDA error poisons its whole context
        if isinstance(reply, Failure | WarptuneError):
            raise reply
        return reply

    def kill(self) -> None:
        if self._process.returncode is None:
            with suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGKILL)  # with any ptxas it started
        self._process.wait()

    def close(self) -> None:
        self.kill()
        for resource in (self._process.stdin, self._connection, self._log):
            if resource is not None:
                resource.close()

    def _cause_of_death(self) -> str:
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(5)
        self.kill()
        self._log.seek(max(self._log.seek(0, os.SEEK_END) - 300, 0))
        last_words = self._log.read().decode(errors="replace").strip().rpartition("\n")[2]
        return f"the process {fate(self._process.returncode)}" + (f": {last_words}" if last_words else "")
