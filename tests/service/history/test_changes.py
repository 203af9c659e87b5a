"""Change points and drifts, on numbers alone."""

import csv
import json
import os
from pathlib import Path

import numpy as np
import pytest

from benchmarks.drifts import MACHINES, first_drift
from warptune.service.history.changes import change_points

GPU = MACHINES["GPU, 0.3%"]


@pytest.mark.parametrize(
    ("times", "expected"),
    [
        ([], []),
        ([1, 2, 4], []),
        ([7] * 5000, []),
        ([1] * 5 + [2] * 5, [5]),
        ([9] + [1] * 10 + [9] + [1] * 10 + [9], []),
        ([1] * 20 + [3] * 4 + [1] * 20, []),
        ([2] * 10 + [1] + [2] * 3 + [1.5] * 10, [14]),
    ],
)
def test_steps_start_levels_and_outliers_do_not(times, expected):
    assert change_points(times) == expected


@pytest.mark.parametrize("unit", [1e-6, 1, 1e9])
def test_small_steps_are_found_in_noise_whatever_the_unit(unit):
    noise = np.random.default_rng(0).lognormal(0, 0.003, 300)
    assert change_points(unit * noise * np.repeat([1, 1.02, 0.99], 100)) == [100, 200]


@pytest.mark.skipif(
    "BENCHMARK_SERIES" not in os.environ, reason="set BENCHMARK_SERIES to a folder of histories"
)
def test_the_labelled_steps_of_published_histories():
    folder = Path(os.environ["BENCHMARK_SERIES"])
    for name, labels in json.loads((folder / "labels.json").read_text()).items():
        rows = csv.DictReader((folder / name).read_text().splitlines())
        found = set(change_points([float(row["value"]) for row in rows]))
        assert all(found & {at - 1, at, at + 1} for at in labels["change_indices"]), name
        assert bool(found) == bool(labels["change_indices"]), name
        if (outlier := labels.get("single_outlier_index")) is not None:
            assert not found & {outlier, outlier + 1}


@pytest.mark.parametrize("name", MACHINES)
def test_a_flat_history_raises_no_alarm_and_a_slowed_one_does(name):
    machine = MACHINES[name]
    code = np.repeat([0, 2 * np.log1p(machine.slowdown)], [250, 50])
    assert first_drift(machine.readings(code, np.random.default_rng(1))) > 250


@pytest.mark.parametrize("slope", [0.0005, 0.003, 0.01])
@pytest.mark.parametrize("flat", [0, 30])
def test_a_climb_is_found_while_it_goes_on(slope, flat):
    code = np.concatenate([np.zeros(flat), slope * np.arange(100)])
    runs = first_drift(GPU.readings(code, np.random.default_rng(2)))
    assert 0.02 < code[runs - 1] < 0.03 + 10 * slope
