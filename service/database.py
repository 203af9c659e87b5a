"""Opens a database, and creates or migrates it under a lock."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from importlib.resources import files
from pathlib import Path
from typing import Any

import sqlalchemy as sa
from filelock import FileLock
from sqlalchemy.exc import ArgumentError, DBAPIError

from warptune.kernels.errors import InputError, WarptuneError, quoted

HEAD = "0001"
VERSION_TABLE = "warptune_version"
BUSY_TIMEOUT_S = 60
_POSTGRES_LOCK = 0x77617270


class StoreError(WarptuneError):
    """The database cannot be reached, read or written."""


class Database:
    def __init__(self, url: str) -> None:
        try:
            self._url = sa.make_url(url)
        except (ArgumentError, ValueError):
            raise InputError(
                "WARPTUNE_DB is not a database URL; write sqlite:///path/to/warptune.db."
            ) from None
        self.dialect = self._url.get_backend_name()
        if self.dialect not in ("sqlite", "postgresql"):
            raise InputError(
                f"WARPTUNE_DB names a {quoted(self.dialect)} database; use sqlite or postgresql."
            )
        with self._plain_errors():
            if self.dialect == "sqlite":
                self._open_sqlite()
            else:
                self._engine = sa.create_engine(
                    self._url, pool_pre_ping=True, connect_args={"connect_timeout": 5}
                )
                self._bring_up_to_date(nullcontext())

    @contextmanager
    def reading(self) -> Iterator[sa.Connection]:
        with self._plain_errors(), self._engine.connect() as connection:
            yield connection

    @contextmanager
    def writing(self) -> Iterator[sa.Connection]:
        with self._plain_errors(), self._engine.begin() as connection:
            if self.dialect == "sqlite":
                # A transaction that starts as a reader fails at once, without waiting, if it must upgrade.
                connection.exec_driver_sql("BEGIN IMMEDIATE")
            yield connection

    def close(self) -> None:
        self._engine.dispose()

    def _open_sqlite(self) -> None:
        if self._url.database in (None, "", ":memory:"):
            raise InputError("WARPTUNE_DB must name a file, as in sqlite:///path/to/warptune.db.")
        path = Path(self._url.database or "").expanduser().resolve()
        path.parent.mkdir(parents=True, exist_ok=True)
        self._url = self._url.set(database=str(path))
        self._engine = sa.create_engine(
            self._url, connect_args={"timeout": BUSY_TIMEOUT_S, "isolation_level": None}
        )

        @sa.event.listens_for(self._engine, "connect")
        def configure(connection: Any, _: Any) -> None:
            connection.execute("PRAGMA foreign_keys = ON")

        # Switching to WAL ignores the busy timeout, so first users queue on a file.
        self._bring_up_to_date(FileLock(f"{path}.lock"))

    def _bring_up_to_date(self, lock: AbstractContextManager[Any]) -> None:
        with self.reading() as connection:
            if _revision(connection) == HEAD:
                return
        # Alembic takes a third of a second to import, and is seldom needed.
        from alembic import command
        from alembic.config import Config
        from alembic.script import ScriptDirectory

        config = Config()
        config.set_main_option("script_location", str(files("warptune.migrations")).replace("%", "%%"))
        known = {None, *(script.revision for script in ScriptDirectory.from_config(config).walk_revisions())}
        with lock:
            with self.reading() as connection:
                if (revision := _revision(connection)) not in known:
                    raise StoreError(
                        f"The database {self._url} is from a newer warptune (format {quoted(revision)}; "
                        f"this release reads up to {HEAD!r}), so upgrade warptune."
                    )
                if self.dialect == "sqlite":
                    connection.exec_driver_sql("PRAGMA journal_mode = WAL")
            with self.writing() as connection:
                if self.dialect == "postgresql":
                    connection.execute(sa.select(sa.func.pg_advisory_xact_lock(_POSTGRES_LOCK)))
                config.attributes.update(connection=connection, version_table=VERSION_TABLE)
                command.upgrade(config, "head")

    @contextmanager
    def _plain_errors(self) -> Iterator[None]:
        try:
            yield
        except (DBAPIError, OSError, ImportError, sa.exc.TimeoutError, sa.exc.NoSuchModuleError) as error:
            cause = str(getattr(error, "orig", error)).strip().partition("\n")[0]
            raise StoreError(f"The database {self._url} cannot be used: {cause}.") from error


def _revision(connection: sa.Connection) -> str | None:
    if not sa.inspect(connection).has_table(VERSION_TABLE):
        return None
    return connection.scalar(sa.select(sa.column("version_num")).select_from(sa.table(VERSION_TABLE)))
