"""The interface of a source of results. Its methods are named, and take arguments, as `Client`'s do."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Protocol

from warptune.service.exchange.archive import Archive
from warptune.service.exchange.importing import Choice, Imported
from warptune.service.history.records import BaselineQuestion, Baselines, Origin, Placement, Regression, Run
from warptune.service.records import Answer, ClientQuestion, Job, KernelDescription, Pin
from warptune.service.results import Results
from warptune.tuner.records import Device

Problem = Mapping[str, Any]


class Source(Results, Protocol):
    """A file answers questions and drops what is added to it. It refuses the rest."""

    def answer(self, question: ClientQuestion) -> Answer:
        """With whatever code the source's own side has."""

    def kernels(self, name: str | None = None) -> list[KernelDescription]: ...
    def devices(self) -> list[Device]: ...

    def export(self, kernel: str | None) -> Archive: ...
    def import_file(self, path: Path, choice: Choice) -> Imported: ...

    def pin(
        self,
        kernel: str,
        problem: Problem,
        *,
        device: str | None = None,
        variant: str | None = None,
        config: Mapping[str, Any] | None = None,
        previous: bool = False,
        note: str = "",
        source: str | None = None,
    ) -> Pin: ...
    def pins(self, kernel: str, problem: Problem, *, device: str | None, active: bool) -> Iterable[Pin]: ...
    def unpin(self, id: str) -> Pin: ...

    def submit(self, kernel: str, problem: Problem, *, device: str) -> Job: ...

    def place(self, origin: Origin) -> Placement: ...
    def baselines(self, question: BaselineQuestion) -> Baselines: ...
    def record(self, run: Run) -> Run: ...
    def regressions(
        self, kernel: str | None, *, project: str | None = None, device: str | None, state: str | None
    ) -> Iterable[Regression]: ...
    def acknowledge(self, id: str, note: str) -> Regression: ...
    def reopen(self, id: str) -> Regression: ...
