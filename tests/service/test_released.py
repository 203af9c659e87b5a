"""A database and an export that the release wrote, of the same results. Never edit one: add the next."""

import json
import sqlite3
from contextlib import closing

import pytest

from tests.conftest import both_databases
from tests.processes import ROOT
from tests.service.exchanging import run, stored
from tests.service.seeding import described
from tests.service.store.test_maintenance import command, contents, restored
from warptune import source

FOLDER = ROOT / "tests/data/released"
EXPORT, DUMP = FOLDER / "export-1.json", FOLDER / "database-0003.sql"


@both_databases
@pytest.mark.parametrize("way", ["database", "export"])
def test_released_results_open_whole_with_fields_for_what_text_held(database, tmp_path, way):
    if way == "database":
        command(f"copy {database}", restored(DUMP, tmp_path))
    else:
        run("import", EXPORT)
    run("export", again := tmp_path / "again.json")
    before, after = (json.loads(file.read_text()) for file in (EXPORT, again))
    for part in ("kernels", "devices", "results", "pins"):
        for old, new in zip(before[part], after[part], strict=True):
            kept = [name for name in old if name not in ("rivals", "result")]
            assert [new[name] for name in kept] == [old[name] for name in kept]
    drop_in = [result for result in stored() if result.kernel == "twofold"]
    assert sorted(str(result.checked_against) for result in drop_in) == ["None", "configs", "configs"]
    assert sorted((len(result.offered), result.rivals) for result in drop_in) == [(0, ()), (0, ()), (3, ())]
    assert [result.reason[:11] for result in stored() if result.out_of_memory] == ["OutOfMemory"]
    assert [item.name for item in described(source.database().catalog.store) if item.drop_in] == ["twofold"]
    assert run("best", "saxpy", "n=1000", "--device", "A100")["pin"]["note"].startswith("256 stalls")


def test_a_released_export_serves_as_it_is(monkeypatch):
    monkeypatch.setenv("WARPTUNE_CONFIGS", str(EXPORT))
    answer = run("best", "saxpy", "n=1000", "--device", "A100")
    assert (answer["config"], answer["match"]) == ({"block": 128}, "exact")


def test_an_upgrade_keeps_every_row_and_every_reference(tmp_path):
    url = restored(DUMP, tmp_path)
    with closing(sqlite3.connect(tmp_path / "released.db")) as connection:
        names = [
            name for (name,) in connection.execute("SELECT name FROM sqlite_master WHERE type = 'table'")
        ]
        counts = {name: connection.execute(f"SELECT count(*) FROM {name}").fetchone()[0] for name in names}
        upgraded = {name: len(rows) for name, rows in contents(url).items()}
        assert connection.execute("PRAGMA foreign_key_check").fetchall() == []
    assert upgraded.pop("repositories") == 0
    assert upgraded.pop("models") == upgraded.pop("demand") == 0
    assert upgraded.pop("descriptions") == counts["kernels"]
    assert upgraded == {name: counts[name] for name in upgraded}
