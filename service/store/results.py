"""Reads and writes kernels, devices, trials, winners and pins. Every write can be repeated safely."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, replace
from typing import Any
from uuid import uuid4

import sqlalchemy as sa

from warptune.kernels.core.errors import NotFoundError, quoted
from warptune.kernels.core.fields import Values, tupled
from warptune.kernels.core.hashing import digest
from warptune.service.lookup.distances import ProblemType
from warptune.service.records import KernelDescription, Pin, Result
from warptune.service.store import queries
from warptune.service.store.database import Database
from warptune.service.store.paging import Mark, newest_first
from warptune.service.store.tables import (
    devices,
    fingerprints,
    kernels,
    pins,
    problems,
    revision,
    trials,
    winners,
)
from warptune.tuner.records import Device, Fingerprint, now

_OFTEN_EQUAL = (
    *("kernel", "problem", "fingerprint", "variant", "config", "status", "stage"),
    *("clocks_mhz", "checks", "rivals"),
)
_REVISION = sa.select(revision.c.number)


class Store:
    def __init__(self, url: str) -> None:
        self.database = Database(url)

    @contextmanager
    def changing(self) -> Iterator[sa.Connection]:
        """A write that servers must notice. Such writes take turns, so their revisions commit in order."""
        with self.database.writing() as connection:
            connection.execute(sa.update(revision).values(number=revision.c.number + 1))
            yield connection

    def revision(self) -> int:
        with self.database.reading() as connection:
            return connection.execute(_REVISION).scalar_one()

    def changed(self, kernel: str, since: int) -> list[tuple[Values, int]]:
        """Problems whose winners, pins or failures changed after a revision, each with its own."""
        query = sa.select(problems.c.fields, problems.c.revision).where(*queries.changed(kernel, since))
        with self.database.reading() as connection:
            return [(tupled(values), number) for values, number in connection.execute(query)]

    def problems(self, kernel: str) -> list[Values]:
        return [values for values, _ in self.changed(kernel, -1)]

    def save_kernel(self, description: KernelDescription) -> None:
        with self.changing() as connection:
            self.describe(connection, description)

    def describe(self, connection: sa.Connection, description: KernelDescription) -> None:
        """`save_kernel` within a `changing` transaction."""
        row = {"name": description.name, "description": asdict(description)}
        self.database.upsert(connection, kernels, row)

    def kernels(self) -> list[KernelDescription]:
        with self.database.reading() as connection:
            rows = connection.scalars(sa.select(kernels.c.description)).all()
        return [queries.to_description(row) for row in rows]

    def save_device(self, device: Device, driver: str, compiler: str) -> None:
        """A known device keeps its driver and compiler until a winner is seated under others, and its
        bandwidth until another is measured."""
        with self.changing() as connection:
            if known := connection.execute(sa.select(devices).where(devices.c.id == device.id)).first():
                device = replace(device, copy_gbps=device.copy_gbps or known.description["copy_gbps"])
                driver, compiler = known.driver or driver, known.compiler or compiler
            row = {"id": device.id, "description": asdict(device), "driver": driver, "compiler": compiler}
            self.database.upsert(connection, devices, row)

    def devices(self) -> list[tuple[Device, str, str]]:
        """Each device with the driver and compiler of its latest verified winner."""
        with self.database.reading() as connection:
            rows = connection.execute(sa.select(devices).order_by(devices.c.id)).all()
        return [(Device(**row.description), row.driver, row.compiler) for row in rows]

    def add(self, result: Result) -> None:
        self.add_many([result])

    def add_many(self, results: Iterable[Result]) -> int:
        """Stores all or none, and returns how many were new. Their kernels and devices are saved first.

        A new failure unseats its config wherever that won earlier under the same fingerprint, though an
        unverified failure never unseats a verified winner.
        """
        batch = list(results)
        failed = any(result.status != "ok" for result in batch)
        with self.changing() if failed else self.database.writing() as connection:
            return len(self.insert(connection, batch))

    def set_winners(self, results: Sequence[Result]) -> None:
        """Seats stored trials from one race. An overall winner deposes its rivals in that race."""
        with self.changing() as connection:
            self.put_winners(connection, results)

    def insert(self, connection: sa.Connection, results: Sequence[Result]) -> list[Result]:
        """`add_many` within a transaction, which must be `changing` if there are failures. The new ones."""
        unique = {result.id: result for result in results}
        rows = [queries.of_result(result) for result in unique.values()]
        if not rows:
            return []
        for table in (problems, fingerprints, trials):
            # In key order, so that two batches cannot deadlock on Postgres.
            by_id = sorted({row[table]["id"]: row[table] for row in rows}.items())
            insert = self.database.insert(table).on_conflict_do_nothing().returning(table.c.id)
            keys = connection.scalars(insert, [row for _, row in by_id]).all()
        new = [unique[key] for key in keys]
        _unseat(connection, [result for result in new if result.status != "ok"])
        return new

    def put_winners(self, connection: sa.Connection, results: Sequence[Result]) -> None:
        """`set_winners` within a `changing` transaction. A verified winner yields only to a verified one."""
        for result in results:
            if not result.verified and connection.scalar(_holder(result).where(trials.c.verified)):
                continue
            row = {
                "problem_id": queries.problem_id(result.kernel, result.problem),
                "fingerprint_id": queries.fingerprint_id(result),
                "trial_id": result.id,
                "overall": result.winner == "overall",
            }
            self.database.upsert(connection, winners, row)
            if row["overall"]:
                connection.execute(sa.update(trials).where(trials.c.id == result.id).values(has_won=True))
            _touch(connection, [row["problem_id"]])
            if result.verified:
                used = result.fingerprint
                newest = sa.update(devices).values(driver=used.driver, compiler=used.compiler)
                connection.execute(newest.where(devices.c.id == used.device))

    def remove_winners(self, connection: sa.Connection, results: Sequence[Result]) -> None:
        """Takes winners' seats away, within a `changing` transaction."""
        for result in results:
            connection.execute(sa.delete(winners).where(winners.c.trial_id == result.id))
            _touch(connection, [queries.problem_id(result.kernel, result.problem)])

    def comparable(
        self, connection: sa.Connection, like: Result, *, winning: bool, spellings: Sequence[Values] = ()
    ) -> list[Result]:
        """Every variant's trials of a result's problem, under its device, driver, compiler and timing."""
        used = {name: value for name, value in asdict(like.fingerprint).items() if name != "source"}
        query = queries.without_samples(winning).order_by(trials.c.measured_at)
        query = query.where(
            *queries.filtered(used | {"kernel": like.kernel, "problem": [like.problem, *spellings]})
        )
        return [queries.to_result(row) for row in connection.execute(query).mappings()]

    def winners(self, kernel: str, since: int = 0) -> list[Result]:
        """Without raw samples. `since` leaves out problems that have not changed after that revision."""
        query = queries.without_samples(winning=True)
        # A server keeps them all, and much of each is the same as in many others.
        seen: dict[str, Any] = {}

        def lean(result: Result) -> Result:
            values = {name: getattr(result, name) for name in _OFTEN_EQUAL}
            return replace(result, **{name: seen.setdefault(repr(x), x) for name, x in values.items()})

        with self.database.snapshot() as connection:
            rows = connection.execute(
                query.where(*queries.changed(kernel, since)).execution_options(yield_per=1000)
            )
            return [lean(queries.to_result(row)) for row in rows.mappings()]

    def by_id(self, ids: Collection[str]) -> dict[str, Result]:
        """Without raw samples."""
        query = queries.without_samples(winning=False).where(trials.c.id.in_(ids))
        return {result.id: result for result in self._results(query)} if ids else {}

    def history(self, kernel: str, problem: Values, prints: Mapping[str, Fingerprint]) -> list[Result]:
        """One problem's trials under each variant's fingerprint, oldest first."""
        ids = [digest([variant, asdict(fingerprint)]) for variant, fingerprint in prints.items()]
        wanted = (
            trials.c.problem_id == queries.problem_id(kernel, problem),
            trials.c.fingerprint_id.in_(ids),
        )
        return self._results(queries.all_results(winning=False).where(*wanted).order_by(trials.c.measured_at))

    def results(
        self,
        filters: Mapping[str, Any],
        *,
        winning: bool,
        limit: int,
        offset: int = 0,
        after: Mark | None = None,
    ) -> list[Result]:
        """Newest first. Filters are kernel, device, variant, status, has_won and, with a kernel, problem:
        its values, or a list of its spellings."""
        query = queries.all_results(winning).where(*queries.filtered(filters))
        query = newest_first(query, trials.c.measured_at, trials.c.id, after)
        return self._results(query.offset(offset).limit(limit))

    def pin(self, result: Result, by: str, note: str, spellings: Sequence[Values] = ()) -> Pin:
        """Ends any earlier pin of the stored trial's problem, in any of its `spellings`, and device."""
        problem_id, device = queries.problem_id(result.kernel, result.problem), result.fingerprint.device
        pin = Pin(id=uuid4().hex, result=result, note=note, pinned_by=by, pinned_at=now())
        with self.changing() as connection:
            same = [problem_id, *(queries.problem_id(result.kernel, values) for values in spellings)]
            _end_pins(connection, by, pins.c.problem_id.in_(same), pins.c.device == device)
            row = {name: getattr(pin, name) for name in ("id", *queries.PIN)}
            connection.execute(
                sa.insert(pins).values(**row, problem_id=problem_id, device=device, trial_id=result.id)
            )
            _touch(connection, [problem_id])
        return pin

    def unpin(self, pin_id: str, by: str) -> Pin:
        with self.changing() as connection:
            _end_pins(connection, by, pins.c.id == pin_id)
        for pin in self._pins(queries.all_pins().where(pins.c.id == pin_id)):
            return pin
        raise NotFoundError(f"There is no pin {quoted(pin_id)}.")

    def pins(
        self, filters: Mapping[str, Any], *, active: bool, after: Mark | None = None, limit: int | None = None
    ) -> list[Pin]:
        """Newest first, with the filters of `results`."""
        query = queries.all_pins().where(*queries.filtered(filters), *[pins.c.unpinned_at.is_(None)] * active)
        return self._pins(newest_first(query, pins.c.pinned_at, pins.c.id, after).limit(limit))

    def _pins(self, query: sa.Select[Any]) -> list[Pin]:
        with self.database.reading() as connection:
            return [
                Pin(
                    id=row["pin_id"],
                    result=queries.to_result(row),
                    **{name: row[name] for name in queries.PIN},
                )
                for row in connection.execute(query).mappings()
            ]

    def _results(self, query: sa.Select[Any]) -> list[Result]:
        with self.database.reading() as connection:
            rows = connection.execute(query).mappings().all()
        return [queries.to_result(row) for row in rows]


def _holder(rival: Result) -> sa.Select[Any]:
    return (
        sa.select(trials.c.id, trials.c.config, trials.c.verified, trials.c.measured_at)
        .join(winners)
        .where(
            winners.c.problem_id == queries.problem_id(rival.kernel, rival.problem),
            winners.c.fingerprint_id == queries.fingerprint_id(rival),
        )
    )


def _unseat(connection: sa.Connection, failures: Sequence[Result]) -> None:
    """A pin ends on a wrong result or a crash of its own source. It outlasts a failure that may pass, such
    as a lack of memory."""
    for failure in failures:
        holder = connection.execute(_holder(failure)).first()
        if holder and _refutes(failure, holder):
            connection.execute(sa.delete(winners).where(winners.c.trial_id == holder.id))
        if failure.status in ("wrong", "crashed"):
            used = failure.fingerprint
            same = {name: getattr(failure, name) for name in ("kernel", "variant")}
            query = queries.all_pins().where(
                *queries.filtered(same | {"device": used.device, "source": used.source})
            )
            ended = [
                row.pin_id
                for row in connection.execute(query.where(pins.c.unpinned_at.is_(None))).all()
                if _refutes(failure, row) and _same_problem(connection, failure, tupled(row.fields))
            ]
            if ended:
                _end_pins(connection, f"trial {failure.id} ({failure.status})", pins.c.id.in_(ended))
    _touch(connection, {queries.problem_id(failure.kernel, failure.problem) for failure in failures})


def _same_problem(connection: sa.Connection, result: Result, values: Values) -> bool:
    """Also if `values` were stored before the kernel gained a field."""
    if values.keys() == result.problem.keys():
        return values == result.problem
    row = connection.scalar(sa.select(kernels.c.description).where(kernels.c.name == result.kernel))
    problem_type = ProblemType(result.kernel, queries.to_description(row).fields, None)
    place = problem_type.stored_place(values)
    return place is not None and place == problem_type.stored_place(result.problem)


def _refutes(failure: Result, passed: Any) -> bool:
    trusted = failure.verified or not passed.verified
    return trusted and passed.config == failure.config and passed.measured_at <= failure.measured_at


def _end_pins(connection: sa.Connection, by: str, *which: sa.ColumnElement[bool]) -> None:
    ending = sa.update(pins).where(pins.c.unpinned_at.is_(None), *which)
    ended = connection.scalars(ending.values(unpinned_by=by, unpinned_at=now()).returning(pins.c.problem_id))
    _touch(connection, ended.all())


def _touch(connection: sa.Connection, problem_ids: Iterable[Any]) -> None:
    touch = sa.update(problems).values(revision=_REVISION.scalar_subquery())
    for problem_id in problem_ids:
        connection.execute(touch.where(problems.c.id == problem_id))
