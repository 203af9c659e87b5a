"""fla-core and Liger, unedited."""

import json
import subprocess
import sys

import pytest
import torch

from benchmarks import libraries, library_steps
from tests.processes import ROOT


@pytest.mark.slow
def test_their_operations_are_tuned_checked_and_right():
    def ran(tuner):
        command = [
            sys.executable,
            "-m",
            "tests.dropin.libraries",
            tuner,
            "chunk_gla",
            "chunk_gated_delta_rule",
        ]
        done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout), done.stderr

    (ours, summary), (theirs, _) = ran("warptune"), ran("one")
    for name, expected in theirs.items():
        torch.testing.assert_close(ours[name], expected, rtol=0.02, atol=0.02)
    keys, tuned, *others = map(int, summary.splitlines()[-1].split()[1:-1])
    assert (tuned, others) == (keys, [0, 0, 0, 0]), summary
    assert keys > 15


def test_the_benchmark_tells_wrong_results_and_slow_steps():
    def part(x, first_s, warm_ms):
        return {"first_s": first_s, "warm_ms": warm_ms, "projections": [library_steps.projected(x)]}

    x = torch.randn(1000)
    parts = {
        "triton": part(x, 100, 1),
        "warptune": part(x.half(), 25, 1.02),
        "shipped": part(x.flip(0), 5, 1),
    }
    libraries.compare(parts)
    assert [parts[tuner]["meets_target"] for tuner in ("warptune", "shipped")] == [True, False]
    assert parts["warptune"]["times_sooner"] == 4
    parts = {"triton": {"failed": "not done"}, "one": part(x, 1, 1), "warptune": part(x, 9, 2)}
    libraries.compare(parts)
    assert (parts["warptune"]["against"], parts["warptune"]["results_match"]) == ("one", True)
