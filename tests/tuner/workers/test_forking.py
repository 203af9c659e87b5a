"""The pool of forked compilers, for an H100 that is not there."""

import os
import signal
import subprocess
import sys
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import pytest
import triton
import triton.language as tl

import warptune
from tests import planted
from tests.processes import ROOT, environment, wait_for
from warptune import WarptuneError
from warptune.kernels.core.space import Config, Space
from warptune.tuner.backends import devices
from warptune.tuner.records import Device
from warptune.tuner.workers.pool import CompilePool

pytestmark = pytest.mark.slow

H100 = replace(devices.cpu(), device=Device("h100", "H100", "cuda", 32, 132, "sm_90"))


@triton.jit
def _store(out_ptr):
    tl.store(out_ptr, 1.0)


def tracing(problem, x, out, *, fault):
    if fault == "none":
        _store[(3,)](out)
    if fault == "hangs":
        Path(os.environ["TMPDIR"], "hanging").write_text(str(os.getpid()))
    planted.faulty(problem, x, out, fault=fault)


KERNEL = warptune.register(
    planted.declare("traced"),
    warptune.Variant(name="tracing", launch=tracing, knobs={"fault": ["none", "segfault", "hangs"]}),
)


def build(pool, fault):
    space = Space(KERNEL, planted.Double(8), "cuda")
    return pool.submit(space, Config.of("tracing", {"fault": fault})).result()


def descendants(pid):
    try:
        tasks = Path(f"/proc/{pid}/task").glob("*/children")
        children = [int(child) for task in tasks for child in task.read_text().split()]
    except (FileNotFoundError, ProcessLookupError):  # it has ended meanwhile
        return []
    return [below for child in children for below in (child, *descendants(child))]


def all_ended(pids):
    return not any((file := Path(f"/proc/{pid}/cmdline")).exists() and file.read_bytes() for pid in pids)


def test_workers_that_crash_hang_or_lose_their_template_are_replaced(monkeypatch):
    monkeypatch.delenv("TRITON_INTERPRET", raising=False)
    before = set(descendants(os.getpid()))
    with closing(CompilePool(H100)) as pool:
        assert [launch.grid for launch in build(pool, "none").launches] == [(3,)]
        crashed = build(pool, "segfault")
        assert (crashed.status, "killed by SIGSEGV" in crashed.reason) == ("compile_error", True)
        with monkeypatch.context() as patch:
            patch.setattr("warptune.tuner.workers.pool.COMPILE_DEADLINE_S", 0.5)
            assert build(pool, "hangs").status == "timed_out"
        assert build(pool, "none").status == "ok"
        template, *forked = [pid for pid in descendants(os.getpid()) if pid not in before]
        os.kill(template, signal.SIGKILL)
        assert build(pool, "none").launches
        started = set(descendants(os.getpid())) - before
    assert forked
    wait_for(lambda: all_ended([*forked, *started]))
    with pytest.raises(WarptuneError, match="is closed"):
        build(pool, "none")


def test_a_pool_closes_while_it_is_starting():
    before = descendants(os.getpid())
    CompilePool(H100).close()
    assert set(descendants(os.getpid())) <= set(before)


def test_a_hung_compiler_dies_with_its_tuner(tmp_path):
    script = "from tests.tuner.workers.test_forking import *; build(CompilePool(H100), 'hangs')"
    with subprocess.Popen([sys.executable, "-c", script], env=environment(), cwd=ROOT) as tuner:
        hung = int(wait_for(lambda: (file := tmp_path / "hanging").exists() and file.read_text()))
        started = descendants(tuner.pid)
        tuner.kill()
    assert hung in started[1:]
    wait_for(lambda: all_ended(started))
