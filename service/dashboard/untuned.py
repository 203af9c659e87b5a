"""The problems that the server is asked for most and that were never tuned, and jobs to tune them."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

from fastapi import APIRouter, Request
from fastapi.responses import Response

from warptune.kernels.core.errors import InputError, NotFoundError
from warptune.kernels.core.fields import Values
from warptune.service.dashboard import job_offers, pages, wording
from warptune.service.dashboard.parameters import ROWS, Current, Posted
from warptune.service.http.parameters import Asked, Caller
from warptune.service.jobs import submissions
from warptune.service.lookup.catalog import Catalog
from warptune.service.lookup.ranking import look_up
from warptune.service.records import Match, Question
from warptune.service.store.demand import Demand, Wanted

router = APIRouter()


class Row(NamedTuple):
    """`obstacle` says why no job can tune it, if none can."""

    kernel: str
    device: str
    problem: Values
    wanted: Wanted
    match: Match
    obstacle: str


class Outcome(NamedTuple):
    """Of one row of the form: its job's id, or the fault that it was refused for."""

    kernel: str
    device: str
    problem: str
    job: str = ""
    status: int = 200
    fault: str = ""


@router.get("/untuned")
def untuned_page(request: Request, catalog: Current, asked: Asked) -> Response:
    return pages.render(request, "untuned", rows=list(islice(_rows(catalog, asked), ROWS)))


@router.post("/untuned")
def tune(request: Request, catalog: Current, caller: Caller, posted: Posted) -> Response:
    """The form names its rows, so that what is tuned is what was shown."""
    numbers = [str(row) for row in range(ROWS) if f"kernel.{row}" in posted]
    chosen = [row for row in numbers if posted.get("row") in ("all", row)]
    if not chosen:
        raise InputError("The form names no problem to tune.")
    outcomes = [_submit(catalog, caller, posted, row) for row in chosen]
    if all(item.job for item in outcomes):
        return pages.see(pages.link("job", id=outcomes[0].job) if len(outcomes) == 1 else pages.link("jobs"))
    # This page reads nothing from the database, which may be what refused.
    status = min(item.status for item in outcomes)
    return pages.render(request, "queued", status, outcomes=sorted(outcomes, key=lambda item: bool(item.job)))


def _submit(catalog: Catalog, caller: str, posted: Mapping[str, str], row: str) -> Outcome:
    kernel, device, problem = (posted.get(f"{name}.{row}", "") for name in ("kernel", "device", "problem"))
    try:
        job = submissions.submit(catalog, job_offers.job_form(kernel, problem, device or None), caller)
    except Exception as error:
        return Outcome(kernel, device, problem, "", *job_offers.refused(error))
    return Outcome(kernel, device, problem, job.id)


def _rows(catalog: Catalog, asked: Demand) -> Iterator[Row]:
    for wanted in asked.listed():
        kernel, device, items = wanted.key
        with suppress(InputError, NotFoundError):  # only its asker knows the kernel or the device
            if (lookup := look_up(catalog, Question(kernel, dict(items), device))).missed:
                known, _ = catalog.kernel(kernel, dict(items))
                problem = wording.telling(dict(items), known.fields)
                obstacle = job_offers.obstacle(catalog, kernel, problem, device)
                yield Row(kernel, device, problem, wanted, lookup.match, obstacle)
