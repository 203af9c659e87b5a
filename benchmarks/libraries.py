"""Operations of fla-core and Liger, unedited, under Triton's autotuner and under `warptune.patch()`.

Usage: python -m benchmarks.libraries [--operation NAME]... [--tuner NAME]... [--together] [--output FILE]

Each part is a forward and backward step in a new process, with empty caches and an empty database:

  triton    Triton's autotuner, on the whole lists
  one       the first config of each list, with no tuning
  warptune  warptune, on the whole lists
  shipped   warptune with WARPTUNE_CONFIGS, from the `warptune` part

`first_s` is the first step, after the library's import. The processes then take turns at warm steps. `error`
is the largest relative distance of an output or gradient from Triton's, or else from `one`'s, estimated from
random projections.

All parts but `warptune` use one core. With `--together` they run for all operations at once, and what Triton
waits for the GPU is left out of its time. An operation is written to the file as soon as its last part ends.
"""

import argparse
import multiprocessing
import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import ExitStack, suppress
from importlib.metadata import version
from pathlib import Path
from statistics import median
from typing import Any

import torch
import triton

from benchmarks import cold, library_steps, turns
from benchmarks.library_operations import OPERATIONS

TUNERS = ("warptune", "shipped", "one", "triton")
ROUNDS = 30
WITHIN, MAX_ERROR = 1.03, 0.02


class Part:
    """Its process starts at once, and waits. `found` is its entry in the file."""

    def __init__(self, operation: str, tuner: str, folder: Path) -> None:
        self.operation, self.tuner = operation, tuner
        self.found: dict[str, Any] = {}
        own, self._winners = folder / f"{operation}-{tuner}", folder / f"{operation}.json"
        own.mkdir()
        self._environment = cold.environment(own)
        if tuner == "shipped":
            self._environment["WARPTUNE_CONFIGS"] = str(self._winners)
        self._process = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
        self._pid = self._process.submit(library_steps.enter, self._environment)
        self.prepared = self._process.submit(library_steps.prepare, operation, tuner)

    def first(self, timeout_s: float) -> None:
        step = self._process.submit(library_steps.first, self.tuner)
        try:
            self.found |= step.result(timeout_s)
        except Exception as error:
            self.found["failed"] = repr(error) if step.done() else f"not done after {timeout_s:g} s"
            self.close()

    def export(self) -> None:
        command = [sys.executable, "-m", "warptune", "export", str(self._winners), "--winners"]
        subprocess.run(command, env=self._environment, check=False)

    def warm(self) -> float:
        return median(self._process.submit(library_steps.warm).result())

    def close(self) -> None:
        with suppress(ProcessLookupError):
            os.killpg(self._pid.result(), signal.SIGKILL)


def time_warm(parts: list[Part]) -> None:
    rounds = [{part: part.warm() for part in parts[:: (-1) ** number]} for number in range(ROUNDS)]
    for part in parts:
        part.found["warm_ms"] = round(1e3 * median(times[part] for times in rounds), 4)


def compare(parts: dict[str, Any]) -> None:
    """Adds to each of our parts whether its results match, and its ratios to Triton's."""
    done = {tuner: part for tuner, part in parts.items() if "failed" not in part}
    against = next((tuner for tuner in ("triton", "one") if tuner in done), None)
    for ours in (done[tuner] for tuner in ("warptune", "shipped") if against and tuner in done):
        found, expected = (torch.tensor(part["projections"]) for part in (ours, done[str(against)]))
        error = float(((found - expected).norm(dim=1) / expected.norm(dim=1)).max())
        ours |= {"against": against, "error": round(error, 6), "results_match": error <= MAX_ERROR}
        if against == "triton":
            sooner, slower = (
                done[against]["first_s"] / ours["first_s"],
                ours["warm_ms"] / done[against]["warm_ms"],
            )
            ours |= {"times_sooner": round(sooner, 2), "warm_ratio": round(slower, 4)}
            ours["meets_target"] = ours["results_match"] and slower <= WITHIN


def conclude(parts: list[Part]) -> dict[str, Any]:
    """Times one operation's warm steps, ends its processes, and gives its entry."""
    time_warm([part for part in parts if "failed" not in part.found and part.tuner != "one"])
    compare(found := {part.tuner: part.found for part in parts})
    for part in parts:
        part.close()
        part.found.pop("projections", None)
    print(parts[0].operation, {tuner: x.get("warm_ms") for tuner, x in found.items()}, flush=True)
    return {"sizes": str(OPERATIONS[parts[0].operation].sizes), **found}


def run_first(parts: list[Part], together: bool, timeout_s: float, then: Callable[[Part], None]) -> None:
    """The parts are one tuner's."""
    tunes = parts[0].tuner == "warptune"
    at_once = len(parts) if together and not tunes else 1

    def first(part: Part) -> None:
        part.found["at_once"] = at_once
        part.first(timeout_s)
        if part.tuner == "one":  # configs that spill hold gigabytes of the GPU until their process ends
            part.close()
        print(part.operation, part.tuner, part.found.get("failed") or part.found["first_s"], flush=True)
        then(part)

    with ThreadPoolExecutor(at_once) as threads:
        list(threads.map(first, parts))
    with ThreadPoolExecutor() as threads:
        list(threads.map(Part.export, parts if tunes else []))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--operation", action="append", choices=OPERATIONS)
    parser.add_argument("--tuner", action="append", choices=TUNERS)
    parser.add_argument("--together", action="store_true")
    parser.add_argument("--timeout", type=float, default=900, help="seconds for each first step")
    parser.add_argument("--output", type=Path, default=Path("benchmarks/results/libraries.json"))
    options = parser.parse_args()
    if not torch.cuda.is_available() or triton.knobs.runtime.interpret:
        sys.exit("This benchmark needs a GPU, and TRITON_INTERPRET unset.")
    operations = options.operation or list(OPERATIONS)
    tuners = [tuner for tuner in TUNERS if tuner in (options.tuner or TUNERS)]
    if "shipped" in tuners and "warptune" not in tuners:
        sys.exit("--tuner shipped needs --tuner warptune.")
    versions = {name: version(name) for name in ("fla-core", "liger-kernel")}
    kept = cold.report(options.output, torch.cuda.get_device_name(), **versions)
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        parts = [Part(operation, tuner, folder) for operation in operations for tuner in tuners]
        for part in parts:
            stack.callback(part.close)
        for part in parts:
            part.prepared.result()

        def finish(last: Part) -> None:
            if last.tuner == tuners[-1]:
                with turns.turn():
                    own = [part for part in parts if part.operation == last.operation]
                    kept.setdefault("operations", {})[last.operation] = conclude(own)
                    cold.save(options.output, kept)

        for tuner in tuners:
            own = [part for part in parts if part.tuner == tuner]
            run_first(own, options.together, options.timeout, finish)


if __name__ == "__main__":
    main()
