"""Pins in the tables. What writes here must do so within one of the store's `changing` transactions."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import asdict, replace
from typing import Any
from uuid import uuid4

import sqlalchemy as sa

from warptune.kernels.core.errors import NotFoundError, quoted
from warptune.kernels.core.fields import Values
from warptune.service.records import Pin, Result
from warptune.service.store import queries
from warptune.service.store.paging import Mark, newest_first
from warptune.service.store.tables import fingerprints, pins, trials, winners
from warptune.tuner.records import now

_ACTIVE = pins.c.unpinned_at.is_(None)


def add(
    connection: sa.Connection,
    result: Result,
    by: str,
    note: str,
    spellings: Sequence[Values],
    replaces: Callable[[Result], bool],
) -> Pin:
    problem_id, device = queries.problem_id(result.kernel, result.problem), result.fingerprint.device
    same = {"kernel": result.kernel, "problem": [result.problem, *spellings], "device": device}
    end(connection, [key for key, pinned in active_results(connection, same).items() if replaces(pinned)], by)
    pin = Pin(id=uuid4().hex, result=result, note=note, pinned_by=by, pinned_at=now())
    row = {name: getattr(pin, name) for name in ("id", *queries.PIN)}
    connection.execute(
        sa.insert(pins).values(**row, problem_id=problem_id, device=device, trial_id=result.id)
    )
    queries.touch(connection, [problem_id])
    return replace(pin, **_times(connection, result))


def remove(connection: sa.Connection, pin_id: str, by: str) -> Pin:
    end(connection, [pin_id], by)
    for pin in _read(connection, queries.all_pins().where(pins.c.id == pin_id)):
        return pin
    raise NotFoundError(f"There is no pin {quoted(pin_id)}.")


def end(connection: sa.Connection, ids: Collection[str], by: str) -> None:
    which = (_ACTIVE, pins.c.id.in_(ids))
    queries.touch(connection, connection.scalars(sa.select(pins.c.problem_id).where(*which)).all())
    connection.execute(sa.update(pins).where(*which).values(unpinned_by=by, unpinned_at=now()))


def listed(
    connection: sa.Connection,
    filters: Mapping[str, Any],
    *,
    active: bool,
    after: Mark | None,
    limit: int | None,
) -> list[Pin]:
    query = queries.all_pins().where(*queries.filtered(filters), *[_ACTIVE] * active)
    return _read(connection, newest_first(query, pins.c.pinned_at, pins.c.id, after).limit(limit))


def active_results(connection: sa.Connection, filters: Mapping[str, Any]) -> dict[str, Result]:
    """The pinned trials, by their pins' ids."""
    query = queries.all_pins().where(*queries.filtered(filters), _ACTIVE)
    return {row["pin_id"]: queries.to_result(row) for row in connection.execute(query).mappings()}


def _read(connection: sa.Connection, query: sa.Select[Any]) -> list[Pin]:
    return [
        Pin(
            id=row["pin_id"],
            result=(result := queries.to_result(row)),
            **{name: row[name] for name in queries.PIN},
            **({} if row["unpinned_at"] else _times(connection, result)),
        )
        for row in connection.execute(query).mappings().all()
    ]


def _times(connection: sa.Connection, pinned: Result) -> dict[str, Any]:
    """Under its own toolchain. A later tune may have timed its config again, and found a better one."""
    problem, config = queries.problem_id(pinned.kernel, pinned.problem), sa.cast(trials.c.config, sa.Text)
    own = sa.select(config).where(trials.c.id == pinned.id).correlate(None).scalar_subquery()
    alike = sa.and_(trials.c.fingerprint_id == queries.fingerprint_id(pinned), config == own)
    timed = sa.select(trials.c.time_us).where(
        trials.c.time_us.is_not(None), trials.c.verified == pinned.verified
    )
    timed = timed.order_by(trials.c.measured_at.desc()).limit(1)
    toolchain = {name: value for name, value in asdict(pinned.fingerprint).items() if name != "source"}
    won = timed.join(winners, winners.c.trial_id == trials.c.id).join(
        fingerprints, fingerprints.c.id == winners.c.fingerprint_id
    )
    won = won.where(winners.c.problem_id == problem, winners.c.overall, *queries.filtered(toolchain))
    winner = connection.execute(won.add_columns(alike)).first()
    return {
        "latest_us": connection.scalar(timed.where(trials.c.problem_id == problem, alike)),
        "winner_us": winner[0] if winner and not winner[1] else None,
    }
