"""The sampler and the proposer over plain lists of configs, with made-up costs."""

import itertools
import math
import random
from collections import Counter
from statistics import fmean

import numpy as np
import optuna
import pytest

from warptune.kernels.core.space import Config
from warptune.tuner.search import sampler as sampling
from warptune.tuner.search.features import ConfigTable, features
from warptune.tuner.search.listed import ListedSpace
from warptune.tuner.search.proposals import SAMPLERS, Proposer
from warptune.tuner.search.sampler import BayesianSearch, Prior
from warptune.tuner.search.study import ConfigSampler
from warptune.tuner.search.surrogate import Surrogate

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

POWERS = [2**n for n in range(10)]


def grid(variant="v", **knobs):
    return [Config.of(variant, dict(zip(knobs, p, strict=True))) for p in itertools.product(*knobs.values())]


CUBE = grid(a=POWERS, b=POWERS, c=POWERS)


def bowl(config, centre=(7, 2, 5)):
    return 100 + sum((math.log2(v) - at) ** 2 for v, at in zip(config.knobs.values(), centre, strict=True))


def run(configs, cost, trials, sampler="gp", first=(), **options):
    proposer, times = Proposer(configs, sampler, budget=trials, **options), {}
    proposer.seed(first)
    while len(times) < trials and (config := proposer.propose()) is not None:
        assert config not in times
        times[config] = cost(config)
        proposer.tell(config, times[config])
    return times


def best(times):
    return min(filter(None, times.values()))


def test_it_is_an_optuna_sampler():
    def objective(trial):
        variant = trial.suggest_categorical("variant", ["v"])
        return bowl(Config.of(variant, {name: trial.suggest_categorical(name, POWERS) for name in "abc"}))

    table = ConfigTable(CUBE)
    search = BayesianSearch(table, budget=math.inf, prior=Prior(), seed=0)
    study = optuna.create_study(sampler=ConfigSampler(table, search))
    study.optimize(objective, n_trials=35)
    assert len({tuple(trial.params.values()) for trial in study.trials}) == 35
    assert study.best_value == 100


def test_a_seed_repeats_a_search_and_another_does_not():
    first, again, other = (list(run(CUBE, bowl, 15, seed=seed)) for seed in (1, 1, 2))
    assert first == again != other


@pytest.mark.parametrize("sampler", SAMPLERS)
@pytest.mark.parametrize("seed", range(8))
def test_any_list_is_proposed_once_each_whatever_the_values_outcomes_and_order(sampler, seed):
    exhaust_an_odd_list(sampler, seed)


def exhaust_an_odd_list(sampler, seed):
    draw = random.Random(seed)
    pool = [None, True, "row", "col", -3, 0, 0.25, 2, 7, 64, 2**70, 1e-9, math.inf, (1, 2)]
    configs = [
        config
        for variant in "xyz"[: draw.randint(1, 3)]
        for _ in range(2)  # a variant's configs need not all have the same knobs
        for config in grid(
            variant, **{k: draw.sample(pool, draw.randint(1, 5)) for k in draw.sample("abc", 2)}
        )
    ]
    configs = list(dict.fromkeys(configs))[: draw.choice([1, 2, 40, 40])]
    space = ListedSpace(configs)
    assert {config for name in space.order() for config in space.ranked(name)} == set(configs)
    prior = (
        Prior(configs[:1], [{config: draw.choice([None, 1, 2]) for config in configs}]) if seed % 2 else None
    )
    outcomes = draw.choice([[None], [5.0], [None, 1e-3, 5.0, 1e9]])
    proposer, pending, told = Proposer(configs, sampler, prior=prior, seed=seed), [], []
    while len(told) < len(configs):
        pending += filter(None, [proposer.propose() for _ in range(draw.randint(1, 4))])
        told.append(pending.pop(draw.randrange(len(pending))))
        proposer.tell(told[-1], draw.choice(outcomes))
    assert (Counter(told), pending, proposer.propose()) == (Counter(configs), [], None)


def test_a_batch_spreads_out_instead_of_crowding_one_spot():
    line = grid(a=range(1, 201))
    proposer = Proposer(line)
    for config in line[9::45]:
        proposer.tell(config, 100.0)
    batch = sorted(proposer.propose().knobs["a"] for _ in range(6))
    assert batch[-1] - batch[0] > 50


def test_failures_are_avoided_yet_the_best_config_beside_them_is_found():
    def cost(config):
        a, b, c = map(math.log2, config.knobs.values())
        return None if a + b > 9 else 100 + (a - 7) ** 2 + (b - 4) ** 2 + (c - 5) ** 2

    runs = [run(CUBE, cost, 50, seed=seed) for seed in range(4)]
    assert [best(times) for times in runs] == [102] * 4
    failed = fmean(time is None for times in runs for time in times.values())
    assert failed < 0.75 * fmean(cost(config) is None for config in CUBE)


def test_a_search_goes_away_from_failures_while_nothing_has_worked():
    def cost(config):
        return 100.0 if config.knobs["a"] >= 256 and config.knobs["b"] <= 2 else None

    assert all(any(run(CUBE, cost, 20, seed=seed).values()) for seed in range(6))


@pytest.mark.parametrize("seed", range(3))
def test_a_small_variant_with_a_bad_first_config_gets_its_share_and_wins(seed):
    small = grid("small", d=POWERS)

    def cost(config):
        return bowl(config) if config.variant == "v" else 30 + 100 * abs(math.log2(config.knobs["d"]) - 8)

    times = run(CUBE + small, cost, 40, first=[small[0]], seed=seed)
    assert Counter(config.variant for config in list(times)[:10]) == {"v": 5, "small": 5}
    assert best(times) == 30


def test_a_related_run_speeds_the_search_and_a_misleading_one_does_not_ruin_it():
    def mean_best(trials, centre):
        related = [{config: 7 * bowl(config, centre) for config in CUBE[::13]}] if centre else []
        return fmean(best(run(CUBE, bowl, trials, prior=Prior(related=related), seed=s)) for s in range(4))

    assert mean_best(6, (7, 3, 5)) <= 101 < mean_best(6, None)
    assert mean_best(40, (1, 8, 0)) <= 101


def test_a_declared_start_draws_the_first_batch_toward_it():
    start = Config.of("v", {"a": 128, "b": 4, "c": 32})
    proposer = Proposer(CUBE, prior=Prior(starts=[start]))
    proposer.seed([start])
    assert fmean(bowl(proposer.propose()) for _ in range(8)) < fmean(map(bowl, CUBE)) - 10


def test_more_trials_than_the_model_holds(monkeypatch):
    monkeypatch.setattr(sampling, "MOST_ROWS", 24)
    times = run(CUBE, bowl, 90)
    assert (len(times), best(times)) == (90, 100)


def test_the_model_agrees_with_the_textbook_formulas():
    described, rows = features(ConfigTable(CUBE)), list(range(3, 1000, 71))
    model, costs = Surrogate(described), np.sin(rows)
    model.fit(rows, costs)
    model.reset(len(rows))
    for row in rows:
        model.add(row)
    radius = np.sqrt(
        5 * np.einsum("f,fij->ij", np.exp(model._logs[:-2]), described.gaps(range(1000))[:, rows])
    )
    cross = model._amplitude * (1 + radius + radius**2 / 3) * np.exp(-radius) + 1
    gram = cross[:, rows] + model._noise * np.eye(len(rows))
    variance = model._amplitude + 1 - (cross * np.linalg.solve(gram, cross)).sum(axis=0)
    assert model.deviation() == pytest.approx(np.sqrt(variance), abs=1e-3)
    costs[:4] = np.nan
    assert model.costs(costs) == pytest.approx(np.linalg.solve(gram[4:, 4:], costs[4:]) @ cross[4:], abs=1e-3)


def test_the_callers_optuna_logging_is_left_alone(capfd):
    before = optuna.logging.get_verbosity()
    for sampler in SAMPLERS:
        run(CUBE, lambda config: None if config.knobs["a"] > 8 else 1.0, 12, sampler)
    assert (optuna.logging.get_verbosity(), capfd.readouterr().err) == (before, "")
