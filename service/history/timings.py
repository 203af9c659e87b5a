"""Judges times that another tool measured, by the rules and the histories of `warptune check`."""

import math
from collections.abc import Callable
from dataclasses import replace
from statistics import median
from typing import Annotated, Self
from uuid import uuid4

import numpy as np
from pydantic import Field, model_validator

from warptune.kernels.core.fields import Values
from warptune.service import limits
from warptune.service.exchange.uploads import is_model
from warptune.service.forms import MAX_US, Body, Form, Line, Microseconds, Name
from warptune.service.history import verdicts
from warptune.service.history.changes import MAD_TO_SIGMA
from warptune.service.history.records import (
    Baseline,
    BaselineQuestion,
    Baselines,
    Case,
    Environment,
    Run,
    Subject,
    backend_of,
    outcome_of,
)
from warptune.tuner.backends.models import common, device_id
from warptune.tuner.measure import significance
from warptune.tuner.records import now

# Runs on a CPU differ by too much for 5% to pass before its history is long.
THRESHOLDS = {"cuda": 0.05, "cpu": 0.15}
# Samples that follow each other are not independent, so they count as at most this many rounds.
ROUNDS = 10
_GONE = "It is no longer in the results. Retire it, or give each set of benchmarks a suite of its own."

Text = Annotated[str, Field(max_length=limits.TEXT)]
Threshold = Annotated[float, Field(ge=0.001, le=10, strict=True)]


class Timing(Form):
    """One of: `samples_us` in order; their median `time_us`, with any `stddev_us` and `count`; or why it
    `failed` or was `skipped`."""

    name: Annotated[Text, Field(min_length=1)]
    samples_us: list[Microseconds] = Field(default_factory=list)
    time_us: Microseconds | None = None
    stddev_us: Annotated[float, Field(ge=0, le=MAX_US)] = 0
    count: Annotated[int, Field(ge=1)] = 1
    failed: Text | None = None
    skipped: Text | None = None
    threshold: Threshold | None = None

    @model_validator(mode="after")
    def _has_one_outcome(self) -> Self:
        if (
            sum(x is not None for x in (self.samples_us or None, self.time_us, self.failed, self.skipped))
            != 1
        ):
            raise ValueError("give exactly one of samples_us, time_us, failed and skipped")
        return self

    def summary(self) -> tuple[significance.Timed, tuple[float, ...]]:
        """With its rounds, if it has samples. Medians throughout, since one sample can take a hundredfold."""
        count = len(self.samples_us) or self.count
        rounds = count if count < 15 else min(count // 3, ROUNDS)
        if self.time_us is not None:
            scatter = math.log1p(self.stddev_us / self.time_us) * math.sqrt(rounds / count)
            return significance.Timed(self.time_us, scatter, rounds), ()
        times, time_us = (
            [median(part.tolist()) for part in np.array_split(self.samples_us, rounds)],
            median(self.samples_us),
        )
        scatter = MAD_TO_SIGMA * median(abs(math.log(time / time_us)) for time in times)
        return significance.Timed(time_us, scatter, rounds), tuple(map(verdicts.rounded, times))


class TimingsForm(Body):
    """`device` is a GPU's name or id, or a CPU's name after `cpu-`. Without `base_branch`, that is main,
    master or no branch. A `partial` run leaves cases out, and `retired` names those that have gone for
    good."""

    id: str = Field(default_factory=lambda: uuid4().hex)
    project: Annotated[Line, Field(min_length=1)]
    suite: Line = ""
    tool: Name = "timings"
    device: Line
    commit: Line = ""
    branch: Line = ""
    base_branch: Line | None = None
    dirty: bool = False
    threshold: Threshold | None = None
    partial: bool = False
    retired: list[Text] = Field(default_factory=list, max_length=limits.CASES)
    environment: Environment = Environment()
    cases: Annotated[list[Timing], Field(max_length=limits.CASES)]

    @model_validator(mode="after")
    def _names_each_case_once(self) -> Self:
        seen = set()
        for case in self.cases:
            if case.name in seen:
                raise ValueError(f"two cases are named {case.name!r}; check them as two suites (--name)")
            seen.add(case.name)
        return self

    def subject(self, name: str) -> Subject:
        """Two programs may have the same names for their benchmarks."""
        problem: Values = {"benchmark": name} | ({"suite": self.suite} if self.suite else {})
        return Subject(name=name, kernel=self.tool, problem=problem)

    def question(self, names: list[str]) -> BaselineQuestion:
        usual = ("", "main", "master") if self.base_branch is None else (self.base_branch,)
        return BaselineQuestion(
            project=self.project,
            suite=self.suite or f"{self.project}/{self.tool}"[-200:],
            device=model_of(self.device),
            on_base_branch=self.branch in usual,
            subjects=list(map(self.subject, names)),
        )


def model_of(name: str) -> str:
    """`H100`, the driver's name for one and its id all mean one model."""
    return known.id if (known := common(name)) else name if is_model(name) else device_id(name)


def judged(form: TimingsForm, recall: Callable[[BaselineQuestion], Baselines]) -> Run:
    timings = [timing for timing in form.cases if timing.name not in form.retired]
    known = recall(question := form.question(names := [timing.name for timing in timings]))
    backend = backend_of(question.device)
    threshold = form.threshold or THRESHOLDS[backend]
    cases = []
    for timing, subject, baseline in zip(timings, question.subjects, known.baselines, strict=True):
        case = Case(**vars(subject), verdict="new", threshold=timing.threshold or threshold)
        cases.append(_judged(case, timing, baseline, backend, len(timings)))
    listed = {*names, *form.retired}
    gone = [] if form.partial else [subject for subject in known.expected if subject.name not in listed]
    cases += [
        Case(**vars(subject), verdict="vanished", reason=_GONE, threshold=threshold) for subject in gone
    ]
    unfit = form.partial or (form.dirty and any(known.baselines))
    return Run(
        **{
            name: getattr(form, name)
            for name in ("id", "commit", "branch", "dirty", "partial", "environment")
        },
        project=question.project,
        suite=question.suite,
        device=question.device,
        moves_baseline=question.on_base_branch
        and not unfit
        and (outcome_of(cases) != "empty" or bool(form.retired)),
        started_at=now(),
        seconds=0,
        outcome=outcome_of(cases),
        retired=list(map(form.subject, form.retired)),
        cases=cases,
    )


def _judged(case: Case, timing: Timing, baseline: Baseline | None, backend: str, count: int) -> Case:
    if timing.failed is not None:
        return replace(case, verdict="wrong", reason=timing.failed)
    if timing.skipped is not None:
        return replace(case, verdict="skipped", reason=timing.skipped)
    own, rounds_us = timing.summary()
    case = replace(case, time_us=verdicts.rounded(own.time_us), rounds_us=rounds_us)
    if baseline is None:
        return case
    # On a CPU these tools time many calls at once, so the timer's steps do not matter.
    timer_us, history = significance.TIMER_US * (backend != "cpu"), [x.time_us for x in baseline.points]
    estimate = significance.against_history(
        own, history, baseline.spread, baseline.spread_dof, backend, timer_us
    )
    verdict = significance.judge(estimate, case.threshold, count, looks=1)
    reasons = {
        "regression": f"{verdicts.slower(estimate, case.threshold)}.",
        "inconclusive": verdicts.doubt(estimate, case.threshold),
    }
    return replace(
        case,
        **verdicts.figures(own.time_us, estimate),
        verdict=verdict,
        reason=reasons.get(verdict, ""),
        notes=verdicts.timer_notes(estimate, case.threshold),
    )
