"""How near the optimum each sampler gets on recorded spaces. Needs no GPU.

Usage: python -m benchmarks.search_quality SUITE [--spaces DIR] [--sampler S] [--seeds K] [--width W]

  hub        100 trials on each Kernel Tuner cache in DIR, a download from benchmark_hub
  transfer   20 trials on each of those, after 60 on the same kernel and another device
  own        30 trials on each space in tests/data/spaces
  simulated  the made-up spaces on which the sampler's constants were chosen

Each run replaces its own row of benchmarks/results/search.json.
"""

import argparse
import itertools
import json
import sys
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from statistics import fmean, geometric_mean, stdev

import numpy as np

from benchmarks.simulated_spaces import FAMILIES
from warptune.service.exchange.reading import read_recording
from warptune.tuner.records import Trial
from warptune.tuner.search.loop import Earlier
from warptune.tuner.search.proposals import DEFAULT_SAMPLER, SAMPLERS, Proposer
from warptune.tuner.search.replay import Replay, replay

ROOT = Path(__file__).parents[1]


def spaces_in(folder: Path | None) -> dict[str, list[Trial]]:
    files = sorted(file for file in folder.glob("*.json*") if ".t4." not in file.name) if folder else []
    if not files:
        print(f"Skipped: there are no recorded spaces in {folder or '--spaces DIR'}.")
        sys.exit()
    return {f.name.partition(".")[0]: [entry.trial() for entry in read_recording(f).entries] for f in files}


def earlier_tune(space: list[Trial], seed: int, trials: int = 60) -> Earlier:
    """What a tune on another device leaves in the store: its trials, and its winner as a hint."""
    recorded = {trial.config: trial for trial in space}
    proposer, measured = Proposer(list(recorded), budget=trials, seed=seed), []
    while len(measured) < trials and (config := proposer.propose()):
        measured.append(recorded[config])
        proposer.tell(config, recorded[config].time_us)
    return Earlier(
        hints=[min(measured, key=lambda trial: trial.time_us or np.inf).config], related=[measured]
    )


def after(source: list[Trial], space: list[Trial], seeds: int, *options: int | str) -> Replay:
    """Each seed has an earlier tune of its own."""
    runs = [replay(space, 20, 1, *options, earlier_tune(source, seed)) for seed in range(seeds)]
    ratios = [found.ratio_to_optimum for found in runs]
    return replace(runs[0], seeds=seeds, ratios=ratios, ratio_to_optimum=geometric_mean(ratios))


def run(suite: str, folder: Path | None, *options: int | str) -> Iterator[tuple[str, Replay]]:
    if suite == "simulated":
        for (family, trials), seed in itertools.product(FAMILIES.items(), range(16)):
            yield f"{family.__name__}-{seed}", replay(family(seed), trials, *options)
        return
    spaces = spaces_in(ROOT / "tests/data/spaces" if suite == "own" else folder)
    for name, space in spaces.items():
        if suite != "transfer":
            yield name, replay(space, 30 if suite == "own" else 100, *options)
            continue
        sources = [other for other in spaces if other != name and other.split("_")[0] == name.split("_")[0]]
        for source in sources:
            yield f"{name} after {source}", after(spaces[source], space, *options)
        if sources:
            yield f"{name} cold", replay(space, 20, *options)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("suite", choices=["hub", "transfer", "own", "simulated"])
    parser.add_argument("--spaces", type=Path)
    parser.add_argument("--sampler", choices=SAMPLERS, default=DEFAULT_SAMPLER)
    parser.add_argument("--seeds", type=int, default=100)
    parser.add_argument("--width", type=int, default=1, help="the size of the compile pool")
    parser.add_argument("--output", type=Path, default=ROOT / "benchmarks/results/search.json")
    given = parser.parse_args()
    spaces, logs = {}, []
    for name, found in run(given.suite, given.spaces, given.seeds, given.sampler, given.width):
        spaces[name] = {
            "configs": found.configs,
            "trials": found.trials,
            "ratio_to_optimum": round(found.ratio_to_optimum, 4),
            "cpu_ms_per_trial": found.cpu_ms_per_trial,
        }
        logs.append(np.log(found.ratios))
        print(name, spaces[name], flush=True)
    by_seed = np.mean(logs, axis=0).tolist()
    row = {
        "seeds": given.seeds,
        "ratio_to_optimum": round(float(np.exp(fmean(by_seed))), 4),
        "standard_error": round(stdev(by_seed) / given.seeds**0.5, 4) if given.seeds > 1 else None,
    }
    print(row)
    rows = json.loads(given.output.read_text()) if given.output.exists() else {}
    rows[f"{given.suite}, {given.sampler}, width {given.width}"] = row | {"spaces": spaces}
    given.output.write_text(json.dumps(rows, indent=1, sort_keys=True) + "\n")


if __name__ == "__main__":
    main()
