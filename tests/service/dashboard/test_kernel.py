import json
import math
import os
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

from tests.processes import environment
from tests.service.dashboard import world
from tests.service.dashboard.reading import Page
from tests.service.dashboard.world import HOSTILE
from tests.service.seeding import H200, serial, store_winner
from warptune.service.dashboard.standings import Standings
from warptune.service.lookup.ranking import look_up
from warptune.service.records import Question
from warptune.service.shipped import shipments
from warptune.service.store import tokens


def ask(site, kernel, status=200, **typed):
    asked = {f"for.{name}": value for name, value in typed.items()}
    return Page(site.get("/kernel", params={"kernel": kernel, **asked}), status)


def test_the_winners_are_those_that_lookup_serves(store, catalog):
    world.furnish(store)
    for shape, driver in [(4096, "570"), (4096, "590"), (8192, "570")]:
        store_winner(store, {"shape": shape}, serial(2048 if driver == "570" else 1024), driver=driver)
    store_winner(store, {"shape": 8192}, serial(2048), driver="590", source="gone", winner="variant")
    store_winner(store, {"shape": "8192x16384"}, serial(2048), driver="570")
    checked = Counter()
    for name in ("scan", "foreign"):
        for item in Standings(catalog.now(), name).every():
            if item.served:
                first = (
                    look_up(catalog, Question(name, item.place.values, item.device)).answer().candidates[0]
                )
                assert (first.config, first.match) == (item.result.config, "stale" if item.stale else "exact")
                checked[first.match, first.pinned] += 1
    newer = store_winner(store, {"shape": 4096}, serial(512), driver="590")
    assert newer.id in {item.result.id for item in Standings(catalog.now(), "scan").every() if item.served}
    assert checked.keys() == {("exact", False), ("exact", True), ("stale", False)}


def test_the_winners_can_be_filtered_sorted_and_paged(furnished, site):
    def winners(**filters):
        return Page(site.get("/kernel", params={"kernel": "scan", **filters})).rows("winners")

    (row,) = winners(device="H200")
    assert "stale" in row
    assert [row.split()[0] for row in winners(where="shape=4000x1000", rivals="1")] == ["shape=4000x1000"] * 2
    assert all("lookback" in row for row in winners(variant="lookback"))
    assert winners(sort="newest")[0] == row
    assert not set(winners()) & set(winners(page="2"))
    _, _, size, _, total = Page(site.get("/kernel?kernel=scan")).text("#page-pager .muted").split()
    last = math.ceil(int(total) / int(size))
    assert winners(page="99") == winners(page=str(last)) != winners(page=str(last - 1))
    refused = Page(site.get("/kernel?kernel=scan&where=shap%3D4"), 422)
    assert ("no parameter 'shap'" in refused.text("[role=alert]"), refused.value("where")) == (True, "shap=4")


def test_a_lookup_names_its_match_and_shows_no_borrowed_time(furnished, site):
    exact = ask(site, "scan", shape="4000x1000", device="H100")
    assert "exact 12.00 µs, 92% of the roof" in exact.text("#answer")
    nearest = ask(site, "foreign", n="1001", label=HOSTILE, device="card")
    assert nearest.text("#match") == "nearest"
    assert all(
        word in nearest.text("#answer") for word in ("no time of its own", "unverified", "not applied")
    )
    assert "µs" not in nearest.text("#answer")
    borrowed = ask(site, "scan", shape="4001x1000", device="H100")
    assert "See that search. Tune this problem." in borrowed.text("#answer")
    pinned = ask(site, "foreign", n="1000", label=HOSTILE, device="card")
    assert "exact unverified pinned " in pinned.text("#answer")
    example = Page(site.get("/kernel?kernel=linear_recurrence"))
    assert (example.text("#match"), example.value("for.strides")) == ("exact", "")
    shapes = [x.problem["shape"] for x in shipments()[0].winners if x.kernel == "linear_recurrence"]
    assert example.value("for.shape") in ["x".join(map(str, shape)) for shape in shapes]
    refused = ask(site, "scan", 422, shape="4,000", device="H100")
    assert ("thousands" in refused.text("#answer"), refused.value("for.shape")) == (True, "4,000")


def test_a_tiny_share_of_the_roof_is_not_shown_as_zero(store, site):
    store_winner(store, {"shape": 64}, serial(512), share_of_roof=0.0003)
    assert "<0.1%" in Page(site.get("/kernel?kernel=scan&where=shape%3D64")).text("#winners")


def test_the_snippets_ask_the_same_question(store, catalog, site):
    device = world.uploaded(catalog)
    secret = tokens.create(store, "ann", "read")
    site.post("/sign-in", data={"token": secret})
    page = ask(site, "foreign", n="1000", label=HOSTILE, device=device, variant="single")
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    variables = environment() | {"WARPTUNE_TOKEN": secret, "PATH": path}

    def run(name, *program, more=""):
        text = page.soup.find(id=f"snippet-{name}").get_text() + more
        return subprocess.check_output([*program, "-c", text], env=variables, text=True)

    assert run("python", sys.executable) == "single {'block': 64} exact\n"
    for answer in map(json.loads, (run("cli", "sh", more=" --json"), run("curl", "sh"))):
        assert (answer["variant"], answer["match"], answer["problem"]["label"]) == (
            "single",
            "exact",
            HOSTILE,
        )


def test_each_config_is_drawn_where_it_wins(site, store):
    for rows, tile in [(10, 512), (100, 512), (1000, 1024)]:
        store_winner(store, {"shape": (rows, 4096)}, serial(tile), device=H200)

    def drawn(**query):
        chart = Page(site.get("/kernel", params={"kernel": "scan", "device": "H200", **query})).chart("wins")
        return chart["y"]["name"], [
            [(p["x"], p["y"]) for p in series["points"]] for series in chart["series"]
        ]

    assert drawn(across="shape[0]") == ("Config", [[(10, 0), (100, 0)], [(1000, 1)]])
    store_winner(store, {"shape": (10, 2048)}, serial(512), device=H200)
    assert drawn(up="none") == (
        "shape[dim]",
        [[(20480, 2048), (40960, 4096), (409600, 4096)], [(4096000, 4096)]],
    )


def offered(page, name):
    return [option.get_text() for option in page.soup.select(f"select[name={name}] option")]


def points(chart):
    return [point for series in chart["series"] for point in series["points"]]


@pytest.mark.parametrize(
    ("kernel", "count"),
    [("window_sum", "radius"), ("galerkin_matvec", "degree"), ("stencil", "footprint (elements)")],
)
def test_a_count_is_an_axis_of_its_own_and_no_index_into_the_shape(site, kernel, count):
    page = Page(site.get("/kernel", params={"kernel": kernel, "up": count}))
    assert page.chart("wins")["y"]["name"] == count
    assert f"shape[{count}]" not in offered(page, "up")


def test_an_index_is_not_offered_as_a_size(site):
    page = Page(site.get("/kernel?kernel=reduce"))
    assert "dim" not in offered(page, "x") + offered(page, "up")


@pytest.mark.parametrize("kernel", sorted({winner.kernel for winner in shipments()[0].winners}))
def test_every_axis_draws_every_winner_and_each_variant_can_be_seen(site, catalog, kernel):
    served = [item.result for item in Standings(catalog.now(), kernel).every() if item.served]
    for up in offered(Page(site.get("/kernel", params={"kernel": kernel})), "up"):
        chart = Page(site.get("/kernel", params={"kernel": kernel, "up": up})).chart("wins")
        assert len(points(chart)) == len(served), up
        variants = {series["colour"]: set() for series in chart["series"] if "colour" in series}
        for series in chart["series"]:
            variants.get(series.get("colour"), set()).update(p["tip"][1].split()[0] for p in series["points"])
        assert all(len(names) == 1 for names in variants.values())
        assert set().union(*variants.values()) == {result.variant for result in served}


def test_one_variant_is_coloured_by_config(site):
    chart = Page(site.get("/kernel?kernel=reduce&variant=short")).chart("wins")
    assert chart["series"][0]["name"].startswith("1: short ")


def test_a_problem_with_no_place_on_an_axis_is_counted(site, store):
    for radius in (0, 1, 2):
        problem = {"shape": 1000 * 2**radius, "radius": radius}
        (like, *_) = [winner for winner in shipments()[0].winners if winner.kernel == "window_sum"]
        store_winner(store, problem, like.config, kernel="window_sum", variant=like.variant, device=H200)
    page = Page(site.get("/kernel?kernel=window_sum&device=H200&up=radius"))
    assert [point["y"] for point in points(page.chart("wins"))] == [1, 2]
    assert "2 of 3 are drawn; a problem needs a value above zero" in page.text()
