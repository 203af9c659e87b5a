"""The JSON shapes of runs and regressions. A change is a fraction: 0.035 is 3.5% slower."""

import re
from dataclasses import dataclass, field
from datetime import datetime
from typing import Literal

from warptune.kernels.core.declarations import Knob
from warptune.kernels.core.fields import Values

Verdict = Literal["pass", "faster", "new", "skipped", "inconclusive", "regression", "wrong", "vanished"]
Outcome = Literal["pass", "fail", "inconclusive", "empty"]
RegressionState = Literal["open", "acknowledged", "closed"]

FAILING: tuple[Verdict, ...] = ("regression", "wrong", "vanished")


@dataclass(frozen=True, kw_only=True)
class Environment:
    """What a run was measured under."""

    driver: str = ""
    compiler: str = ""
    timing: str = ""
    torch: str = ""
    warptune: str = ""
    host: str = ""


@dataclass(frozen=True, kw_only=True)
class Subject:
    """With a project and a device, what a history is about. `listed_variant` is one that the suite names."""

    name: str
    kernel: str
    problem: Values
    listed_variant: str = ""

    @property
    def identity(self) -> list[object]:
        """Without the fields that are None, so that it outlasts its kernel's gaining an optional one."""
        problem = {name: value for name, value in self.problem.items() if value is not None}
        return [self.kernel, problem, self.listed_variant]


@dataclass(frozen=True, kw_only=True)
class Retune:
    """A config that beat the timed one in a race, and by what fraction of that one's time."""

    variant: str
    config: dict[str, Knob]
    gain: float


@dataclass(frozen=True, kw_only=True)
class Case(Subject):
    """One case of one run. `time_us` is the geometric mean of its independent rounds.

    `change` is against `baseline_us`, from the history or the base revision, and lies between `change_low`
    and `change_high`. `source` is the hash of the variant's code.
    """

    verdict: Verdict
    reason: str = ""
    threshold: float
    variant: str = ""
    config: dict[str, Knob] = field(default_factory=dict)
    source: str = ""
    time_us: float | None = None
    rounds_us: tuple[float, ...] = ()
    baseline_us: float | None = None
    change: float | None = None
    change_low: float | None = None
    change_high: float | None = None
    notes: tuple[str, ...] = ()
    retune: Retune | None = None


@dataclass(frozen=True, kw_only=True)
class Run:
    """One `warptune check`. Only a run that `moves_baseline` is part of its cases' histories.

    `base_commit` is set if it was measured against that revision. `copy_us` is the time of a fixed copy,
    which tells a slower machine from slower code. A `partial` run left cases out, and `retired` cases have
    left the suite for good. Recording fills in `rerun`, for a commit that the base branch had left behind,
    and a missing `project`.
    """

    id: str
    project: str = ""
    suite: str
    device: str
    commit: str = ""
    branch: str = ""
    dirty: bool = False
    base_commit: str = ""
    moves_baseline: bool
    environment: Environment
    copy_us: float | None = None
    started_at: datetime
    seconds: float
    outcome: Outcome
    recorded_by: str = ""
    partial: bool = False
    rerun: bool = False
    retired: list[Subject] = field(default_factory=list)
    cases: list[Case]


@dataclass(frozen=True, kw_only=True)
class Decision:
    """What somebody did about a regression. `time_us` is the time that an acknowledgement accepted."""

    action: Literal["acknowledged", "reopened", "closed"]
    by: str
    at: datetime
    note: str = ""
    time_us: float | None = None


@dataclass(frozen=True, kw_only=True)
class Regression:
    """A slowdown on the base branch, after `good_commit` and no later than `bad_commit`.

    A `step` failed one run. A `drift` shows only in the history. `change` is what those commits did, and
    `now_change` is where the case stands against `before_us` today. `trail` is oldest first.
    """

    id: str
    project: str
    series: str
    name: str
    kernel: str
    problem: Values
    device: str
    kind: Literal["step", "drift"]
    state: RegressionState
    good_commit: str
    bad_commit: str
    before_us: float
    after_us: float
    change: float
    now_us: float
    now_change: float
    run: str
    opened_at: datetime
    note: str = ""
    acknowledged_by: str | None = None
    acknowledged_at: datetime | None = None
    closed_commit: str | None = None
    closed_at: datetime | None = None
    trail: list[Decision] = field(default_factory=list)


@dataclass(frozen=True, kw_only=True)
class Point:
    """One timed case of one run, as part of a history."""

    run: str
    commit: str
    started_at: datetime
    environment: Environment
    copy_us: float | None
    verdict: Verdict
    variant: str
    config: dict[str, Knob]
    source: str
    time_us: float
    rounds_us: tuple[float, ...]
    rerun: bool = False


@dataclass(frozen=True, kw_only=True)
class Baseline:
    """What a case is judged against. `points` are of one level, oldest first; `latest` is the newest of all.

    `spread` is the standard deviation of log times between runs within levels, from `spread_dof` degrees of
    freedom. `regression` is the case's open one.
    """

    points: list[Point]
    latest: Point
    spread: float
    spread_dof: int
    regression: Regression | None = None


@dataclass(frozen=True, kw_only=True)
class Origin:
    """What a clone can show of its repository, and the `name` that it would give its project.

    `address` is a hash of where it was cloned from. `roots` are its first commits, which a shallow clone
    lacks, and `commits` its latest. With `claim` the project is to be known by these from now on.
    """

    name: str
    named_by: Literal["project", "suite", "repository"]
    address: str = ""
    roots: list[str] = field(default_factory=list)
    commits: list[str] = field(default_factory=list)
    claim: bool = False


@dataclass(frozen=True, kw_only=True)
class Placement:
    """An origin's project, and the `name` that the project's first clone asked for."""

    project: str
    name: str


@dataclass(frozen=True, kw_only=True)
class BaselineQuestion:
    """On the base branch an open regression keeps the level from before it. Others meet today's level."""

    project: str = ""
    suite: str
    device: str
    on_base_branch: bool
    subjects: list[Subject]


@dataclass(frozen=True, kw_only=True)
class Baselines:
    """`baselines` go with the question's subjects. `expected` are those that the suite last had here."""

    baselines: list[Baseline | None]
    expected: list[Subject]


@dataclass(frozen=True, kw_only=True)
class Series(Subject):
    """One history, under the name of its newest case. `count` is of its points; `regression` is open."""

    id: str
    project: str
    device: str
    count: int
    latest: Point
    regression: Regression | None


@dataclass(frozen=True, kw_only=True)
class Level:
    """The points from index `first` up to and with `last`. The band is two standard deviations each way."""

    first: int
    last: int
    time_us: float
    low_us: float
    high_us: float


@dataclass(frozen=True, kw_only=True)
class History:
    """The latest points of a series, oldest first. Each change point is the index at which a level starts."""

    series: Series
    points: list[Point]
    levels: list[Level]
    change_points: list[int]
    regressions: list[Regression]


def project_of(suite: str) -> str:
    """For a suite that names no project. One without a name is called by its repository and its path."""
    return suite.partition("/")[0] or suite


def backend_of(device: str) -> str:
    """Runs name a device by its id alone."""
    return "cpu" if device.startswith("cpu-") else "cuda"


def short_commit(commit: str, length: int = 8) -> str:
    """Only a hash is cut. A name such as release-1.4.0, or a build's number, is told by its end."""
    return commit[:length] if re.fullmatch(r"(?=.*[a-f]|.{40})[0-9a-f]{9,}", commit) else commit


def outcome_of(cases: list[Case]) -> Outcome:
    verdicts = {case.verdict for case in cases}
    if verdicts & set(FAILING):
        return "fail"
    if "inconclusive" in verdicts:
        return "inconclusive"
    return "pass" if verdicts - {"skipped"} else "empty"
