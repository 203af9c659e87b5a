"""Optuna's samplers, and a user's own, behind the proposer."""

import subprocess
import sys

import optuna
import pytest
from optuna import samplers
from optuna.trial import TrialState

import warptune
from tests.processes import environment
from tests.tuner.search.test_sampler import CUBE, POWERS, best, bowl, exhaust_an_odd_list, grid, run
from warptune.kernels.core.space import Config
from warptune.tuner.search.proposals import Proposer, check_sampler

pytestmark = pytest.mark.filterwarnings("ignore::optuna.exceptions.ExperimentalWarning")

TILED = grid("tiled", block=[16, 32, 64], warps=[1, 2, 4], order=["row", None, 2])
MIXED = [
    *(config for config in TILED if config.knobs["block"] * config.knobs["warps"] <= 64),
    *grid("flat", block=[64, 128, 512], fused=[False, True], share=[0.25, 0.5]),
    Config.of("plain", {}),
]
EVERY_VALUE = {
    "variant": ["tiled", "flat", "plain"],
    "block": [16, 32, 64, 128, 512],
    "warps": [1, 2, 4],
    "order": ["row", None, 2],
    "fused": [False, True],
    "share": [0.25, 0.5],
}


class FirstChoice(samplers.BaseSampler):
    """Always asks for the same point."""

    def infer_relative_search_space(self, study, trial):
        return {}

    def sample_relative(self, study, trial, search_space):
        return {}

    def sample_independent(self, study, trial, name, distribution):
        return distribution.choices[0]


def cma_es():
    pytest.importorskip("cmaes")
    return samplers.CmaEsSampler(seed=0)


MAKERS = {
    "tpe": lambda: samplers.TPESampler(seed=0),
    "random": lambda: samplers.RandomSampler(seed=0),
    "qmc": lambda: samplers.QMCSampler(seed=0),
    "cma-es": cma_es,
    "nsga-ii": lambda: samplers.NSGAIISampler(population_size=6, seed=0),
    "gp": lambda: samplers.GPSampler(seed=0),
    "brute-force": lambda: samplers.BruteForceSampler(seed=0),
    "partial-fixed": lambda: samplers.PartialFixedSampler({"block": 64}, samplers.TPESampler(seed=0)),
    "own": FirstChoice,
}


def named(*names):
    return [pytest.param(MAKERS[n], id=n, marks=[pytest.mark.slow] if n == "gp" else []) for n in names]


def watch(sampler):
    """A list that gains the sampler's study whenever it is told of a result."""
    studies, after_trial = [], sampler.after_trial
    sampler.after_trial = lambda study, *rest: (studies.append(study), after_trial(study, *rest))
    return studies


@pytest.mark.parametrize("in_flight", [1, 4])
@pytest.mark.parametrize(
    "make", [*named(*MAKERS), pytest.param(lambda: samplers.GridSampler(EVERY_VALUE), id="grid")]
)
def test_a_samplers_trials_are_the_configs_that_were_measured_with_their_times(make, in_flight):
    times = {config: None if row % 5 == 1 else 10.0 + row for row, config in enumerate(MIXED)}
    studies = watch(sampler := make())
    proposer, order, pending = Proposer(MIXED, sampler), MIXED[:2], []
    for config in order:
        proposer.tell(config, times[config])
    proposer.seed(MIXED[-1:])
    for _ in MIXED[2:]:
        batch = list(filter(None, [proposer.propose() for _ in range(in_flight - len(pending))]))
        order += batch
        pending += batch
        proposer.tell(config := pending.pop(), times[config])
    assert (len(order), set(order), order[2]) == (len(MIXED), set(MIXED), MIXED[-1])
    assert [(trial.params, trial.value) for trial in studies[0].trials] == [
        ({"variant": config.variant, **config.knobs}, times[config]) for config in order
    ]
    assert all(trial.state.is_finished() for trial in studies[0].trials)


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("make", named(*MAKERS))
def test_any_values_suit_any_sampler(make, seed):
    exhaust_an_odd_list(make(), seed)


@pytest.mark.parametrize("make", named("tpe", "cma-es", "nsga-ii", "gp"))
def test_samplers_learn_from_the_times(make):
    times = list(run(CUBE, bowl, 30 if make is MAKERS["gp"] else 80, make()).values())
    assert sum(time - 100 for time in times[-20:]) / 20 < sum(bowl(config) - 100 for config in CUBE) / 2000


@pytest.mark.parametrize("make", named("cma-es", "gp"))
def test_samplers_that_need_numbers_get_ranges(make):
    studies = watch(sampler := make())
    run(CUBE, bowl, 2, sampler)
    assert studies[0].trials[1].distributions["a"] == optuna.distributions.IntDistribution(1, 512, log=True)


def test_a_failure_is_a_failed_trial():
    studies = watch(sampler := FirstChoice())
    run(CUBE, lambda config: None, 2, sampler)
    assert [trial.state for trial in studies[0].trials] == [TrialState.FAIL] * 2


def test_a_fixed_knob_is_kept_while_any_config_has_it():
    order = list(run(MIXED, lambda config: 1.0, 12, MAKERS["partial-fixed"]()))
    wanted = {config for config in MIXED if config.knobs.get("block") == 64}
    assert set([config for config in order if config.knobs][: len(wanted)]) == wanted


def test_a_grid_comes_first_and_the_rest_of_the_budget_is_still_spent():
    points = {"a": [2, 128], "b": [4], "c": [8, 32]}
    times = run(CUBE, bowl, 9, samplers.GridSampler(points))
    assert (set(list(times)[:4]), len(times), best(times)) == (set(grid(**points)), 9, 100)


@pytest.mark.parametrize("make", named("tpe", "qmc", "cma-es", "nsga-ii", "gp"))
def test_one_sampler_serves_searches_of_different_spaces(make):
    sampler = make()
    assert len(run(CUBE, bowl, 13, sampler)) == 13
    assert len(run(grid(a=[3, 5, 7], b=POWERS, c=[9, 11]), bowl, 16, sampler)) == 16


def test_a_knob_may_be_called_variant():
    studies = watch(sampler := FirstChoice())
    run(grid(variant="v") + [Config.of("w", {"variant": 3})], lambda config: 1.0, 2, sampler)
    assert [trial.params for trial in studies[0].trials] == [
        {"variant_": "v"},
        {"variant_": "w", "variant": 3},
    ]


@pytest.mark.parametrize("sampler", [samplers.TPESampler, None, ["gp"]])
def test_what_is_no_sampler_is_refused(sampler):
    with pytest.raises(warptune.WarptuneError, match="an instance of an Optuna sampler"):
        check_sampler(sampler)


def test_optuna_is_imported_only_by_a_search_that_uses_it():
    script = """
import sys
from warptune.tuner.search.loop import Config, Proposer
for name in ("exhaustive", "random", "gp"):
    Proposer([Config.of("v", {})], name).propose()
    print("optuna" in sys.modules)
"""
    printed = subprocess.check_output([sys.executable, "-c", script], env=environment(), text=True)
    assert printed.split() == ["False", "False", "True"]
