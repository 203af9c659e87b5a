"""Routes for jobs and workers."""

from typing import Annotated

from fastapi import APIRouter, Body, Query, Request

from warptune.service import limits
from warptune.service.forms import JobForm
from warptune.service.http.parameters import Caller, Cursor, Id, Known, Limit, filters
from warptune.service.jobs import leases, submissions
from warptune.service.records import Job, JobKind, JobState, Page, Worker
from warptune.service.store import paging

_EXAMPLE = {"kernel": "scan", "problem": {"shape": "4096x1000"}, "trials": 20}

router = APIRouter()


@router.post("/jobs", status_code=202)
def submit_job(catalog: Known, caller: Caller, form: Annotated[JobForm, Body(examples=[_EXAMPLE])]) -> Job:
    """Queues a tuning or benchmark job. If an identical one is still waiting, that one is returned."""
    return submissions.submit(catalog, form, caller)


@router.get("/jobs")
def list_jobs(
    request: Request,
    catalog: Known,
    kernel: str | None = None,
    device: str | None = None,
    kind: JobKind | None = None,
    state: JobState | None = None,
    cursor: Cursor = None,
    limit: Annotated[int, Query(ge=1, le=limits.JOBS_PAGE)] = limits.JOBS_PAGE,
) -> Page[Job]:
    """Newest first."""
    wanted = catalog.resolve(filters(request, kernel=kernel, device=device, kind=kind, state=state), {})
    found = submissions.listed(catalog.writable, wanted, after=paging.mark(cursor), limit=limit + 1)
    return paging.by_time(found, lambda job: (job.submitted_at, job.id), limit)


@router.get("/jobs/{id}")
def get_job(catalog: Known, id: Id) -> Job:
    return submissions.job(catalog.writable, id)


@router.delete("/jobs/{id}")
def cancel_job(catalog: Known, caller: Caller, id: Id) -> Job:
    """Its trials so far are kept. A job that has ended stays as it is."""
    return submissions.cancel(catalog.writable, id, caller)


@router.get("/workers")
def list_workers(
    request: Request, catalog: Known, device: str | None = None, cursor: Cursor = None, limit: Limit = 100
) -> Page[Worker]:
    """Those that are running, and those lost within the last day."""
    model = catalog.resolve(filters(request, device=device), {}).get("device")
    workers = [
        worker for worker in leases.listed(catalog.writable.database) if model in (None, worker.device)
    ]
    return paging.by_name(workers, lambda worker: worker.id, cursor, limit)
