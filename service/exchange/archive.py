"""Our own export: trials with their samples, winners, pins, and the kernels and devices that they name."""

import json
import textwrap
from dataclasses import dataclass, field, replace
from typing import Any

from pydantic import TypeAdapter, ValidationError
from pydantic_core import to_json

from warptune.kernels.core.declarations import Knob
from warptune.kernels.core.errors import InputError, quoted
from warptune.kernels.core.fields import format_values, tupled
from warptune.service.descriptions import checked
from warptune.service.exchange import uploads
from warptune.service.exchange.files import validated
from warptune.service.records import KernelDescription, Pin, Result, module_mark
from warptune.service.shipped import Shipment
from warptune.tuner.records import Device

FORMAT = "warptune"
# Raised when a reader of the last version would misread a file. Every earlier version stays readable.
VERSION = 2

_PROBLEM = TypeAdapter(dict[str, Knob | tuple[int, ...] | None])


@dataclass(frozen=True)
class Archive:
    """`past_winners` has the ids of trials that once were overall winners, and `omitted` those of the
    finalists that an export of winners left out. By them an import knows which winners are superseded."""

    kernels: list[KernelDescription]
    devices: list[Device]
    results: list[Result]
    pins: list[Pin] = field(default_factory=list)
    past_winners: list[str] = field(default_factory=list)
    omitted: list[str] = field(default_factory=list)

    def winners(self) -> list[Result]:
        """Verified ones first and then the newest, with a pin in place of what it overrides."""

        def key(result: Result) -> tuple[str, ...]:
            return *subject_of(result), module_mark(result.checks)

        pinned = {key(pin.result): pin.result for pin in self.pins if pin.unpinned_at is None}
        found = [replace(result, winner="overall") for result in pinned.values()]
        for result in self.results:
            pin = pinned.get(key(result)) or pinned.get((*subject_of(result), ""))
            if result.winner and (pin is None or pin.variant != result.variant):
                found.append(replace(result, winner="variant") if pin else result)
        return sorted(found, key=lambda result: (result.verified, result.measured_at), reverse=True)

    def shipments(self) -> tuple[Shipment, ...]:
        """What a `Catalog` serves with no database."""
        results = [replace(result, samples_us=(), origin="shipped") for result in self.results]
        results.sort(key=lambda result: result.measured_at)
        return tuple(
            Shipment(
                device,
                "",
                {},
                winners=sorted(
                    (r for r in reversed(own) if r.winner), key=lambda result: not result.verified
                ),
                pins=[
                    replace(pin, result=replace(pin.result, samples_us=(), origin="shipped"))
                    for pin in self.pins
                    if pin.unpinned_at is None and pin.result.fingerprint.device == device.id
                ],
                kernels=self.kernels,
                trials=own,
            )
            for device in self.devices
            if (own := [result for result in results if result.fingerprint.device == device.id])
        )


def subject_of(result: Result) -> tuple[str, str, str]:
    """A kernel, problem and device."""
    return result.kernel, format_values(dict(sorted(result.problem.items()))), result.fingerprint.device


def label_of(result: Result) -> str:
    """Its kernel's name and, where kernels in several modules may have that, a mark of its own."""
    return "@".join(filter(None, [result.kernel, module_mark(result.checks)]))


def write(archive: Archive) -> str:
    """One item a line, so that a file under version control reads well as a diff."""
    parts = [
        f'"{name}":[\n' + ",\n".join(to_json(item).decode() for item in items) + "\n]"
        for name, items in vars(archive).items()
    ]
    return f'{{"format":"{FORMAT}","version":{VERSION},\n' + ",\n".join(parts) + "}\n"


def read(document: dict[str, Any]) -> Archive:
    if (version := document.get("version")) not in range(1, VERSION + 1):
        raise InputError(
            f"it has format version {quoted(version)}, and this warptune reads up to {VERSION}; upgrade it"
        )
    try:
        json.dumps(document, allow_nan=False, ensure_ascii=False).encode()
    except (ValueError, RecursionError) as error:
        raise InputError(f"it holds a value that cannot be stored ({error})") from None
    archive = validated(Archive, document)
    archive = _from_version_1(archive) if version == 1 else archive
    kernels = [checked(description) for description in archive.kernels]
    for device in archive.devices:
        if not uploads.is_model(device.id):
            raise InputError(f"{quoted(device.id)} is not a device id")
    names, models = {kernel.name for kernel in kernels}, {device.id for device in archive.devices}
    results: dict[str, Result] = {}
    for number, result in enumerate(archive.results):
        try:
            if result.id in results:
                raise InputError("its id is used twice")
            if result.kernel not in names or result.fingerprint.device not in models:
                raise InputError("its kernel or its device is not described in the file")
            results[result.id] = _checked(result)
        except InputError as error:
            raise InputError(f"results.{number}: {error}") from None
    for number, pin in enumerate(archive.pins):
        if pin.result.id not in results or not uploads.can_win(results[pin.result.id]) or len(pin.id) > 32:
            raise InputError(
                f"pins.{number} has too long an id, or is not on a trial of the file that passed"
            )
    pins = [replace(pin, result=results[pin.result.id]) for pin in archive.pins]
    return replace(archive, kernels=kernels, results=list(results.values()), pins=pins)


def _from_version_1(archive: Archive) -> Archive:
    """It held in text what now has fields."""
    agreements: dict[str, Any] = {
        "agrees with the reference": "reference",
        "agrees with other configs": "configs",
    }

    def typed(result: Result) -> Result:
        marks = [item.removeprefix("configs:") for item in result.rivals if item.startswith("configs:")]
        return replace(
            result,
            checked_against=agreements.get(result.reason),
            out_of_memory=result.reason.startswith("OutOfMemoryError"),
            offered=tuple(textwrap.wrap("".join(marks), 8)),
            rivals=() if marks else result.rivals,
        )

    kernels = [
        replace(x, drop_in=x.summary == "a Triton kernel under warptune.autotune") for x in archive.kernels
    ]
    return replace(archive, kernels=kernels, results=list(map(typed, archive.results)))


def _checked(result: Result) -> Result:
    """A config need not be one that the kernel still declares: the store keeps those of older code too."""
    if (
        max(len(result.id), len(result.checks), len(result.inputs)) > 32
        or max(map(len, (result.variant, result.fingerprint.source))) > 64
    ):
        raise InputError("its id, checks, variant or source is too long")
    if result.winner and not uploads.can_win(result):
        raise InputError("it is a winner that failed")
    try:
        _PROBLEM.validate_python(problem := tupled(result.problem), strict=True)
    except ValidationError:
        raise InputError(f"its problem {quoted(result.problem)} is not of numbers, text and sizes") from None
    return uploads.plausible(replace(result, problem=problem, origin="store"))
