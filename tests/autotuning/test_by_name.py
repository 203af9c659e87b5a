"""With `inputs=`, an autotuned function is a registered kernel too."""

import subprocess
import sys

import pytest
import torch

import warptune
from tests.autotuning import named
from tests.autotuning.subjects import run
from tests.conftest import HAS_GPU
from tests.processes import ROOT
from warptune.kernels import registry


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


def test_the_example_runs():
    printed = subprocess.check_output([sys.executable, "-m", "examples.drop_in"], cwd=ROOT, text=True)
    assert printed.startswith("tuned, checked against the reference: BLOCK")
