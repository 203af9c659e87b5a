from dataclasses import replace

import pytest

from tests import fake_cards
from tests.conftest import both_databases
from tests.dropin import subjects
from tests.processes import ROOT
from tests.service.dashboard import world
from tests.service.dashboard.reading import Page
from tests.service.seeding import H100, H200, result, serial, set_winners, store_winner
from warptune.service.dashboard import landscape, resources
from warptune.service.exchange.importing import Choice, import_file
from warptune.service.forms import PinForm
from warptune.service.lookup import pinning
from warptune.tuner.records import Launch, now

SEARCH = {"kernel": "scan", "problem": "shape=4000x1000 dim=1"}


def test_a_winner_with_a_higher_median_than_the_default_is_not_called_faster(store, site):
    world.search(store, default_us=11.8)
    assert (
        Page(site.get("/search", params=SEARCH)).text("#comparison h2")
        == "The winner is no faster than the default"
    )


@both_databases
def test_a_search_is_explained(store, site):
    winner, default = world.search(store)
    page = Page(site.get("/search", params=SEARCH))
    assert page.text("#comparison h2") == "The winner is 2.50\N{MULTIPLICATION SIGN} as fast as the default"
    assert f"tile={default.config['tile']} 30.00 µs" in page.rows("race")[1]
    steps = [time for _, time in page.chart("progress")["steps"]["points"]]
    assert (steps[0], steps[-1], steps) == (30, 12, sorted(steps, reverse=True))
    limits = {series["name"] for series in page.chart("occupancy")["series"]}
    assert {"limited by warps", "limited by registers"} <= limits
    assert [row.split(" serial")[0] for row in page.rows("failed")[:2]] == ["out of resources", "wrong"]
    assert len(Page(site.get("/search", params=SEARCH | {"status": "crashed"})).rows("failed")) == 1

    heat = Page(site.get("/search", params=SEARCH | {"x": "num_warps", "y": "tile"})).chart("heat")
    (best,) = [cell for cell in heat["cells"] if cell["winner"]]
    place = [heat[axis]["values"][best[axis]] for axis in "xy"]
    assert (place, best["ratio"]) == ([str(winner.config[knob]) for knob in ("num_warps", "tile")], 1)


def test_every_resource_that_limits_occupancy_is_named(store, site):
    launch = Launch("_scan", (4000,), 256, 192 * 1024, 208, 0, 1, 0.125, "registers")
    tied = world.current(replace(result(world.SEARCHED, serial(256), winner="overall"), launches=(launch,)))
    store_winner(store, {"shape": 64}, serial(256))
    store.add(tied)
    set_winners(store, [tied])
    page = Page(site.get("/search", params=SEARCH))
    assert page.rows("race")[0].endswith("12.5% registers and shared memory")
    assert page.chart("occupancy")["series"][0]["name"] == "limited by registers and shared memory"
    assert resources.limits(vars(launch), "gfx90a") == "registers"


@pytest.mark.parametrize(("default_us", "verdict"), [(40.0, "is 4.00"), (10.01, "ties with")])
def test_the_default_is_from_the_winners_own_race(store, site, default_us, verdict):
    winner, default = world.search(store)
    again = [
        replace(item, id=f"again{time_us}", time_us=time_us, measured_at=now())
        for item, time_us in ((winner, 10.0), (default, default_us))
    ]
    store.add(*again)
    set_winners(store, again[:1])
    assert verdict in Page(site.get("/search", params=SEARCH)).text("#comparison h2")


def test_a_pinned_shipped_winner_is_listed_once(catalog, site):
    pinning.pin(
        catalog, PinForm(kernel="dot", problem={"shape": "2^27"}, device="H100", note="as it is"), "ann"
    )
    listed = Page(site.get("/searches"))
    assert ["pinned" in row for row in listed.rows("searches")] == [True]
    page = Page(site.get(listed.link("dot")))
    assert (page.text("q"), page.text("#comparison h2")) == ("as it is", "The winner")


def test_a_drop_in_kernel_is_drawn_by_its_time_and_is_not_stale(site, monkeypatch):
    fake_cards.add(monkeypatch.setattr)
    for n in (200, 4000):
        subjects.run(subjects.tuned(subjects.blocks(16, 32, 64)), n)
    kernel = Page(site.get("/kernel?kernel=twofold"))
    assert (kernel.chart("roof")["y"]["name"], len(kernel.rows("winners"))) == ("Time", 2)
    search = Page(site.get(kernel.link("n=200")))
    assert "stale" not in kernel.text("#winners") + search.text()
    assert (search.chart("heat")["x"]["values"], "No default" in search.text()) == (["16", "32", "64"], True)


def test_times_under_different_fingerprints_are_never_mixed(store, site):
    older = store_winner(store, world.SEARCHED, serial(256), time_us=1.0, driver="570")
    store_winner(store, world.SEARCHED, serial(512), time_us=2.0, device=H200)
    world.search(store)
    store.add(world.current(result(world.SEARCHED, serial(256), time_us=3.0, source="older")))
    page = Page(site.get("/search", params=SEARCH | {"device": "H100"}))
    assert ("12.00 µs" in page.rows("passed")[0], "stale" in page.text(".notice")) == (True, False)
    others = [option["value"] for option in page.soup.select("#under option:not([selected])")]
    stale = [Page(site.get("/search", params=SEARCH | {"device": "H100", "under": key})) for key in others]
    assert [(len(page.rows("passed")), page.text(".notice .tag")) for page in stale] == [(1, "stale")] * 2
    assert f"{older.time_us:.2f} µs" in stale[1].rows("race")[0]


def test_a_problem_that_was_only_benched_has_no_search(store, site):
    world.search(store)
    store.add(*[result({"shape": 777}, serial(512), stage="bench")])
    page = Page(site.get("/search", params={"kernel": "scan", "problem": "shape=777", "device": H100.id}))
    assert page.text("h2") == "No search is stored for this problem"


def test_a_search_without_a_winner_is_listed_with_its_failures(store, site):
    store_winner(store, {"shape": 64}, serial(256))
    store.add(
        result({"shape": 99}, serial(512), status="wrong", reason="off by one", time_us=None, stage="search")
    )
    listed = Page(site.get("/searches"))
    assert "none so far" in listed.rows("searches")[0]
    page = Page(site.get(listed.link("shape=99")))
    assert (page.text("#comparison h2"), page.text("#failed .reason")) == (
        "No config has passed",
        "off by one",
    )


def test_variants_of_two_knobs_one_and_none_are_drawn_as_far_as_they_can_be(catalog, site):
    world.uploaded(catalog)
    charts = {}
    for variant in ("tiled", "single", "library"):
        page = Page(
            site.get("/search", params={"kernel": "foreign", "problem": "n=64000 label=", "variant": variant})
        )
        charts[variant] = [chart["id"] for chart in page.soup.select("[data-chart]")]
        assert (page.text(".notice .tag"), "median config" in page.text("#comparison h2")) == (
            "unverified",
            True,
        )
    assert charts == {
        "tiled": ["progress", "heat", "parallel"],
        "single": ["progress", "heat"],
        "library": ["progress"],
    }


def test_a_large_imported_space_is_thinned_but_keeps_its_best(catalog, site, monkeypatch):
    monkeypatch.setattr(landscape, "POINTS", 20)
    import_file(catalog, ROOT / "tests/data/spaces/sum-flat_h100.json.gz", Choice())
    page = Page(site.get(Page(site.get("/searches")).link("reduce")))
    fastest = min(
        trial.time_us for trial in catalog.store.results({"status": "ok"}, winning=False, limit=999)
    )
    drawn = [point for series in page.chart("progress")["series"] for point in series["points"]]
    assert f"{len(drawn)} of 298 are drawn" in page.text()
    assert (len(drawn) < 40, [point["y"] for point in drawn if "mark" in point]) == (True, [fastest])
