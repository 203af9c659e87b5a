"""`warptune check --base`, in real repositories."""

import os
import re
import shutil
import signal
import socket
import subprocess
from pathlib import Path
from xml.etree import ElementTree

import pytest

from tests.check.project import verdicts
from tests.processes import ROOT, wait_for
from tests.tuner.workers.test_forking import all_ended, descendants
from warptune.tuner.workers import revisions

pytestmark = pytest.mark.slow


def test_each_verdict_against_a_base_revision(project):
    both = [("twice", "cpu"), ("moved", "cpu")]
    project.code(milliseconds={3: 100}, faults={6: "wrong"}, kernels=[*both, ("dropped", "cpu")])
    others = [(9, 'kernel = "dropped"'), (10, 'kernel = "moved"')]
    project.suite(1, 2, 3, 4, 5, 6, 7, 8, *others)
    base = project.commit()
    now = {"twice": "cpu", "moved": "cuda", "added": "cpu", "elsewhere": "cuda"}
    project.code(milliseconds={2: 100}, faults={4: "wrong", 5: "crash"}, kernels=now)
    added = [(11, 'kernel = "added"'), (12, 'kernel = "elsewhere"')]
    project.suite((1, 'name = "renamed"'), 2, 3, 4, 5, 6, (8, "retired = true"), *others, *added)
    before = project.git("status", "--porcelain")

    # As an editable install would, this leads the base revision to the working tree.
    path = os.pathsep.join([str(project.folder / "src"), str(ROOT)])
    reports = ["--junit", "out/j.xml", "--markdown", "out/m.md"]
    run, cases = project.check("--base", "HEAD", *reports, code=1, PYTHONPATH=path)

    timed = {1: "pass", 2: "regression", 3: "faster", 4: "wrong", 5: "wrong", 6: "new", 11: "new"}
    assert verdicts(cases) == timed | {7: "vanished", 9: "vanished", 10: "vanished", 12: "skipped"}
    assert (run["base_commit"], run["dirty"]) == (base, True)
    assert len(cases[2]["rounds_us"]) >= 10  # with the rerun's
    assert cases[2]["change_low"] < cases[2]["change"] < cases[2]["change_high"]
    assert cases[2]["baseline_us"] < 50_000 < 100_000 < cases[2]["time_us"]
    assert "elements differ" in cases[4]["reason"]
    assert "SIGSEGV" in cases[5]["reason"]
    assert "no kernel 'added'" in cases[11]["reason"]
    assert ElementTree.parse(project.folder / "out/j.xml").getroot().get("failures") == "6"
    assert "| twice n=2 | **regression** |" in (project.folder / "out/m.md").read_text()
    shutil.rmtree(project.folder / "out")
    assert project.git("status", "--porcelain") == before
    assert not list(project.folder.parent.glob("warptune-base-*"))


def test_an_uncommitted_slowdown_starts_no_history(project):
    project.suite(1)
    project.commit()
    project.code(milliseconds={1: 100})
    run, cases = project.check("--base", "HEAD", code=1)
    assert (verdicts(cases), run["dirty"], run["moves_baseline"]) == ({1: "regression"}, True, False)


def test_each_revision_times_the_config_that_its_own_suite_states(project):
    project.code(factors=[1, 2, 30])
    project.suite((1, "config = { factor = 1 }"), 2)
    project.commit()
    project.code(factors=[1, 1.5, 30])
    project.suite((1, "config = { factor = 30 }"), 2)
    _, cases = project.check("--base", "main", "--advisory", "--no-record", code=0)
    assert verdicts(cases) == {1: "regression", 2: "pass"}
    assert cases[1]["notes"] == ["The base revision timed another config: paced factor=1."]
    assert (cases[2]["config"], cases[2]["notes"][0][-9:]) == ({"factor": 1.5}, "factor=2.")


def test_a_slowdown_that_a_rerun_does_not_repeat_is_inconclusive(project):
    project.suite(1)
    project.commit()
    # Only the first worker to run the kernel is slow.
    once = f"""
import os, pathlib
class Once:
    def get(self, n, usual):
        first = pathlib.Path({str(project.folder.parent / "first")!r})
        if not first.exists():
            first.write_text(str(os.getpid()))
        return 100 if first.read_text() == str(os.getpid()) else usual
MILLISECONDS = Once()
"""
    with (project.folder / "src/mine/pace.py").open("a") as file:
        file.write(once)
    _, cases = project.check("--base", "HEAD", code=3)
    assert "rerun did not confirm" in cases[1]["reason"]


def test_each_revision_reads_its_own_files_through_renames_and_links(project):
    project.suite(1, 2)
    pace = project.folder / "src/mine/pace.py"
    pace.write_text(f"""{pace.read_text()}
class Read:
    def get(self, n, usual):
        return int(open("ms.txt" if n == 1 else "built.txt").read())
MILLISECONDS = Read()
""")
    (project.folder / ".gitignore").write_text("built.txt\n")
    (project.folder / "own.py").rename(project.folder / "first.py")
    (project.folder / "own.py").symlink_to("first.py")
    (project.folder / "second.py").write_text("raise SystemExit('only today')")
    for name in ("ms.txt", "built.txt"):
        (project.folder / name).write_text("5")
    project.commit()
    (project.folder / "ms.txt").write_text("100")
    (project.folder / "first.py").replace(project.folder / "second.py")
    (project.folder / "own.py").unlink()
    (project.folder / "own.py").symlink_to("second.py")
    project.git("mv", "warptune.toml", "suite.toml")
    with socket.socket() as down:
        down.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{down.getsockname()[1]}"
        _, cases = project.check("suite.toml", "--base", "HEAD", "--no-record", code=1, WARPTUNE_URL=url)
    assert verdicts(cases) == {1: "regression", 2: "inconclusive"}
    assert "base revision cannot run it: crashed: FileNotFoundError" in cases[2]["reason"]


def test_an_edit_to_a_helper_is_not_hidden_by_numbas_cache(project):
    project.suite(1)
    helper, pace = project.folder / "src/mine/helper.py", project.folder / "src/mine/pace.py"
    helper.write_text("import numba\nmilliseconds = numba.njit(lambda: 5)\n")
    pace.write_text(f"""{pace.read_text()}
import numba
from mine.helper import milliseconds
@numba.njit(cache=True)
def cached():
    return milliseconds()
MILLISECONDS = {{1: cached()}}
""")
    project.commit()
    project.check(code=0)  # it leaves a cache in the working tree
    assert list(project.folder.rglob("*.nbi"))
    helper.write_text(helper.read_text().replace("5", "100"))
    assert verdicts(project.check("--base", "HEAD", code=1)[1]) == {1: "regression"}


def test_a_change_to_warptunes_own_kernels_is_measured_too(project):
    for name in ("warptune", "kernels", "tuner", "service", "migrations"):
        shutil.copytree(
            ROOT / name, project.folder / name, symlinks=True, ignore=shutil.ignore_patterns("*.pyc")
        )
    case = "[[case]]\nkernel = 'dots'\nproblem = 'shape=64'\n"
    (project.folder / "warptune.toml").write_text(f"version = 1\ndevice = 'cpu'\nthreshold = '200%'\n{case}")
    project.commit()
    source = project.folder / "kernels/reduction/cpu_dots.py"
    slowed = re.sub(
        r"(?m)^def dots_threaded.*\n", r"\g<0>    __import__('time').sleep(0.05)\n", source.read_text()
    )
    source.write_text(slowed)
    done = project.cli("check", "--base", "HEAD")
    assert done.returncode == 1, done.stdout + done.stderr
    assert "Failed: 1 regression." in done.stdout


@pytest.mark.parametrize("sent", [signal.SIGINT, signal.SIGKILL])
def test_a_stopped_check_leaves_no_process_behind(project, sent):
    project.suite(1)
    project.commit()
    project.code(milliseconds={1: 10**6})
    with subprocess.Popen(**project.command("check", "--base", "HEAD"), stderr=subprocess.PIPE) as check:
        workers = wait_for(lambda: len(found := descendants(check.pid)) == 4 and found)
        check.send_signal(sent)
        assert check.wait(15) == (130 if sent == signal.SIGINT else -sent)
    wait_for(lambda: all_ended(workers))
    assert project.git("worktree", "list").count("\n") == 0


def test_an_environment_inside_the_repository_is_not_redirected():
    root, checkout = Path("/repo"), Path("/base")
    assert revisions.counterpart("/repo/a/b.py", root, checkout) == Path("/base/a/b.py")
    assert revisions.counterpart("/repo/.venv/lib/site-packages/b.py", root, checkout) is None
    assert revisions.counterpart("/repository/b.py", root, checkout) is None
