"""What a server is asked in vain, and the page that lists it."""

import pytest

import warptune
from tests.conftest import both_databases
from tests.service.dashboard.reading import Page
from tests.service.seeding import CARD, H100, SAXPY, serial, store_winner, timing
from warptune.service.store import demand
from warptune.service.store.database import StoreError


def key(n):
    return "scan", H100.id, (("shape", (n, 8)),)


def test_every_route_counts_and_a_tuned_problem_leaves_the_list(site, store, client, url, monkeypatch):
    assert "has not been asked" in Page(site.get("/untuned")).text()
    store_winner(store, {"shape": "64x1024"}, serial(1024))
    for shape in ("65x1024", "64x1024", "66x1024", "66x1024", "66,1024"):
        client.best("scan", {"shape": shape}, device="H100")
    client.best("scan", {"shape": "67x1024"}, device="sm_90")
    client.best_many([{"kernel": "scan", "problem": {"shape": "65x1024"}, "device": "H100"}] * 2)
    monkeypatch.setenv("WARPTUNE_URL", url)
    warptune.best("scan", {"shape": "65x1024"}, device="H100")
    rows = [row.split() for row in Page(site.get("/untuned")).rows("untuned")]
    assert [(row[1], row[-6]) for row in rows] == [("shape=65x1024", "4"), ("shape=66x1024", "3")]
    store_winner(store, {"shape": "65x1024"}, serial(1024))
    assert len(Page(site.get("/untuned")).rows("untuned")) == 1


def test_the_buttons_tune_what_was_shown_and_a_worker_can_run(site, client):
    client.register(SAXPY)
    client.upload("saxpy", CARD, [timing(128, 5.0)])
    client.best("saxpy", {"n": 77}, device="A100")
    for shape in ("65x1024", "66x1024"):
        client.best("scan", {"shape": shape, "op": "max"}, device="H100")
    page = Page(site.get("/untuned"))
    assert "Its own program tunes it" in page.rows("untuned")[0]
    form = {item["name"]: item["value"] for item in page.soup.select("main input")}
    assert Page(site.post("/untuned", data=form | {"row": "2"})).text("#state") == "waiting"
    assert [(x.tasks[0].problem["shape"], x.tasks[0].problem["op"]) for x in client.jobs()] == [
        ((66, 1024), "max")
    ]
    assert len(Page(site.post("/untuned", data=form | {"row": "all"})).rows("job-table")) == 2
    assert "names no problem" in Page(site.post("/untuned", data=form | {"row": "0"}), 422).text()


@both_databases
def test_counts_add_up_across_servers_and_stay_within_bounds(store, monkeypatch):
    monkeypatch.setattr(demand, "KEPT", 3)
    monkeypatch.setattr(demand, "MOST_PENDING", 6)
    for server in (demand.Demand(store.database), demand.Demand(store.database)):
        for n in range(100):
            for asked in (key(0), key(n + 1), ("scan", H100.id, (("text", "x" * 5000),))):
                server.count(asked)
        assert len(server.listed()) <= 12
        server.flush()
    listed = demand.Demand(store.database).listed()
    assert (listed[0].key, listed[0].count, len(listed) <= 6) == (key(0), 200, True)


def test_counts_outlast_a_database_that_is_away(store):
    def refuse(_):
        raise StoreError("away")

    (server := demand.Demand(store.database)).count(key(1))
    store.database.before_write = refuse
    with pytest.raises(StoreError):
        server.flush()
    store.database.before_write = None
    server.flush()
    assert [item.count for item in demand.Demand(store.database).listed()] == [1]
