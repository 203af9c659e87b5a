"""Tasks as workers see them. Every change names its offer or attempt, so a late one is void."""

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


class SupersededError(Exception):
    """The task was cancelled or has gone to another attempt."""


@dataclass(frozen=True)
class Offer:
    """One time that a task is put on its device's queue."""

    task: str
    number: int

    @property
    def workflow(self) -> str:
        return f"{self.task}-{self.number}"

    @property
    def stands(self) -> sa.ColumnElement[bool]:
        return sa.and_(tasks.c.id == self.task, tasks.c.offer == self.number, OPEN)


@dataclass(frozen=True)
class Attempt:
    """One time that a worker takes a task."""

    task: str
    number: int

    @property
    def stands(self) -> sa.ColumnElement[bool]:
        return sa.and_(tasks.c.id == self.task, tasks.c.attempts == self.number, tasks.c.state == "running")

    def fence(self, connection: sa.Connection) -> None:
        """Holds the task's row, so that the attempt cannot be superseded before this write commits."""
        if connection.scalar(sa.select(tasks.c.id).where(self.stands).with_for_update()) is None:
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


def offers(database: Database, device: str) -> dict[Offer, str]:
    """A device model's unfinished tasks in order, each with its kernel."""
    query = (
        sa.select(tasks.c.id, tasks.c.offer, jobs.c.kernel).join(jobs).where(OPEN, jobs.c.device == device)
    )
    with database.reading() as connection:
        rows = connection.execute(query.order_by(jobs.c.submitted_at, tasks.c.position))
        return {Offer(task, number): kernel for task, number, kernel in rows}


def claim(database: Database, offer: Offer, worker: str, kernels: Collection[str]) -> Attempt | None:
    """Supersedes any earlier attempt. None if the offer is over, or is for none of the `kernels`."""
    able = tasks.c.job_id.in_(
        sa.select(jobs.c.id).where(jobs.c.kernel.in_(kernels), jobs.c.finished_at.is_(None))
    )
    first_start = sa.func.coalesce(tasks.c.started_at, sa.literal(now(), Time))
    changes = {"worker": worker, "attempts": tasks.c.attempts + 1, "started_at": first_start}
    rows = _move(database, offer.stands & able, state="running", reason="", **changes)
    return Attempt(offer.task, rows[0].attempts) if rows else None


def hand_back(database: Database, what: Offer | Attempt) -> None:
    """The task waits for a new offer. That is no fault of its own, so its recoveries start from none."""
    _move(database, what.stands, state="waiting", offer=tasks.c.offer + 1)


def release(database: Database, workers: Collection[str]) -> None:
    """Ends the attempts of workers that have stopped answering."""
    held = sa.and_(tasks.c.state == "running", tasks.c.worker.in_(workers))
    _move(database, held, state="waiting", reason="Its worker stopped answering.")


def finish(database: Database, attempt: Attempt, trial_id: str) -> None:
    _move(database, attempt.stands, state="done", reason="", trial_id=trial_id)


def fail(database: Database, what: Offer | Attempt, reason: str) -> None:
    _move(database, what.stands, state="failed", reason=storable(reason))


def note(database: Database, attempt: Attempt, **progress: Any) -> None:
    with database.writing() as connection:
        connection.execute(sa.update(tasks).where(attempt.stands).values(**progress))


def work(database: Database, attempt: Attempt) -> Work | None:
    """What the attempt is to do, while it stands."""
    columns = (jobs.c.kind, jobs.c.kernel, jobs.c.budget, tasks.c.problem, tasks.c.started_at)
    with database.reading() as connection:
        row = connection.execute(sa.select(*columns).join_from(tasks, jobs).where(attempt.stands)).first()
    return Work(row.kind, row.kernel, tupled(row.problem), row.started_at, **row.budget) if row else None


def _move(database: Database, which: sa.ColumnElement[bool], **changes: Any) -> list[Any]:
    """Changes tasks, and with them the state of their jobs."""
    with database.writing(JOBS_LOCK) as connection:
        update = sa.update(tasks).where(which).values(**changes)
        moved = connection.execute(update.returning(tasks.c.job_id, tasks.c.attempts)).all()
        for job_id in {row.job_id for row in moved}:
            states = set(connection.scalars(sa.select(tasks.c.state).where(tasks.c.job_id == job_id)))
            if states & {"waiting", "running"}:
                job: dict[str, Any] = {"state": "waiting" if states == {"waiting"} else "running"}
            else:
                job = {"state": "failed" if "failed" in states else "done", "finished_at": now()}
            connection.execute(sa.update(jobs).where(jobs.c.id == job_id).values(job))
    return list(moved)
