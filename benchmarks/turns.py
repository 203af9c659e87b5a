"""Lets peers' processes compile side by side, while each has the GPU to itself when it times."""

import fcntl
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

LOCK = Path(tempfile.gettempdir()) / "warptune-benchmarks.lock"

# What this process has waited for each of its turns.
waits_s: list[float] = []


@contextmanager
def turn() -> Iterator[None]:
    with LOCK.open("w") as file:
        began = time.perf_counter()
        fcntl.flock(file, fcntl.LOCK_EX)
        waits_s.append(time.perf_counter() - began)
        yield
