"""Where results come from. The settings are read here, and nowhere else is it asked which kind that is."""

import functools
import os
from pathlib import Path

from warptune.service.exchange.reading import read_shipments
from warptune.service.lookup.catalog import Catalog
from warptune.service.shipped import shipments
from warptune.service.store.database import exists
from warptune.service.store.results import Store
from warptune.settings import settings
from warptune.source.base import Source
from warptune.source.database import DatabaseSource, FileSource
from warptune.source.fallback import Fallback, Opener
from warptune.source.server import ServerSource


def current(retries: int = 2) -> Source:
    """The server, or else the database."""
    if url := settings().url:
        return ServerSource(url, settings().token, retries, _kept)
    return database()


def for_answers() -> Source:
    return exported() or current()


def for_calls(*, expects_to_write: bool = False) -> Fallback:
    """The server, then this machine's database, then what is shipped."""
    chosen = settings()
    openers: list[Opener] = [(chosen.url or chosen.db, lambda: current(retries=0))]
    if chosen.url:
        openers.append((chosen.db, lambda: _kept(False)))
    return Fallback([*openers, ("shipped", shipped)], expects_to_write=expects_to_write)


def database() -> DatabaseSource:
    return _database(settings().db, os.getpid())


def exported() -> FileSource | None:
    """The file that answers in place of any database or server, if the settings name one."""
    return _exported(file) if (file := settings().configs) else None


@functools.cache
def shipped() -> FileSource:
    return FileSource(Catalog(None, shipments()))


def _kept(create: bool) -> DatabaseSource | None:
    return database() if create or exists(settings().db) else None


@functools.lru_cache(maxsize=4)
def _database(url: str, _pid: int) -> DatabaseSource:
    """One for each process, since a fork must not use its parent's connections."""
    return DatabaseSource(Catalog(Store(url), shipments()))


@functools.lru_cache(maxsize=4)
def _exported(file: Path) -> FileSource:
    return FileSource(Catalog(None, read_shipments(file)))
