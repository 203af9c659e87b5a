"""Locks that hold across the users of one host, and across containers that share the lock folder."""

import fcntl
import math
import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from warptune.kernels.core.errors import WarptuneError

PATIENCE_S = 1.0
POLL_S = 0.05


def folder() -> Path:
    """Not TMPDIR, which differs between users and between a scheduler's jobs."""
    default = "/dev/shm" if os.access("/dev/shm", os.W_OK) else "/tmp"
    return Path(os.environ.get("WARPTUNE_LOCKS") or default)


@contextmanager
def host_lock(name: str, when_held: Callable[[], None], at_most_s: float = math.inf) -> Iterator[None]:
    """Calls `when_held`, which may raise, after a second of waiting. The lock ends with its process.

    After `at_most_s` it goes on without the lock.
    """
    path = folder() / f"warptune-{name}.lock"
    try:
        file = _open(path)
    except OSError as error:
        raise WarptuneError(
            f"The lock {path} cannot be opened ({error.strerror}); "
            "set WARPTUNE_LOCKS to a folder that all users of this host can write."
        ) from None
    try:
        began, told = time.monotonic(), False
        while not _take(file) and (waited_s := time.monotonic() - began) < at_most_s:
            if waited_s > PATIENCE_S and not told:
                when_held()
                told = True
                if at_most_s == math.inf:
                    fcntl.flock(file, fcntl.LOCK_EX)
            time.sleep(POLL_S)
        yield
    finally:
        fcntl.flock(file, fcntl.LOCK_UN)  # closing would not be enough while a forked child has the file
        os.close(file)


def _open(path: Path) -> int:
    """Read-only and without O_CREAT, which Linux refuses on another user's file in a sticky folder."""
    with suppress(FileExistsError):
        file = os.open(path, os.O_RDONLY | os.O_CREAT | os.O_EXCL, 0o444)
        os.fchmod(file, 0o444)  # whatever the umask
        return file
    return os.open(path, os.O_RDONLY | os.O_NOFOLLOW)


def _take(file: int) -> bool:
    with suppress(BlockingIOError):
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        return True
    return False
