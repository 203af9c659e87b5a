"""Takes in configs that a file names as the best without a time, as unverified winners."""

import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from datetime import UTC, datetime

import sqlalchemy as sa

from warptune.kernels.core.declarations import Knob
from warptune.kernels.core.errors import InputError
from warptune.kernels.core.fields import Values, format_values
from warptune.kernels.core.hashing import digest
from warptune.service.exchange.uploads import UNTIMED, declared_config, model_named
from warptune.service.forms import ModelForm
from warptune.service.lookup.catalog import Catalog
from warptune.service.records import KernelDescription, Result
from warptune.tuner.records import Device, Fingerprint, now


def read(
    catalog: Catalog,
    description: KernelDescription,
    named: str | ModelForm,
    variant: str,
    compiler: str,
    entries: Sequence[tuple[Values, Mapping[str, Knob]]],
) -> tuple[Device, list[Result]]:
    """Problems with their configs, as unverified winners that have no time."""
    declared = next(item for item in description.variants if item.name == variant)
    device, results = model_named(catalog, named, declared.backend), []
    fingerprint = Fingerprint(device.id, "", compiler, declared.source, UNTIMED)
    checks = description.checks if description.external or description.drop_in else ""
    for problem, knobs in entries:
        try:
            config = declared_config(description, device, variant, knobs)
        except InputError as error:
            raise InputError(f"at {format_values(problem)}, {error} Nothing was stored.") from None
        result = Result(
            id=digest([description.name, vars(fingerprint), problem, variant, config, checks]),
            kernel=description.name,
            problem=problem,
            fingerprint=fingerprint,
            variant=variant,
            config=config,
            status="ok",
            reason="",
            stage="imported",
            verified=False,
            checks=checks,
            time_us=None,
            samples_us=(),
            share_of_roof=None,
            launches=(),
            clocks_mhz={},
            measured_at=now(),
            winner="overall",
        )
        results.append(result)
    return device, results


def save(
    catalog: Catalog,
    description: KernelDescription,
    device: Device,
    results: list[Result],
    declare: Callable[[sa.Connection], KernelDescription] | None,
) -> tuple[int, int]:
    """Returns how many were new, and how many of those yield to a winner that has a time, or have failed.

    One that was stored before wins again, as when a file is put back as it was.
    """
    store, ever = catalog.writable, datetime.min.replace(tzinfo=UTC)
    catalog.adopt(device, None if description.external else description)
    held = store.results({"kernel": description.name, "device": device.id}, winning=True, limit=sys.maxsize)
    timed = {digest(winner.problem) for winner in held if winner.time_us and description.takes(winner)}
    with store.changing() as connection:
        if declare is not None:
            declare(connection)
        new = store.insert(connection, results)
        winners = {
            x.id: x
            for x in results
            if digest(x.problem) not in timed
            and not store.has_failed(connection, replace(x, measured_at=ever))
        }
        store.set_winners(connection, list(winners.values()))
    return len(new), sum(x.id not in winners for x in new)
