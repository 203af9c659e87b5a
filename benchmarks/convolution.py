"""Kernel Tuner and warptune on one CUDA convolution of 4,362 configs: their times and winners.

Usage: python -m benchmarks.convolution [--part NAME]... [--runs N] [--output FILE]
       python -m benchmarks.convolution --rank DIR

Each run is a new process with empty caches, and a budget of 100. Its clock starts after the imports.

  kernel_tuner  with STRATEGY and NVRTC, and with no check of the results. It uses one core, so its runs go
                at once; what they wait for the GPU is left out of their times.
  warptune      one run at a time. It checks each config against the reference.
  race          checks every run's winner, and times them all in interleaved rounds.

`--rank` needs no GPU. It replays Kernel Tuner's strategies on the convolutions of benchmark_hub in DIR.
"""

import argparse
import gzip
import json
import random
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from importlib.metadata import version
from pathlib import Path
from statistics import geometric_mean, median
from typing import Any

import kernel_tuner
import numpy as np
import torch
from kernel_tuner.observers import BenchmarkObserver

import warptune
from benchmarks import cold, turns
from benchmarks import filter_subject as subject
from warptune.kernels.core.space import Config, Space
from warptune.tuner.backends import devices
from warptune.tuner.measure.engine import race
from warptune.tuner.measure.local import LocalRunner
from warptune.tuner.records import Trial

TUNERS = ("kernel_tuner", "warptune")
CONFIGS, ROUNDS = 100, 41
WITHIN, SOONER = 1.02, 3.0
# The best of these by `--rank`.
STRATEGY = "adaptive_tabu_greywolf"
STRATEGIES = (
    "adaptive_tabu_greywolf basinhopping bayes_opt diff_evo dual_annealing firefly_algorithm "
    "genetic_algorithm greedy_ils greedy_mls hybrid_vndx mls pso random_sample simulated_annealing"
)
RANK_SEEDS = 10


class InTurn(BenchmarkObserver):
    """Holds the GPU while Kernel Tuner times a config."""

    def __init__(self) -> None:
        self._held = ExitStack()

    def register_configuration(self, params: Any) -> None:
        self._held.close()  # the last one may have failed
        self._held.enter_context(turns.turn())

    def get_results(self) -> dict[str, Any]:
        self._held.close()
        return {}


def search(strategy: str, seed: int, *arguments: Any, **options: Any) -> dict[str, Any]:
    """Kernel Tuner's best result."""
    random.seed(seed)
    np.random.seed(seed)
    options |= {"strategy": strategy, "strategy_options": {"max_fevals": CONFIGS}}
    _, found = kernel_tuner.tune_kernel(*arguments, restrictions=subject.RESTRICTIONS, quiet=True, **options)
    return dict(found["best_config"])


def theirs(run: int) -> dict[str, Any]:
    image, weights = (x.numpy() for x in subject.inputs(subject.Image(), "cpu"))
    size = (subject.SIZE, subject.SIZE)
    best = search(
        STRATEGY,
        run,
        "filter",
        subject.FILE.read_text(),
        size,
        [np.zeros(size, np.float32), image, np.int32(subject.SIZE)],
        subject.KNOBS,
        grid_div_x=["block_size_x", "tile_size_x"],
        grid_div_y=["block_size_y", "tile_size_y"],
        cmem_args={"weights": weights},
        lang="nvcuda",
        observers=[InTurn()],
    )
    return {"config": {knob: int(best[knob]) for knob in subject.KNOBS}, "timed": len(turns.waits_s)}


def ours(run: int) -> dict[str, Any]:
    tuned = warptune.tune(subject.KERNEL, {"run": run + 1}, trials=CONFIGS)
    return {"config": tuned.config, "timed": tuned.trials - len(tuned.failures)}


def tune(tuner: str, run: int) -> dict[str, Any]:
    began = time.monotonic()
    found = ours(run) if tuner == "warptune" else theirs(run)
    return {"seconds": round(time.monotonic() - began - sum(turns.waits_s), 2), **found}


def race_winners(runs: list[dict[str, Any]]) -> None:
    runner, device = LocalRunner("cuda:0"), devices.find_attached("cuda:0").device
    runner.prepare(Space(subject.KERNEL, subject.Image(), "cuda", arch=device.arch), 0)
    configs = [Config.of("tiled", run["config"]) for run in runs]
    for config in configs:
        runner.check(Trial(config))
    rounds = race(lambda config: runner.sample(config, 1)[0], list(dict.fromkeys(configs)), ROUNDS)
    for run, config in zip(runs, configs, strict=True):
        run["winner_us"] = round(median(rounds[config]), 2)


def compare(report: dict[str, Any]) -> dict[str, Any]:
    """Of geometric means over the runs."""

    def ratio(field: str) -> float:
        peer, own = (geometric_mean(run[field] for run in report[tuner]) for tuner in TUNERS)
        return own / peer

    slower, sooner = ratio("winner_us"), 1 / ratio("seconds")
    met = slower <= WITHIN and sooner >= SOONER
    return {"winner_ratio": round(slower, 4), "times_sooner": round(sooner, 2), "meets_target": met}


def rank(folder: Path) -> None:
    """Prints each strategy's best time over the optimum, as a geometric mean."""
    ratios: dict[str, list[float]] = {strategy: [] for strategy in STRATEGIES.split()}
    for packed in sorted(file for file in folder.glob("convolution_*.json.gz") if ".t4." not in file.name):
        space = json.loads(gzip.decompress(packed.read_bytes()))
        optimum = min(x["time"] for x in space["cache"].values() if isinstance(x.get("time"), float))
        with tempfile.NamedTemporaryFile("w", suffix=".json") as file:
            json.dump(space, file, indent=0)
            file.flush()
            name, size, knobs = space["kernel_name"], space["problem_size"], space["tune_params"]
            given = name, f"__global__ void {name}() {{}}", size, [], knobs
            for strategy, own in ratios.items():
                for seed in range(RANK_SEEDS):
                    best = search(strategy, seed, *given, lang="CUDA", cache=file.name, simulation_mode=True)
                    own.append(best["time"] / optimum)
    if not ratios[STRATEGY]:
        sys.exit(f"There are no recorded convolutions in {folder}.")
    for ratio, strategy in sorted((geometric_mean(own), strategy) for strategy, own in ratios.items()):
        print(f"{ratio:.3f} {strategy}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--part", action="append", choices=[*TUNERS, "race"])
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--rank", type=Path, metavar="DIR")
    parser.add_argument("--output", type=Path, default=Path("benchmarks/results/convolution.json"))
    parser.add_argument("--child", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.rank:
        return rank(options.rank)
    if options.child:
        return print(json.dumps(tune(options.child[0], int(options.child[1]))))
    if not torch.cuda.is_available():
        sys.exit("This benchmark needs a GPU.")
    parts = options.part or [*TUNERS, "race"]
    report = cold.report(options.output, torch.cuda.get_device_name(), kernel_tuner=version("kernel_tuner"))
    for tuner in (tuner for tuner in TUNERS if tuner in parts):
        with ThreadPoolExecutor(1 if tuner == "warptune" else options.runs) as threads:
            words = ["benchmarks.convolution", "--child", tuner]
            runs = [threads.submit(cold.run, *words, str(run)) for run in range(options.runs)]
        report |= {tuner: [run.result() for run in runs], "comparison": None}
        cold.save(options.output, report)
    if "race" in parts:
        if missing := [tuner for tuner in TUNERS if tuner not in report]:
            sys.exit(f"The race needs the part {missing[0]} first.")
        race_winners([run for tuner in TUNERS for run in report[tuner]])
        cold.save(options.output, report := report | {"comparison": compare(report)})
    print(json.dumps(report))


if __name__ == "__main__":
    main()
