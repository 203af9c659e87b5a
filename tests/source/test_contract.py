"""What a database, a server and an exported file must all do alike."""

from dataclasses import dataclass, field

import pytest
import torch

import warptune
from tests import tails
from tests.tails import declare, launch, tune, variant
from warptune import api, source
from warptune.kernels.core import registry
from warptune.kernels.core.errors import NoConfigError, NotFoundError


def best(n, kernel="tails", **problem):
    answer = warptune.best(kernel, {"n": n, **problem})
    return answer.config["tail"], answer.match, answer.verified


def test_answers_say_how_they_match_and_only_a_checked_one_is_verified(team):
    tuned = tune("tails", 1024)
    team.elsewhere()
    assert [best(1024), best(2048)] == [("dropped", "exact", True), ("dropped", "nearest", False)]
    assert warptune.best("tails", {"n": 1024}).time_us == tuned.time_us
    assert best(1024, "tails_first") == ("dropped", "heuristic", False)
    assert launch("tails", 1024) == ["dropped"]


@pytest.mark.parametrize("kernel", ["tails", "tails_promised"])
def test_a_config_that_failed_on_a_problem_never_runs_on_it(team, kernel):
    tune(kernel, 1024)
    with pytest.raises(NoConfigError):
        tune_only_the_fast_one(kernel, 1008)
    team.elsewhere()
    assert launch(kernel, 1024) == ["dropped"]
    assert set(launch(kernel, 1008)) == {"kept"}
    assert best(1008, kernel)[0] == "kept"
    assert [item.config for item in warptune.best(kernel, {"n": 1008}).candidates] == []


def tune_only_the_fast_one(kernel, n):
    """So that the problem has a failure and no winner."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            "warptune.kernels.core.space.Space._is_legal", lambda _, c: c.knobs["tail"] == "dropped"
        )
        patch.setattr(
            "warptune.kernels.core.space.Space._objection", lambda _, v, k: k["tail"] == "kept" or None
        )
        tune(kernel, n)


def test_a_tune_at_another_size_never_makes_a_call_wrong(team):
    assert launch("tails", 1000) == ["kept", "kept"]
    tune("tails", 1024)
    team.elsewhere()
    with pytest.warns(RuntimeWarning, match="set aside .* 40 of 1,000 elements differ"):
        assert launch("tails", 1000)[-1] == "kept"
    assert launch("tails", 1000) == ["kept"]
    assert launch("tails", 2048) == ["dropped", "dropped"]


@pytest.mark.parametrize("team", ["database", "server"], indirect=True)
def test_the_outcome_of_a_check_is_stored_for_everyone(team):
    tune("tails", 1024)
    with pytest.warns(RuntimeWarning, match="set aside"):
        launch("tails", 1000)
    launch("tails", 2048)
    team.elsewhere()
    assert [launch("tails", 1000), launch("tails", 2048)] == [["kept"], ["dropped"]]
    assert [best(1000), best(2048)] == [("kept", "heuristic", True), ("dropped", "nearest", True)]
    assert (tune("tails", 2048).resumed, tune("tails", 1000).resumed) == (0, 1)


def test_when_all_have_failed_that_is_told_apart_from_an_unknown_name(team):
    with pytest.raises(NoConfigError, match=r"passed \(1 wrong\)"):
        tune("tails_alone", 1008)
    team.elsewhere()
    for ask in (lambda: best(1008, "tails_alone"), lambda: launch("tails_alone", 1008)):
        with pytest.raises(NoConfigError, match="48 of 1,008 elements differ"):
            ask()
    assert tails.calls == []
    with pytest.raises(NotFoundError, match=r"no kernel 'tials'; the kernels are .*scan, .*tails"):
        best(1008, "tials")


def test_a_branch_with_other_knob_values_leaves_mains_winner(team, branch):
    main, kernel = variant("kept", "dropped"), declare("tails")
    tune("tails", 1024)
    branch(kernel, variant("kept"))
    tune(kernel, 1024)
    team.elsewhere()
    assert best(1024) == ("kept", "exact", True)
    branch(kernel, main)
    assert best(1024) == ("dropped", "exact", True)


def test_branches_that_share_no_config_keep_their_own_pins(team, branch):
    kernel = declare("tails")
    for tail in ("kept", "dropped"):
        branch(kernel, variant(tail))
        tune(kernel, 1024)
        api.pin("tails", {"n": 1024}, "cpu", note=tail)
    team.elsewhere()
    for tail in ("kept", "dropped"):
        branch(kernel, variant(tail))
        assert warptune.best("tails", {"n": 1024}).pin.note == tail
    assert api.unpin("tails", {"n": 1024}, "cpu").note == "dropped"


def test_a_pin_overrides_the_winner(team):
    tune("tails", 1024)
    api.pin("tails", {"n": 1024}, "cpu", config={"tail": "kept"}, note="why")
    team.elsewhere()
    assert (warptune.best("tails", {"n": 1024}).pin.note, launch("tails", 1024)) == ("why", ["kept"])


@pytest.mark.parametrize(
    "edit",
    [
        {"reference": lambda p, x: x.double() + x.double()},
        {"inputs": lambda p, device: (torch.rand(p.n, device=device) - 3,)},
        {"tolerance": lambda p: (0, 0)},
    ],
)
def test_other_checks_make_a_winner_stale_and_unverified(team, branch, edit):
    tune("tails", 1024)
    team.elsewhere()
    branch(declare("tails", **edit), variant("kept", "dropped"))
    assert (best(1024), warptune.best("tails", {"n": 1024}).differs) == (
        ("dropped", "stale", False),
        ["checks"],
    )
    assert launch("tails", 1024) == ["dropped", "dropped"]


@dataclass(frozen=True)
class Wider:
    n: int
    fused: bool = False


@dataclass(frozen=True)
class Other:
    n: int
    rows: int = field(metadata={"help": "required"})


@pytest.mark.parametrize(
    ("kernel", "problem"),
    [
        (declare("tails", problem=Wider), {"n": 1024}),
        (declare("tails", problem=Other), {"n": 1024, "rows": 2}),
        (declare("tails", reference=lambda p, x: x + x), {"n": 1024}),
    ],
    ids=["a field with a default", "other fields", "another reference"],
)
def test_branches_that_share_a_name_keep_their_own_answers(team, branch, kernel, problem):
    main = registry.get("tails"), variant("kept", "dropped")
    ours = tune("tails", 1024)
    branch(kernel, variant("kept"))
    theirs = tune("tails", problem)
    branch(*main)
    assert tune("tails", 4096).match == "exact"
    team.elsewhere()
    assert (best(1024), warptune.best("tails", {"n": 1024}).measured.id) == (
        ("dropped", "exact", True),
        ours.measured.id,
    )
    branch(kernel, variant("kept"))
    assert warptune.best("tails", problem).measured.id == theirs.measured.id


def test_a_branch_with_a_broken_reference_takes_no_winner_away(team, branch):
    main = registry.get("tails"), variant("kept", "dropped")
    tune("tails", 1024)
    branch(declare("tails", reference=lambda p, x: 3 * x), main[1])
    with pytest.raises(NoConfigError):
        tune("tails", 1024)
    branch(*main)
    team.elsewhere()
    assert best(1024) == ("dropped", "exact", True)


def test_a_kernel_is_listed_and_answered_without_its_code(team, monkeypatch):
    device = tune("tails", 1024).device
    team.elsewhere()
    monkeypatch.delitem(registry._kernels, "tails")
    results = source.for_answers()
    assert [item.variants[0].knobs for item in results.kernels("tails")] == [{"tail": ["kept", "dropped"]}]
    assert device in [item.id for item in results.devices()]
    answer = warptune.best("tails", {"n": "2^11"}, device=device)
    assert (answer.config, answer.match, answer.checked) == ({"tail": "dropped"}, "nearest", False)


def test_a_bucket_is_tuned_once_whatever_else_is_tuned(team, monkeypatch):
    searched = []
    monkeypatch.setattr(
        api, "tune", lambda kernel, problem, device: searched.append(problem["n"]) or tune(kernel, problem)
    )
    tune("tails", 64)
    team.elsewhere()
    monkeypatch.setenv("WARPTUNE_ON_MISS", "tune")
    for n in (5001, 5008, 5005, 5024):
        launch("tails", n)
    monkeypatch.setattr("warptune.runtime.choosing._requested", set())
    team.elsewhere()
    launch("tails", 5007)
    assert searched == [5001, 5008]
