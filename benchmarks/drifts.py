"""Plays made-up histories to the drift detector and the recovery rule, judging after every run.

python -m benchmarks.drifts [--histories 100] [--seed 0]

No run is given a failing verdict of its own, so whatever is found is found in the history alone.
"""

import argparse
import json
import math
from dataclasses import dataclass
from pathlib import Path
from statistics import median

import numpy as np
from scipy.signal import lfilter

from warptune.service.history import drift, recovery
from warptune.service.history.levels import Levels, Reading
from warptune.service.history.points import WINDOW

RESULTS = Path(__file__).with_name("results") / "drifts.json"
FLAT_RUNS, SETTLED_RUNS, WATCHED_RUNS = 500, 50, 100


@dataclass(frozen=True)
class Machine:
    """`noise` is the standard deviation of a run's log time, and `slowdown` the size that is planted.

    On a `busy` one, half the variance is in spells that last several runs, and both halves have the tails of
    Student's t with 3 degrees of freedom. The copy feels the spells, and has as much noise of its own.
    """

    noise: float
    threshold: float
    slowdown: float
    busy: bool = False
    copies: bool = True

    def readings(self, code, random):
        """`code` is the log of how much slower the code is at each run."""

        def shocks():
            shape = (
                random.standard_t(3, len(code)) / math.sqrt(6) if self.busy else random.normal(size=len(code))
            )
            return self.noise * shape

        spells = lfilter([0.6], [1, -0.8], shocks()) if self.busy else 0
        times, copies = 100 * np.exp(code + spells + shocks()), 50 * np.exp(spells + shocks())
        same = {"verdict": "pass", "threshold": self.threshold}
        return [
            Reading(run=str(at), commit=str(at), time_us=time, copy_us=copy if self.copies else None, **same)
            for at, (time, copy) in enumerate(zip(times.tolist(), copies.tolist(), strict=True))
        ]


MACHINES = {
    "GPU, 0.3%": Machine(0.003, 0.02, 0.03),
    "GPU, 1%, shared": Machine(0.01, 0.02, 0.05, busy=True),
    "CPU, 5%": Machine(0.05, 0.05, 0.2, busy=True),
    "CPU, 15%": Machine(0.15, 0.05, 0.6, busy=True),
    "CPU, 10%, no copy_us": Machine(0.1, 0.05, 0.4, busy=True, copies=False),
}


def first_drift(readings, start=1):
    """How many runs it took to open one, or None."""
    ends = range(start, len(readings) + 1)
    return next((end for end in ends if drift.find(Levels(readings[max(end - WINDOW, 0) : end]))), None)


def first_recovery(readings, slowdown, start):
    """The same for closing a regression that began after the settled runs."""
    for end in range(start, len(readings) + 1):
        levels = Levels(readings[:end], {str(SETTLED_RUNS)})
        if recovery.find(levels, SETTLED_RUNS, "", 100, 100 * (1 + slowdown)) is not None:
            return end
    return None


def measure(machine, histories, random):
    size, flat = math.log1p(machine.slowdown), np.zeros(SETTLED_RUNS)
    slow = np.full(WATCHED_RUNS, size)

    def play(parts, judge, *arguments):
        ends = [judge(machine.readings(np.concatenate(parts), random), *arguments) for _ in range(histories)]
        return [end for end in ends if end is not None]

    def delays(ends, since):
        return {"found": len(ends), "median_runs": median(ends) - since if ends else None}

    ramp, fixed_at = np.linspace(0, size, WATCHED_RUNS), SETTLED_RUNS + 10
    return {
        "false_drifts": len(play([np.zeros(FLAT_RUNS)], first_drift)),
        "step": delays(play([flat, slow], first_drift, SETTLED_RUNS + 1), SETTLED_RUNS),
        "ramp": delays(play([flat, ramp, slow], first_drift, SETTLED_RUNS + 1), SETTLED_RUNS),
        "false_closings": len(play([flat, slow], first_recovery, machine.slowdown, SETTLED_RUNS + 2)),
        "fix": delays(
            play([flat, slow[:10], flat], first_recovery, machine.slowdown, fixed_at + 1), fixed_at
        ),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--histories", type=int, default=100, help="of each kind, on each machine")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--output", type=Path, default=RESULTS)
    options = parser.parse_args()
    figures = {"histories": options.histories, "seed": options.seed}
    random = np.random.default_rng(options.seed)
    for name, machine in MACHINES.items():
        figures[name] = measure(machine, options.histories, random)
        print(name, json.dumps(figures[name]), flush=True)
    options.output.write_text(json.dumps(figures, indent=1) + "\n")


if __name__ == "__main__":
    main()
