"""Reads searches from the store, each query by an index, so that the count of all trials does not matter."""

import functools
import math
import threading
from collections import defaultdict
from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any, NamedTuple

import cachetools
import sqlalchemy as sa
from pydantic_core import from_json

from warptune.kernels.core.declarations import Knob
from warptune.kernels.core.fields import Values, tupled
from warptune.service.dashboard import resources, wording
from warptune.service.dashboard.standings import Standings
from warptune.service.lookup.distances import Place
from warptune.service.shipped import shipments
from warptune.service.store.results import Store
from warptune.service.store.tables import devices, fingerprints, problems, trials, winners
from warptune.tuner.records import Fingerprint

REMEMBERED_TRIALS = 50_000


class Row(NamedTuple):
    """A trial, with no more than the charts need. `fit` is its occupancy and what limits that."""

    id: str
    variant: str
    config: dict[str, Knob]
    key: object
    stage: str
    status: str
    reason: str
    time_us: float
    fit: tuple[float, str] | None
    verified: bool


@dataclass(frozen=True)
class Edition:
    """Trials whose times can be compared: one device and toolchain, and one source of each variant.

    `variants` is by fingerprint id. `stale` names what has changed since.
    """

    variants: dict[str, str]
    fingerprint: Fingerprint
    stale: tuple[str, ...]
    count: int
    latest: datetime

    @property
    def id(self) -> str:
        return min(self.variants)

    @property
    def toolchain(self) -> str:
        return wording.toolchain(self.fingerprint.driver, self.fingerprint.compiler)

    @property
    def label(self) -> str:
        return f"{self.toolchain or 'another program'}, {self.latest:%Y-%m-%d}{' (stale)' * bool(self.stale)}"


def editions(store: Store, standings: Standings, place: Place) -> list[Edition]:
    """One problem's, the current ones first and then the newest."""
    totals = (
        sa.select(
            trials.c.fingerprint_id,
            sa.func.count().label("trials"),
            sa.func.max(trials.c.measured_at).label("latest"),
        )
        .where(trials.c.problem_id.in_(standings.problem_ids(place)), _searched())
        .group_by(trials.c.fingerprint_id)
        .subquery()
    )
    query = sa.select(fingerprints, totals).join(totals, totals.c.fingerprint_id == fingerprints.c.id)
    with store.database.reading() as connection:
        rows = connection.execute(query.order_by(totals.c.latest.desc())).all()
    groups: dict[object, list[Any]] = defaultdict(list)
    older: dict[object, int] = defaultdict(int)
    for row in rows:
        used = Fingerprint(row.device, row.driver, row.compiler, row.source, row.timing)
        stale, toolchain = (
            standings.criteria(row.device).changes(row.variant, used),
            (row.device, row.driver, row.compiler, row.timing),
        )
        older[toolchain, row.variant] += "source" in stale
        groups[toolchain, "source" in stale and older[toolchain, row.variant]].append((row, used, stale))
    found = [
        Edition(
            variants={row.id: row.variant for row, _, _ in group},
            fingerprint=group[0][1],
            stale=group[0][2],
            count=sum(row.trials for row, _, _ in group),
            latest=group[0][0].latest,
        )
        for group in groups.values()
    ]
    return sorted(found, key=lambda edition: bool(edition.stale))


def _unchanged(store: Store, problem_ids: Collection[str], edition: Edition, arch: str | None) -> Hashable:
    """Trials are only ever added."""
    return store, *problem_ids, *edition.variants, edition.count, edition.latest, arch


# Each filter and page of a search asks for it again, and reading 18,000 trials takes a fifth of a second.
@cachetools.cached(cachetools.LRUCache(REMEMBERED_TRIALS, len), _unchanged, threading.Lock())
def read(store: Store, problem_ids: Collection[str], edition: Edition, arch: str | None) -> Sequence[Row]:
    """Oldest first."""
    query = sa.select(
        *(
            trials.c[name]
            for name in ("id", "fingerprint_id", "stage", "status", "reason", "time_us", "verified")
        ),
        # As text, which parses several times faster here than through the column's type.
        sa.cast(trials.c.config, sa.Text),
        sa.cast(trials.c.launches, sa.Text),
    ).where(
        trials.c.problem_id.in_(problem_ids),
        trials.c.fingerprint_id.in_(edition.variants),
        _searched(),
    )
    with store.database.reading() as connection:
        found: Sequence[Any] = connection.execute(query.order_by(trials.c.measured_at)).all()

    @functools.cache
    def fit_of(launches: str) -> tuple[float, str] | None:
        launch = launches != "[]" and main_launch(from_json(launches))
        return (launch["occupancy"], resources.limits(launch, arch)) if launch else None

    rows = []
    for id, fingerprint, stage, status, reason, time_us, verified, knobs, launches in found:
        variant, config, fit = edition.variants[fingerprint], from_json(knobs), fit_of(launches)
        key = key_of(variant, config)
        rows.append(Row(id, variant, config, key, stage, status, reason, time_us or 0.0, fit, verified))
    return rows


def key_of(variant: str, config: Mapping[str, Knob]) -> object:
    """Equal for equal configs. It is flat, since 18,000 nested ones keep the garbage collector busy."""
    names = sorted(config)
    return variant, *names, *map(config.get, names)


def main_launch(launches: Sequence[Mapping[str, Any]]) -> Mapping[str, Any]:
    """Of a variant with several passes, the one with the most threads."""
    if len(launches) == 1:
        return launches[0]
    return max(reversed(launches), key=lambda launch: math.prod(launch["grid"]) * launch["threads"])


def without_winner(store: Store, kernel: str) -> Sequence[tuple[str, Values, str, datetime]]:
    """The kernel, problem, device and last trial of searches that are under way, or in which all failed."""
    of_device = sa.select(fingerprints.c.id).where(fingerprints.c.device == devices.c.id).correlate(devices)
    lonely = (
        sa.select(problems, devices.c.id.label("device"))
        .join(devices, sa.true())
        .where(
            ~sa.exists().where(
                winners.c.problem_id == problems.c.id, winners.c.fingerprint_id.in_(of_device)
            ),
            sa.exists().where(
                trials.c.problem_id == problems.c.id, trials.c.fingerprint_id.in_(of_device), _searched()
            ),
        )
    )
    with store.database.reading() as connection:
        # Read first, or a planner may choose to walk every trial.
        rows = connection.execute(
            (lonely.where(problems.c.kernel == kernel) if kernel else lonely).limit(500)
        ).all()
        latest = _by_search(connection, {row.id for row in rows}, sa.func.max(trials.c.measured_at))
    return [(row.kernel, tupled(row.fields), row.device, latest[row.id, row.device]) for row in rows]


def counts(store: Store, searches: Sequence[tuple[Collection[str], str]]) -> list[int]:
    """The configs tried in each, as `tune` counts them. It is given by its problem's ids and its device."""
    configs = sa.func.count(sa.distinct(fingerprints.c.variant + sa.cast(trials.c.config, sa.Text)))
    with store.database.reading() as connection:
        found = _by_search(connection, {key for ids, _ in searches for key in ids}, configs)
    return [sum(found.get((key, device), 0) for key in ids) for ids, device in searches]


def _by_search(
    connection: sa.Connection, problem_ids: Collection[str], total: Any
) -> dict[tuple[str, str], Any]:
    place = (trials.c.problem_id, fingerprints.c.device)
    query = (
        sa.select(*place, total).join(fingerprints).where(trials.c.problem_id.in_(problem_ids), _searched())
    )
    return {(key, device): value for key, device, value in connection.execute(query.group_by(*place))}


@functools.cache
def _searched() -> sa.ColumnElement[bool]:
    """A bench job's timing and a call's check are no part of a search, unless they failed. Nor is a shipped
    winner, which is stored when it is pinned."""
    shipped = [winner.id for shipment in shipments() for winner in shipment.winners]
    timed = sa.or_((trials.c.stage != "bench") & trials.c.time_us.is_not(None), trials.c.status != "ok")
    return sa.and_(timed, sa.or_(trials.c.stage != "final", trials.c.id.not_in(shipped)))
