"""Takes in kernels and results that were measured elsewhere. Each upload is stored whole or not at all."""

import math
import re
import sys
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from statistics import median
from uuid import uuid4

import sqlalchemy as sa

from warptune.kernels.core import registry
from warptune.kernels.core.declarations import Knob
from warptune.kernels.core.dtypes import ITEMSIZE
from warptune.kernels.core.errors import InputError, NotFoundError, listing, quoted
from warptune.kernels.core.fields import LOOKUP_NAMES, Field, Values, format_values, parse_values
from warptune.kernels.core.hashing import digest
from warptune.kernels.core.space import Config
from warptune.service.forms import MAX_US, MIN_US, FieldForm, KernelForm, ModelForm, TuningForm, UploadForm
from warptune.service.lookup.catalog import NOMINAL_PROCESSORS, Catalog, check_variant
from warptune.service.lookup.distances import ProblemType
from warptune.service.records import KernelDescription, Receipt, Result, VariantDescription
from warptune.service.store.results import Store
from warptune.tuner.backends.devices import device_id
from warptune.tuner.records import Device, Fingerprint, now

# The timing method of whatever a program measured by itself.
EXTERNAL = "external"
# How far ahead of the server's a sender's clock may be.
CLOCK_SKEW = timedelta(minutes=5)

# Results that compete for one problem's seats: any one of them, and the problem's spellings.
Race = tuple[Result, list[Values]]


def register(catalog: Catalog, form: KernelForm) -> KernelDescription:
    """Adds or replaces a kernel that has no Python code."""
    known = catalog.now().cache.kernels.get(form.name)
    if form.name in registry.kernels() or (known and not known.external):
        raise InputError(f"The kernel {form.name!r} is declared in Python; choose another name.")
    variants = [
        VariantDescription(v.name, v.backend, v.summary, v.knobs, [], v.source) for v in form.variants
    ]
    description = checked(
        KernelDescription(form.name, form.summary, tuple(map(_field, form.fields)), variants, external=True)
    )
    _check_successor(catalog.writable, known, description)
    store, stored = catalog.writable, []
    if known not in (None, description):
        stored = store.results({"kernel": form.name}, winning=False, offset=0, limit=sys.maxsize)
    races = _races(catalog, ProblemType(form.name, description.fields, None), stored)
    with store.changing() as connection:
        store.describe(connection, description)
        for race in races:
            _reseat(store, connection, race, description)
    return description


def check_medians(form: UploadForm) -> None:
    """Imported files are exempt, since another tuner's time may be the mean of its samples."""
    for index, timing in enumerate(form.results):
        time_us, samples = timing.time_us, timing.samples_us
        with _naming(index):
            if time_us and samples and not math.isclose(time_us, median(samples), rel_tol=1e-3):
                raise InputError("time_us is not the median of samples_us; send one or the other.")


def take_timings(catalog: Catalog, form: UploadForm, *, leeway: timedelta = timedelta(0)) -> Receipt:
    """Stores a program's own timings as unverified, and seats the fastest of them."""
    store, (description, problem_type) = catalog.writable, catalog.kernel(form.kernel)
    variants = {variant.name: variant for variant in description.variants}
    with _naming(0):
        check_variant(description, form.results[0].variant)
    device = _model(catalog, form.device, variants[form.results[0].variant].backend)
    results = []
    for index, timing in enumerate(form.results):
        with _naming(index):
            config = _declared(description, device, timing.variant, timing.config)
            values, source = problem_type.place(timing.problem).values, variants[timing.variant].source
            time_us = timing.time_us or (median(timing.samples_us) if timing.samples_us else None)
            fingerprint = Fingerprint(device.id, form.driver, form.compiler, source, EXTERNAL)
            # By content, so that a repeat can be recognised.
            content = [form.kernel, vars(fingerprint), values, config]
            content.append(timing.model_dump(mode="json", exclude={"problem", "config"}))
            result = Result(
                id=digest(content),
                kernel=form.kernel,
                problem=values,
                fingerprint=fingerprint,
                variant=timing.variant,
                config=config,
                status=timing.status,
                reason=timing.reason,
                stage="imported",
                verified=False,
                time_us=time_us,
                samples_us=tuple(timing.samples_us or filter(None, [time_us])),
                share_of_roof=None,
                launches=(),
                clocks_mhz={},
                measured_at=_no_later_than_now(timing.measured_at, leeway),
            )
            results.append(plausible(result))
    catalog.adopt(description, device)
    pairs = list(zip(results, form.results, strict=True))
    dated = [result for result, timing in pairs if timing.measured_at]
    undated = [result for result, timing in pairs if not timing.measured_at]
    races = _races(catalog, problem_type, results)
    with store.changing() as connection:
        new = store.insert(connection, [*dated, *_unrepeated(store, connection, undated)])
        changed = {digest(result.problem) for result in new}
        winners = {
            _reseat(store, connection, race, description)
            for race in races
            if digest(race[0].problem) in changed
        }
    return Receipt(device.id, len(new), sorted(result.id for result in new if result.id in winners))


def _no_later_than_now(at: datetime | None, leeway: timedelta) -> datetime:
    """One that is further ahead than `leeway` stays, to be refused."""
    return now() if at is None or now() < at <= now() + leeway else at


def take_tuning(catalog: Catalog, form: TuningForm) -> Receipt:
    """Stores a tuner's trials. Its winners are seated unless another has taken a seat since it began.

    Only a seated winner replaces the kernel's description. Without results, it checks and stores nothing.
    """
    store, description, device = catalog.writable, checked(form.kernel), form.device
    known = catalog.now().cache.kernels.get(description.name)
    if description.external or (known and known.external):
        raise InputError(f"The kernel {description.name!r} is registered without code; choose another name.")
    _check_successor(store, known, description)
    _check_device(device)
    results = []
    for index, result in enumerate(form.results):
        with _naming(index):
            if (result.kernel, result.fingerprint.device) != (description.name, device.id):
                raise InputError(f"it is not of {description.name} on {device.id}.")
            if not re.fullmatch(r"[\w-]{1,32}", result.id) or len(result.checks) > 32:
                raise InputError("its id and checks must be hashes of up to 32 characters.")
            if len(result.fingerprint.source) > 64 or (result.winner and result.status != "ok"):
                raise InputError("its source is no hash, or it is a winner that failed.")
            if result.timeout_s is not None and result.timeout_s <= 0:
                raise InputError(f"timeout_s={result.timeout_s:g} must be above 0.")
            config = _declared(description, device, result.variant, result.config)
            values = parse_values(description.name, description.fields, result.problem)
            results.append(plausible(replace(result, problem=values, config=config, origin="store")))
    if not results:
        return Receipt(device.id, 0, [])
    if known is None:
        store.save_kernel(description)
    # A model that was described in full keeps all but its bandwidth, which every tune measures anew.
    described = (item for item in catalog.devices() if item.id == device.id and item.memory_bytes)
    device = replace(next(described, device), copy_gbps=device.copy_gbps)
    store.save_device(device, *catalog.newest(device) or ("", ""))
    with store.changing() as connection:
        new = store.insert(connection, results)
        # Only new ones, so that a repeat cannot bring back a winner that has lost or failed since.
        winners = [result for result in new if result.winner]
        standing = {holder.id for winner in winners for holder in _rivals(store, connection, winner)}
        if not standing <= set(form.rivals):
            winners = []
        store.put_winners(connection, winners)
        offered = [result for result in results if result.winner]
        seated = {
            held.id for result in offered for held in store.comparable(connection, result, winning=True)
        }
        if any(winner.id in seated for winner in winners):
            store.describe(connection, description)
    return Receipt(device.id, len(new), [r.id for r in offered if r.winner == "overall" and r.id in seated])


def _check_successor(store: Store, known: KernelDescription | None, description: KernelDescription) -> None:
    """Whatever stored problem can be asked about now must stay so."""
    if known is None or known.fields == description.fields:
        return
    before = ProblemType(known.name, known.fields, None)
    for values in filter(before.stored_place, store.problems(known.name)):
        try:
            parse_values(description.name, description.fields, values)
        except InputError as error:
            raise InputError(
                f"These fields do not fit the stored problem {format_values(values)} "
                f"({str(error).rstrip('.')}); keep the old fields and give a new field a default, "
                "or rename the kernel."
            ) from None


def _check_device(device: Device) -> None:
    if not is_model(device.id):
        raise InputError(f"{quoted(device.id)} cannot be the id of a device model.")
    least = {"warp_size": 1, "processors": 1, "memory_bytes": 1, "cache_bytes": 0, "copy_gbps": 0}
    for name, floor in least.items():
        if (size := getattr(device, name)) is not None and size < floor:
            raise InputError(f"device.{name}={size} must be {floor} or more.")


def _rivals(store: Store, connection: sa.Connection, winner: Result) -> list[Result]:
    sources = {winner.fingerprint.source, *winner.rivals}
    seated = store.comparable(connection, winner, winning=True)
    return [holder for holder in seated if holder.verified and holder.fingerprint.source in sources]


def _unrepeated(store: Store, connection: sa.Connection, undated: Sequence[Result]) -> Iterator[Result]:
    """Leaves out a config's timings if they are its latest already. The rest get an id of their own, which
    begins with the hash of their content."""
    runs: dict[str, dict[Config, list[Result]]] = defaultdict(lambda: defaultdict(list))
    for result in undated:
        run = runs[digest(result.problem)][Config.of(result.variant, result.config)]
        if not run or run[-1].id != result.id:
            run.append(result)
    for by_config in runs.values():
        earlier = defaultdict(list)
        for result in store.comparable(connection, next(iter(by_config.values()))[0], winning=False):
            earlier[Config.of(result.variant, result.config), result.fingerprint].append(result.id)
        for config, run in by_config.items():
            sent = [result.id for result in run]
            latest = [key[: len(sent[0])] for key in earlier[config, run[0].fingerprint][-len(run) :]]
            if latest != sent:
                fresh = run[1:] if latest[-1:] == sent[:1] else run
                yield from (replace(result, id=(result.id + uuid4().hex)[:32]) for result in fresh)


def _races(catalog: Catalog, problem_type: ProblemType, results: Sequence[Result]) -> list[Race]:
    """One for each problem, device and toolchain."""
    index = catalog.now().cache.index(problem_type)
    races = {
        (place, replace(result.fingerprint, source="")): (result, index.spellings(place))
        for result in results
        if (place := problem_type.stored_place(result.problem))
    }
    return list(races.values())


def _reseat(store: Store, connection: sa.Connection, race: Race, kernel: KernelDescription) -> str | None:
    """Judges each declared config by its latest upload, and returns the overall winner's id."""
    (like, spellings), variants = race, {variant.name: variant for variant in kernel.variants}
    current = [
        result
        for result in store.comparable(connection, like, winning=False, spellings=spellings)
        if result.variant in variants and variants[result.variant].source == result.fingerprint.source
    ]
    latest = {Config.of(r.variant, r.config): r for r in current if variants[r.variant].declares(r.config)}
    fastest: dict[str, Result] = {}
    for result in sorted(latest.values(), key=lambda result: (result.time_us or 0, result.measured_at)):
        if result.status == "ok":
            fastest.setdefault(result.variant, replace(result, winner="variant" if fastest else "overall"))
    kept = {result.id for result in fastest.values()}
    store.remove_winners(connection, [r for r in current if r.winner and not r.verified and r.id not in kept])
    store.put_winners(connection, list(fastest.values()))
    return next((result.id for result in fastest.values()), None)


def _model(catalog: Catalog, named: str | ModelForm, backend: str) -> Device:
    if isinstance(named, str):
        try:
            return catalog.model(named)
        except NotFoundError as error:
            raise NotFoundError(f'{error} To add one, send "device": {{"name": "its full name"}}.') from None
    model = "cpu-" * (backend == "cpu") + device_id(named.name)
    if not is_model(model):
        raise InputError(f"{quoted(named.name)} cannot name a device model.")
    for device in catalog.devices():
        # A new model "h100" would take that word away from everyone who uses it for the real one.
        if " " not in named.name.strip() and model != device.id and f"-{model}-" in f"-{device.id}-":
            raise InputError(f'{quoted(named.name)} is no full name; did you mean "device": "{device.id}"?')
    if backend == "cpu":
        new = Device(model, named.name, "cpu", 1, 1)
    else:
        new = Device(model, named.name, "cuda", 32, NOMINAL_PROCESSORS, named.arch)
    return next((device for device in catalog.devices() if device.id == model), new)


def is_model(name: str) -> bool:
    return len(name) <= 200 and bool(
        re.fullmatch(r"(?!(cpu|cuda|sm\d+[af]?)$)[a-z0-9.]+(-[a-z0-9.]+)*", name)
    )


def _field(form: FieldForm) -> Field:
    role = form.role or ("size" if form.type in ("int", "ints") else "option")
    choices = tuple(form.choices or (ITEMSIZE if form.type == "dtype" else ()))
    required = "default" not in form.model_fields_set
    return Field(form.name, form.type, role, required, form.default, choices, form.help)


def checked(description: KernelDescription) -> KernelDescription:
    """With each default in the form that a problem holds."""
    fields, variants = description.fields, description.variants
    for name in (description.name, *[variant.name for variant in variants]):
        if not re.fullmatch(r"[A-Za-z][\w.-]{0,63}", name, re.ASCII):
            raise InputError(f"{quoted(name)} cannot name a kernel or a variant.")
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


def _declared(
    description: KernelDescription, device: Device, name: str, config: Mapping[str, Knob]
) -> dict[str, Knob]:
    """The config with each value as it was declared: 4 for 4.0."""
    check_variant(description, name)
    variant = next(variant for variant in description.variants if variant.name == name)
    if variant.backend != device.backend:
        raise InputError(f"{name} is a {variant.backend} variant, and {device.id} is no such device.")
    if config.keys() != variant.knobs.keys():
        raise InputError(
            f"{name} has the knobs {listing(variant.knobs)}, not {listing(map(quoted, config))}."
        )
    declared = {}
    for knob, values in variant.knobs.items():
        value = config[knob]
        same = values[values.index(value)] if value in values else None
        if same is None or isinstance(same, bool) != isinstance(value, bool):
            raise InputError(f"{knob}={quoted(value)} is not declared; choose from {listing(values[:50])}.")
        declared[knob] = same
    return declared


def plausible(result: Result) -> Result:
    if (result.status == "ok") != (result.time_us is not None):
        raise InputError("a config that ran needs time_us or samples_us, and one that failed takes neither.")
    times = (*result.samples_us, *[result.time_us] * (result.time_us is not None))
    if not all(time and MIN_US <= time <= MAX_US for time in times):
        raise InputError(f"times must be between {MIN_US:g} and {MAX_US:g} microseconds.")
    if not 0 <= (result.share_of_roof or 0) <= MAX_US:
        raise InputError(f"share_of_roof={result.share_of_roof} cannot be.")
    at = result.measured_at
    if not (at.tzinfo and datetime(2000, 1, 1, tzinfo=UTC) <= at <= now() + CLOCK_SKEW):
        raise InputError(f"measured_at={at.isoformat()} needs a zone, and must lie between 2000 and now.")
    return result


@contextmanager
def _naming(index: int) -> Iterator[None]:
    try:
        yield
    except (InputError, NotFoundError) as error:
        raise InputError(f"results.{index}: {error} Nothing was stored.") from None
