"""A problem's fields as data, so that a server can read a problem without the kernel's code."""

import dataclasses
import re
import types
import typing
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any, Literal

from warptune.kernels.core.dtypes import REALS, dtype_name
from warptune.kernels.core.errors import InputError, listing, quoted

Role = Literal["size", "axis", "layout", "option"]
Values = dict[str, Any]

MAX_SIZE = 2**40
MAX_AXES = 16
MAX_TEXT = 8200
LOOKUP_NAMES = ("kernel", "device", "variant", "driver", "compiler", "source")

_INTEGER = re.compile(r"([+-]?\d[\d_]{0,30})(?:(\^|\*\*|e)(\d{1,2}))?", re.ASCII)
_LEADING_ZERO = re.compile(r"0\d+")
_AXIS_SEPARATOR = re.compile(r"\s*[x,\N{MULTIPLICATION SIGN}]\s*")
_BOOLEANS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}


@dataclass(frozen=True)
class Field:
    """One field. Its role tells lookup what may differ between a problem and a borrowed result.

    size: may differ, and is measured on a log scale. axis: says which size is which.
    layout: may differ, at a penalty. option: must be equal.
    """

    name: str
    type: Literal["int", "ints", "bool", "dtype", "text"]
    role: Role
    required: bool = False
    default: Any = None
    choices: tuple[str, ...] = ()
    help: str = ""

    def parse(self, value: object) -> Any:
        if value is None and not self.required and self.default is None:
            return None
        if self.type == "int":
            return self.integer(value)
        if self.type == "ints":
            return self._integers(value)
        text = dtype_name(value) if self.type == "dtype" else str(value).strip()
        if self.type == "bool":
            if text.lower() not in _BOOLEANS:
                raise InputError(f"{self.name}={quoted(value)} is not a boolean; use true or false.")
            return _BOOLEANS[text.lower()]
        if not self.choices:
            if len(text) > MAX_TEXT or not text.isprintable():
                raise InputError(f"{self.name} must be at most {MAX_TEXT} printable characters.")
            return text
        for choice in self.choices:
            if choice.lower() == text.lower():
                return choice
        raise InputError(
            f"{self.name}={quoted(value)} is not supported; choose from {listing(self.choices)}."
        )

    def integer(self, value: object) -> int:
        number = _whole_number(value)
        if number is None and (isinstance(value, range) or ".." in str(value)):
            raise InputError(f"{self.name} has {quoted(value)}; only a tune takes a range of sizes.")
        if number is None:
            hint = " A tune's range is written 1..8192." * bool(
                re.search(r"\d *[-:\u2013\u2026] *\d", str(value))
            )
            raise InputError(
                f"{self.name} has {quoted(value)} where a whole number belongs, such as 4096.{hint}"
            )
        least = {"size": 1, "layout": 0}.get(self.role, -MAX_SIZE)
        if not least <= number <= MAX_SIZE:
            raise InputError(f"{self.name} has {quoted(number)}, outside the range {least} to 2^40.")
        return number

    def _integers(self, value: object) -> tuple[int, ...]:
        parts = axes_of(value)
        if any(isinstance(part, str) and _LEADING_ZERO.fullmatch(part) for part in parts):
            raise InputError(
                f"{self.name}={quoted(value)} is ambiguous, since commas separate axes; "
                "write sizes without thousands separators, as in 4096x1000."
            )
        if not 1 <= len(parts) <= MAX_AXES:
            raise InputError(f"{self.name} has {len(parts)} axes; it takes 1 to {MAX_AXES}.")
        return tuple(map(self.integer, parts))


def axes_of(value: object) -> Sequence[object]:
    """Of a shape, each still as it was given."""
    if isinstance(value, str):
        return _AXIS_SEPARATOR.split(value.lower().strip().strip("()[]").strip().removesuffix(","))
    return value if isinstance(value, Sequence) else [value]


def _whole_number(value: object) -> int | None:
    """Reads 4096, 4_096, 2^12, 2**12 and 1e6."""
    if not isinstance(value, str):
        whole = isinstance(value, Integral) or (isinstance(value, float) and value.is_integer())
        return int(value) if whole and not isinstance(value, bool) else None  # type: ignore[call-overload]
    if (match := _INTEGER.fullmatch(value.strip().lower())) is None:
        return None
    if match[2] is None:
        return int(match[1].replace("_", ""))
    base, power = int(match[1].replace("_", "")), int(match[3])
    if match[2] == "e":
        return base * 10**power
    return abs(base) ** power * (-1 if base < 0 else 1)


def parse_values(kernel: str, fields: Sequence[Field], given: Mapping[str, object]) -> Values:
    """Every field's value, from text or Python values, with defaults filled in."""
    names = [field.name for field in fields]
    for name in given:
        if name not in names:
            raise InputError(f"{kernel} has no parameter {quoted(name)}; it takes {listing(names)}.", name)
    values = {}
    for field in fields:
        if field.name in given:
            try:
                values[field.name] = field.parse(given[field.name])
            except InputError as error:
                error.key = field.name
                raise
        elif field.required:
            hint = f" ({field.help})" if field.help else ""
            raise InputError(f"{kernel} needs the parameter {field.name}{hint}.")
        else:
            values[field.name] = field.default
    return values


def read_words(words: Iterable[str]) -> dict[str, str]:
    """A problem as it is typed: `shape=4096x1000`, `dim=1`."""
    pairs = [word.partition("=") for word in words]
    for name, equals, value in pairs:
        if not (name and value):
            typed = quoted(name + equals + value)
            raise InputError(f"{typed} is not KEY=VALUE; write it as in shape=4096x1000, without spaces.")
    return unique_pairs((name.strip(), value) for name, _, value in pairs)


def unique_pairs(pairs: Iterable[tuple[str, str]]) -> dict[str, str]:
    """Typed `key=value` pairs as a mapping; a key given twice is refused rather than overwritten."""
    given: dict[str, str] = {}
    for name, value in pairs:
        if given.setdefault(name, value) != value:
            raise InputError(f"The parameter {quoted(name)} is given twice; keep one.")
    return given


def tupled(values: Mapping[str, Any]) -> Values:
    """JSON's lists as the tuples that problems hold."""
    return {name: tuple(value) if isinstance(value, list) else value for name, value in values.items()}


def format_value(value: Any) -> str:
    if isinstance(value, list | tuple):
        return "x".join(map(str, value))
    return str(value).lower() if isinstance(value, bool) else str(value)


def format_values(values: Mapping[str, Any]) -> str:
    """The `key=value` form that the command line reads."""
    return " ".join(f"{name}={format_value(value)}" for name, value in values.items() if value is not None)


def about(help: str, *, role: Role | None = None, choices: Sequence[str] = ()) -> dict[str, Any]:
    """Metadata for a problem's `dataclasses.field`."""
    return {"help": help, "role": role, "choices": choices}


def fields_of(problem: type) -> tuple[Field, ...]:
    """Reads the fields off a problem's dataclass."""
    parameters = getattr(problem, "__dataclass_params__", None)
    if parameters is None or not parameters.frozen:
        raise InputError(f"The problem type {quoted(problem)} must be a @dataclass(frozen=True).")
    hints = typing.get_type_hints(problem)
    return tuple(_read_field(field, hints[field.name]) for field in dataclasses.fields(problem))


def _read_field(field: dataclasses.Field[Any], hint: Any) -> Field:
    if field.name in LOOKUP_NAMES:
        raise InputError(f"A field may not be named {field.name!r}: lookup uses {listing(LOOKUP_NAMES)}.")
    if typing.get_origin(hint) in (types.UnionType, typing.Union):
        members = [member for member in typing.get_args(hint) if member is not type(None)]
        hint = members[0] if len(members) == 1 else hint
    choices = tuple(field.metadata.get("choices", ()))
    if typing.get_origin(hint) is Literal and all(isinstance(arg, str) for arg in typing.get_args(hint)):
        hint, choices = str, typing.get_args(hint)
    kinds: dict[Any, Any] = {int: "int", tuple[int, ...]: "ints", bool: "bool", str: "text"}
    if hint not in kinds:
        raise InputError(
            f"The field {field.name!r} has type {hint}; use int, tuple[int, ...], bool, str or a Literal."
        )
    kind = kinds[hint]
    if kind == "text" and field.name.endswith("dtype"):
        kind, choices = "dtype", choices or REALS
    role: Any = field.metadata.get("role") or ("size" if kind in ("int", "ints") else "option")
    if role not in typing.get_args(Role) or (role == "size" and kind not in ("int", "ints")):
        raise InputError(
            f"The field {field.name!r} cannot have the role {quoted(role)}; "
            f"roles are {listing(typing.get_args(Role))}, and a size is an int or a tuple of them."
        )
    default = field.default if field.default_factory is dataclasses.MISSING else field.default_factory()
    required = default is dataclasses.MISSING
    default = None if required else default
    if role == "size" and isinstance(default, int) and default < 1:
        raise InputError(
            f"The field {field.name!r} counts as a size, which cannot default to {default}; "
            f'declare it with field(default={default}, metadata={{"role": "option"}}).'
        )
    return Field(field.name, kind, role, required, default, choices, field.metadata.get("help", ""))
