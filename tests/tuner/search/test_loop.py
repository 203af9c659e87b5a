"""The search loop against a simulated device, whose faults, noise and drift are known."""

import math
import random
from concurrent.futures import Future

import pytest

import warptune
from tests.planted import Double, declare
from warptune.kernels.core.space import Config, Space
from warptune.tuner.measure import statistics
from warptune.tuner.measure.engine import Compiler, Runner
from warptune.tuner.records import Failure, Launch, Trial
from warptune.tuner.search import defaults
from warptune.tuner.search.loop import Budget, Earlier, Search
from warptune.tuner.search.proposals import SAMPLERS


def unused(problem, x, out, **knobs):
    raise AssertionError("a simulated device runs nothing")


def below_the_diagonal(problem, knobs):
    return knobs["b"] <= knobs["a"]


def never(problem, knobs):
    return False


ROW = warptune.register(
    declare("simulated_row"), warptune.Variant(name="v", launch=unused, knobs={"a": range(10)})
)
STARTED = warptune.register(
    declare("simulated_start"),
    warptune.Variant(name="v", launch=unused, knobs={"a": range(10)}, start=lambda problem: {"a": 3}),
)
GRID = warptune.register(
    declare("simulated_grid"),
    *[
        warptune.Variant(
            name=name, launch=unused, knobs={"a": range(20), "b": range(20)}, constraints=[below_the_diagonal]
        )
        for name in ("slow", "fast")
    ],
    warptune.Variant(name="illegal", launch=unused, knobs={"a": range(3)}, constraints=[never]),
)


class Simulator(Compiler, Runner):
    width = 4

    def __init__(self, cost, fault=lambda config, seed: None, noise=0.0, drift=0.0, seed=0):
        self.cost, self.fault, self.noise, self.drift = cost, fault, noise, drift
        self.random, self.clock, self.recorded = random.Random(seed), 0, []

    def submit(self, space, config):
        future = Future()
        future.set_result(Trial(config))
        return future

    def prepare(self, space, seed):
        self.seed = seed

    def check(self, built):
        if status := self.fault(built.config, self.seed):
            raise Failure(status, "planted")

    def sample(self, config, count):
        self.clock += 1
        level = 1 + self.drift * min(self.clock / 45, 1)  # all within the first pass, where it misleads most
        return [self.cost(config) * level * self.random.gauss(1, self.noise) for _ in range(count)]

    def search(self, kernel, budget=None, history=None, seed=0, sampler="gp"):
        space = Space(kernel, Double(8), "cuda")

        def record(trial, done, planned):
            self.recorded.append(trial)

        budget, history = budget or Budget(100), history or Earlier()
        return Search(space, self, self, record, budget, history, seed, sampler).run()

    @property
    def searched(self):
        return [trial.config for trial in self.recorded if trial.stage == "search"]


def bowl(config):
    return (
        100 + 50 * (config.variant == "slow") + (config.knobs["a"] - 16) ** 2 + (config.knobs["b"] - 3) ** 2
    )


def test_a_small_space_is_measured_whole():
    device = Simulator(lambda config: 100 - config.knobs["a"])
    verdict = device.search(ROW)
    assert sorted(config.knobs["a"] for config in device.searched) == list(range(10))
    assert (verdict.winner.config.knobs, verdict.default.config.knobs) == ({"a": 9}, {"a": 4})


@pytest.mark.parametrize("seed", range(3))
def test_a_large_space_gets_distinct_legal_configs_and_a_good_winner(seed):
    device = Simulator(bowl)
    verdict = device.search(GRID, Budget(60), seed=seed)
    assert len(device.searched) == len(set(device.searched)) == 60
    assert all(config.knobs["b"] <= config.knobs["a"] for config in device.searched)
    assert verdict.space_size == 420
    assert verdict.winner.time_us <= 105
    assert set(verdict.by_variant) == {"slow", "fast"}


@pytest.mark.parametrize("sampler", SAMPLERS)
def test_every_sampler_spends_the_budget_on_new_legal_configs_and_resumes(sampler):
    first, second = (Simulator(bowl, lambda config, seed: config.knobs["a"] == 8 and "crashed") for _ in "12")
    first.search(GRID, Budget(15), sampler=sampler)
    verdict = second.search(GRID, Budget(40), Earlier(first.recorded), sampler=sampler)
    searched = first.searched + second.searched
    assert len(searched) == len(set(searched)) == 40
    assert all(Space(GRID, Double(8), "cuda").allows(config) for config in searched)
    assert verdict.winner.time_us == min(bowl(config) for config in searched if config.knobs["a"] != 8)


@pytest.mark.parametrize(("sampler", "in_flight"), [("gp", 8), ("tpe", 8), ("random", 16)])
def test_the_compile_pool_is_kept_full(sampler, in_flight):
    class Pool(Simulator):
        width = 8

        def submit(self, space, config):
            submitted.add(config)
            return super().submit(space, config)

        def check(self, built):
            waiting.append(len(submitted - set(self.searched)))

    submitted, waiting = set(), []
    Pool(bowl).search(GRID, Budget(40), sampler=sampler)
    assert min(waiting[: 40 - in_flight]) >= in_flight
    assert len(submitted) <= 40 + Pool.width


def test_a_small_budget_covers_each_variant_before_a_second_hint():
    hints = [Config.of("slow", {"a": a, "b": 0}) for a in (30, 1, 2, 3)]
    device = Simulator(bowl)
    device.search(GRID, Budget(3), Earlier(hints=hints))
    assert [config.variant for config in device.searched] == ["slow", "fast", "slow"]
    assert device.searched[2] == hints[1]


def test_a_related_run_steers_the_search_but_none_of_its_times_is_kept():
    elsewhere = Simulator(lambda config: bowl(config) / 50)
    elsewhere.search(GRID, Budget(40))
    for seed in range(3):
        verdict = Simulator(bowl).search(GRID, Budget(6), Earlier(related=[elsewhere.recorded]), seed)
        assert 100 <= verdict.winner.time_us <= 102
        assert (verdict.resumed, len(verdict.trials)) == (0, 6)


def test_a_spent_time_budget_still_gives_a_winner():
    device = Simulator(bowl)
    assert device.search(GRID, Budget(math.inf, 1e-9)).winner is not None
    assert len(device.searched) == 1


def test_stored_trials_count_toward_the_budget_and_failures_are_not_retried():
    first = Simulator(bowl, lambda config, seed: "timed_out" if config.knobs["a"] % 2 else None)
    first.search(GRID, Budget(12))
    second = Simulator(bowl)
    verdict = second.search(GRID, Budget(20), Earlier(first.recorded))
    assert (verdict.resumed, len(second.searched)) == (12, 8)
    assert not set(first.searched) & set(second.searched)
    assert not {t.config for t in first.recorded if t.status != "ok"} & {t.config for t in second.recorded}


def test_a_finalist_that_fails_on_new_inputs_cannot_win():
    device = Simulator(
        lambda config: 100 - config.knobs["a"], lambda c, seed: "wrong" if seed and c.knobs["a"] > 3 else None
    )
    assert device.search(ROW).winner.config.knobs == {"a": 3}


def test_when_all_fail_there_is_no_winner():
    verdict = Simulator(bowl, lambda config, seed: "crashed").search(ROW)
    assert (verdict.winner, verdict.by_variant, len(verdict.trials)) == (None, {}, 10)


@pytest.mark.parametrize("best", range(10))
@pytest.mark.parametrize("drift", [0.2, -0.2])
def test_a_config_five_percent_better_wins_from_any_position_under_drift(best, drift):
    device = Simulator(lambda config: 95 if config.knobs["a"] == best else 100, noise=0.002, drift=drift)
    assert device.search(ROW).winner.config.knobs == {"a": best}


def test_among_equal_configs_the_winner_stays_through_five_retunes():
    holder = Simulator(lambda config: 100, noise=0.02).search(ROW).winner.config
    for seed in range(1, 6):
        device = Simulator(lambda config: 100, noise=0.02, seed=seed)
        assert device.search(ROW, history=Earlier(holders=[holder]), seed=seed).winner.config == holder


def test_a_clearly_better_challenger_takes_the_seat():
    device = Simulator(lambda config: 97 if config.knobs["a"] == 7 else 100, noise=0.005)
    assert device.search(ROW, history=Earlier(holders=[Config.of("v", {"a": 0})])).winner.config.knobs == {
        "a": 7
    }


def test_timing_stops_when_stable_and_early_on_a_clear_loser():
    assert statistics.timed_enough([200, 201, 199], best_us=100)
    assert not statistics.timed_enough([100, 101, 99], best_us=100)
    assert statistics.timed_enough([100, 100.1, 99.9] * 3, best_us=100)
    assert not statistics.timed_enough([100, 110, 90] * 3, best_us=100)


def test_the_default_is_the_build_that_spills_nothing_and_fills_the_sm():
    def build(config):
        a = config.knobs["a"]
        launch = Launch("k", (1,), 128, 0, 64, 8 * (a == 7), 4, a / 10, "registers")
        return Trial(config, "out_of_resources" if a == 6 else "ok", launches=(launch,))

    assert defaults.default(Space(ROW, Double(8), "cuda"), build).config.knobs == {"a": 5}


@pytest.mark.parametrize(("spilt", "expected"), [(0, 3), (8, 3), (32, 3), (40, 4)])
@pytest.mark.parametrize("blocks", [1, 4])
def test_a_start_is_left_only_for_a_large_spill(spilt, blocks, expected):
    def build(config):
        use = {3: (spilt, blocks), 2: (8, 4)}.get(config.knobs["a"], (0, 4))
        return Trial(config, launches=(Launch("k", (1,), 128, 0, 64, *use, 0.5, "registers"),))

    assert defaults.default(Space(STARTED, Double(8), "cuda"), build).config.knobs == {"a": expected}


def test_a_start_need_not_cope_with_a_problem_that_its_variant_refuses():
    def variant(name, **more):
        return warptune.Variant(name=name, launch=unused, knobs={"a": range(3)}, **more)

    def broken(problem):
        raise TypeError("planted")

    refusing = variant("refusing", constraints=[never], start=broken)
    kernel = warptune.register(
        declare("simulated_refusal"), refusing, variant("v"), variant("slip", start=broken)
    )
    assert next(Space(kernel, Double(8), "cuda").ranked("refusing"), None) is None
    with pytest.raises(ValueError, match="raised TypeError: planted"):
        Space(kernel, Double(8), "cuda").order()


def test_an_empty_space_names_the_constraint_that_emptied_it():
    with pytest.raises(ValueError, match="in illegal, never rejected 3"):
        Space(GRID, Double(8), "cuda", "illegal").order()
