"""One tune of a range, against a tune of each of 30 sizes that it never measured.

Usage: python -m benchmarks.ranges [--subject NAME]... [--part NAME]... [--separate N] [--output FILE]

The parts `range` and `singles` each run in a new process, with empty caches and an empty database, at their
default budgets. The single tunes share theirs, so a later one compiles little and starts from its neighbours'
winners. Each is a call of `warptune.tune`, which starts its own workers. With `--separate N` only the first N
are. The others share one set of workers, so the total is less than a user's would be. The part
`race` times what the range serves beside each single tune's winner, in interleaved rounds. Each part
replaces its own entry in the file as it finishes, and needs the entries of those before it.

The sizes are drawn evenly on a log scale, and a third of them are multiples of 16. Any that the range's tune
measured is drawn again, so the smallest sizes, which it measures all of, are absent.
"""

import argparse
import json
import random
import sys
import time
from pathlib import Path
from statistics import geometric_mean, median
from typing import Any, NamedTuple

import torch

import benchmarks.range_subjects  # noqa: F401
import warptune
from benchmarks import cold
from warptune import source
from warptune.kernels.core import registry
from warptune.kernels.core.space import Config, Space
from warptune.service import tuning
from warptune.tuner.backends import devices
from warptune.tuner.measure.engine import race
from warptune.tuner.measure.local import LocalRunner
from warptune.tuner.records import Trial
from warptune.tuner.workers.session import open_session

PARTS = ("range", "singles", "race")
SIZES, ROUNDS = 30, 41
MOST_CONFIGS, WITHIN, SOONER = 8, 1.03, 5.0


class Subject(NamedTuple):
    kernel: str
    device: str
    field: str
    largest: int
    others: dict[str, Any]

    def problem(self, size: int | str) -> dict[str, Any]:
        return {**self.others, self.field: size}


SUBJECTS = {
    "matmul": Subject("ranged_matmul", "cuda:0", "m", 8192, {"n": 4096, "k": 4096}),
    "softmax": Subject("ranged_softmax", "cuda:0", "n", 8192, {"rows": 4096}),
    # Not part of the target: it lets the benchmark be tried without a GPU.
    "cpu-scan": Subject("scan", "cpu", "shape", 2**20, {}),
}


def unseen(subject: Subject, seen: set[int], count: int, seed: int) -> list[int]:
    draw, found = random.Random(seed), list[int]()
    while len(found) < count:
        size = round(subject.largest ** draw.random())
        size = size // 16 * 16 if len(found) % 3 == 0 else size
        if size and size not in seen and size not in found:
            found.append(size)
    return found


def tune_range(subject: Subject, count: int, seed: int) -> dict[str, Any]:
    began = time.monotonic()
    tuned = warptune.tune(subject.kernel, subject.problem(f"1..{subject.largest}"), device=subject.device)
    seconds = time.monotonic() - began
    trials = source.current().export(subject.kernel).results
    seen = {int(torch.tensor(trial.problem[subject.field]).prod()) for trial in trials}
    answers = {
        size: warptune.best(subject.kernel, subject.problem(size), device=subject.device)
        for size in unseen(subject, seen, count, seed)
    }
    return {
        "seconds": round(seconds, 2),
        "configs": [[item.variant, item.config] for item in tuned.configs],
        "configs_tried": tuned.trials,
        "sizes_measured": tuned.sizes,
        "trials": len(trials),
        "reported_loss": tuned.loss,
        "seed": seed,
        "served": {size: [answer.variant, answer.config] for size, answer in answers.items()},
    }


def tune_singles(subject: Subject, sizes: list[str], separate: int) -> dict[str, Any]:
    began, winners, local = time.monotonic(), {}, devices.find_attached(subject.device)

    def note(size: str, tuned: Any) -> None:
        winners[size] = [tuned.variant, tuned.config]
        print(f"{subject.field}={size} at {time.monotonic() - began:.0f} s", file=sys.stderr, flush=True)

    for size in sizes[:separate]:
        note(size, warptune.tune(subject.kernel, subject.problem(size), device=subject.device))
    found = {"separate": len(winners), "separate_s": round(time.monotonic() - began, 2)}
    if shared := sizes[separate:]:
        with open_session(local) as session:
            for size in shared:
                order = tuning.Order.of(subject.kernel, subject.problem(size), local)
                note(size, tuning.tune(source.current(), session, order))
    return {"seconds": round(time.monotonic() - began, 2), **found, "winners": winners}


def race_both(subject: Subject, entry: dict[str, Any]) -> dict[str, Any]:
    """Both are checked first. One config on both sides is still timed twice, so noise counts as it falls."""
    kernel, device = registry.get(subject.kernel), devices.find_attached(subject.device).device
    runner, times = LocalRunner(subject.device), {}
    for size, served in entry["range"]["served"].items():
        pair = [Config.of(*served), Config.of(*entry["singles"]["winners"][size])]
        runner.prepare(
            Space(kernel, kernel.parse(subject.problem(size)), device.backend, arch=device.arch), 0
        )
        for config in pair:
            runner.check(Trial(config))
        rounds = race(lambda side, pair=pair: runner.sample(pair[side], 1)[0], [0, 1], ROUNDS)  # type: ignore[misc]
        times[size] = {"range_us": median(rounds[0]), "single_us": median(rounds[1])}
    ratios = [item["range_us"] / item["single_us"] for item in times.values()]
    ratio, sooner = geometric_mean(ratios), entry["singles"]["seconds"] / entry["range"]["seconds"]
    few = (
        len({repr(x) for x in (*entry["range"]["configs"], *entry["range"]["served"].values())})
        <= MOST_CONFIGS
    )
    return {
        "times": dict(sorted(times.items(), key=lambda item: int(item[0]))),
        "ratio": round(ratio, 4),
        "worst_ratio": round(max(ratios), 4),
        "times_sooner": round(sooner, 2),
        "meets_target": len(times) >= SIZES and few and ratio <= WITHIN and sooner >= SOONER,
    }


def run_part(
    part: str, subject: Subject, entry: dict[str, Any], options: argparse.Namespace
) -> dict[str, Any]:
    if part == "range":
        return tune_range(subject, options.sizes, options.seed)
    if part == "singles":
        return tune_singles(subject, list(entry["range"]["served"]), options.separate)
    return race_both(subject, entry)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--subject", action="append", choices=SUBJECTS)
    parser.add_argument("--part", action="append", choices=PARTS)
    parser.add_argument(
        "--separate", type=int, default=SIZES, help="Single tunes that start their own workers."
    )
    parser.add_argument("--sizes", type=int, default=SIZES, help="Fewer cannot meet the target.")
    parser.add_argument("--seed", type=int, default=0, help="Of the sizes.")
    parser.add_argument("--output", type=Path, default=Path("benchmarks/results/ranges.json"))
    parser.add_argument("--child", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.child:
        name, part = options.child
        print(json.dumps(run_part(part, SUBJECTS[name], json.load(sys.stdin), options)))
        return
    names = options.subject or ["matmul", "softmax"]
    if any(SUBJECTS[name].device != "cpu" for name in names) and not torch.cuda.is_available():
        sys.exit("This benchmark needs a GPU.")
    report = {"subjects": {}} | cold.report(options.output, devices.attached()[0].device.name)
    for name in names:
        for part in (part for part in PARTS if part in (options.part or PARTS)):
            before, entry = PARTS[: PARTS.index(part)], report["subjects"].get(name, {})
            if missing := [key for key in before if key not in entry]:
                sys.exit(f"The part {part} of {name} needs {missing[0]} first.")
            entry = {key: entry[key] for key in before}
            found = cold.run("benchmarks.ranges", *sys.argv[1:], "--child", name, part, given=entry)
            report["subjects"][name] = entry | {part: found}
            cold.save(options.output, report)
            print(name, part, {key: x for key, x in found.items() if not isinstance(x, dict)}, flush=True)


if __name__ == "__main__":
    main()
