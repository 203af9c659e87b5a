"""How often `warptune check` passes unchanged code, and catches a planted slowdown.

Usage: python -m benchmarks.check_trust [--history] [--fine] [--runs 20] [--part unchanged|planted]...

The threshold is 2% and the slowdown 3 to 4%, or with `--fine` 1% and 1.35 to 1.65%.

It makes a repository with a suite of ten cases, and runs the real command in clones of it.
Each planted run slows one of three kernels, in turn. How much work that takes is found beforehand, and
its effect is measured apart from `check`: in one process, on the same memory, over 300 interleaved pairs.
Four commands are started at a time. They wait for the device, so only their imports overlap.

Runs use `--base`, unless `--history` is given. Then one run sets the baseline, the unchanged runs add to its
history on the base branch, and the planted ones are judged against that.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import cycle, islice
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

import torch
import triton

from benchmarks import checked_kernels
from warptune.kernels.core import registry
from warptune.tuner.backends import devices
from warptune.tuner.measure.significance import Timed
from warptune.tuner.measure.timers import CudaTimer
from warptune.tuner.measure.verification import Operands
from warptune.tuner.workers.session import exclusive

PLANTED = {"triad": 8192, "softmax": 8192, "matmul": 4096}
CASES = [
    *((name, f"n={n}") for name, n in PLANTED.items()),
    ("scan", "shape=2^26"),
    ("scan", "shape=4096x1000 dim=1"),
    ("reduce", "shape=2^20"),
    ("dot", "shape=2^26"),
    ("linear_recurrence", "shape=512x2^16"),
    ("window_sum", "shape=2^26 radius=16"),
    ("stencil", "shape=301x301x301 footprint=3x3x3"),
]
PAIRS, AT_ONCE = 300, 4


class Aim(NamedTuple):
    """A plant counts if its slowdown is within `within` of `slowdown`. `wastes` are those to try."""

    threshold: str
    slowdown: float
    within: float
    wastes: range


USUAL, FINE = Aim("2%", 0.035, 0.005, range(20, 100, 2)), Aim("1%", 0.015, 0.0015, range(6, 46))


def calibrate(name: str, aim: Aim) -> dict[str, Any]:
    """The waste whose slowdown is nearest the aim, with that slowdown measured once more."""
    kernel, watch = registry.get(name), CudaTimer("cuda:0")
    (variant,) = registry.variants(kernel).values()
    knobs = {knob: values[0] for knob, values in variant.knobs.items()}
    run = Operands(kernel, kernel.parse({"n": PLANTED[name]}), "cuda:0", 0).bind(variant.launch, knobs)

    def timer(waste: int) -> Any:
        checked_kernels.WASTE[name] = waste
        run()
        return watch.wrap(run)

    def slowdown(waste: int, pairs: int) -> float:
        clean, slow = timer(0), timer(waste)
        return median((slow() / clean() * (1 / clean() * slow())) ** 0.5 for _ in range(pairs // 2)) - 1

    waste = min(aim.wastes, key=lambda waste: abs(slowdown(waste, 40) - aim.slowdown))
    return {"waste": waste, "slowdown": round(slowdown(waste, PAIRS), 4)}


def git(folder: Path, *words: str) -> None:
    identity = ["-c", "user.name=benchmark", "-c", "user.email=benchmark@localhost"]
    subprocess.run(["git", "-C", folder, *identity, *words], check=True, capture_output=True)


def make_clones(folder: Path, plants: dict[str, dict[str, Any]], threshold: str) -> None:
    """`unchanged`, and one for each plant. Each is a commit ahead of origin/main."""
    (origin := folder / "origin").mkdir()
    source = Path(checked_kernels.__file__).read_text()
    (origin / "own.py").write_text(source)
    cases = "".join(f'\n[[case]]\nkernel = "{kernel}"\nproblem = "{problem}"\n' for kernel, problem in CASES)
    (origin / "warptune.toml").write_text(
        f'version = 1\nthreshold = "{threshold}"\nmodules = ["own.py"]\n{cases}'
    )
    git(origin, "init", "--initial-branch=main")
    git(origin, "add", ".")
    git(origin, "commit", "--message=Start")
    for name in ("unchanged", *plants):
        git(folder, "clone", "origin", name)
        git(folder / name, "switch", "--create", name)
        if name in plants:
            slowed = source.replace(f'"{name}": 0', f'"{name}": {plants[name]["waste"]}')
            (folder / name / "own.py").write_text(slowed)
        git(folder / name, "commit", "--all", "--allow-empty", f"--message={name}")


def check(words: list[str], clone: Path) -> dict[str, Any]:
    environment = {name: x for name, x in os.environ.items() if not name.startswith("WARPTUNE_")}
    environment["WARPTUNE_DB"] = f"sqlite:///{clone.parent}/runs.db"
    command = [sys.executable, "-m", "warptune", "check", str(clone), *words, "--json"]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=900)
    if not done.stdout:
        sys.exit(done.stderr)
    cases = json.loads(done.stdout)["cases"]
    return {
        "clone": clone.name,
        "exit": done.returncode,
        "not_passed": {case["name"]: case["verdict"] for case in cases if case["verdict"] != "pass"},
        "changes": [case["change"] for case in cases],
        "rounds": [len(case["rounds_us"]) for case in cases],
        "scatters": [round(Timed.of(case["rounds_us"] or [1]).scatter, 5) for case in cases],
        "margins": [case["change_high"] and round(case["change_high"] - case["change"], 5) for case in cases],
        "times_us": [case["time_us"] for case in cases],
    }


def summary(part: str, runs: list[dict[str, Any]]) -> dict[str, Any]:
    """A catch names the planted case and no other."""
    exits = Counter(run["exit"] for run in runs)
    if part == "unchanged":
        return {"runs": len(runs), "passed": exits[0], "alarms": exits[1], "inconclusive": exits[3]}
    alarms = [
        [name for name, verdict in run["not_passed"].items() if verdict == "regression"] for run in runs
    ]
    caught = sum(
        run["exit"] == 1 and [name.split()[0] for name in names] == [run["clone"]]
        for run, names in zip(runs, alarms, strict=True)
    )
    return {"runs": len(runs), "caught": caught, "missed": exits[0], "inconclusive": exits[3]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--history", action="store_true")
    parser.add_argument("--fine", action="store_true")
    parser.add_argument("--runs", type=int, default=20)
    parser.add_argument("--part", action="append", choices=["unchanged", "planted"])
    parser.add_argument("--output", type=Path, default=Path("benchmarks/results/check_trust.json"))
    options = parser.parse_args()
    if not torch.cuda.is_available() or triton.knobs.runtime.interpret:
        sys.exit("This benchmark needs a GPU, and TRITON_INTERPRET unset.")
    parts, aim = options.part or ["unchanged", "planted"], FINE if options.fine else USUAL
    report = json.loads(options.output.read_text()) if options.output.exists() else {}
    report["cases"] = [" ".join(case) for case in CASES]
    with exclusive(devices.find_attached("cuda:0")):
        plants = {name: calibrate(name, aim) for name in PLANTED if "planted" in parts}
    print(plants, flush=True)
    plants = {
        name: plant for name, plant in plants.items() if abs(plant["slowdown"] - aim.slowdown) <= aim.within
    }
    if "planted" in parts and not plants:
        sys.exit(f"No plant slows its kernel by about {aim.slowdown:.1%} on this GPU.")
    with tempfile.TemporaryDirectory() as temporary, ThreadPoolExecutor(AT_ONCE) as threads:
        make_clones(folder := Path(temporary), plants, aim.threshold)
        judge = partial(check, [] if options.history else ["--base", "origin/main"])
        if options.history:
            git(folder / "unchanged", "switch", "main")
            judge(folder / "unchanged")
        turns = [cycle(plants if part == "planted" else [part]) for part in parts]
        done = threads.map(judge, [folder / name for names in turns for name in islice(names, options.runs)])
        for part in parts:
            runs, began = [], time.monotonic()
            key = part + "_history" * options.history + "_fine" * options.fine
            for run in islice(done, options.runs):
                runs.append(run)
                print(run["clone"], run["exit"], run["not_passed"], flush=True)
                report[key] = {
                    "device": torch.cuda.get_device_name(),
                    "versions": {"torch": torch.__version__, "triton": triton.__version__},
                    **({"plants": plants} if part == "planted" else {}),
                    "summary": summary(part, runs),
                    "seconds_a_run": round((time.monotonic() - began) / len(runs), 1),
                    "runs": runs,
                }
                options.output.write_text(json.dumps(report) + "\n")
            print(key, report[key]["summary"], flush=True)


if __name__ == "__main__":
    main()
