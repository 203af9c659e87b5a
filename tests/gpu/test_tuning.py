from functools import partial
from statistics import median

import pytest
import torch

import warptune
from tests.gpu import planted  # noqa: F401 (registers its kernels)
from warptune.tuner.measure.engine import race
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


@pytest.mark.parametrize("n", [2**10, 2**23, 2**26])
def test_a_launch_reads_the_same_in_a_shared_process(n):
    x = torch.rand(n, device="cuda")
    run = partial(torch.mul, x, 2, out=2 * x)
    timers = {shared: CudaTimer("cuda:0", shared=shared).wrap(run) for shared in (False, True)}
    own, shared = map(median, race(lambda shared: timers[shared](), list(timers), 100).values())
    assert shared == pytest.approx(own, rel=0.02, abs=0.5)


def test_a_range_serves_a_size_that_it_never_measured():
    tuned = warptune.tune("scan", {"shape": "512x100..3000", "dim": 1}, trials=12, configs=2)
    assert (len(tuned.configs) <= 2, len(tuned.held_back) >= 8) == (True, True)
    held = tuned.held_back[0]
    assert warptune.best("scan", held.problem).config == held.served.config
    x = torch.rand(held.problem["shape"], device="cuda")
    torch.testing.assert_close(warptune.scan(x, dim=1), x.double().cumsum(1).float(), rtol=1e-4, atol=1e-4)


def test_a_range_keeps_apart_the_sizes_that_a_constraint_divides():
    tuned = warptune.tune("gpu_groups", {"n": range(2**22, 2**23)}, trials=12)
    assert not tuned.failures
    for n, group in {5_000_004: 4, 5_000_005: 1, 5_000_006: 1, 7_000_000: 4}.items():
        answer = warptune.best("gpu_groups", {"n": n})
        assert (answer.chosen_by, answer.config["group"]) == ("range", group)
        x = torch.rand(n, device="cuda")
        assert torch.equal(warptune.launch("gpu_groups", x), 2 * x)
