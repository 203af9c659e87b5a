import json

import pytest

from tests.check.project import Project
from tests.processes import ROOT

pytestmark = pytest.mark.gpu


def project_with(folder, module, cases):
    """A repository whose own.py is a copy of `module`. Cases are the lines of their tables, by name."""
    project = Project(folder / "project")
    (project.folder / "own.py").write_text((ROOT / module).read_text())
    tables = "".join(f"[[case]]\nname = '{name}'\n{lines}\n" for name, lines in cases.items())
    suite = f"version = 1\nthreshold = '10%'\nmodules = ['own.py']\n{tables}"
    (project.folder / "warptune.toml").write_text(suite)
    project.commit()
    return project


def check(project, *words, code):
    done = project.cli("check", "--json", *words)
    assert done.returncode == code, done.stdout + done.stderr
    return {case["name"]: case for case in json.loads(done.stdout)["cases"]}


def minefield(variant):
    return f"kernel = 'gpu_minefield'\nproblem = 'n=2^24'\nvariant = '{variant}'"


def test_faulty_cases_fail_and_the_case_after_them_is_timed(tmp_path):
    faults = ["wrong", "crashes", "hangs", "too_large", "uncompilable"]
    project = project_with(tmp_path, "tests/gpu/planted.py", {v: minefield(v) for v in [*faults, "honest"]})
    with (project.folder / "own.py").open("a") as module:  # or the hang would take two minutes
        module.write("\nfrom warptune.tuner.workers import sides\nsides.COMPILE_DEADLINE_S = 10\n")
    cases = check(project, "--timeout", "5", code=1)
    assert cases.pop("honest")["time_us"] > 0
    assert {name: case["verdict"] for name, case in cases.items()} == dict.fromkeys(faults, "wrong")


def test_a_retune_reports_a_better_config_and_changes_no_verdict(tmp_path):
    narrow = minefield("honest") + "\nconfig = { block = 128, host_delay_us = 0 }"
    case = check(project_with(tmp_path, "tests/gpu/planted.py", {"c": narrow}), "--retune", code=0)["c"]
    assert (case["verdict"], case["config"]["block"], case["retune"]["config"]["block"]) == ("new", 128, 1024)


def test_an_edit_that_slows_a_drop_in_is_caught_both_ways(tmp_path):
    table = "kernel = 'softmax'\nproblem = 'rows=16384 cols=4000'"
    project = project_with(tmp_path, "examples/drop_in.py", {"c": table})
    assert check(project, code=0)["c"]["verdict"] == "new"
    assert check(project, "--base", "main", code=0)["c"]["verdict"] == "pass"
    project.git("switch", "--create", "slow")
    before, _, after = (project.folder / "own.py").read_text().rpartition("range(0, cols, BLOCK)")
    (project.folder / "own.py").write_text(f"{before}range(0, cols, BLOCK // 16){after}")
    project.commit()
    assert check(project, "--base", "main", code=1)["c"]["verdict"] == "regression"
    assert check(project, code=1)["c"]["verdict"] == "regression"
