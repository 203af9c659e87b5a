"""A kernel as data: describing one, checking a description that was sent, and how two are related."""

import functools
import math
import re
from collections.abc import Sequence
from dataclasses import replace

from warptune.kernels.core import registry
from warptune.kernels.core.declarations import Kernel, Knob, Variant, name_of
from warptune.kernels.core.errors import InputError, NotFoundError, listing, quoted
from warptune.kernels.core.fields import LOOKUP_NAMES
from warptune.service.records import KernelDescription, VariantDescription


def describe(kernel: Kernel) -> KernelDescription:
    return _describe(kernel, tuple(registry.variants(kernel).values()))


@functools.lru_cache(maxsize=1024)
def _describe(kernel: Kernel, declared: tuple[Variant, ...]) -> KernelDescription:
    variants = [
        VariantDescription(
            name=variant.name,
            backend=variant.backend,
            summary=variant.summary,
            knobs={name: list(values) for name, values in variant.knobs.items()},
            constraints=[name_of(rule) for rule in variant.constraints],
            source=variant.source,
        )
        for variant in declared
    ]
    return KernelDescription(
        kernel.name,
        kernel.summary,
        kernel.fields,
        variants,
        False,
        kernel.drop_in,
        kernel.checks,
        kernel.timing,
    )


def check_variant(description: KernelDescription, variant: str | None) -> None:
    if variant is not None and variant not in description.sources:
        raise NotFoundError(
            f"{description.name} has no variant {quoted(variant)}; "
            f"its variants are {listing(description.sources)}."
        )


def continues(new: KernelDescription, old: KernelDescription) -> bool:
    """Whether `new` is an edit of `old`: it takes the same problems, and has a config in common."""
    kept = {field.name for field in old.fields}
    fitting = kept <= {field.name for field in new.fields} and all(
        field.name in kept or not field.required for field in new.fields
    )
    return fitting and any(
        (ours.name, ours.knobs.keys()) == (theirs.name, theirs.knobs.keys())
        and all(set(values) & set(theirs.knobs[knob]) for knob, values in ours.knobs.items())
        for ours in new.variants
        for theirs in old.variants
    )


def checked(description: KernelDescription) -> KernelDescription:
    """With each default in the form that a problem holds."""
    fields, variants = description.fields, description.variants
    for name in (description.name, *[variant.name for variant in variants]):
        if not re.fullmatch(r"[A-Za-z][\w.-]{0,63}", name, re.ASCII):
            raise InputError(f"{quoted(name)} cannot name a kernel or a variant.")
    if len(description.checks) > 32:
        raise InputError("A description's checks must be a hash of up to 32 characters.")
    _distinct("field", [field.name for field in fields])
    _distinct("variant", [variant.name for variant in variants])
    for variant in variants:
        if variant.backend not in ("cuda", "cpu") or len(variant.source) > 64:
            raise InputError(f"The variant {variant.name!r} has an unknown backend or too long a source.")
        for knob, values in variant.knobs.items():
            _distinct(f"value of {knob}", values)
    for field in fields:
        if field.name in LOOKUP_NAMES:
            raise InputError(f"A field may not be named {field.name!r}: lookup uses {listing(LOOKUP_NAMES)}.")
        if field.role == "size" and field.type not in ("int", "ints"):
            raise InputError(f"The field {quoted(field.name)} is a size, so its type must be int or ints.")
    parsed = [
        replace(field, default=None if field.required else field.parse(field.default)) for field in fields
    ]
    return replace(description, fields=tuple(parsed))


def _distinct(what: str, items: Sequence[Knob]) -> None:
    seen = set()
    for item in items:
        if item in seen:
            raise InputError(f"The {what} {quoted(item)} is given twice; keep one.")
        seen.add(item)


def merged(kept: KernelDescription, other: KernelDescription) -> KernelDescription:
    """With the other's variants too, and its knob values where a variant is the same in both."""
    variants = {variant.name: variant for variant in kept.variants}
    for theirs in other.variants:
        ours = variants.setdefault(theirs.name, theirs)
        if (ours.source, ours.knobs.keys()) == (theirs.source, theirs.knobs.keys()):
            knobs = {
                knob: sorted(dict.fromkeys([*values, *theirs.knobs[knob]]), key=_numbers_first)
                for knob, values in ours.knobs.items()
            }
            variants[ours.name] = ours if ours.knobs == theirs.knobs else replace(ours, knobs=knobs)
    return replace(kept, variants=list(variants.values()))


def _numbers_first(value: Knob) -> float:
    return math.inf if isinstance(value, str) else value
