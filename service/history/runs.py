"""Records runs and reads them back."""

from collections import defaultdict
from dataclasses import asdict, replace
from datetime import datetime
from typing import Any

import sqlalchemy as sa

from warptune.kernels.core.errors import InputError, NotFoundError, quoted
from warptune.kernels.core.fields import tupled
from warptune.service import limits
from warptune.service.history import checks, filters, points, regressions, tracking
from warptune.service.history.levels import RECENT
from warptune.service.history.records import (
    BaselineQuestion,
    Case,
    Environment,
    Outcome,
    Retune,
    Run,
    Subject,
    outcome_of,
    project_of,
)
from warptune.service.records import Page
from warptune.service.store import paging
from warptune.service.store.database import HISTORY_LOCK, Database
from warptune.service.store.results import Store
from warptune.service.store.tables import cases, runs, series, storable

_COLUMNS = ("kernel", "verdict", "threshold", "time_us", "baseline_us", "rounds_us")
_OF_RUN = [column.name for column in runs.c if column is not runs.c.dismissed_by]
IS_RERUN = sa.exists().where(cases.c.run_id == runs.c.id, cases.c.rerun)


def record(store: Store, run: Run, caller: str) -> Run:
    """Stores a run with what it does to regressions, and returns it as stored: a drift fails its case.

    Repeating it changes nothing.
    """
    checks.check_run(run)
    run = replace(run, project=run.project or project_of(run.suite))
    with store.database.writing(HISTORY_LOCK) as connection:
        known = connection.execute(sa.select(runs).filter_by(id=run.id)).first()
        if known is None:
            _insert(store.database, connection, replace(run, recorded_by=storable(caller)))
        elif any(
            getattr(known, name) != getattr(run, name)
            for name in ("project", "suite", "device", "started_at")
        ):
            raise InputError(f"Another run has the id {quoted(run.id)}; give each run its own.")
    return get(store, run.id)


def get(store: Store, id: str) -> Run:
    with store.database.snapshot() as connection:
        for run in read(connection, sa.select(runs).filter_by(id=storable(id))):
            return run
    raise NotFoundError(f"There is no run {quoted(id)}.")


def listed(
    store: Store, *, cursor: str | None = None, limit: int = limits.RUNS_PAGE, **typed: str | None
) -> Page[Run]:
    """Newest first.

    The filters are project, suite, device, branch, commit (its beginning), outcome and kernel.
    """
    filters.check_choice("outcome", typed.get("outcome"), Outcome)
    wanted, query = filters.resolve(store, **typed), sa.select(runs)
    if commit := wanted.pop("commit", None):
        query = query.where(sa.func.substr(runs.c.commit, 1, len(commit)) == commit)
    if kernel := wanted.pop("kernel", None):
        query = query.where(sa.exists().where(cases.c.kernel == kernel, cases.c.run_id == runs.c.id))
    query = paging.newest_first(query.filter_by(**wanted), runs.c.started_at, runs.c.id, paging.mark(cursor))
    with store.database.snapshot() as connection:
        found = read(connection, query.limit(limit + 1))
    return paging.by_time(found, lambda run: (run.started_at, run.id), limit)


def of_base_branch(place: Run | BaselineQuestion) -> sa.Select[Any]:
    """The runs that moved the baselines of one suite on one device, newest first."""
    query = sa.select(runs).filter_by(project=place.project, suite=place.suite, device=place.device)
    return query.where(runs.c.moves_baseline).order_by(runs.c.started_at.desc(), runs.c.id)


def read(connection: sa.Connection, query: sa.Select[Any]) -> list[Run]:
    """The runs that a query of their table selects, with their cases."""
    rows = connection.execute(query).mappings().all()
    parts = sa.select(cases).where(cases.c.run_id.in_([row["id"] for row in rows]))
    by_run, reruns = defaultdict(list), set()
    for part in connection.execute(parts.order_by(cases.c.run_id, cases.c.position)):
        by_run[part.run_id].append(_to_case(part))
        reruns.update([part.run_id] * part.rerun)
    return [
        replace(
            Run(**{name: row[name] for name in _OF_RUN}, rerun=row["id"] in reruns, cases=by_run[row["id"]]),
            environment=Environment(**row["environment"]),
            retired=[Subject(**item | {"problem": tupled(item["problem"])}) for item in row["retired"]],
        )
        for row in rows
    ]


def _insert(database: Database, connection: sa.Connection, run: Run) -> None:
    row = asdict(replace(run, cases=[]))
    connection.execute(sa.insert(runs).values({name: row[name] for name in _OF_RUN}))
    judged, repeated = list(run.cases), _measured_before(connection, run)
    retired = regressions.retired_series(connection)
    for position, case in enumerate(run.cases):
        place = {"run_id": run.id, "position": position}
        row = _of_case(case) | place | {"started_at": run.started_at, "rerun": False}
        # A wrong result's time says nothing about the right one's.
        if not run.moves_baseline or case.time_us is None or case.verdict in ("wrong", "vanished", "skipped"):
            connection.execute(sa.insert(cases), row)
            continue
        key = points.series_id(run.project, case, run.device)
        rerun = key in repeated and _commit_before(connection, key, run) != run.commit
        number = _count_in(database, connection, key, run, case, rerun)
        connection.execute(sa.insert(cases), row | {"series_id": key, "number": number, "rerun": rerun})
        if key in retired and not rerun:
            _restore(connection, key, run)
        if reason := tracking.follow(connection, key, run):
            judged[position] = replace(case, verdict="regression", reason=reason)
            connection.execute(sa.update(cases).filter_by(**place).values(_of_case(judged[position])))
    if judged != run.cases:
        connection.execute(sa.update(runs).filter_by(id=run.id).values(outcome=outcome_of(judged)))
    for subject in run.retired if run.moves_baseline else ():
        _retire(connection, points.series_id(run.project, subject, run.device), run)


def _retire(connection: sa.Connection, key: str, run: Run) -> None:
    """Not while another suite times the case too, nor in a rerun of a commit from before its return."""
    query = points.newest(key, [*runs.c["suite", "commit"], cases.c.started_at])
    retired_at = _first_seen(connection, run)
    if all(
        point.suite == run.suite and (point.started_at < retired_at or point.commit == run.commit != "")
        for point in connection.execute(query.limit(RECENT)).all()
    ):
        regressions.retire(connection, key, run)


def _restore(connection: sa.Connection, key: str, run: Run) -> None:
    """Not in a late upload, nor for a commit from before the case was retired."""
    for row in (row for row in points.episodes(connection, key) if row.retired_run):
        retiring = connection.execute(sa.select(runs).filter_by(id=row.retired_run)).one()
        since = run.started_at if run.commit == retiring.commit else _first_seen(connection, run)
        if since > retiring.started_at:
            regressions.restore(connection, row, run)


def _first_seen(connection: sa.Connection, run: Run) -> datetime:
    """When its commit first ran on the base branch."""
    first = sa.select(sa.func.min(runs.c.started_at)).where(runs.c.moves_baseline)
    first = first.filter_by(project=run.project, commit=run.commit)
    return connection.execute(first).scalar_one() if run.commit else run.started_at


def _measured_before(connection: sa.Connection, run: Run) -> set[str]:
    """The histories that have an earlier point of this run's commit."""
    if not (run.commit and run.moves_baseline):
        return set()
    earlier = (runs.c.commit == run.commit, runs.c.device == run.device, runs.c.started_at <= run.started_at)
    return set(connection.scalars(sa.select(cases.c.series_id).join(runs).where(*earlier).distinct()))


def _commit_before(connection: sa.Connection, key: str, run: Run) -> str | None:
    query = points.newest(key, [runs.c.commit]).where(~cases.c.rerun, cases.c.started_at <= run.started_at)
    return connection.scalar(query.limit(1))


def _count_in(
    database: Database, connection: sa.Connection, key: str, run: Run, case: Case, rerun: bool
) -> int:
    """Adds one to a history's count, which it returns."""
    query = sa.select(*series.c["name", "count", "latest_run"], runs.c.started_at).join_from(series, runs)
    known = connection.execute(query.where(series.c.id == key)).mappings().first()
    row = {name: getattr(case, name) for name in ("name", "kernel", "problem", "listed_variant")}
    row |= {
        "id": key,
        "project": run.project,
        "device": run.device,
        "latest_run": run.id,
        "count": known["count"] + 1 if known else 1,
    }
    if known and (rerun or known["started_at"] > run.started_at):
        row |= {name: known[name] for name in ("name", "latest_run")}
    database.upsert(connection, series, row)
    return row["count"]


def _of_case(case: Case) -> dict[str, Any]:
    detail = asdict(case)
    return {name: detail.pop(name) for name in _COLUMNS} | {"detail": detail}


def _to_case(row: Any) -> Case:
    values = tupled(row.detail | {name: getattr(row, name) for name in _COLUMNS})
    values.update(problem=tupled(values["problem"]), retune=values["retune"] and Retune(**values["retune"]))
    return Case(**values)
