"""How often each problem was asked for without a winner of its own."""

import threading
from collections.abc import Hashable
from dataclasses import dataclass
from datetime import datetime, timedelta

import sqlalchemy as sa

from warptune.kernels.core.fields import tupled
from warptune.kernels.core.hashing import digest
from warptune.service.store.database import DEMAND_LOCK, Database
from warptune.service.store.tables import demand
from warptune.tuner.records import now

# The table keeps this many of the most asked for, and as many of the latest, which may yet overtake them.
KEPT = 1000
MOST_PENDING, LONGEST_PROBLEM = 2 * KEPT, 2000
FORGOTTEN_AFTER = timedelta(days=30)

# A kernel, a device and a problem's items.
Key = tuple[str, str, tuple[tuple[str, Hashable], ...]]


@dataclass(frozen=True)
class Wanted:
    key: Key
    count: int
    asked_at: datetime


class Demand:
    """Counts in memory. `flush` adds the counts to the database, and keeps them if that fails."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._pending: dict[Key, int] = {}
        self._counting, self._flushing = threading.Lock(), threading.Lock()

    def count(self, key: Key | None) -> None:
        if key is not None:
            with self._counting:
                self._add(key, 1)

    def _add(self, key: Key, count: int) -> None:
        if key not in self._pending:
            if len(repr(key)) > LONGEST_PROBLEM:
                return
            if len(self._pending) >= MOST_PENDING:
                self._pending = dict(sorted(self._pending.items(), key=lambda pair: pair[1])[-KEPT:])
        self._pending[key] = self._pending.get(key, 0) + count

    def flush(self) -> None:
        with self._flushing:
            with self._counting:
                counts, self._pending = self._pending, {}
            try:
                self._write(counts)
            except BaseException:
                with self._counting:
                    for key, count in counts.items():
                        self._add(key, count)
                raise

    def _write(self, counts: dict[Key, int]) -> None:
        at = now()
        rows = [
            {"id": digest(key), "kernel": key[0], "device": key[1], "problem": dict(key[2])}
            | {"count": count, "asked_at": at}
            for key, count in counts.items()
        ]
        if not rows:
            return
        insert = self._database.insert(demand)
        added = {"count": demand.c.count + insert.excluded.count, "asked_at": insert.excluded.asked_at}
        orders = ((demand.c.count, demand.c.asked_at), (demand.c.asked_at, demand.c.count))
        kept = [sa.select(demand.c.id).order_by(*map(sa.desc, order)).limit(KEPT) for order in orders]
        with self._database.writing(DEMAND_LOCK) as connection:
            connection.execute(sa.delete(demand).where(demand.c.asked_at < at - FORGOTTEN_AFTER))
            connection.execute(insert.on_conflict_do_update(index_elements=["id"], set_=added), rows)
            connection.execute(sa.delete(demand).where(*map(demand.c.id.not_in, kept)))

    def listed(self) -> list[Wanted]:
        """The most asked for first, with what is not yet written."""
        with self._database.reading() as connection:
            rows = connection.execute(sa.select(demand)).mappings().all()
        found = {}
        for row in rows:
            key = row["kernel"], row["device"], tuple(tupled(row["problem"]).items())
            found[key] = Wanted(key, row["count"], row["asked_at"])
        with self._counting:
            pending = dict(self._pending)
        for key, count in pending.items():
            found[key] = Wanted(key, count + (found[key].count if key in found else 0), now())
        return sorted(found.values(), key=lambda item: (-item.count, repr(item.key)))
