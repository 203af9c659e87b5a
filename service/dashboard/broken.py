"""Cases that the base branch's last run could not time. They add no point, so their histories look well."""

from typing import NamedTuple

import sqlalchemy as sa

from warptune.service.history import points, runs
from warptune.service.history.records import Case, Run
from warptune.service.store import Store
from warptune.service.tables import cases, series
from warptune.service.tables import runs as table

VERDICTS = ("wrong", "vanished")


class Broken(NamedTuple):
    case: Case
    run: Run


def by_series(store: Store) -> dict[str, Broken]:
    """Newest first, without those that another suite has timed since."""
    order = (table.c.device, table.c.suite, table.c.started_at)
    last = sa.select(*order[:2], sa.func.max(order[2])).where(table.c.moves_baseline).group_by(*order[:2])
    query = sa.select(table).where(
        table.c.moves_baseline,
        sa.tuple_(*order).in_(last),
        sa.exists().where(cases.c.run_id == table.c.id, cases.c.verdict.in_(VERDICTS)),
    )
    with store.database.snapshot() as connection:
        found: dict[str, Broken] = {}
        for run in runs.read(connection, query.order_by(table.c.started_at.desc())):
            for case in run.cases:
                if case.verdict in VERDICTS:
                    found.setdefault(points.series_id(case, run.device), Broken(case, run))
        timed = sa.select(series.c.id, table.c.started_at).join(table, table.c.id == series.c.latest_run)
        for key, started_at in connection.execute(timed.where(series.c.id.in_(found))).all():
            if started_at > found[key].run.started_at:
                del found[key]
    return found
