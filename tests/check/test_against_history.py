"""`warptune check` over a repository's life, and its exit codes."""

import json
import shutil
from dataclasses import replace
from datetime import timedelta

import pytest

import warptune
from tests.check.project import verdicts
from tests.processes import ROOT, cli, serving
from warptune import source
from warptune.check.repository import Repository
from warptune.service.history import runs
from warptune.service.store import tokens

pytestmark = pytest.mark.slow


def test_a_regression_is_recorded_on_a_server_acknowledged_and_closed(project, monkeypatch):
    secrets = {
        scope: tokens.create(source.database().catalog.writable, scope, scope) for scope in tokens.SCOPES
    }
    with serving() as url:
        monkeypatch.setenv("WARPTUNE_URL", url)
        monkeypatch.setenv("WARPTUNE_TOKEN", secrets["ci"])
        client = warptune.Client(url, secrets["write"])
        project.suite(1)
        good = project.commit()
        first = project.cli("check")
        assert (first.returncode, "This run set the baseline" in first.stdout) == (0, True), first.stderr

        project.git("switch", "--create", "slower")
        project.code(milliseconds={1: 100})
        bad = project.commit()
        run, cases = project.check(code=1)
        assert (verdicts(cases), run["branch"], run["moves_baseline"]) == ({1: "regression"}, "slower", False)
        assert not list(client.regressions())

        project.git("switch", "main")
        project.git("merge", "slower")
        assert project.check(code=1)[0]["recorded_by"] == "ci"
        (found,) = client.regressions()
        assert (found.state, found.good_commit, found.bad_commit) == ("open", good, bad)

        client.acknowledge(found.id, "The price of a fix.")
        refused = project.cli("check", WARPTUNE_TOKEN=secrets["read"])
        assert refused.returncode == 2
        assert "Passed: 1 pass." in refused.stdout
        assert "not recorded" in refused.stderr

        project.code()
        project.commit()
        assert verdicts(project.check(code=0)[1]) == {1: "faster"}
        assert [regression.state for regression in client.regressions()] == ["closed"]


def test_the_timed_config_stays_while_a_better_one_is_reported(project):
    project.code(factors=[1, 10, 11])
    project.suite(1, 2, 3)
    project.check(code=0)  # with no commit yet
    project.suite(1, (3, "retired = true"))
    assert project.cli("tune", "twice", "n=1", "--module", "own.py", PYTHONPATH=f"{ROOT}:src").returncode == 0
    project.commit()
    project.suite((1, "threshold = 0.8"), (3, "retired = true"))
    run, cases = project.check("--retune", code=1)
    assert verdicts(cases) == {1: "pass", 2: "vanished"}
    assert (cases[1]["config"], cases[1]["retune"]["config"]) == ({"factor": 10}, {"factor": 1})
    assert "The winner is now paced factor=1" in cases[1]["notes"][0]
    assert (run["dirty"], run["moves_baseline"]) == (True, False)


def test_another_driver_is_named_and_still_compared(project):
    project.suite(1)
    shutil.rmtree(project.folder / ".git")
    made, _ = project.check("--commit", "abc", code=0)
    store = source.database().catalog.writable
    run = runs.get(store, made["id"])
    older = replace(run.environment, driver="an older one")
    runs.record(
        store, replace(run, id="0" * 32, environment=older, started_at=run.started_at - timedelta(1)), "t"
    )
    project.code(milliseconds={1: 100})
    done = project.cli("check")
    assert done.returncode == 1
    assert "change of driver: an older one before, linux now" in done.stdout


def test_a_drop_in_with_inputs_is_checked_by_name(project):
    case = "[[case]]\nkernel = 'softmax'\nproblem = 'rows=64 cols=100'\n"
    text = f"version = 1\nthreshold = '50%'\nmodules = ['{ROOT}/examples/drop_in.py']\n{case}"
    (project.folder / "warptune.toml").write_text(text)
    done = project.cli("check", "--json")
    (found,) = json.loads(done.stdout)["cases"]
    assert found["problem"]["signature"] == "float32,float32"
    on_gpu = "cpu" not in json.loads(done.stdout)["device"]
    assert (done.returncode, found["verdict"]) == ((0, "new") if on_gpu else (4, "skipped"))


@pytest.mark.parametrize(
    ("top", "words", "code", "message"),
    [
        ("", ["--only", "twice*", "--only", "twcie"], 2, "'twcie' matches no case"),
        ("device = 'V100'", ["--advisory"], 4, "Nothing was measured: 1 skipped"),
        ("device = 'cdua'", [], 4, "warptune.toml, line 4: No device 'cdua' is attached"),
        ("", ["--device", "V100"], 2, "No device 'V100' is attached"),
        ("", ["--base=--all"], 2, "no revision '--all'"),
        ("", ["--junit", "own.py/report.xml"], 2, "cannot be written"),
        ("", ["missing.toml"], 2, "missing.toml cannot be read"),
    ],
)
def test_exit_codes_without_a_verdict(project, top, words, code, message):
    project.suite(1, top=top)
    done = project.cli("check", *words)
    assert (done.returncode, message in done.stdout + done.stderr) == (code, True), done.stderr


def test_an_advisory_check_fails_on_a_wrong_result(project):
    project.code(faults={1: "wrong"})
    project.suite(1)
    assert verdicts(project.check("--advisory", code=1)[1]) == {1: "wrong"}


def test_a_kernel_with_no_config_to_serve_fails_as_its_own_case(project):
    project.code(faults={1: "wrong"})
    project.suite(1, 2)
    tuned = project.cli("tune", "twice", "n=1", "--module", "own.py", PYTHONPATH=f"{ROOT}:src")
    assert "No config of twice n=1 passed" in tuned.stderr
    assert verdicts(project.check(code=1)[1]) == {1: "wrong", 2: "new"}


def test_branches_as_ci_systems_check_them_out(project, monkeypatch):
    project.commit()
    project.git("branch", "--move", "master")
    project.git("remote", "add", "origin", "git@localhost:team/solver.git")
    repository = Repository(project.folder / "src")
    assert (repository.name, repository.branch, repository.default_branch) == ("solver", "master", "master")
    project.git("switch", "--detach")
    project.git("branch", "fix/main")
    monkeypatch.setenv("GITHUB_HEAD_REF", "master")
    monkeypatch.setenv("GITHUB_REF_NAME", "7/merge")
    monkeypatch.setenv("GITHUB_SHA", "another commit than the one checked out")
    assert (repository.branch, repository.default_branch) == ("", "master")
    monkeypatch.setenv("GITHUB_SHA", repository.commit)
    assert repository.branch == "7/merge"


def test_a_hooks_environment_does_not_move_the_root(project, monkeypatch):
    project.commit()
    monkeypatch.setenv("GIT_DIR", str(project.folder / ".git"))
    assert Repository(project.folder / "src").root == project.folder


def test_an_untracked_suite_counts_as_uncommitted(project):
    project.commit()
    project.suite(1)
    repository = Repository(project.folder)
    assert [repository.differs([project.folder / name]) for name in ("own.py", "warptune.toml")] == [
        False,
        True,
    ]


def test_a_branch_is_not_blamed_for_being_behind_nor_an_installed_copy_timed(project):
    project.code(milliseconds={1: 100})
    project.suite(1)
    project.commit()
    project.git("branch", "behind")
    installed = shutil.copytree(project.folder / "src", project.folder.parent / "installed")
    project.code()
    project.suite(1, 2)
    project.commit()
    assert project.check(code=0, PYTHONPATH=f"{installed}:{ROOT}")[1][1]["time_us"] < 50_000
    project.git("switch", "behind")
    _, cases = project.check(code=3)
    assert verdicts(cases) == {1: "inconclusive", 2: "skipped"}
    assert "which this branch lacks" in cases[1]["reason"]
    repository = Repository(project.folder)
    assert repository.fork_point("main") == repository.commit


def test_a_mistake_leaves_no_older_report(project):
    project.suite(1, top="typo = 1")
    (report := project.folder / "junit.xml").write_text("passed")
    assert (project.cli("check", "--junit", "junit.xml").returncode, report.read_text()) == (2, "")


def test_help_lists_the_exit_codes():
    assert "4 nothing measured" in " ".join(cli("check", "--help").stdout.split())
