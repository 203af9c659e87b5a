import gzip
import json
from dataclasses import replace

import pytest

from tests import fake_cards, planted
from tests.conftest import both_databases
from tests.dropin import subjects
from tests.processes import ROOT
from tests.service.dashboard import world
from tests.service.dashboard.reading import Page
from tests.service.seeding import H100, H200, result, serial, set_winners, store_winner
from warptune.kernels.core import registry
from warptune.kernels.core.space import Space
from warptune.service.dashboard import landscape, resources
from warptune.service.exchange.importing import Choice, import_file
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
    tried = [x for x in store.results({}, winning=False, limit=99) if x.stage == "search"]
    searched = [x.time_us for x in tried if x.time_us]
    assert Page(site.get("/searches")).text("#searches [data-unit]") == str(len(tried))
    assert f"{len(tried)} configs tried" in page.text()
    steps = [time for _, time in page.chart("progress")["steps"]["points"]]
    assert (steps[0], steps[-1], steps) == (29, min(searched), sorted(steps, reverse=True))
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


def test_a_shipped_winner_that_is_or_was_pinned_is_no_search(client, site):
    pin = client.pin("dot", {"shape": "2^27"}, device="H100", note="as it is")
    for tags in ("pinned", ""):
        assert Page(site.get("/searches")).rows("searches") == []
        page = Page(site.get("/search", params={"kernel": "dot", "problem": "shape=2^27", "device": "H100"}))
        assert (page.text("h2"), page.text("main .tag")) == ("No search is stored for this problem", tags)
        client.unpin(pin.id)


@both_databases
def test_a_pin_has_its_last_time_and_its_cost_and_is_not_the_winner(store, client, site):
    store_winner(store, world.SEARCHED, serial(256), time_us=106.0)
    store.add(result(world.SEARCHED, serial(256), time_us=914.0))
    store_winner(store, world.SEARCHED, serial(512), time_us=457.0)
    pin = client.pin("scan", world.SEARCHED, device="H100", previous=True)
    assert (pin.result.time_us, pin.latest_us, pin.winner_us, pin.cost) == (106, 914, 457, 1)
    answer = client.best("scan", world.SEARCHED, device="H100")
    assert (answer.match, answer.time_us, answer.pin.cost) == ("exact", 914, 1)
    assert answer.share_of_roof == pytest.approx(0.9 * 106 / 914)
    cost = "It last took 914.0 µs and the winner 457.0 µs, so the pin costs +100.0%."
    (listed,) = Page(site.get("/searches")).rows("searches")
    assert (cost in listed, "tile=512 457.0 µs" in listed) == (True, True)
    assert cost in Page(site.get("/search", params=SEARCH)).text(".notice")
    kernel = Page(
        site.get(
            "/kernel",
            params={
                "kernel": "scan",
                "where": "shape=4000x1000",
                "for.shape": "4000x1000",
                "for.device": "H100",
            },
        )
    )
    assert (cost in kernel.text("#answer"), "106" in kernel.text("#answer, #winners")) == (True, False)
    assert "pinned costs +100.0% h100-80gb-hbm3 914.0 µs" in kernel.rows("winners")[0]
    assert client.pin("scan", world.SEARCHED, device="H100", config=serial(512)).winner_us is None


@both_databases
def test_a_search_without_a_winner_is_listed_though_another_device_has_one(store, site):
    store_winner(store, {"shape": 64}, serial(256), device=H200)
    store.save_device(H100, "", "")
    store.add(result({"shape": 64}, serial(512), stage="search"))
    rows = Page(site.get("/searches")).rows("searches")
    assert [(H100.id in row, "none so far" in row) for row in rows] == [(True, True), (False, False)]


def test_the_knobs_of_a_search_on_a_real_gpu_are_ranked_by_what_they_cost(catalog, site):
    file = ROOT / "tests/data/spaces/scan-rows_h100.json.gz"
    import_file(catalog, file, Choice())
    recorded = json.loads(gzip.decompress(file.read_bytes()))["cache"].values()
    passed = [x for x in recorded if x["variant"] == "lookback" and isinstance(x["time"], float)]
    expected = []
    for knob in ("tile", "num_warps", "radix", "registers"):
        times = {x[knob]: x["time"] for x in sorted(passed, key=lambda x: -x["time"])}
        best, *_, worst = sorted(sorted(times), key=times.get)
        expected.append((times[worst], f"{knob} {best} {worst} {times[worst] / times[best] - 1:+,.1%}"))
    listed = Page(site.get("/searches"))
    assert listed.text("#searches [data-unit]") == str(len(recorded))
    page = Page(site.get(listed.link("scan").copy_add_param("variant", "lookback")))
    assert page.rows("matters") == [row for _, row in sorted(expected, reverse=True)]


def test_a_kernel_that_counts_its_flops_shows_their_rate(store, site):
    code, problem = registry.get("stencil"), {"shape": "64x64", "footprint": "3x3"}
    config = next(Space(code, code.parse(problem), "cuda").ranked("march")).knobs
    winner = store_winner(store, problem, config, kernel="stencil", variant="march")
    rate = f"{code.flops(code.problem(**winner.problem)) / 10e-6 / 1e9:.3g} GFLOP/s"
    page = Page(site.get("/kernel", params={"kernel": "stencil", "where": "shape=64x64"}))
    assert rate in page.rows("winners")[0]
    assert rate in Page(site.get(page.link("shape=64x64"))).rows("race")[0]


def test_the_command_for_a_users_kernel_loads_its_file(site):
    page = Page(site.get("/search", params={"kernel": "double", "problem": "n=64", "device": H100.id}))
    assert page.text("#command").endswith(f" --module {planted.__file__}")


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


def test_a_search_under_way_shows_each_new_trial(store, site):
    store_winner(store, {"shape": 64}, serial(256))
    for count, tile in enumerate((256, 512), 1):
        store.add(result(world.SEARCHED, serial(tile), stage="search"))
        assert len(Page(site.get("/search", params=SEARCH)).rows("passed")) == count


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
