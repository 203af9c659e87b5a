import os
import subprocess
import sys
from contextlib import closing
from dataclasses import replace

import pytest

from tests.processes import ROOT, environment, wait_for
from tests.service.team import alive
from warptune.kernels.core import registry
from warptune.kernels.core.errors import InputError
from warptune.kernels.core.space import Config, Space
from warptune.kernels.programs.file import Check
from warptune.tuner.backends import devices
from warptune.tuner.measure.engine import measure
from warptune.tuner.programs import building, outputs
from warptune.tuner.programs.building import ProgramCompiler
from warptune.tuner.programs.commands import Commands
from warptune.tuner.programs.running import ProgramRunner
from warptune.tuner.records import Failure

# It leaves an orphan in a session of its own, which no signal to a process group reaches.
ESCAPES = """(setsid sh -c 'echo $$ > pid.new; mv pid.new pid; exec sleep 600' &)
until [ -e pid ]; do sleep 0.01; done"""


@pytest.fixture
def compiler(tmp_path):
    (tmp_path / "builds").mkdir()
    with closing(ProgramCompiler(tmp_path / "builds")) as compiler:
        yield compiler


def measured(compiler, kernel, local=None, **fields):
    space = Space(kernel, kernel.parse(fields), "cpu")
    runner = ProgramRunner(compiler, local or devices.cpu(), 60)
    runner.prepare(space, 0)
    return measure(runner, compiler.build(space, next(space.ranked("program"))))


def test_no_process_outlives_a_command_or_its_deadline(tmp_path):
    commands, pid = Commands(tmp_path, str), tmp_path / "pid"
    commands.run(["sh", "-c", ESCAPES], tmp_path, {}, 60)
    assert not alive(int(pid.read_text()))
    pid.unlink()
    with pytest.raises(Failure, match="did not end within 1 s"):
        commands.run(["sh", "-c", f"{ESCAPES}; sleep 600"], tmp_path, {}, 1)
    assert not alive(int(pid.read_text()))


def test_no_process_outlives_a_killed_tuner(tmp_path):
    script = (
        "import pathlib, sys; from warptune.tuner.programs.commands import Commands\n"
        "here = pathlib.Path.cwd(); Commands(here, str).run(['sh', '-c', sys.argv[1]], here, {}, 600)"
    )
    words = [sys.executable, "-c", script, f"{ESCAPES}; sleep 600"]
    with subprocess.Popen(words, cwd=tmp_path, env=environment(), start_new_session=True) as tuner:
        wait_for((tmp_path / "pid").exists)
        os.killpg(tuner.pid, 9)
    wait_for(lambda: not alive(int((tmp_path / "pid").read_text())))


def test_builds_run_at_once_and_equal_ones_are_shared(program, tmp_path, monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0, 1, 2, 3})
    monkeypatch.setattr(building, "BUILD_DEADLINE_S", 30)
    meeting = 'touch "$LOG.$1"; until [ -e "$LOG.2" -a -e "$LOG.3" ]; do sleep 0.01; done\n'
    (make := program.folder / "make.sh").write_text(meeting + make.read_text())
    kernel = program(("[check]", 'threads = [1, 2]\n[env]\nTHREADS = "{threads}"\n[check]'))
    space = Space(kernel, kernel.parse({}), "cpu")
    with closing(ProgramCompiler(tmp_path)) as compiler:
        builds = [compiler.submit(space, config) for config in space.ranked("program")]
        compiler.finish()
    assert [build.result().status for build in builds] == ["ok"] * 4
    assert sorted(program.log.read_text().splitlines()) == ["2 none", "3 none"]


def test_a_build_has_a_deadline_and_must_write_its_output(program, compiler, monkeypatch):
    monkeypatch.setattr(building, "BUILD_DEADLINE_S", 0.5)
    for script, status in (("sleep 600", "timed_out"), ("true", "compile_error")):
        (program.folder / "make.sh").write_text(script)
        kernel = program()
        space = Space(kernel, kernel.parse({}), "cpu")
        assert compiler.build(space, Config.of("program", {"pace": 2, "fault": "none"})).status == status


def test_values_arrive_as_they_are_and_a_file_is_checked(program, compiler, monkeypatch):
    (program.folder / "body.sh").write_text(
        'echo "took 1.5D0 ms"; echo "sum $# $2 $3 $WORD $CUDA_VISIBLE_DEVICES" > "$4/out"'
    )
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "5,3")
    kernel = program(
        ('"{n}"]', '"{n}", "{flag}", "{word}", "{on}", "{scratch}"]'),
        ("[check]", 'flag = [""]\non = [true]\nword = ["$(id);*"]\n[env]\nWORD = "{word}"\n[check]'),
        ("(\\S+)'\nrun =", "(.*)'\nfile = '{scratch}/out'\nexpected = [4, '$(id);*', 1, '$(id);*', 3]\n#"),
    )
    host = devices.cpu()
    trial = measured(
        compiler, kernel, replace(host, address="cuda:1", device=replace(host.device, backend="cuda"))
    )
    assert (trial.reason, trial.samples_us) == ("", (1500,) * 3)


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (('"sh"', '"no-such-compiler"'), "'no-such-compiler' cannot be run"),
        (('"awk"', '"false"'), "reference of paced failed: false exited with 1"),
        (('"sum"', '"total"'), "finds no value"),
        (("2 * {n}", '"nan"'), "gives NaN"),
        (('"sh", "make.sh"', '"sh", "-c", "echo >> body.sh"'), "body.sh has changed since"),
    ],
)
def test_what_is_no_configs_fault_stops_the_tune(program, compiler, edit, message):
    with pytest.raises(InputError, match=message):
        measured(compiler, program(edit))


@pytest.mark.parametrize(
    ("actual", "expected", "given", "agree"),
    [
        ("1000001", "1000000", {}, False),
        ("1000001", "1000000", {"rtol": 1e-5}, True),
        ("1.00001", "0.1D+01", {}, True),
        ("1.001", "1.0", {}, False),
        ("1.00001", "1.0", {"atol": 1e-9}, False),
        ("1e-12", "0", {"atol": 1e-9}, True),
        ("nan", "1.0", {}, False),
        ("1e300", "inf", {}, False),
        ("FAILED", "PASSED", {}, False),
        ("1", "1 1", {}, False),
    ],
)
def test_values_are_compared(actual, expected, given, agree):
    assert (outputs.mismatch(Check(output="(.)", **given), actual.split(), expected.split()) is None) == agree


@pytest.mark.parametrize("printed", ["", "t 1 t 2", "t 0", "t -1", "t nan", "t inf", "t 1,5"])
def test_a_time_that_is_missing_or_unclear_fails(printed):
    with pytest.raises(Failure):
        outputs.time_us(r"t (?P<s>\S+)", printed)


def test_the_openmp_example_passes_and_a_skipped_column_does_not(program, compiler):
    example = ROOT / "examples/programs/heat"
    (program.folder / "heat.toml").write_text((example / "heat.toml").read_text())
    source, statuses = (example / "heat.c").read_text(), []
    for code in (source, source.replace("left += COLUMNS", "left += COLUMNS + 1")):
        (program.folder / "heat.c").write_text(code)
        registry.load_file(program.folder / "heat.toml")
        statuses.append(measured(compiler, registry.get("heat"), n=100, steps=2).status)
    assert statuses == ["ok", "wrong"]
