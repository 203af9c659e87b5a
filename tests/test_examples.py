"""Each example checks its own answer, and exits with an error if it is off."""

import subprocess
import sys

import pytest

from tests.processes import ROOT, environment

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("words", "ending"),
    [
        ("examples.poisson 24 30", "The solutions differ by"),
        ("examples.shallow_water 64 100 {folder}/surface.png", "The volume drifted by"),
        ("examples.stochastic_diffusion", "standard errors"),
        ("examples.gated_model warptune", "the loss fell"),
        ("examples.tridiagonal", "the largest residual"),
    ],
)
def test_example_checks_out(words, ending, tmp_path):
    command = [sys.executable, "-m", *words.format(folder=tmp_path).split()]
    run = subprocess.run(command, env=environment(), capture_output=True, text=True, cwd=ROOT)
    assert run.returncode == 0, run.stderr
    assert ending in run.stdout.splitlines()[-1]
