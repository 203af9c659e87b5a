"""A tunable function as a kernel for workers."""

import numpy as np
import pytest
import torch

import warptune
from tests.tunables import named
from warptune.kernels.core import registry
from warptune.kernels.core.errors import InputError
from warptune.kernels.core.space import Config, Space
from warptune.tuner.measure.local import LocalRunner
from warptune.tuner.records import Failure, Trial


@pytest.mark.slow
def test_a_tune_survives_a_crash_and_its_winner_serves_calls():
    tuned = warptune.tune("shifted", {"x": "8x8", "n": 3}, device="cpu")
    assert tuned.config == {"way": "quick"}
    assert {x.config["way"]: x.status for x in tuned.failures} == {"exits": "crashed", "wrong": "wrong"}
    assert named.shifted(torch.ones(8, 8), 3).unique().tolist() == [4]
    assert (named.shifted.origin, named.shifted.config) == ("stored", {"way": "quick"})


def test_inputs_constraints_and_the_vote_serve_a_worker_as_they_do_a_call():
    kernel, runner = registry.get("gathered"), LocalRunner("cpu")
    space = Space(kernel, kernel.parse({"x": 20}), "cpu")
    assert [config.knobs["block"] for config in space.ranked("cpu")] == [2, 4, 16]
    runner.prepare(space, 0)
    runner.check(Trial(Config.of("cpu", {"block": 4})))
    with pytest.raises(Failure, match="4 elements of the result unwritten"):
        runner.check(Trial(Config.of("cpu", {"block": 16})))
    named.gathered(np.ones(32), np.arange(32))
    assert warptune.best("gathered", {"x": 32}, device="cpu").match == "exact"


def test_a_missing_field_is_named():
    with pytest.raises(InputError, match="shifted needs the parameter n"):
        registry.get("shifted").parse({"x": 4})


@pytest.mark.slow
def test_a_range_serves_calls_at_sizes_that_were_not_measured():
    tuned = warptune.tune("shifted", {"x": "100..140x8", "n": 3}, device="cpu", trials=12)
    assert [item.config for item in tuned.configs] == [{"way": "quick"}]
    rows = min(set(range(101, 140)) - {winner.problem["x"][0] for winner in tuned.winners})
    assert named.shifted(torch.ones(rows, 8), 3).unique().tolist() == [4]
    assert (named.shifted.origin, named.shifted.config) == ("nearest", {"way": "quick"})
