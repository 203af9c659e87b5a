"""Jobs that real worker processes run."""

import json
import os
import shlex
import signal

import pytest
import torch

import warptune
from tests import planted  # noqa: F401 (registers double)
from tests.conftest import both_databases
from tests.processes import PLANTED, wait_for
from tests.service import team as drills
from tests.service.team import GATED, MODEL, alive, card_of, descendants
from warptune import source
from warptune.service.jobs.worker import RECOVERIES
from warptune.tuner.backends import devices
from warptune.tuner.workers.session import exclusive

pytestmark = pytest.mark.slow


@both_databases
def test_a_sweep_spreads_over_a_hosts_devices_and_they_drain(team):
    team.gate.touch()
    cards = ["--device=fake-a", "--device=fake-b", "--module", drills.FAKE_CARDS, "--module", GATED]
    host = team.start("worker", *cards)
    team.serve("--no-worker")
    wait_for(lambda: len(team.client.workers()) == 2, team.log.read_text)
    assert all("gated" in worker.kernels and worker.device == MODEL for worker in team.client.workers())
    job = team.client.submit("gated", sweep={"n": [64, 128, 256]})
    team.until(job, lambda job: [task.state for task in job.tasks] == ["running", "running", "waiting"])
    processes = descendants(host.pid)
    host.terminate()
    wait_for(lambda: [worker.state for worker in team.client.workers()] == ["draining"] * 2)
    team.gate.unlink()
    assert host.wait(120) == 0
    job = team.client.job(job.id)
    assert [task.state for task in job.tasks] == ["done", "done", "waiting"]
    assert {card_of(task.worker) for task in job.tasks[:2]} == {"fake-a", "fake-b"}
    assert (job.state, job.progress, "No worker for fake-card" in job.reason) == ("running", 0.667, True)
    assert team.client.best("gated", {"n": 128}, device=MODEL).measured.id == job.tasks[1].result.id
    assert (team.client.workers(), any(map(alive, processes))) == ([], False)
    events = [json.loads(line)["event"] for line in team.log.read_text().splitlines()]
    assert (events.count("task ended"), events.count("worker stopped")) == (2, 2)


def test_one_machine_needs_only_serve(team, cold, monkeypatch):
    team.serve("--module", PLANTED)
    client = team.client
    wait_for(client.workers, team.log.read_text)

    # A miss queues a job, which waits for the tune that has the device.
    monkeypatch.setenv("WARPTUNE_URL", team.url)
    monkeypatch.setenv("WARPTUNE_ON_MISS", "queue")
    with exclusive(devices.cpu()):
        assert warptune.launch("double", torch.ones(100)).sum() == 200
        (job,) = client.jobs()
        team.until(job, lambda job: "another tune" in job.tasks[0].reason)
        assert [result.stage for result in client.results("double")] == ["check"]
    winner = team.until(job, lambda job: job.state == "done").tasks[0].result
    assert (winner.config["pause_ms"], winner.verified) == (0, True)

    bench = client.submit("double", {"n": 100}, kind="bench")
    timed = team.until(bench, lambda job: job.state == "done").tasks[0].result
    assert (timed.stage, timed.config, timed.winner, timed.time_us > 0) == (
        "bench",
        winner.config,
        None,
        True,
    )

    failed = team.until(client.submit("hopeless", {"n": 10}), lambda job: job.finished_at)
    assert (failed.state, "No config of hopeless" in failed.reason) == ("failed", True)

    # A config that spins for ever goes with its job, and the worker goes with its server.
    hung = client.submit("spinning", {"n": 10})
    worker, *children = wait_for(lambda: len(found := descendants(team.server.pid)) >= 3 and found)
    assert client.cancel(hung.id).state == "cancelled"
    wait_for(lambda: not any(map(alive, children)))
    assert alive(worker)
    assert list(client.results("spinning")) == []
    team.server.kill()
    wait_for(lambda: not alive(worker))


def test_the_printed_advice_starts_a_worker_beside_one_that_lacks_the_kernel(team):
    team.serve("--no-worker", "--module", GATED)
    team.start("worker", "--device", "cpu")
    wait_for(team.client.workers, team.log.read_text)
    job = team.client.submit("gated", {"n": 7}, trials=2)
    program, *words = shlex.split(job.reason.split("`")[1])
    team.start(*words, "--device", "cpu")
    assert (program, team.until(job, lambda job: job.finished_at).state) == ("warptune", "done")
    assert len(team.client.workers()) == 2


def test_a_task_goes_only_to_a_worker_with_its_code_and_is_put_back_on_ctrl_c(team):
    team.gate.touch()
    team.serve("--no-worker", "--module", GATED)
    team.hire("fake-a", modules=())
    twin = team.start("worker", "--device=fake-a", "--module", drills.FAKE_CARDS)
    assert "has the code of gated" in team.client.submit("gated", {"n": 7}).reason
    team.hire("fake-b")
    assert twin.wait(120) == 2
    assert "Another worker on this host already runs" in team.log.read_text()
    job = team.until(next(team.client.jobs()), lambda job: job.tasks[0].done)
    assert card_of(job.tasks[0].worker) == "fake-b"
    team.workers["fake-b"].send_signal(signal.SIGINT)
    assert team.workers["fake-b"].wait(120) == 0
    assert team.client.job(job.id).state == "waiting"


def test_a_tasks_process_is_restarted_up_to_a_limit(team, tmp_path):
    fatal = tmp_path / "fatal.py"
    fatal.write_text(
        "import os, sys\n"
        f"if sys.argv[0].endswith('attempt.py') and os.path.exists({str(tmp_path / 'die')!r}): os._exit(7)\n"
    )
    team.serve("--no-worker")
    team.hire("fake-a", modules=(GATED, fatal))
    job, card = team.mid_job(64)
    os.kill(descendants(team.workers[card].pid)[0], signal.SIGKILL)
    team.seconds_to_resume(job)
    assert team.finished_whole(job).attempts == 1
    (tmp_path / "die").touch()
    job = team.client.submit("gated", {"n": 65})
    wait_for(lambda: "attempt 5 of 10" in team.log.read_text())
    job = team.until(job, lambda job: job.finished_at)
    assert (job.state, job.reason) == ("failed", "Its process exited with 7.")


def test_a_task_that_loses_four_workers_fails_and_the_queue_goes_on(team):
    team.gate.touch()
    team.serve("--no-worker")
    team.hire("fake-a")
    job, cancelled, last = (team.client.submit("gated", {"n": n}) for n in (64, 65, 66))
    team.client.cancel(cancelled.id)
    for attempts in range(1, RECOVERIES + 2):
        team.until(job, lambda job, attempts=attempts: job.tasks[0].attempts == attempts)
        team.workers["fake-a"].kill()
        team.workers["fake-a"].wait()
        team.hire("fake-a")
    team.gate.unlink()
    assert team.until(job, lambda job: job.finished_at).reason == "4 workers were lost while they ran it."
    assert team.until(last, lambda job: job.finished_at).state == "done"
    assert team.client.job(cancelled.id).tasks[0].attempts == 0


@pytest.mark.filterwarnings("error:.*declined its winner")
def test_a_tune_with_a_server_starts_from_its_results_and_ends_up_there(team, monkeypatch, tmp_path):
    team.serve("--no-worker")
    monkeypatch.setenv("WARPTUNE_URL", team.url)
    runs = []
    for laptop, trials in (("mine", 2), ("yours", 4)):
        monkeypatch.setenv("WARPTUNE_DB", f"sqlite:///{tmp_path / laptop}.db")
        runs.append(warptune.tune("double", {"n": 100}, trials=trials))
        served = team.client.best("double", {"n": 100}, device="cpu")
        assert (served.match, served.verified, served.measured.id) == ("exact", True, runs[-1].measured.id)
    assert [tuned.resumed for tuned in runs] == [0, 2]
    local = source.database().catalog.store.results({}, winning=False, limit=100)
    theirs = list(team.client.results("double"))
    assert [result for result in theirs if result in local] == local
    assert len({str(result.config) for result in theirs if result.stage == "search"}) == 4
    team.server.kill()
    team.server.wait()
    with pytest.raises(warptune.WarptuneError, match=r"The server at .* failed"):
        warptune.tune("double", {"n": 200})
