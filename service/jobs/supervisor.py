"""Worker processes that are started again if they crash, get our signals, and die with us."""

import signal
import subprocess
import threading
import time
from collections.abc import Callable, Sequence
from typing import Any

import structlog

from warptune.tuner.workers import processes

RESTART_AFTER_S = 2.0
REFUSED = 2


class Supervisor:
    def __init__(
        self, commands: Sequence[Sequence[str]], on_signal: Callable[[], None] = lambda: None
    ) -> None:
        """Each command is the words after `warptune`."""
        self._on_signal = on_signal
        self._running: dict[int, subprocess.Popen[bytes]] = {}
        self._signalled: int | None = None
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, self.forward)
        self._threads = [
            threading.Thread(target=self._run, args=item, daemon=True) for item in enumerate(commands)
        ]
        for thread in self._threads:
            thread.start()

    def forward(self, number: int, _: Any = None) -> None:
        self._signalled = number
        self._on_signal()
        for process in list(self._running.values()):
            process.send_signal(number)

    def wait(self) -> int:
        """Until all have ended. The exit code to pass on."""
        for thread in self._threads:
            thread.join()
        return REFUSED * any(process.returncode == REFUSED for process in self._running.values())

    def _run(self, place: int, words: Sequence[str]) -> None:
        while self._signalled is None:
            process = self._running[place] = processes.start("warptune", *words)
            if self._signalled is not None:
                process.kill()  # the signal came as it was being started
            process.wait()
            process.communicate()
            if process.returncode in (0, REFUSED) or self._signalled is not None:
                return
            structlog.get_logger().warning("worker will restart", cause=processes.fate(process.returncode))
            time.sleep(RESTART_AFTER_S)
