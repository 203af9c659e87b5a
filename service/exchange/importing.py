"""Imports a file, whole or not at all. Another tool's timings go in as an upload does: unverified."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from datetime import timedelta
from functools import partial
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

from warptune.kernels.core.declarations import Knob
from warptune.kernels.core.errors import InputError, NotFoundError, listing, quoted
from warptune.kernels.core.fields import Field
from warptune.kernels.core.space import UNSET
from warptune.service.descriptions import check_variant, checked, merged
from warptune.service.exchange import file_names, merging, reading, untimed, uploads
from warptune.service.exchange.archive import Archive
from warptune.service.exchange.recording import UNNAMED, Recording, values_of
from warptune.service.exchange.size_keyed import SizeKeyed, completed
from warptune.service.forms import Line, ModelForm, Name, TimingForm, UploadForm
from warptune.service.lookup.catalog import Catalog, problem_type_of
from warptune.service.records import KernelDescription, VariantDescription
from warptune.tuner.backends import devices, models
from warptune.tuner.records import Device

SIZE = Field("problem_size", "ints", "size", help="Kernel Tuner's problem_size")
# The source of a variant that is known only from files.
_FROM_FILES = "imported"


@dataclass(frozen=True)
class Choice:
    """What a command says of kernel, problem, device and variant, and of the size that keys a file."""

    kernel: str | None = None
    problem: Mapping[str, str] = field(default_factory=dict)
    device: str | None = None
    variant: str | None = None
    key: str | None = None


@dataclass(frozen=True)
class Imported:
    """`winners_declined` counts the file's winners that did not displace this database's own."""

    results: int
    added: int
    kernels: list[str]
    devices: list[str]
    unverified: int
    winners_declined: int = 0


def import_file(catalog: Catalog, path: Path, choice: Choice) -> Imported:
    found = reading.read(path)
    if isinstance(found, Archive):
        if choice != Choice():
            raise InputError(
                f"{path} is a warptune export, which names its own kernels, problems and devices."
            )
        added, declined = merging.merge(catalog, found)
        names, ids = [kernel.name for kernel in found.kernels], [device.id for device in found.devices]
        unverified = sum(not result.verified for result in found.results)
        return Imported(len(found.results), added, names, ids, unverified, declined)
    try:
        if isinstance(found, SizeKeyed):
            return _import_sizes(catalog.now(), found, choice)
        if choice.key is not None:
            raise InputError("--key is only for a file of configs keyed by size.")
        return _import_recording(catalog.now(), found, choice)
    except (InputError, NotFoundError) as error:
        raise InputError(f"Cannot import {path}: {error}") from None


def _import_recording(catalog: Catalog, recording: Recording, choice: Choice) -> Imported:
    name = _name("kernel", choice.kernel or recording.labels.kernel)
    device = _device(catalog, choice.device, recording.labels.device)
    if name in catalog.names():
        description = catalog.kernel(name, recording.labels.problem)[0]
    else:
        if set(recording.labels.problem or ()) - {SIZE.name}:
            raise InputError(f"it is of the kernel {name!r}, which is not known here; load it with --module.")
        size = replace(SIZE, required=bool(recording.size or choice.problem))
        description = KernelDescription(name, "known from imported files", (size,), [], external=True)
    if choice.variant and len(recording.labels.variants) > 1:
        raise InputError("it names several variants itself, so leave out --variant.")
    model = device if isinstance(device, str) else device.name
    known = next((item for item in catalog.devices() if model in (item.id, item.name)), None)
    variants = {}
    for label, knobs in recording.labels.variants.items():
        rows = [entry.config.knobs for entry in recording.entries if entry.config.variant == label]
        variants[label] = _name("variant", choice.variant or _variant(description, label, knobs, known))
        description = _declaring(description, variants[label], values_of(rows, knobs), known)
    problem = (
        problem_type_of(description).place({**_problem(description, recording), **choice.problem}).values
    )
    timings = [
        TimingForm.model_construct(
            problem=problem,
            variant=variants[entry.config.variant],
            config=entry.config.knobs,
            status=entry.status,
            reason="" if entry.status == "ok" else "as recorded in an imported file",
            time_us=entry.time_us,
            samples_us=list(entry.samples_us or filter(None, [entry.time_us])),
            measured_at=entry.measured_at,
        )
        for entry in recording.entries
    ]
    # Without validation, which has been done, and whose limits are those of a request.
    form = UploadForm.model_construct(kernel=name, device=device, results=timings)
    # A timestamp without a zone was read as UTC, and may be local time from as far east as UTC+14.
    found, results = uploads.read_timings(catalog, form, description, leeway=timedelta(hours=14))
    declare = partial(merging.declare, catalog.writable, description) if description.external else None
    receipt = uploads.store_timings(catalog, form, description, found, results, declare)
    return Imported(len(timings), receipt.added, [name], [receipt.device], len(timings))


def _import_sizes(catalog: Catalog, keyed: SizeKeyed, choice: Choice) -> Imported:
    name = _name("kernel", choice.kernel or "")
    keyed.name.check([*choice.problem, *[file_names.DEVICE] * bool(choice.device)])
    device = _device(catalog, choice.device, keyed.name.device)
    if name in catalog.names():
        description = catalog.kernel(name)[0]
    else:
        fields = keyed.declared(choice.key, choice.problem)
        description = checked(KernelDescription(name, "known from imported files", fields, [], external=True))
    model = device if isinstance(device, str) else device.name
    known = next((item for item in catalog.devices() if model in (item.id, item.name)), None)
    rows = list(keyed.configs.values())
    # A file leaves out what Triton has a default for.
    fitting = {x.name: x.knobs for x in description.variants if x.knobs.keys() >= rows[0].keys()}
    only = next(iter(fitting)) if len(fitting) == 1 else None
    variant = _name("variant", choice.variant or only or _variant(description, UNNAMED, list(rows[0]), known))
    declared = fitting.get(variant, {})
    rows = [dict.fromkeys(declared, UNSET) | row for row in keyed.rows(declared)]
    check_variant(description := _declaring(description, variant, values_of(rows, rows[0]), known), variant)
    knobs = next(item.knobs for item in description.variants if item.name == variant)
    problems = keyed.problems(problem_type_of(description), choice.key, choice.problem)
    if description.drop_in and problems[0].get("signature") is None:
        raise InputError(
            f"the calls of {name} have a signature; give signature=... as `warptune best` shows it."
        )
    entries = [(problem, completed(row, knobs)) for problem, row in zip(problems, rows, strict=True)]
    found, results = untimed.read(catalog, description, device, variant, keyed.compiler, entries)
    declare = partial(merging.declare, catalog.writable, description) if description.external else None
    added, declined = untimed.save(catalog, description, found, results, declare)
    return Imported(len(results), added, [name], [found.id], len(results), declined)


def _name(what: str, name: str) -> str:
    try:
        return TypeAdapter(Name).validate_python(name)
    except ValidationError:
        fault = f"{quoted(name)} cannot name a {what}" if name else f"it names no {what}"
        raise InputError(
            f"{fault}; give --{what} a name of up to 64 letters, digits, '_', '.' and '-'."
        ) from None


def _device(catalog: Catalog, chosen: str | None, in_file: str) -> str | ModelForm:
    """The id of a known model, or the full name of one that may be new."""
    if chosen:
        try:
            return catalog.model(chosen).id
        except NotFoundError:
            if devices.is_address(chosen.strip().lower()):
                raise
    if not (name := (chosen or in_file).strip()):
        raise InputError("it names no device; say which it was measured on with --device.")
    try:
        name = TypeAdapter(Line).validate_python(name)
    except ValidationError:
        raise InputError(f"{quoted(name)} cannot name a device; give another with --device.") from None
    return ModelForm(name=_full_name(name, catalog.devices()))


def _full_name(name: str, known: list[Device]) -> str:
    """A new model must not get an id that is short for another card, since every kernel shares the ids."""
    own, usual = models.device_id(name), models.common(name)
    if any(device.id in (own, f"cpu-{own}") for device in known):
        return name
    measured = [device.id for device in known if devices.is_measured(device)]

    def short_for(model: str) -> list[str]:
        return [] if model in measured else [key for key in measured if devices.is_part_of(model, key)]

    meant = short_for(own)
    if usual and usual.id != own and (usual.id in meant or not (meant or short_for(usual.id))):
        logging.getLogger("warptune").warning(
            "%s is taken to be the %s. For another card, give --device a longer name.",
            quoted(name),
            usual.name,
        )
        return usual.name
    if meant:
        raise InputError(
            f"{quoted(name)} is short for {listing(sorted(meant))} here; "
            "give --device that id or, for another card, a longer name, such as with its memory."
        )
    return name


def _variant(description: KernelDescription, label: str, knobs: list[str], device: Device | None) -> str:
    """The file's own name for it, or else the kernel's one variant with these knobs."""
    if label != UNNAMED:
        return label
    backend = device.backend if device else "cuda"
    fitting = [v.name for v in description.variants if v.knobs.keys() == set(knobs) and v.backend == backend]
    if len(fitting) == 1:
        return fitting[0]
    if description.variants:
        names = listing(variant.name for variant in description.variants)
        advice = "one of them, or a new one," if description.external else "the one that was measured"
        raise InputError(
            f"{len(fitting)} of the variants of {description.name} ({names}) "
            f"have the knobs {listing(knobs)}; name {advice} with --variant, or another kernel with --kernel."
        )
    return UNNAMED


def _declaring(
    description: KernelDescription, name: str, knobs: dict[str, list[Knob]], device: Device | None
) -> KernelDescription:
    """A kernel without code gains the variant, and a variant known only from files gains the values."""
    new = VariantDescription(name, device.backend if device else "cuda", "", knobs, [], _FROM_FILES)
    return merged(description, replace(description, variants=[new])) if description.external else description


def _problem(description: KernelDescription, recording: Recording) -> dict[str, Any]:
    if recording.labels.problem is not None:
        return recording.labels.problem
    takes_size = any(item.name == SIZE.name for item in description.fields)
    if recording.size and not takes_size:
        logging.getLogger("warptune").warning(
            "%s has no field problem_size, so the file's is not used.", description.name
        )
    return {SIZE.name: recording.size} if recording.size and takes_size else {}
