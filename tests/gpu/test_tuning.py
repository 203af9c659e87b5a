import pytest
import torch

import warptune
from tests.gpu import planted  # noqa: F401 (registers gpu_minefield)
from warptune.tuner.measure.timers import CudaTimer

pytestmark = pytest.mark.gpu


def test_wrong_crashing_and_hanging_variants_are_survived():
    tuned = warptune.tune("gpu_minefield", {"n": 2**22}, timeout=5)
    assert {failure.variant: failure.status for failure in tuned.failures} == {
        "wrong": "wrong",
        "crashes": "crashed",
        "hangs": "timed_out",
        "too_large": "out_of_resources",
        "uncompilable": "compile_error",
    }
    assert (tuned.variant, tuned.match, tuned.trials) == ("honest", "exact", 9)
    assert tuned.measured.clocks_mhz["sm"] > 0
    x = torch.rand(2**22, device="cuda")
    assert torch.equal(warptune.launch("gpu_minefield", x), 2 * x)


def test_the_host_takes_no_part_in_a_timed_run():
    """The launch function runs once, to be captured, so a delay in it cannot reach a sample."""
    x, calls = torch.zeros(1, device="cuda"), []
    timed = CudaTimer("cuda:0").wrap(lambda: calls.append(x.add_(1)))
    assert all(timed() > 0 for _ in range(5))
    assert (len(calls), x.item()) == (1, 6)
