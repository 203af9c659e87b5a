"""Merges our own export into the store. Trials are added; winners and pins yield only to their successors."""

from collections import defaultdict
from dataclasses import replace

import sqlalchemy as sa

from warptune.kernels.core.errors import InputError
from warptune.service.descriptions import merged
from warptune.service.exchange.archive import Archive, subject_of
from warptune.service.lookup.catalog import Catalog
from warptune.service.records import KernelDescription, Pin, Result, share_module
from warptune.service.store.results import IDS_AT_ONCE, Store
from warptune.service.store.tables import pins, problems, revision, trials


def merge(catalog: Catalog, archive: Archive) -> tuple[int, int]:
    """Returns how many trials were new, and how many of the new winners lost to what is here already."""
    store = catalog.writable
    for theirs in archive.kernels:
        if (
            theirs.name in catalog.names()
            and theirs.external != catalog.descriptions(theirs.name)[0].external
        ):
            raise InputError(
                f"The kernel {theirs.name!r} is declared in Python on one side and not on the other, "
                "so they are different kernels. Nothing was imported."
            )
    newer = {theirs.name for theirs in archive.kernels if _has_newest_trial(store, archive, theirs.name)}
    _save_devices(catalog, archive)
    # A device's driver and compiler follow the winner that is set last, so ours take their turn too.
    latest = [
        winner
        for device in archive.devices
        for winner in store.results({"device": device.id, "verified": True}, winning=True, limit=1)
    ]
    served = [*(result for result in archive.results if result.winner), *(pin.result for pin in archive.pins)]
    with store.changing() as connection:
        for theirs in reversed(archive.kernels):
            declare(store, theirs, connection, latest=theirs.name in newer)
        refuted = {result.id for result in served if store.has_failed(connection, result)}
        new = store.insert(connection, archive.results)
        offered = [result for result in new if result.winner]
        winners = _successors(store, connection, archive, [w for w in offered if w.id not in refuted])
        standing = [
            ours
            for ours in latest
            if winners and ours.id in {held.id for held in store.comparable(connection, ours, winning=True)}
        ]
        store.set_winners(connection, sorted([*winners, *standing], key=lambda result: result.measured_at))
        for start in range(0, len(archive.past_winners), IDS_AT_ONCE):
            past = trials.c.id.in_(archive.past_winners[start : start + IDS_AT_ONCE])
            connection.execute(sa.update(trials).where(past).values(has_won=True))
        theirs_active = {pin.id for pin in archive.pins if pin.unpinned_at is None}
        for pin in sorted(archive.pins, key=lambda pin: pin.unpinned_at is None):
            if pin.unpinned_at or pin.result.id not in refuted:
                _merge_pin(store, connection, pin, theirs_active)
    return len(new), len(offered) - len(winners)


def _save_devices(catalog: Catalog, archive: Archive) -> None:
    """The stored description stays, unless it is of a model known only by name, whose memory is unknown."""
    stored = {device.id: device for device, _, _ in catalog.writable.devices()}
    known = {device.id: device for device in catalog.devices()}
    for theirs in archive.devices:
        choices = filter(None, (stored.get(theirs.id), theirs, known.get(theirs.id)))
        if (device := min(choices, key=lambda item: item.memory_bytes is None)) != stored.get(theirs.id):
            catalog.writable.save_device(device, *catalog.newest(device) or ("", ""))


def declare(
    store: Store, theirs: KernelDescription, connection: sa.Connection, *, latest: bool = True
) -> KernelDescription:
    """Stores a file's description. That of a kernel without code is merged with what is there, which is read
    in this transaction, so that imports that run at once keep each other's knob values."""
    for key, owner, ours in store.descriptions(connection).get(theirs.name, []) if theirs.external else ():
        if (ours.checks, ours.fields) == (theirs.checks, theirs.fields):
            theirs = merged(theirs, ours) if latest else merged(ours, theirs)
            store.describe(connection, theirs, owner, replacing=[key])
            return theirs
    store.describe(connection, theirs, latest=latest)
    return theirs


def _has_newest_trial(store: Store, archive: Archive, kernel: str) -> bool:
    last = store.results({"kernel": kernel}, winning=False, limit=1)
    return any(
        r.kernel == kernel and (not last or r.measured_at > last[0].measured_at) for r in archive.results
    )


def _successors(
    store: Store, connection: sa.Connection, archive: Archive, offered: list[Result]
) -> list[Result]:
    """Times from two machines are no race. So a winner here yields only if the file's side knew of it, and
    thus has replaced it; or if it is unverified, and slower."""
    known = {*archive.omitted, *(result.id for result in archive.results)}
    races = defaultdict(list)
    for winner in offered:
        races[subject_of(winner), replace(winner.fingerprint, source=""), winner.checks, winner.space].append(
            winner
        )
    accepted = []
    for race in races.values():
        sources = {source for winner in race for source in (winner.fingerprint.source, *winner.rivals)}
        fastest = min(winner.time_us or 0 for winner in race)
        if all(
            holder.id in known or (not holder.verified and fastest < (holder.time_us or 0))
            for holder in store.comparable(connection, race[0], winning=True)
            if holder.fingerprint.source in sources
            and (holder.space in ("", race[0].space) or not race[0].space)
        ):
            accepted += race
    return accepted


def _merge_pin(store: Store, connection: sa.Connection, pin: Pin, theirs_active: set[str]) -> None:
    """A pin that has ended on either side stays ended, and one that is active only here overrides the
    file's."""
    problem_id = connection.scalar(sa.select(trials.c.problem_id).where(trials.c.id == pin.result.id))
    key = {"problem_id": problem_id, "device": pin.result.fingerprint.device}
    active = pins.c.unpinned_at.is_(None)
    if pin.unpinned_at is not None:
        ending = {"unpinned_by": pin.unpinned_by, "unpinned_at": pin.unpinned_at}
        connection.execute(sa.update(pins).where(pins.c.id == pin.id, active).values(ending))
    else:
        same = [pins.c[name] == value for name, value in key.items()]
        query = sa.select(pins.c.id, trials.c.checks).where(*same, active, trials.c.id == pins.c.trial_id)
        held = connection.execute(query)
        if {pin_id for pin_id, checks in held if share_module(checks, pin.result.checks)} - theirs_active:
            return
    row = (
        {name: value for name, value in vars(pin).items() if name in pins.c}
        | key
        | {"trial_id": pin.result.id}
    )
    connection.execute(store.database.insert(pins).values(row).on_conflict_do_nothing())
    changed = sa.update(problems).values(revision=sa.select(revision.c.number).scalar_subquery())
    connection.execute(changed.where(problems.c.id == problem_id))
