"""Parts a history whose runs have turned out to be of two repositories with one name."""

import math
from collections.abc import Sequence
from statistics import median
from typing import Any

import sqlalchemy as sa

from warptune.service.history import points, regressions, tracking
from warptune.service.history.records import Subject
from warptune.service.store import tables
from warptune.service.store.tables import cases, runs, series

SHARED = "It came of comparing with another project's times."


def part(connection: sa.Connection, old: Any) -> None:
    """Gives each project among the runs of the series `old` its own points and regressions."""
    every = connection.execute(points.newest(old.id, [*points.COLUMNS, runs.c.project])).all()[::-1]
    by_run, past = {point.run: point for point in every}, points.episodes(connection, old.id)
    subject = Subject(
        **{name: getattr(old, name) for name in ("name", "kernel", "problem", "listed_variant")}
    )
    keys = {x: points.series_id(x, subject, old.device) for x in {point.project for point in every}}
    counted = {
        x: _move(connection, old, key, [p for p in every if p.project == x]) for x, key in keys.items()
    }
    for row in past:
        project = by_run[row.run].project
        _place(connection, row, keys[project], by_run, counted[project])
    for project, key in keys.items() if len(keys) > 1 else ():
        if step := _hidden(counted[project], points.episodes(connection, key)):
            tracking.open_regression(connection, key, step["bad_run"], step)
    if old.id not in keys.values():
        connection.execute(sa.delete(series).filter_by(id=old.id))


def _move(connection: sa.Connection, old: Any, key: str, own: Sequence[Any]) -> list[Any]:
    """Makes one project's points the series `key`, and returns those that are no reruns."""
    counted, seen, rows = list[Any](), set(), []
    for number, point in enumerate(own, 1):
        rerun = bool(point.commit) and point.commit in seen and point.commit != counted[-1].commit
        counted += [] if rerun else [point]
        seen.add(point.commit)
        rows.append({"run": point.run, "number": number, "rerun": rerun})
    latest = counted[-1]
    changed = {"id": key, "project": latest.project, "count": len(own)}
    changed |= {"name": latest.detail["name"], "latest_run": latest.run}
    write = sa.update(series).filter_by(id=key) if key == old.id else sa.insert(series)
    connection.execute(write.values({**old._mapping, **changed}))
    move = sa.update(cases).where(cases.c.run_id == sa.bindparam("run"), points.within(old.id))
    connection.execute(move.values(series_id=key), rows)
    return counted


def _place(connection: sa.Connection, row: Any, key: str, by_run: dict[str, Any], own: list[Any]) -> None:
    """A regression by its own project's points alone. One that only another's times made is closed."""
    order, opener = {run: at for at, run in enumerate(by_run)}, by_run[row.run]

    def is_foreign(run: str | None) -> bool:
        return run in by_run and by_run[run].project != opener.project

    def last_by(run: str) -> Any:
        return next((point for point in reversed(own) if order[point.run] <= order[run]), None)

    last = next((point for point in reversed(own) if point.verdict != "inconclusive"), opener)
    moved = row.state != "closed" and not last.base_commit and order[last.run] > order[row.run]
    good = row.good_run and last_by(row.good_run)
    change = {"series": key, "now_us": last.time_us if moved else row.after_us, "good_run": good and good.run}
    if is_foreign(row.bad_run):
        change |= {"bad_run": opener.run, "bad_commit": opener.commit}
    if is_foreign(row.accepted_run):
        change["accepted_run"] = (last_by(row.accepted_run) or opener).run
    if is_foreign(row.recovered_run):
        change |= {"recovered_run": None, "closed_commit": None}
    if is_foreign(row.good_run) and not (opener.base_commit and row.kind == "step"):
        change["good_commit"] = good.commit if good else ""
        if good and opener.time_us > good.time_us * (1 + opener.threshold):
            change |= {"before_us": good.time_us, "after_us": opener.time_us}
        else:
            regressions.close(connection, row, SHARED)
    connection.execute(sa.update(tables.regressions).filter_by(id=row.id).values(change))


def _hidden(own: list[Any], past: Sequence[Any]) -> dict[str, Any] | None:
    """A slowdown that still fails, whose regression another project's times closed or stood in the way of.

    Without one, its time would be the baseline.
    """
    if any(row.state == "open" for row in past):
        return None
    accepted = {row.accepted_run for row in past}
    own = [point for point in own if point.verdict != "inconclusive" or point.run in accepted]
    step, least_us = None, math.inf
    for at in reversed(range(1, len(own))):
        good, bad = own[at - 1], own[at]
        if bad.verdict != "regression" or bad.base_commit or bad.run in accepted:
            break
        before_us = max(good.time_us, median(point.time_us for point in own[max(at - 5, 0) : at]))
        if (least_us := min(least_us, bad.time_us)) > before_us * (1 + bad.threshold):
            step = tracking.between("step", good, bad, before_us, bad.time_us) | {"now_us": own[-1].time_us}
    return step
