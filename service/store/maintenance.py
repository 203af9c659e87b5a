"""Backs up, copies and prunes a database."""

from datetime import timedelta
from pathlib import Path
from uuid import uuid4

import sqlalchemy as sa

from warptune.kernels.core.errors import InputError
from warptune.service.store import tables
from warptune.service.store.database import HEAD, SCHEMA_LOCK, Database, StoreError
from warptune.tuner.records import now

BATCH = 2000


def existing(url: str) -> Database:
    """As it is, without an upgrade. A mistyped URL must not give an empty backup."""
    database = Database(url, migrate=False)
    missing = database.dialect == "sqlite" and not Path(database.url.database or "").exists()
    if missing or database.format() is None:
        raise InputError(f"There is no warptune database at {database}; check WARPTUNE_DB.")
    if (database.format() or "") > HEAD:
        database.upgrade()  # which refuses it by name
    return database


def backup(source: Database, file: Path) -> dict[str, int]:
    """Into a new SQLite file, which appears only when it is whole."""
    if file.exists():
        raise InputError(f"{file} exists; name a new file.")
    draft = file.with_name(f".{uuid4().hex}.part")
    try:
        return _backup(source, draft, file)
    except StoreError as error:
        raise StoreError(str(error).replace(draft.name, file.name)) from None
    except OSError as error:
        raise StoreError(f"Cannot write {file}: {error.strerror}.") from None


def _backup(source: Database, draft: Path, file: Path) -> dict[str, int]:
    target = Database(str(draft), migrate=False)
    try:
        counts = copy(source, target)
        target.close()  # which folds the write-ahead log into the file
        draft.chmod(0o600)
        draft.rename(file)
    finally:
        target.close()
        for leftover in file.parent.glob(f"{draft.name}*"):
            leftover.unlink()
    return counts


def copy(source: Database, target: Database) -> dict[str, int]:
    """One moment of `source`, in its own format, into an empty database; all or nothing. Rows by table."""
    wanted, found = source.format() or "", target.format()
    if found not in (None, wanted):
        raise InputError(f"{target} has the format {found}, not {wanted}; name a new database.")
    target.upgrade(wanted)
    counts = {}
    with source.snapshot() as reading, target.writing(SCHEMA_LOCK) as writing:
        if target.dialect == "postgresql":
            writing.exec_driver_sql("SET LOCAL idle_in_transaction_session_timeout = 0")
        theirs, ours = _reflected(reading), _reflected(writing)
        for table in ours.sorted_tables:
            if table.name == tables.revision.name:
                writing.execute(sa.delete(table))
            elif writing.execute(sa.select(table).limit(1)).first():
                raise InputError(f"{target} already holds {table.name}; name an empty database.")
        for table in ours.sorted_tables:
            everything = sa.select(theirs.tables[table.name]).execution_options(yield_per=BATCH)
            counts[table.name] = 0
            for rows in reading.execute(everything).mappings().partitions():
                writing.execute(sa.insert(table), [dict(row) for row in rows])
                counts[table.name] += len(rows)
    counts.pop(tables.revision.name, None)
    return counts


def prune(database: Database, days: int) -> int:
    """Keeps only the median of older trials' samples, but for winners and pins. How many it changed."""
    trials, pins = tables.trials, tables.pins
    old = sa.select(trials.c.id, trials.c.time_us).where(
        trials.c.measured_at < now() - timedelta(days=days),
        trials.c.time_us.is_not(None),
        sa.func.json_array_length(trials.c.samples_us) > 1,
        ~sa.exists().where(tables.winners.c.trial_id == trials.c.id),
        ~sa.exists().where(pins.c.trial_id == trials.c.id, pins.c.unpinned_at.is_(None)),
    )
    shorten = sa.update(trials).where(trials.c.id == sa.bindparam("key"))
    count, last = 0, ""
    while True:  # in short transactions, so that writers get their turn
        with database.reading() as connection:
            rows = connection.execute(old.where(trials.c.id > last).order_by(trials.c.id).limit(BATCH)).all()
        if not rows:
            return count
        with database.writing() as connection:
            connection.execute(shorten, [{"key": key, "samples_us": [time_us]} for key, time_us in rows])
        count, last = count + len(rows), rows[-1].id


def prune_rounds(database: Database, days: int) -> int:
    """Drops the rounds of older cases that are in no history. How many it changed."""
    cases = tables.cases
    old = (
        cases.c.series_id.is_(None),
        cases.c.started_at < now() - timedelta(days=days),
        sa.func.json_array_length(cases.c.rounds_us) > 0,
    )
    with database.reading() as connection:
        ids = connection.scalars(sa.select(cases.c.run_id).where(*old).distinct()).all()
    count = 0
    for start in range(0, len(ids), BATCH):
        with database.writing() as connection:
            some = sa.update(cases).where(cases.c.run_id.in_(ids[start : start + BATCH]), *old)
            count += connection.execute(some.values(rounds_us=[])).rowcount
    return count


def _reflected(connection: sa.Connection) -> sa.MetaData:
    """Our tables as they are in the database, which may be older than the code. Workers are not kept."""
    kept = set(tables.metadata.tables) - {tables.workers.name}
    found = sa.MetaData()
    found.reflect(connection, only=lambda name, _: name in kept)
    return found
