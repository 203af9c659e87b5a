"""Routes for runs, baselines and regressions."""

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Annotated

from fastapi import APIRouter, Query, Request
from pydantic import ConfigDict

from warptune.kernels.core.errors import InputError, NotFoundError
from warptune.service import limits
from warptune.service.forms import RegressionForm
from warptune.service.history import baselines, projects, regressions, runs, timings
from warptune.service.history.records import (
    BaselineQuestion,
    Baselines,
    Origin,
    Outcome,
    Placement,
    Regression,
    RegressionState,
    Run,
)
from warptune.service.http.parameters import Caller, Cursor, Id, Known, Limit, filters
from warptune.service.records import Page

router = APIRouter()


@dataclass(frozen=True, kw_only=True)
class RunForm(Run):
    """A run as it is sent. `recorded_by` is set from the token."""

    __pydantic_config__ = ConfigDict(extra="forbid")


@router.post("/runs")
def record_run(catalog: Known, caller: Caller, run: RunForm) -> Run:
    """Stores a run, and opens and closes regressions. If it reveals a drift, that case comes back failed.

    It can be repeated, and needs only the scope `ci`.
    """
    return runs.record(catalog.writable, run, caller)


@router.post("/timings")
def judge_timings(catalog: Known, caller: Caller, form: timings.TimingsForm) -> Run:
    """Judges your own times against their histories, and records the run. Its `outcome` is the answer.

    With an `id` it can be repeated. It needs only the scope `ci`.
    """
    store = catalog.writable
    run = timings.judged(form, partial(baselines.baselines, store))
    with suppress(NotFoundError):
        if _measured(known := runs.get(store, run.id)) == _measured(run):
            run = replace(run, started_at=known.started_at)
    return runs.record(store, run, caller)


def _measured(run: Run) -> object:
    return run.commit, {case.name: case.time_us for case in run.cases if case.time_us}


@router.get("/runs")
def list_runs(
    request: Request,
    catalog: Known,
    project: str | None = None,
    suite: str | None = None,
    device: str | None = None,
    branch: str | None = None,
    commit: str | None = None,
    outcome: Outcome | None = None,
    kernel: str | None = None,
    cursor: Cursor = None,
    limit: Annotated[int, Query(ge=1, le=limits.RUNS_PAGE)] = limits.RUNS_PAGE,
) -> Page[Run]:
    """Newest first. `commit` may be the beginning of one."""
    given = filters(
        request,
        project=project,
        suite=suite,
        device=device,
        branch=branch,
        commit=commit,
        outcome=outcome,
        kernel=kernel,
    )
    return runs.listed(catalog.writable, cursor=cursor, limit=limit, **given)


@router.get("/runs/{id}")
def get_run(catalog: Known, id: Id) -> Run:
    return runs.get(catalog.writable, id)


@router.post("/baselines", summary="Get Baselines (internal)")
def get_baselines(catalog: Known, question: BaselineQuestion) -> Baselines:
    """Internal to `warptune check`, and may change in any release. Nothing is changed."""
    return baselines.baselines(catalog.writable, question)


@router.post("/projects", summary="Find Project (internal)")
def find_project(request: Request, catalog: Known, origin: Origin) -> Placement:
    """Internal to `warptune check`, and may change in any release. A `claim` counts from the scope `ci`."""
    may_claim = request.scope.get("may") in ("ci", "write")
    return projects.place(catalog.writable, replace(origin, claim=origin.claim and may_claim))


@router.get("/regressions")
def list_regressions(
    request: Request,
    catalog: Known,
    state: RegressionState | None = None,
    project: str | None = None,
    kernel: str | None = None,
    device: str | None = None,
    cursor: Cursor = None,
    limit: Limit = 100,
) -> Page[Regression]:
    """The most recently opened first."""
    given = filters(request, state=state, project=project, kernel=kernel, device=device)
    return regressions.listed(catalog.writable, cursor=cursor, limit=limit, **given)


@router.patch("/regressions/{id}")
def change_regression(catalog: Known, caller: Caller, id: Id, form: RegressionForm) -> Regression:
    """Accepts the slower level with a note, or with the state `open` takes that back."""
    if form.state == "closed":
        raise InputError("A regression closes only when its time recovers; acknowledge it instead.")
    if form.state == "open":
        return regressions.reopen(catalog.writable, id, caller, form.note)
    return regressions.acknowledge(catalog.writable, id, form.note, caller)
