import sqlite3
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

import warptune
from tests.conftest import both_databases
from tests.processes import ROOT
from tests.service.seeding import result, serial, store_winner
from warptune.service.store import tables
from warptune.service.store.database import HEAD, VERSION_TABLE
from warptune.service.store.results import Store

PROBLEM = {"shape": "4096x1000"}


def everything(store):
    return store.results({}, winning=False, limit=1000)


def connect(database):
    return closing(
        sqlite3.connect(database.removeprefix("sqlite:///"), isolation_level=None, check_same_thread=False)
    )


@both_databases
def test_the_migrations_build_the_declared_schema(store):
    with store.database.reading() as connection:
        context = MigrationContext.configure(connection, opts={"version_table": VERSION_TABLE})
        assert context.get_current_revision() == HEAD
        assert compare_metadata(context, tables.metadata) == []
        if store.database.dialect == "sqlite":
            assert connection.exec_driver_sql("PRAGMA journal_mode").scalar() == "wal"


@both_databases
def test_a_result_comes_back_whole_and_is_stored_once(store):
    found = store_winner(store, PROBLEM, serial(1024))
    store.add(found)
    assert everything(store) == [found]


@both_databases
def test_a_faster_trial_does_not_move_the_winner_but_a_failure_unseats_it(store):
    winner = store_winner(store, PROBLEM, serial(1024))
    store.add(result(PROBLEM, serial(2048), time_us=1.0))
    store.add(result(PROBLEM, serial(2048), status="wrong", time_us=None, share_of_roof=None))
    assert store.winners("scan") == [replace(winner, samples_us=())]
    store.add(result(PROBLEM, serial(1024), status="wrong", time_us=None, share_of_roof=None))
    assert store.winners("scan") == []


@both_databases
def test_a_batch_is_stored_whole_or_not_at_all_and_only_once(store):
    winner = store_winner(store, PROBLEM, serial(1024))
    imported = {"stage": "imported", "verified": False}
    batch = [result({"shape": n + 1}, serial(512), **imported) for n in range(3000)]
    batch.append(result(PROBLEM, serial(1024), status="wrong", time_us=None, share_of_roof=None, **imported))
    with pytest.raises(warptune.WarptuneError):
        store.add(*[*batch, replace(batch[0], id="orphan", kernel="never_saved")])
    assert everything(store) == [winner]
    assert [store.add(*batch * 2), store.add(*batch), store.add(*[])] == [3001, 0, 0]
    assert everything(store)[0] == batch[-1]
    assert [found.id for found in store.winners("scan")] == [winner.id]


def test_eight_writers_wait_out_a_held_lock(store, database):
    store_winner(store, PROBLEM, serial(1024))
    results = [result({"shape": n + 1}, serial(512)) for n in range(80)]
    with connect(database) as holder:
        holder.execute("BEGIN IMMEDIATE")
        threading.Timer(0.5, holder.commit).start()
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(store.add, results * 2))
    assert len(everything(store)) == 81


@both_databases
def test_processes_that_create_one_database_together_all_succeed(database):
    code = (
        "from warptune.service.store.database import Database; import alembic.command; print(flush=True); "
        f"input(); Database({database!r})"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    starters = [subprocess.Popen([sys.executable, "-c", code], cwd=ROOT, **pipes) for _ in range(6)]
    for starter in starters:
        starter.stdout.readline()
    for starter in starters:
        starter.stdin.write(b"\n")
        starter.stdin.flush()
    assert [(starter.communicate(), starter.returncode)[1] for starter in starters] == [0] * 6


def test_a_database_from_a_newer_release_is_refused_and_left_alone(store, database):
    with connect(database) as connection:
        connection.execute(f"UPDATE {VERSION_TABLE} SET version_num = '0999'")
        with pytest.raises(warptune.WarptuneError, match=r"from a newer warptune \(format '0999'"):
            Store(database)
        assert connection.execute(f"SELECT * FROM {VERSION_TABLE}").fetchall() == [("0999",)]


@pytest.mark.parametrize(
    ("url", "message"),
    [
        ("postgresql:team", "not a database URL"),
        ("mysql://user:secret@127.0.0.1/x", "use sqlite or postgresql"),
        ("sqlite://", "must name a file"),
        ("sqlite:///{folder}", "cannot be used"),
        ("sqlite:///{folder}/notes.txt", "file is not a database"),
    ],
)
def test_an_unusable_database_gets_a_sentence(tmp_path, url, message):
    (tmp_path / "notes.txt").write_text("not a database, " * 20)
    with pytest.raises(warptune.WarptuneError, match=message):
        Store(url.format(folder=tmp_path))
