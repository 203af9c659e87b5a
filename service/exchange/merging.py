"""Merges our own export into the store. Trials are added; winners and pins yield only to their successors."""

from collections import defaultdict
from dataclasses import replace

import sqlalchemy as sa

from warptune.kernels.core import registry
from warptune.kernels.core.errors import InputError
from warptune.service.exchange.archive import Archive, subject_of
from warptune.service.lookup.catalog import Catalog
from warptune.service.records import KernelDescription, Pin, Result
from warptune.service.store.results import Store
from warptune.service.store.tables import pins, problems, revision, trials

# Under the databases' limits on the parameters of one statement.
_IDS_AT_ONCE = 10_000


def merge(catalog: Catalog, archive: Archive) -> tuple[int, int]:
    """Returns how many trials were new, and how many of the new winners lost to what is here already."""
    store, stored = catalog.writable, catalog.now().cache.kernels
    for description in [
        _description(store, archive, theirs, stored.get(theirs.name)) for theirs in archive.kernels
    ]:
        if description != stored.get(description.name):
            store.save_kernel(description)
    _save_devices(catalog, archive)
    # A device's driver and compiler follow the winner that is seated last, so ours take their turn too.
    latest = [
        winner
        for device in archive.devices
        for winner in store.results({"device": device.id, "verified": True}, winning=True, offset=0, limit=1)
    ]
    served = [*(result for result in archive.results if result.winner), *(pin.result for pin in archive.pins)]
    refuted = {result.id for result in served if _failed_since(store, result)}
    with store.changing() as connection:
        new = store.insert(connection, archive.results)
        offered = [result for result in new if result.winner]
        winners = _successors(store, connection, archive, [w for w in offered if w.id not in refuted])
        standing = [
            ours
            for ours in latest
            if winners and ours.id in {held.id for held in store.comparable(connection, ours, winning=True)}
        ]
        store.put_winners(connection, sorted([*winners, *standing], key=lambda result: result.measured_at))
        for start in range(0, len(archive.past_winners), _IDS_AT_ONCE):
            past = trials.c.id.in_(archive.past_winners[start : start + _IDS_AT_ONCE])
            connection.execute(sa.update(trials).where(past).values(has_won=True))
        for pin in sorted(archive.pins, key=lambda pin: pin.unpinned_at is None):
            if pin.unpinned_at or pin.result.id not in refuted:
                _merge_pin(store, connection, pin)
    return len(new), len(offered) - len(winners)


def _save_devices(catalog: Catalog, archive: Archive) -> None:
    """The stored description stays, unless it is of a model known only by name, whose memory is unknown."""
    stored = {device.id: device for device, _, _ in catalog.writable.devices()}
    known = {device.id: device for device in catalog.devices()}
    for theirs in archive.devices:
        choices = filter(None, (stored.get(theirs.id), theirs, known.get(theirs.id)))
        if (device := min(choices, key=lambda item: item.memory_bytes is None)) != stored.get(theirs.id):
            catalog.writable.save_device(device, *catalog.newest(device) or ("", ""))


def _description(
    store: Store, archive: Archive, theirs: KernelDescription, ours: KernelDescription | None
) -> KernelDescription:
    """That of the side with the newest trial. A kernel without code keeps the variants of both."""
    if theirs.external != (
        ours.external if ours else theirs.external and theirs.name not in registry.kernels()
    ):
        raise InputError(
            f"The kernel {theirs.name!r} is declared in Python on one side and not on the other, "
            "so they are different kernels. Nothing was imported."
        )
    if ours is None:
        return theirs
    last = store.results({"kernel": ours.name}, winning=False, offset=0, limit=1)
    newer = any(
        r.kernel == ours.name and (not last or r.measured_at > last[0].measured_at) for r in archive.results
    )
    kept, other = (theirs, ours) if newer else (ours, theirs)
    names = {variant.name for variant in kept.variants}
    more = [variant for variant in other.variants if kept.external and variant.name not in names]
    return replace(kept, variants=[*kept.variants, *more])


def _failed_since(store: Store, winner: Result) -> bool:
    history = store.history(winner.kernel, winner.problem, {winner.variant: winner.fingerprint})
    return any(
        trial.status != "ok" and trial.config == winner.config and trial.measured_at >= winner.measured_at
        for trial in history
    )


def _successors(
    store: Store, connection: sa.Connection, archive: Archive, offered: list[Result]
) -> list[Result]:
    """Times from two machines are no race. So a winner here yields only if the file's side knew of it, and
    thus has replaced it; or if it is unverified, and slower."""
    known = {*archive.omitted, *(result.id for result in archive.results)}
    races = defaultdict(list)
    for winner in offered:
        races[subject_of(winner), replace(winner.fingerprint, source="")].append(winner)
    accepted = []
    for race in races.values():
        sources = {source for winner in race for source in (winner.fingerprint.source, *winner.rivals)}
        fastest = min(winner.time_us or 0 for winner in race)
        if all(
            holder.id in known or (not holder.verified and fastest < (holder.time_us or 0))
            for holder in store.comparable(connection, race[0], winning=True)
            if holder.fingerprint.source in sources
        ):
            accepted += race
    return accepted


def _merge_pin(store: Store, connection: sa.Connection, pin: Pin) -> None:
    """A pin that has ended on either side stays ended, and one that is active here overrides the file's."""
    problem_id = connection.scalar(sa.select(trials.c.problem_id).where(trials.c.id == pin.result.id))
    seat = {"problem_id": problem_id, "device": pin.result.fingerprint.device}
    active = pins.c.unpinned_at.is_(None)
    if pin.unpinned_at is not None:
        ending = {"unpinned_by": pin.unpinned_by, "unpinned_at": pin.unpinned_at}
        connection.execute(sa.update(pins).where(pins.c.id == pin.id, active).values(ending))
    elif connection.scalar(sa.select(pins.c.id).filter_by(**seat).where(active)):
        return
    row = (
        {name: value for name, value in vars(pin).items() if name in pins.c}
        | seat
        | {"trial_id": pin.result.id}
    )
    connection.execute(store.database.insert(pins).values(row).on_conflict_do_nothing())
    changed = sa.update(problems).values(revision=sa.select(revision.c.number).scalar_subquery())
    connection.execute(changed.where(problems.c.id == problem_id))
