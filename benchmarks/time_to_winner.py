"""How soon each tuner has a winner, from cold caches, and how the winners compare side by side.

Usage: python -m benchmarks.time_to_winner [--subject NAME]... [--tuner NAME]... [--output FILE]

Each tuner runs in a new process, with empty caches and an empty database, and at its default budget. Its
clock starts once torch, Triton and the inputs are ready, so it includes importing warptune and starting
workers; `process_s` is the whole process. Each part replaces its own entry in the file as it finishes,
and a subject's winners are then timed again together. `--tuner none` does only that.
"""

import argparse
import json
import sys
import time
from pathlib import Path
from statistics import median
from typing import Any

import torch
import triton

import warptune
from benchmarks import cold
from benchmarks.tuning_subjects import SUBJECTS, Size, Subject

TUNERS = ("triton", "registered", "drop_in")
TARGETS = {"registered": 8.0, "drop_in": 4.0}
WITHIN = 1.03
ROUNDS = 101


def tune(subject: Subject, tuner: str) -> dict[str, Any]:
    """Runs in the process that `in_new_process` starts."""
    inputs = subject.inputs(Size(subject.n), "cuda")
    out = torch.empty_like(inputs[0])
    torch.cuda.synchronize()
    began = time.monotonic()
    if tuner == "registered":
        import benchmarks.registered_subjects  # noqa: F401

        tuned = warptune.tune(f"timed_{subject.jit.__name__}", {"n": subject.n})
        config, measured = tuned.config, tuned.trials
    else:
        autotune = triton.autotune if tuner == "triton" else warptune.autotune
        kernel = autotune(subject.configs, key=["n"])(subject.jit)
        kernel[subject.grid](*inputs, out, subject.n)
        torch.cuda.synchronize()
        config = {name: kernel.best_config.all_kwargs()[name] for name in subject.knobs}
        measured = len(kernel.configs_timings)
    return {"seconds": round(time.monotonic() - began, 2), "measured": measured, "config": config}


def in_new_process(subject: str, tuner: str) -> dict[str, Any]:
    began = time.monotonic()
    part = cold.run("benchmarks.time_to_winner", "--part", subject, tuner)
    return {**part, "process_s": round(time.monotonic() - began, 2)}


def retime(subject: Subject, parts: dict[str, Any]) -> None:
    """Checks each winner, and adds its median time over interleaved rounds from a cold L2."""
    from warptune.tuner.measure.timers import CudaTimer

    inputs = subject.inputs(Size(subject.n), "cuda")
    expected, out = subject.reference(*inputs), torch.empty_like(inputs[0])
    watch, timers = CudaTimer(f"cuda:{torch.cuda.current_device()}"), {}
    for tuner, part in parts.items():

        def launch(config: dict[str, int] = part["config"]) -> None:
            subject.jit[subject.grid](*inputs, out, subject.n, **config)

        out.fill_(torch.nan)
        launch()
        part["relative_error"] = float((out - expected).norm() / expected.norm())
        timers[tuner] = watch.wrap(launch)
    samples: dict[str, list[float]] = {tuner: [] for tuner in timers}
    for number in range(ROUNDS):
        for tuner in list(timers)[:: -1 if number % 2 else 1]:
            samples[tuner].append(timers[tuner]())
    for tuner, part in parts.items():
        part["winner_us"] = median(samples[tuner])


def compare(parts: dict[str, Any]) -> None:
    """Adds each of our tuners' ratios to Triton's, and whether they meet its target."""
    for tuner, target in TARGETS.items():
        if "triton" in parts and tuner in parts:
            ours, theirs = parts[tuner], parts["triton"]
            sooner, slower = theirs["seconds"] / ours["seconds"], ours["winner_us"] / theirs["winner_us"]
            met = sooner >= target and slower <= WITHIN and ours["relative_error"] < 1e-3
            ours |= {"times_sooner": round(sooner, 2), "winner_ratio": round(slower, 4), "meets_target": met}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--subject", action="append", choices=SUBJECTS)
    parser.add_argument("--tuner", action="append", choices=[*TUNERS, "none"])
    parser.add_argument("--output", type=Path, default=Path("benchmarks/results/time_to_winner.json"))
    parser.add_argument("--part", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if not torch.cuda.is_available() or triton.knobs.runtime.interpret:
        sys.exit("This benchmark needs a GPU, and TRITON_INTERPRET unset.")
    if options.part:
        print(json.dumps(tune(SUBJECTS[options.part[0]], options.part[1])))
        return
    report = cold.report(options.output, torch.cuda.get_device_name())
    for name in options.subject or SUBJECTS:
        subject = SUBJECTS[name]
        entry = report.setdefault("subjects", {}).setdefault(name, {"tuners": {}})
        entry |= {"n": subject.n, "configs": len(subject.configs)}
        for tuner in [tuner for tuner in options.tuner or TUNERS if tuner != "none"]:
            entry["tuners"][tuner] = in_new_process(name, tuner)
            cold.save(options.output, report)
            print(name, tuner, entry["tuners"][tuner], flush=True)
        retime(subject, entry["tuners"])
        compare(entry["tuners"])
        cold.save(options.output, report)
        print(name, json.dumps(entry["tuners"], indent=1), flush=True)


if __name__ == "__main__":
    main()
