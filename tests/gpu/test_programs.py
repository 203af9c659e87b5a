import shutil

import pytest

import warptune
from tests.processes import ROOT
from warptune.kernels.core import registry

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not shutil.which("nvcc"), reason="needs nvcc")]


def test_the_cuda_example_is_built_checked_and_timed():
    registry.load_file(ROOT / "examples/programs/transpose/transpose.toml")
    tuned = warptune.tune("transpose", {"n": 1000}, trials=2)
    assert (tuned.match, tuned.verified, tuned.failures) == ("exact", True, [])
    assert tuned.measured.fingerprint.timing == "program-reported"
