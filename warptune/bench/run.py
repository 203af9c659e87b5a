"""Runs cases, and keeps their results in one JSON file."""

import json
import platform
import re
import subprocess
from collections.abc import Callable, Mapping
from pathlib import Path
from statistics import median
from typing import Any

import torch
import triton

from warptune import api, functions
from warptune.bench import peers
from warptune.bench.cases import CASES, Case, select
from warptune.kernels import registry
from warptune.kernels.errors import InputError, WarptuneError
from warptune.tuner import devices, timing
from warptune.tuner.checking import mismatch
from warptune.tuner.compiling import explain
from warptune.tuner.records import Device
from warptune.tuner.session import exclusive

ROUNDS = 101
# A contender drops out of the rounds once it has used this much, so torch's slowest scans stay affordable.
ALLOWANCE_US = 150_000


def run(
    patterns: list[str],
    device: str | None,
    file: Path | None,
    commit: str | None,
    on_case: Callable[[Any], None],
) -> dict[str, Any]:
    """Replaces the chosen cases in `file` as each finishes, and returns just those."""
    cases, local = select(patterns), devices.find_attached(device)
    if local.device.backend != "cuda":
        raise InputError(f"The benchmark needs an NVIDIA GPU, and {local.device.id} is not one.")
    file = file or Path("benchmarks/results") / f"{model_name(local.device)}.json"
    known, commit = _read(file, local), commit or current_commit()
    header = {"device": local.device.name, "versions": versions(local), "timing": devices.TIMING["cuda"]}
    with exclusive(local), torch.cuda.device(local.address):
        watch = timing.GraphStopwatch(local.address)
        for case in cases:
            known[case.id] = {"id": case.id, "commit": commit, **measure(case, local, watch)}
            on_case(known[case.id])
            report = header | {"cases": [known[item.id] for item in CASES if item.id in known]}
            (draft := file.with_suffix(".tmp")).write_text(json.dumps(report, indent=1) + "\n")
            draft.replace(file)
            torch.cuda.empty_cache()
    return header | {"cases": [known[case.id] for case in cases]}


def measure(case: Case, local: devices.Attached, watch: timing.Stopwatch) -> dict[str, Any]:
    kernel = registry.get(case.kernel)
    problem = kernel.parse(case.fields)
    torch.manual_seed(0)
    inputs = kernel.inputs(problem, local.address)
    ours = public_call(case.kernel, problem, inputs)
    expected = kernel.reference(problem, *inputs).to(kernel.outputs(problem, "meta")[0].dtype)
    if (difference := mismatch(ours(), expected, *problem.tolerance())) is not None:
        raise WarptuneError(f"{case.id} is wrong: {difference}.")
    contenders = {"ours": watch.wrap(ours)}
    copies = [watch.wrap(copy) for copy in timing.copiers(kernel.bytes(problem), local.address)]
    contenders["roof"] = min(copies, key=lambda timed: median(timed() for _ in range(9)))
    missing = {}
    # The size sweep is there for the plot, and torch.compile would take longer than all the rest of it.
    for name in [name for name in peers.PEERS if name != "inductor" or "-size-" not in case.id]:
        try:
            if (peer := peers.PEERS[name](case.kernel, problem, inputs)) is None:
                continue
            result = peer()
            # This wrapper is our own, so it could be quick by being wrong.
            if name == "cub" and not (result.double() - expected).norm() <= 0.01 * expected.double().norm():
                raise WarptuneError("its result is wrong")
            contenders[name] = watch.wrap(peer)
        except Exception as error:
            missing[name] = explain(error)
    times = race(contenders)
    answer = api.best(kernel, problem, device=local.address)
    return {
        "kernel": case.kernel,
        "problem": case.problem,
        "bytes": kernel.bytes(problem),
        "target": case.target,
        "ours_us": times.pop("ours"),
        "roof_us": times.pop("roof"),
        "peers_us": times,
        "peers_missing": missing,
        "variant": answer.variant,
        "config": answer.config,
        "match": answer.match,
    }


def public_call(kernel: str, problem: Any, inputs: tuple[torch.Tensor, ...]) -> Callable[[], torch.Tensor]:
    """The problem as a user would call it, the output's allocation included."""
    names = ("dim", "op", "reverse", "exclusive", "radius", "deterministic")
    options = {name: value for name, value in registry.get(kernel).values(problem).items() if name in names}
    arguments = ([(inputs[i], inputs[j]) for i, j in problem.index_pairs],) if kernel == "dots" else inputs
    return lambda: getattr(functions, kernel)(*arguments, **options)


def race(contenders: Mapping[str, timing.Timed]) -> dict[str, float]:
    """Median microseconds over rounds that alternate their order."""
    samples: dict[str, list[float]] = {name: [] for name in contenders}
    for number in range(ROUNDS):
        for name in list(contenders)[:: -1 if number % 2 else 1]:
            if number < 3 or sum(samples[name]) < ALLOWANCE_US:
                samples[name].append(contenders[name]())
    return {name: round(median(times), 2) for name, times in samples.items()}


def model_name(device: Device) -> str:
    """The id up to its first number: h100, geforce-rtx-4090."""
    return re.sub(r"(\d[^-]*)-.*", r"\1", device.id)


def versions(local: devices.Attached) -> dict[str, str]:
    return {
        "driver": local.driver,
        "cuda": str(torch.version.cuda),
        "nvcc": peers.nvcc_version() or "none",
        "torch": str(torch.__version__),
        "triton": triton.__version__,
        "python": platform.python_version(),
    }


def current_commit() -> str:
    try:
        described = ["git", "describe", "--always", "--dirty", "--abbrev=12", "--exclude=*"]
        return subprocess.check_output(
            described, text=True, stderr=subprocess.DEVNULL, cwd=Path(__file__).parent
        ).strip()
    except (OSError, subprocess.CalledProcessError):
        return "unknown"


def _read(file: Path, local: devices.Attached) -> dict[str, Any]:
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        empty: Any = {"device": local.device.name, "cases": []}
        report = json.loads(file.read_bytes()) if file.exists() else empty
        device, cases = report["device"], {case["id"]: case for case in report["cases"]}
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise InputError(
            f"{file} cannot be used for benchmark results ({explain(error)}); name another with --output."
        ) from None
    if device != local.device.name:
        raise InputError(f"{file} holds results of the {device}; name another file with --output.")
    return cases
