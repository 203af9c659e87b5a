"""Tasks as workers see them. Every change names its attempt, so a late one is void."""

from collections.abc import Collection
from dataclasses import dataclass
from datetime import datetime
from typing import Any

import sqlalchemy as sa

from warptune.kernels.core.fields import Values, tupled
from warptune.service.records import JobKind
from warptune.service.store.database import JOBS_LOCK, Database
from warptune.service.store.tables import Time, jobs, storable, tasks
from warptune.tuner.records import now

OPEN = tasks.c.state.in_(("waiting", "running"))
LOST = "Its worker stopped answering."


class SupersededError(Exception):
    """The task was cancelled or has gone to another attempt."""


@dataclass(frozen=True)
class Attempt:
    """One time that a worker takes a task."""

    task: str
    number: int

    @property
    def is_current(self) -> sa.ColumnElement[bool]:
        return sa.and_(tasks.c.id == self.task, tasks.c.attempts == self.number, tasks.c.state == "running")

    def check(self, connection: sa.Connection) -> None:
        """Holds the task's row, so that the attempt cannot be superseded before this write commits."""
        if connection.scalar(sa.select(tasks.c.id).where(self.is_current).with_for_update()) is None:
            raise SupersededError


@dataclass(frozen=True)
class Work:
    kind: JobKind
    kernel: str
    problem: Values
    started_at: datetime
    trials: int | None
    seconds: float | None
    fresh: bool
    configs: int | None = None


def unfinished(database: Database, device: str) -> dict[str, str]:
    """A device model's unfinished tasks in order, each with its kernel."""
    query = sa.select(tasks.c.id, jobs.c.kernel).join(jobs).where(OPEN, jobs.c.device == device)
    with database.reading() as connection:
        rows = connection.execute(query.order_by(jobs.c.submitted_at, tasks.c.position))
        return {row.id: row.kernel for row in rows}


def claim(database: Database, task: str, worker: str, kernels: Collection[str]) -> Attempt | None:
    """Supersedes any earlier attempt. None if the task has ended, or is for none of the `kernels`."""
    able = tasks.c.job_id.in_(
        sa.select(jobs.c.id).where(jobs.c.kernel.in_(kernels), jobs.c.finished_at.is_(None))
    )
    first_start = sa.func.coalesce(tasks.c.started_at, sa.literal(now(), Time))
    changes = {"worker": worker, "attempts": tasks.c.attempts + 1, "started_at": first_start}
    before = _update(database, (tasks.c.id == task) & OPEN & able, state="running", reason="", **changes)
    return Attempt(task, before[0].attempts + 1) if before else None


def put_back(database: Database, attempt: Attempt) -> None:
    _update(database, attempt.is_current, state="waiting")


def release(database: Database, workers: Collection[str]) -> None:
    """Ends the attempts of workers that have stopped answering."""
    held = sa.and_(tasks.c.state == "running", tasks.c.worker.in_(workers))
    _update(database, held, state="waiting", reason=LOST)


def finish(database: Database, attempt: Attempt, trial_id: str) -> None:
    _update(database, attempt.is_current, state="done", reason="", trial_id=trial_id)


def fail(database: Database, what: str | Attempt, reason: str) -> None:
    """Given a task's id, it fails whichever attempt has it."""
    which = what.is_current if isinstance(what, Attempt) else (tasks.c.id == what) & OPEN
    _update(database, which, state="failed", reason=storable(reason))


def note(database: Database, attempt: Attempt, **progress: Any) -> None:
    with database.writing() as connection:
        connection.execute(sa.update(tasks).where(attempt.is_current).values(**progress))


def work(database: Database, attempt: Attempt) -> Work | None:
    """What the attempt is to do, unless it is superseded."""
    columns = (jobs.c.kind, jobs.c.kernel, jobs.c.budget, tasks.c.problem, tasks.c.started_at)
    with database.reading() as connection:
        row = connection.execute(sa.select(*columns).join_from(tasks, jobs).where(attempt.is_current)).first()
    return Work(row.kind, row.kernel, tupled(row.problem), row.started_at, **row.budget) if row else None


def _update(database: Database, which: sa.ColumnElement[bool], **changes: Any) -> list[Any]:
    """Changes tasks, and with them the state of their jobs. Returns the tasks as they were."""
    with database.writing(JOBS_LOCK) as connection:
        # SQLite 3.34 has no RETURNING. The lock keeps the two statements to the same rows.
        before = connection.execute(sa.select(tasks.c.job_id, tasks.c.attempts).where(which)).all()
        connection.execute(sa.update(tasks).where(which).values(**changes))
        for job_id in {row.job_id for row in before}:
            states = set(connection.scalars(sa.select(tasks.c.state).where(tasks.c.job_id == job_id)))
            if states & {"waiting", "running"}:
                job: dict[str, Any] = {"state": "waiting" if states == {"waiting"} else "running"}
            else:
                job = {"state": "failed" if "failed" in states else "done", "finished_at": now()}
            connection.execute(sa.update(jobs).where(jobs.c.id == job_id).values(job))
    return list(before)
