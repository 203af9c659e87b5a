"""The rules of judgement, on simulated rounds."""

import json
import math
from collections import Counter

import numpy as np
import pytest

from tests.processes import ROOT
from warptune.service.history import verdicts
from warptune.tuner.measure import significance
from warptune.tuner.measure.significance import LOOKS, Timed, judge


def looks(estimate_of, threshold, cases, machine=0.0):
    for count in LOOKS:
        if (finding := judge(estimate_of(count), threshold, cases, machine)) != "inconclusive":
            break
    return finding


def paired(random, change, noise, backend="cuda", cases=10, bias=0.0):
    drift = np.exp(np.cumsum(random.normal(0, 0.05, LOOKS[-1])))
    base, head = 100 * drift * np.exp(noise * random.standard_t(3, (2, LOOKS[-1])))
    head *= (1 + change) * np.exp(random.normal(0, bias))
    return looks(lambda n: significance.paired(head[:n], base[:n], backend), 0.02, cases)


def findings(count, trial):
    random = np.random.default_rng(0)
    return Counter(trial(random) for _ in range(count))


@pytest.mark.parametrize(
    ("change", "expected"), [(0, "pass"), (0.008, "pass"), (0.035, "regression"), (-0.1, "faster")]
)
def test_a_quiet_gpu_is_judged_through_a_drifting_clock(change, expected):
    found = findings(200, lambda random: paired(random, change, 0.002, bias=0.001))
    assert found[expected] >= 196


def test_a_certain_change_under_the_threshold_is_no_regression():
    assert findings(200, lambda random: paired(random, 0.015, 0.0005))["regression"] == 0


def test_noise_is_inconclusive_and_not_an_alarm():
    found = findings(500, lambda random: paired(random, 0, 0.1, "cpu", bias=0.015))
    assert found["regression"] <= 1
    assert found["inconclusive"] > 350


def test_a_larger_suite_needs_more_evidence():
    estimate = significance.Estimate(0.05, 0.015, 19)
    assert [judge(estimate, 0.02, cases) for cases in (1, 100)] == ["regression", "inconclusive"]


def test_the_spread_between_runs_counts_as_noise():
    rounds, history = [104.0, 104.1, 103.9, 104.0, 104.05], [100.0] * 20

    def finding(spread):
        return judge(significance.against_history(Timed.of(rounds), history, spread, 19, "cuda"), 0.02, 10)

    assert [finding(0.002), finding(0.03)] == ["regression", "inconclusive"]


def test_one_baseline_run_is_not_taken_to_be_exact():
    def finding(time, backend):
        return judge(significance.against_history(Timed.of([time] * 5), [100.0], 0, 0, backend), 0.02, 1)

    assert [finding(100, "cuda"), finding(105, "cuda")] == ["pass", "regression"]
    assert [finding(110, "cpu"), finding(150, "cpu")] == ["inconclusive", "regression"]


def test_a_slower_machine_is_not_slower_code():
    estimate = significance.Estimate(0.3, 0.01, 19)
    assert [judge(estimate, 0.02, 1, machine) for machine in (0.1, 0.29)] == ["regression", "inconclusive"]


def test_the_interval_covers_the_true_change_nine_times_in_ten():
    def covers(random):
        base, head = 100 * np.exp(random.normal(0, 0.03, (2, 5)))
        _, low, high = significance.paired(1.1 * head, base, "cuda").fractions()
        return low < 0.1 < high

    assert 860 < findings(1000, covers)[True] < 940


@pytest.mark.parametrize("gain", [0.13, 0.16])
def test_a_gain_that_a_busy_machine_could_explain_is_inconclusive(gain):
    for error in (0.015, 0.05):
        estimate = significance.Estimate(math.log1p(-gain), error, 19)
        assert judge(estimate, 0.05, 1, machine=0.2) == "inconclusive"
    assert judge(significance.Estimate(math.log1p(-gain), 0.015, 19), 0.05, 1, machine=0.01) == "faster"


def test_half_a_percent_past_a_threshold_of_one_is_caught_twice_through_rounds_that_scatter_by_as_much():
    def twice(random, change):
        def once():
            ratios = (1 + change) * np.exp(random.normal(0, 0.001) + random.normal(0, 0.009, LOOKS[-1]))
            return looks(lambda n: significance.paired(250 * ratios[:n], [250] * n, "cuda"), 0.01, 10)

        return once() == once() == "regression"

    assert findings(400, lambda random: twice(random, 0.015))[True] >= 380
    assert findings(400, lambda random: twice(random, 0))[True] == 0


def test_the_recorded_h100_history_passes_and_says_where_the_timer_is_too_coarse():
    recorded = json.loads((ROOT / "benchmarks/results/check_trust.json").read_text())["unchanged_history"]
    times, passed = np.array([run["times_us"] for run in recorded["runs"]]), 0
    for at in range(1, len(times)):
        spreads = np.log(times[:at]).std(axis=0, ddof=at > 1)
        own = map(Timed, times[at], recorded["runs"][at]["scatters"], recorded["runs"][at]["rounds"])
        estimates = [
            significance.against_history(timed, history, spread, at - 1, "cuda")
            for timed, history, spread in zip(own, times[:at].T, spreads, strict=True)
        ]
        passed += all(judge(estimate, 0.02, len(estimates)) == "pass" for estimate in estimates)
        assert [bool(verdicts.timer_notes(x, 0.02)) for x in estimates] == list(times[at] < 20)
    assert passed >= len(times[1:]) - 2
