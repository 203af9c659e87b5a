"""Workers are forked from one process that has done their imports.

Fifteen interpreters that import torch at once take far longer than one. That process runs no user code and
never touches CUDA, so its children can.
"""

import os
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any

from warptune.kernels.core.errors import WarptuneError
from warptune.tuner.records import Failure
from warptune.tuner.workers.processes import START_DEADLINE_S, WorkerProcess, die_with_parent

_early: dict[type, Any] = {}


def start_early() -> None:
    """Starts the next session's interpreters, so that their imports overlap this process's own."""
    if "torch" in sys.modules:
        return
    _early[WorkerProcess] = WorkerProcess()
    if os.path.exists("/dev/nvidiactl"):  # asking torch would take as long as they do
        _early[_Template] = _Template(())


def new_interpreter() -> WorkerProcess:
    return _early.pop(WorkerProcess, None) or WorkerProcess()


class Forker:
    """Starts its process at once, and again if that has died."""

    def __init__(self, ahead: Sequence[str] = ()) -> None:
        self._ahead, self._closed = ahead, False
        self._template = _early.pop(_Template, None) or _Template(ahead)
        self._lock = threading.Lock()

    def preload(self) -> None:
        """Begins the seconds of preparation that the first `worker` would wait for. It returns at once."""
        self._template.preload()

    def worker(self) -> WorkerProcess:
        with self._lock:
            if self._closed:
                raise WarptuneError("The tuning session is closed.")
            if not self._template.alive:
                self._template.close()
                self._template = _Template(self._ahead)
            try:
                return _Forked(self._template)
            except Failure as failure:
                raise WarptuneError(f"A worker could not start: {failure.reason}") from None

    def stop(self) -> None:
        """Forks no more, and ends another thread's wait for the imports."""
        self._closed = True
        if not self._template.has_forked:
            self._template.kill()

    def close(self) -> None:
        """After its workers, or they would be left as zombies where no init process reaps them."""
        self.stop()
        with self._lock:
            self._template.close()


class _Template(WorkerProcess):
    def __init__(self, ahead: Sequence[str]) -> None:
        super().__init__(ahead)
        self._lock, self.has_forked = threading.RLock(), False

    def preload(self) -> None:
        with self._lock, suppress(OSError):  # `fork` will say why it died
            self._connection.send(("preload", ()))

    def fork(self, *files: int) -> int:
        with self._lock:
            self.call(START_DEADLINE_S, "fork")
            self.has_forked = True
            try:
                with _socket_of(self._connection) as carrier:
                    socket.send_fds(carrier, [b"\0"], files)
                return int(self._connection.recv())
            except (EOFError, OSError):
                raise Failure("crashed", self._cause_of_death()) from None

    def reap(self, pid: int) -> int | None:
        """A child's exit code once it has one. Without this process it counts as killed, as it soon is."""
        with self._lock, suppress(Failure):
            if self.alive:
                return self.call(START_DEADLINE_S, "reap", pid)
        return -signal.SIGKILL

    def close(self) -> None:
        self.kill()
        with self._lock:
            super().close()


class _Forked(WorkerProcess):
    def __init__(self, template: _Template) -> None:
        ours, theirs = socket.socketpair()
        self._connection = Connection(ours.detach())
        self._log = tempfile.TemporaryFile()  # noqa: SIM115 (closed with the process)
        watched, held = os.pipe()
        with theirs, open(watched, "rb"):
            stdin = open(held, "wb")  # noqa: SIM115
            pid = template.fork(theirs.fileno(), watched, self._log.fileno())
        self._process: Any = _Grandchild(template, pid, stdin)


class _Grandchild:
    """As much of `Popen` as `WorkerProcess` uses.

    Its id is not reused before it is reaped, so killing is safe.
    """

    def __init__(self, template: _Template, pid: int, stdin: Any) -> None:
        self._template, self.pid, self.stdin = template, pid, stdin
        self.returncode: int | None = None
        self._lock = threading.Lock()

    def poll(self) -> int | None:
        with self._lock:
            if self.returncode is None:
                self.returncode = self._template.reap(self.pid)
            return self.returncode

    def wait(self, timeout: float = float("inf")) -> int:
        deadline = time.monotonic() + timeout
        while (code := self.poll()) is None:
            if time.monotonic() > deadline:
                raise subprocess.TimeoutExpired("worker", timeout)
            time.sleep(0.005)
        return code


def fork(connection: Connection) -> Connection:
    """The other end of `_Template.fork`. It returns in both processes, with each one's connection."""
    connection.send(None)
    with _socket_of(connection) as carrier:
        own, watched, log = socket.recv_fds(carrier, 1, 3)[1]
    pid = os.fork()
    os.setpgid(pid, pid)  # by both, so that the group exists whichever runs first
    if pid:
        for file in (own, watched, log):
            os.close(file)
        connection.send(pid)
        return connection
    connection.close()
    for file, standard in ((watched, 0), (log, 1), (log, 2)):
        os.dup2(file, standard)
    os.close(watched)
    os.close(log)
    os.set_inheritable(own, False)
    die_with_parent()
    return Connection(own)


def _socket_of(connection: Connection) -> socket.socket:
    carrier = socket.socket(fileno=os.dup(connection.fileno()))
    carrier.setblocking(True)  # a default timeout would have changed the connection's own mode
    return carrier
