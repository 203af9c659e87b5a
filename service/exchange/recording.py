"""What a Kernel Tuner cache and a T4 file both hold: the timings of one problem on one device."""

import json
import math
from collections import Counter
from collections.abc import Container, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Annotated, Any

from pydantic import AfterValidator, Field

from warptune.kernels.core.declarations import Knob
from warptune.kernels.core.errors import InputError, quoted
from warptune.kernels.core.space import Config
from warptune.service.forms import MAX_US, MIN_US
from warptune.service.store.tables import storable
from warptune.tuner.records import Status, Trial

# The variant of a file that names none.
UNNAMED = "imported"
# The parameter that holds the variant's name, in a file with several.
VARIANT = "variant"
# Starts the text knob that stands for a tuple or None, as in json:[1,2] and json:null.
TAG = "json:"

Duration = Annotated[float, Field(ge=0, lt=1e15, strict=True)]
Timestamp = Annotated[datetime, AfterValidator(lambda at: at if at.tzinfo else at.replace(tzinfo=UTC))]


@dataclass(frozen=True)
class Entry:
    """`time_us` is the file's own figure, which need not be the median of the samples."""

    config: Config
    status: Status
    reason: str = ""
    time_us: float | None = None
    samples_us: tuple[float, ...] = ()
    measured_at: datetime | None = None

    def trial(self) -> Trial:
        return Trial(self.config, self.status, self.reason, (self.time_us,) if self.time_us else ())


@dataclass(frozen=True)
class Labels:
    """What these formats have no place for. We write it under the key "warptune", which others ignore."""

    kernel: str = ""
    device: str = ""
    problem: dict[str, Any] | None = None
    # Each variant's knobs, in their declared order.
    variants: dict[str, list[str]] = field(default_factory=dict)

    def parameters(self) -> list[str]:
        """The columns of a flat table of all the variants."""
        knobs = list(dict.fromkeys(name for names in self.variants.values() for name in names))
        if len(self.variants) > 1 and VARIANT in knobs:
            raise InputError(f"A knob is named {VARIANT!r}, so choose one variant with --variant.")
        return [VARIANT, *knobs] if len(self.variants) > 1 else knobs

    def flatten(self, config: Config) -> dict[str, Any]:
        """A knob that the config's variant lacks is null."""
        values = {VARIANT: config.variant, **config.knobs}
        return {name: parameter_of(values.get(name)) for name in self.parameters()}

    def config(self, row: Mapping[str, Any], where: str) -> Config:
        variant = str(row.get(VARIANT)) if len(self.variants) > 1 else next(iter(self.variants))
        if variant not in self.variants:
            raise InputError(f"{where} has the unknown variant {quoted(variant)}")
        for name in self.variants[variant]:
            if name not in row:
                raise InputError(f"{where} lacks the parameter {quoted(name)}")
            if not _is_plain(row[name]):
                raise InputError(
                    f"{where} has {quoted(row[name])} for {quoted(name)}, "
                    "where a number, text, boolean, null or list of those belongs"
                )
        return Config.of(variant, {name: knob_of(row[name]) for name in self.variants[variant]})

    def others(self, row: Mapping[str, Any], config: Config) -> list[str]:
        """The names in a row whose values are not in its config."""
        kept = {*config.knobs, *[VARIANT] * (len(self.variants) > 1)}
        return [name for name, value in row.items() if name not in kept and value is not None]


@dataclass(frozen=True)
class Recording:
    """`size` is Kernel Tuner's problem_size. `unread` counts what else the file held, by its description."""

    labels: Labels
    entries: list[Entry]
    size: tuple[int, ...] = ()
    unread: Counter[str] = field(default_factory=Counter)


def knob_of(parameter: Any) -> Knob:
    """Text that could be taken for a tagged value is tagged too, so that no two parameters share a knob."""
    if isinstance(parameter, Knob) and parameter_of(parameter) is parameter:
        return parameter
    return TAG + json.dumps(parameter, separators=(",", ":"))


def parameter_of(knob: Knob | None) -> Any:
    """A list comes back as a tuple, since Kernel Tuner takes no other and spells its keys by them."""
    if isinstance(knob, str) and knob.startswith(TAG):
        with suppress(ValueError, RecursionError):
            if _is_plain(value := json.loads(knob.removeprefix(TAG))) and not isinstance(value, int | float):
                return _tupled(value)
    return knob


def _tupled(value: Any) -> Any:
    return tuple(map(_tupled, value)) if isinstance(value, list) else value


def _is_plain(value: object, depth: int = 8) -> bool:
    if isinstance(value, list):
        return depth > 0 and all(_is_plain(item, depth - 1) for item in value)
    if isinstance(value, str):
        return storable(value) == value
    return value is None or (isinstance(value, int | float) and abs(value) < 2**63)


def unread_in(owner: str, names: Iterable[str], known: Container[str] = ()) -> list[str]:
    return [f"{owner} {quoted(name)}" for name in names if name not in known]


def values_of(rows: Iterable[Mapping[str, Any]], names: Iterable[str]) -> dict[str, list[Any]]:
    """Each column's distinct values: numbers in order, then the others as they came."""
    rows = list(rows)
    return {
        name: sorted(
            dict.fromkeys(row[name] for row in rows),
            key=lambda value: value if isinstance(value, int | float) else math.inf,
        )
        for name in names
    }


def positive_us(time: float | None, samples: list[float], scale: float, where: str) -> float:
    """A passed config's time: the stated one, or else the mean of its samples."""
    if time is None and not samples:
        raise InputError(f"{where} has neither a time nor a failure")
    time_us = scale * (math.fsum(samples) / len(samples) if time is None else time)
    if not MIN_US <= time_us <= MAX_US:
        raise InputError(f"{where} has a time of {time_us:g} us, which no run can have taken")
    return _rounded(time_us)


def samples_us(samples: list[float], scale: float, unread: Counter[str]) -> tuple[float, ...]:
    unread.update("a sample of no time" for sample in samples if not sample)
    return tuple(_rounded(scale * sample) for sample in samples if sample)


def to_ms(time_us: float) -> float:
    return _rounded(time_us / 1e3)


def _rounded(time: float) -> float:
    """To twelve digits, so that a time is the same number after any change of unit and back."""
    return float(f"{time:.12g}")
