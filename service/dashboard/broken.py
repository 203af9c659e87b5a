"""Cases that the base branch's last run could not time. They add no point, so their histories look well."""

from typing import Any, NamedTuple

import sqlalchemy as sa

from warptune.service.history import points, runs
from warptune.service.history.records import Case, Run, Subject
from warptune.service.store.results import Store
from warptune.service.store.tables import cases, storable
from warptune.service.store.tables import runs as table

VERDICTS = ("wrong", "vanished")


class Broken(NamedTuple):
    case: Case
    run: Run


def by_series(store: Store) -> dict[str, Broken]:
    """Newest first, without those that were dismissed, or that another suite has timed or retired since."""
    query = sa.select(table).where(
        table.c.moves_baseline,
        table.c.dismissed_by.is_(None),
        sa.tuple_(*table.c["project", "device", "suite", "started_at"]).in_(_last_runs()),
        sa.exists().where(cases.c.run_id == table.c.id, cases.c.verdict.in_(VERDICTS)),
    )
    with store.database.snapshot() as connection:
        found: dict[str, Broken] = {}
        for run in runs.read(connection, query.order_by(table.c.started_at.desc())):
            for case in run.cases:
                if case.verdict in VERDICTS:
                    found.setdefault(points.series_id(run.project, case, run.device), Broken(case, run))
        for key, item in list(found.items()):
            timed = points.newest(key, [cases.c.started_at]).where(~cases.c.rerun).limit(1)
            if (started_at := connection.scalar(timed)) and started_at > item.run.started_at:
                del found[key]
        oldest = min((item.run.started_at for item in found.values()), default=None)
        retiring = sa.select(table).where(
            table.c.moves_baseline, sa.func.json_array_length(table.c.retired) > 0
        )
        for row in connection.execute(retiring.where(table.c.started_at > oldest)) if oldest else ():
            for key in (points.series_id(row.project, Subject(**item), row.device) for item in row.retired):
                if key in found and found[key].run.started_at < row.started_at:
                    del found[key]
    return found


def dismiss(store: Store, run_id: str, caller: str) -> None:
    """Clears a run's alarms, as for a suite that runs no more. A later run that fails raises them again."""
    which = sa.update(table).filter_by(id=runs.get(store, run_id).id, dismissed_by=None)
    with store.database.writing() as connection:
        connection.execute(which.values(dismissed_by=storable(caller)))


def _last_runs() -> sa.Select[Any]:
    """Each device's and suite's latest run of its newest commit, so not a rerun of an older one."""
    place, commit = (
        table.c["project", "device", "suite"],
        sa.case((table.c.commit == "", table.c.id), else_=table.c.commit),
    )
    age = sa.func.row_number().over(partition_by=place, order_by=sa.func.min(table.c.started_at).desc())
    commits = sa.select(*place, sa.func.max(table.c.started_at).label("latest"), age.label("age"))
    ranked = commits.where(table.c.moves_baseline).group_by(*place, commit).subquery()
    return sa.select(*ranked.c["project", "device", "suite", "latest"]).where(ranked.c.age == 1)
