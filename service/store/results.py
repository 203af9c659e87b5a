"""Reads and writes kernels, devices, trials, winners and pins. Every write can be repeated safely."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, replace
from typing import Any, NamedTuple

import sqlalchemy as sa

from warptune.kernels.core.fields import Values, tupled
from warptune.kernels.core.hashing import digest
from warptune.service.records import KernelDescription, Pin, Result
from warptune.service.store import pins, queries
from warptune.service.store.database import Database
from warptune.service.store.failures import judged_alike, refutes
from warptune.service.store.paging import Mark, newest_first
from warptune.service.store.tables import (
    descriptions,
    devices,
    fingerprints,
    kernels,
    problems,
    revision,
    trials,
    winners,
)
from warptune.tuner.records import FAULTS, Device

_OFTEN_EQUAL = (
    *("kernel", "problem", "fingerprint", "variant", "config", "status", "stage"),
    *("clocks_mhz", "checks", "rivals", "space", "serves"),
)
# Under the databases' limits on the parameters of one statement.
IDS_AT_ONCE = 900


class Described(NamedTuple):
    """`owner` is the name of the token that sent it, if one did."""

    id: str
    owner: str
    description: KernelDescription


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
            return connection.execute(queries.REVISION).scalar_one()

    def changed(self, kernel: str, since: int) -> list[tuple[Values, int]]:
        """Problems whose winners, pins, failures or checks changed after a revision, each with its own."""
        query = sa.select(problems.c.fields, problems.c.revision).where(*queries.changed(kernel, since))
        with self.database.reading() as connection:
            return [(tupled(values), number) for values, number in connection.execute(query)]

    def save_kernel(self, description: KernelDescription, owner: str = "", *, latest: bool = True) -> None:
        with self.changing() as connection:
            self.describe(connection, description, owner, latest=latest)

    def describe(
        self,
        connection: sa.Connection,
        description: KernelDescription,
        owner: str = "",
        *,
        latest: bool = True,
        replacing: Collection[str] = (),
    ) -> None:
        """Adds a description beside its namesakes, within a `changing` transaction. `replacing` has ids."""
        connection.execute(
            self.database.insert(kernels).values(name=description.name).on_conflict_do_nothing()
        )
        mine = descriptions.c.owner.in_([owner, ""])
        connection.execute(sa.delete(descriptions).where(descriptions.c.id.in_(replacing), mine))
        content = asdict(description)
        row = {"id": digest(content), "owner": owner, "kernel": description.name, "description": content}
        if latest:
            self.database.upsert(
                connection, descriptions, row | {"revision": queries.REVISION.scalar_subquery()}
            )
        else:
            connection.execute(
                self.database.insert(descriptions).values(**row, revision=0).on_conflict_do_nothing()
            )

    def descriptions(self, connection: sa.Connection | None = None) -> dict[str, list[Described]]:
        """By kernel, the latest first."""
        if connection is None:
            with self.database.reading() as connection:
                return self.descriptions(connection)
        query = sa.select(
            descriptions.c.id, descriptions.c.owner, sa.cast(descriptions.c.description, sa.Text)
        )
        found: dict[str, list[Described]] = {}
        for key, owner, text in connection.execute(
            query.order_by(descriptions.c.revision.desc(), descriptions.c.id)
        ):
            description = queries.to_description(text)
            found.setdefault(description.name, []).append(Described(key, owner, description))
        return found

    def save_device(self, device: Device, driver: str, compiler: str) -> None:
        """A known device keeps its driver and compiler until it has a winner under others, and its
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

    def add(self, *results: Result) -> int:
        """Stores all or none, and returns how many were new. Their kernels and devices are saved first."""
        with self.changing() if any(map(_is_news, results)) else self.database.writing() as connection:
            return len(self.insert(connection, results))

    def insert(self, connection: sa.Connection, results: Sequence[Result]) -> list[Result]:
        """`add` within a transaction, which must be `changing` if there are failures or checks.

        The new ones.
        """
        unique = {result.id: result for result in results}
        ids = list(unique)
        for start in range(0, len(ids), IDS_AT_ONCE):
            stored = sa.select(trials.c.id).where(trials.c.id.in_(ids[start : start + IDS_AT_ONCE]))
            for key in connection.scalars(stored):
                del unique[key]
        rows = [queries.of_result(result) for result in unique.values()]
        for table in (problems, fingerprints, trials) if rows else ():
            # In key order, so that two batches cannot deadlock on Postgres.
            by_id = sorted({row[table]["id"]: row[table] for row in rows}.items())
            connection.execute(
                self.database.insert(table).on_conflict_do_nothing(), [row for _, row in by_id]
            )
        for result in unique.values():
            if result.status != "ok" and not result.out_of_memory:
                self._withdraw(connection, result)
        queries.touch(
            connection, {queries.problem_id(r.kernel, r.problem) for r in unique.values() if _is_news(r)}
        )
        return list(unique.values())

    def set_winners(self, connection: sa.Connection, results: Sequence[Result]) -> None:
        """Of stored trials, within a `changing` transaction. A verified winner yields only to another."""
        for result in results:
            key = {
                "problem_id": queries.problem_id(result.kernel, result.problem),
                "fingerprint_id": queries.fingerprint_id(result),
                "checks": result.checks,
                "space": result.space,
            }
            in_any_space = {name: value for name, value in key.items() if name != "space"}
            holder = (
                sa.select(winners.c.trial_id).filter_by(**in_any_space).join(trials).where(trials.c.verified)
            )
            if not result.verified and connection.scalar(holder):
                continue
            overall = result.winner == "overall"
            self.database.upsert(connection, winners, key | {"trial_id": result.id, "overall": overall})
            if overall:
                won = {"has_won": True, "serves": queries.of_range(result.serves)}
                connection.execute(sa.update(trials).where(trials.c.id == result.id).values(won))
            queries.touch(connection, [key["problem_id"]])
            if result.verified:
                used = result.fingerprint
                newest = sa.update(devices).values(driver=used.driver, compiler=used.compiler)
                connection.execute(newest.where(devices.c.id == used.device))

    def remove_winners(self, connection: sa.Connection, results: Sequence[Result]) -> None:
        """Within a `changing` transaction. Their trials stay."""
        for result in results:
            connection.execute(sa.delete(winners).where(winners.c.trial_id == result.id))
            queries.touch(connection, [queries.problem_id(result.kernel, result.problem)])

    def has_failed(self, connection: sa.Connection, passed: Result) -> bool:
        """Whether a later trial refutes this one."""
        query = queries.without_samples(winning=False).where(*_same_variant(passed), trials.c.status != "ok")
        failures = map(queries.to_result, connection.execute(query).mappings().all())
        return any(refutes(item, passed) and judged_alike(item.checks, passed.checks) for item in failures)

    def _withdraw(self, connection: sa.Connection, failure: Result) -> None:
        """Removes the winners that a failure refutes, and ends pins on a config that is wrong or crashes."""
        query = queries.without_samples(winning=True).where(
            *_same_variant(failure), trials.c.checks.in_(("", failure.checks))
        )
        holders = map(queries.to_result, connection.execute(query).mappings().all())
        self.remove_winners(connection, [holder for holder in holders if refutes(failure, holder)])
        if failure.status in FAULTS:
            same = {"kernel": failure.kernel, "device": failure.fingerprint.device}
            for pin_id, pinned in pins.active_results(connection, same).items():
                if refutes(failure, pinned) and self._same_problem(connection, failure, pinned.problem):
                    pins.end(connection, [pin_id], f"trial {failure.id} ({failure.status})")

    def _same_problem(self, connection: sa.Connection, result: Result, values: Values) -> bool:
        """Also if `values` were stored before the kernel gained a field."""
        return values == result.problem or any(
            {field.name: field.default for field in item.description.fields} | values == result.problem
            for item in self.descriptions(connection)[result.kernel]
        )

    def comparable(
        self, connection: sa.Connection, like: Result, *, winning: bool, spellings: Sequence[Values] = ()
    ) -> list[Result]:
        """Every variant's trials of a result's problem, under its device, driver, compiler, timing and
        checks."""
        used = {name: value for name, value in asdict(like.fingerprint).items() if name != "source"}
        query = queries.without_samples(winning).order_by(trials.c.measured_at)
        query = query.where(
            *queries.filtered(
                used | {"kernel": like.kernel, "checks": like.checks, "problem": [like.problem, *spellings]}
            )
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

    def trials(
        self, kernel: str, spellings: list[Values], device: str, *, imported: bool, samples: bool
    ) -> list[Result]:
        """One problem's on one device, oldest first."""
        query = (queries.all_results if samples else queries.without_samples)(False)
        query = query.where(*queries.filtered({"kernel": kernel, "problem": spellings, "device": device}))
        query = query if imported else query.where(trials.c.stage != "imported")
        return self._results(query.order_by(trials.c.measured_at))

    def results(
        self,
        filters: Mapping[str, Any],
        *,
        winning: bool,
        limit: int,
        after: Mark | None = None,
    ) -> list[Result]:
        """Newest first. Filters are kernel, device, variant, status, has_won and, with a kernel, problem:
        its values, or a list of its spellings."""
        query = queries.all_results(winning).where(*queries.filtered(filters))
        query = newest_first(query, trials.c.measured_at, trials.c.id, after)
        return self._results(query.limit(limit))

    def pin(
        self,
        result: Result,
        by: str,
        note: str,
        spellings: Sequence[Values] = (),
        replaces: Callable[[Result], bool] = lambda _: True,
    ) -> Pin:
        """Ends the earlier pins that it `replaces` of the stored trial's problem, in any spelling, and
        device."""
        with self.changing() as connection:
            return pins.add(connection, result, by, note, spellings, replaces)

    def unpin(self, pin_id: str, by: str) -> Pin:
        with self.changing() as connection:
            return pins.remove(connection, pin_id, by)

    def pins(
        self, filters: Mapping[str, Any], *, active: bool, after: Mark | None = None, limit: int | None = None
    ) -> list[Pin]:
        """Newest first, with the filters of `results`."""
        with self.database.reading() as connection:
            return pins.listed(connection, filters, active=active, after=after, limit=limit)

    def _results(self, query: sa.Select[Any]) -> list[Result]:
        with self.database.reading() as connection:
            rows = connection.execute(query).mappings().all()
        return [queries.to_result(row) for row in rows]


def _is_news(result: Result) -> bool:
    """Whether a trial can change an answer without being a winner."""
    return result.status != "ok" or result.stage == "check"


def _same_variant(result: Result) -> list[sa.ColumnElement[bool]]:
    names = {name: getattr(result, name) for name in ("kernel", "problem", "variant")}
    return queries.filtered(
        names | {"device": result.fingerprint.device, "source": result.fingerprint.source}
    )
