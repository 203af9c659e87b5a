"""Takes in kernels and results that were measured elsewhere. Each upload is stored whole or not at all."""

import math
import re
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, replace
from datetime import UTC, datetime, timedelta
from statistics import median
from uuid import uuid4

import sqlalchemy as sa

from warptune.kernels.core import registry
from warptune.kernels.core.declarations import Knob
from warptune.kernels.core.dtypes import ITEMSIZE
from warptune.kernels.core.errors import InputError, NotFoundError, listing, quoted
from warptune.kernels.core.fields import MAX_SIZE, Field, Values, parse_values
from warptune.kernels.core.hashing import digest
from warptune.kernels.core.ranges import DIVISORS
from warptune.kernels.core.space import Config
from warptune.service.descriptions import check_variant, checked, continues
from warptune.service.forms import MAX_US, MIN_US, FieldForm, KernelForm, ModelForm, TuningForm, UploadForm
from warptune.service.lookup.catalog import NOMINAL_PROCESSORS, Catalog, problem_type_of
from warptune.service.lookup.distances import ProblemType
from warptune.service.records import KernelDescription, Receipt, Result, Tuning, VariantDescription
from warptune.service.store.results import Store
from warptune.tuner.backends.devices import device_id, is_measured, is_part_of
from warptune.tuner.records import Device, Fingerprint, now

# The timing method of whatever a program measured by itself.
EXTERNAL = "external"
# That of a config which a file names as the best, without a time.
UNTIMED = "untimed"
# How far ahead of the server's a sender's clock may be.
CLOCK_SKEW = timedelta(minutes=5)

# Results that compete to win one problem: any one of them, and the problem's spellings.
Race = tuple[Result, list[Values]]


def register(catalog: Catalog, form: KernelForm, by: str = "") -> KernelDescription:
    """Adds a kernel that has no Python code. It takes over the results of the caller's own earlier edits of
    it, and replaces those with the same sources. Any other description under the name stays as it is."""
    store, known = catalog.writable, catalog.now().cache.kernels.get(form.name, [])
    if form.name in registry.names() or not all(item.description.external for item in known):
        raise InputError(f"The kernel {form.name!r} is declared in Python; choose another name.")
    variants = [
        VariantDescription(v.name, v.backend, v.summary, v.knobs, [], v.source) for v in form.variants
    ]
    new = checked(
        KernelDescription(form.name, form.summary, tuple(map(_field, form.fields)), variants, external=True)
    )
    changed = known and replace(known[0].description, checks="") != new
    stored = store.results({"kernel": form.name}, winning=False, limit=sys.maxsize) if changed else []
    races = _races(catalog, problem_type_of(new), stored)
    with store.changing() as connection:
        known = store.descriptions(connection).get(form.name, [])
        same = [item for item in known if replace(item.description, checks="") == new]
        edits = [item for item in known if item.owner in (by, "") and continues(new, item.description)]
        mark = digest([by, asdict(new)]) if known else ""
        new = replace(new, checks=next((item.description.checks for item in (*same, *edits)), mark))
        replaced = [item.id for item in edits if item.description.sources.items() & new.sources.items()]
        store.describe(connection, new, by, replacing=replaced)
        for like, spellings in races:
            if like.checks == new.checks:
                _set_fastest(store, connection, (like, spellings), new)
    return new


def check_medians(form: UploadForm) -> None:
    """Imported files are exempt, since another tuner's time may be the mean of its samples."""
    for index, timing in enumerate(form.results):
        time_us, samples = timing.time_us, timing.samples_us
        with _naming(index):
            if time_us and samples and not math.isclose(time_us, median(samples), rel_tol=1e-3):
                raise InputError("time_us is not the median of samples_us; send one or the other.")


def take_timings(catalog: Catalog, form: UploadForm, by: str = "") -> Receipt:
    """Under the first of the kernel's descriptions that they fit."""
    faults = []
    for description in catalog.descriptions(form.kernel, form.source, by):
        try:
            device, results = read_timings(catalog, form, description)
        except InputError as fault:
            faults.append(fault)
        else:
            return store_timings(catalog, form, description, device, results)
    raise faults[0]


def read_timings(
    catalog: Catalog, form: UploadForm, description: KernelDescription, leeway: timedelta = timedelta(0)
) -> tuple[Device, list[Result]]:
    """A program's own timings, as unverified results."""
    problem_type, mark = problem_type_of(description), description.checks if description.external else ""
    variants = {variant.name: variant for variant in description.variants}
    with _naming(0):
        check_variant(description, form.results[0].variant)
    device = model_named(catalog, form.device, variants[form.results[0].variant].backend)
    results = []
    for index, timing in enumerate(form.results):
        with _naming(index):
            config = declared_config(description, device, timing.variant, timing.config)
            values, source = problem_type.place(timing.problem).values, variants[timing.variant].source
            time_us = timing.time_us or (median(timing.samples_us) if timing.samples_us else None)
            fingerprint = Fingerprint(device.id, form.driver, form.compiler, source, EXTERNAL)
            # By content, so that a repeat can be recognised.
            content = [form.kernel, vars(fingerprint), values, config, *filter(None, [mark])]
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
                checks=mark,
                time_us=time_us,
                samples_us=tuple(timing.samples_us or filter(None, [time_us])),
                share_of_roof=None,
                launches=(),
                clocks_mhz={},
                measured_at=_no_later_than_now(timing.measured_at, leeway),
            )
            results.append(plausible(result))
    return device, results


def store_timings(
    catalog: Catalog,
    form: UploadForm,
    description: KernelDescription,
    device: Device,
    results: list[Result],
    declare: Callable[[sa.Connection], KernelDescription] | None = None,
) -> Receipt:
    """Makes the fastest of them winners. `declare` stores their description, in the same transaction."""
    store = catalog.writable
    catalog.adopt(device, None if description.external else description)
    pairs = list(zip(results, form.results, strict=True))
    dated = [result for result, timing in pairs if timing.measured_at]
    undated = [result for result, timing in pairs if not timing.measured_at]
    races = _races(catalog, problem_type_of(description), results)
    with store.changing() as connection:
        description = declare(connection) if declare else description
        new = store.insert(connection, [*dated, *_unrepeated(store, connection, undated)])
        changed = {digest(result.problem) for result in new}
        winners = {
            _set_fastest(store, connection, race, description)
            for race in races
            if digest(race[0].problem) in changed
        }
    return Receipt(device.id, len(new), sorted(result.id for result in new if result.id in winners))


def can_win(result: Result) -> bool:
    return bool(result.time_us) or (result.status, result.fingerprint.timing) == ("ok", UNTIMED)


def _no_later_than_now(at: datetime | None, leeway: timedelta) -> datetime:
    """One that is further ahead than `leeway` stays, to be refused."""
    return now() if at is None or now() < at <= now() + leeway else at


def read_tuning(form: TuningForm) -> Tuning:
    """What another machine's warptune measured, checked as far as a server can."""
    description, device = checked(form.kernel), form.device
    if description.external:
        raise InputError(f"The kernel {description.name!r} has no code, so its timings go to POST /results.")
    check_device(device)
    results = []
    for index, result in enumerate(form.results):
        with _naming(index):
            if (result.kernel, result.fingerprint.device) != (description.name, device.id):
                raise InputError(f"it is not of {description.name} on {device.id}.")
            if (
                not re.fullmatch(r"[\w-]{1,32}", result.id)
                or max(map(len, (result.checks, result.inputs, result.space))) > 32
            ):
                raise InputError("its id and checks must be hashes of up to 32 characters.")
            if len(result.fingerprint.source) > 64 or (result.winner and not result.time_us):
                raise InputError("its source is no hash, or it is a winner that failed.")
            if result.timeout_s is not None and result.timeout_s <= 0:
                raise InputError(f"timeout_s={result.timeout_s:g} must be above 0.")
            config = declared_config(description, device, result.variant, result.config)
            values = parse_values(description.name, description.fields, result.problem)
            results.append(plausible(replace(result, problem=values, config=config, origin="store")))
    return Tuning(description, device, results, form.rivals)


def check_device(device: Device) -> None:
    if not is_model(device.id):
        raise InputError(f"{quoted(device.id)} cannot be the id of a device model.")
    least = {"warp_size": 1, "processors": 1, "memory_bytes": 1, "cache_bytes": 0, "copy_gbps": 0}
    for name, floor in least.items():
        if (size := getattr(device, name)) is not None and size < floor:
            raise InputError(f"device.{name}={size} must be {floor} or more.")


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
        (place, replace(result.fingerprint, source=""), result.checks): (result, index.spellings(place))
        for result in results
        if result.fingerprint.timing != UNTIMED and (place := problem_type.stored_place(result.problem))
    }
    return list(races.values())


def _set_fastest(
    store: Store, connection: sa.Connection, race: Race, kernel: KernelDescription
) -> str | None:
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
    store.set_winners(connection, list(fastest.values()))
    return next((result.id for result in fastest.values()), None)


def model_named(catalog: Catalog, named: str | ModelForm, backend: str) -> Device:
    if isinstance(named, str):
        try:
            return catalog.model(named)
        except NotFoundError as error:
            raise NotFoundError(f'{error} To add one, send "device": {{"name": "its full name"}}.') from None
    model = "cpu-" * (backend == "cpu") + device_id(named.name)
    if not is_model(model):
        raise InputError(f"{quoted(named.name)} cannot name a device model.")
    known = {device.id: device for device in catalog.devices()}
    if model in known:
        return known[model]
    for device in known.values():
        # A new model "h100" would take that word away from everyone who uses it for the real one.
        if is_part_of(model, device.id) and (is_measured(device) or " " not in named.name.strip()):
            raise InputError(
                f'{quoted(named.name)} is no full name; did you mean "device": "{device.id}"? '
                "Another model needs a longer name, such as with its memory."
            )
    if backend == "cpu":
        return Device(model, named.name, "cpu", 1, 1)
    return Device(model, named.name, "cuda", 32, NOMINAL_PROCESSORS, named.arch)


def is_model(name: str) -> bool:
    return len(name) <= 200 and bool(
        re.fullmatch(r"(?!(cpu|cuda|sm\d+[af]?)$)[a-z0-9.]+(-[a-z0-9.]+)*", name)
    )


def _field(form: FieldForm) -> Field:
    role = form.role or ("size" if form.type in ("int", "ints") else "option")
    choices = tuple(form.choices or (ITEMSIZE if form.type == "dtype" else ()))
    required = "default" not in form.model_fields_set
    return Field(form.name, form.type, role, required, form.default, choices, form.help)


def declared_config(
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
    is_timed = result.stage != "check" and result.fingerprint.timing != UNTIMED
    if (result.status == "ok" and is_timed) != (result.time_us is not None):
        raise InputError("a config that ran needs time_us or samples_us, and one that failed takes neither.")
    times = (*result.samples_us, *[result.time_us] * (result.time_us is not None))
    if not all(time and MIN_US <= time <= MAX_US for time in times):
        raise InputError(f"times must be between {MIN_US:g} and {MAX_US:g} microseconds.")
    if not 0 <= (result.share_of_roof or 0) <= MAX_US:
        raise InputError(f"share_of_roof={result.share_of_roof} cannot be.")
    at = result.measured_at
    if not (at.tzinfo and datetime(2000, 1, 1, tzinfo=UTC) <= at <= now() + CLOCK_SKEW):
        raise InputError(f"measured_at={at.isoformat()} needs a zone, and must lie between 2000 and now.")
    if (serves := result.serves) is not None and not (
        all(1 <= low <= high <= MAX_SIZE for _, low, high in serves.bounds)
        and len({name for name, _, _ in serves.bounds}) == len(serves.bounds) > 0
        and all(list(own) == sorted({*own} & {*DIVISORS}) for own in serves.divisors.values())
        and serves.tuned_at <= now() + CLOCK_SKEW
        and 0 <= (serves.loss or 0) < math.inf
    ):
        raise InputError(
            "the range that it serves needs distinct sizes of 1 or more with their divisors, "
            "a past date and a real loss."
        )
    return result


@contextmanager
def _naming(index: int) -> Iterator[None]:
    try:
        yield
    except (InputError, NotFoundError) as error:
        raise InputError(f"results.{index}: {error} Nothing was stored.") from None
