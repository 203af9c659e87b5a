"""Several tunes at once, as the shipped results and the untuned figure are measured."""

import json
import subprocess
import sys

import pytest

from tests.processes import ROOT


@pytest.mark.slow
def test_two_processes_take_turns_and_each_problem_is_raced_once(tmp_path):
    file = tmp_path / "transfer.json"
    words = ["--device=cpu", "--at-once=2", f"--output={file}", "dot-*"]
    subprocess.run([sys.executable, "-m", "benchmarks.transfer", *words], cwd=ROOT, check=True, timeout=600)
    report = json.loads(file.read_text())
    assert sorted(case["id"][:5] for case in report["cases"]) == ["dot-1", "dot-2"]
    assert report["worst"] == pytest.approx(
        max(x["served_us"] / x["tuned_us"] for x in report["cases"]), 1e-3
    )
