"""Projects that share a server and a kernel's name, today and in a database of the last release."""

import sqlite3
from contextlib import closing
from dataclasses import replace

import httpx
import pytest

from tests.conftest import both_databases
from tests.processes import ROOT
from tests.service.dashboard.reading import Page
from tests.service.histories import DEVICE, SUBJECT, Branch, case, question
from tests.service.store.test_maintenance import command, restored
from warptune.check.entries import same
from warptune.service.history import baselines, regressions, runs, series
from warptune.service.store.results import Store

# Written by the release: `images` at 200 us and `speech/gpu.toml` at 260 took turns in one history. Then
# speech really slowed, to 300 and 330, and images' kernel gained a field.
SHARED = ROOT / "tests/data/released/shared-history-0003.sql"
GROWN = replace(SUBJECT, problem=SUBJECT.problem | {"segments": None})


def times(store, **place):
    (found,) = baselines.baselines(store, question(**place)).baselines
    return found and [point.time_us for point in found.points]


@both_databases
def test_each_project_has_its_own_history_on_every_route_and_page(store, client, url):
    images, speech = Branch(store, "images"), Branch(store, "speech")
    for _ in range(3):
        assert (images.check(200).outcome, speech.check(260).outcome) == ("pass", "pass")
    assert images.check(250).outcome == "fail"
    assert [(x.project, x.before_us) for x in client.regressions(project="images")] == [("images", 200)]
    assert list(client.regressions(project="speech")) == []
    assert [run.project for run in client.runs(project="speech")] == ["speech"] * 3
    with pytest.raises(LookupError, match="no project 'imgs'; those with runs are images, speech"):
        list(client.regressions(project="imgs"))
    gauge = f'warptune_project_open_regressions{{device="{DEVICE}",project="images"}} 1.0'
    assert gauge in httpx.get(f"{url}/metrics").text
    for path, table, counts in [
        ("", "regressions", [1, 0]),
        ("history", "cases", [1, 1]),
        ("runs", "runs", [4, 3]),
    ]:
        for name, count in zip(("images", "speech"), counts, strict=True):
            rows = Page(httpx.get(f"{url}/{path}?project={name}")).rows(table)
            assert [name in row for row in rows] == [True] * count, path


def test_a_kernel_that_gains_an_optional_field_keeps_its_history(store):
    main = Branch(store)
    main.check(100)
    main.record(case(101, problem=GROWN.problem))
    assert times(store) == times(store, subjects=[GROWN]) == [100, 101]
    assert same(SUBJECT, replace(GROWN, name="renamed"))
    assert times(store, subjects=[replace(SUBJECT, problem=SUBJECT.problem | {"segments": 0})]) is None


@both_databases
def test_a_shared_history_is_parted_and_loses_no_run_or_note(database, tmp_path):
    command(f"copy {database}", restored(SHARED, tmp_path))
    store = Store(database)
    assert len(runs.listed(store).items) == 9
    shown = {item.project: series.history(store, item.id) for item in series.listed(store)}
    assert {name: [(x.commit, x.time_us, x.rerun) for x in own.points] for name, own in shown.items()} == {
        "images": [("i0", 200, False), ("i1", 200, False), ("i2", 200, False), ("i3", 200.5, False)],
        "speech": [("s0", 260, False), ("s0", 260, False), ("s1", 300, False), ("s2", 330, False)],
    }
    false, real = regressions.listed(store).items[::-1]
    assert (false.project, false.state, false.note) == ("speech", "closed", "speech is larger \N{EM DASH} é")
    assert [(x.action, x.by) for x in false.trail] == [("acknowledged", "ann"), ("closed", "warptune")]
    assert (real.state, real.good_commit, real.bad_commit) == ("open", "s0", "s1")
    assert (real.before_us, real.after_us, real.now_us) == (260, 300, 330)
    assert times(store, suite="speech/gpu.toml") == [260, 260]
    assert times(store, suite="images", subjects=[GROWN]) == [200, 200, 200, 200.5]
    speech = Branch(store, "speech")
    speech.hour = 9000
    speech.check(260)
    assert speech.states() == ["closed", "closed"]
    store.database.close()


@both_databases
@pytest.mark.parametrize("accepted", [False, True])
def test_a_slowdown_that_another_project_closed_still_fails_unless_it_was_accepted(
    database, tmp_path, accepted
):
    released = restored(SHARED, tmp_path)
    run_of = "(SELECT run_id FROM cases WHERE time_us = {})".format
    changes = f"state = 'closed', recovered_run = {run_of(200.5)}"
    changes += (
        f", acknowledged_at = opened_at, acknowledged_by = 'bo', accepted_run = {run_of(330)}" * accepted
    )
    with closing(sqlite3.connect(tmp_path / "released.db")) as connection, connection:
        connection.execute(f"UPDATE regressions SET {changes} WHERE state = 'open'")
    command(f"copy {database}", released)
    store = Store(database)
    newest = regressions.listed(store).items[0]
    if accepted:
        assert (newest.state, newest.trail[0].time_us) == ("closed", 330)
    else:
        assert (newest.state, newest.good_commit, newest.bad_commit, newest.now_us) == (
            "open",
            "s0",
            "s1",
            330,
        )
        assert times(store, suite="speech/gpu.toml") == [260, 260]
    store.database.close()
