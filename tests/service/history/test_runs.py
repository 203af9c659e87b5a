"""Recording and listing runs and regressions: in the store, over HTTP and on the command line."""

import json
import math
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from datetime import timedelta

import httpx
import pytest
from pydantic_core import to_jsonable_python
from typer.testing import CliRunner

import warptune
from tests.conftest import both_databases
from tests.service.histories import DEVICE, Branch, case, question, run
from warptune.cli import app
from warptune.service import limits
from warptune.service.history import baselines, regressions, runs, series
from warptune.service.history.records import Environment, Retune
from warptune.service.store import tokens
from warptune.source.server import ServerSource
from warptune.tuner.records import now

SLOWER = case(110, "regression", baseline_us=100)


def internal(client):
    """With the routes that warptune's own commands use."""
    token = client._headers.get("Authorization", "").removeprefix("Bearer ")
    return ServerSource(client._url, token, 2, lambda create: None)


@both_databases
def test_a_run_comes_back_whole_once_and_changes_no_answer(url, store):
    builder = warptune.Client(url, tokens.create(store, "builder", "ci"))
    before = (store.revision(), builder.kernels(), builder.devices())
    retune = Retune(variant="lookback", config={"tile": 512, "wide": True}, gain=0.04)
    full = replace(SLOWER, notes=("a new driver",), reason="é\nand <b>more</b>", retune=retune, change=0.1)
    sent = run(0, full, case(None, "wrong", kernel="scan"), copy_us=50.5, dirty=True, recorded_by="admin")
    stored = replace(sent, project="nightly", recorded_by="builder")
    assert (
        internal(builder).record(sent) == internal(builder).record(sent) == runs.get(store, sent.id) == stored
    )
    assert list(builder.runs()) == [stored]
    assert internal(builder).baselines(question()) == baselines.baselines(store, question())
    assert list(builder.regressions()) == regressions.listed(store).items != []
    assert (store.revision(), builder.kernels(), builder.devices()) == before
    with pytest.raises(warptune.WarptuneError, match="Another run has the id"):
        internal(builder).record(run(1, case(100), id=sent.id))


@both_databases
def test_concurrent_writers_store_each_run_once_and_open_one_regression(store):
    Branch(store).check(100)
    sent = [run(hour, SLOWER) for hour in range(1, 9)]
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda item: runs.record(store, item, "builder"), sent * 2))
    (one,) = series.listed(store)
    assert (one.count, one.latest.run, len(runs.listed(store).items)) == (9, sent[-1].id, 9)
    assert [item.state for item in regressions.listed(store).items] == ["open"]


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        (run(0, case(100), id="a/b"), "id='a/b' must be"),
        (run(0, case(100), device="H100"), "must be a model's id"),
        (run(0, case(100), branch="\x1b[2J"), "branch must be printable"),
        (run(0, case(100), environment=Environment(host="\0")), "environment.host"),
        (run(0, case(100), started_at=now() + timedelta(days=1)), "between 2000 and now"),
        (run(0, case(100), started_at=now().replace(tzinfo=None)), "needs a zone"),
        (run(0, case(100), seconds=-1), "seconds must be"),
        (run(0, case(100), copy_us=0), "copy_us must be"),
        (run(0, SLOWER, outcome="pass"), "which give 'fail'"),
        (
            run(0, case(100), case(101, name="twin")),
            "cases.1: it has the kernel, problem and variant of 'rows'",
        ),
        (run(0, *[case(100)] * (limits.CASES + 1)), "the limit is 1,000"),
        (run(0, case(100, rounds_us=(1,) * (limits.ROUNDS + 1))), "rounds_us has 1,001"),
        (run(0, case(math.nan)), "cases.0: time_us must be a finite number"),
        (run(0, case(100, rounds_us=(1, -1))), "a round's time"),
        (run(0, case(100, change=math.inf)), "change must be a finite number"),
        (run(0, case(100, "regression")), "needs a baseline_us"),
        (run(0, case(100, "slow")), "must be one of pass"),
        (run(0, case(100, reason="x" * 4001)), "up to 4,000"),
        (run(0, case(100, kernel="a b")), "cannot name a kernel"),
        (run(0, case(100, problem={"n": [[1]]})), "problem.n must be"),
    ],
)
def test_a_bad_run_is_refused_whole(store, bad, message):
    with pytest.raises(ValueError, match=f"{message}.* Nothing was stored"):
        runs.record(store, bad, "builder")
    assert runs.listed(store).items == series.listed(store) == []


def test_a_misspelt_key_is_refused(http):
    body = to_jsonable_python(run(0, case(100)))
    body["cases"][0]["time_ms"] = 0.1
    assert http.post("runs", json=body).json()["detail"].startswith("body.cases.0.time_ms")


@both_databases
def test_runs_are_filtered_and_paged(client, http, store):
    sent = [
        run(0, case(100), commit="abc123"),
        run(1, SLOWER, commit="abd456", branch="fix", moves_baseline=False),
        run(2, case(5, kernel="scan"), suite="quick", device="cpu-xeon-2-cores"),
    ]
    ids = [internal(client).record(item).id for item in sent]
    for filters, expected in [
        ({}, [2, 1, 0]),
        ({"suite": "quick"}, [2]),
        ({"device": "L40S"}, [1, 0]),
        ({"device": "cpu"}, [2]),
        ({"device": "H100"}, []),
        ({"branch": "fix"}, [1]),
        ({"commit": "ab"}, [1, 0]),
        ({"commit": "a_c"}, []),
        ({"outcome": "fail"}, [1]),
        ({"kernel": "blur", "outcome": "pass"}, [0]),
        ({"kernel": "reduce"}, []),
    ]:
        assert [ids.index(item.id) for item in client.runs(**filters)] == expected, filters
    first = http.get("runs?limit=2").json()
    rest = http.get("runs", params={"cursor": first["next_cursor"]}).json()
    assert [item["id"] for item in first["items"] + rest["items"]] == ids[::-1]
    assert http.get(f"runs/{ids[0]}").json()["commit"] == "abc123"
    for route, status, message in [
        ("runs/none", 404, "no run"),
        ("runs?device=B200", 404, DEVICE),
        ("runs?device=cuda:0", 422, "does not tell the model"),
        ("runs?suite=%00", 422, "printable"),
        ("runs?comit=ab", 422, "no filter"),
        ("regressions?kernel=blurr", 404, "blur,"),
    ]:
        reply = http.get(route)
        assert (reply.status_code, message in reply.text) == (status, True), route


@both_databases
def test_regressions_are_acknowledged_counted_and_paged(client, http, url, store):
    def gauge():
        return f'warptune_open_regressions{{device="{DEVICE}"}} 16.0' in httpx.get(f"{url}/metrics").text

    internal(client).record(run(0, *[replace(SLOWER, problem={"n": n}) for n in range(17)]))
    ids = [item.id for item in client.regressions("blur", device="L40S", state="open")]
    page = regressions.listed(store, limit=10)
    assert [item.id for item in page.items + regressions.listed(store, cursor=page.next_cursor).items] == ids
    assert (len(ids), gauge()) == (17, False)
    done = client.acknowledge(ids[0], "wanted")
    assert (done.acknowledged_by, list(client.regressions(state="acknowledged"))) == ("localhost", [done])
    assert gauge()
    shared = next(key[0] for key in ids if sum(other[0] == key[0] for other in ids) > 1)
    for key, body, status, message in [
        (ids[1], {"state": "acknowledged", "note": "why"}, 200, '"state":"acknowledged"'),
        (ids[1], {"state": "open"}, 200, '"state":"open"'),
        (ids[1], {"state": "acknowledged", "note": " "}, 422, "needs a note"),
        (ids[1], {}, 422, "needs a note"),
        (ids[1], {"state": "closed"}, 422, "only when its time recovers"),
        (shared, {"note": "why"}, 422, "begins several ids"),
        ("%25", {"note": "why"}, 404, "no regression"),
    ]:
        reply = http.patch(f"regressions/{key}", json=body)
        assert (reply.status_code, message in reply.text) == (status, True), body
    assert gauge()


@pytest.mark.parametrize("remote", [False, True])
def test_the_command_lists_acknowledges_and_reopens(store, serve, remote):
    env = {"WARPTUNE_URL": serve(), "WARPTUNE_DB": None} if remote else {}

    def command(*words):
        return CliRunner().invoke(app, ["regressions", *words], env=env, catch_exceptions=False).stdout

    assert (command(), json.loads(command("--json"))) == ("No open regressions.\n", [])
    main = Branch(store)
    main.check(100)
    main.record(replace(SLOWER, name="[red]rows :fire:"))
    (found,) = json.loads(command("--kernel", "blur", "--device", "L40S", "--json"))
    assert all(part in command() for part in (found["id"][:8], "[red]rows :fire:", "+10.0% step", "c0..c1"))
    command("--acknowledge", found["id"][:8], "--note", "[/] wanted")
    assert (command(), "[/] wanted" in command("--all")) == ("No open regressions.\n", True)
    assert json.loads(command("--reopen", found["id"], "--json")) | {"trail": []} == found
    assert "acknowledged 110.0 us: [/] wanted" in command()
    for words, message in [
        (["--acknowledge", found["id"]], "go together"),
        (["--acknowledge", "zz", "--note", "why"], "no regression 'zz'"),
        (["--reopen", found["id"], "--all"], "separate"),
    ]:
        with pytest.raises(warptune.WarptuneError, match=message):
            command(*words)
