"""Real worker processes, really killed."""

import json
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch

import warptune
from tests import planted
from tests.processes import PLANTED, ROOT, cli, environment, start
from warptune import source

pytestmark = pytest.mark.slow


def searched(kernel):
    results = source.database().catalog.store.results({"kernel": kernel}, winning=False, limit=1000)
    return [result for result in results if result.stage == "search"]


def test_each_kind_of_failure_is_recorded_and_the_search_goes_on():
    tuned = warptune.tune("minefield", {"n": 1000}, timeout=4)
    found = {failure.config["fault"]: (failure.status, failure.reason) for failure in tuned.failures}
    expected = {
        "even_positions": ("wrong", "500 of 1,000 elements differ; at [1]"),
        "last_term": ("wrong", "1 of 1,000 elements differ; at [999]"),
        "changes_input": ("wrong", "it changed an input"),
        "overruns": ("wrong", "it wrote outside its output"),
        "segfault": ("crashed", "the process was killed by SIGSEGV"),
        "raises": ("crashed", "ZeroDivisionError: planted"),
        "hangs": ("timed_out", "no result within 4 s"),
    }
    assert {
        fault: (found[fault][0], found[fault][1][: len(why)]) for fault, (_, why) in expected.items()
    } == expected
    assert (tuned.variant, tuned.config, tuned.match) == ("paced", {"pause_ms": 1}, "exact")
    assert len(tuned.variants[0].samples_us) >= 11
    x = torch.rand(1000)
    assert torch.equal(warptune.launch("minefield", x), 2 * x)

    again = warptune.tune("minefield", {"n": 1000}, timeout=4)
    assert again.resumed == again.trials == len(searched("minefield")) == len(planted.FAULTS) + 2


def test_when_every_config_fails_none_is_served():
    with pytest.raises(warptune.WarptuneError, match=r"No config of hopeless .* passed \(2 wrong\)"):
        warptune.tune("hopeless", {"n": 10})
    with pytest.raises(warptune.WarptuneError, match="No config of hopeless"):
        warptune.best("hopeless", {"n": 10})
    with pytest.raises(warptune.WarptuneError, match="No config of hopeless"):
        warptune.launch("hopeless", torch.ones(10))


def children_of(process):
    tasks = Path(f"/proc/{process.pid}/task").glob("*/children")
    return [Path("/proc", pid, "cmdline") for task in tasks for pid in task.read_text().split()]


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGINT])
def test_the_same_command_resumes_after_a_kill(how):
    words = ("tune", "slow_double", "n=100", "--module", PLANTED, "--json")
    with start(*words, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) as first:
        wait_for(lambda: len(searched("slow_double")) >= 3)
        workers = children_of(first)
        first.send_signal(how)
        complaint = first.stderr.read()
    assert workers
    wait_for(lambda: not any(worker.exists() and worker.read_bytes() for worker in workers))
    if how == signal.SIGINT:
        assert first.returncode == 130
        assert "the same command resumes" in complaint
        assert "Traceback" not in complaint
    stored = len(searched("slow_double"))
    assert stored < 12
    second = json.loads(cli(*words).stdout)
    assert (second["resumed"], second["trials"]) == (stored, 12)
    assert sorted(result.config["pause_ms"] for result in searched("slow_double")) == list(range(40, 52))


def test_a_hung_candidate_dies_with_its_tuner(tmp_path, monkeypatch):
    monkeypatch.setenv("PLANTED_HANGING", str(marker := tmp_path / "hanging"))
    with start("tune", "spinning", "n=100", "--module", PLANTED, stderr=subprocess.DEVNULL) as tuner:
        wait_for(marker.exists)
        workers = children_of(tuner)
        tuner.kill()
    assert workers
    wait_for(lambda: not any(worker.exists() and worker.read_bytes() for worker in workers))


def test_two_threads_tuning_one_kernel_measure_each_config_once():
    with ThreadPoolExecutor(2) as pool:
        answers = list(pool.map(lambda _: warptune.tune("double", {"n": 100}), range(2)))
    assert [answer.config for answer in answers] == [{"pause_ms": 0, "chunk": 64}] * 2
    assert len(searched("double")) == 4


def test_a_script_without_a_main_guard_can_declare_and_tune(tmp_path):
    script = tmp_path / "script.py"
    script.write_text(
        (ROOT / "tests/planted.py").read_text()
        + '\nopen("ran", "a").write("once")\nprint(warptune.tune("double", {"n": 100}).match)\n'
    )
    run = subprocess.run(
        [sys.executable, script],
        cwd=tmp_path,
        env=environment(),
        capture_output=True,
        text=True,
    )
    assert (run.stdout, run.stderr) == ("exact\n", "")
    assert (tmp_path / "ran").read_text() == "once"


def test_a_kernel_that_workers_cannot_import_is_refused():
    warptune.register(planted.declare("local_only"), planted.variant(planted.paced, pause_ms=[0]))
    with pytest.raises(ValueError, match="call register at the top level"):
        warptune.tune("local_only", {"n": 10})
