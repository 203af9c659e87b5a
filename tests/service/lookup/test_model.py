"""The model of the stored trials. Their times come from a formula, so these test logic and not accuracy."""

import random
import subprocess
import sys
from dataclasses import replace
from functools import cache
from statistics import fmean

import numpy as np
import pytest
import torch

import warptune
from tests import tails
from tests.conftest import both_databases
from tests.processes import ROOT, environment, wait_for
from tests.service import modelled
from tests.service.modelled import KERNEL, fill, loss, problems
from tests.service.seeding import set_winners
from tests.source.conftest import branch  # noqa: F401 (fixture)
from warptune.kernels.core import registry
from warptune.kernels.core.space import Config, Space
from warptune.service.descriptions import describe
from warptune.service.lookup import features, fitting, learning
from warptune.service.lookup.answers import answer, config_of
from warptune.service.lookup.catalog import Catalog, problem_type_of
from warptune.service.lookup.model import MODEL
from warptune.service.lookup.ranking import look_up
from warptune.service.records import ClientQuestion, Question, SizeRange, Tuning
from warptune.service.results import StoredResults
from warptune.service.store import models
from warptune.tuner.backends import devices
from warptune.tuner.records import now

TUNED, UNSEEN = problems(40, 0), problems(30, 1)
FAR = {"m": 3, "n": 1000}


@cache
def fitted():
    trials = [trial for problem in TUNED for trial in modelled.trials(problem)]
    return learning.fitted(describe(KERNEL), devices.cpu().device, trials, len(TUNED))


def save(store, model):
    models.save(store, model.kernel, model.device, model.basis, MODEL.dump_json(model).decode())


@pytest.fixture
def learnt(store, cold):
    fill(store, TUNED)
    save(store, fitted())
    return Catalog(store)


def ask(catalog, problem, **more):
    return look_up(catalog, Question("modelled", problem, "cpu", **more)).answer()


def test_it_beats_the_nearest_winner_on_unseen_problems_and_says_by_how_much(store):
    fill(store, TUNED)
    catalog = Catalog(store)
    before = [ask(catalog, problem) for problem in UNSEEN]
    save(store, fitted())
    after = [ask(catalog, problem) for problem in UNSEEN]
    nearest, model = (fmean(map(loss, UNSEEN, [x.config for x in found])) for found in (before, after))
    assert {(x.chosen_by, x.expected_loss) for x in before} == {("neighbour", None)}
    assert model < min(nearest / 3, 0.04)
    predicted = [x for x in after if x.chosen_by == "model"]
    assert {(x.match, x.time_us, x.verified) for x in predicted} == {("nearest", None, False)}
    assert predicted[0].expected_loss == pytest.approx(model, abs=0.03)
    assert all(x.config in modelled.configs(problem) for x, problem in zip(after, UNSEEN, strict=True))


def test_a_prediction_is_the_sum_of_the_leaves_that_a_plain_walk_reaches():
    trees, chance = fitted().predictor.trees, random.Random(0)
    splits = list(zip(trees.features, trees.numbers, strict=True))
    width = max(trees.features) + 1 + features.DEPARTURES
    values = [[number for at, number in splits if at == column] or [1.0] for column in range(width)]
    rows = np.array([[*map(chance.choice, values)] for _ in range(20)])  # on the thresholds themselves

    def leaf(row, node):
        child = trees.children[2 * node + (row[trees.features[node]] > trees.numbers[node])]
        return trees.numbers[node] if child == node else leaf(row, child)

    sums = [sum(leaf(row, root) for root in trees.roots) for row in rows]
    assert trees.predict(rows) == pytest.approx(rows[:, -features.DEPARTURES :] @ trees.weights + sums)


def test_a_prediction_is_either_dropped_or_still_right_after_a_new_winner_or_model(learnt, store):
    kept, outcomes = {}, set()
    for step, tuned in enumerate([*problems(6, 2), *(x | {"m": x["m"] + 1} for x in UNSEEN[:6])]):
        fill(store, [tuned])
        if step == 3:
            trials = [trial for problem in problems(40, 3) for trial in modelled.trials(problem)]
            save(store, learning.fitted(describe(KERNEL), devices.cpu().device, trials, 40))
        learnt.cache.refresh()
        new = Catalog(store).now()
        for number, problem in enumerate(UNSEEN):
            if not (holds := number in kept and kept[number][1]()):
                lookup = look_up(learnt, Question("modelled", problem, "cpu"))
                kept[number] = lookup.answer(), lookup.watch()
            outcomes.add((holds, kept[number][0].chosen_by))
            whole = look_up(new, Question("modelled", problem, "cpu")).ranking()
            assert kept[number][0] == answer(whole, Space(KERNEL, KERNEL.parse(problem), "cpu"))
    assert {(True, "model"), (False, "model"), (False, "neighbour")} <= outcomes


def test_a_tuned_problem_and_one_next_to_it_keep_their_winner(learnt, store):
    odd = {"m": 777, "n": 1024}
    fill(store, [odd], times=lambda problem, config: config["block"] + config["unroll"])
    own, beside = ask(learnt, odd), ask(learnt, odd | {"m": 778})
    assert (own.chosen_by, own.expected_loss, beside.chosen_by) == ("tuning", 0, "neighbour")
    assert own.config == beside.config == {"block": 16, "unroll": 1}
    assert ask(learnt, odd, driver="another").chosen_by == "tuning"


@pytest.mark.parametrize("problem", [FAR | {"dtype": "int8"}, {"m": 1, "n": 64}])
def test_it_says_nothing_of_options_and_sizes_that_it_never_met(learnt, problem):
    assert ask(learnt, FAR).chosen_by == "model"
    assert ask(learnt, problem).chosen_by == ("default" if "dtype" in problem else "neighbour")


@pytest.mark.slow
def test_it_is_seldom_used_where_there_is_nothing_to_learn():
    chance, found = random.Random(0), []
    for seed in range(10):
        trials = [
            x for one in problems(16, seed) for x in modelled.trials(one, lambda *_: chance.uniform(9, 11))
        ]
        found.append(learning.fitted(describe(KERNEL), devices.cpu().device, trials, 16))
    unused = [model for model in found if model.predictor is None]
    assert len(unused) >= 8
    assert all(0.02 < model.neighbours[0][1] < 0.22 for model in unused)


def test_it_says_nothing_where_it_cannot_weigh_the_authors_default(monkeypatch):
    predictor, place = fitted().predictor, problem_type_of(describe(KERNEL)).place(FAR)
    space, start = Space(KERNEL, KERNEL.parse(FAR), "cpu"), {"block": 256, "unroll": 1}
    monkeypatch.setattr(space, "preferred", lambda: "rows")
    monkeypatch.setattr(space, "start", lambda _: start)
    other = replace(predictor.profiles[0].example, config={"block": 9, "unroll": 1})
    profiles = [replace(x, example=other) if x.example.config == start else x for x in predictor.profiles]
    without = replace(predictor, profiles=profiles)
    assert (predictor.covers(place, space), without.covers(place, space)) == (True, False)


def test_where_the_start_is_illegal_the_default_is_the_nearest_legal_config(monkeypatch):
    predictor, place = fitted().predictor, problem_type_of(describe(KERNEL)).place(FAR)
    space = Space(KERNEL, KERNEL.parse(FAR), "cpu")
    monkeypatch.setattr(space, "preferred", lambda: "rows")
    monkeypatch.setattr(space, "start", lambda _: {"block": 7, "unroll": 1})
    unknown, known = Config.of("rows", {"block": 9, "unroll": 1}), config_of(predictor.profiles[-1].example)
    monkeypatch.setattr("warptune.service.lookup.model.SHORTLIST", 1)
    monkeypatch.setattr(space, "ranked", lambda _: iter([unknown]))
    assert not predictor.covers(place, space)
    monkeypatch.setattr(space, "ranked", lambda _: iter([known]))
    assert predictor.covers(place, space)
    assert known in map(config_of, predictor.ordered(place, 4, space))


def test_a_tuned_range_precedes_it(learnt, store):
    serves = SizeRange((("m", 1, 100_000), ("n", 1000, 1000)), now())
    won = replace(modelled.trials({"m": 90_000, "n": 1000})[-1], winner="overall", serves=serves)
    assert ask(learnt, FAR).chosen_by == "model"
    store.add(won)
    set_winners(store, [won])
    lookup = look_up(learnt, Question("modelled", FAR, "cpu"))
    assert (lookup.answer().chosen_by, lookup.answer().config, lookup.missed) == ("range", won.config, None)


def test_gains_far_from_every_winner_do_not_let_it_replace_near_ones():
    far = [fitting.HeldOut(5.0, 0.3 + number / 100, 0.0) for number in range(8)]
    assert fitting.takes_over_at([*far, fitting.HeldOut(0.1, 0.2, 0.0)]) == 4
    assert fitting.takes_over_at([*far, *[fitting.HeldOut(0.3, 0.0, 0.05)] * 6]) == 4
    assert fitting.takes_over_at([*far, *[fitting.HeldOut(0.3, 0.2, 0.0)] * 6]) == 0.25


def test_a_choice_that_is_wrong_here_is_checked_and_never_launched(learnt):
    assert (ask(learnt, FAR).chosen_by, ask(learnt, FAR).config["unroll"]) == ("model", 3)
    x = torch.rand(3, 1000) + 1
    with pytest.warns(RuntimeWarning, match="set aside"):
        assert torch.equal(warptune.launch("modelled", x), 2 * x)
    answer = ask(learnt, FAR)
    assert (answer.config["unroll"] < 3, answer.verified) == (True, True)
    assert modelled.ran[-1] == (answer.config["block"], answer.config["unroll"])


def test_configs_that_were_wrong_somewhere_are_never_proposed_but_count_as_winners(store):
    fill(store, TUNED)
    trials = [trial for problem in TUNED for trial in modelled.trials(problem)]
    wrong = [replace(x, status="wrong", time_us=None) for x in modelled.trials(FAR) if x.config["unroll"] > 1]
    model = learning.fitted(describe(KERNEL), devices.cpu().device, [*trials, *wrong], len(TUNED))
    save(store, model)
    answers = [ask(Catalog(store), problem) for problem in UNSEEN]
    assert all(x.config["unroll"] == 1 for x in answers if x.chosen_by == "model")
    losses = [(x.expected_loss, loss(x.problem, x.config)) for x in answers if x.expected_loss is not None]
    said, true = map(fmean, zip(*losses, strict=True))
    assert said == pytest.approx(true, abs=0.08)
    save(store, replace(model, predictor=None))
    neighbours = [loss(problem, ask(Catalog(store), problem).config) for problem in UNSEEN]
    assert fmean(loss(x.problem, x.config) for x in answers) <= fmean(neighbours) + 0.02


@pytest.mark.parametrize(
    ("of_kernel", "of_variant"),
    [
        ({"axes": lambda p: (p.n, p.m)}, {}),
        ({"pinned": lambda p: True}, {}),
        ({}, {"knobs": {"block": modelled.BLOCKS, "unroll": (1, 2, 3, 4)}}),
    ],
)
def test_it_is_not_used_after_an_edit_that_no_source_hash_shows(learnt, branch, of_kernel, of_variant):  # noqa: F811
    assert ask(learnt, FAR).chosen_by == "model"
    rows = registry.variants(KERNEL)["rows"]
    branch(replace(KERNEL, **of_kernel), replace(rows, **of_variant))
    assert ask(Catalog(learnt.store), FAR).chosen_by != "model"


def test_a_lone_variants_start_is_the_authors_default(branch):  # noqa: F811
    predictor, place = fitted().predictor, problem_type_of(describe(KERNEL)).place(FAR)
    rows, knobs = registry.variants(KERNEL)["rows"], {"block": modelled.BLOCKS, "unroll": (1, 2, 3, 4)}
    branch(KERNEL, replace(rows, knobs=knobs, start=lambda p: {"unroll": 4}))
    assert not predictor.covers(place, Space(registry.get("modelled"), KERNEL.parse(FAR), "cpu"))


@pytest.mark.parametrize("change", [{"sources": {"rows": "old"}}, {"checks": "old"}, {"frame": "old"}])
def test_a_model_of_other_code_is_not_used(store, change):
    fill(store, TUNED)
    save(store, replace(fitted(), **change))
    assert ask(Catalog(store), FAR).chosen_by == "neighbour"


def test_another_devices_model_serves_until_this_one_has_a_winner(learnt, store):
    other = replace(devices.cpu().device, id="cpu-other")
    question = ClientQuestion("modelled", FAR, other.id, model=other)
    answer = look_up(learnt, question).answer()
    assert (answer.match, answer.chosen_by, answer.expected_loss) == ("other_device", "model", None)
    fill(store, [{"m": 9000, "n": 256}], device=other)
    assert look_up(learnt, question).answer().chosen_by == "neighbour"


def test_a_search_starts_from_its_choices(learnt):
    guess = ask(learnt, problem := {"m": 4, "n": 1000})
    modelled.ran.clear()
    tails.tune("modelled", problem, trials=2)
    assert guess.chosen_by == "model"
    assert (guess.config["block"], guess.config["unroll"]) in modelled.ran


@both_databases
def test_a_tune_fits_when_the_problems_have_grown(store, monkeypatch):
    fits, fit = [], fitting.fit
    monkeypatch.setattr(
        fitting, "fit", lambda model, *rest: fits.append(model.problems) or fit(model, [], *rest[1:])
    )
    results = StoredResults(Catalog(store))
    for problem in TUNED[:14]:
        results.add(Tuning(describe(KERNEL), devices.cpu().device, modelled.trials(problem)))
        results.send()
    assert (fits, len(models.contents(store, "modelled"))) == ([8, 10, 13], 1)


def test_a_fit_that_fails_costs_one_warning(store, monkeypatch):
    fill(store, TUNED[:8])
    monkeypatch.setattr(fitting, "fit", lambda *_: 1 / 0)
    with pytest.warns(RuntimeWarning, match="could not fit a model of modelled"):
        learning.learn_all(Catalog(store))
    monkeypatch.setattr(learning, "warn", pytest.fail)
    learning.learn_all(Catalog(store))
    assert ask(Catalog(store), FAR).chosen_by == "neighbour"


@pytest.mark.slow
def test_a_server_learns_by_itself_and_answers_as_a_local_look_up_does(store, serve, monkeypatch):
    monkeypatch.setattr("warptune.service.http.UPKEEP_S", 0.5)
    fill(store, TUNED)
    client, device = warptune.Client(serve()), devices.cpu().device.id
    wait_for(lambda: client.best("modelled", FAR, device=device).chosen_by == "model", str)
    for problem in UNSEEN:
        theirs, ours = client.best("modelled", problem, device=device), ask(Catalog(store), problem)
        assert (theirs.config, theirs.chosen_by, theirs.expected_loss) == (
            ours.config,
            ours.chosen_by,
            ours.expected_loss,
        )


@pytest.mark.slow
def test_answering_does_not_import_the_fitting_library(learnt):
    script = f"""import sys, warptune, tests.service.modelled
print(warptune.best("modelled", {FAR}).chosen_by, "sklearn" in sys.modules)"""
    printed = subprocess.check_output([sys.executable, "-c", script], cwd=ROOT, env=environment(), text=True)
    assert printed.split() == ["model", "False"]


def test_the_grid_of_an_unseen_problem_is_worked_out_from_the_trials():
    problem_type = problem_type_of(describe(KERNEL))
    trials = [(problem_type.place(p), trial) for p in TUNED[:6] for trial in modelled.trials(p)]
    numbers = {}
    configs = np.array([numbers.setdefault(config_of(trial), len(numbers)) for _, trial in trials])
    rule, left = features.grid_rule(trials, configs)
    assert (rule, np.abs(left).max()) == ([features.EACH, "block"], pytest.approx(0, abs=1e-9))
