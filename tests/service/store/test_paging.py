from dataclasses import replace

import pytest

from tests.conftest import both_databases
from tests.service.seeding import result, serial, store_winner


def walk(http, route, between=lambda: None, key="id", **filters):
    seen = []
    while True:
        page = http.get(route, params={"limit": 2, **filters}).raise_for_status().json()
        seen += [item[key] for item in page["items"]]
        if page["next_cursor"] is None:
            return seen
        filters["cursor"] = page["next_cursor"]
        between()


@both_databases
def test_writers_make_no_page_repeat_or_skip_a_row(http, client, store):
    winners = [store_winner(store, {"shape": n}, serial(256)) for n in range(1, 6)]
    tied = [replace(result({"shape": 1}, serial(512)), measured_at=winners[2].measured_at) for _ in range(4)]
    store.add(*tied)
    seen = walk(http, "results", lambda: store.add(result({"shape": 1}, serial(512))))
    assert sorted(seen) == sorted(found.id for found in winners + tied)
    pins = [store.pin(winner, "ann", "").id for winner in winners]
    assert pins[::-1] == walk(http, "pins", lambda: client.unpin(pins.pop()), active=True)
    jobs = [client.submit("scan", {"shape": n}, device="H100").id for n in range(1, 6)]
    assert jobs[::-1] == walk(http, "jobs", lambda: client.cancel(jobs.pop()), state="waiting")


def test_shipped_winners_and_kernels_are_paged_too(http, store):
    store_winner(store, {"shape": 1}, serial(256))
    assert walk(http, "results", winners=True, limit=7) == walk(http, "results", winners=True, limit=1000)
    assert walk(http, "kernels", key="name") == walk(http, "kernels", key="name", limit=1000)


@pytest.mark.parametrize("cursor", ["0", "", "abcd", "AA", "é"])
def test_a_made_up_cursor_is_refused(http, cursor):
    assert "is no next_cursor" in http.get("results", params={"cursor": cursor}).json()["detail"]
