"""`warptune db`, and the databases of earlier releases."""

import json
import sqlite3
from contextlib import closing
from dataclasses import replace
from datetime import timedelta
from pathlib import Path

import pytest
from typer.testing import CliRunner

import warptune
from tests.conftest import both_databases
from tests.service.histories import Branch, case
from tests.service.seeding import result, serial, set_winners, store_winner
from warptune.cli import app
from warptune.service.history import projects, runs
from warptune.service.history.records import Origin
from warptune.service.jobs import submissions
from warptune.service.lookup.catalog import Catalog
from warptune.service.lookup.ranking import look_up
from warptune.service.records import Question
from warptune.service.store import models, tables, tokens
from warptune.service.store.database import HEAD, Database
from warptune.service.store.demand import Demand
from warptune.service.store.results import Store
from warptune.tuner.records import now

# One for each released format. Never edit one: add the next.
RELEASED = sorted(Path(__file__).with_name("released").glob("*.sql"))
PROBLEM = {"shape": "4096x1000"}


def command(line, url):
    run = CliRunner().invoke(
        app, ["db", *line.split(), "--json"], env={"WARPTUNE_DB": url}, catch_exceptions=False
    )
    return json.loads(run.stdout)


def restored(dump, folder):
    with closing(sqlite3.connect(folder / "released.db")) as connection:
        connection.executescript(dump.read_text())
    return f"sqlite:///{folder / 'released.db'}"


def contents(url):
    with closing(Database(url)) as database, database.reading() as connection:
        return {
            name: sorted(map(repr, connection.execute(table.select())))
            for name, table in tables.metadata.tables.items()
            if table is not tables.workers
        }


@both_databases
@pytest.mark.parametrize("dump", RELEASED, ids=lambda dump: dump.stem)
def test_a_released_database_is_copied_upgraded_read_and_written(dump, database, tmp_path):
    command(f"copy {database}", restored(dump, tmp_path))
    assert command("upgrade", database) == {"before": dump.stem, "after": HEAD}
    store = Store(database)
    answer = look_up(Catalog(store), Question("saxpy", {"n": 1000}, "A100")).answer()
    assert (answer.config, answer.match, answer.pin.note) == (
        {"block": 128},
        "exact",
        "256 stalls \N{EM DASH} é",
    )
    assert [token.scope for token in tokens.by_hash(store).values()] == ["write", "ci"]
    assert {job.state for job in submissions.listed(store, {}, limit=9)} == {
        "waiting",
        "done",
        "cancelled",
    }
    assert store_winner(store, PROBLEM, serial(256)).id in [winner.id for winner in store.winners("scan")]
    main = Branch(store)
    main.hour, states = 9000, main.states()
    assert states == (["closed", "acknowledged", "open"] if dump.stem >= "0003" else [])
    assert main.check(100).outcome == "pass"
    assert main.states() == ["closed"] * len(states)
    store.database.close()


def test_a_copy_into_postgres_and_its_backup_lose_nothing(postgres, tmp_path):
    source, target, file = (
        restored(RELEASED[-1], tmp_path),
        postgres.new_database(),
        tmp_path / "out/saved.db",
    )
    projects.place(store := Store(source), Origin(name="a", named_by="suite", address="b", claim=True))
    models.save(store, "scan", "h100", "basis", "{}")
    (asked := Demand(store.database)).count(("scan", "h100", (("shape", (8, 8)),)))
    asked.flush()
    store.database.close()
    original = contents(source)
    assert all(original.values())
    assert command(f"copy {target}", source)["trials"] == len(original["trials"])
    command(f"backup {file}", target)
    assert list(file.parent.iterdir()) == [file]
    assert contents(target) == contents(f"sqlite:///{file}") == original
    for line, url, message in [
        (f"copy {target}", source, "already holds"),
        (f"copy {source}", source, "already holds"),
        (f"backup {file}", source, "exists"),
        (f"backup {tmp_path}/new.db", f"sqlite:///{tmp_path}/mistyped.db", "no warptune database"),
    ]:
        with pytest.raises(warptune.WarptuneError, match=message):
            command(line, url)
    assert contents(target) == contents(source) == original


@both_databases
def test_a_backup_leaves_an_older_format_as_it_is(database, tmp_path):
    with closing(Database(database, migrate=False)) as old:
        old.upgrade("0001")
    command(f"backup {tmp_path}/saved.db", database)
    for url in (database, f"sqlite:///{tmp_path}/saved.db"):
        assert command("upgrade", url) == {"before": "0001", "after": HEAD}


@both_databases
def test_pruning_keeps_times_and_the_samples_of_winners_pins_and_recent_trials(store, database):
    store_winner(store, PROBLEM, serial(4096))
    old = [
        replace(result(PROBLEM, serial(t)), measured_at=now() - timedelta(days=40)) for t in (256, 512, 1024)
    ]
    store.add(*[*old, result(PROBLEM, serial(2048))])
    set_winners(store, [replace(old[0], winner="overall")])
    store.pin(old[1], "ann", "")
    assert [command("prune --days 30", database)["trials"] for _ in range(2)] == [1, 0]
    left = store.results({}, winning=False, limit=9)
    assert {r.config["tile"]: (r.time_us, r.samples_us) for r in left if len(r.samples_us) != 3} == {
        1024: (10, (10,))
    }


@both_databases
def test_pruning_drops_only_the_rounds_of_old_runs_that_are_in_no_history(store, database):
    main = Branch(store)
    main.record(case(100))
    main.record(case(101), moves_baseline=False)
    main.record(case(102), moves_baseline=False, started_at=now())
    assert [command("prune --days 30", database)["cases"] for _ in range(2)] == [1, 0]
    left = {item.time_us: len(item.rounds_us) for run in runs.listed(store).items for item in run.cases}
    assert left == {100: 3, 101: 0, 102: 3}


@pytest.mark.parametrize("line", ["token create ann", "token list", "db upgrade", "db prune"])
def test_the_default_database_is_not_taken_for_the_servers(line, tmp_path):
    env = {"WARPTUNE_DB": None, "WARPTUNE_URL": "http://127.0.0.1:1", "XDG_DATA_HOME": str(tmp_path)}
    with pytest.raises(ValueError, match="set WARPTUNE_DB"):
        CliRunner().invoke(app, line.split(), env=env, catch_exceptions=False)


def test_a_failed_backup_names_the_file_that_was_asked_for(store, database, tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(warptune.WarptuneError, match=r"file/saved\.db"):
        command(f"backup {tmp_path}/file/saved.db", database)
