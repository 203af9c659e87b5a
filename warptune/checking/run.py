"""One check, from a suite to a judged run, and where runs are kept."""

import logging
import platform
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from importlib.metadata import PackageNotFoundError, version
from uuid import uuid4

import torch

from warptune import api, control
from warptune.checking import planning, retuning
from warptune.checking.measuring import Measuring
from warptune.checking.start import Started
from warptune.checking.suite import MAX_NAME
from warptune.kernels import registry
from warptune.kernels.errors import NotFoundError, WarptuneError
from warptune.service.history import baselines, runs
from warptune.service.history.records import (
    BaselineQuestion,
    Baselines,
    Environment,
    Run,
    Subject,
    outcome_of,
)
from warptune.tuner import devices
from warptune.tuner.records import now
from warptune.tuner.session import exclusive, open_session


class NoDeviceError(NotFoundError):
    """The suite is for a device that this machine lacks."""


@dataclass(frozen=True, kw_only=True)
class Options:
    device: str | None
    commit: str | None
    branch: str | None
    only: Sequence[str]
    retune: bool
    record: bool
    timeout: float


def judged(started: Started, options: Options, say: Callable[[str], None]) -> Run:
    began, started_at = time.monotonic(), now()
    file, repository, base = started.file, started.repository, started.base
    for index, module in enumerate(file.modules):
        with file.at("modules", index):
            registry.load_file(module)
    local, name = _device(options.device, file.suite.device), file.suite.name or _name(started)
    branch = repository.branch if options.branch is None else options.branch
    on_base = branch == (file.suite.base_branch or repository.default_branch) or not (
        branch or repository.exists
    )

    def recall(subjects: list[Subject]) -> Baselines:
        question = BaselineQuestion(
            suite=name, device=local.device.id, on_base_branch=on_base, subjects=subjects
        )
        client = api.server()
        return (
            client._baselines(question) if client else baselines.baselines(api.catalog().writable, question)
        )

    entries = planning.plan(file, base.cases if base else None, local, recall)
    if options.only:
        entries = [e for e in entries if any(fnmatchcase(e.case.name, pattern) for pattern in options.only)]
    dirty = options.commit is None and repository.dirty
    # Uncommitted code may start a history, since the suite itself is often new. It never continues one.
    fit = not (dirty and any(entry.baseline for entry in entries))
    moves = on_base and fit and options.record and not options.only

    measuring = Measuring(started.head, base.side if base else None, local, say)
    if any(entry.task or entry.base_task for entry in entries):
        with exclusive(local):
            try:
                measuring.run(entries)
            finally:
                for side in (started.head, *([base.side] if base else [])):
                    side.restart()  # the next holder of the device should find it empty
    if options.retune and any(entry.case.time_us for entry in entries):
        with open_session(local, options.timeout) as session:
            retuning.advise(entries, session, say)

    environment = _environment(local)
    for entry in entries:
        if entry.baseline and entry.case.time_us and not base:
            planning.name_changes(entry, environment)
    cases = [entry.case for entry in entries]
    return Run(
        id=uuid4().hex,
        suite=name,
        device=local.device.id,
        commit=repository.commit if options.commit is None else options.commit,
        branch=branch,
        dirty=dirty,
        base_commit=base.commit if base else "",
        moves_baseline=moves and outcome_of(cases) != "empty",
        environment=environment,
        copy_us=measuring.copy_us,
        started_at=started_at,
        seconds=round(time.monotonic() - began, 1),
        outcome=outcome_of(cases),
        cases=cases,
    )


def recorded(run: Run) -> tuple[Run, bool]:
    """The run as it was stored, which may have failed it for a drift. If it was not, it is still reported."""
    try:
        if client := api.server():
            return client._record(run), True
        return runs.record(api.catalog().writable, run, control.user()), True
    except WarptuneError as error:
        logging.getLogger("warptune").error("warptune: the run was not recorded. %s", error)
        return replace(run, moves_baseline=False), False


def _device(asked: str | None, in_suite: str | None) -> devices.Attached:
    try:
        return devices.find_attached(in_suite if asked is None else asked)
    except NotFoundError as error:
        if asked is not None:
            raise
        raise NoDeviceError(f"Nothing was measured, as the suite is for another device. {error}") from None


def _name(started: Started) -> str:
    inner = started.file.path.resolve().relative_to(started.repository.root)
    return f"{started.repository.name}/{inner}".removesuffix("/warptune.toml")[-MAX_NAME:]


def _environment(local: devices.Attached) -> Environment:
    release = ""
    with suppress(PackageNotFoundError):  # a bare checkout
        release = version("warptune")
    return Environment(
        driver=local.driver,
        compiler=local.compiler,
        timing=devices.TIMING[local.device.backend],
        torch=torch.__version__,
        warptune=release,
        host=platform.node(),
    )
