"""A server and workers as real processes, and the mishaps that they must survive.

The tests play each drill with a short lease. `benchmarks.failover` times them with the default.
"""

import os
import signal
import subprocess
import time
from contextlib import suppress
from pathlib import Path

import httpx

import warptune
from tests.postgres import free_port
from tests.processes import ROOT, start, wait_for

FAKE_CARDS = str(ROOT / "tests/fake_cards.py")
MODEL = "fake-card"
GATED = str(ROOT / "tests/gated.py")


def descendants(pid):
    children = []
    for listing in Path(f"/proc/{pid}/task").glob("*/children"):
        with suppress(OSError):
            children += map(int, listing.read_text().split())
    return [*children, *[below for child in children for below in descendants(child)]]


def alive(pid):
    try:
        return bool(Path(f"/proc/{pid}/cmdline").read_bytes())
    except OSError:
        return False


def signal_all(pids, number):
    for pid in pids:
        with suppress(ProcessLookupError):
            os.kill(pid, number)


class Team:
    """On the database of WARPTUNE_DB, with the gate of GATE. Every process's stderr goes to `log`."""

    def __init__(self, folder):
        self.log, self.workers, self._started, self._port = Path(folder, "team.log"), {}, [], free_port()
        self.gate = Path(os.environ["GATE"])
        self.url = f"http://127.0.0.1:{self._port}"
        self.client = warptune.Client(self.url)

    def start(self, *words, **options):
        with self.log.open("a") as log:
            self._started.append(start(*words, stderr=log, **options))
        return self._started[-1]

    def serve(self, *words):
        self.server = self.start("serve", "--port", str(self._port), *words, stdout=subprocess.PIPE)
        with self.server.stdout as lines:
            assert "Serving" in lines.readline(), self.log.read_text()

    def hire(self, *cards, modules=(GATED,)):
        for card in cards:
            loaded = [f"--module={module}" for module in (FAKE_CARDS, *modules)]
            self.workers[card] = self.start("worker", "--device", card, *loaded)
        wait_for(lambda: set(cards) <= {card_of(worker.id) for worker in self.client.workers()})

    def close(self):
        for process in self._started:
            if process.poll() is None:
                signal_all([*descendants(process.pid), process.pid], signal.SIGKILL)
            process.wait()

    def until(self, job, condition):
        return wait_for(lambda: condition(found := self.client.job(job.id)) and found, self.log.read_text)

    def mid_job(self, n):
        """A job that is held in its fourth trial until the gate is removed, and the card that runs it."""
        self.gate.touch()
        job = self.client.submit("gated", {"n": n}, device=MODEL, fresh=True)
        job = self.until(job, lambda job: job.tasks[0].done == 3)
        self._before = self.searched(n)
        return job, card_of(job.tasks[0].worker)

    def searched(self, n):
        return [result for result in self.client.results("gated", {"n": n}) if result.stage == "search"]

    def finished_whole(self, job):
        """No trial was lost or doubled, and the job's result is what is served."""
        job = self.until(job, lambda job: job.finished_at)
        assert (job.state, job.progress) == ("done", 1), job.reason
        (task,) = job.tasks
        trials = self.searched(task.problem["n"])
        assert sorted(result.config["mark"] for result in trials) == list(range(8))
        assert {result.id for result in self._before} <= {result.id for result in trials}
        assert self.client.best(job.kernel, task.problem, device=MODEL).measured.id == task.result.id
        return task

    def seconds_to_resume(self, job):
        """Opens the gate, and waits for the next trial to be stored."""
        began = time.monotonic()
        self.gate.unlink()
        self.until(job, lambda job: job.tasks[0].done > 3)
        return time.monotonic() - began


def card_of(worker):
    return worker.rpartition("/")[2]


def killed_worker(team, n):
    job, card = team.mid_job(n)
    children = descendants(team.workers[card].pid)
    team.workers[card].kill()
    wait_for(lambda: not any(map(alive, children)))
    seconds = team.seconds_to_resume(job)
    assert len(children) >= 2
    task = team.finished_whole(job)
    assert (task.attempts, card_of(task.worker) != card) == (2, True)
    assert [card_of(worker.id) for worker in team.client.workers() if worker.state == "lost"] == [card]
    return seconds


def frozen_worker(team, n):
    """Its children wake first, in the middle of a trial, so that only the database can stop them."""
    job, card = team.mid_job(n)
    worker = team.workers[card].pid
    children = descendants(worker)
    signal_all([worker, *children], signal.SIGSTOP)
    seconds = team.seconds_to_resume(job)
    signal_all(children, signal.SIGCONT)
    wait_for(lambda: not any(map(alive, children)))
    assert "write refused" in team.log.read_text()
    signal_all([worker], signal.SIGCONT)
    task = team.finished_whole(job)
    assert (task.attempts, card_of(task.worker) != card) == (2, True)
    wait_for(lambda: [worker.state for worker in team.client.workers()] == ["idle", "idle"])
    return seconds


def restarted_server(team, n):
    job, _ = team.mid_job(n)
    team.server.kill()
    team.server.wait()
    began = time.monotonic()
    team.serve("--no-worker")
    team.seconds_to_resume(job)
    seconds = time.monotonic() - began
    assert team.finished_whole(job).attempts == 1
    return seconds


def database_outage(team, n, postgres, down_s):
    """From when the database is back. It follows the drill for `n - 1`, whose winner is served meanwhile."""
    job, _ = team.mid_job(n)
    postgres.crash()
    team.gate.unlink()
    assert httpx.get(f"{team.url}/healthz").status_code == 503
    assert team.client.best("gated", {"n": n - 1}, device=MODEL).match == "exact"
    time.sleep(down_s)
    began = time.monotonic()
    postgres.start()
    team.until(job, lambda job: job.tasks[0].done > 3)
    seconds = time.monotonic() - began
    assert team.finished_whole(job).attempts == 1
    return seconds
