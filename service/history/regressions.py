"""Regressions as people see them: list, acknowledge, take back."""

from dataclasses import fields, replace
from typing import Any

import sqlalchemy as sa

from warptune.kernels.core.errors import InputError, NotFoundError, listing, quoted
from warptune.kernels.core.fields import tupled
from warptune.service.history import checks, filters, points
from warptune.service.history.records import Regression, RegressionState
from warptune.service.records import Page
from warptune.service.store import paging
from warptune.service.store.database import HISTORY_LOCK
from warptune.service.store.results import Store
from warptune.service.store.tables import cases, regressions, series, storable
from warptune.tuner.records import now

_EVERY = sa.select(
    *[regressions.c[item.name] for item in fields(Regression) if item.name in regressions.c],
    *series.c["name", "kernel", "problem", "device"],
).join_from(regressions, series)


def listed(
    store: Store,
    *,
    state: str | None = None,
    kernel: str | None = None,
    device: str | None = None,
    cursor: str | None = None,
    limit: int = 100,
) -> Page[Regression]:
    """The most recently opened first."""
    filters.check_choice("state", state, RegressionState)
    wanted = filters.resolve(store, state=state, kernel=kernel, device=device)
    query = _EVERY.where(*[_EVERY.selected_columns[name] == value for name, value in wanted.items()])
    query = paging.newest_first(query, regressions.c.opened_at, regressions.c.id, paging.mark(cursor))
    with store.database.reading() as connection:
        found = _read(connection, query.limit(limit + 1))
    return paging.by_time(found, lambda item: (item.opened_at, item.id), limit)


def get(store: Store, id: str) -> Regression:
    """By its id, or by a beginning of it that no other has."""
    with store.database.reading() as connection:
        return _named(connection, id)


def acknowledge(store: Store, id: str, note: str, caller: str) -> Regression:
    """Accepts the slower level. Repeating it rewrites the note, and a closed one stays closed."""
    checks.check_note(note)
    change = {"note": note.strip(), "acknowledged_by": storable(caller), "acknowledged_at": now()}
    with store.database.writing(HISTORY_LOCK) as connection:
        found = _named(connection, id)
        if found.state == "open":
            newest = connection.scalar(
                points.newest(found.series, [cases.c.run_id]).where(~cases.c.rerun).limit(1)
            )
            change |= {"state": "acknowledged", "accepted_run": newest}
        return _changed(connection, found.id, change)


def reopen(store: Store, id: str) -> Regression:
    """Takes an acknowledgement back, with its note."""
    with store.database.writing(HISTORY_LOCK) as connection:
        found = _named(connection, id)
        if found.state == "closed":
            raise InputError(
                f"The regression {found.id} closed when its time recovered, and cannot be reopened."
            )
        cleared = dict.fromkeys(("acknowledged_by", "acknowledged_at", "accepted_run"))
        return _changed(connection, found.id, cleared | {"state": "open", "note": ""})


def open_counts(store: Store) -> dict[str, int]:
    """For each device model that has a history."""
    is_open = sa.and_(regressions.c.series == series.c.id, regressions.c.state == "open")
    query = sa.select(series.c.device, sa.func.count(regressions.c.id)).outerjoin(regressions, is_open)
    with store.database.reading() as connection:
        return {row[0]: row[1] for row in connection.execute(query.group_by(series.c.device))}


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


def _changed(connection: sa.Connection, id: str, change: dict[str, Any]) -> Regression:
    connection.execute(sa.update(regressions).filter_by(id=id).values(change))
    return matching(connection, id=id)[0]


def _read(connection: sa.Connection, query: sa.Select[Any]) -> list[Regression]:
    rows = connection.execute(query).mappings()
    found = [Regression(**row, change=row["after_us"] / row["before_us"] - 1) for row in rows]
    return [replace(item, problem=tupled(item.problem)) for item in found]
