"""`check --from`: another tool's results, placed in the repository's history and judged there."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from pydantic import ValidationError

from warptune import source
from warptune.check import circumstances, tools
from warptune.check.entries import PlannedCase
from warptune.check.options import Options, matches, selected
from warptune.check.records import origin_of
from warptune.check.repository import Repository
from warptune.check.suite import VERSION, Suite, SuiteFile
from warptune.kernels.core.errors import InputError, listing
from warptune.service import limits
from warptune.service.history import timings
from warptune.service.history.records import Run, backend_of, outcome_of
from warptune.service.history.timings import Timing, TimingsForm
from warptune.tuner.backends import devices
from warptune.tuner.records import Device


def judged(files: Sequence[Path], suite: Path, retire: Sequence[str], options: Options) -> Run:
    """The suite file, if there is one, gives only the project and the base branch."""
    repository, results = Repository(suite.parent), source.current()
    settings = SuiteFile(suite).suite if suite.exists() else Suite(version=VERSION)
    origin, recall = origin_of(repository, settings, options), results.baselines
    form = _form(files, settings, repository, origin.name, options)
    form.project = (placement := results.place(origin)).project
    if retire:
        known = [
            *(item.name for item in recall(form.question([])).expected),
            *(item.name for item in form.cases),
        ]
        form.retired = [name for name in dict.fromkeys(known) if matches(name, retire)]
    run = timings.judged(form, recall)
    question = form.question([case.name for case in run.cases])
    entries = [
        PlannedCase(case, baseline=x) for case, x in zip(run.cases, recall(question).baselines, strict=True)
    ]
    circumstances.weigh(entries, run.environment, repository, placement, question.on_base_branch)
    cases = [entry.case for entry in entries]
    return replace(
        run, cases=cases, outcome=outcome_of(cases), moves_baseline=run.moves_baseline and options.record
    )


def _form(
    files: Sequence[Path], settings: Suite, repository: Repository, project: str, options: Options
) -> TimingsForm:
    first, *others = results = [tools.read(file) for file in files]
    if any(item.tool != first.tool for item in others):
        raise InputError(
            f"The files are of {listing({item.tool for item in results})}; check each tool's apart."
        )
    device, cases = _of_one_device(results, options.device)
    cases = [cases[at] for at in selected([case.name for case in cases], options.only)]
    if len(cases) > limits.CASES:
        raise InputError(
            f"There are {len(cases):,} benchmarks, and a run takes {limits.CASES:,}; "
            "split them into files, each with a --name."
        )
    base_branch = (settings.base_branch or repository.default_branch).removeprefix("origin/")
    branch = repository.branch if options.branch is None else options.branch
    try:
        return TimingsForm(
            project=project,
            suite=options.name or "",
            tool=first.tool,
            device=device,
            commit=repository.commit if options.commit is None else options.commit,
            branch=branch,
            base_branch=base_branch if branch or repository.exists else "",
            dirty=options.commit is None and repository.differs([], but=files),
            threshold=options.threshold,
            partial=bool(options.only),
            environment=first.environment,
            cases=cases,
        )
    except ValidationError as error:
        fault = error.errors()[0]
        raise InputError(
            ": ".join([*map(str, fault["loc"]), fault["msg"].removeprefix("Value error, ")]) + "."
        ) from None


def _of_one_device(results: Sequence[tools.Results], asked: str | None) -> tuple[str, list[Timing]]:
    """`asked` picks one of the files' devices. Of a CPU tool's, it may name what was really timed."""
    by_device: dict[str, list[Timing]] = {}
    for device, own in (pair for item in results for pair in item.timings.items()):
        by_device.setdefault(device or devices.cpu().device.id, []).extend(own)
    if not by_device:
        raise InputError("The results hold no benchmark.")
    if asked is None and len(by_device) > 1:
        raise InputError(f"The results are of {listing(by_device)}; choose one with --device.")
    (device, cases), *others = by_device.items()
    if asked is None or (asked == "cpu" and backend_of(device) == "cpu" and not others):
        return device, cases
    asked = devices.find_attached(asked).device.id if devices.is_address(asked) else asked
    if backend_of(device) == "cpu" and not others:
        return asked, cases
    device = devices.find(asked, [Device(model, model, "cuda", 32, 1) for model in by_device]).id
    return device, by_device[device]
