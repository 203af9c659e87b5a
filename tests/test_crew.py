"""Several tunes at once, as the shipped results and the untuned figure are measured."""

import json
import subprocess
import sys

import pytest

from tests.processes import ROOT


@pytest.mark.slow
def test_two_processes_take_turns_and_each_problem_is_raced_once(tmp_path):
    file = tmp_path / "transfer.json"

    def run(*more, cases="dot-*"):
        words = ["--device=cpu", f"--output={file}", *more, cases]
        subprocess.run(
            [sys.executable, "-m", "benchmarks.transfer", *words], cwd=ROOT, check=True, timeout=600
        )
        return json.loads(file.read_text())

    report = run("--at-once=2")
    assert [case["id"][:5] for case in report["cases"]] == ["dot-1", "dot-2"]
    worst = max(1, *(case["served_us"] / case["tuned_us"] for case in report["cases"]))
    assert report["worst"] == pytest.approx(worst, 1e-3)

    report["cases"][0]["tuned"][1]["lanes"] = other = (
        8 if report["cases"][0]["tuned"][1]["lanes"] != 8 else 16
    )
    file.write_text(json.dumps(report))
    part = run("--kept-tunes", "--commit=later", cases="dot-2-*")
    assert [[case["id"][:5] for case in part[key]] for key in ("cases", "not_raced")] == [
        ["dot-2"],
        ["dot-1"],
    ]
    whole = run("--kept-tunes", "--commit=later", cases="dot-1-*")
    assert (whole["cases"][0]["tuned"][1]["lanes"], len(whole["cases"]), "not_raced" in whole) == (
        other,
        2,
        False,
    )
