import json
import os
import subprocess
import sys
from collections import Counter
from dataclasses import replace
from pathlib import Path

import pytest

from tests.autotuning import subjects
from tests.conftest import both_databases
from tests.processes import ROOT, environment
from tests.service import histories
from tests.service.dashboard import world
from tests.service.dashboard.reading import Page
from tests.service.dashboard.world import HOSTILE
from tests.service.seeding import H100, H200, result, seat, serial
from warptune.service import pinning, tokens
from warptune.service.catalog import Catalog
from warptune.service.dashboard import landscape, scarcity
from warptune.service.dashboard.standings import Standings
from warptune.service.database import StoreError
from warptune.service.exchange.importing import Choice, import_file
from warptune.service.forms import PinForm
from warptune.service.history import runs
from warptune.service.lookup import Lookup
from warptune.service.records import Question
from warptune.service.shipped import shipments
from warptune.service.store import Store
from warptune.tuner import devices
from warptune.tuner.records import Launch, now

SEARCH = {"kernel": "scan", "problem": "shape=4000x1000 dim=1"}
PAGES = {
    "/",
    "/kernel",
    "/searches",
    "/search",
    "/history",
    "/case",
    "/runs",
    "/run",
    "/compare",
    "/jobs",
    "/job",
}


@pytest.fixture
def catalog(store):
    return Catalog(store, shipments(), serving=True)


def look_up(site, kernel, status=200, **typed):
    asked = {f"for.{name}": value for name, value in typed.items()}
    return Page(site.get("/kernel", params={"kernel": kernel, **asked}), status)


@both_databases
def test_every_link_leads_to_a_page_on_which_users_text_is_text(furnished, site):
    waiting, seen, visits, texts = [site.base_url.join("/")], set(), Counter(), ""
    while waiting:
        address = waiting.pop()
        kind = (address.path, address.params.get("kernel"))
        if address in seen or visits[kind] > (3 if kind[1] else 20) or address.path == "/docs":
            continue
        seen.add(address)
        visits[kind] += 1
        reply = site.get(address)
        page = Page(reply)
        assert "script-src 'self';" in reply.headers["content-security-policy"]
        assert not page.soup.select("main img, [onerror], [style], script:not([src])"), address
        ids = [element["id"] for element in page.soup.select("[id]")]
        assert len(ids) == len(set(ids)), address
        texts += address.path * (HOSTILE in page.text()) + " "
        waiting += page.links()
    assert {path for path, _ in visits} == PAGES
    assert set(texts.split()) >= PAGES - {"/jobs", "/job"}


def test_a_fresh_install_shows_the_shipped_winners_and_how_to_fill_the_rest(url, site):
    best = max(
        w.share_of_roof for w in shipments()[0].winners if (w.kernel, w.winner) == ("stencil", "overall")
    )
    (row,) = [row for row in Page(site.get("/")).rows("kernels") if row.startswith("stencilany")]
    assert f"{best:.0%}" in row
    kernel = Page(site.get("/kernel?kernel=window_sum"))
    assert kernel.chart("roof")["x"]["name"] == "radius (count)"
    assert all("shipped" in row for row in kernel.rows("winners"))
    search = Page(site.get(kernel.link("radius=1000")))
    assert search.text("#command").startswith(
        f"WARPTUNE_URL='{url}' warptune tune window_sum shape=8192x16384 dtype=float32 radius=1000"
    )
    for path, command in [
        ("/searches", "tune"),
        ("/history", "check"),
        ("/runs", "check"),
        ("/jobs", "worker"),
    ]:
        assert f"warptune {command}" in Page(site.get(path)).text()
    assert (site.head("/").status_code, site.head("/").content) == (200, b"")
    assert not PAGES & site.get("/openapi.json").json()["paths"].keys()


def test_the_winners_are_those_that_lookup_serves(store, catalog):
    world.furnish(store)
    for shape, driver in [(4096, "570"), (4096, "590"), (8192, "570")]:
        seat(store, {"shape": shape}, serial(2048 if driver == "570" else 1024), driver=driver)
    seat(store, {"shape": 8192}, serial(2048), driver="590", source="gone", winner="variant")
    seat(store, {"shape": "8192x16384"}, serial(2048), driver="570")
    checked = Counter()
    for name in ("scan", "foreign"):
        for item in Standings(catalog.now(), name).every():
            if item.served:
                first = Lookup(catalog, Question(name, item.place.values, item.device)).candidates()[0]
                assert (first.config, first.match) == (item.result.config, "stale" if item.stale else "exact")
                checked[first.match, first.pinned] += 1
    newer = seat(store, {"shape": 4096}, serial(512), driver="590")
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
    assert winners(page="99") == winners(page="2")
    refused = Page(site.get("/kernel?kernel=scan&where=shap%3D4"), 422)
    assert ("no parameter 'shap'" in refused.text("[role=alert]"), refused.value("where")) == (True, "shap=4")


def test_a_lookup_names_its_match_and_shows_no_borrowed_time(furnished, site):
    exact = look_up(site, "scan", shape="4000x1000", device="H100")
    assert "exact 12.00 µs, 92% of the roof" in exact.text("#answer")
    nearest = look_up(site, "foreign", n="1001", label=HOSTILE, device="card")
    assert nearest.text("#match") == "nearest"
    assert all(
        word in nearest.text("#answer") for word in ("no time of its own", "unverified", "not applied")
    )
    assert "µs" not in nearest.text("#answer")
    borrowed = look_up(site, "scan", shape="4001x1000", device="H100")
    assert "See that search. Tune this problem." in borrowed.text("#answer")
    pinned = look_up(site, "foreign", n="1000", label=HOSTILE, device="card")
    assert "exact unverified pinned " in pinned.text("#answer")
    example = Page(site.get("/kernel?kernel=galerkin_matvec"))
    assert (example.text("#match"), example.value("for.rows"), example.value("for.size")) == (
        "exact",
        "32768",
        "",
    )
    refused = look_up(site, "scan", 422, shape="4,000", device="H100")
    assert ("thousands" in refused.text("#answer"), refused.value("for.shape")) == (True, "4,000")


def test_a_tiny_share_of_the_roof_is_not_shown_as_zero(store, site):
    seat(store, {"shape": 64}, serial(512), share_of_roof=0.0003)
    assert "<0.1%" in Page(site.get("/kernel?kernel=scan&where=shape%3D64")).text("#winners")


def test_the_snippets_ask_the_same_question(store, catalog, site):
    device = world.uploaded(catalog)
    secret = tokens.create(store, "ann", "read")
    site.post("/sign-in", data={"token": secret})
    page = look_up(site, "foreign", n="1000", label=HOSTILE, device=device, variant="single")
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


def test_a_winner_with_a_higher_median_than_the_default_is_not_called_faster(store, site):
    world.search(store, default_us=11.8)
    assert (
        Page(site.get("/search", params=SEARCH)).text("#duel h2")
        == "The winner is no faster than the default"
    )


@both_databases
def test_a_search_is_explained(store, site):
    winner, default = world.search(store)
    page = Page(site.get("/search", params=SEARCH))
    assert page.text("#duel h2") == "The winner is 2.50\N{MULTIPLICATION SIGN} as fast as the default"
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
    seat(store, {"shape": 64}, serial(256))
    store.add(tied)
    store.crown([tied])
    page = Page(site.get("/search", params=SEARCH))
    assert page.rows("race")[0].endswith("12.5% registers and shared memory")
    assert page.chart("occupancy")["series"][0]["name"] == "limited by registers and shared memory"
    assert scarcity.limits(vars(launch), "gfx90a") == "registers"


@pytest.mark.parametrize(("default_us", "verdict"), [(40.0, "is 4.00"), (10.01, "ties with")])
def test_the_default_is_from_the_winners_own_race(store, site, default_us, verdict):
    winner, default = world.search(store)
    again = [
        replace(item, id=f"again{time_us}", time_us=time_us, measured_at=now())
        for item, time_us in ((winner, 10.0), (default, default_us))
    ]
    store.add_many(again)
    store.crown(again[:1])
    assert verdict in Page(site.get("/search", params=SEARCH)).text("#duel h2")


def test_a_pinned_shipped_winner_is_listed_once(catalog, site):
    pinning.pin(
        catalog, PinForm(kernel="dot", problem={"shape": "2^27"}, device="H100", note="as it is"), "ann"
    )
    listed = Page(site.get("/searches"))
    assert ["pinned" in row for row in listed.rows("searches")] == [True]
    page = Page(site.get(listed.link("dot")))
    assert (page.text("q"), page.text("#duel h2")) == ("as it is", "The winner")


def test_a_drop_in_kernel_is_drawn_by_its_time_and_is_not_stale(site, monkeypatch):
    cpu = devices.cpu()
    monkeypatch.setattr(
        devices, "fakes", [replace(cpu, device=replace(cpu.device, id="fake-card"), uuid="fake")]
    )
    for n in (200, 4000):
        subjects.run(subjects.tuned(subjects.blocks(16, 32, 64)), n)
    kernel = Page(site.get("/kernel?kernel=twofold"))
    assert (kernel.chart("roof")["y"]["name"], len(kernel.rows("winners"))) == ("Time", 2)
    search = Page(site.get(kernel.link("n=200")))
    assert "stale" not in kernel.text("#winners") + search.text()
    assert (search.chart("heat")["x"]["values"], "No default" in search.text()) == (["16", "32", "64"], True)


def test_times_under_different_fingerprints_are_never_mixed(store, site):
    older = seat(store, world.SEARCHED, serial(256), time_us=1.0, driver="570")
    seat(store, world.SEARCHED, serial(512), time_us=2.0, device=H200)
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
    store.add_many([result({"shape": 777}, serial(512), stage="bench")])
    page = Page(site.get("/search", params={"kernel": "scan", "problem": "shape=777", "device": H100.id}))
    assert page.text("h2") == "No search is stored for this problem"


def test_a_search_without_a_winner_is_listed_with_its_failures(store, site):
    seat(store, {"shape": 64}, serial(256))
    store.add(
        result({"shape": 99}, serial(512), status="wrong", reason="off by one", time_us=None, stage="search")
    )
    listed = Page(site.get("/searches"))
    assert "none so far" in listed.rows("searches")[0]
    page = Page(site.get(listed.link("shape=99")))
    assert (page.text("#duel h2"), page.text("#failed .reason")) == ("No config has passed", "off by one")


def test_variants_of_two_knobs_one_and_none_are_drawn_as_far_as_they_can_be(catalog, site):
    world.uploaded(catalog)
    charts = {}
    for variant in ("tiled", "single", "library"):
        page = Page(
            site.get("/search", params={"kernel": "foreign", "problem": "n=64000 label=", "variant": variant})
        )
        charts[variant] = [chart["id"] for chart in page.soup.select("[data-chart]")]
        assert (page.text(".notice .tag"), "median config" in page.text("#duel h2")) == ("unverified", True)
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


@both_databases
def test_a_history_has_its_bands_change_points_and_marks(store, site):
    world.history(store)
    page = Page(site.get(Page(site.get("/")).link("rows")))
    chart = page.chart("timeline")
    assert [(band["from"], band["to"], round(band["level"])) for band in chart["bands"]] == [
        (-0.5, 11.5, 100),
        (11.5, 14.5, 110),
    ]
    assert all(band["low"] < band["level"] < band["high"] for band in chart["bands"])
    assert [(mark["x"], mark["name"][:2]) for mark in chart["marks"]] == [(6, "dr"), (11.5, "+1"), (12, "co")]
    assert [row.split()[0] for row in page.rows("events")] == ["c12", "c6"]
    assert f"driver 580 to {HOSTILE}" in page.rows("events")[1]


def test_a_regression_is_acknowledged_with_a_note_and_can_be_reopened(store, site):
    branch = world.history(store)
    (found,) = branch.regressions()

    def send(**form):
        return site.post("/case", params={"id": found.series}, data={"regression": found.id, **form})

    refused = Page(send(note="x" * 5000), 422)
    assert ("4,000" in refused.text("[role=alert]"), refused.value("note")) == (True, "x" * 5000)
    assert "Acknowledged by localhost" in Page(send(note="the price of accuracy")).text()
    assert Page(site.get("/history")).rows("regressions") == []
    assert "the price of accuracy" in Page(site.get("/history?state=acknowledged")).rows("regressions")[0]
    Page(send(reopen=""))
    assert branch.states() == ["open"]


@both_databases
def test_a_case_that_is_wrong_on_the_base_branch_is_shown_until_it_is_timed_again(store, site):
    branch = histories.Branch(store)
    branch.check(100, 100)
    addresses = ("/", "/history", Page(site.get("/history")).link("rows"))

    def notices():
        return [Page(site.get(address)).text(".broken") for address in addresses]

    wrong = histories.case(None, "wrong", reason="off by one")
    branch.record(wrong, moves_baseline=False)
    assert notices() == [""] * 3
    branch.record(wrong)
    assert all(text.startswith("wrong rows") and text.endswith("off by one") for text in notices())
    assert Page(site.get("/history")).text("#cases .tag") == "wrong"
    branch.check(100, suite="renamed")
    assert notices() == [""] * 3


@both_databases
def test_a_rerun_of_an_old_commit_neither_hides_a_wrong_case_nor_brings_one_back(store, site):
    branch, wrong = histories.Branch(store), histories.case(None, "wrong")
    branch.check(100, 100)
    branch.record(wrong)
    branch.check(100, commit="c0")
    assert "of c2 on" in Page(site.get("/")).text(".broken")
    branch.check(100)
    branch.record(wrong, commit="c2")
    assert not Page(site.get("/")).text(".broken")
    branch.record(wrong, commit="c4")
    assert "of c4 on" in Page(site.get("/")).text(".broken")


def test_a_comparison_tells_a_fixed_case_from_a_broken_one(store, site):
    def case(name, verdict):
        return histories.case(10 if verdict == "pass" else None, verdict, name=name, problem={"n": name})

    verdicts = {"a": ("wrong", "pass"), "b": ("pass", "vanished"), "c": ("pass", "wrong")}
    a, b = (
        runs.record(store, histories.run(at, *(case(name, x[at]) for name, x in verdicts.items())), "ci").id
        for at in (0, 1)
    )
    rows = Page(site.get("/compare", params={"a": a, "b": b})).rows("cases")
    assert [(row[0], row.split()[-1]) for row in rows] == [("c", "wrong"), ("a", "fixed"), ("b", "gone")]


def test_the_list_of_runs_offers_each_with_the_one_before(store, site):
    oldest, middle, newest = (run.id for run in histories.Branch(store).passes(10, 10, 10))
    for b, offered in [("", (middle, newest)), (middle, (oldest, middle)), (oldest, (newest, oldest))]:
        checked = Page(site.get("/runs", params={"b": b})).soup.select("input[checked]")
        assert {x["name"]: x["value"] for x in checked} == dict(zip("ab", offered, strict=True))


def test_a_run_is_offered_with_the_base_branch_s_run_of_its_own_suite_and_device(store, site):
    branch = histories.Branch(store)
    alike = branch.check(10)
    for unlike in ({"device": "a10"}, {"suite": "weekly"}, {"branch": "topic", "moves_baseline": False}):
        branch.check(10, **unlike)
    newest = branch.check(10)
    assert [x["value"] for x in Page(site.get("/runs")).soup.select("input[checked]")] == [
        newest.id,
        alike.id,
    ]


def test_a_change_whose_run_was_slower_but_inconclusive_is_not_called_the_same(store, site):
    branch = histories.Branch(store)
    branch.check(*[100] * 8, noise=0.003)
    branch.record(histories.case(400, "inconclusive", baseline_us=100, config={"tile": 64}))
    (row,) = Page(site.get(Page(site.get("/history")).link("rows"))).rows("events")
    assert "% in this run config tile=256 to tile=64" in row


def test_two_runs_are_compared_case_by_case(store, site):
    def case(name, time_us, *rounds):
        return histories.case(time_us, name=name, problem={"n": name}, rounds_us=rounds or (time_us,))

    before = [case("a", 10), case("b", 10), case("c", 10), case("d", 10, 8, 12), case("e", 10)]
    after = [case("a", 12), case("b", 8), case("c", 10.1), case("d", 11, 10, 12), case("f", 10)]
    after[0] = replace(after[0], config={"tile": 512})
    _, second = (
        runs.record(store, histories.run(at, *cases), "ci") for at, cases in enumerate([before, after])
    )
    page = Page(site.get(Page(site.get("/run", params={"id": second.id})).link("the run before")))
    findings = {
        row[0]: tag for row, tag in zip(page.rows("cases"), page.text("#cases .tag").split(), strict=True)
    }
    assert findings == {
        "a": "slower",
        "b": "faster",
        "c": "same",
        "d": "inconclusive",
        "e": "gone",
        "f": "new",
    }
    assert page.rows("cases")[0] == "a 10.00 µs 12.00 µs +20.0% slower config tile=256 to tile=512"
    assert "two different runs" in Page(site.get("/compare", params={"a": second.id}), 422).text(
        "[role=alert]"
    )
    assert len(Page(site.get("/runs?commit=c1")).rows("runs")) == 1


def test_a_job_is_submitted_from_the_form_and_a_refusal_keeps_what_was_typed(site, client):
    form = {"kernel": "scan", "device": H100.id, "problem": "dim=0", "sweep": "shape=8,8 2^10", "trials": "5"}

    def send(**changes):
        return site.post("/jobs", data={f"new.{name}": value for name, value in (form | changes).items()})

    for changes, cause in [
        ({"trials": "many"}, "trials='many' is not a whole number."),
        ({"trials": "9999"}, "trials: Input should be less than or equal to 2000."),
        ({"seconds": "nan"}, "seconds is nan"),
        ({"sweep": "shape"}, "is no line of a sweep"),
        ({"sweep": "shape=64,128,256"}, "sweeps one value"),
        ({"problem": "dim='0"}, "No closing quotation"),
        ({"problem": "shape=4"}, "in both the problem and the sweep"),
        ({"kind": "bench"}, "takes no trials"),
    ]:
        page, typed = Page(send(**changes), 422), form | changes
        assert cause in page.text("[role=alert]")
        assert (page.value("new.problem"), page.text("textarea")) == (typed["problem"], typed["sweep"])
    assert list(client.jobs()) == []
    page = Page(send(fresh="on"))
    (job,) = client.jobs()
    assert ([task.problem["shape"] for task in job.tasks], job.trials, job.fresh) == (
        [(8, 8), (1024,)],
        5,
        True,
    )
    assert "No worker for h100-80gb-hbm3" in page.text()
    assert "Cancelled by localhost" in Page(site.post(page.url)).text()
    assert [
        len(Page(site.get(f"/jobs?state={state}")).rows("job-table")) for state in ("cancelled", "done")
    ] == [1, 0]


@both_databases
def test_errors_are_pages_that_name_the_cause(site, monkeypatch):
    for path, status, cause in [
        ("/no/such/page", 404, "There is no page '/no/such/page'."),
        ("/sign-out", 405, "takes no GET"),
        ("/kernel?kernel=scam", 404, "the kernels are"),
        ("/kernel?page=0", 422, "no page number"),
        ("/kernel?sort=up", 422, "size, share"),
        ("/kernel?device=%00", 422, "printable"),
        ("/search?kernel=scan&problem=shape%3D'", 422, "quotation"),
        ("/search?kernel=scan", 422, "needs the parameter shape"),
        ("/history?state=shut", 422, "open, acknowledged"),
        ("/jobs?cursor=x", 422, "cursor"),
        *[(f"/{page}?id=x", 404, "There is no") for page in ("job", "run", "case")],
    ]:
        page = Page(site.get(path), status)
        assert cause in page.text("[role=alert]"), path
        assert site.get(page.url.join(page.soup.find(rel="stylesheet")["href"])).status_code == 200
    assert site.get("/api/v1/nothing").json() == {"detail": "Not Found"}

    def down(_):
        raise StoreError("postgresql://secret-host is away")

    monkeypatch.setattr(Store, "revision", down)
    assert "secret-host" not in Page(site.get("/"), 503).text()
