"""A case on its way to a verdict, and when two cases are the same one."""

from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from warptune.check.reports import one_line
from warptune.check.suite import Listed
from warptune.kernels.core import registry
from warptune.kernels.core.errors import WarptuneError
from warptune.kernels.core.hashing import digest
from warptune.kernels.core.space import Space
from warptune.service.history.records import Baseline, Case, Subject, Verdict
from warptune.tuner.workers.sides import Workload


@dataclass
class PlannedCase:
    """It has a `task` while it is still to be timed. `old` is its listing in the base revision."""

    case: Case
    listed: Listed | None = None
    old: Listed | None = None
    space: Space | None = None
    baseline: Baseline | None = None
    task: Workload | None = None
    base_task: Workload | None = None

    def update(self, **fields: Any) -> None:
        self.case = replace(self.case, **fields)

    def note(self, text: str) -> None:
        self.update(notes=(*self.case.notes, one_line(text)))

    def settle(self, verdict: Verdict, reason: str) -> None:
        self.update(verdict=verdict, reason=one_line(reason))
        self.task = None


def subject_of(listed: Listed) -> Subject:
    """Its problem leaves out defaults, so that a history outlasts its kernel's gaining a field."""
    problem: dict[str, Any] = {name: str(value) for name, value in listed.problem.items()}
    with suppress(WarptuneError):
        kernel = registry.get(listed.kernel)
        values = kernel.values(kernel.parse(listed.problem))
        problem = {f.name: values[f.name] for f in kernel.fields if values[f.name] not in (None, f.default)}
    return Subject(
        name=listed.title, kernel=listed.kernel, problem=problem, listed_variant=listed.variant or ""
    )


def same(one: Subject, other: Subject) -> bool:
    """A case may be renamed, or have its problem edited under the same name, without vanishing."""
    return one.name == other.name or digest(one.identity) == digest(other.identity)
