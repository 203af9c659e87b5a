"""A program in another language: its kernel, its timings, and its best config."""

import json
import re
import subprocess
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from datetime import timedelta

import pytest
from pydantic_core import to_jsonable_python

import warptune
from tests import planted  # noqa: F401 (registers double)
from tests.conftest import both_databases
from tests.processes import ROOT, wait_for
from tests.service.seeding import CARD, H100, SAXPY, described, result, serial, store_winner, timing
from warptune.kernels.core import registry
from warptune.service.descriptions import describe
from warptune.service.jobs.worker import QueueWorker
from warptune.service.records import KernelDescription
from warptune.tuner.backends import devices
from warptune.tuner.records import now

PROBLEM = {"shape": "4096x1000"}


def best(client, n=1000, **options):
    return client.best("saxpy", {"n": n}, device="A100", **options)


@both_databases
def test_the_curl_example_in_the_manual_works(url):
    (script,) = re.findall(r"```sh\n(API=.*?)```", (ROOT / "docs/api.md").read_text(), re.DOTALL)
    run = subprocess.run(["sh", "-ec", script.replace("http://127.0.0.1:8000", url)], capture_output=True)
    assert run.returncode == 0, run.stdout
    answer = json.loads(run.stdout.splitlines()[-1])
    assert (answer["config"], answer["match"], answer["verified"]) == ({"block": 256}, "exact", False)


@both_databases
def test_the_fastest_upload_is_served_and_a_repeat_adds_nothing(client):
    client.register(SAXPY)
    batch = [timing(128, 9.0), timing(256.0, None, samples_us=[7, 6, 30]), timing(512, None, status="wrong")]
    assert [client.upload("saxpy", CARD, batch).added for _ in range(2)] == [3, 0]
    assert (best(client).config, best(client).time_us, best(client).verified) == ({"block": 256}, 7, False)
    assert client.upload("saxpy", "A100", [timing(128, 8.0)]).winners == []
    assert client.upload("saxpy", "A100", [timing(None, 5.0)]).winners == [best(client).measured.id]
    assert (best(client).variant, best(client, variant="blocked").time_us) == ("library", 7)
    client.upload("saxpy", "A100", [timing(None, 20.0)])
    assert best(client).config == {"block": 256}
    client.upload("saxpy", "A100", [timing(256, None, status="crashed")])
    assert (best(client).config, best(client).time_us) == ({"block": 128}, 8)
    near = best(client, n=3000)
    assert (near.match, near.time_us, near.checked, near.problem["tile"]) == ("nearest", None, False, (8, 8))
    client.upload("saxpy", "A100", [timing(128, None, n=3000, status="wrong")])
    with pytest.raises(LookupError, match="No config of saxpy n=3000"):
        best(client, n=3000)
    assert (best(client, compiler="other").match, best(client, source="2").match) == ("stale", "stale")


def test_an_upload_never_displaces_or_dates_a_verified_winner(client, store):
    winner = store_winner(store, PROBLEM, serial(1024))
    mine = {"problem": PROBLEM, "variant": "serial"}
    timings = [
        mine | {"config": serial(512), "time_us": 1},
        mine | {"config": serial(1024), "status": "wrong"},
    ]
    client.upload("scan", "H100", timings, driver="999")
    answer = client.best("scan", PROBLEM, device="H100")
    assert (answer.match, answer.measured.id, answer.verified) == ("exact", winner.id, True)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"time_us": float("nan")}, "results.1.time_us is nan"),
        ({"time_us": "NaN"}, "valid number"),
        ({"time_us": -1}, "greater than"),
        ({"samples_us": [1, 0]}, "greater than"),
        ({"samples_us": [5, 6, 7]}, "one or the other"),
        ({"time_us": None}, "needs time_us"),
        ({"status": "wrong"}, "takes neither"),
        ({"config": {"block": 100}}, "block=100 is not declared; choose from 1, 128"),
        ({"config": {"block": True}}, "not declared"),
        ({"config": {"blocks": 128}}, "has the knobs block"),
        ({"variant": "other"}, "its variants are"),
        ({"problem": {"n": 0}}, "outside the range"),
        ({"reason": "a\0"}, "NUL"),
        ({"reason": "\ud800"}, "surrogate"),
        ({"measured_at": "2999-01-01T00:00:00Z"}, "between 2000 and now"),
        ({"verified": True}, "Extra inputs"),
    ],
)
def test_one_bad_timing_refuses_the_whole_upload(client, http, change, message):
    client.register(SAXPY)
    body = {"kernel": "saxpy", "device": CARD, "results": [timing(128, 1.0), timing(256, 2.0) | change]}
    reply = http.post("results", content=json.dumps(body), headers={"content-type": "application/json"})
    assert (reply.status_code, message in reply.json()["detail"]) == (422, True), reply.text
    assert list(client.results()) == []


def test_a_bad_description_or_device_is_named(client):
    for change, message in [
        ({"name": "scan"}, "declared in Python"),
        ({"fields": [{"name": "device", "type": "int"}]}, "lookup uses"),
        ({"fields": [{"name": "n", "type": "int"}] * 2}, "given twice"),
        ({"fields": [{"name": "n", "type": "text", "role": "size"}]}, "must be int"),
        ({"fields": [{"name": "n", "type": "int", "default": "many"}]}, "whole number"),
        ({"variants": [{"name": "v", "knobs": {"k": []}}]}, "at least 1"),
    ]:
        with pytest.raises(ValueError, match=message):
            client.register(SAXPY | change)
    client.register(SAXPY)
    for device, message in [
        ("B300", "To add one"),
        ("sm_90", "architecture"),
        ({"name": "?"}, "cannot name"),
        ({"name": "H100"}, "did you mean"),
        ({"name": "NVIDIA H100"}, 'did you mean "device": "h100-80gb-hbm3"'),
    ]:
        with pytest.raises(warptune.WarptuneError, match=message):
            client.upload("saxpy", device, [timing(128, 1.0)])
    with pytest.raises(ValueError, match="at most 1000 items"):
        client.upload("saxpy", CARD, [timing(128, 1.0)] * 1001)


@both_databases
def test_a_tuning_sets_its_winner_only_over_those_that_it_raced(client, http, store):
    holder = store_winner(store, PROBLEM, serial(1024))

    def send(found, rivals=()):
        body = {
            "kernel": describe(registry.get("scan")),
            "device": H100,
            "results": [found],
            "rivals": rivals,
        }
        return http.post("tunings", json=to_jsonable_python(body))

    send(result(PROBLEM, serial(512), winner="overall")).raise_for_status()
    assert client.best("scan", PROBLEM, device="H100").measured.id == holder.id
    challenger = result(PROBLEM, serial(2048), winner="overall")
    send(challenger, [holder.id]).raise_for_status()
    assert client.best("scan", PROBLEM, device="H100").config == serial(2048)
    for change in ({"time_us": -1.0}, {"config": serial(3)}, {"id": "x" * 33}, {"kernel": "reduce"}):
        assert send(replace(challenger, **{"id": "new"} | change)).status_code == 422


def test_every_built_in_kernel_can_be_sent_with_a_tuning(http):
    for kernel in registry.kernels().values():
        body = {"kernel": describe(kernel), "device": H100, "results": []}
        assert http.post("tunings", json=to_jsonable_python(body)).status_code == 200


@both_databases
def test_32_clients_writing_at_once_lose_nothing(serve):
    """Through two servers, and all to the same problems."""
    clients = [warptune.Client(url, retries=0) for url in (serve(), serve())]
    clients[0].register(SAXPY | {"variants": [{"name": "blocked", "knobs": {"block": range(1, 65)}}]})

    def write(number):
        client = clients[number % 2]
        for turn in range(2):
            sizes = [1, 2, 3][:: 1 if number % 3 else -1]
            batch = [timing(1 + 2 * number + turn, 1000.0 - number - turn / 2, n=n) for n in sizes]
            assert client.upload("saxpy", CARD, batch).added == 3
        return client.submit("scan", {"shape": 100 + number % 8}, device="H100").id

    with ThreadPoolExecutor(32) as pool:
        jobs = set(pool.map(write, range(32)))
    assert len({found.id for found in clients[1].results("saxpy")}) == 32 * 6
    # The fastest went through the other server, and this one follows a moment later.
    wait_for(lambda: [best(clients[0], n).time_us for n in (1, 2, 3)] == [1000 - 31.5] * 3)
    assert len(jobs) == len(list(clients[0].jobs())) == 8


def tuning(http, description, results, device=H100):
    body = {"kernel": description, "device": device, "results": results}
    return http.post("tunings", json=to_jsonable_python(body))


def test_a_description_is_added_with_its_trials_and_listed_once_it_has_a_winner(http, store):
    first = replace(describe(registry.get("scan")), name="mine")
    second = replace(first, summary="Edited.")

    def trial(**more):
        return replace(result(PROBLEM, serial(512), **more), kernel="mine")

    assert (tuning(http, first, []).status_code, described(store), store.devices()) == (200, [], [])
    for description, results, kept in [
        (first, [trial(winner="overall")], [first]),
        (second, [trial()], [first, second]),
        (second, [replace(trial(winner="overall"), checks="other")], [second, first]),
    ]:
        tuning(http, description, results).raise_for_status()
        assert described(store) == kept


def test_a_tuning_cannot_spoil_a_device(http, store):
    store_winner(store, PROBLEM, serial(1024))
    scan, trial = describe(registry.get("scan")), result(PROBLEM, serial(512))
    for change in ({"warp_size": 0}, {"processors": 0}):
        assert tuning(http, scan, [trial], replace(H100, **change)).status_code == 422
    assert tuning(http, scan, [replace(trial, timeout_s=-1)]).status_code == 422
    tuning(http, scan, [trial], replace(H100, memory_bytes=1)).raise_for_status()
    assert store.devices()[0][0] == H100


def test_a_worker_leaves_a_kernel_without_code_alone(store, database, monkeypatch):
    store.save_kernel(theirs := KernelDescription("double", "", (), [], external=True))
    monkeypatch.setattr(QueueWorker, "_repeat", lambda *_: None)
    QueueWorker(database, devices.cpu(), (), 20)._publish()
    assert theirs in described(store)


@both_databases
def test_an_upload_is_a_repeat_only_of_its_configs_latest(client):
    client.register(SAXPY)
    wrong, fine = timing(128, None, status="wrong"), timing(128, 10.0)
    batches = [[wrong], [fine], [wrong], [wrong], [fine, wrong], [fine, fine], [fine], [wrong]]
    assert [client.upload("saxpy", CARD, batch).added for batch in batches] == [1, 1, 1, 0, 0, 1, 0, 1]
    with pytest.raises(LookupError, match="No config of saxpy n=1000"):
        best(client)
    with pytest.raises(ValueError, match="between 2000 and now"):
        client.upload("saxpy", CARD, [timing(128, 1.0, measured_at=now() + timedelta(minutes=6))])


def test_a_config_that_is_no_longer_declared_is_not_served(client):
    def register(**knobs):
        client.register(SAXPY | {"variants": [{"name": "blocked", "knobs": knobs}]})

    register(block=[128, 256])
    client.upload("saxpy", CARD, [timing(128, 1.0), timing(256, 2.0)])
    client.pin("saxpy", {"n": 1000}, device="A100")
    register(block=[256])
    assert (best(client).config, best(client).match) == ({"block": 256}, "exact")
    register(threads=[128, 256])
    with pytest.raises(LookupError, match="Nothing like"):
        best(client, source="1")
    register(block=[256])
    assert best(client).config == {"block": 256}


@both_databases
def test_a_problem_stays_the_same_when_its_kernel_gains_a_field(client):
    client.register(SAXPY)
    client.upload("saxpy", CARD, [timing(128, 1.0), timing(256, 2.0)])
    client.pin("saxpy", {"n": 1000}, device="A100")
    client.register(
        SAXPY | {"fields": [*SAXPY["fields"], {"name": "fused", "type": "bool", "default": False}]}
    )
    assert client.upload("saxpy", CARD, [timing(512, 3.0)]).winners == []
    assert len(list(client.results("saxpy", {"n": 1000}))) == 3
    for block in (512, 256):
        pin = client.pin("saxpy", {"n": 1000}, device="A100", config={"block": block})
        assert [found.id for found in client.pins("saxpy", {"n": 1000}, active=True)] == [pin.id]
    client.upload("saxpy", CARD, [timing(block, None, status="wrong") for block in (128, 256)])
    wait_for(lambda: best(client).config == {"block": 512})
