"""How histories lie in the tables: their keys, and the queries that read their points."""

from collections.abc import Sequence
from dataclasses import fields
from typing import Any

import sqlalchemy as sa

from warptune.kernels.core.hashing import digest
from warptune.service.history.levels import Levels, Reading
from warptune.service.history.records import Environment, Point, Subject
from warptune.service.store.tables import cases, regressions, runs

# How far back baselines and drifts look.
WINDOW = 300

_ORDER = (cases.c.started_at, cases.c.number)
_OF_READING = (
    cases.c.run_id.label("run"),
    *runs.c["commit", "base_commit", "copy_us"],
    *cases.c["verdict", "threshold", "time_us", "baseline_us", "rounds_us", "started_at", "rerun"],
)
COLUMNS = (*_OF_READING, runs.c.environment, cases.c.detail)
_READING = [item.name for item in fields(Reading)]


def series_id(project: str, subject: Subject, device: str) -> str:
    return digest([project, *subject.identity, device])


def within(series: str | sa.Column[str]) -> sa.ColumnElement[bool]:
    """For cases whose run is known. No index serves it, or SQLite would walk the series to find the one."""
    return sa.func.coalesce(cases.c.series_id, "") == series


def latest(connection: sa.Connection, series: str, limit: int) -> Sequence[Any]:
    """Rows for `to_point` and `to_reading`, oldest first, reruns included."""
    return connection.execute(newest(series, COLUMNS).limit(limit)).all()[::-1]


def readings(connection: sa.Connection, series: str, until: str | None = None) -> list[Reading]:
    """The latest that count, oldest first; or those up to and with the run `until`."""
    query = newest(series, _OF_READING).where(~cases.c.rerun)
    if until is not None:
        end = connection.execute(sa.select(*_ORDER).where(cases.c.run_id == until, within(series))).one()
        query = query.where(_ORDER[0] <= end[0], sa.or_(_ORDER[0] < end[0], _ORDER[1] <= end[1]))
    return [to_reading(row) for row in connection.execute(query.limit(WINDOW)).all()[::-1]]


def of_runs(connection: sa.Connection, series: str, run_ids: Sequence[str]) -> list[Point]:
    query = sa.select(*COLUMNS).join_from(cases, runs).where(cases.c.run_id.in_(run_ids), within(series))
    by_run = {row.run: row for row in connection.execute(query)}
    return [to_point(by_run[run_id]) for run_id in run_ids]


def episodes(connection: sa.Connection, series: str) -> Sequence[Any]:
    """The rows of a series' regressions, oldest first."""
    query = sa.select(regressions).filter_by(series=series)
    return connection.execute(query.order_by(regressions.c.opened_at, regressions.c.id)).all()


def levels_of(found: Sequence[Reading], past: Sequence[Any]) -> Levels:
    return Levels(found, {run for row in past for run in (row.bad_run, row.recovered_run)})


def to_reading(row: Any) -> Reading:
    return Reading(**{name: getattr(row, name) for name in _READING})


def to_point(row: Any) -> Point:
    return Point(
        **{n: getattr(row, n) for n in ("run", "commit", "started_at", "copy_us", "verdict", "time_us")},
        **{name: row.detail[name] for name in ("variant", "config", "source")},
        environment=Environment(**row.environment),
        rounds_us=tuple(row.rounds_us),
        rerun=row.rerun,
    )


def newest(series: str, columns: Sequence[Any]) -> sa.Select[Any]:
    query = sa.select(*columns).join_from(cases, runs).where(cases.c.series_id == series)
    return query.order_by(*[column.desc() for column in _ORDER])
