"""Processes that start with empty caches and an empty database."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import torch
import triton


def environment(folder: Path | str) -> dict[str, str]:
    kept = {name: value for name, value in os.environ.items() if not name.startswith("WARPTUNE_")}
    caches = {name: f"{folder}/{name}" for name in ("TRITON_CACHE_DIR", "CUDA_CACHE_PATH", "XDG_CACHE_HOME")}
    return kept | caches | {"WARPTUNE_DB": f"sqlite:///{folder}/empty.db"}


def run(module: str, *words: str, given: Any = None) -> Any:
    """The JSON on its last line. It gets `given` as JSON on its standard input."""
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", module, *words]
        printed = subprocess.check_output(
            command, input=json.dumps(given), env=environment(folder), text=True
        )
    return json.loads(printed.splitlines()[-1])


def report(file: Path, device: str, **versions: str) -> dict[str, Any]:
    """What the file holds already, which must be from a machine like this one."""
    machine = {
        "device": device,
        "cores": len(os.sched_getaffinity(0)),
        "versions": {"torch": torch.__version__, "triton": triton.__version__, **versions},
    }
    kept = json.loads(file.read_text()) if file.exists() else machine
    if any(kept[name] != value for name, value in machine.items()):
        sys.exit(f"{file} is from another machine or other versions; name another --output.")
    return dict(kept)


def save(file: Path, report: dict[str, Any]) -> None:
    file.write_text(json.dumps(report, indent=1) + "\n")
