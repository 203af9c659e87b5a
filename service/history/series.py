"""Histories as a whole, for charts."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import sqlalchemy as sa

from warptune.kernels.core.errors import InputError, NotFoundError, quoted
from warptune.kernels.core.fields import tupled
from warptune.service.history import filters, points, regressions
from warptune.service.history.records import History, Level, Series
from warptune.service.store.results import Store
from warptune.service.store.tables import cases, runs, series, storable

BAND_SIGMAS = 2


def listed(store: Store, **typed: str | None) -> list[Series]:
    """By project, kernel, name and device. The filters are project, kernel and device."""
    wanted = filters.resolve(store, **typed)
    with store.database.snapshot() as connection:
        return _read(connection, wanted)


def history(store: Store, series_id: str, limit: int = 500) -> History:
    if limit < 1:
        raise InputError(f"limit={quoted(limit)} must be 1 or more.")
    with store.database.snapshot() as connection:
        if not (found := _read(connection, {"id": storable(series_id)})):
            raise NotFoundError(f"There is no history {quoted(series_id)}.")
        rows, past = points.latest(connection, series_id, limit), points.episodes(connection, series_id)
        slowdowns = regressions.matching(connection, series=series_id)
    levels = _levels(rows, past)
    return History(
        series=found[0],
        points=[points.to_point(row) for row in rows],
        levels=levels,
        change_points=[level.first for level in levels[1:]],
        regressions=slowdowns,
    )


def _levels(rows: Sequence[Any], past: Sequence[Any]) -> list[Level]:
    """Reruns lie within the levels, and have no say in them."""
    counted = [index for index, row in enumerate(rows) if not row.rerun] or list(range(len(rows)))
    levels = points.levels_of([points.to_reading(rows[index]) for index in counted], past)
    starts = [0, *[counted[start] for start in levels.starts[1:]], len(rows)]
    band = math.exp(BAND_SIGMAS * levels.spread(len(counted))[0])
    times = [math.exp(np.median(levels.logs[members])) for members in levels.members]
    return [
        Level(first=starts[at], last=starts[at + 1] - 1, time_us=x, low_us=x / band, high_us=x * band)
        for at, x in enumerate(times)
    ]


def _read(connection: sa.Connection, wanted: dict[str, str]) -> list[Series]:
    newest = sa.and_(cases.c.run_id == series.c.latest_run, points.within(series.c.id))
    own = series.c["id", "project", "name", "kernel", "problem", "listed_variant", "device"]
    query = sa.select(*own, series.c["count"].label("total"), *points.COLUMNS)
    query = query.select_from(series.join(cases, newest).join(runs, runs.c.id == cases.c.run_id))
    query = query.where(*[series.c[name] == value for name, value in wanted.items()])
    # The oldest is last, and so is the one kept: it holds the base branch's level.
    still_open = {item.series: item for item in regressions.matching(connection, state="open")}
    return [
        Series(
            **{
                name: getattr(row, name)
                for name in ("id", "project", "name", "kernel", "listed_variant", "device")
            },
            problem=tupled(row.problem),
            count=row.total,
            latest=points.to_point(row),
            regression=still_open.get(row.id),
        )
        for row in connection.execute(query.order_by(*series.c["project", "kernel", "name", "device", "id"]))
    ]
