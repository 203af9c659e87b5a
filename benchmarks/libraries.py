"""Operations of fla-core and Liger, unedited, under Triton's autotuner and under `warptune.patch()`.

Usage: python -m benchmarks.libraries [--operation NAME]... [--tuner NAME]... [--timeout S] [--output FILE]

Each part is a forward and backward step in a new process, with empty caches and an empty database:

  triton    Triton's autotuner, on the whole lists
  one       the first config of each list, which is the least that any tuner could take
  warptune  warptune, on the whole lists
  shipped   warptune with WARPTUNE_CONFIGS, from the last `warptune` part

`import_s` is the import of the library and of warptune, and `first_s` the step after it. `error` is the
largest relative distance of an output or gradient from Triton's, or else from `one`'s, estimated from random
projections. Each part replaces its own entry in the file as it finishes.
"""

import argparse
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from importlib.metadata import version
from pathlib import Path
from statistics import median
from typing import Any

import torch
import triton
from triton.runtime.autotuner import Autotuner

from benchmarks.library_operations import OPERATIONS, Sizes

TUNERS = ("triton", "one", "warptune", "shipped")
WINNERS = Path("build/libraries")
STEPS, WARM_UP_S = 101, 0.5
PROJECTIONS = 16
WITHIN, MAX_ERROR = 1.03, 0.02


def keep_first_configs() -> None:
    def prune(self: Any, kwargs: Any, real: Any = Autotuner.prune_configs) -> list[Any]:
        return real(self, kwargs)[:1]

    Autotuner.prune_configs, Autotuner._bench = prune, lambda *_, **__: [1.0] * 3


def projected(x: torch.Tensor) -> list[float]:
    """Sums under random signs, which keep distances between tensors."""
    generator, flat = torch.Generator(x.device).manual_seed(2), x.flatten().float()
    signs = (torch.randn(flat.shape, generator=generator, device=x.device).sign() for _ in range(PROJECTIONS))
    return [float(f"{(flat * sign).sum(dtype=torch.float64):.6g}") for sign in signs]


def measure(operation: str, tuner: str) -> dict[str, Any]:
    """Runs in the process that `cold` starts."""

    def timed() -> tuple[float, list[torch.Tensor]]:
        torch.cuda.synchronize()
        began, results = time.perf_counter(), step()
        torch.cuda.synchronize()
        return time.perf_counter() - began, results

    torch.zeros(1, device="cuda")
    began = time.perf_counter()
    if tuner == "one":
        keep_first_configs()
    elif tuner != "triton":
        import warptune

        warptune.patch()
    step = OPERATIONS[operation].step(Sizes(), "cuda")
    part: dict[str, Any] = {"import_s": round(time.perf_counter() - began, 2)}
    first_s, first = timed()
    began = time.perf_counter()
    while time.perf_counter() - began < WARM_UP_S:
        warm = timed()[1]
    part |= {
        "first_s": round(first_s, 2),
        "warm_ms": round(1e3 * median(timed()[0] for _ in range(STEPS)), 4),
    }
    if tuner in ("warptune", "shipped"):
        from warptune.dropin import journal

        journal.print_summary()
        entries = [entry for own in journal.entries.values() for entry in own.values()]
        part |= {
            "keys": len(entries),
            "tuned": sum(entry.origin == "tuned" for entry in entries),
            "unchecked": sum(not entry.checked for entry in entries),
            "wrong_configs": sum(entry.wrong for entry in entries),
        }
    return part | {"projections": [projected(x) for x in (*first, *warm)]}


def cold(operation: str, tuner: str, timeout_s: float) -> dict[str, Any]:
    winners = WINNERS / f"{operation}.json"
    if tuner == "shipped" and not winners.exists():
        return {"failed": "the warptune part has to run first"}
    with tempfile.TemporaryDirectory() as folder:
        environment = {name: x for name, x in os.environ.items() if not name.startswith("WARPTUNE_")}
        environment |= {
            name: f"{folder}/{name}" for name in ("TRITON_CACHE_DIR", "CUDA_CACHE_PATH", "XDG_CACHE_HOME")
        }
        environment["WARPTUNE_DB"] = f"sqlite:///{folder}/empty.db"
        environment |= {"WARPTUNE_CONFIGS": str(winners)} if tuner == "shipped" else {}
        command = [sys.executable, "-m", "benchmarks.libraries", "--part", operation, tuner, f"{folder}/part"]
        with subprocess.Popen(command, env=environment, start_new_session=True) as process:
            try:
                code = process.wait(timeout_s)
            except subprocess.TimeoutExpired:
                return {"failed": f"not done after {timeout_s:g} s"}
            finally:
                if process.poll() is None:
                    os.killpg(process.pid, signal.SIGKILL)  # with its compilers
        if code:
            return {"failed": f"exit code {code}"}
        if tuner == "warptune":
            WINNERS.mkdir(parents=True, exist_ok=True)
            export = [sys.executable, "-m", "warptune", "export", str(winners), "--winners", "--force"]
            subprocess.run(export, env=environment, check=False)
        return json.loads(Path(folder, "part").read_text())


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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--operation", action="append", choices=OPERATIONS)
    parser.add_argument("--tuner", action="append", choices=TUNERS)
    parser.add_argument("--timeout", type=float, default=600, help="seconds for each part")
    parser.add_argument("--output", type=Path, default=Path("benchmarks/results/libraries.json"))
    parser.add_argument("--part", nargs=3, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if not torch.cuda.is_available() or triton.knobs.runtime.interpret:
        sys.exit("This benchmark needs a GPU, and TRITON_INTERPRET unset.")
    if options.part:
        Path(options.part[2]).write_text(json.dumps(measure(*options.part[:2])))
        return
    versions = {"torch": torch.__version__, "triton": triton.__version__}
    machine = {
        "device": torch.cuda.get_device_name(),
        "cores": len(os.sched_getaffinity(0)),
        "versions": versions | {name: version(name) for name in ("fla-core", "liger-kernel")},
        "sizes": str(Sizes()),
    }
    report = (
        json.loads(options.output.read_text()) if options.output.exists() else machine | {"operations": {}}
    )
    if any(report[name] != value for name, value in machine.items()):
        sys.exit(f"{options.output} is from another machine or other versions; name another --output.")
    for operation in options.operation or OPERATIONS:
        parts = report["operations"].setdefault(operation, {})
        for tuner in options.tuner or TUNERS:
            parts[tuner] = cold(operation, tuner, options.timeout)
            compare(parts)
            options.output.write_text(json.dumps(report, separators=(",", ":")) + "\n")
            print(operation, tuner, {k: x for k, x in parts[tuner].items() if k != "projections"}, flush=True)


if __name__ == "__main__":
    main()
