"""Our own export, and the formats that are only written."""

import csv
import json
import runpy
from dataclasses import replace

import pytest

import warptune
from tests.processes import serving
from tests.service.exchanging import cache, run, saved, stored
from tests.service.seeding import H100, H200, described, result, serial, store_winner
from warptune import source
from warptune.service.exchange import files
from warptune.service.exchange.reading import read_shipments
from warptune.service.lookup.catalog import Catalog
from warptune.service.lookup.ranking import look_up
from warptune.service.records import Question
from warptune.tuner.records import Launch

ROWS = {"shape": (4096, 4096), "dim": 1}
FAILED = {"status": "wrong", "time_us": None, "share_of_roof": None, "samples_us": ()}


@pytest.fixture
def elsewhere(tmp_path, monkeypatch):
    """Moves the commands to another machine's database."""

    def move(name):
        monkeypatch.setenv("WARPTUNE_DB", name if "://" in name else f"sqlite:///{tmp_path / name}")
        return source.database().catalog.store

    return move


def served():
    return warptune.best("scan", ROWS, device="H100").config["tile"]


@pytest.mark.parametrize("target", ["sqlite", "postgresql"])
def test_our_export_is_lossless_and_adds_nothing_twice(store, tmp_path, elsewhere, request, target):
    first = store_winner(store, ROWS, serial(512), checks="abc", timeout_s=20.0, rivals=("x", "y"))
    store_winner(store, ROWS, serial(1024), samples_us=(1 / 3, 10.0, 1e9))
    store_winner(store, ROWS, serial(2048), device=H200, source="older", winner="variant")
    launch = Launch("_scan", (4, 2), 128, 64, 40, 8, 3, 0.1875, "registers")
    store.add(replace(result(ROWS, serial(256), reason='"\N{SNOWMAN}"\n', **FAILED), launches=(launch,)))
    store.unpin(store.pin(first, "ci", "an old note").id, "ci")
    store.pin(first, "ci", "a note")
    run("import", saved(tmp_path / "theirs.json", cache()))
    run("export", out := tmp_path / "all.json.gz")
    before = stored()
    other = elsewhere(
        "other.db" if target == "sqlite" else request.getfixturevalue("postgres").new_database()
    )
    assert [run("import", out)["added"] for _ in range(2)] == [12, 0]
    assert (stored(), other.pins({}, active=False)) == (before, store.pins({}, active=False))
    assert other.devices() == store.devices()
    assert {k.name: k for k in described(other)} == {k.name: k for k in described(store)}
    run("export", again := tmp_path / "again.json.gz")
    assert again.read_bytes() == out.read_bytes()
    assert (served(), len(json.loads(files.read_text(again))["past_winners"])) == (512, 3)


@pytest.mark.parametrize("options", [(), ("--winners",)])
def test_a_later_export_replaces_winners_and_pins_and_an_earlier_one_cannot_undo_that(
    store, tmp_path, elsewhere, options
):
    pin = store.pin(store_winner(store, ROWS, serial(512)), "ci", "")
    run("export", older := tmp_path / "older.json", *options)
    store_winner(store, ROWS, serial(1024))
    store.unpin(pin.id, "ci")
    run("export", newer := tmp_path / "newer.json", *options)
    for name, order, tiles in (
        ("a.db", (older, newer, older), [512, 1024, 1024]),
        ("b.db", (newer, older), [1024] * 2),
    ):
        elsewhere(name)
        assert [run("import", file) and served() for file in order] == tiles


def test_an_import_leaves_a_machines_own_verdicts_alone(store, tmp_path, elsewhere):
    winner = store_winner(store, ROWS, serial(512), time_us=1.0)
    run("export", out := tmp_path / "out.json")
    store_winner(elsewhere("raced.db"), ROWS, serial(1024))
    assert (run("import", out)["winners_declined"], served()) == (1, 1024)
    failing = elsewhere("failed.db")
    store_winner(failing, {"shape": 8}, serial(256))
    failing.add(result(ROWS, serial(512), **FAILED))
    assert run("import", out)["winners_declined"] == 1
    store.pin(winner, "ci", "")
    elsewhere("warptune.db")
    run("export", pinned := tmp_path / "pinned.json")
    elsewhere("failed.db")
    run("import", pinned)
    assert failing.pins({}, active=True) == []
    store_winner(upgraded := elsewhere("upgraded.db"), {"shape": 8}, serial(256), driver="590")
    assert run("import", out)["winners_declined"] == 0
    assert upgraded.devices() == [(H100, "590", "triton 3.6.0")]


def test_a_server_is_exported_as_its_database_is(store, tmp_path, monkeypatch):
    store.pin(store_winner(store, ROWS, serial(512)), "ci", "")
    store_winner(store, ROWS, serial(1024))
    run("export", direct := tmp_path / "direct.json")
    with serving() as url:
        monkeypatch.setenv("WARPTUNE_URL", url)
        monkeypatch.setenv("WARPTUNE_DB", f"sqlite:///{tmp_path / 'empty.db'}")
        run("export", remote := tmp_path / "remote.json")
        with pytest.raises(warptune.WarptuneError, match="unset WARPTUNE_URL"):
            run("import", remote)
    assert json.loads(remote.read_text()) == json.loads(direct.read_text()) | {"past_winners": []}


def test_an_export_is_served_with_no_database_pins_included(store, tmp_path):
    pinned = store_winner(store, ROWS, serial(512))
    store_winner(store, ROWS, serial(1024))
    store.pin(pinned, "ci", "")
    store_winner(store, ROWS, serial(2048), device=H200, driver="570")
    store_winner(store, ROWS, serial(4096), device=H200)
    run("export", out := tmp_path / "out.json", "--winners")
    catalog = Catalog(None, read_shipments(out))
    answers = [look_up(catalog, Question("scan", ROWS, device)).answer() for device in ("H100", "H200")]
    assert [(answer.match, answer.config["tile"]) for answer in answers] == [("exact", 512), ("exact", 4096)]
    with pytest.raises(warptune.WarptuneError, match="another tool's file"):
        read_shipments(saved(tmp_path / "theirs.json", cache()))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"version":2', '"version":3', "format version 3"),
        ('"time_us":10.0', '"time_us":-1', "results.0: times must be between"),
        ('"time_us":10.0', '"time_us":NaN', "cannot be stored"),
        ('"status":"ok"', '"status":"fine"', "'results.0.status' is 'fine'"),
        ('"kernel":"scan"', '"kernel":"other"', "not described in the file"),
        ('"shape":[4096,4096]', '"shape":{"a":1}', "is not of numbers"),
        ('"external":false', '"external":true', "different kernels"),
        ("]}\n", "", "not JSON"),
    ],
)
def test_a_damaged_export_names_the_cause_and_imports_nothing(store, tmp_path, elsewhere, old, new, message):
    store_winner(store, ROWS, serial(512))
    run("export", out := tmp_path / "out.json")
    out.write_text(out.read_text().replace(old, new))
    other = elsewhere("other.db")
    with pytest.raises(warptune.WarptuneError, match=message):
        run("import", out)
    assert (stored(), described(other), other.devices()) == ([], [], [])


def test_filters_take_part_of_a_problem_as_it_is_typed(store, tmp_path):
    for problem in (ROWS, ROWS | {"dim": 0}, ROWS | {"dtype": "float16"}, {"shape": 64}):
        store_winner(store, problem, serial(512))
    store_winner(store, ROWS, serial(512), device=H200)
    counts = {"": 5, "dim=-1": 4, "shape=2^12x4096 dim=1 dtype=fp32": 2, "dim=1 --device=H200": 1}
    for words, count in counts.items():
        assert (
            run("export", tmp_path / "out.csv", "--force", "--kernel=scan", *words.split())["results"]
            == count
        )


def test_csv_keeps_text_as_text_and_numbers_as_numbers(store, tmp_path):
    store_winner(store, ROWS, serial(512))
    store.add(result(ROWS, {"mode": "@SUM(A1)", "shift": -2}, reason='=1+1,"two"\nlines', **FAILED))
    run("export", out := tmp_path / "out.csv")
    with out.open(newline="") as file:
        passed, failed = csv.DictReader(file)
    assert (passed["time_us"], passed["config.tile"], passed["winner"]) == ("10.0", "512", "overall")
    assert (failed["config.mode"], failed["config.shift"], failed["config.tile"]) == ("'@SUM(A1)", "-2", "")
    assert failed["reason"] == '\'=1+1,"two"\nlines'


def test_a_triton_list_runs_and_keeps_text_as_text(store, tmp_path):
    text = "'})\nraise SystemExit # coding=x"
    for rows, config in ((64, serial(512)), (128, serial(512)), (256, serial(1024) | {text: text})):
        store_winner(store, ROWS | {"shape": (rows, 4096)}, config)
    run("export", out := tmp_path / "configs.py")
    configs = sorted(runpy.run_path(str(out))["configs"], key=lambda config: config.kwargs["tile"])
    assert [config.kwargs for config in configs] == [
        {"tile": 512, "cols": 1},
        {"tile": 1024, "cols": 1, text: text},
    ]
    assert {(config.num_warps, config.num_stages) for config in configs} == {(4, 1)}


def test_sizes_are_keyed_by_the_size_that_varies(store, tmp_path):
    for rows, tile in ((1024, 256), (64, 512), (1024, 2048)):
        store_winner(store, ROWS | {"shape": (rows, 4096)}, serial(tile))
    run("export", out := tmp_path / "out.json", "--format=sizes")
    expected = [("triton_version", "3.6.0"), ("64", serial(512)), ("1024", serial(2048))]
    assert list(json.loads(out.read_text()).items()) == expected


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--format=xml", "the formats are warptune, kernel-tuner"),
        ("--format=t4", r"holds one problem, and there are 4 .*choose with KEY=VALUE"),
        ("--format=t4 --kernel=scan shape=4096x4096", "holds one device"),
        ("--format=triton", "holds one variant.*choose with --variant"),
        ("--format=sizes --kernel=scan --variant=serial --device=H100", "--key takes shape.0, shape.1"),
        ("--format=sizes --kernel=scan --variant=serial --device=H100 --key=shape.0", "dtype is float"),
        ("shape=8", "give --kernel as well"),
        ("--kernel=scan size=8", "no parameter 'size'"),
        ("--kernel=reduce", "No results are stored for reduce"),
    ],
)
def test_an_export_that_would_be_ambiguous_writes_nothing(store, tmp_path, words, message):
    for problem in (ROWS, {"shape": (8, 8), "dim": 1}, {"shape": (16, 8), "dim": 1, "dtype": "float16"}):
        store_winner(store, problem, serial(512))
    store_winner(store, ROWS, serial(512), device=H200)
    store_winner(store, {"shape": 2**20}, serial(512) | {"waves": 1}, variant="reduce_then_scan")
    with pytest.raises(warptune.WarptuneError, match=message):
        run("export", tmp_path / "out", *words.split())
    assert not (tmp_path / "out").exists()


def test_an_export_replaces_a_file_only_when_forced_and_never_writes_what_cannot_be_read(
    store, tmp_path, monkeypatch
):
    store_winner(store, ROWS, serial(512), samples_us=(10.0,) * 300_000)
    out = saved(tmp_path / "precious.json", b"mine")
    with pytest.raises(warptune.WarptuneError, match="give --force"):
        run("export", out)
    with pytest.raises(warptune.WarptuneError, match=r"Cannot write .*no such file or directory"):
        run("export", tmp_path / "missing" / "out.json")
    monkeypatch.setattr(files, "MAX_MIB", 1)
    with pytest.raises(warptune.WarptuneError, match="over the 1 MiB that can be imported"):
        run("export", out, "--force")
    assert out.read_bytes() == b"mine"
