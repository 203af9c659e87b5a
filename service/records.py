"""What the service answers with. These are the JSON shapes of the HTTP API and of `--json`."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import cached_property
from typing import Any, Generic, Literal, TypeVar

from pydantic import AwareDatetime, ConfigDict

from warptune.kernels.core.declarations import Knob
from warptune.kernels.core.errors import InputError
from warptune.kernels.core.fields import Field, Values
from warptune.kernels.core.hashing import digest
from warptune.kernels.core.ranges import ALIGNMENT, Divisors
from warptune.tuner.records import Device, Fingerprint, Launch, Stage, Status

Match = Literal["exact", "stale", "nearest", "other_device", "heuristic"]
ChosenBy = Literal["tuning", "pin", "range", "neighbour", "model", "default"]
Scope = Literal["read", "ci", "write"]
JobKind = Literal["tune", "bench"]
JobState = Literal["waiting", "running", "done", "failed", "cancelled"]
Item = TypeVar("Item")


def module_mark(checks: str) -> str:
    """What keeps drop-ins of one name in different modules apart. Older results have none."""
    return checks.partition(".")[2]


def share_module(checks: str, others: str) -> bool:
    return len({module_mark(checks), module_mark(others)} - {""}) < 2


@dataclass(frozen=True)
class Page(Generic[Item]):
    """Send `next_cursor` as `cursor` for the next page. It is null on the last."""

    items: list[Item]
    next_cursor: str | None = None


@dataclass(frozen=True)
class VariantDescription:
    name: str
    backend: str
    summary: str
    knobs: dict[str, list[Knob]]
    constraints: list[str]
    source: str

    def declares(self, config: dict[str, Knob]) -> bool:
        return config.keys() == self.knobs.keys() and all(config[k] in self.knobs[k] for k in config)


@dataclass(frozen=True)
class KernelDescription:
    """All that a server needs of a kernel whose code it lacks. One name may have several.

    An `external` one has no Python code, and a `drop_in` one is under `warptune.autotune`. `checks` is what
    its results carry: a hash of the inputs, reference and tolerance or, if external, a mark that keeps them
    apart from a namesake's. For a drop-in that is named by its function alone, a dot and a mark of its module
    follow. `timing` is a method of its author's that counts beside the device's own.
    """

    name: str
    summary: str
    fields: tuple[Field, ...]
    variants: list[VariantDescription]
    external: bool = False
    drop_in: bool = False
    checks: str = ""
    timing: str = ""

    @cached_property
    def sources(self) -> dict[str, str]:
        return {variant.name: variant.source for variant in self.variants}

    @cached_property
    def sources_by_backend(self) -> dict[str, dict[str, str]]:
        found: dict[str, dict[str, str]] = {}
        for variant in self.variants:
            found.setdefault(variant.backend, {})[variant.name] = variant.source
        return found

    @cached_property
    def space(self) -> str:
        """A hash of the configs to choose from. Each space of a kernel keeps winners of its own."""
        listed = [[item.name, item.knobs, item.constraints] for item in self.variants]
        return "" if self.external or self.drop_in else digest(listed)

    @cached_property
    def knob_hashes(self) -> dict[str, str]:
        """Of each variant's knobs with their values, where those are fixed."""
        return {} if self.external or self.drop_in else {x.name: digest(x.knobs) for x in self.variants}

    def takes(self, result: "Result") -> bool:
        """Whether it is a result of this kernel, and not of a namesake or of a config that is gone."""
        if self.external and result.checks != self.checks:
            return False
        if self.drop_in and not share_module(self.checks, result.checks):
            return False
        return self.declares(result.variant, result.config)

    def declares(self, variant: str, config: dict[str, Knob]) -> bool:
        """A drop-in's list of configs may differ from call to call, so there the caller decides."""
        return any(item.name == variant and (self.drop_in or item.declares(config)) for item in self.variants)


@dataclass(frozen=True)
class SizeRange:
    """One tune of a range. `bounds` has each size's name, as `shape.0`, with its least and greatest value.

    `loss` is that of `TunedRange`. `divisors` has those of each size that was given as a range.
    """

    bounds: tuple[tuple[str, int, int], ...]
    tuned_at: AwareDatetime
    loss: float | None = None
    divisors: dict[str, tuple[int, ...]] = field(default_factory=dict, hash=False)

    def divisors_of(self, names: Iterable[str]) -> Divisors:
        return tuple(self.divisors.get(name, (ALIGNMENT,)) for name in names)


@dataclass(frozen=True, kw_only=True)
class Result:
    """One trial of one problem. `winner` says whether it is the best of all variants or of its own.

    `checks` is a hash of the inputs, reference and tolerance that it was judged by. `inputs` is one of the
    file or the drop-in's grid that stood in for the kernel's own inputs. `rivals` has the source hashes of
    the variants in its final race, and `offered` a mark for each config on a drop-in's list at the time.
    `space` is a hash of the knob values and constraints of its final race.
    The winner of a range tune `serves` the sizes around its own, in that range.
    `verified` is false where warptune did not itself check the config's output: an upload or an import.
    """

    id: str
    kernel: str
    problem: Values
    fingerprint: Fingerprint
    variant: str
    config: dict[str, Knob]
    status: Status
    reason: str = ""
    stage: Stage
    time_us: float | None
    share_of_roof: float | None
    launches: tuple[Launch, ...]
    clocks_mhz: dict[str, int]
    measured_at: datetime
    checks: str = ""
    timeout_s: float | None = None
    rivals: tuple[str, ...] = ()
    verified: bool = True
    winner: Literal["overall", "variant"] | None = None
    origin: Literal["store", "shipped"] = "store"
    samples_us: tuple[float, ...] = ()
    inputs: str = ""
    checked_against: Literal["reference", "configs"] | None = None
    out_of_memory: bool = False
    offered: tuple[str, ...] = ()
    space: str = ""
    serves: SizeRange | None = None


@dataclass(frozen=True, kw_only=True)
class Pin:
    """A config that is served for one problem and device, whatever wins, until it is unpinned.

    While it holds, `latest_us` is its config's last time, and `winner_us` that of any other config that won.
    """

    id: str
    result: Result
    note: str
    pinned_by: str
    pinned_at: datetime
    unpinned_by: str | None = None
    unpinned_at: datetime | None = None
    latest_us: float | None = None
    winner_us: float | None = None

    @property
    def as_measured(self) -> Result:
        """Its trial, with its config's last time."""
        old, latest_us = self.result, self.latest_us
        if not (latest_us and old.time_us) or latest_us == old.time_us:
            return old
        return replace(
            old,
            time_us=latest_us,
            share_of_roof=old.share_of_roof and old.share_of_roof * old.time_us / latest_us,
        )

    @property
    def cost(self) -> float:
        """How much slower than the winner it is, as a fraction."""
        return max(self.latest_us / self.winner_us - 1, 0) if self.latest_us and self.winner_us else 0


@dataclass(frozen=True)
class Question:
    """`source` lists, with commas, the source hashes of the caller's variants."""

    kernel: str
    problem: dict[str, Any]
    device: str | None = None
    variant: str | None = None
    driver: str | None = None
    compiler: str | None = None
    source: str | None = None

    __pydantic_config__ = ConfigDict(extra="forbid")

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if isinstance(value, str) and not value.isprintable():
                raise InputError(f"{name} must be printable text.")


@dataclass(frozen=True)
class ClientQuestion(Question):
    """From warptune itself, which has its own `description` of the kernel and may have a new device `model`.

    Failures on other `inputs` than these or the kernel's own do not count.
    """

    description: KernelDescription | None = None
    model: Device | None = None
    inputs: str = ""


@dataclass(frozen=True)
class Ranked:
    """A winner or a pinned trial. `fingerprint` is the one that was looked for.

    One that is `in_range` was tuned for a range of sizes in which the problem lies.
    """

    result: Result
    match: Match
    differs: list[str]
    fingerprint: Fingerprint
    pin: Pin | None = None
    in_range: bool = False
    # A model's choice, of which `result` is a trial on another problem.
    predicted: bool = False
    expected_loss: float | None = None


@dataclass(frozen=True)
class Tried:
    variant: str
    config: dict[str, Knob]
    status: Status
    reason: str
    measured_at: datetime


@dataclass(frozen=True)
class Candidate:
    """A stored winner that might serve, and the problem it won."""

    variant: str
    config: dict[str, Knob]
    match: Match
    problem: Values
    pinned: bool = False


@dataclass(frozen=True)
class RangeWinners:
    range: SizeRange
    winners: list[Candidate]


@dataclass(frozen=True, kw_only=True)
class Ranking:
    """What is known for one problem on one device: `winners` that might serve, best first, and the configs
    that were `tried` on this very problem and failed, or passed under today's fingerprint.

    `neighbours` are the problems of its bucket that have results of their own. The rest of the bucket may
    share the winners. It is None without the kernel's code, and where each problem needs its own checks.
    Where it is not, `ranges` has the tuned ranges that may reach into the bucket, newest first.
    Without winners, `default_loss` is what the kernel's default is expected to lose.
    """

    kernel: str
    problem: Values
    device: Device
    fingerprints: dict[str, Fingerprint]
    winners: list[Ranked]
    tried: list[Tried]
    neighbours: list[Values] | None = None
    ranges: list[RangeWinners] = field(default_factory=list)
    default_loss: float | None = None


@dataclass(frozen=True)
class Tuning:
    """Trials that warptune measured. Those marked `winner` won a race against the `rivals`, by id."""

    kernel: KernelDescription
    device: Device
    results: list[Result]
    rivals: list[str] = field(default_factory=list)


@dataclass(frozen=True, kw_only=True)
class Answer:
    """What to launch.

    `time_us` and `share_of_roof` are set for an exact match alone; any other match names the result
    it borrows from in `measured`. `fingerprint` is the one that was looked for. When `checked` is
    false the server lacks the kernel's code: apply its constraints to `candidates`, in order.
    `verified` says that warptune has checked this config on this very problem, under that fingerprint.
    `expected_loss` is how much slower than the best config it is likely to be, as a fraction, if known.
    """

    kernel: str
    problem: Values
    device: str
    variant: str
    config: dict[str, Knob]
    match: Match
    differs: list[str]
    launches: tuple[Launch, ...]
    time_us: float | None
    share_of_roof: float | None
    fingerprint: Fingerprint | None
    measured: Result | None
    checked: bool
    verified: bool = False
    pin: Pin | None = None
    candidates: list[Candidate] = field(default_factory=list)
    chosen_by: ChosenBy | None = None
    expected_loss: float | None = None


@dataclass(frozen=True, kw_only=True)
class Tuned(Answer):
    """The winner, with the untuned default and each variant's best from the same race."""

    default: Result | None
    variants: list[Result]
    failures: list[Result]
    trials: int
    resumed: int
    legal_configs: int
    seconds: float


@dataclass(frozen=True)
class HeldBack:
    """A problem that a range's search never saw: the config that is served there, and the fastest of those
    that it was raced against."""

    problem: Values
    served: Result
    fastest: Result
    loss: float


@dataclass(frozen=True, kw_only=True)
class TunedRange:
    """`configs` are the few that serve the range, and `winners` the stored results by which they do.

    `kept` are earlier winners of single sizes that did not lose their race, and go on serving those.
    `unserved` are the problems at which no config passed.
    `loss` is how much slower the served configs are than the fastest, as the geometric mean of `held_back`.
    It is None where every size was measured, or only one config. `trials` counts configs, and `sizes` the
    problems timed.
    """

    kernel: str
    problem: Values
    device: str
    configs: list[Candidate]
    winners: list[Result]
    kept: list[Result]
    unserved: list[Values]
    held_back: list[HeldBack]
    loss: float | None
    failures: list[Result]
    trials: int
    resumed: int
    sizes: int
    seconds: float

    @property
    def summary(self) -> str:
        served = f"{len(self.configs)} configs serve" if len(self.configs) != 1 else "1 config serves"
        if self.loss is None:
            cause = "No other was tried" if self.trials == 1 else "It has too few sizes to hold any back"
            return f"{served} the range. {cause}."
        return (
            f"{served} the range. At {len(self.held_back)} sizes that were held back, what is served is "
            f"{self.loss:.1%} slower than the fastest config found (geometric mean)."
        )


@dataclass(frozen=True)
class Receipt:
    """Of an upload: the device's id, how many results were new, and the ids of those that now win."""

    device: str
    added: int
    winners: list[str]


@dataclass(frozen=True, kw_only=True)
class Task:
    """One problem of a job. `done` and `planned` count configs; `result` is the winner or the timing.

    For a range they count steps, `result` is the winner at its largest size, and `summary` has its loss.
    """

    problem: Values
    state: JobState
    reason: str
    warning: str
    worker: str | None
    attempts: int
    done: int
    planned: int | None
    result: Result | None
    summary: str = ""


@dataclass(frozen=True, kw_only=True)
class Job:
    """`progress` runs from 0 to 1. `reason` says why it failed, or why no worker takes it."""

    id: str
    kind: JobKind
    kernel: str
    device: str
    trials: int | None
    seconds: float | None
    fresh: bool
    configs: int | None = None
    state: JobState
    reason: str
    progress: float
    submitted_by: str
    submitted_at: datetime
    finished_at: datetime | None
    cancelled_by: str | None
    tasks: list[Task]


@dataclass(frozen=True, kw_only=True)
class Worker:
    """A process that runs jobs on one device. `kernels` are those whose code it has for that device."""

    id: str
    host: str
    address: str
    device: str
    driver: str
    compiler: str
    kernels: list[str]
    state: Literal["idle", "busy", "draining", "lost"]
    job: str | None
    warning: str
    seen_at: datetime


@dataclass(frozen=True)
class Token:
    name: str
    scope: Scope
    created_at: datetime
    revoked_at: datetime | None = None
