"""Replays of made-up spaces, and of three that were recorded on an H100."""

import random
from dataclasses import replace
from pathlib import Path

import pytest

import warptune
from benchmarks.simulated_spaces import streaming
from warptune.service.exchange.reading import read_recording
from warptune.tuner.records import Trial
from warptune.tuner.search.listed import ListedSpace
from warptune.tuner.search.loop import Budget, Search
from warptune.tuner.search.replay import _Player, replay

SPACE = streaming(0)


def searched(recorded, trials):
    player, seen = _Player({trial.config: trial for trial in recorded}, 1), []
    space = ListedSpace(trial.config for trial in recorded)
    Search(space, player, player, lambda trial, *_: seen.append(trial), Budget(trials)).run()
    return [trial.config for trial in seen if trial.stage == "search"]


def test_neither_unmeasured_outcomes_nor_the_order_of_the_file_change_a_search():
    chosen = searched(SPACE, 25)
    draw = random.Random(0)
    outcomes = [{"samples_us": (0.001,), "status": "ok"}, {"samples_us": (), "status": "compile_error"}]
    altered = [
        trial if trial.config in chosen else replace(trial, **draw.choice(outcomes)) for trial in SPACE
    ]
    draw.shuffle(altered)
    assert searched(altered, 25) == chosen


def test_the_ratio_is_the_best_measured_time_over_the_optimum():
    times = {trial.config: trial.time_us for trial in SPACE if trial.time_us}
    found = replay(SPACE, 6, 2)
    assert found.ratios[0] == min(filter(None, map(times.get, searched(SPACE, 6)))) / min(times.values())
    assert found.ratio_to_optimum == pytest.approx((found.ratios[0] * found.ratios[1]) ** 0.5)


def test_a_budget_beyond_the_space_finds_the_optimum():
    found = replay(SPACE, 10**9, 1, "random")
    assert (found.trials, found.ratio_to_optimum) == (len(SPACE), 1)


def test_our_sampler_beats_random_search_one_at_a_time_and_in_batches():
    def loss(*options):
        return sum(replay(streaming(seed), 30, 3, *options).ratio_to_optimum - 1 for seed in range(6))

    assert max(loss("gp", 1), loss("gp", 7)) < loss("random") / 2


@pytest.mark.parametrize("name", ["scan-rows", "sum-flat", "sum-odd-rows"])
def test_thirty_trials_come_within_three_percent_on_our_own_kernels_and_beat_chance(name):
    file = Path(__file__).parents[2] / f"data/spaces/{name}_h100.json.gz"
    recorded = [entry.trial() for entry in read_recording(file).entries]
    ours, chance = (replay(recorded, 30, 10, sampler).ratio_to_optimum for sampler in ("gp", "random"))
    assert ours < min(1.03, chance)


def test_a_seed_that_finds_nothing_counts_the_slowest_time():
    (middle, *_) = searched(SPACE, 1)
    recorded = [Trial(middle, "crashed") if trial.config == middle else trial for trial in SPACE]
    times = [trial.time_us for trial in recorded if trial.time_us]
    assert replay(recorded, 1, 1).ratios == [max(times) / min(times)]


def test_a_space_of_failures_is_refused():
    with pytest.raises(warptune.WarptuneError, match="None of the 3 recorded configs has a time"):
        replay([Trial(trial.config, "crashed") for trial in SPACE[:3]], 5, 1)
