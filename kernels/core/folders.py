"""Where files go, also when the home folder is read-only or its disk is full."""

import functools
import os
import stat
import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from platformdirs import user_cache_path, user_data_path

# Enough for a new database, or for a few compiled kernels.
ROOM_BYTES = 2**22


def default_database() -> Path:
    return _at_home(user_data_path) / "warptune.db"


def cache() -> Path:
    return usable(_at_home(user_cache_path))


@functools.cache
def usable(folder: Path) -> Path:
    """This folder if it has room, or else a private one in its place."""
    with suppress(OSError):
        return folder if has_room(folder) else private() / folder.name
    return folder


def has_room(folder: Path) -> bool:
    """Makes it if need be. Only a write tells, since permissions say nothing of quotas or of free space."""
    if folder.parts[:1] == ("~",):
        return False
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryFile(dir=folder) as probe:
            os.posix_fallocate(probe.fileno(), 0, ROOM_BYTES)
    except OSError:
        return False
    return True


@functools.cache
def private() -> Path:
    """This user's own folder under the temporary one. It may hold code, so nobody else may write to it."""
    folder = Path(tempfile.gettempdir(), f"warptune-{os.geteuid()}")
    if not os.path.lexists(folder):
        folder.mkdir(0o700, exist_ok=True)
    found = folder.lstat()
    ours = stat.S_ISDIR(found.st_mode) and found.st_uid == os.geteuid() and not found.st_mode & 0o077
    return folder if ours else Path(tempfile.mkdtemp(prefix=f"{folder.name}-"))


def _at_home(locate: Callable[[str], Path]) -> Path:
    try:
        return locate("warptune")
    except RuntimeError:  # a container's user may have no home
        return Path("~/warptune")
