from dataclasses import replace

from tests.conftest import both_databases
from tests.service import histories
from tests.service.dashboard import world
from tests.service.dashboard.reading import Page
from tests.service.dashboard.world import HOSTILE
from warptune.service.history import runs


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


def test_a_page_left_open_does_not_accept_what_came_later(store, site):
    branch = histories.Branch(store)
    branch.check(100, 100, 110)
    (found,) = branch.regressions()
    address, form = f"/case?id={found.series}", {"regression": found.id, "note": "fine"}
    stale = Page(site.get(address)).value("shown_us")
    branch.record(histories.case(125, "regression", baseline_us=100, rounds_us=(100, 125, 156)))
    Page(site.post(address, data=form | {"shown_us": stale}))
    assert (branch.regressions()[0].trail[0].time_us, branch.states()) == (110, ["acknowledged", "open"])
    branch.check(126)
    form |= {"regression": branch.regressions()[1].id, "shown_us": Page(site.get(address)).value("shown_us")}
    Page(site.post(address, data=form))
    assert (branch.regressions()[1].trail[0].time_us, branch.states()) == (126, ["acknowledged"] * 2)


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


@both_databases
def test_an_alarm_of_a_renamed_suite_is_cleared_by_retiring_or_dismissing(store, site):
    branch, other = histories.Branch(store, "solver"), histories.case(5, name="other", problem={})
    gone = histories.case(None, "vanished")
    branch.record(gone)
    branch.record(other, suite="renamed")
    page = Page(site.get("/"))
    assert page.text(".broken").startswith("vanished rows of solver")
    assert not Page(site.post("/history", data={"run": page.value("run")})).text(".broken")
    branch.record(gone)
    assert Page(site.get("/")).text(".broken")
    branch.record(other, suite="renamed", retired=[histories.SUBJECT])
    assert not Page(site.get("/")).text(".broken")


def test_a_pull_request_is_compared_with_its_base_and_a_rerun_is_marked(store, site):
    def compared(run, link):
        return Page(site.get(Page(site.get("/run", params={"id": run.id})).link(link))).rows("cases")

    branch, topic = histories.Branch(store), {"branch": "topic", "moves_baseline": False}
    branch.check(150, 100)
    rerun = branch.check(150, commit="c0")
    slower = histories.case(112, "regression", baseline_us=100)
    assert compared(branch.record(slower, **topic), "the run before") == [
        "rows 100.0 µs 112.0 µs +12.0% slower"
    ]
    assert "150.0 µs 112.0 µs" in compared(branch.record(slower, base_commit="c0", **topic), "its base")[0]
    assert compared(rerun, "its first run")[0].endswith("same")
    case_page = Page(site.get(Page(site.get("/history")).link("rows")))
    assert ["rerun" in row for row in case_page.rows("points")] == [True, False, False]
    assert ["rerun" in row for row in Page(site.get("/runs")).rows("runs")] == [
        False,
        False,
        True,
        False,
        False,
    ]


def test_cases_that_a_run_left_out_are_not_gone_and_named_commits_are_whole(store, site):
    both = histories.case(10), histories.case(10, name="other", problem={})
    whole = runs.record(store, histories.run(0, *both, commit="release-1.4.0"), "ci")
    part = runs.record(store, histories.run(1, both[0], commit="0123456789abcdef", partial=True), "ci")
    for a, b in ((whole, part), (part, whole)):
        page = Page(site.get("/compare", params={"a": a.id, "b": b.id}))
        assert page.text("#cases .tag") == "not run same"
    assert page.text("h1 code") == "01234567 release-1.4.0"


def test_the_pages_tell_todays_size_the_fix_and_the_whole_trail(store, site):
    branch = histories.Branch(store)
    branch.check(100, 150, 150, 104, 104)
    (found,) = branch.regressions()
    assert "+4.0% +50.0% at first" in Page(site.get("/")).text("#regressions .n *")
    for form in ({"note": "first"}, {"reopen": ""}, {"note": "second"}):
        page = Page(site.post("/case", params={"id": found.series}, data={"regression": found.id, **form}))
    assert [row.split()[:5:4] for row in page.rows("events")] == [
        ["c3", "\N{MINUS SIGN}30.7%"],
        ["c1", "+50.0%"],
    ]
    assert "Today it is +4.0%, at 104.0 µs" in page.text()
    assert [x.get_text().split()[-1] for x in page.soup.select(".decision")] == ["first", "UTC.", "second"]
