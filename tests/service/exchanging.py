"""Made-up files, and the commands that read and write them."""

import json

from typer.testing import CliRunner

from warptune import source
from warptune.cli import app

TIMESTAMP = "2024-03-01 10:00:00.500000+00:00"


def run(*words):
    result = CliRunner().invoke(app, [*map(str, words), "--json"], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)


def stored():
    return source.database().catalog.store.results({}, winning=False, limit=10**6)


def cache(**changes):
    """Eight configs. The fastest is row,128, and two fail: one in the old way, one in the new."""
    entries = {}
    for block in (32, 64, 128, 256):
        for layout in ("row", "col"):
            time = 0.1 + abs(block - 128) / 700 + (layout == "col") / 3
            outcome = {"time": time, "times": [time - 0.01, time - 0.01, time + 0.02]}
            if block == 256:
                outcome = (
                    {"time": "RuntimeFailedConfig"} if layout == "row" else {"__error__": "InvalidConfig"}
                )
            entries[f"{layout},{block}"] = {
                "layout": layout,
                "block": block,
                **outcome,
                "timestamp": TIMESTAMP,
            }
    return {
        "device_name": "NVIDIA A100-PCIE-40GB",
        "kernel_name": "blur",
        "problem_size": [512, 256],
        "tune_params_keys": ["layout", "block"],
        "tune_params": {"layout": ["row", "col"], "block": [32, 64, 128, 256]},
        "objective": "time",
        "cache": entries,
    } | changes


def saved(path, document):
    path.write_bytes(document if isinstance(document, bytes) else json.dumps(document).encode())
    return path
