"""Regressions as people see them: list, acknowledge, take back."""

from collections.abc import Sequence
from dataclasses import fields, replace
from typing import Any

import sqlalchemy as sa
from pydantic import TypeAdapter

from warptune.kernels.core.errors import InputError, NotFoundError, listing, quoted
from warptune.kernels.core.fields import tupled
from warptune.service.history import checks, filters, tracking
from warptune.service.history.records import Decision, Regression, RegressionState, Run
from warptune.service.records import Page
from warptune.service.store import paging
from warptune.service.store.database import HISTORY_LOCK
from warptune.service.store.results import Store
from warptune.service.store.tables import regressions, series, storable
from warptune.tuner.records import now

_EVERY = sa.select(
    *[regressions.c[item.name] for item in fields(Regression) if item.name in regressions.c],
    *series.c["project", "name", "kernel", "problem", "device"],
).join_from(regressions, series)
_TRAIL = TypeAdapter(list[Decision])


def listed(
    store: Store,
    *,
    state: str | None = None,
    project: str | None = None,
    kernel: str | None = None,
    device: str | None = None,
    cursor: str | None = None,
    limit: int = 100,
) -> Page[Regression]:
    """The most recently opened first."""
    filters.check_choice("state", state, RegressionState)
    wanted = filters.resolve(store, state=state, project=project, kernel=kernel, device=device)
    query = _EVERY.where(*[_EVERY.selected_columns[name] == value for name, value in wanted.items()])
    query = paging.newest_first(query, regressions.c.opened_at, regressions.c.id, paging.mark(cursor))
    with store.database.reading() as connection:
        found = _read(connection, query.limit(limit + 1))
    return paging.by_time(found, lambda item: (item.opened_at, item.id), limit)


def get(store: Store, id: str) -> Regression:
    """By its id, or by a beginning of it that no other has."""
    with store.database.reading() as connection:
        return _named(connection, id)


def acknowledge(store: Store, id: str, note: str, caller: str, shown_us: float | None = None) -> Regression:
    """Accepts its slower level, and no further slowdown, which is a regression of its own.

    Repeating it only adds a note, and a closed one stays closed.
    """
    checks.check_note(note, needed=True)
    with store.database.writing(HISTORY_LOCK) as connection:
        found = _named(connection, id)
        if found.state == "open":
            most_us = time_today(found, matching(connection, series=found.series))
            tracking.accept(connection, found, most_us, shown_us)
        accepted = sa.select(regressions.c.accepted_us).filter_by(id=found.id, state="acknowledged")
        decision = Decision(
            action="acknowledged",
            by=storable(caller),
            at=now(),
            note=note.strip(),
            time_us=connection.scalar(accepted),
        )
        change = {"note": decision.note, "acknowledged_by": decision.by, "acknowledged_at": decision.at}
        return _decided(connection, found, decision, change)


def time_today(found: Regression, of_its_case: Sequence[Regression]) -> float:
    """Less what a later regression answers for."""
    later = [x.before_us for x in of_its_case if x.state != "closed" and x.opened_at > found.opened_at]
    return min([found.now_us, *later])


def reopen(store: Store, id: str, caller: str, note: str = "") -> Regression:
    """Takes an acknowledgement back. Its name and note stay in the trail."""
    checks.check_note(note, needed=False)
    with store.database.writing(HISTORY_LOCK) as connection:
        found = _named(connection, id)
        if found.state == "closed":
            raise InputError(f"The regression {found.id} is closed, and cannot be reopened.")
        if found.state == "open":
            return found
        decision = Decision(action="reopened", by=storable(caller), at=now(), note=note.strip())
        cleared = dict.fromkeys(("acknowledged_by", "acknowledged_at", "accepted_run", "accepted_us"))
        return _decided(connection, found, decision, cleared | {"state": "open", "note": ""})


def retire(connection: sa.Connection, key: str, run: Run) -> None:
    """Closes those of a history whose case the run has retired, since no later time can."""
    decision = Decision(action="closed", by=run.recorded_by, at=now(), note="Its case was retired.")
    for found in matching(connection, series=key):
        if found.state != "closed":
            change = {"state": "closed", "closed_at": decision.at, "retired_run": run.id}
            _decided(connection, found, decision, change)


def close(connection: sa.Connection, row: Any, note: str) -> None:
    """In warptune's own name. One that is closed already only gains the note."""
    decision = Decision(action="closed", by="warptune", at=row.closed_at or now(), note=note)
    change = {"state": "closed", "closed_at": decision.at}
    _decided(connection, matching(connection, id=row.id)[0], decision, change)


def restore(connection: sa.Connection, row: Any, run: Run) -> None:
    """Puts one that retiring closed back as it was, or retiring would be a way to accept a slowdown."""
    decision = Decision(action="reopened", by=run.recorded_by, at=now(), note="Its case is timed again.")
    change = {"state": "acknowledged" if row.accepted_us else "open", "closed_at": None, "retired_run": None}
    _decided(connection, matching(connection, id=row.id)[0], decision, change)


def retired_series(connection: sa.Connection) -> set[str]:
    """The histories that have one that retiring closed."""
    return set(connection.scalars(sa.select(regressions.c.series).where(regressions.c.retired_run != "")))


def open_counts(store: Store) -> dict[tuple[str, str], int]:
    """For each project and device model that has a history."""
    is_open = sa.and_(regressions.c.series == series.c.id, regressions.c.state == "open")
    place = series.c["project", "device"]
    query = sa.select(*place, sa.func.count(regressions.c.id)).outerjoin(regressions, is_open)
    with store.database.reading() as connection:
        return {(row[0], row[1]): row[2] for row in connection.execute(query.group_by(*place))}


def matching(connection: sa.Connection, **columns: str) -> list[Regression]:
    """The most recently opened first."""
    query = _EVERY.where(*[regressions.c[name] == value for name, value in columns.items()])
    return _read(connection, query.order_by(regressions.c.opened_at.desc(), regressions.c.id))


def _named(connection: sa.Connection, id: str) -> Regression:
    begins = sa.func.substr(regressions.c.id, 1, len(id)) == storable(id)
    found = _read(connection, _EVERY.where(begins).order_by(regressions.c.id).limit(5)) if id else []
    if not found:
        raise NotFoundError(f"There is no regression {quoted(id)}.")
    if len(found) > 1:
        raise InputError(
            f"{quoted(id)} begins several ids, such as {listing(x.id for x in found)}; give more."
        )
    return found[0]


def _decided(
    connection: sa.Connection, found: Regression, decision: Decision, change: dict[str, Any]
) -> Regression:
    trail = _TRAIL.dump_python([*found.trail, decision], mode="json")
    connection.execute(sa.update(regressions).filter_by(id=found.id).values(**change, trail=trail))
    return matching(connection, id=found.id)[0]


def _read(connection: sa.Connection, query: sa.Select[Any]) -> list[Regression]:
    return [
        replace(
            Regression(
                **row._mapping,
                change=row.after_us / row.before_us - 1,
                now_change=row.now_us / row.before_us - 1,
            ),
            problem=tupled(row.problem),
            trail=_TRAIL.validate_python(row.trail),
        )
        for row in connection.execute(query)
    ]
