"""Jobs: the form, the list and the workers, one job's page, and cancelling."""

import shlex
import typing
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from fastapi import APIRouter, Request
from fastapi.responses import Response

from warptune.kernels.core.errors import InputError, WarptuneError, quoted
from warptune.kernels.core.fields import Values
from warptune.kernels.core.ranges import RangedProblem
from warptune.service.dashboard import asking, pages
from warptune.service.dashboard.parameters import ROWS, Current, Posted, one_of, validating
from warptune.service.dashboard.standings import Standings
from warptune.service.forms import JobForm
from warptune.service.http.parameters import Caller, problem_words
from warptune.service.http.refusals import explained
from warptune.service.jobs import leases, submissions
from warptune.service.lookup.catalog import Catalog
from warptune.service.records import Job, JobState
from warptune.service.store import paging
from warptune.service.tuning import DEFAULT_TRIALS
from warptune.tuner.search import ranges

# Sets the form's inputs apart from the list's filters.
PREFIX = "new."
FIELD = "of."
STATES = typing.get_args(JobState)

router = APIRouter()


@router.get("/jobs")
def jobs_page(request: Request, catalog: Current) -> Response:
    return _page(request, catalog, request.query_params)


@router.post("/jobs")
def submit(request: Request, catalog: Current, caller: Caller, posted: Posted) -> Response:
    try:
        job = submissions.submit(catalog, _form(_typed(posted)), caller)
    except WarptuneError as error:
        return _page(request, catalog, posted, *explained(error))
    return pages.see(pages.link("job", id=job.id))


@router.get("/job")
def job_page(request: Request, catalog: Current, id: str = "") -> Response:
    job = submissions.job(catalog.writable, id)
    fields = next((kernel.fields for kernel in catalog.kernels() if kernel.name == job.kernel), ())
    usual = ranges.DEFAULT_TRIALS if _is_of_ranges(catalog, job) else DEFAULT_TRIALS
    return pages.render(request, "job", job=job, fields=fields, default_trials=usual)


@router.post("/job")
def change(catalog: Current, caller: Caller, posted: Posted, id: str = "") -> Response:
    if "again" in posted:
        return pages.see(pages.link("job", id=submissions.again(catalog.writable, id, caller).id))
    submissions.cancel(catalog.writable, id, caller)
    return pages.see(pages.link("job", id=id))


def _is_of_ranges(catalog: Catalog, job: Job) -> bool:
    """Under any description of its kernel, which may have changed or gone since."""
    for description in catalog.descriptions(job.kernel) if job.kernel in catalog.names() else ():
        with suppress(InputError):
            if RangedProblem.of(job.kernel, description.fields, job.tasks[0].problem):
                return True
    return False


def _page(
    request: Request, catalog: Catalog, inputs: Mapping[str, str], status: int = 200, fault: str = ""
) -> Response:
    query, store, kernels = request.query_params, catalog.writable, catalog.kernels()
    one_of("state", query.get("state", ""), STATES)
    wanted = catalog.resolve(
        {name: query[name] for name in ("kernel", "device", "state") if query.get(name)}, {}
    )
    found = submissions.listed(store, wanted, after=paging.mark(query.get("cursor") or None), limit=ROWS + 1)
    typed, runnable = _typed(inputs), {kernel.name: kernel for kernel in kernels if not kernel.external}
    chosen = runnable.get(typed.get("kernel", "")) or runnable["scan"]
    workers = leases.listed(store.database)
    staffed = {worker.device for worker in workers if worker.state != "lost"}
    return pages.render(
        request,
        "jobs",
        status,
        fault=fault,
        typed=typed,
        runnable=runnable,
        chosen=chosen,
        example=_example(Standings(catalog, chosen.name)),
        default_trials=DEFAULT_TRIALS,
        fields={kernel.name: kernel.fields for kernel in kernels},
        models={item.id: item.id + " (no worker)" * (item.id not in staffed) for item in catalog.devices()},
        states=STATES,
        wanted=wanted,
        jobs=paging.by_time(found, lambda job: (job.submitted_at, job.id), ROWS),
        workers=workers,
    )


def _example(standings: Standings) -> Values:
    """The smallest problem that has a winner, since its fields are known to go together."""
    smallest = min(standings.every(), key=lambda item: item.size, default=None)
    return asking.briefest(standings.problem_type, smallest.place.values) if smallest else {}


def _typed(inputs: Mapping[str, str]) -> dict[str, str]:
    """A link gives its problem in words, and the form has an input for each field."""
    typed = {name.removeprefix(PREFIX): value for name, value in inputs.items() if name.startswith(PREFIX)}
    return {FIELD + name: value for name, value in problem_words(typed.pop("problem", "")).items()} | typed


def _form(typed: Mapping[str, str]) -> JobForm:
    body: dict[str, Any] = {name: typed[name] for name in ("kernel", "device", "kind") if typed.get(name)}
    problem = {
        name.removeprefix(FIELD): x for name, x in typed.items() if name.startswith(FIELD) and x.strip()
    }
    body |= {"problem": problem, "sweep": _sweep(typed.get("sweep", ""))}
    for name, kind, what in (("trials", int, "a whole number"), ("seconds", float, "a number")):
        if text := typed.get(name, "").strip():
            try:
                body[name] = kind(text)
            except ValueError:
                raise InputError(f"{name}={quoted(text)} is not {what}.") from None
    with validating():
        return JobForm.model_validate(body | {"fresh": "fresh" in typed})


def _sweep(text: str) -> dict[str, list[str]]:
    """A line for each field: `shape=2^20 2^24`. Commas cannot part the values, since they part axes."""
    sweep = {}
    for line in filter(str.strip, text.splitlines()):
        name, _, rest = (part.strip() for part in line.partition("="))
        try:
            values = shlex.split(rest)
        except ValueError as error:
            raise InputError(f"sweep: {error}.") from None
        if not (name and values):
            raise InputError(f"{quoted(line)} is no line of a sweep; write it as in shape=2^20 2^24.")
        if len(values) == 1 and "," in values[0].rstrip(","):
            raise InputError(
                f"{quoted(line)} sweeps one value, since commas do not separate values; put spaces "
                "between them, as in shape=2^20 2^24, or move a single value to the problem."
            )
        if name in sweep:
            raise InputError(f"The sweep has two lines for {quoted(name)}; keep one.")
        sweep[name] = values
    return sweep
