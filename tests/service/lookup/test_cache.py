"""What a long-lived server holds in memory must never differ from what a new one would read."""

import math
import random
import time
from dataclasses import replace

import pytest

from tests.conftest import both_databases
from tests.processes import wait_for
from tests.service.seeding import H100, H200, result, serial, store_winner
from warptune.kernels.core import registry
from warptune.kernels.core.errors import InputError
from warptune.service.lookup.catalog import Catalog
from warptune.service.lookup.index import WinnerIndex
from warptune.service.lookup.ranking import Lookup, look_up
from warptune.service.records import Question
from warptune.service.shipped import Shipment

FAILED = {"status": "wrong", "time_us": None, "share_of_roof": None}


def test_the_index_orders_entries_as_a_plain_sort_by_distance_does():
    chance, (_, problem_type) = random.Random(0), Catalog(None).kernel("scan")

    def problem():
        shape = [chance.choice([64, 100, 1024, 4096]), chance.randrange(2, 5000)]
        return {"shape": shape, "offset": chance.randrange(2)}

    index = WinnerIndex(
        problem_type,
        [Shipment(H100, "", {}, [result(problem(), serial(512), winner="overall") for _ in range(400)])],
    )
    for origin in (problem_type.place(problem()) for _ in range(20)):
        ties = index.group(origin).ordered(origin, lambda kind: 0, lambda entry: 0)
        distances = [round(origin.distance(entry.place), 6) for group in ties for entry in group]
        assert (len(distances), distances) == (400, sorted(distances))


@pytest.mark.parametrize("costs", [(0, 1e5), (1e5, 0), (math.inf, 0), (math.inf, math.inf)])
def test_looking_only_at_the_entries_around_a_problem_changes_no_order(costs):
    chance, (_, problem_type) = random.Random(0), Catalog(None).kernel("scan")
    problems = [
        {
            "shape": [chance.randrange(2, 400), chance.choice([64, 100, 128, 256])],
            "offset": chance.randrange(2),
        }
        for _ in range(320)
    ]
    winners = [
        result(problem, serial(512), winner="overall", device=chance.choice([H100] * 9 + [H200]))
        for problem in problems[:300]
    ]
    index = WinnerIndex(problem_type, [Shipment(H100, "", {}, winners)])

    def cost(kind):
        return costs[kind[0] == H200.id]

    for origin in map(problem_type.place, problems[280:]):
        group, expected = index.group(origin), {}
        for entry in (entry for own in group.by_problem.values() for entry in own):
            score = -1 if entry.place == origin else cost(entry.kind) + origin.distance(entry.place)
            expected.setdefault(round(score, 8), []).append(entry)
        ties = group.ordered(origin, cost, lambda entry: -1)
        assert list(ties) == [expected[score] for score in sorted(expected) if score < math.inf]


def test_a_server_reads_a_name_anew_once_it_knows_another_device(store):
    catalog = Catalog(store, serving=True)
    store.save_device(H100, "580", "triton 3.6.0")
    assert catalog.device("H100").id == H100.id
    store.save_device(replace(H100, id="h100-pcie"), "580", "triton 3.6.0")
    with pytest.raises(InputError, match="ambiguous"):
        catalog.device("H100")


@both_databases
def test_an_answer_is_either_dropped_or_still_right_after_any_change(store, monkeypatch):
    monkeypatch.setattr("warptune.service.lookup.ranking.MAX_CANDIDATES", 2)
    chance, catalog = random.Random(1), Catalog(store)
    problems = [{"shape": [4096, n]} for n in (1024, 2048, 3000, 4096, 9216)]
    checks = registry.get("scan").checks
    entries = [store_winner(store, problems[0], serial(512), device=device) for device in (H100, H200)]
    kept, outcomes = {}, set()
    for _ in range(50):
        problem, config = chance.choice(problems), serial(chance.choice([512, 1024]))
        change = chance.choice(["win", "win", "fail", "pin", "unpin"])
        if change == "win":
            where = {
                "device": chance.choice([H100, H100, H200]),
                "driver": chance.choice(["580"] * 5 + ["590"]),
            }
            entries.append(store_winner(store, problem, config, **where))
        elif change == "fail":
            store.add(result(problem, config, checks=checks, **FAILED))
        elif change == "pin":
            store.pin(chance.choice(entries), "ann", "")
        else:
            for pin in store.pins({}, active=True, limit=1):
                store.unpin(pin.id, "ann")
        catalog.cache.refresh()
        new = Catalog(store)
        for number, question in enumerate(Question("scan", item, "H100") for item in problems):
            outcomes.add(holds := number in kept and kept[number][1]())
            if not holds:
                lookup = look_up(catalog, question)
                kept[number] = lookup.answer(), lookup.watch()
            assert kept[number][0] == look_up(new, question).answer()
    assert outcomes == {True, False}


def test_a_repeated_question_is_not_worked_out_again_until_another_process_changes_it(
    store, client, http, monkeypatch
):
    def tile():
        return client.best("scan", {"shape": "4096x1024"}, device="H100").config["tile"]

    for n in range(1024, 1024 + 16 * 16, 16):
        store_winner(store, {"shape": [4096, n]}, serial(512))
    http.get("jobs").raise_for_status()  # the server catches up with all 16 before it answers this
    assert tile() == 512
    with monkeypatch.context() as patch:
        patch.setattr(Lookup, "answer", None)
        store.save_device(replace(H100, copy_gbps=1.0), "580", "triton 3.6.0")
        store_winner(store, {"shape": "4096x8192"}, serial(256))
        time.sleep(0.5)
        assert tile() == 512
    store_winner(store, {"shape": "4096x1024"}, serial(1024))
    wait_for(lambda: tile() == 1024)


def test_a_server_never_answers_for_its_own_device(store, http):
    store_winner(store, {"shape": 64}, serial(512), device=H200)
    http.get("jobs").raise_for_status()  # the server catches up before it answers this
    for device, words in [({}, "Name a device (h100-80gb-hbm3, h200"), ({"device": "cuda:0"}, "cannot tell")]:
        reply = http.get("best", params={"kernel": "scan", "shape": 64, **device})
        assert (reply.status_code, words in reply.json()["detail"]) == (422, True)
