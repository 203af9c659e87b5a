import getpass
import json

import pytest
from typer.testing import CliRunner

import warptune
from tests.conftest import both_databases
from tests.processes import wait_for
from tests.service.seeding import CARD, SAXPY, result, serial, store_winner, timing
from warptune.cli import app
from warptune.service.shipped import shipments
from warptune.service.store import tokens

PROBLEM = {"shape": "4096x1024"}
FAILED = {"time_us": None, "share_of_roof": None, "samples_us": ()}


def command(line):
    words = [*line.split(), "scan", "shape=4096x1024", "--device=H100", "--json"]
    return json.loads(CliRunner().invoke(app, words, catch_exceptions=False).stdout)


def served(client, problem=PROBLEM, **options):
    return client.best("scan", problem, device="H100", **options)


@both_databases
def test_a_pin_outlasts_new_winners_and_records_who_and_when(url, store, monkeypatch):
    for tile in (256, 512, 1024):
        store_winner(store, PROBLEM, serial(tile))
    ann, bo = (tokens.create(store, name, "write") for name in ("ann", "bo"))
    client = warptune.Client(url, ann)
    assert (served(client).config, served(client).pin) == (serial(1024), None)
    rolled_back = [client.pin("scan", PROBLEM, device="H100", previous=True, note="slow") for _ in range(2)]
    assert [pin.result.config["tile"] for pin in rolled_back] == [512, 256]
    with pytest.raises(LookupError, match="no other winner before"):
        client.pin("scan", PROBLEM, device="H100", previous=True)

    store_winner(store, PROBLEM, serial(2048), driver="590")
    answer = served(client, driver="590")
    assert (answer.config, answer.match, answer.pin.pinned_by) == (serial(256), "stale", "ann")
    assert served(client, {"shape": "4096x1040"}).config == serial(256)

    monkeypatch.setenv("WARPTUNE_URL", url)
    monkeypatch.setenv("WARPTUNE_TOKEN", bo)
    assert command("unpin")["id"] == rolled_back[1].id
    assert (served(client, driver="590").config, served(client).pin) == (serial(2048), None)
    record = list(client.pins("scan", PROBLEM))
    assert [(pin.pinned_by, pin.unpinned_by, pin.note) for pin in record] == [
        ("ann", "bo", "slow"),
        ("ann", "ann", "slow"),
    ]
    assert record[0].pinned_at < record[0].unpinned_at
    assert client.unpin(record[0].id) == record[0]


def test_only_a_config_that_passed_can_be_pinned_and_a_wrong_result_ends_it(store, client):
    with pytest.raises(LookupError, match="tune it first"):
        command("pin")
    store_winner(store, PROBLEM, serial(1024))
    store.add(*[result(PROBLEM, serial(512)), result(PROBLEM, serial(256), status="wrong", **FAILED)])
    for knobs, message in [
        ("tile=256", "failed"),
        ("tile=2048", "has been measured"),
        ("cols=1", "3 measured"),
    ]:
        with pytest.raises(warptune.WarptuneError, match=message):
            command(f"pin --config {knobs}")
    assert command("pin --config tile=512")["pinned_by"].startswith(f"{getpass.getuser()}@")
    wait_for(lambda: served(client).config == serial(512))
    store.add(result(PROBLEM, serial(512), status="wrong", **FAILED))
    wait_for(lambda: served(client).config == serial(1024))
    assert next(client.pins()).unpinned_by.endswith("(wrong)")
    with pytest.raises(LookupError, match="is not pinned"):
        command("unpin")


def test_a_shipped_winner_can_be_pinned(client):
    shipped = next(winner for winner in shipments()[0].winners if winner.winner == "overall")
    before = client.best(shipped.kernel, shipped.problem, device="H100")
    pin = client.pin(shipped.kernel, shipped.problem, device="H100")
    after = client.best(shipped.kernel, shipped.problem, device="H100")
    assert (after.pin.id, after.config, after.match) == (pin.id, before.config, before.match)


def test_a_pin_outlasts_a_wrong_result_of_other_code(store):
    store.pin(store_winner(store, PROBLEM, serial(1024)), "ann", "")
    store.add(result(PROBLEM, serial(1024), source="branch", status="wrong", **FAILED))
    assert len(store.pins({}, active=True)) == 1


def test_a_pin_of_a_kernel_without_code_ends_when_it_is_reported_wrong(client):
    client.register(SAXPY)
    client.upload("saxpy", CARD, [timing(128, 1.0)])
    client.pin("saxpy", {"n": 1000}, device="A100")
    client.upload("saxpy", CARD, [timing(128, None, status="wrong")])
    assert list(client.pins(active=True)) == []


@pytest.mark.parametrize("previous", [True, False])
def test_the_first_rollback_goes_to_the_shipped_winner(client, store, previous):
    shipped = next(w for w in shipments()[0].winners if (w.kernel, w.winner) == ("scan", "overall"))
    store_winner(store, shipped.problem, shipped.config | {"radix": 128}, variant=shipped.variant)
    choice = {"previous": True} if previous else {"variant": shipped.variant, "config": shipped.config}
    assert client.pin("scan", shipped.problem, device="H100", **choice).result.id == shipped.id
    wait_for(lambda: served(client, shipped.problem).config == shipped.config)
    with pytest.raises(LookupError, match="no other winner before"):
        client.pin("scan", shipped.problem, device="H100", previous=True)


def test_a_shipped_winner_can_be_pinned_whatever_fields_its_problem_has_gained(client):
    winners = [w for w in shipments()[0].winners if (w.kernel, w.winner) == ("scan", "overall")]
    shipped = min(winners, key=lambda winner: len(winner.problem))
    choice = {"variant": shipped.variant, "config": shipped.config}
    assert client.pin("scan", shipped.problem, device="H100", **choice).result.id == shipped.id
