"""Opens a database, and creates or migrates it under a lock."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from importlib.resources import files
from pathlib import Path
from typing import Any
from weakref import WeakSet

import sqlalchemy as sa
from filelock import FileLock
from sqlalchemy.dialects import postgresql, sqlite
from sqlalchemy.exc import DBAPIError

from warptune.kernels.core.errors import WarptuneError, quoted
from warptune.service.store import addresses

HEAD = "0007"
VERSION_TABLE = "warptune_version"
BUSY_TIMEOUT_S = 60
# Postgres ends the transaction of a process that froze inside it, and so frees its locks.
IDLE_TIMEOUT_S = 15
# Keys of Postgres's advisory locks. SQLite has one writer at a time anyway.
SCHEMA_LOCK, JOBS_LOCK, HISTORY_LOCK, DEMAND_LOCK = 0x77617270, 0x77617271, 0x77617272, 0x77617273

_CLOCKS = {
    "sqlite": "((julianday('now') - 2440587.5) * 86400)",
    "postgresql": "CAST(EXTRACT(EPOCH FROM clock_timestamp()) AS float8)",
}

_engines: WeakSet[sa.Engine] = WeakSet()


def _drop_connections(*, close: bool) -> None:
    for engine in list(_engines):
        engine.dispose(close)


# Two processes must not share a socket, and a child would believe that it held its parent's locks on a file.
os.register_at_fork(
    before=partial(_drop_connections, close=True), after_in_child=partial(_drop_connections, close=False)
)


class StoreError(WarptuneError):
    """The database cannot be reached, read or written."""


class Database:
    """`before_write`, when set, runs first in every write, and refuses it by raising."""

    def __init__(self, url: str, *, migrate: bool = True) -> None:
        self.url = addresses.parse(url)
        self.dialect = self.url.get_backend_name()
        self.before_write: Callable[[sa.Connection], None] | None = None
        # Seconds since 1970 by the database's clock, which all hosts share.
        self.clock = sa.literal_column(_CLOCKS[self.dialect], sa.Float)
        with self._plain_errors():
            self._engine = _sqlite(self.url) if self.dialect == "sqlite" else _postgres(self.url)
        _engines.add(self._engine)
        if migrate:
            self.upgrade()

    def __str__(self) -> str:
        return addresses.shown(self.url)

    @contextmanager
    def reading(self) -> Iterator[sa.Connection]:
        with self._plain_errors(), self._engine.connect() as connection:
            yield connection

    @contextmanager
    def snapshot(self) -> Iterator[sa.Connection]:
        """Every query sees the same moment, however long they take."""
        with self.reading() as connection:
            if self.dialect == "sqlite":
                connection.exec_driver_sql("BEGIN")
            else:
                connection.exec_driver_sql("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")
                connection.exec_driver_sql("SET LOCAL idle_in_transaction_session_timeout = 0")
            yield connection

    @contextmanager
    def writing(self, lock: int | None = None) -> Iterator[sa.Connection]:
        """One transaction. Those that name the same `lock` take turns."""
        with self._plain_errors(), self._engine.begin() as connection:
            if self.dialect == "sqlite":
                # A transaction that starts as a reader fails at once, without waiting, if it must upgrade.
                connection.exec_driver_sql("BEGIN IMMEDIATE")
            elif lock is not None:
                connection.execute(sa.select(sa.func.pg_advisory_xact_lock(lock)))
            if self.before_write is not None:
                self.before_write(connection)
            yield connection

    def insert(self, table: sa.Table) -> Any:
        """An INSERT that can say what to do on a conflict."""
        return (sqlite if self.dialect == "sqlite" else postgresql).insert(table)

    def upsert(self, connection: sa.Connection, table: sa.Table, row: dict[str, Any]) -> None:
        insert = self.insert(table).values(row)
        connection.execute(insert.on_conflict_do_update(index_elements=list(table.primary_key), set_=row))

    def format(self) -> str | None:
        """The newest migration that has been applied."""
        with self.reading() as connection:
            if not sa.inspect(connection).has_table(VERSION_TABLE):
                return None
            return connection.scalar(sa.select(sa.column("version_num")).select_from(sa.table(VERSION_TABLE)))

    def upgrade(self, to: str = HEAD) -> None:
        if self.format() == to:
            return
        # Alembic takes a third of a second to import, and is seldom needed.
        from alembic import command
        from alembic.config import Config
        from alembic.script import ScriptDirectory

        config = Config()
        config.set_main_option("script_location", str(files("warptune.migrations")).replace("%", "%%"))
        known = {None, *(script.revision for script in ScriptDirectory.from_config(config).walk_revisions())}
        # Switching to WAL ignores the busy timeout, so first users queue on a file.
        queue = FileLock(f"{self.url.database}.lock") if self.dialect == "sqlite" else nullcontext()
        with self._plain_errors(), queue:
            for found in {self.format(), to} - known:
                raise StoreError(
                    f"The database {self} is from a newer warptune (format {quoted(found)}; "
                    f"this release reads up to {HEAD!r}), so upgrade warptune."
                )
            if self.dialect == "sqlite":
                with self.reading() as connection:
                    connection.exec_driver_sql("PRAGMA journal_mode = WAL")
            with self.writing(SCHEMA_LOCK) as connection:
                config.attributes.update(connection=connection, version_table=VERSION_TABLE)
                command.upgrade(config, to)

    def close(self) -> None:
        self._engine.dispose()

    @contextmanager
    def _plain_errors(self) -> Iterator[None]:
        try:
            yield
        except (DBAPIError, OSError, ImportError, sa.exc.TimeoutError, sa.exc.NoSuchModuleError) as error:
            cause = str(getattr(error, "orig", error)).strip().partition("\n")[0]
            raise StoreError(f"The database {self} cannot be used: {cause}.") from error


def exists(url: str) -> bool:
    """False for a SQLite file that opening would create."""
    parsed = addresses.parse(url)
    return parsed.get_backend_name() != "sqlite" or os.path.exists(parsed.database or "")


def _sqlite(url: sa.URL) -> sa.Engine:
    file = Path(url.database or "")
    file.parent.mkdir(parents=True, exist_ok=True)
    if file.exists() and not os.access(file.parent, os.W_OK):
        uri, _, mode = addresses.read_only(file).partition("?")
        url = url.set(database=uri).update_query_string(f"{mode}&uri=true")
    engine = sa.create_engine(url, connect_args={"timeout": BUSY_TIMEOUT_S, "isolation_level": None})
    sa.event.listen(engine, "connect", lambda connection, _: connection.execute("PRAGMA foreign_keys = ON"))
    return engine


def _postgres(url: sa.URL) -> sa.Engine:
    # Without these, a host that vanishes holds its callers for a quarter of an hour.
    patience = {"connect_timeout": 5, "tcp_user_timeout": 20_000, "keepalives_idle": 10}
    engine = sa.create_engine(
        url, pool_pre_ping=True, connect_args={k: v for k, v in patience.items() if k not in url.query}
    )

    @sa.event.listens_for(engine, "connect")
    def configure(connection: Any, _: Any) -> None:
        connection.execute("SET TIME ZONE 'UTC'")
        connection.execute(f"SET idle_in_transaction_session_timeout = '{IDLE_TIMEOUT_S}s'")
        connection.commit()

    return engine
