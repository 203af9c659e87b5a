import json
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
import torch
import typer

import warptune
from tests.processes import ROOT, environment
from warptune.cli import app
from warptune.settings import Settings

PARTS = ("kernels", "migrations", "service", "tuner")


@pytest.fixture(params=["links", "links as text files"])
def source(request, tmp_path):
    """A checkout. A zip, or git on Windows, makes each link a file that holds its target."""
    ignore = shutil.ignore_patterns(".*", "build", "*.egg-info", "__pycache__")
    source = shutil.copytree(ROOT, tmp_path / "source", symlinks=True, ignore=ignore)
    for link in (source / "warptune").iterdir():
        if link.is_symlink() and request.param != "links":
            target = str(link.readlink())
            link.unlink()
            link.write_text(target)
    return source


@pytest.mark.slow
def test_an_editable_install_finds_every_part(source, tmp_path):
    build = "from setuptools import build_meta; build_meta.build_editable('dist')"
    subprocess.run([sys.executable, "-c", build], check=True, capture_output=True, cwd=source)
    (wheel,) = (source / "dist").glob("*.whl")
    zipfile.ZipFile(wheel).extractall(tmp_path / "site")
    script = (
        "import site, importlib.util as u; site.addsitedir('site'); assert not u.find_spec('kernels')\n"
        f"for part in {PARTS}: print(u.find_spec('warptune.' + part).origin)"
    )
    found = subprocess.check_output([sys.executable, "-I", "-S", "-c", script], cwd=tmp_path, text=True)
    assert [Path(line).resolve() for line in found.splitlines()] == [
        source / p / "__init__.py" for p in PARTS
    ]


@pytest.mark.slow
def test_a_wheel_installs_one_name_and_works_outside_the_checkout(source, tmp_path):
    site = tmp_path / "site"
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
    files = [path for part in PARTS for path in (ROOT / part).rglob("*") if "__pycache__" not in path.parts]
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


def test_the_version_is_told_at_once():
    command = [sys.executable, "-X", "importtime", "-m", "warptune", "--version"]
    done = subprocess.run(command, env=environment(), capture_output=True, text=True, check=True)
    assert done.stdout == f"warptune {warptune.__version__}\n"
    assert [name for name in ("torch", "sqlalchemy", "numpy") if f" {name}\n" in done.stderr] == []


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
