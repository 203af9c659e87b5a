"""Runs a program's commands, each under a supervisor."""

import json
import math
import os
import re
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from warptune.kernels.core.errors import InputError, WarptuneError, quoted
from warptune.tuner.records import Failure
from warptune.tuner.workers.processes import fate

MAX_OUTPUT_BYTES = 2**26
_SUPERVISOR = str(Path(__file__).with_name("supervisor.py"))


@dataclass(frozen=True)
class Finished:
    printed: str
    seconds: float


class Commands:
    """`relocate` is applied to every argument and variable. `builds` is where the built files are."""

    def __init__(self, builds: Path, relocate: Callable[[str], str]) -> None:
        self._builds, self._relocate = builds, relocate
        self._lifelines: set[IO[bytes]] = set()
        self._lock, self._closed = threading.Lock(), False

    def run(
        self, command: Sequence[str], folder: Path, variables: Mapping[str, str], deadline_s: float
    ) -> Finished:
        """Raises `Failure`, or `InputError` where a tool is missing, which is no config's fault."""
        variables = {**os.environ, **variables, "PWD": str(folder)}
        with tempfile.TemporaryFile(dir=self._builds) as out, tempfile.TemporaryFile(dir=self._builds) as err:
            outputs = [out.fileno(), err.fileno()]
            order = {
                "command": [self._relocated(word) for word in command],
                "folder": str(folder),
                "variables": {name: self._relocated(value) for name, value in variables.items()},
                "outputs": outputs,
                "deadline_s": None if deadline_s == math.inf else deadline_s,
            }
            outcome, name = json.loads(self._ask(order, outputs)), os.path.basename(command[0])
            if "refused" in outcome:
                if command[0].startswith(str(self._builds)):
                    raise Failure("crashed", f"what was built cannot be run: {outcome['refused']}")
                raise InputError(f"{quoted(command[0])} cannot be run in {folder}: {outcome['refused']}.")
            if outcome["code"] is None:
                raise Failure("timed_out", f"{name} did not end within {deadline_s:g} s")
            printed, complained = read(out), read(err)
        if outcome["code"]:
            cause = _cause(complained.strip() or printed.strip())
            raise Failure("crashed", f"{name} {fate(outcome['code'])}" + f": {cause}" * bool(cause))
        return Finished(f"{printed}\n{complained}", outcome["seconds"])

    def close(self) -> None:
        """Ends what other threads are running."""
        with self._lock:
            self._closed = True
            for lifeline in self._lifelines:
                lifeline.close()

    def _relocated(self, text: str) -> str:
        return text if str(self._builds) in text else self._relocate(text)

    def _ask(self, order: object, files: Sequence[int]) -> bytes:
        with subprocess.Popen(
            [sys.executable, "-I", "-S", _SUPERVISOR],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            pass_fds=files,
            start_new_session=True,  # it must outlive a kill of our process group, to do its work
        ) as supervisor:
            assert supervisor.stdin
            assert supervisor.stdout
            try:
                with self._lock, suppress(BrokenPipeError):
                    if self._closed:
                        raise WarptuneError("The tuning session is closed.")
                    self._lifelines.add(supervisor.stdin)
                    supervisor.stdin.write(json.dumps(order).encode() + b"\n")
                    supervisor.stdin.flush()
                reply = supervisor.stdout.read()
            finally:
                with self._lock:
                    self._lifelines.discard(supervisor.stdin)
        if not reply:
            raise WarptuneError(f"The process that watches over a command {fate(supervisor.returncode)}.")
        return reply


def read(file: IO[bytes]) -> str:
    if file.seek(0, os.SEEK_END) > MAX_OUTPUT_BYTES:
        raise Failure("crashed", f"it wrote over {MAX_OUTPUT_BYTES >> 20} MiB of text")
    file.seek(0)
    return file.read().decode(errors="replace")


def _cause(text: str) -> str:
    """A compiler's first error, or else the last line."""
    lines = text.splitlines() or [""]
    line = next(
        (line for line in lines if re.search(r"\berror\b|undefined reference", line, re.IGNORECASE)),
        lines[-1],
    )
    return "".join(filter(str.isprintable, line.strip()[:400]))
