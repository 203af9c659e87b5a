"""One check, from a suite to a judged run."""

import platform
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from importlib.metadata import PackageNotFoundError, version
from uuid import uuid4

import torch

from warptune.check import circumstances, planning, retuning
from warptune.check.entries import PlannedCase, same, subject_of
from warptune.check.measuring import Measuring
from warptune.check.options import Options, selected
from warptune.check.records import SuiteRecords, origin_of
from warptune.check.start import Started
from warptune.check.suite import MAX_NAME
from warptune.kernels.core import registry
from warptune.kernels.core.errors import NotFoundError
from warptune.service.history.records import Case, Environment, Run, outcome_of
from warptune.tuner.backends import devices
from warptune.tuner.records import now
from warptune.tuner.workers.session import exclusive


def judged(started: Started, options: Options, say: Callable[[str], None]) -> Run:
    began, file, repository, base = time.monotonic(), started.file, started.repository, started.base
    origin = origin_of(repository, file.suite, options)
    run = _blank(started, options, origin.name)
    try:
        local = devices.find_attached(file.suite.device if options.device is None else options.device)
    except NotFoundError as error:
        if options.device is not None:
            raise
        reason = str(file.error(("device",), str(error)))  # it may be a typo
        cases = [
            Case(**vars(subject_of(listed)), verdict="skipped", reason=reason, threshold=file.suite.threshold)
            for listed in file.suite.case
            if not listed.retired
        ]
        return replace(run, device=str(file.suite.device), cases=cases)
    for index, module in enumerate(file.modules):
        with file.at("modules", index):
            registry.load_file(module)
    base_branch = (file.suite.base_branch or repository.default_branch).removeprefix("origin/")
    on_base = run.branch == base_branch or not (run.branch or repository.exists)
    records = SuiteRecords(local, on_base, optional=base is not None)
    if placement := records.place(origin):
        home = placement.name if origin.named_by == "repository" else repository.name
        run = replace(run, project=placement.project, suite=_suite_name(started, options, home))
        records.project, records.suite = run.project, run.suite
    entries = planning.plan(file, base.cases if base else None, local, records)
    entries = [entries[at] for at in selected([entry.case.name for entry in entries], options.only)]
    for entry in entries if options.threshold else ():
        entry.update(threshold=options.threshold)

    copy_us = _measure(started, entries, local, say)
    if options.retune:
        retuning.advise(entries, local, options.timeout, say)

    environment = _environment(local)
    if base is None and placement:
        circumstances.weigh(entries, environment, repository, placement, on_base)
        for entry in (entry for entry in entries if not on_base and entry.case.verdict == "new"):
            entry.note(f"The base branch is {base_branch}; `base_branch` in the suite can name another.")
    cases = [entry.case for entry in entries]
    # Uncommitted code may start a history, since the suite itself is often new, but not continue one.
    # Nor does it start one for code that the base revision has: its commit would be blamed for the change.
    compared = any(entry.baseline or entry.case.baseline_us for entry in entries)
    unfit = options.only or (run.dirty and options.commit is None and compared)
    retired = [subject_of(listed) for listed in file.suite.case if listed.retired]
    retired = [subject for subject in retired if not any(same(subject, case) for case in cases)]
    return replace(
        run,
        device=local.device.id,
        moves_baseline=on_base
        and options.record
        and placement is not None
        and not unfit
        and (outcome_of(cases) != "empty" or bool(retired)),
        partial=bool(options.only),
        retired=retired,
        environment=environment,
        copy_us=copy_us,
        seconds=round(time.monotonic() - began, 1),
        outcome=outcome_of(cases),
        cases=cases,
    )


def _suite_name(started: Started, options: Options, repository: str) -> str:
    usual = f"{repository}/{started.repository.within(started.file.path)}".removesuffix("/warptune.toml")
    return options.name or started.file.suite.name or usual[-MAX_NAME:]


def _blank(started: Started, options: Options, project: str) -> Run:
    file, repository = started.file, started.repository
    return Run(
        id=uuid4().hex,
        project=project,
        suite=_suite_name(started, options, repository.name),
        device="",
        commit=repository.commit if options.commit is None else options.commit,
        branch=repository.branch if options.branch is None else options.branch,
        dirty=repository.differs([file.path, *file.modules]),
        base_commit=started.base.commit if started.base else "",
        moves_baseline=False,
        environment=Environment(),
        started_at=now(),
        seconds=0,
        outcome="empty",
        cases=[],
    )


def _measure(
    started: Started, entries: list[PlannedCase], local: devices.Attached, say: Callable[[str], None]
) -> float | None:
    if not any(entry.task or entry.base_task for entry in entries):
        return None
    base = started.base.side if started.base else None
    with exclusive(local):
        return Measuring(started.head, base, local, say).run(entries)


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
