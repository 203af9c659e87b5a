"""Programs through the search, the store, jobs and checks."""

import json
import subprocess
import sys
from functools import partial

import pytest

import warptune
from tests.processes import environment
from tests.service.conftest import client, serve, store, url  # noqa: F401
from warptune import source
from warptune.kernels.core.errors import NoConfigError, WarptuneError
from warptune.kernels.core.space import Space
from warptune.service import tuning
from warptune.service.jobs import attempt, tasks
from warptune.tuner.backends import devices
from warptune.tuner.search.loop import Search
from warptune.tuner.workers import revisions
from warptune.tuner.workers.session import open_session

FAULTS = {
    "wrong": ("wrong", "1 of 1 values differ; at 0 it gave '0' for '42'"),
    "later": ("wrong", "1 of 1 values differ; at 0 it gave '0' for '42'"),
    "silent": ("wrong", "its output has 0 values to check, not 1"),
    "exits": ("crashed", "paced exited with 3: out of luck"),
    "killed": ("crashed", "paced was killed by SIGSEGV: sum 42"),
    "hangs": ("timed_out", "paced did not end within 1.5 s"),
    "unbuildable": ("compile_error", "while building: sh exited with 1: make.sh:2: error: no such pace"),
}


@pytest.fixture(autouse=True)
def shortest_races(monkeypatch):
    monkeypatch.setattr(tuning, "Search", partial(Search, race_s=0))


@pytest.mark.slow
def test_no_faulty_config_wins_and_an_edit_makes_the_winner_stale(program):
    edit = ('["none"]', json.dumps(["none", *FAULTS]))
    program(edit)
    tuned = warptune.tune("paced", {}, timeout=1.5)
    assert {item.config["fault"]: (item.status, item.reason) for item in tuned.failures} == FAULTS
    assert (tuned.config, tuned.time_us, tuned.share_of_roof) == ({"pace": 2, "fault": "none"}, 2000, None)
    assert (tuned.match, tuned.verified, tuned.measured.checked_against) == ("exact", True, "reference")
    assert tuned.measured.fingerprint.timing == "program-reported"
    assert warptune.best("paced", {"n": 30}).match == "nearest"

    (program.folder / "body.sh").write_text("exit 1")
    program()
    answer = warptune.best("paced", {})
    assert (answer.match, answer.differs, answer.verified) == ("stale", ["source"], False)
    with pytest.raises(NoConfigError, match="2 crashed"):
        warptune.tune("paced", {})


def test_without_a_check_a_winner_is_unverified_and_a_tune_resumes(program, url, monkeypatch):  # noqa: F811
    monkeypatch.setenv("WARPTUNE_URL", url)
    unchecked = [("[check]\noutput", "#"), ('run = ["awk"', "#"), ("time =", "#"), ("[2, 3]", "[2]")]
    kernel = program(*unchecked, ("[problem]\nn = 21", ""), ('"{n}"]', "21]"))
    first = warptune.tune("paced", {})
    assert (first.match, first.verified, first.measured.checked_against) == ("exact", False, None)
    assert first.measured.fingerprint.timing == "program-wall-clock"
    again = warptune.tune("paced", {})
    assert (again.resumed, again.verified, again.measured.id) == (1, False, again.variants[0].id)
    with open_session(devices.cpu(), kernel=kernel) as session:
        space = Space(kernel, kernel.parse({}), "cpu")
        timed = tuning.time_served(source.current(), session, space, "0" * 32)
    assert (timed.status, timed.verified) == ("ok", False)


def test_a_job_runs_the_workers_program_and_never_a_requests(program, client, store, database, monkeypatch):  # noqa: F811
    monkeypatch.setattr(attempt, "_stop_after", lambda _: None)
    kernel = program(("[2, 3]", "[2]"))
    store.save_device(devices.cpu().device, "", "")
    with pytest.raises(WarptuneError, match="kernel"):
        client.submit(str(program.file), {}, device=devices.cpu().device.id)
    job = client.submit(kernel.name, {"n": 4}, device=devices.cpu().device.id)
    (waiting,) = tasks.unfinished(store.database, devices.cpu().device.id)
    attempt.run(
        database, tasks.claim(store.database, waiting, "worker", ["paced"]), "cpu", [str(program.file)]
    )
    (task,) = client.job(job.id).tasks
    assert (task.state, task.result.time_us, task.result.verified) == ("done", 2000, True)


@pytest.mark.slow
def test_check_builds_the_base_revisions_own_sources(program):
    """Its build names the script by an absolute path, into the working tree."""
    body = program.folder / "body.sh"
    (make := program.folder / "make.sh").write_text(make.read_text().replace("body.sh", '"$4"'))
    program((', "{output}"]', f', "{{output}}", "{body}"]'))
    suite = 'version = 1\ndevice = "cpu"\nmodules = ["paced.toml"]\n'
    cases = [f'[[case]]\nkernel = "paced"\nproblem = "n={n}"\n' for n in (1, 2)]
    (program.folder / "warptune.toml").write_text(suite + "".join(cases))
    for words in ("init", "add .", "-c user.name=a -c user.email=a@example.com commit --message first"):
        subprocess.run(["git", *words.split()], cwd=program.folder, check=True, capture_output=True)
    body.write_text(f"pace=$((pace * 10)); [ $1 = 2 ] && fault=wrong\n{body.read_text()}")

    command = [sys.executable, "-m", "warptune", "check", "--base", "HEAD", "--json"]
    done = subprocess.run(command, cwd=program.folder, env=environment(), capture_output=True, text=True)
    assert done.returncode == 1, done.stdout + done.stderr
    slower, wrong = json.loads(done.stdout)["cases"]
    assert (slower["verdict"], slower["time_us"], slower["baseline_us"]) == ("regression", 20000, 2000)
    assert wrong["verdict"] == "wrong"


def test_only_paths_into_the_repository_are_relocated(tmp_path):
    root, copy = tmp_path / "repo", tmp_path / "copy"
    moved = f"-I{root}/a X={root} {root}/bin:/usr/bin:{root}/b"
    assert revisions.relocated(moved, root, copy) == moved.replace(str(root), str(copy))
    kept = f"{root}2/a /mnt{root}/a {root}/.venv/lib/site-packages/a {root}/../a"
    assert revisions.relocated(kept, root, copy) == kept
