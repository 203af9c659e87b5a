"""The part of what is stored that an export asks for."""

import functools
import sys
from collections.abc import Callable, Hashable, Mapping
from dataclasses import replace
from datetime import datetime
from typing import Any

from warptune.kernels.core import registry
from warptune.kernels.core.errors import InputError, NotFoundError, listing, quoted
from warptune.kernels.core.fields import format_values, parse_values
from warptune.kernels.core.hashing import digest
from warptune.service.descriptions import check_variant
from warptune.service.exchange.archive import Archive, subject_of
from warptune.service.exchange.importing import Choice
from warptune.service.lookup.answers import config_of
from warptune.service.lookup.catalog import Catalog
from warptune.service.lookup.distances import ProblemType
from warptune.service.records import KernelDescription, Result, module_mark
from warptune.service.store.failures import standing
from warptune.tuner.backends import devices


def stored(catalog: Catalog, kernel: str | None = None) -> Archive:
    """Everything in the database, or all that it has of one kernel."""
    store, filters = catalog.writable, {"kernel": kernel} if kernel else {}
    # Pins first, and kernels and devices last, so that whatever is named is there despite other writers.
    pins = store.pins(filters, active=False)
    results = store.results(filters, winning=False, limit=sys.maxsize)
    past = store.results(filters | {"has_won": True}, winning=False, limit=sys.maxsize)
    kernels = [item.description for known in store.descriptions().values() for item in known]
    if kernel and not results:
        kernels += catalog.descriptions(kernel)
    return Archive(kernels, catalog.devices(), results, pins, [result.id for result in past])


def select(archive: Archive, choice: Choice, only_winners: bool = False, failures: bool = False) -> Archive:
    """Oldest first. A problem may be given in part, and then matches whatever its other fields are.

    With `failures`, winners come with the standing failures that must go on barring a config: those of the
    chosen problems, and those of the winners' configs on any problem.
    """
    if choice.kernel is None and (choice.problem or choice.variant):
        raise InputError("A problem or a variant is no filter by itself; give --kernel as well.")
    results = archive.results
    if choice.kernel is not None:
        archive = _of_kernel(archive, choice.kernel)
        described = archive.kernels
        check_variant(max(described, key=lambda item: choice.variant in item.sources), choice.variant)
        fits = _matcher(
            max(described, key=lambda item: {f.name for f in item.fields} >= set(choice.problem)),
            choice.problem,
        )
        results = [result for result in archive.results if fits(tuple(result.problem.items()))]
        results = _of_whole_ranges([x for x in results if choice.variant in (None, x.variant)], archive)
    if choice.device is not None:
        model = devices.find(choice.device, archive.devices).id
        results = [result for result in results if result.fingerprint.device == model]
    chosen = {result.id: result for result in sorted(results, key=_age)}
    pins = [pin for pin in archive.pins if pin.result.id in chosen]
    pinned = {pin.result.id for pin in pins}
    served = {_config_on_device(r) for r in chosen.values() if r.winner or r.id in pinned}
    failed = standing(sorted(archive.results, key=_age), _attempt) if failures else []
    kept = {key: r for key, r in chosen.items() if not only_winners or r.winner or key in pinned}
    kept |= {r.id: r for r in failed if r.id in chosen or _config_on_device(r) in served}
    if not kept:
        asked = [choice.kernel, format_values(choice.problem), choice.variant, choice.device]
        scope = " for " + " ".join(filter(None, asked)) if any(asked) else ""
        raise NotFoundError(
            f"No {'winners' if only_winners else 'results'} are stored{scope}; nothing was written."
        )
    names, models = {r.kernel for r in kept.values()}, {r.fingerprint.device for r in kept.values()}
    return Archive(
        sorted(
            (kernel for kernel in archive.kernels if kernel.name in names), key=lambda kernel: kernel.name
        ),
        sorted((device for device in archive.devices if device.id in models), key=lambda device: device.id),
        sorted(kept.values(), key=_age),
        pins,
        sorted(key for key in archive.past_winners if key in kept),
        [key for key, result in chosen.items() if key not in kept and result.stage == "final"],
    )


def _age(result: Result) -> tuple[datetime, str]:
    return result.measured_at, result.id


def _config_on_device(result: Result) -> Hashable:
    return result.kernel, result.fingerprint.device, config_of(result)


def _attempt(result: Result) -> Hashable:
    return subject_of(result), result.fingerprint.source, result.checks, config_of(result)


def _of_kernel(archive: Archive, label: str) -> Archive:
    """Of kernels that share a function's name, `name@module` is one. So is the name with its mark."""
    name, _, module = label.partition("@")
    if not (described := [item for item in archive.kernels if item.name == name]):
        raise registry.unknown(name, (item.name for item in archive.kernels))
    marks = {module_mark(item.checks) for item in described}
    if module:
        if not (wanted := marks & {module, digest(module)[:8]}):
            known = listing(f"{name}@{mark}" for mark in sorted(marks - {""})) or name
            raise NotFoundError(
                f"Nothing is stored of a {name} in the module {quoted(module)}, only of {known}."
            )
        marks = {"", *wanted}
    return replace(
        archive,
        kernels=[item for item in described if module_mark(item.checks) in marks],
        results=[
            x for x in archive.results if x.kernel == name and (not module or module_mark(x.checks) in marks)
        ],
    )


def _of_whole_ranges(results: list[Result], archive: Archive) -> list[Result]:
    """A part of a range's winners must not serve all of it."""
    kept = {result.id for result in results}
    parted = {x.serves for x in archive.results if x.serves and x.winner and x.id not in kept}
    return [replace(x, serves=None) if x.serves in parted else x for x in results]


def _matcher(description: KernelDescription, given: Mapping[str, str]) -> Callable[[Any], bool]:
    """A problem matches if the given fields would not change it, so dim=-1 finds the last axis."""
    optional = [replace(item, required=False) for item in description.fields]
    parse_values(description.name, optional, given)
    problem_type = ProblemType(description.name, description.fields, registry.find(description.name))

    @functools.cache
    def fits(items: tuple[tuple[str, Any], ...]) -> bool:
        place = problem_type.stored_place(dict(items))
        return not given or (
            place is not None and place == problem_type.stored_place({**dict(items), **given})
        )

    return fits
