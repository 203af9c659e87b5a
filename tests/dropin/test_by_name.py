"""With `inputs=`, an autotuned function is a registered kernel too."""

import runpy
import subprocess
import sys
from functools import partial

import pytest
import torch

import warptune
from examples import drop_in
from tests.conftest import HAS_GPU
from tests.dropin import named
from tests.dropin.subjects import run
from tests.dropin.subjects import tuned as autotuned
from tests.dropin.test_storing import stored
from tests.processes import ROOT
from tests.service import exchanging
from warptune.dropin import selection
from warptune.kernels.core import registry
from warptune.kernels.core.space import Space
from warptune.tuner.measure.verification import Fixture


def test_workers_tune_it_and_a_call_launches_their_winner(card):
    tuned = warptune.tune(
        "named_double", {"n": 200, "dtype": "fp16"}, device=None if HAS_GPU else "fake-card"
    )
    assert tuned.problem == {"n": 200, "dtype": "float16", "signature": "float16,float16"}
    assert (tuned.legal_configs, tuned.match) == (4, "exact")
    assert [(failure.config["FAULT"], failure.status) for failure in tuned.failures] == [(1, "wrong")]
    assert (run(named.kernel, 200, torch.float16), named.kernel.origin) == (tuned.config["BLOCK"], "stored")


def test_it_can_be_declared_again_by_its_own_module_alone():
    named.declare("twice")
    first = registry.get("twice")
    named.declare("twice")
    assert registry.get("twice") is not first
    with pytest.raises(ValueError, match="already registered"):
        warptune.autotune(named.kernel.configs, ["n"], name="twice", inputs=named.inputs)(named.twofold)


@pytest.mark.parametrize(
    ("attempt", "complaint"),
    [
        (lambda: warptune.best("named_double", {}), "named_double needs the parameter n"),
        (lambda: warptune.best("named_double", {"m": 1}), "it takes n, dtype, signature"),
        (lambda: warptune.launch("named_double", torch.ones(1)), r"with kernel\[grid\]"),
    ],
)
def test_a_mistake_is_named(attempt, complaint):
    with pytest.raises(ValueError, match=complaint):
        attempt()


def test_a_given_reference_judges_the_workers_configs(gpu_device):
    kernel = registry.get(drop_in.softmax.warptune.identity.name)
    space = Space(kernel, kernel.parse({"rows": 3, "cols": 300}), "cuda")
    fixture, config = Fixture(kernel, space.problem, gpu_device, 0), next(space.ranked("triton"))
    assert fixture.fault(fixture.bind(space.variants["triton"].launch, config.knobs)) is None
    assert fixture.fault(lambda: None).startswith("900 of 900 elements differ")


def test_a_flag_in_the_key_is_a_field_that_can_be_typed():
    def inputs(n, device, FAULT=False):
        grid, arguments = named.inputs(n, device)
        arguments["x_ptr"][0].item()  # needs real data
        return grid, arguments | {"FAULT": FAULT}

    warptune.autotune(named.blocks(32, 64), ["n", "FAULT"], name="flagged", inputs=inputs)(named.twofold)
    kernel = registry.get("flagged")
    assert [kernel.parse({"n": 8} | typed).FAULT for typed in ({}, {"FAULT": "true"})] == [False, True]


def test_the_example_runs():
    printed = subprocess.check_output([sys.executable, "-m", "examples.drop_in"], cwd=ROOT, text=True)
    assert printed.startswith("tuned, checked against the reference: BLOCK")


@pytest.mark.slow
def test_a_range_serves_calls_and_the_exported_module_without_timing(card, tmp_path):
    tuned = warptune.tune(
        "named_sound", {"n": "100..140"}, device=None if HAS_GPU else "fake-card", configs=1
    )
    (config,) = (item.config for item in tuned.configs)
    n = min(set(range(101, 140)) - {x.problem["n"] for x in stored("named_sound")})
    assert (run(named.sound, n), named.sound.origin) == (config["BLOCK"], "nearest")
    assert [x.stage for x in stored("named_sound") if x.problem["n"] == n] == ["check"]
    exchanging.run("export", file := tmp_path / "winners.py", "--format=python")
    scope = runpy.run_path(str(file))["lookup"].__globals__
    scope["gpu_model"] = lambda: selection.measuring_device().device.name
    alone = autotuned(named.sound.configs, autotune=partial(scope["autotune"], name="named_sound"))
    assert (run(alone, n), alone.fn.timed) == (config["BLOCK"], [])


def test_configs_keyed_by_size_gain_what_they_leave_to_triton(card, tmp_path):
    file = exchanging.saved(
        tmp_path / "sizes.json", {"64": {"BLOCK": 64}, "512": {"BLOCK": 256, "num_warps": 4}}
    )
    exchanging.run("import", file, "--kernel=named_sound", "--device", selection.measuring_device().device.id)
    answer = warptune.best("named_sound", {"n": 500}, device=selection.measuring_device().device.id)
    assert (answer.match, answer.config["BLOCK"], answer.config["num_stages"]) == ("nearest", 256, 3)
