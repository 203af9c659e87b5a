"""Results in a database that this process opens itself, or in an exported file."""

import getpass
import os
import socket
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from warptune.kernels.core.errors import InputError
from warptune.service import limits
from warptune.service.exchange import importing, selecting
from warptune.service.exchange.archive import Archive
from warptune.service.forms import JobForm, PinForm
from warptune.service.history import baselines, projects, regressions, runs
from warptune.service.history.records import BaselineQuestion, Baselines, Origin, Placement, Regression, Run
from warptune.service.jobs import submissions
from warptune.service.lookup import learning, pinning
from warptune.service.lookup.ranking import look_up
from warptune.service.records import Answer, ClientQuestion, Job, KernelDescription, Pin, Tuning
from warptune.service.results import StoredResults
from warptune.source.base import Problem
from warptune.tuner.records import Device

Form = TypeVar("Form", bound=BaseModel)


class DatabaseSource(StoredResults):
    def answer(self, question: ClientQuestion) -> Answer:
        return look_up(self.catalog, question).answer()

    def kernels(self, name: str | None = None) -> list[KernelDescription]:
        return self.catalog.kernels() if name is None else self.catalog.descriptions(name)[:1]

    def devices(self) -> list[Device]:
        return self.catalog.devices()

    def export(self, kernel: str | None) -> Archive:
        return selecting.stored(self.catalog, kernel)

    def import_file(self, path: Path, choice: importing.Choice) -> importing.Imported:
        imported = importing.import_file(self.catalog, path, choice)
        learning.learn_all(self.catalog)
        return imported

    def pin(self, kernel: str, problem: Problem, **choice: Any) -> Pin:
        return pinning.pin(self.catalog, _form(PinForm, kernel=kernel, problem=problem, **choice), _user())

    def pins(self, kernel: str, problem: Problem, *, device: str | None, active: bool) -> list[Pin]:
        filters = {"kernel": kernel} | ({"device": device} if device else {})
        return self.catalog.writable.pins(self.catalog.resolve(filters, problem), active=active)

    def unpin(self, id: str) -> Pin:
        return self.catalog.writable.unpin(id, _user())

    def submit(self, kernel: str, problem: Problem, *, device: str) -> Job:
        return submissions.submit(
            self.catalog, _form(JobForm, kernel=kernel, problem=problem, device=device), _user()
        )

    def place(self, origin: Origin) -> Placement:
        return projects.place(self.catalog.writable, origin)

    def baselines(self, question: BaselineQuestion) -> Baselines:
        return baselines.baselines(self.catalog.writable, question)

    def record(self, run: Run) -> Run:
        return runs.record(self.catalog.writable, run, _user())

    def regressions(
        self, kernel: str | None, *, project: str | None = None, device: str | None, state: str | None
    ) -> Iterator[Regression]:
        cursor = None
        while True:
            page = regressions.listed(
                self.catalog.writable,
                state=state,
                project=project,
                kernel=kernel,
                device=device,
                cursor=cursor,
                limit=limits.PAGE,
            )
            yield from page.items
            if (cursor := page.next_cursor) is None:
                return

    def acknowledge(self, id: str, note: str) -> Regression:
        return regressions.acknowledge(self.catalog.writable, id, note, _user())

    def reopen(self, id: str) -> Regression:
        return regressions.reopen(self.catalog.writable, id, _user())


class FileSource(DatabaseSource):
    """Its catalog has no store."""

    def add(self, tuning: Tuning) -> None:
        pass


def _form(shape: type[Form], **values: Any) -> Form:
    try:
        return shape(**values)
    except ValidationError as error:
        first = error.errors()[0]
        place = "".join(f"{name}: " for name in first["loc"][:1])
        raise InputError(f"{place}{first['msg'].removeprefix('Value error, ')}.") from None


def _user() -> str:
    try:
        name = getpass.getuser()
    except (KeyError, OSError):  # a container's user may have no name
        name = str(os.getuid())
    return f"{name}@{socket.gethostname()}"
