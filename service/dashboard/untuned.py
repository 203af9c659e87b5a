"""The problems that the server is asked for most and that were never tuned, and jobs to tune them."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

from fastapi import APIRouter, Request
from fastapi.responses import Response

from warptune.kernels.core.errors import InputError, NotFoundError
from warptune.kernels.core.fields import Values
from warptune.service.dashboard import pages, wording
from warptune.service.dashboard.parameters import ROWS, Current, Posted, stored_problem, validating
from warptune.service.forms import JobForm
from warptune.service.http.parameters import Asked, Caller
from warptune.service.jobs import submissions
from warptune.service.lookup.catalog import Catalog
from warptune.service.lookup.ranking import look_up
from warptune.service.records import Match, Question
from warptune.service.store.demand import Demand, Wanted

router = APIRouter()


class Row(NamedTuple):
    """A worker can tune it unless its kernel has no code, or is a drop-in, which needs a call."""

    kernel: str
    device: str
    problem: Values
    wanted: Wanted
    match: Match
    tunable: bool


@router.get("/untuned")
def untuned_page(request: Request, catalog: Current, asked: Asked) -> Response:
    return pages.render(request, "untuned", rows=list(islice(_rows(catalog, asked), ROWS)))


@router.post("/untuned")
def tune(catalog: Current, caller: Caller, posted: Posted) -> Response:
    """The form names its rows, so that what is tuned is what was shown."""
    numbers = [str(row) for row in range(ROWS) if f"kernel.{row}" in posted]
    chosen = [row for row in numbers if posted.get("row") in ("all", row)]
    if not chosen:
        raise InputError("The form names no problem to tune.")
    with validating():
        forms = [
            JobForm(
                kernel=posted[f"kernel.{row}"],
                device=posted.get(f"device.{row}"),
                problem=stored_problem(posted.get(f"problem.{row}", "")),
            )
            for row in chosen
        ]
    jobs = [submissions.submit(catalog, form, caller) for form in forms]
    return pages.see(pages.link("job", id=jobs[0].id) if len(jobs) == 1 else pages.link("jobs"))


def _rows(catalog: Catalog, asked: Demand) -> Iterator[Row]:
    for wanted in asked.listed():
        kernel, device, items = wanted.key
        with suppress(InputError, NotFoundError):  # only its asker knows the kernel or the device
            if (lookup := look_up(catalog, Question(kernel, dict(items), device))).missed:
                known, _ = catalog.kernel(kernel, dict(items))
                problem = wording.telling(dict(items), known.fields)
                yield Row(
                    kernel, device, problem, wanted, lookup.match, not (known.external or known.drop_in)
                )
