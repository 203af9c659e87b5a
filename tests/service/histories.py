"""Made-up runs, and a base branch that records them."""

import random
from dataclasses import replace
from datetime import timedelta
from statistics import geometric_mean
from uuid import uuid4

from warptune.service.history import baselines, regressions, runs
from warptune.service.history.records import BaselineQuestion, Case, Environment, Run, Subject, outcome_of
from warptune.tuner.records import now

DEVICE = "l40s-48gb"
SUBJECT = Subject(name="rows", kernel="blur", problem={"shape": (4096, 1000), "dtype": "float32"})
BEGAN = now() - timedelta(days=400)


def case(time_us, verdict="pass", **fields):
    rounds = (time_us,) * 3 if time_us else ()
    usual = {"threshold": 0.02, "variant": "serial", "config": {"tile": 256}, "rounds_us": rounds}
    return Case(**vars(SUBJECT) | usual | fields, verdict=verdict, time_us=time_us)


def run(hour, *cases, **fields):
    """On the base branch, of the commit c<hour>."""
    made = Run(
        id=uuid4().hex,
        suite="nightly",
        device=DEVICE,
        commit=f"c{hour}",
        branch="main",
        moves_baseline=True,
        environment=Environment(driver="580", compiler="triton 3.6.0"),
        started_at=BEGAN + timedelta(hours=hour),
        seconds=12.5,
        outcome=outcome_of(list(cases)),
        cases=list(cases),
    )
    return replace(made, **fields)


def question(on_base_branch=True, subjects=(SUBJECT,), **fields):
    place = {"suite": "nightly", "device": DEVICE} | fields
    return BaselineQuestion(**place, on_base_branch=on_base_branch, subjects=list(subjects))


class Branch:
    """Each run is an hour after the last, and its commit is c0, c1 and so on."""

    def __init__(self, store, project="nightly"):
        self.store, self.project, self.hour, self._random = store, project, -1, random.Random(0)

    def record(self, measured, **fields):
        self.hour += 1
        return runs.record(self.store, run(self.hour, measured, project=self.project, **fields), "builder")

    def check(self, *times, noise=0.0, **fields):
        """Judges each time against the baseline by the threshold alone, and returns the last run."""
        for time_us in (x * self._random.lognormvariate(0, noise) for x in times):
            level = self.level()
            if level is None:
                measured = case(time_us, "new")
            else:
                verdict = (
                    "regression" if time_us > 1.02 * level else "faster" if time_us < level / 1.02 else "pass"
                )
                measured = case(time_us, verdict, baseline_us=level)
            last = self.record(measured, **fields)
        return last

    def passes(self, *times, noise=0.0, verdict="pass", **fields):
        return [
            self.record(case(x * self._random.lognormvariate(0, noise), verdict), **fields) for x in times
        ]

    def paired(self, base_us, time_us, verdict="pass", base=None):
        return self.record(case(time_us, verdict, baseline_us=base_us), base_commit=base or f"c{self.hour}")

    def baseline(self, on_base_branch=True):
        return baselines.baselines(self.store, question(on_base_branch, project=self.project)).baselines[0]

    def level(self, on_base_branch=True):
        found = self.baseline(on_base_branch)
        return found and round(geometric_mean(point.time_us for point in found.points), 6)

    def regressions(self):
        return regressions.listed(self.store).items[::-1]

    def states(self):
        return [item.state for item in self.regressions()]

    def acknowledge(self):
        return regressions.acknowledge(self.store, self.regressions()[-1].id, "the price of accuracy", "ann")
