"""Filters as they are typed, in the tables' terms. Runs may be all that is known of a kernel or device."""

from contextlib import suppress
from typing import Any, get_args

import sqlalchemy as sa

from warptune.kernels.core import registry
from warptune.kernels.core.errors import InputError, NotFoundError, listing, quoted
from warptune.service.shipped import shipments
from warptune.service.store.results import Store
from warptune.service.store.tables import cases, runs
from warptune.tuner.backends import devices
from warptune.tuner.records import Device


def resolve(store: Store, **typed: str | None) -> dict[str, str]:
    """Those that were given. An unknown name is refused, since an empty list would reassure."""
    wanted = {name: value for name, value in typed.items() if value is not None}
    for name, value in wanted.items():
        if not value.isprintable():
            raise InputError(f"{name} must be printable text.")
    if "project" in wanted and wanted["project"] not in (known := projects(store)):
        raise NotFoundError(
            f"There is no project {quoted(wanted['project'])}; those with runs are {listing(known)}."
        )
    if "device" in wanted:
        wanted["device"] = _device(store, wanted["device"])
    if "kernel" in wanted:
        _check_kernel(store, wanted["kernel"])
    return wanted


def projects(store: Store) -> list[str]:
    with store.database.reading() as connection:
        return sorted(connection.scalars(sa.select(runs.c.project).distinct()))


def check_choice(name: str, value: str | None, literal: Any) -> None:
    if value not in (None, *get_args(literal)):
        raise InputError(f"{name}={quoted(value)} must be one of {listing(get_args(literal))}.")


def _device(store: Store, name: str) -> str:
    """Models that have runs come first, so that H100 is not ambiguous for another that has none."""
    with store.database.reading() as connection:
        checked = connection.scalars(sa.select(runs.c.device).distinct()).all()
    if devices.is_address(name):
        processors = [model for model in checked if model.startswith("cpu-")]
        if name.strip().lower() == "cpu" and len(processors) == 1:
            return processors[0]
        raise InputError(f"{quoted(name)} does not tell the model; those with runs are {listing(checked)}.")
    known = [Device(model, model, "cuda", 32, 1) for model in checked]
    with suppress(NotFoundError):
        return devices.find(name, known).id
    known += [device for device, _, _ in store.devices()] + [item.device for item in shipments()]
    return devices.find(name, known).id


def _check_kernel(store: Store, name: str) -> None:
    with store.database.reading() as connection:
        if connection.scalar(sa.select(cases.c.kernel).filter_by(kernel=name).limit(1)):
            return
        known = set(connection.scalars(sa.select(cases.c.kernel).distinct()))
    known |= {*registry.names(), *store.descriptions()}
    if name not in known:
        raise registry.unknown(name, known)
