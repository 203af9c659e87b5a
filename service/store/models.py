"""Fitted models, as JSON text, and the trials that they are fitted to."""

from collections.abc import Sequence

import sqlalchemy as sa

from warptune.service.records import Result
from warptune.service.store import queries, tables
from warptune.service.store.results import Store
from warptune.service.store.tables import fingerprints, models

# Of one kernel on one device. Branches each have their own.
KEPT = 16


def save(store: Store, kernel: str, device: str, basis: str, content: str) -> None:
    with store.changing() as connection:
        number = connection.scalar(queries.REVISION)
        row = {"kernel": kernel, "device": device, "basis": basis, "content": content, "revision": number}
        store.database.upsert(connection, models, row)
        same = (models.c.kernel == kernel, models.c.device == device)
        latest = sa.select(models.c.basis).where(*same).order_by(models.c.revision.desc()).limit(KEPT)
        connection.execute(sa.delete(models).where(*same, models.c.basis.not_in(latest)))


def changed(store: Store, since: int) -> set[str]:
    """The kernels whose models have changed after a revision."""
    with store.database.reading() as connection:
        return set(connection.scalars(sa.select(models.c.kernel).where(models.c.revision > since)))


def contents(store: Store, kernel: str) -> list[str]:
    query = sa.select(models.c.content).where(models.c.kernel == kernel)
    with store.database.reading() as connection:
        return list(connection.scalars(query.order_by(models.c.device, models.c.basis)))


def trials(store: Store, kernel: str, device: str, sources: Sequence[str], limit: int) -> list[Result]:
    """The last ones, oldest first."""
    query = queries.without_samples(winning=False).where(
        *queries.filtered({"kernel": kernel, "device": device}),
        fingerprints.c.source.in_(sources),
        tables.trials.c.stage != "bench",
    )
    query = query.order_by(tables.trials.c.measured_at.desc(), tables.trials.c.id).limit(limit)
    with store.database.reading() as connection:
        rows = connection.execute(query).mappings().all()
    return [queries.to_result(row) for row in reversed(rows)]
