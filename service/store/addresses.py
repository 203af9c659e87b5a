"""Reads where a database is, as people write it. No password gets into a field that is ever shown."""

import functools
import os
import re
import sqlite3
from contextlib import closing, suppress
from pathlib import Path
from urllib.parse import quote, unquote_plus
from uuid import uuid4

import sqlalchemy as sa

from warptune.kernels.core import folders
from warptune.kernels.core.errors import InputError, quoted, warn
from warptune.kernels.core.hashing import digest

_NOT_A_URL = (
    "That is not a database URL; for WARPTUNE_DB write a path, sqlite:///path/to/warptune.db "
    "or postgresql://user@host/name."
)
# A mistyped URL must not become a file, whose name would show its password.
_NOT_A_PATH = re.compile(
    r"(sqlite|postgres)[\w+]*:|:memory:$|[\w.-]+:\d+(/|$)|(?![/~.]).*(:.*@|password\s*=)"
)


def parse(text: str) -> sa.URL:
    """A SQLite file's path is made absolute."""
    if typed := re.fullmatch(r"([\w+]+)://(.*)", text, re.DOTALL):
        dialect = typed[1].partition("+")[0].lower()
        if dialect not in ("sqlite", "postgresql", "postgres"):
            raise InputError(f"The URL names a {quoted(dialect)} database; use sqlite or postgresql.")
        try:
            url = sa.make_url(text) if dialect == "sqlite" else _postgres(typed[2])
        except (sa.exc.ArgumentError, ValueError):
            raise InputError(_NOT_A_URL) from None
        if dialect != "sqlite":
            return url
    elif "://" in text or _NOT_A_PATH.match(text):
        raise InputError(_NOT_A_URL)
    else:
        url = sa.URL.create("sqlite", database=text)
    if not url.database or url.database == ":memory:" or url.host or url.username:
        raise InputError("A SQLite URL must name a file, as in sqlite:///path/to/warptune.db.")
    path, drivername = Path(os.path.expanduser(url.database)), url.drivername.lower()
    # The working directory may be gone, or there may be no temporary one; opening will say so.
    with suppress(OSError):
        path = _default(path) if path == folders.default_database() else path.resolve()
    return url.set(drivername=drivername, database=str(path))


def shown(url: sa.URL) -> str:
    secrets = [key for key in url.query if re.search("pass|secret|key", key, re.IGNORECASE)]
    return url.difference_update_query(secrets).render_as_string(hide_password=True)


def _postgres(rest: str) -> sa.URL:
    """Escapes the password first, or SQLAlchemy would take pieces of it for the host or for options."""
    from psycopg.pq import Conninfo

    option = "(?:{})=".format("|".join(item.keyword.decode() for item in Conninfo.get_defaults()))
    place, *query = re.split(rf"\?(?={option}|(?i:[^@]*password=))", rest, maxsplit=1)
    login, at, host = place.rpartition("@")
    user, colon, password = login.partition(":")
    url = sa.make_url(f"postgresql+psycopg://{quote(user, '%')}{colon}{quote(password, '%')}{at}{host}")
    for part in re.split(rf"&(?={option})", query[0]) if query else ():
        key, _, value = part.partition("=")
        if key == "password":
            url = url.set(password=unquote_plus(value))
        else:
            url = url.update_query_string(
                part.replace("&", "%26") if "password" in key.lower() else part, append=True
            )
    return url


@functools.cache
def _default(path: Path) -> Path:
    """If it cannot be written, a private copy is used: that can be upgraded, and can take results."""
    exists = os.path.exists(path)
    if folders.has_room(path.parent) and (not exists or os.access(path, os.W_OK)):
        return path.resolve()
    # A newer original gets a new copy.
    substitute = folders.private() / f"{digest([str(path), exists and path.stat().st_mtime_ns])}.db"
    if exists and not substitute.exists():
        _copy(path, substitute)
    warn(f"warptune cannot write {path}, and uses {substitute}; set WARPTUNE_DB to keep new results.")
    return substitute


def _copy(original: Path, copy: Path) -> None:
    draft = copy.with_name(uuid4().hex)
    with suppress(sqlite3.Error, FileExistsError):
        source = sqlite3.connect(read_only(original), uri=True)
        with closing(source), closing(sqlite3.connect(draft)) as target:
            source.backup(target)
        os.link(draft, copy)  # which, unlike a rename, spares a copy that another process has begun to use
    draft.unlink(missing_ok=True)


def read_only(file: Path) -> str:
    """SQLite's URI. Unless told that nobody is writing, it needs a write-ahead log even to read."""
    return f"{file.as_uri()}?{'mode=ro' if os.path.exists(f'{file}-wal') else 'immutable=1'}"
