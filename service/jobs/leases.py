"""Which workers there are. Each holds a lease by the database's clock, and renews it with a heartbeat."""

from datetime import UTC, datetime
from typing import Any

import sqlalchemy as sa

from warptune.service.records import Worker
from warptune.service.store.database import Database
from warptune.service.store.tables import tasks, workers

# A lost worker stays in the list for a day, so that somebody can see that it is missing.
REMEMBERED_S = 86400


def beat(
    database: Database,
    name: str,
    description: dict[str, Any],
    lease_s: float,
    *,
    draining: bool,
    warning: str,
) -> None:
    times = {"seen_at": database.clock, "expires_at": database.clock + lease_s}
    row = {"id": name, "description": description, "draining": draining, "warning": warning, **times}
    with database.writing() as connection:
        database.upsert(connection, workers, row)


def leave(database: Database, name: str) -> None:
    with database.writing() as connection:
        connection.execute(sa.delete(workers).where(workers.c.id == name))


def listed(database: Database) -> list[Worker]:
    running = sa.select(tasks.c.worker, tasks.c.job_id).where(tasks.c.state == "running")
    query = sa.select(workers, (workers.c.expires_at < database.clock).label("lost")).order_by(workers.c.id)
    with database.reading() as connection:
        jobs = {row.worker: row.job_id for row in connection.execute(running)}
        rows = connection.execute(query.where(workers.c.seen_at > database.clock - REMEMBERED_S)).all()
    return [
        Worker(
            id=row.id,
            **row.description,
            state="lost"
            if row.lost
            else "draining"
            if row.draining
            else "busy"
            if row.id in jobs
            else "idle",
            job=jobs.get(row.id),
            warning=row.warning,
            seen_at=datetime.fromtimestamp(row.seen_at, UTC),
        )
        for row in rows
    ]
