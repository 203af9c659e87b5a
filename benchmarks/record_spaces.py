"""Times every legal config of a few built-in problems, and writes each space as a Kernel Tuner cache.

Usage: python -m benchmarks.record_spaces OUTPUT_DIR [--device D]
"""

import argparse
import random
import time
from concurrent.futures import Future
from pathlib import Path
from statistics import median

from warptune.bench.run import model_name
from warptune.service import tuning
from warptune.service.exchange import files, kernel_tuner
from warptune.service.exchange.recording import Entry, Labels, Recording
from warptune.tuner.backends import devices
from warptune.tuner.measure.engine import Runner
from warptune.tuner.records import Failure, Trial, now
from warptune.tuner.workers.session import open_session

# The quickest to compile come first.
PROBLEMS = {
    "sum-flat": ("reduce", {"shape": (2**24,)}),
    "sum-odd-rows": ("reduce", {"shape": (211, 100003), "dim": 1}),
    "scan-rows": ("scan", {"shape": (2048, 8192), "dim": 1}),
    "scan-flat": ("scan", {"shape": (2**24,)}),
}
SAMPLES = 11


def measure(runner: Runner, built: Trial) -> Entry:
    if built.status != "ok":
        return Entry(built.config, built.status, measured_at=now())
    try:
        runner.check(built)
        samples = runner.sample(built.config, SAMPLES)
    except Failure as failure:
        return Entry(built.config, failure.status, measured_at=now())
    return Entry(built.config, "ok", "", median(samples), tuple(samples), now())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, metavar="OUTPUT_DIR")
    parser.add_argument("--device", default="cuda:0")
    arguments = parser.parse_args()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    local, began = devices.find_attached(arguments.device), time.monotonic()
    with open_session(local) as session:
        spaces = {name: tuning.Order.of(*problem, local).space for name, problem in PROBLEMS.items()}
        builds: dict[str, list[Future[Trial]]] = {}
        for name, space in spaces.items():
            configs = [config for variant in space.order() for config in space.ranked(variant)]
            # Clock drift then follows no knob, and configs that share their code seldom compile it at once.
            random.Random(0).shuffle(configs)
            builds[name] = [session.compiler.submit(space, config) for config in configs]
        for name, space in spaces.items():
            session.runner.prepare(space, 0)
            entries = [measure(session.runner, build.result()) for build in builds[name]]
            entries.sort(key=lambda entry: (entry.config.variant, space.position(entry.config)))
            variants = {variant: list(space.variants[variant].knobs) for variant in space.order()}
            labels = Labels(
                space.kernel.name, local.device.name, space.kernel.values(space.problem), variants
            )
            file = arguments.folder / f"{name}_{model_name(local.device)}.json.gz"
            files.write_text(file, kernel_tuner.write(Recording(labels, entries, space.problem.shape)))
            failed = sum(entry.status != "ok" for entry in entries)
            print(
                f"{file}: {len(entries)} configs, {failed} failed, {time.monotonic() - began:.0f} s",
                flush=True,
            )


if __name__ == "__main__":
    main()
