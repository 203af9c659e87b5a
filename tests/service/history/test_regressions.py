"""A regression's life, and the baselines along the way."""

from dataclasses import replace

import pytest
from typer.testing import CliRunner

import warptune
from tests.conftest import both_databases
from tests.service.histories import SUBJECT, Branch, case, question, run
from warptune.cli import app
from warptune.service.history import baselines, regressions, runs, series


@pytest.fixture
def main(store):
    return Branch(store)


@both_databases
def test_a_step_fails_the_base_branch_until_it_recovers_and_blames_no_other(main):
    assert main.baseline() is None
    main.check(100)
    assert (main.baseline().spread, main.baseline().spread_dof) == (0, 0)
    opener = main.check(100, 110)
    assert main.check(110, 110).outcome == "fail"
    (found,) = main.regressions()
    assert (found.kind, found.state, found.run, found.problem) == ("step", "open", opener.id, SUBJECT.problem)
    assert (found.good_commit, found.bad_commit, found.before_us, found.after_us) == ("c1", "c2", 100, 110)
    assert found.change == pytest.approx(0.1)
    assert (main.level(), main.level(on_base_branch=False)) == (100, 110)
    assert (main.baseline(False).regression, main.baseline().latest.commit) == (found, "c4")
    assert (main.baseline().spread, main.baseline().spread_dof) == (0, 3)

    assert main.check(101.5).outcome == "pass"
    assert main.states() == ["open"]
    main.check(100.5)
    assert [(item.state, item.closed_commit) for item in main.regressions()] == [("closed", "c5")]
    assert main.level() == main.level(on_base_branch=False) < 101.5
    main.check(110)
    assert main.states() == ["closed", "open"]


@both_databases
def test_an_acknowledged_level_counts_and_is_not_opened_again(main, store):
    main.check(*[100] * 8, 110)
    first = main.acknowledge()
    assert (first.state, first.acknowledged_by, main.level()) == ("acknowledged", "ann", 110)
    main.record(case(110.5, "regression", baseline_us=100))  # it had fetched its baseline before
    assert main.check(*[110] * 12, noise=0.002).outcome == "pass"
    assert regressions.acknowledge(store, first.id[:6], " better ", "bo").note == "better"

    again = regressions.reopen(store, first.id, "cy")
    assert (again.state, again.note, again.acknowledged_by, again.acknowledged_at) == ("open", "", None, None)
    assert [(x.action, x.by, x.note) for x in again.trail] == [
        ("acknowledged", "ann", "the price of accuracy"),
        ("acknowledged", "bo", "better"),
        ("reopened", "cy", ""),
    ]
    assert main.level() == 100
    main.acknowledge()
    main.check(120)
    assert main.states() == ["acknowledged", "open"]
    main.check(110)
    assert main.states() == ["acknowledged", "closed"]
    main.check(100)
    assert main.states() == ["closed", "closed"]
    assert regressions.acknowledge(store, first.id, "reverted", "bo").state == "closed"
    with pytest.raises(warptune.WarptuneError, match="cannot be reopened"):
        regressions.reopen(store, first.id, "cy")


@both_databases
def test_a_further_slowdown_shows_in_todays_size_and_needs_its_own_acknowledgement(main, store):
    main.check(100, 110)
    (shown,) = main.regressions()
    main.check(200, 201)
    first, second = main.regressions()
    assert (first.change, first.now_change) == pytest.approx((0.1, 1.01))
    assert (second.good_commit, second.bad_commit, second.before_us, second.after_us) == (
        "c1",
        "c2",
        110,
        200,
    )
    assert regressions.acknowledge(store, shown.id, "a tenth is fine", "ann").trail[0].time_us == 110
    assert (main.level(), main.check(200).outcome, main.states()) == (110, "fail", ["acknowledged", "open"])
    assert (main.check(110).outcome, main.states()) == ("pass", ["acknowledged", "closed"])


@both_databases
@pytest.mark.parametrize("route", ["client", "command"])
def test_an_acknowledgement_leaves_open_what_came_after_the_listing(main, client, url, monkeypatch, route):
    main.check(100, 110)
    (shown,) = client.regressions()
    main.record(case(125, "regression", baseline_us=100, rounds_us=(100, 125, 156)))  # too noisy to open one
    assert main.states() == ["open"]
    if route == "client":
        client.acknowledge(shown.id, "a tenth is fine")
    else:
        monkeypatch.setenv("WARPTUNE_URL", url)
        done = CliRunner().invoke(app, ["regressions", "--acknowledge", shown.id, "--note", "fine"])
        assert ("acknowledged 110.0 us" in done.stdout, "110.0 us to 125.0 us" in done.stdout) == (True, True)
    first, rest = main.regressions()
    assert (first.state, first.trail[0].time_us, rest.state) == ("acknowledged", 110, "open")
    assert (rest.good_commit, rest.bad_commit, rest.before_us, rest.after_us) == ("c1", "c2", 110, 125)
    assert (main.level(), main.check(125).outcome) == (110, "fail")
    assert client.acknowledge(shown.id, "a second note").trail[1].time_us == 110
    assert client.acknowledge(rest.id, "and that too").trail[0].time_us == 125
    assert (main.check(125).outcome, main.states()) == ("pass", ["acknowledged"] * 2)


@pytest.mark.parametrize("further", [[], [200]])
def test_a_time_that_crept_back_after_a_partial_fix_is_not_accepted(main, store, further):
    main.check(100, 150, 104)
    (shown,) = main.regressions()
    main.check(105, 106, 107, 108, 109, 110, *further)
    assert regressions.acknowledge(store, shown.id, "4% is fine", "ann").trail[0].time_us == 104
    assert [(x.state, x.before_us, x.after_us) for x in main.regressions()[1:2]] == [("open", 104, 110)]
    assert main.level() < 105


def test_times_a_little_past_the_accepted_one_stay_out_of_the_baseline(main):
    main.check(100, 110, *[112] * 8)
    assert (main.acknowledge().trail[0].time_us, main.states(), main.level()) == (110, ["acknowledged"], 110)
    assert main.check(113.5).outcome == "fail"


def test_a_run_that_began_before_an_acknowledgement_is_not_covered_by_it(main):
    main.check(100, 110)
    main.record(case(200, "inconclusive", baseline_us=100))
    main.acknowledge()
    main.record(case(200, "regression", baseline_us=100))
    assert (main.states(), main.check(200).outcome) == (["acknowledged", "open"], "fail")


def test_a_further_slowdown_does_not_call_a_slow_commit_good(main):
    main.check(100, 110)
    main.passes(200)  # as in the last release, where it opened nothing
    main.record(case(200, "regression", baseline_us=100))
    assert [(x.good_commit, x.bad_commit) for x in main.regressions()] == [("c0", "c1"), ("c1", "c3")]


def test_a_further_slowdown_against_a_base_is_added_to_the_first(main):
    main.paired(100, 100)
    main.paired(100, 110, "regression")
    main.paired(220, 220)  # a slower card
    assert [x.now_us for x in main.regressions()] == pytest.approx([110])
    main.paired(220, 330, "regression")
    assert [x.now_change for x in main.regressions()] == pytest.approx([0.65, 0.5])


def test_noise_on_top_of_an_open_regression_opens_no_other(main):
    main.check(*[100] * 12, noise=0.004)
    main.check(*[130] * 40, noise=0.004)
    assert main.states() == ["open"]


@pytest.mark.parametrize("verdict", ["regression", "inconclusive", "pass"])
@pytest.mark.parametrize("count", [1, 2, 4])
def test_a_partial_fix_is_a_level_of_its_own(main, store, verdict, count):
    main.check(100, 150, 150)
    for _ in range(count):
        main.record(case(104, verdict, baseline_us=100))
    (found,) = main.regressions()
    levels = series.history(store, found.series).levels
    assert [(x.first, round(x.time_us)) for x in levels] == [(0, 100), (1, 150), (3, 104)]
    assert (found.after_us, found.now_us) == (150, 150 if verdict == "inconclusive" else 104)


def test_a_note_takes_any_space_and_emoji_and_no_terminal_code(main, store):
    main.check(100, 110)
    note = "10\N{NO-BREAK SPACE}% \N{WOMAN}\N{ZERO WIDTH JOINER}\N{PERSONAL COMPUTER}\nagreed"
    assert regressions.acknowledge(store, main.regressions()[0].id, note, "ann").note == note
    for bad in ("\x1b[2J", "a\N{RIGHT-TO-LEFT OVERRIDE}b", "\ud83d"):
        with pytest.raises(ValueError, match="printable"):
            regressions.acknowledge(store, main.regressions()[0].id, bad, "ann")


def test_a_retired_case_closes_its_regression_unless_an_old_commit_retires_it(main):
    other = case(5, problem={})
    main.record(other, retired=[SUBJECT])
    main.check(100, 110)
    main.record(other, retired=[SUBJECT], commit="c0")
    main.record(other, retired=[SUBJECT], moves_baseline=False)
    main.record(other, retired=[SUBJECT], suite="another")
    assert main.states() == ["open"]
    main.record(other, retired=[SUBJECT])
    assert [(x.state, x.trail[0].note) for x in main.regressions()] == [("closed", "Its case was retired.")]


@both_databases
@pytest.mark.parametrize("back_us", [110, 100])
def test_a_restored_case_has_its_regression_back(main, store, back_us):
    main.check(100, 110, 110)
    main.record(case(5, problem={}), retired=[SUBJECT])
    runs.record(store, run(2.5, case(110, "regression", baseline_us=100)), "builder")  # a late upload
    main.check(110, commit="c2.5")
    assert (main.states(), main.level()) == (["closed"], 100)
    assert main.check(back_us).outcome == ("fail" if back_us > 100 else "pass")
    (found,) = main.regressions()
    assert [x.action for x in found.trail] == ["closed", "reopened"]
    assert (found.state, found.bad_commit, main.level()) == ("open" if back_us > 100 else "closed", "c1", 100)


def test_a_restored_case_keeps_its_acknowledgement_also_within_one_commit(main):
    main.check(100, 110)
    main.acknowledge()
    main.record(case(5, problem={}), retired=[SUBJECT], commit="c1")
    assert (main.states(), main.level()) == (["closed"], 110)
    assert (main.check(110, commit="c1").outcome, main.states()) == ("pass", ["acknowledged"])


def test_a_slowdown_that_lands_on_a_busy_day_does_not_become_the_baseline(main):
    main.check(100, 100, 100)
    for _ in range(6):
        main.record(case(120, "inconclusive", baseline_us=100))
    assert (main.level(), main.baseline().spread) == (100, 0)
    assert main.check(120).outcome == "fail"
    assert [(item.before_us, item.good_commit) for item in main.regressions()] == [(100, "c2")]


def test_the_held_level_outlasts_the_window(main, monkeypatch):
    monkeypatch.setattr("warptune.service.history.points.WINDOW", 10)
    main.check(100, 100, *[110] * 15)
    assert (main.level(), main.states()) == (100, ["open"])
    main.check(100)
    assert main.states() == ["closed"]


def test_a_level_restarts_when_faster_and_is_not_moved_by_an_outlier(main):
    main.check(*[100] * 25, noise=0.003)
    before = main.baseline()
    assert (len(before.points), before.spread) == (20, pytest.approx(0.003, rel=0.4))
    main.passes(190, verdict="inconclusive")
    assert (main.baseline().points, main.baseline().latest.time_us) == (before.points, 190)
    assert main.baseline().spread < 0.005
    main.check(100, 130, 100)
    assert [point.time_us for point in main.baseline().points if point.time_us > 102] == []
    assert len(main.baseline().points) == 20
    main.check(90)
    assert (main.level(), main.baseline().spread < 0.005) == (90, True)


def test_a_short_history_forgets_a_regression_that_was_taken_back(main):
    main.check(100, 130, 100)
    assert (main.level(), main.baseline().spread, main.states()) == (100, 0, ["closed"])


@both_databases
def test_a_rerun_of_an_old_commit_neither_closes_nor_opens(main, store):
    main.check(120, 100, 110)
    main.check(100, 100, commit="c1")
    assert (main.states(), main.level(on_base_branch=False)) == (["open"], 110)
    main.check(100)
    assert main.check(120, commit="c0").outcome == "fail"
    assert (main.states(), main.level()) == (["closed"], 100)
    assert series.listed(store)[0].count == 7
    main.check(110, commit="c5")  # the newest commit, on a new driver say
    assert main.states() == ["closed", "open"]


@both_databases
def test_a_late_upload_takes_its_place_and_changes_no_regression(main, store):
    def late(hour, measured):
        runs.record(store, run(hour, measured), "builder")

    main.check(100, 100, 100)
    late(0.5, case(130, "regression", baseline_us=100))
    assert (main.states(), main.level()) == ([], 100)
    main.check(110)
    late(2.5, case(100, baseline_us=100))
    assert main.states() == ["open"]
    main.acknowledge()
    late(2.7, case(110, "regression", baseline_us=100, name="older name"))
    assert (main.states(), main.level()) == (["acknowledged"], 110)
    shown = series.history(store, main.regressions()[0].series)
    assert [point.commit for point in shown.points] == ["c0", "c0.5", "c1", "c2", "c2.5", "c2.7", "c3"]
    assert (shown.series.name, shown.series.latest.commit) == ("rows", "c3")


def test_a_late_regression_that_later_runs_passed_over_is_opened(main, store):
    main.paired(100, 100)
    main.paired(110, 110, base="c0.5")
    runs.record(store, run(0.5, case(110, "regression", baseline_us=100), base_commit="c0"), "builder")
    assert [(item.state, item.bad_commit) for item in main.regressions()] == [("open", "c0.5")]


def test_against_a_base_only_a_real_gain_closes(main):
    main.paired(100, 104, "regression", base="release")
    assert (main.regressions()[0].good_commit, main.level()) == ("release", 104)
    main.paired(104, 104)
    main.paired(100, 100)  # a faster card, and the base is as slow as this
    assert main.states() == ["open"]
    main.acknowledge()
    main.paired(100, 104, "regression", base="release")
    assert main.states() == ["acknowledged"]
    main.paired(109.2, 105, "faster")  # a slower card
    assert [(item.state, item.closed_commit) for item in main.regressions()] == [("closed", "c4")]


def test_a_pass_against_the_good_commit_closes_and_one_against_a_slower_does_not(main):
    main.check(120)
    main.paired(100, 104, "regression", base="release")
    main.paired(120, 104, "faster", base="c0")
    assert main.states() == ["open"]
    main.paired(107, 107, base="release")
    assert main.states() == ["closed"]


@pytest.mark.parametrize(
    ("noise", "lucky", "fields"),
    [
        (0.08, case(100), {}),
        (0, case(100, rounds_us=(92, 100, 109)), {}),
        (0, case(100, "inconclusive"), {}),
        (0, case(100), {"copy_us": 43.5}),
    ],
    ids=["history", "rounds", "verdict", "machine"],
)
def test_one_doubtful_run_closes_nothing_and_many_do(main, noise, lucky, fields):
    main.passes(*[100] * 15, noise=noise, copy_us=50)
    main.record(case(115, "regression", baseline_us=100), copy_us=50)
    main.record(lucky, **fields)
    assert main.states() == ["open"]
    for _ in range(10):
        main.record(lucky, **fields)
    assert [(item.state, item.closed_commit) for item in main.regressions()] == [("closed", "c16")]


@both_databases
def test_a_drift_that_no_run_trips_fails_one_and_is_opened_once(main, store):
    main.check(*[100] * 20, noise=0.002)
    for step in range(1, 60):
        if (last := main.check(100 + 0.1 * step, noise=0.002)).outcome == "fail":
            break
    (found,) = main.regressions()
    assert (found.kind, found.run, 0.02 < found.change < 0.035) == ("drift", last.id, True)
    assert last == runs.get(store, last.id)
    for part in (f"{found.change:.1%}", found.good_commit, found.bad_commit):
        assert part in last.cases[0].reason
    assert main.level() == pytest.approx(found.before_us, rel=0.005)
    assert main.check(found.after_us + 0.5).outcome == "fail"
    main.acknowledge()
    assert {main.check(found.after_us + 0.5, noise=0.002).outcome for _ in range(25)} == {"pass"}
    main.check(100)
    assert main.states() == ["closed"]


@pytest.mark.parametrize(
    ("time_us", "copy_us", "kinds"), [(110, 50, ["drift"]), (110, 55, []), (101.5, 50, []), (90, 50, [])]
)
def test_a_drift_is_slower_code_past_the_threshold(main, time_us, copy_us, kinds):
    main.passes(*[100] * 12, noise=0.003, copy_us=50)
    main.passes(*[time_us] * 12, noise=0.003, copy_us=copy_us, verdict="inconclusive")
    assert [(x.kind, x.good_commit, x.bad_commit) for x in main.regressions()] == [
        (kind, "c11", "c12") for kind in kinds
    ]
    assert main.level(on_base_branch=False) == pytest.approx(time_us, rel=0.005)


@both_databases
def test_a_history_spans_suites_and_names_and_only_the_base_branch_moves_it(main, store):
    others = [
        replace(SUBJECT, listed_variant="serial"),
        replace(SUBJECT, kernel="scan"),
        replace(SUBJECT, problem={}),
    ]
    main.check(100)
    main.record(case(100.5, name="renamed"), suite="quick")
    main.record(case(200, "regression", baseline_us=100), moves_baseline=False)
    main.record(case(1, "wrong"), suite="quick")
    main.record(case(300), device="h100-80gb-hbm3")
    answer = baselines.baselines(store, question(subjects=[SUBJECT, *others]))
    assert [point.time_us for point in answer.baselines[0].points] == [100, 100.5]
    assert (answer.baselines[1:], answer.expected, main.states()) == ([None] * 3, [SUBJECT], [])

    verdicts = zip(others, ("wrong", "vanished", "skipped"), strict=True)
    runs.record(store, run(9, *[case(None, verdict, **vars(x)) for x, verdict in verdicts]), "builder")
    runs.record(store, run(10, case(100), commit="c0"), "builder")
    assert baselines.baselines(store, question()).expected == others[:2]
    assert baselines.baselines(store, question(suite="other")).expected == []


@both_databases
def test_a_history_is_shown_with_its_levels(main, store):
    main.check(*[100] * 10, *[110] * 5, noise=0.003)
    main.check(100, commit="c3")
    (one,) = series.listed(store, kernel="blur", device="L40S")
    assert (one.count, one.problem, one.regression) == (16, SUBJECT.problem, main.regressions()[0])
    shown = series.history(store, one.id, limit=12)
    assert (shown.series, shown.points[-2], shown.regressions) == (one, one.latest, main.regressions())
    assert [(x.first, x.last, round(x.time_us)) for x in shown.levels] == [(0, 5, 100), (6, 11, 110)]
    assert shown.change_points == [6]
    assert all(0.985 * x.time_us < x.low_us < x.time_us < x.high_us < 1.015 * x.time_us for x in shown.levels)
    assert len(series.history(store, one.id, limit=1).levels) == 1
    assert series.listed(store, kernel="scan") == series.listed(store, device="H100") == []
    with pytest.raises(LookupError, match="no history"):
        series.history(store, "\0")
