"""A history for each project, keyed without empty fields, and each regression's size today and its trail."""

import hashlib
import json
import math
from collections import defaultdict
from collections.abc import Sequence
from datetime import UTC, datetime
from statistics import median
from typing import Any
from uuid import uuid4

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"

TABLES = ("runs", "series", "cases", "regressions")
SHARED = "It came of comparing with another project's times."


def upgrade() -> None:
    op.create_table(
        "repositories",
        sa.Column("id", sa.String(32), primary_key=True),
        sa.Column("project", sa.Text, nullable=False),
        sa.Column("name", sa.Text, nullable=False),
        sa.Column("named_by", sa.String(16), nullable=False),
        sa.Column("address", sa.String(64), nullable=False),
        sa.Column("roots", sa.JSON, nullable=False),
        sa.Column("seen_at", sa.DateTime(timezone=True), nullable=False),
    )
    for table in ("runs", "series"):
        op.add_column(table, sa.Column("project", sa.Text, nullable=False, server_default=""))
    op.add_column("runs", sa.Column("partial", sa.Boolean, nullable=False, server_default=sa.false()))
    op.add_column("runs", sa.Column("retired", sa.JSON, nullable=False, server_default="[]"))
    op.add_column("runs", sa.Column("dismissed_by", sa.Text))
    op.add_column("regressions", sa.Column("now_us", sa.Float, nullable=False, server_default="0"))
    op.add_column("regressions", sa.Column("accepted_us", sa.Float))
    op.add_column("regressions", sa.Column("retired_run", sa.String(64)))
    op.add_column("regressions", sa.Column("trail", sa.JSON, nullable=False, server_default="[]"))
    connection, schema = op.get_bind(), sa.MetaData()
    schema.reflect(connection, only=TABLES)
    runs, series = schema.tables["runs"], schema.tables["series"]
    for suite in connection.scalars(sa.select(runs.c.suite).distinct()).all():
        project = suite.partition("/")[0] or suite
        connection.execute(runs.update().where(runs.c.suite == suite).values(project=project))
    merged = defaultdict(list)
    for old in connection.execute(sa.select(series)).all():
        problem = {name: value for name, value in old.problem.items() if value is not None}
        merged[json.dumps([old.kernel, problem, old.listed_variant, old.device], sort_keys=True)].append(old)
    for olds in merged.values():
        _part(connection, schema, olds)


def _part(connection: sa.Connection, schema: sa.MetaData, olds: list[Any]) -> None:
    """Shares `olds`, the rows of one case's histories, out among the projects of their runs."""
    runs, series, cases, regressions = (schema.tables[name] for name in TABLES)
    ids, old = [item.id for item in olds], olds[0]
    query = sa.select(
        *cases.c["run_id", "position", "verdict", "threshold", "time_us", "detail"],
        *runs.c["project", "commit", "base_commit"],
    ).join_from(cases, runs)
    query = query.where(cases.c.series_id.in_(ids)).order_by(cases.c.started_at, cases.c.number)
    # One run can have listed a case twice, with and without an empty field. One of the two is its point.
    points = {row.run_id: row for row in connection.execute(query)}
    connection.execute(cases.update().where(cases.c.series_id.in_(ids)).values(series_id=None, number=None))
    problem = {name: value for name, value in old.problem.items() if value is not None}
    slowdowns = connection.execute(sa.select(regressions).where(regressions.c.series.in_(ids))).all()
    subject = [old.kernel, problem, old.listed_variant, old.device]
    keys = {project: _digest([project, *subject]) for project in {x.project for x in points.values()}}
    for project, key in keys.items():
        own = [point for point in points.values() if point.project == project]
        counted, seen, rows = list[Any](), set(), []
        for number, point in enumerate(own, 1):
            rerun = bool(point.commit) and point.commit in seen and point.commit != counted[-1].commit
            counted += [] if rerun else [point]
            seen.add(point.commit)
            rows.append({"run": point.run_id, "place": point.position, "number": number, "rerun": rerun})
        changed = {"id": key, "project": project, "problem": problem, "count": len(own)}
        changed |= {"name": counted[-1].detail["name"], "latest_run": counted[-1].run_id}
        write = series.update().filter_by(id=key) if key in ids else series.insert()
        connection.execute(write.values({**old._mapping, **changed}))
        one = (cases.c.run_id == sa.bindparam("run"), cases.c.position == sa.bindparam("place"))
        connection.execute(cases.update().where(*one).values(series_id=key), rows)
        for row in (row for row in slowdowns if points[row.run].project == project):
            change = regressions.update().where(regressions.c.id == row.id)
            connection.execute(change.values(series=key, **_placed(row, points, counted)))
        if len(keys) > 1:
            placed = connection.execute(sa.select(regressions).filter_by(series=key)).all()
            if step := _hidden(counted, placed):
                connection.execute(regressions.insert().values(id=uuid4().hex[:20], series=key, **step))
    connection.execute(series.delete().where(series.c.id.in_({*ids} - {*keys.values()})))


def _placed(row: Any, points: dict[str, Any], own: list[Any]) -> dict[str, Any]:
    """A regression by its own project's points alone. One that only another's times made is closed."""
    order, opener = {run: at for at, run in enumerate(points)}, points[row.run]

    def is_foreign(run: str | None) -> bool:
        return run in points and points[run].project != opener.project

    def until(run: str) -> list[Any]:
        return [point for point in own if order[point.run_id] <= order[run]]

    last = next((point for point in reversed(own) if point.verdict != "inconclusive"), opener)
    moved = row.state != "closed" and not last.base_commit and order[last.run_id] > order[row.run]
    change: dict[str, Any] = {"now_us": last.time_us if moved else row.after_us, "trail": [*row.trail]}
    if is_foreign(row.bad_run):
        change |= {"bad_run": opener.run_id, "bad_commit": opener.commit}
    if is_foreign(row.accepted_run):
        change["accepted_run"] = [opener, *until(row.accepted_run)][-1].run_id
    if row.acknowledged_at and not row.trail:
        # It accepted the level of that day, which can be past the regression's own.
        then = points.get(change.get("accepted_run", row.accepted_run))
        accepted_us = then.time_us if then and not then.base_commit else row.after_us
        change["accepted_us"] = accepted_us
        change["trail"].append(
            _entry("acknowledged", row.acknowledged_by, row.acknowledged_at, row.note, accepted_us)
        )
    if is_foreign(row.recovered_run):
        change |= {"recovered_run": None, "closed_commit": None}
    good = next(reversed(until(row.good_run)), None) if row.good_run else None
    change["good_run"] = good and good.run_id
    if is_foreign(row.good_run) and not (opener.base_commit and row.kind == "step"):
        if good and opener.time_us > good.time_us * (1 + opener.threshold):
            return change | {
                "good_commit": good.commit,
                "before_us": good.time_us,
                "after_us": opener.time_us,
            }
        at = row.closed_at or datetime.now(UTC)
        change["trail"].append(_entry("closed", "warptune", at, SHARED, None))
        change |= {"state": "closed", "closed_at": at, "good_commit": good.commit if good else ""}
    return change


def _hidden(own: list[Any], placed: Sequence[Any]) -> dict[str, Any] | None:
    """A slowdown that still fails, whose regression another project's times closed or stood in the way of.

    Without one, its time would be the baseline.
    """
    if any(row.state == "open" for row in placed):
        return None
    accepted = {row.accepted_run for row in placed}
    own = [point for point in own if point.verdict != "inconclusive" or point.run_id in accepted]
    step, least_us = None, math.inf
    for at in reversed(range(1, len(own))):
        good, bad = own[at - 1], own[at]
        if bad.verdict != "regression" or bad.base_commit or bad.run_id in accepted:
            break
        before_us = max(good.time_us, median(point.time_us for point in own[max(at - 5, 0) : at]))
        if (least_us := min(least_us, bad.time_us)) > before_us * (1 + bad.threshold):
            step = {"kind": "step", "state": "open", "note": "", "opened_at": datetime.now(UTC)}
            step |= {"good_run": good.run_id, "good_commit": good.commit, "before_us": before_us}
            step |= {"bad_run": bad.run_id, "bad_commit": bad.commit, "after_us": bad.time_us}
            step |= {"run": bad.run_id, "now_us": own[-1].time_us}
    return step


def _entry(action: str, by: str, at: datetime, note: str, time_us: float | None) -> dict[str, Any]:
    at = at if at.tzinfo else at.replace(tzinfo=UTC)
    return {"action": action, "by": by, "at": at.isoformat(), "note": note, "time_us": time_us}


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True, separators=(",", ":")).encode()).hexdigest()[:20]
