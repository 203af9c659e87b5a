import json
import shutil
import subprocess
import sys
import zipfile

import pytest
import torch
import typer

import warptune
from tests.processes import ROOT, environment
from warptune.cli import app
from warptune.settings import Settings


@pytest.mark.slow
def test_a_wheel_installs_one_name_and_works_outside_the_checkout(tmp_path):
    source, site = tmp_path / "source", tmp_path / "site"
    shutil.copytree(
        ROOT, source, symlinks=True, ignore=shutil.ignore_patterns(".*", "build", "*.egg-info", "__pycache__")
    )
    subprocess.run(
        [sys.executable, "-m", "build", "--no-isolation", source],
        check=True,
        capture_output=True,
        cwd=tmp_path,
    )
    (wheel,) = (source / "dist").glob("*.whl")
    zipfile.ZipFile(wheel).extractall(site)
    assert {path.name.partition("-")[0] for path in site.iterdir()} == {"warptune"}
    assert (site / "warptune/bench/cub.cu").exists()
    dashboard = ROOT / "service/dashboard"
    files = [path for folder in ("static", "templates") for path in (dashboard / folder).rglob("*")]
    assert [path for path in files if not (site / "warptune" / path.relative_to(ROOT)).exists()] == []
    # A plug-in, found by its entry point.
    shutil.copy(ROOT / "tests/planted.py", site / "plug_in.py")
    (info := site / "plug_in-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: plug-in\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[warptune.kernels]\nmine = plug_in\n")

    def python(*words):
        return subprocess.check_output(
            [sys.executable, *words], env=environment(site), cwd=tmp_path, text=True
        )

    assert python("-c", "import warptune; print(warptune.__file__)").startswith(str(site))
    assert json.loads(python("-m", "warptune", "best", "scan", "shape=2^27", "--device=H100", "--json"))[
        "measured"
    ]
    assert json.loads(python("-m", "warptune", "tune", "double", "n=64", "--json"))["match"] == "exact"


def test_every_public_name_setting_and_command_is_documented():
    manual = "".join(page.read_text() for page in (ROOT / "docs").glob("*.md"))
    names = [getattr(warptune, name).__name__ for name in warptune.__all__]
    names += [f"WARPTUNE_{name.upper()}" for name in Settings.model_fields]
    for name, command in typer.main.get_command(app).commands.items():
        names += [f"warptune {name} {verb}".strip() for verb in getattr(command, "commands", [""])]
    assert [name for name in names if name not in manual] == []


def test_the_example_kernel_launches(gpu_device):
    import examples.axpy  # noqa: F401 (registers axpy)

    x, y = torch.randn(2, 700, device=gpu_device)
    torch.testing.assert_close(warptune.launch("axpy", x, y), 2 * x + y)
