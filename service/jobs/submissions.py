"""Jobs as their owners see them: submit, follow, cancel."""

import itertools
import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any
from uuid import uuid4

import sqlalchemy as sa

from warptune.kernels.core.errors import InputError, NotFoundError, WarptuneError, listing, quoted
from warptune.kernels.core.fields import Values, format_values, tupled
from warptune.kernels.core.hashing import digest
from warptune.kernels.core.ranges import ONLY_FOR_RANGES, RangedProblem
from warptune.service import limits
from warptune.service.forms import JobForm
from warptune.service.jobs import advice, leases
from warptune.service.jobs.tasks import LOST, OPEN
from warptune.service.lookup.answers import check_fits
from warptune.service.lookup.catalog import Catalog, problem_type_of
from warptune.service.lookup.distances import ProblemType
from warptune.service.range_checks import checked_grid
from warptune.service.records import Job, Task, Worker
from warptune.service.store.database import JOBS_LOCK
from warptune.service.store.paging import Mark, newest_first
from warptune.service.store.results import Store
from warptune.service.store.tables import jobs, tasks, workers
from warptune.tuner.records import Device, now


class QueueFullError(WarptuneError):
    """There is no room for the job until others finish."""


def submit(catalog: Catalog, form: JobForm, by: str) -> Job:
    """Queues a job, or returns the identical one that is still waiting."""
    device, problems = checked(catalog, form)
    asked = {"kind": form.kind, "kernel": form.kernel, "device": device.id, "budget": _budget(form)}
    return _queue(catalog.writable, asked, problems, by)


def checked(catalog: Catalog, form: JobForm) -> tuple[Device, list[Values]]:
    """A job's device and problems. It raises for one that no worker could run."""
    try:
        description, _ = catalog.kernel(form.kernel)
    except NotFoundError as error:
        raise NotFoundError(
            f"{error} For one of your own, first {advice.start_worker(form.kernel)}"
        ) from None
    if description.external:
        raise InputError(f"{form.kernel} is registered without code, so no worker can run it.")
    if form.kind == "bench" and (form.trials or form.seconds or form.fresh):
        raise InputError("A bench job times one config, so it takes no trials, seconds or fresh.")
    backends = {variant.backend for variant in description.variants}
    device = (
        _default_device(catalog, form.kernel, backends) if form.device is None else catalog.model(form.device)
    )
    if device.backend not in backends:
        raise InputError(f"{form.kernel} has no variant for {device.id}.")
    return device, _problems(catalog, form, device)


def again(store: Store, job_id: str, by: str) -> Job:
    """Queues what an earlier job asked for."""
    old = job(store, job_id)
    asked = {"kind": old.kind, "kernel": old.kernel, "device": old.device, "budget": _budget(old)}
    return _queue(store, asked, [task.problem for task in old.tasks], by)


def _budget(asked: JobForm | Job) -> dict[str, Any]:
    budget = {"trials": asked.trials, "seconds": asked.seconds, "fresh": asked.fresh}
    return budget | ({"configs": asked.configs} if asked.configs else {})


def _queue(store: Store, asked: dict[str, Any], problems: list[Values], by: str) -> Job:
    key = digest([asked, sorted(map(digest, problems))])
    with store.database.writing(JOBS_LOCK) as connection:
        job_id = connection.scalar(sa.select(jobs.c.id).where(jobs.c.state == "waiting", jobs.c.key == key))
        if job_id is None:
            count = sa.select(sa.func.count()).select_from(tasks.join(jobs))
            queued = connection.execute(count.where(OPEN, jobs.c.device == asked["device"])).scalar_one()
            if queued + len(problems) > limits.QUEUE:
                raise QueueFullError(
                    f"The queue of {asked['device']} holds {queued:,} problems and takes {limits.QUEUE:,}, "
                    f"so there is no room for {len(problems)} more; wait, or cancel a job."
                )
            job_id = uuid4().hex
            row = {"id": job_id, "key": key, "state": "waiting", "submitted_by": by, "submitted_at": now()}
            connection.execute(sa.insert(jobs).values(**asked, **row))
            connection.execute(
                sa.insert(tasks).values(job_id=job_id, state="waiting"),
                [{"id": uuid4().hex, "position": at, "problem": item} for at, item in enumerate(problems)],
            )
    return job(store, job_id)


def cancel(store: Store, job_id: str, by: str) -> Job:
    """Its trials so far are kept. A job that has ended stays as it is."""
    with store.database.writing(JOBS_LOCK) as connection:
        connection.execute(
            sa.update(tasks).where(tasks.c.job_id == job_id, OPEN).values(state="cancelled", reason="")
        )
        unfinished = sa.update(jobs).where(jobs.c.id == job_id, jobs.c.finished_at.is_(None))
        connection.execute(unfinished.values(state="cancelled", finished_at=now(), cancelled_by=by))
    return job(store, job_id)


def job(store: Store, job_id: str) -> Job:
    for found in listed(store, {"id": job_id}, limit=1):
        return found
    raise NotFoundError(f"There is no job {quoted(job_id)}.")


def listed(store: Store, filters: Mapping[str, str], *, limit: int, after: Mark | None = None) -> list[Job]:
    """Newest first."""
    lost = sa.exists().where(workers.c.id == tasks.c.worker, workers.c.expires_at < store.database.clock)
    # A lost worker's task is put back only by another worker, and there may be none.
    orphaned = sa.and_(tasks.c.state == "running", lost)
    begun = sa.exists().where(tasks.c.job_id == jobs.c.id, tasks.c.state != "waiting", ~orphaned)
    state = sa.case((sa.and_(jobs.c.state == "running", ~begun), "waiting"), else_=jobs.c.state)
    query = sa.select(*[column for column in jobs.c if column is not jobs.c.state], state.label("state"))
    query = query.where(*[query.selected_columns[name] == value for name, value in filters.items()])
    query = newest_first(query, jobs.c.submitted_at, jobs.c.id, after)
    with store.database.snapshot() as connection:
        rows = connection.execute(query.limit(limit)).all()
        parts = sa.select(tasks, orphaned.label("orphaned")).where(
            tasks.c.job_id.in_([row.id for row in rows])
        )
        task_rows = connection.execute(parts.order_by(tasks.c.position)).all()
    results = store.by_id([row.trial_id for row in task_rows if row.trial_id])
    by_job = defaultdict(list)
    for row in task_rows:
        plain = {n: getattr(row, n) for n in ("state", "reason", "warning", "worker", "attempts", "done")}
        plain["summary"] = row.summary
        plain |= {"state": "waiting", "reason": LOST} if row.orphaned else {}
        by_job[row.job_id].append(
            Task(problem=tupled(row.problem), planned=row.planned, result=results.get(row.trial_id), **plain)
        )
    staff = leases.listed(store.database)
    return [_job(row, by_job[row.id], staff) for row in rows]


def counts(store: Store) -> dict[str, int]:
    """Of jobs in each state."""
    with store.database.reading() as connection:
        rows = connection.execute(sa.select(jobs.c.state, sa.func.count()).group_by(jobs.c.state))
        return {row[0]: row[1] for row in rows}


def _default_device(catalog: Catalog, kernel: str, backends: set[str]) -> Device:
    """The only suitable model that has a worker, or that has one with the kernel's code."""
    live = [worker for worker in leases.listed(catalog.writable.database) if worker.state != "lost"]
    working = {worker.device for worker in [item for item in live if kernel in item.kernels] or live}
    fitting = [item for item in catalog.now().devices() if item.id in working and item.backend in backends]
    if len(fitting) > 1:
        raise InputError(f"Name a device; those with workers are {listing(item.id for item in fitting)}.")
    if not fitting:
        raise InputError(
            f"No worker is running on a {' or '.join(sorted(backends))} device, which {kernel} needs. "
            "Name a device to wait for, submit again once a worker has started, "
            f"or {advice.start_worker(kernel)}"
        )
    return fitting[0]


def _problems(catalog: Catalog, form: JobForm, device: Device) -> list[Values]:
    for name in form.sweep.keys() & form.problem.keys():
        raise InputError(f"{quoted(name)} is in both the problem and the sweep; keep one.")
    if (count := math.prod(map(len, form.sweep.values()))) > limits.SWEEP:
        raise InputError(f"The sweep has {quoted(count)} problems; the limit is {limits.SWEEP}.")
    points = [
        form.problem | dict(zip(form.sweep, point, strict=True))
        for point in itertools.product(*form.sweep.values())
    ]
    types = [problem_type_of(description) for description in catalog.descriptions(form.kernel)]
    faults = []
    for problem_type in types:
        try:
            _problem(problem_type, points[0], form, None)
        except InputError as fault:
            faults.append(fault)
        else:
            problems = (_problem(problem_type, point, form, device) for point in points)
            return list({digest(problem): problem for problem in problems}.values())
    raise faults[0]


def _problem(problem_type: ProblemType, given: Values, form: JobForm, device: Device | None) -> Values:
    """In canonical form, or with its ranges as text."""
    code = problem_type.code
    if form.kind == "tune" and (ranged := RangedProblem.of(form.kernel, problem_type.fields, given)):
        if code:
            checked_grid(code, ranged.bounds, lambda sizes: code.parse(ranged.at(sizes)), device)
        return ranged.typed
    values = problem_type.place(given).values
    if form.configs:
        raise InputError(ONLY_FOR_RANGES)
    if device and code and code.bytes(problem := code.problem(**values)) > (device.memory_bytes or 0):
        check_fits(code, problem, device)
    return values


def _job(row: Any, parts: list[Task], staff: Sequence[Worker]) -> Job:
    # The final race follows the last config, so a search is never quite done until it says so.
    shares = [1 if t.state in ("done", "failed") else t.done / ((t.planned or 0) + 1) for t in parts]
    never_ran = row.finished_at and not any(task.done or task.state == "done" for task in parts)
    plain = ("id", "kind", "kernel", "device", "state", "submitted_by", "submitted_at", "finished_at")
    return Job(
        **{name: getattr(row, name) for name in plain},
        **row.budget,
        cancelled_by=row.cancelled_by,
        reason=_failure(parts) if row.state == "failed" else "" if row.finished_at else _delay(row, staff),
        progress=0 if never_ran else round(sum(shares) / len(shares), 3),
        tasks=parts,
    )


def _failure(parts: list[Task]) -> str:
    first, *others = [task for task in parts if task.state == "failed"]
    if len(parts) == 1:
        return first.reason
    problem = format_values(first.problem)
    reason = first.reason if problem in first.reason else f"{problem}: {first.reason}"
    return f"{len(others) + 1} of {len(parts)} problems failed; {reason}"


def _delay(row: Any, staff: Sequence[Worker]) -> str:
    live = [worker for worker in staff if worker.device == row.device and worker.state != "lost"]
    taking = [worker for worker in live if worker.state != "draining" or worker.job == row.id]
    if not taking:
        return f"No worker for {row.device} is running; {advice.start_worker(row.kernel)}"
    if not any(row.kernel in worker.kernels for worker in taking):
        return f"No worker for {row.device} has the code of {row.kernel}; {advice.start_worker(row.kernel)}"
    return ""
