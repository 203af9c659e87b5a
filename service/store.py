"""Reads and writes kernels, devices, trials and winners. Every write can be repeated safely."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict
from datetime import UTC
from typing import Any

import sqlalchemy as sa
from pydantic import TypeAdapter
from sqlalchemy.dialects import postgresql, sqlite

from warptune.kernels.fields import Values, tupled
from warptune.kernels.source import digest
from warptune.service.database import Database
from warptune.service.records import KernelDescription, Result
from warptune.service.tables import devices, fingerprints, kernels, problems, trials, winners
from warptune.tuner.records import Device, Fingerprint, Launch

_DESCRIPTION = TypeAdapter(KernelDescription)
_WITHOUT_SAMPLES = (
    *[column for column in trials.c if column.name != "samples_us"],
    *[column for column in fingerprints.c if column.name != "id"],
    problems.c.kernel,
    problems.c.fields,
    winners.c.overall,
)


class Store:
    def __init__(self, url: str) -> None:
        self.database = Database(url)

    def save_kernel(self, description: KernelDescription) -> None:
        with self.database.writing() as connection:
            self._upsert(connection, kernels, {"name": description.name, "description": asdict(description)})

    def kernels(self) -> list[KernelDescription]:
        with self.database.reading() as connection:
            return [
                _DESCRIPTION.validate_python(row)
                for row in connection.scalars(sa.select(kernels.c.description))
            ]

    def save_device(self, device: Device, driver: str, compiler: str) -> None:
        """A known device keeps its driver and compiler until a winner is seated under others."""
        row = {"id": device.id, "description": asdict(device), "driver": driver, "compiler": compiler}
        with self.database.writing() as connection:
            self._upsert(connection, devices, row, changing=["description"])

    def devices(self) -> list[tuple[Device, str, str]]:
        """Each device with the driver and compiler of its latest winner."""
        with self.database.reading() as connection:
            rows = connection.execute(sa.select(devices)).all()
        return [(Device(**row.description), row.driver, row.compiler) for row in rows]

    def add(self, result: Result) -> None:
        self.add_many([result])

    def add_many(self, results: Iterable[Result]) -> int:
        """Stores all or none, and returns how many were new. Their kernels and devices are saved first.

        A new failure unseats its config wherever that is the winner under the same fingerprint, though an
        unverified failure never unseats a verified winner.
        """
        unique = {result.id: result for result in results}
        rows = [_rows(result) for result in unique.values()]
        if not rows:
            return 0
        with self.database.writing() as connection:
            for table in (problems, fingerprints, trials):
                # In key order, so that two batches cannot deadlock on Postgres.
                by_id = sorted({row[table]["id"]: row[table] for row in rows}.items())
                insert = self._insert(table).on_conflict_do_nothing().returning(table.c.id)
                new = connection.scalars(insert, [row for _, row in by_id]).all()
            for failure in (unique[key] for key in new if unique[key].status != "ok"):
                _unseat(connection, failure)
        return len(new)

    def crown(self, results: Sequence[Result]) -> None:
        """Seats stored trials from one race. An overall winner deposes its rivals in that race."""
        with self.database.writing() as connection:
            for result in results:
                row = {
                    "problem_id": _problem_id(result.kernel, result.problem),
                    "fingerprint_id": _fingerprint_id(result),
                    "trial_id": result.id,
                    "overall": result.winner == "overall",
                }
                self._upsert(connection, winners, row)
                used = result.fingerprint
                newest = sa.update(devices).values(driver=used.driver, compiler=used.compiler)
                connection.execute(newest.where(devices.c.id == used.device))

    def winners(self, kernel: str) -> list[Result]:
        """Without raw samples."""
        query = (
            sa.select(*_WITHOUT_SAMPLES).select_from(_joined(winning=True)).where(problems.c.kernel == kernel)
        )
        return self._results(query)

    def history(self, kernel: str, problem: Values, prints: Mapping[str, Fingerprint]) -> list[Result]:
        """One problem's trials under each variant's fingerprint, oldest first."""
        ids = [digest([variant, asdict(fingerprint)]) for variant, fingerprint in prints.items()]
        wanted = (trials.c.problem_id == _problem_id(kernel, problem), trials.c.fingerprint_id.in_(ids))
        return self._results(_all_results(winning=False).where(*wanted).order_by(trials.c.measured_at))

    def results(self, filters: Mapping[str, Any], *, winning: bool, offset: int, limit: int) -> list[Result]:
        """Newest first. Filters are kernel, device, variant, status and, with a kernel, problem."""
        columns = {"kernel": problems.c.kernel, "status": trials.c.status, **dict(fingerprints.c.items())}
        query = _all_results(winning).order_by(trials.c.measured_at.desc(), trials.c.id)
        for name, value in filters.items():
            if name == "problem":
                query = query.where(trials.c.problem_id == _problem_id(filters["kernel"], value))
            else:
                query = query.where(columns[name] == value)
        return self._results(query.offset(offset).limit(limit))

    def _results(self, query: sa.Select[Any]) -> list[Result]:
        with self.database.reading() as connection:
            return [_result(row) for row in connection.execute(query).mappings()]

    def _insert(self, table: sa.Table) -> Any:
        return (sqlite if self.database.dialect == "sqlite" else postgresql).insert(table)

    def _upsert(
        self, connection: sa.Connection, table: sa.Table, row: dict[str, Any], changing: Sequence[str] = ()
    ) -> None:
        changes = {name: row[name] for name in changing or row}
        statement = self._insert(table).values(row)
        connection.execute(
            statement.on_conflict_do_update(index_elements=list(table.primary_key), set_=changes)
        )


def _rows(result: Result) -> dict[sa.Table, dict[str, Any]]:
    problem_id, fingerprint_id = _problem_id(result.kernel, result.problem), _fingerprint_id(result)
    share = result.share_of_roof
    return {
        problems: {"id": problem_id, "kernel": result.kernel, "fields": result.problem},
        fingerprints: {"id": fingerprint_id, "variant": result.variant, **asdict(result.fingerprint)},
        trials: {
            **{name: getattr(result, name) for name in trials.c.keys() if hasattr(result, name)},  # noqa: SIM118
            "problem_id": problem_id,
            "fingerprint_id": fingerprint_id,
            "roof_us": share * result.time_us if share and result.time_us else None,
            "launches": [asdict(launch) for launch in result.launches],
        },
    }


def _unseat(connection: sa.Connection, failure: Result) -> None:
    seat = (
        winners.c.problem_id == _problem_id(failure.kernel, failure.problem),
        winners.c.fingerprint_id == _fingerprint_id(failure),
    )
    holder = connection.execute(
        sa.select(trials.c.config, trials.c.verified).join(winners).where(*seat)
    ).first()
    if holder and holder.config == failure.config and (failure.verified or not holder.verified):
        connection.execute(sa.delete(winners).where(*seat))


def _joined(winning: bool) -> sa.Join:
    return (
        trials.join(problems).join(fingerprints).join(winners, winners.c.trial_id == trials.c.id, not winning)
    )


def _all_results(winning: bool) -> sa.Select[Any]:
    return sa.select(*_WITHOUT_SAMPLES, trials.c.samples_us).select_from(_joined(winning))


def _problem_id(kernel: str, values: Values) -> str:
    return digest([kernel, values])


def _fingerprint_id(result: Result) -> str:
    return digest([result.variant, asdict(result.fingerprint)])


def _launches(rows: Iterable[Mapping[str, Any]]) -> tuple[Launch, ...]:
    return tuple(Launch(**tupled(row)) for row in rows)


def _result(row: Any) -> Result:
    at = row["measured_at"]
    return Result(
        **{
            name: row[name]
            for name in ("id", "kernel", "variant", "config", "status", "reason", "stage", "checks")
        },
        problem=tupled(row["fields"]),
        fingerprint=Fingerprint(row["device"], row["driver"], row["compiler"], row["source"], row["timing"]),
        time_us=row["time_us"],
        share_of_roof=row["roof_us"] and round(row["roof_us"] / row["time_us"], 9),
        launches=_launches(row["launches"]),
        timeout_s=row["timeout_s"],
        rivals=tuple(row["rivals"]),
        verified=row["verified"],
        clocks_mhz=row["clocks_mhz"],
        measured_at=at.astimezone(UTC) if at.tzinfo else at.replace(tzinfo=UTC),  # SQLite keeps no zone
        winner=None if row["overall"] is None else "overall" if row["overall"] else "variant",
        samples_us=tuple(row.get("samples_us", ())),
    )
