"""The main job on a GPU, as a user does it: tune from an empty database, serve, launch, compare.

Usage: python -m benchmarks.end_to_end [OUTPUT.json]
"""

import json
import os
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import httpx
import torch

from tests.processes import cli, serving
from warptune.bench.cases import BenchCase
from warptune.bench.run import public_call
from warptune.kernels.core import registry
from warptune.tuner.backends import compiling, devices

# None of them is a shipped problem.
PROBLEMS = [
    BenchCase("scan", "scan", "shape=120000000"),
    BenchCase("reduction", "reduce", "shape=10000x12000 dim=0"),
    BenchCase("stencil", "stencil", "shape=480x480x480 footprint=3x3x3"),
    BenchCase("product tensor", "galerkin_matvec", "rows=40^3 variables=5 degree=3"),
]
TRIALS = 30


def tune(case: BenchCase) -> dict[str, Any]:
    began = time.monotonic()
    run = cli("tune", case.kernel, *case.problem.split(), "--trials", str(TRIALS), "--json")
    if run.returncode:
        sys.exit(run.stderr)
    return json.loads(run.stdout) | {"command_s": round(time.monotonic() - began, 1)}


def confirm(case: BenchCase, tuned: dict[str, Any], url: str) -> dict[str, Any]:
    query = {"kernel": case.kernel, "device": tuned["device"], **case.fields}
    served = httpx.get(f"{url}/api/v1/best", params=query, timeout=60).json()
    kernel = registry.get(case.kernel)
    problem = kernel.parse(case.fields)
    inputs = kernel.inputs(problem, "cuda")
    with compiling.intercept() as launched:
        result = public_call(case.kernel, problem, inputs)()
    expected = kernel.reference(problem, *inputs)
    shapes = [
        [list(launch.grid), launch.threads]
        for launch in [
            compiling.describe(item.compiled, item.grid, devices.gpu(0).device) for item in launched
        ]
    ]
    return {
        "family": case.id,
        "command": f"{case.kernel} {case.problem}",
        **{
            key: tuned[key]
            for key in ("variant", "config", "time_us", "share_of_roof", "trials", "command_s")
        },
        "default_us": tuned["default"]["time_us"],
        "served": [served[key] for key in ("match", "variant", "config")]
        == ["exact", tuned["variant"], tuned["config"]],
        "launched": shapes == [[item["grid"], item["threads"]] for item in served["launches"]],
        "relative_error": float((result - expected).norm() / expected.norm()),
    }


def main(output: Path) -> int:
    with tempfile.TemporaryDirectory() as folder:
        os.environ["WARPTUNE_DB"] = f"sqlite:///{folder}/empty.db"
        with serving() as url:
            cases = []
            for case in PROBLEMS:
                cases.append(confirm(case, tune(case), url))
                print(cases[-1], flush=True)
    output.write_text(json.dumps({"device": torch.cuda.get_device_name(), "cases": cases}, indent=1) + "\n")
    return int(
        not all(case["served"] and case["launched"] and case["relative_error"] < 1e-5 for case in cases)
    )


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1] if sys.argv[1:] else "benchmarks/results/end_to_end.json")))
