"""Runs of `warptune check`: the list, one run, and two side by side."""

import typing
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import sqlalchemy as sa
from fastapi import APIRouter, Request
from fastapi.responses import Response

from warptune.service.dashboard import pages, timeline
from warptune.service.dashboard.parameters import Current, leaf
from warptune.service.history import points, runs
from warptune.service.history.records import FAILING, Case, Outcome, Run
from warptune.service.store import tables
from warptune.service.store.results import Store

RUNS, CASES = 15, 50
FILTERS = ("project", "suite", "device", "outcome", "branch", "commit")

router = APIRouter()


class Pair(NamedTuple):
    """One case in two runs, either of which may lack it, or have `left_out` some of its suite."""

    before: Case | None
    after: Case | None
    case: Case
    left_out: bool

    @property
    def change(self) -> float | None:
        before, after = (x.time_us if x and x.verdict != "wrong" else None for x in (self.before, self.after))
        return after / before - 1 if before and after else None

    @property
    def finding(self) -> str:
        """The two were not timed in turns, so a change counts only if no round of one reaches the other's."""
        before, after, change = self.before, self.after, self.change
        if self.left_out and not (after and after.verdict == "wrong"):
            return "not run"
        if after is None:
            return "gone"
        if after.verdict == "wrong":
            return "wrong"
        if before is None:
            return "new"
        if before.verdict == "wrong" and after.time_us:
            return "fixed"
        if change is None:
            return "untimed"
        fast, slow = (
            x.rounds_us or (x.time_us or 0,) for x in ((before, after) if change > 0 else (after, before))
        )
        if max(1 + change, 1 / (1 + change)) <= 1 + after.threshold:
            return "same"
        return "inconclusive" if max(fast) >= min(slow) else "slower" if change > 0 else "faster"

    @property
    def changed(self) -> list[timeline.Difference]:
        return (
            timeline.of_launch(self.before, self.after)
            if self.before and self.after and self.change is not None
            else []
        )


@router.get("/runs")
def runs_page(request: Request, catalog: Current, cursor: str = "") -> Response:
    return _list(request, catalog.writable, cursor)


@router.get("/run")
def run_page(request: Request, catalog: Current, id: str = "", page: str = "") -> Response:
    store = catalog.writable
    run = runs.get(store, id)
    shown = leaf(
        sorted(run.cases, key=lambda case: (case.verdict not in FAILING, case.verdict == "pass")), page, CASES
    )
    histories = _histories(store, shown.rows, run)
    return pages.render(
        request, "run", run=run, cases=shown, histories=histories, previous=_previous(store, run)
    )


@router.get("/compare")
def compare(request: Request, catalog: Current, a: str = "", b: str = "", page: str = "") -> Response:
    store = catalog.writable
    if not (a and b) or a == b:
        return _list(request, store, "", "Choose two different runs to compare: one as A and one as B.")
    first, second = runs.get(store, a), runs.get(store, b)
    before, after = (
        {points.series_id("", case, ""): case for case in run.cases if case.verdict != "vanished"}
        for run in (first, second)
    )
    pairs = [
        Pair(
            before.get(key),
            after.get(key),
            case,
            second.partial if key not in after else first.partial and key not in before,
        )
        for key, case in (before | after).items()
    ]
    pairs.sort(key=lambda pair: (pair.finding != "wrong", pair.finding == "same", -(pair.change or 0)))
    shown = leaf(pairs, page, CASES)
    return pages.render(
        request,
        "compare",
        a=first,
        b=second,
        findings=Counter(pair.finding for pair in pairs),
        pairs=shown,
        histories=_histories(store, [pair.case for pair in shown.rows], second),
    )


def _list(request: Request, store: Store, cursor: str, fault: str = "") -> Response:
    wanted = {name: value for name in FILTERS if (value := request.query_params.get(name, "").strip())}
    with store.database.reading() as connection:
        known = connection.execute(sa.select(*tables.runs.c["project", "device", "suite"]).distinct()).all()
    found = runs.listed(store, cursor=cursor or None, limit=RUNS, **wanted)
    return pages.render(
        request,
        "runs",
        422 if fault else 200,
        fault=fault,
        wanted=wanted,
        devices=sorted({row.device for row in known}),
        projects=sorted({row.project for row in known}),
        suites=sorted({row.suite for row in known if wanted.get("project") in (None, row.project)}),
        FAILING=FAILING,
        outcomes=typing.get_args(Outcome),
        runs=found,
        chosen=_chosen(found.items, request.query_params),
    )


def _chosen(listed: Sequence[Run], query: Mapping[str, str]) -> dict[str, str]:
    """Unless they are given, B is the newest run and A the one before B that is most like it."""
    b = query.get("b") or next((run.id for run in listed if run.id != query.get("a")), "")
    others = listed
    for at, own in enumerate(listed):
        if own.id == b:
            others = sorted(
                [*listed[at + 1 :], *listed[:at]],
                key=lambda run: (
                    run.project != own.project,
                    run.suite != own.suite,
                    run.device != own.device,
                    not run.moves_baseline,
                    run.commit != own.base_commit,
                    run.rerun,
                ),
            )
    return {"a": query.get("a") or next((run.id for run in others), ""), "b": b}


def _histories(store: Store, cases: Sequence[Case], run: Run) -> list[str | None]:
    keys = [points.series_id(run.project, case, run.device) for case in cases]
    with store.database.reading() as connection:
        known = set(connection.scalars(sa.select(tables.series.c.id).where(tables.series.c.id.in_(keys))))
    return [key if key in known else None for key in keys]


def _previous(store: Store, run: Run) -> str | None:
    """The base branch's run of its base or, for a rerun, its own commit. Otherwise the last before it."""
    query = runs.of_base_branch(run).where(~runs.IS_RERUN, tables.runs.c.id != run.id)
    if run.base_commit or run.rerun:
        query = query.filter_by(commit=run.base_commit or run.commit)
    else:
        query = query.where(tables.runs.c.started_at < run.started_at)
    with store.database.reading() as connection:
        return connection.scalar(query.limit(1))
