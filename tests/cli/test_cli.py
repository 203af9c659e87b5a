import json
import sqlite3
import subprocess
import sys
import warnings
from contextlib import closing

import pytest
from typer.testing import CliRunner

import warptune
from tests.processes import PLANTED, ROOT, cli
from tests.service.exchanging import cache, saved
from warptune import api
from warptune.cli import app


def invoke(line):
    """In this process, which is quicker where the exit code and stderr are not the point."""
    return CliRunner().invoke(app, line.split(), catch_exceptions=False).stdout


@pytest.mark.parametrize(
    "words", [["--help"], ["tune", "--help"], ["occupancy", "--arch=90", "--threads=32", "--registers=8"]]
)
def test_answers_without_importing_torch(words):
    run = subprocess.run(
        [sys.executable, "-Ximporttime", "-m", "warptune", *words], capture_output=True, text=True, cwd=ROOT
    )
    imported = {line.rpartition("|")[2].strip() for line in run.stderr.splitlines()}
    assert run.returncode == 0
    assert "typer" in imported
    assert not imported & {"torch", "triton", "sqlalchemy"}


def test_occupancy():
    line = "occupancy --arch sm_90 --threads 256 --registers 64 --shared 1024"
    assert json.loads(invoke(f"{line} --json"))["blocks_per_sm"] == 4
    assert "limited by registers" in invoke(line)


def test_kernels_and_devices():
    assert "lookback" in invoke("kernels")
    assert "tile_fits_registers" in invoke("kernels scan")
    assert "galerkin_matvec" in [kernel["name"] for kernel in json.loads(invoke("kernels --json"))]
    assert "cpu" in [device["backend"] for device in json.loads(invoke("devices --json"))]
    assert "copy bandwidth" in invoke("devices")


def test_tune_then_best_from_a_process_without_the_code():
    tuned = cli("tune", "double", "n=2^11", "dtype=fp32", "--module", PLANTED, "--trials", "8")
    assert tuned.returncode == 0, tuned.stderr
    assert "8/8 configs" in tuned.stderr
    winner, default = (
        next(line for line in tuned.stdout.splitlines() if role in line.split()[:1])
        for role in ("winner", "default")
    )
    assert ("pause_ms=0" in winner, "pause_ms=8" in default) == (True, True)
    answer = json.loads(cli("best", "double", "n=2048", "--json").stdout)
    assert (answer["variant"], answer["config"]["pause_ms"], answer["match"]) == ("paced", 0, "exact")
    assert "out = 2 x <b>[red]" in invoke("kernels")


def test_best_keeps_back_only_tritons_notice_about_fusion(monkeypatch, recwarn):
    real = api.best

    def best(*args, **options):
        for message in "TRITON_DEFAULT_FP_FUSION is unset: defaulting to FP fusion", "The server is down.":
            warnings.warn(message, UserWarning, stacklevel=1)
        return real(*args, **options)

    monkeypatch.setattr(api, "best", best)
    assert "match:" in invoke("best scan shape=64 --device cpu")
    shown = " ".join(str(warning.message) for warning in recwarn)
    assert ("server is down" in shown, "FP_FUSION" in shown) == (True, False)


def test_an_imported_winner_is_shown_as_unverified(tmp_path):
    assert "Added 8 of 8" in invoke(f"import {saved(tmp_path / 'cache.json', cache())}")
    shown = invoke("best blur problem_size=512x256 --device A100")
    assert ("time:    100.0 us\n" in shown, "It is unverified" in shown) == (True, True)
    assert "Wrote 8 results" in invoke(f"export {tmp_path / 'all.csv'}")


def test_replay(tmp_path):
    times = {f"{x},{y}": {"x": x, "y": y, "time": 2 + abs(x - 7) + y} for x in range(9) for y in range(9)}
    (file := tmp_path / "space.json").write_text(json.dumps({"tune_params_keys": ["x", "y"], "cache": times}))
    found = json.loads(invoke(f"replay {file} --trials 1 --seeds 3 --json"))
    assert (found["optimum_us"], found["ratios"]) == (2000, [4.5] * 3)
    assert found["ratio_to_optimum"] == pytest.approx(4.5)
    assert "found the optimum: 2 of 2 seeds" in invoke(f"replay {file} --trials 25 --seeds 2")
    assert "with the tpe sampler" in invoke(f"replay {file} --trials 12 --seeds 1 --sampler tpe")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("tune scna shape=8", "the kernels are"),
        ("tune scan shape = 8", "not KEY=VALUE"),
        ("tune scan shape=8 shape=9", "given twice"),
        ("best double n=64 --device H100", "no variant for NVIDIA GPUs; it runs on the CPU"),
        ("best scan shape=8 --device cpu --variant serial", "'serial' for the CPU; its variants there are"),
        ("tune scan shape=8 --device A4", "this machine has"),
        ("tune double n=2^39", "GiB, and cpu-"),
        ("tune double n=64 --trials 0", "trials=0"),
        ("tune double n=64 --seconds nan", "seconds=nan"),
        ("tune double n=64 --sampler bayes", "the samplers are gp, tpe, random, exhaustive"),
        ("replay missing.json", "Cannot read missing.json: no such file"),
        ("best scan shape=8 --module missing.py", "not a Python file"),
        ("occupancy --arch sm_90 --threads 0 --registers 8", "threads start at 1"),
        ("bench --only nothing", "the cases are scan-flat"),
    ],
)
def test_bad_input_is_named(line, message):
    from tests import planted  # noqa: F401 (registers double)

    with pytest.raises(warptune.WarptuneError, match=message):
        invoke(line)


def test_an_error_is_one_line_and_a_non_zero_exit(database):
    with closing(sqlite3.connect(database.removeprefix("sqlite:///"))) as connection:
        connection.executescript(
            "CREATE TABLE warptune_version (version_num); INSERT INTO warptune_version VALUES ('9');"
        )
    run = cli("best", "scan", "shape=8", "--device", "H100")
    assert (run.returncode, run.stdout, run.stderr.count("\n")) == (2, "", 1)
    assert "from a newer warptune" in run.stderr


@pytest.mark.parametrize("words", ["db copy", "export", "occupancy --arch sm_90"])
def test_a_missing_argument_or_option_is_named(words):
    result = CliRunner().invoke(app, words.split(), catch_exceptions=False)
    assert (result.exit_code, "Missing" in result.output) == (2, True)
