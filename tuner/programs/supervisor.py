"""Runs one command, and leaves none of its processes behind. It is a script that imports no warptune.

A process group would not do: mpirun, ninja and `timeout` put their children in groups of their own. This
process adopts every orphan below it instead, and kills them when the command ends, at the deadline, or when
stdin closes, as it does even after a kill -9 of warptune.
"""

import ctypes
import json
import os
import select
import signal
import subprocess
import sys
import threading
import time
from contextlib import suppress
from typing import Any

PR_SET_CHILD_SUBREAPER = 36


def supervise(order: dict[str, Any]) -> dict[str, Any]:
    """The exit code is None for a command that did not end by itself."""
    ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, *map(ctypes.c_ulong, (1, 0, 0, 0)))
    stdout, stderr = order["outputs"]
    ended, announce = os.pipe()
    began = time.perf_counter()
    try:
        process = subprocess.Popen(
            order["command"],
            cwd=order["folder"],
            env=order["variables"],
            stdin=subprocess.DEVNULL,
            stdout=stdout,
            stderr=stderr,
            start_new_session=True,
        )
    except OSError as error:
        return {"refused": error.strerror}

    def wait() -> None:
        process.wait()
        os.close(announce)

    threading.Thread(target=wait, daemon=True).start()
    ready = select.select([ended, 0], [], [], order["deadline_s"])[0]
    return {"code": process.returncode if ended in ready else None, "seconds": time.perf_counter() - began}


def kill_descendants() -> None:
    """A generation at a time, since the children of each that dies become ours."""
    with suppress(ChildProcessError):
        while True:
            if os.waitpid(-1, os.WNOHANG)[0]:
                continue
            for pid in filter(str.isdigit, os.listdir("/proc")):
                with suppress(OSError, IndexError), open(f"/proc/{pid}/stat", "rb") as file:
                    if int(file.read().rpartition(b")")[2].split()[1]) == os.getpid():
                        os.kill(int(pid), signal.SIGKILL)
            time.sleep(0.002)


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    try:
        outcome = supervise(json.loads(sys.stdin.buffer.readline()))
    finally:
        kill_descendants()
    print(json.dumps(outcome))
