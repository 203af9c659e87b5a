import os
import subprocess
import sys
import threading
import time
from functools import partial

import pytest

from tests.processes import environment
from warptune.kernels.core import folders, threads
from warptune.kernels.core.threads import run_all


def test_jobs_run_at_once_and_their_values_keep_their_order():
    together = threading.Barrier(3, timeout=30)

    def job(value):
        together.wait()
        return value

    assert run_all([partial(job, n) for n in range(6)], width=3) == list(range(6))
    assert run_all([]) == []


def test_a_job_may_run_jobs_of_its_own():
    inner = partial(run_all, [partial(int, 1)] * 8, 8)
    assert run_all([inner] * 8, 2) == [[1] * 8] * 8


def test_an_error_waits_for_the_jobs_under_way():
    started, ended = threading.Event(), []

    def slow():
        started.set()
        time.sleep(0.05)
        ended.append("slow")

    def failing():
        started.wait(30)
        raise IndexError("mine")

    with pytest.raises(IndexError, match="mine"):
        run_all([failing, slow, partial(ended.append, "late")], 2)
    assert ended == ["slow"]


def test_each_job_runs_once_in_the_caller_when_no_thread_can_start(monkeypatch):
    def refuse(thread):
        raise RuntimeError("can't start new thread")

    threads._pool.cache_clear()
    monkeypatch.setattr(threading.Thread, "start", refuse)
    assert run_all([threading.get_ident] * 4, 4) == [threading.get_ident()] * 4


def test_jobs_run_in_the_last_finalizers():
    script = """
import os, sys
from warptune.kernels.core.threads import run_all
class Last:
    def __del__(self):
        os.write(1, b"%a" % [sys.is_finalizing(), *run_all([int, str], 2)])
last = Last()
"""
    said = subprocess.check_output([sys.executable, "-c", script], env=environment(), text=True, timeout=60)
    assert said == "[True, 0, '']"


@pytest.mark.parametrize("planted", [None, "open", "link"])
def test_the_private_folder_is_never_one_that_others_can_write(tmp_path, planted):
    usual = tmp_path / f"warptune-{os.geteuid()}"
    if planted == "open":
        usual.mkdir()
        usual.chmod(0o777)
    elif planted == "link":
        usual.symlink_to(tmp_path)
    found = folders.private.__wrapped__()
    assert (found == usual, found.lstat().st_mode & 0o777) == (planted is None, 0o700)
