"""Runs cases, and keeps their results in one JSON file."""

import json
import platform
import re
import subprocess
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import partial
from importlib import import_module
from importlib.metadata import version
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import torch
import triton

from warptune import api, functions, source
from warptune.bench import cpu_peers, peers, training
from warptune.bench.cases import CASES, CPU_CASES, FORMULA_CASES, BenchCase, select
from warptune.bench.generated import generate
from warptune.kernels.core import registry
from warptune.kernels.core.declarations import Kernel, as_tuple
from warptune.kernels.core.errors import InputError, WarptuneError
from warptune.kernels.core.space import Space
from warptune.service import tuning
from warptune.tuner.backends import devices
from warptune.tuner.backends.failures import explain
from warptune.tuner.measure import timers
from warptune.tuner.measure.engine import race
from warptune.tuner.measure.tolerances import mismatch
from warptune.tuner.measure.verification import tolerance
from warptune.tuner.records import Device
from warptune.tuner.workers.session import exclusive, open_session


@dataclass(frozen=True)
class BenchPlan:
    """A contender drops out of the rounds once it has used its allowance, so slow peers stay affordable.

    On the CPU it first runs untimed for a while, until the last one's threads have stopped spinning.
    """

    cases: tuple[BenchCase, ...]
    peers: Mapping[str, Callable[..., Any]]
    rounds: int
    allowance_us: float
    lead_in_us: float


OWN = "bench."
SUITES = {
    "cuda": BenchPlan(CASES + FORMULA_CASES, peers.PEERS, 101, 1.5e5, 0),
    "cpu": BenchPlan(CPU_CASES, cpu_peers.PEERS, 15, 1e6, 1.5e5),
}


def run(
    patterns: list[str],
    device: str | None,
    file: Path | None,
    commit: str | None,
    on_case: Callable[[Any], None],
    *,
    seed: int | None = None,
    tune: bool = False,
) -> dict[str, Any]:
    """Replaces the chosen cases in `file` as each finishes, and returns just those.

    With a `seed` they are generated ones. With `tune`, each is tuned first.
    """
    local = devices.find_attached(device)
    if local.device.backend not in SUITES:
        raise InputError(f"The benchmark needs an NVIDIA GPU or the CPU, and {local.device.id} is neither.")
    suite, name = SUITES[local.device.backend], model_name(local.device)
    if seed is not None:
        suite, name = replace(suite, cases=generate(seed, local.device.backend)), f"{name}-seed-{seed}"
    cases = select(patterns, suite.cases)
    if any(case.kernel.startswith(OWN) for case in cases):
        import_module("warptune.bench.formulas")  # which registers them
    file = file or Path("benchmarks/results") / f"{name}.json"
    known, commit = _read(file, local), commit or current_commit()
    header = {
        "device": local.device.name,
        "versions": versions(local),
        "timing": local.fingerprint("").timing,
    }
    if tune:
        _tune_all(cases, local)
    with exclusive(local), nullcontext() if local.address == "cpu" else torch.cuda.device(local.address):
        watch = timers.timer(local.address)
        for case in cases:
            known[case.id] = {"id": case.id, "commit": commit, **measure(case, suite, local, watch)}
            on_case(known[case.id])
            report = header | {"cases": [known[item.id] for item in suite.cases if item.id in known]}
            (draft := file.with_suffix(".tmp")).write_text(json.dumps(report, indent=1) + "\n")
            draft.replace(file)
            torch.cuda.empty_cache()
    return header | {"cases": [known[case.id] for case in cases]}


def _tune_all(cases: Sequence[BenchCase], local: devices.Attached) -> None:
    with open_session(local) as session:
        for case in cases:
            tuning.tune(source.current(), session, tuning.Order.of(case.kernel, case.fields, local))
    for forget in api.on_tuned:
        forget()


def measure(
    case: BenchCase, suite: BenchPlan, local: devices.Attached, watch: timers.Timer
) -> dict[str, Any]:
    kernel = registry.get(case.kernel)
    problem = kernel.parse(case.fields)
    if case.kernel == training.BACKWARD:
        kernel = training.with_forward(kernel)
    torch.manual_seed(0)
    inputs = kernel.inputs(problem, local.address)
    # A new CPU output costs more in page faults than any contender's work, so there all are given one.
    out = kernel.outputs(problem, "cpu")[0] if local.address == "cpu" else None
    ours = public_call(case.kernel, problem, inputs, out)
    expected = kernel.reference(problem, *inputs).to(kernel.outputs(problem, "meta")[0].dtype)
    _require_right(case.id, ours(), expected, kernel, problem)
    contenders = {"ours": watch.wrap(ours)}
    contenders["roof"] = _quickest(timers.copiers(kernel.bytes(problem), local.address), watch)
    missing = {}
    # The size sweep is there for the plot, and torch.compile would take longer than all the rest of it.
    for name in [name for name in suite.peers if name != "inductor" or "-size-" not in case.id]:
        try:
            if (peer := suite.peers[name](case.kernel, problem, inputs)) is None:
                continue
            for form in as_tuple(peer):
                result = form()
                if _could_be_wrong(name, case, local) and not _is_near(result, expected):
                    raise WarptuneError("its result is wrong")
            contenders[name] = _quickest(as_tuple(peer), watch)
        except Exception as error:
            missing[name] = explain(error)
    variants = _each_variant(kernel, problem, inputs, expected, local) if case.by_variant else {}
    contenders |= {name: watch.wrap(run) for name, run in variants.items()}
    times = medians(contenders, suite)
    answer = api.best(case.kernel, problem, device=local.address)
    return {
        "kernel": case.kernel,
        "problem": case.problem,
        "bytes": kernel.bytes(problem),
        "target": case.target,
        "ours_us": times.pop("ours"),
        "roof_us": times.pop("roof"),
        **({"variants_us": {name[1:]: times.pop(name) for name in variants}} if variants else {}),
        "peers_us": times,
        "peers_missing": missing,
        "variant": answer.variant,
        "config": answer.config,
        "match": answer.match,
    }


def _require_right(
    what: str, result: torch.Tensor, expected: torch.Tensor, kernel: Kernel, problem: Any
) -> None:
    if (difference := mismatch(result, expected, *tolerance(kernel, problem, expected))) is not None:
        raise WarptuneError(f"{what} is wrong: {difference}.")


def _could_be_wrong(peer: str, case: BenchCase, local: devices.Attached) -> bool:
    """Peers that we put together ourselves could be quick by being wrong. SciPy's gives means."""
    if local.address == "cpu":
        return peer != "scipy"
    return peer == "cub" or case.kernel not in ("scan", "reduce")


def _is_near(result: Any, expected: torch.Tensor) -> bool:
    """An infinity, such as a float16 sum may come to, must be met exactly."""
    wide = expected.to(torch.promote_types(expected.dtype, torch.float64))
    found = torch.as_tensor(result).to(wide.dtype)
    apart = torch.where(found == wide, 0, found - wide)
    return bool(apart.norm() <= 0.01 * torch.where(wide.isinf(), 0, wide).norm())


def _quickest(forms: Sequence[Callable[[], object]], watch: timers.Timer) -> timers.Timed:
    timed = [watch.wrap(form) for form in forms]
    return min(timed, key=lambda run: median(run() for _ in range(5))) if len(timed) > 1 else timed[0]


def _each_variant(
    kernel: Kernel, problem: Any, inputs: tuple[Any, ...], expected: torch.Tensor, local: devices.Attached
) -> dict[str, Callable[[], object]]:
    """The served config of every variant that can take the problem. A dot keeps the names from peers'."""
    space, runs = Space(kernel, problem, local.device.backend, arch=local.device.arch), {}
    (out,) = kernel.outputs(problem, local.address)
    for name in space.order():
        knobs = api.best(kernel, problem, device=local.address, variant=name).config
        runs[f".{name}"] = run = partial(space.variants[name].launch, problem, *inputs, out, **knobs)
        out.fill_(torch.nan)
        run()
        _require_right(f"{kernel.name}'s {name}", out, expected, kernel, problem)
    return dict(runs)


def public_call(
    kernel: str, problem: Any, inputs: tuple[Any, ...], out: Any = None
) -> Callable[[], torch.Tensor]:
    """The problem as a user would call it."""
    names = ("dim", "op", "reverse", "exclusive", "radius", "boundary", "steps", "deterministic")
    options = {name: value for name, value in registry.get(kernel).values(problem).items() if name in names}
    if kernel == training.BACKWARD:
        return partial(training.step, partial(functions.linear_recurrence, **options), *inputs)
    if kernel.startswith(OWN):
        function = getattr(import_module("warptune.bench.formulas"), kernel.removeprefix(OWN))
        return partial(function, *inputs[:-1], *inputs[-1].values.tolist(), out=out, **options)
    if kernel in ("scan", "linear_recurrence"):
        inputs, initial, offsets, _ = problem.split(inputs)
        options |= {"segments": offsets} | ({} if initial is None else {"initial": initial})
    elif kernel == "dots":
        inputs = ([(inputs[i], inputs[j]) for i, j in problem.index_pairs],)
    elif "stencil" in kernel:
        kernel = kernel.removeprefix("general_")
        weights = np.zeros(problem.footprint)
        weights[tuple((np.array(problem.offsets) + np.array(problem.footprint) // 2).T)] = inputs[1].values
        inputs = (inputs[0], weights)
    return partial(getattr(functions, kernel), *inputs, out=out, **options)


def medians(contenders: Mapping[str, timers.Timed], suite: BenchPlan) -> dict[str, float]:
    """Of a race, in microseconds."""
    samples: dict[str, list[float]] = {name: [] for name in contenders}

    def turn(name: str) -> None:
        if len(samples[name]) < 3 or sum(samples[name]) < suite.allowance_us:
            spent_us = 0.0
            while spent_us < suite.lead_in_us:
                spent_us += contenders[name]()
            samples[name].append(contenders[name]())

    race(turn, list(contenders), suite.rounds)
    return {name: round(median(times), 2) for name, times in samples.items()}


def model_name(device: Device) -> str:
    """The id up to its first number: h100, geforce-rtx-4090. Any CPU is cpu."""
    return "cpu" if device.backend == "cpu" else re.sub(r"(\d[^-]*)-.*", r"\1", device.id)


def versions(local: devices.Attached) -> dict[str, str]:
    if local.address == "cpu":
        packages = {name: version(name) for name in ("numba", "torch", "numpy")}
        return packages | {"python": platform.python_version(), "threads": str(torch.get_num_threads())}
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
