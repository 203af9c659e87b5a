"""How results and pins lie in the tables: their keys, their rows, and the queries that read them back."""

import functools
import json
from collections.abc import Iterable, Mapping
from dataclasses import asdict
from typing import Any

import sqlalchemy as sa
from pydantic import TypeAdapter

from warptune.kernels.core.fields import Values, tupled
from warptune.kernels.core.hashing import digest
from warptune.service.records import KernelDescription, Result, SizeRange
from warptune.service.store.tables import (
    fingerprints,
    pins,
    problems,
    revision,
    storable,
    trials,
    winners,
)
from warptune.tuner.records import Fingerprint, Launch

_DESCRIPTION = TypeAdapter(KernelDescription)
_RANGE: TypeAdapter[SizeRange | None] = TypeAdapter(SizeRange | None)
_WITHOUT_SAMPLES = (
    *[column for column in trials.c if column.name != "samples_us"],
    *[column for column in fingerprints.c if column.name != "id"],
    problems.c.kernel,
    problems.c.fields,
    winners.c.overall,
)
_FLAGS = ("inputs", "space", "checked_against", "out_of_memory")
PIN = ("note", "pinned_by", "pinned_at", "unpinned_by", "unpinned_at")
REVISION = sa.select(revision.c.number)


def problem_id(kernel: str, values: Values) -> str:
    return digest([kernel, values])


def fingerprint_id(result: Result) -> str:
    return digest([result.variant, asdict(result.fingerprint)])


def of_result(result: Result) -> dict[sa.Table, dict[str, Any]]:
    problem, fingerprint = problem_id(result.kernel, result.problem), fingerprint_id(result)
    share = result.share_of_roof
    return {
        problems: {"id": problem, "kernel": result.kernel, "fields": result.problem},
        fingerprints: {"id": fingerprint, "variant": result.variant, **asdict(result.fingerprint)},
        trials: {
            **{name: getattr(result, name) for name in trials.c.keys() if hasattr(result, name)},  # noqa: SIM118
            "problem_id": problem,
            "fingerprint_id": fingerprint,
            "reason": storable(result.reason),
            "roof_us": share * result.time_us if share and result.time_us else None,
            "launches": [asdict(launch) for launch in result.launches],
            "serves": of_range(result.serves),
        },
    }


def of_range(serves: SizeRange | None) -> Any:
    return _RANGE.dump_python(serves, mode="json")


def to_result(row: Any) -> Result:
    return Result(
        **{
            name: row[name]
            for name in ("id", "kernel", "variant", "config", "status", "reason", "stage", "checks", *_FLAGS)
        },
        problem=tupled(row["fields"]),
        fingerprint=Fingerprint(row["device"], row["driver"], row["compiler"], row["source"], row["timing"]),
        time_us=row["time_us"],
        share_of_roof=row["roof_us"] and round(row["roof_us"] / row["time_us"], 9),
        launches=_launches(row["launches"]),
        timeout_s=row["timeout_s"],
        rivals=tuple(row["rivals"]),
        offered=tuple(row["offered"]),
        serves=row["serves"] and _RANGE.validate_python(row["serves"]),
        verified=row["verified"],
        clocks_mhz=row["clocks_mhz"],
        measured_at=row["measured_at"],
        winner=None if row["overall"] is None else "overall" if row["overall"] else "variant",
        samples_us=tuple(row.get("samples_us", ())),
    )


def _launches(rows: Iterable[Mapping[str, Any]]) -> tuple[Launch, ...]:
    return tuple(Launch(**tupled(row)) for row in rows)


@functools.lru_cache(maxsize=4096)
def to_description(text: str) -> KernelDescription:
    row = json.loads(text)
    return _DESCRIPTION.validate_python(row | {"fields": map(tupled, row["fields"])})


def filtered(filters: Mapping[str, Any]) -> list[sa.ColumnElement[bool]]:
    columns = {"kernel": problems.c.kernel, **dict(fingerprints.c.items()), **dict(trials.c.items())}
    return [
        problems.c.id.in_(
            [problem_id(filters["kernel"], x) for x in (value if isinstance(value, list) else [value])]
        )
        if name == "problem"
        else columns[name] == value
        for name, value in filters.items()
    ]


def changed(kernel: str, since: int) -> list[sa.ColumnElement[bool]]:
    return [problems.c.kernel == kernel, problems.c.revision > since]


def touch(connection: sa.Connection, problem_ids: Iterable[Any]) -> None:
    """Marks problems as `changed`."""
    marking = sa.update(problems).values(revision=REVISION.scalar_subquery())
    for key in problem_ids:
        connection.execute(marking.where(problems.c.id == key))


def _joined(winning: bool) -> sa.Join:
    if winning:
        return _trials_of(winners)
    return trials.join(problems).join(fingerprints).outerjoin(winners, winners.c.trial_id == trials.c.id)


def _trials_of(holders: sa.Table) -> sa.Join:
    """Trials are reached by their id alone, or SQLite would walk all of a kernel's to find the few."""
    joined = holders.join(problems, holders.c.problem_id == problems.c.id)
    joined = joined.join(trials, holders.c.trial_id == trials.c.id)
    return joined.join(fingerprints, trials.c.fingerprint_id == fingerprints.c.id)


def without_samples(winning: bool) -> sa.Select[Any]:
    return sa.select(*_WITHOUT_SAMPLES).select_from(_joined(winning))


def all_results(winning: bool) -> sa.Select[Any]:
    return without_samples(winning).add_columns(trials.c.samples_us)


def all_pins() -> sa.Select[Any]:
    columns = (*_WITHOUT_SAMPLES, pins.c.id.label("pin_id"), *[pins.c[name] for name in PIN])
    return sa.select(*columns).select_from(
        _trials_of(pins).outerjoin(winners, winners.c.trial_id == trials.c.id)
    )
