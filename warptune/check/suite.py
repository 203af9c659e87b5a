"""Reads a suite file, and says where in it a mistake is."""

import bisect
import difflib
import re
import shlex
import tomllib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from warptune.kernels.core.errors import InputError, WarptuneError, listing, quoted
from warptune.kernels.core.fields import format_values, read_words

VERSION = 1
MAX_BYTES = 2**18
MAX_CASES = 500
MAX_NAME = 200

Keys = tuple[str | int, ...]


def fraction(value: Any) -> float:
    number = value
    if isinstance(value, str) and (match := re.fullmatch(r"\s*(\d*\.?\d+)\s*%\s*", value, re.ASCII)):
        number = float(match[1]) / 100
    elif isinstance(value, bool) or not isinstance(value, int | float):
        raise ValueError(f'{quoted(value)} is no threshold; write "2%" or 0.02')
    elif value >= 1:
        raise ValueError(f'{quoted(value)} could be a percentage or a factor; write "2%" or 0.02')
    if not 0.001 <= number <= 10:
        raise ValueError(f"{quoted(value)} is outside the range 0.1% to 1000%")
    return number


def _line(text: str) -> str:
    if not (0 < len(text := text.strip()) <= MAX_NAME and text.isprintable()):
        raise ValueError(f"it must be 1 to {MAX_NAME} printable characters")
    return text


def _path(text: str) -> str:
    if not text.isprintable():
        raise ValueError(f"{quoted(text)} is no file name; write paths with /")
    return text


def _fields(problem: Any) -> Any:
    return read_words(shlex.split(problem)) if isinstance(problem, str) else problem


def _knobs(config: dict[str, Any]) -> dict[str, Any]:
    for name, value in config.items():
        if not isinstance(value, int | float | str):
            raise ValueError(f"the knob {quoted(name)} takes one value, not {quoted(value)}")
    return config


Threshold = Annotated[float, BeforeValidator(fraction)]
Line = Annotated[str, AfterValidator(_line)]


class _Table(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)


class Listed(_Table):
    """One [[case]]."""

    kernel: Line
    problem: Annotated[dict[str, Any], BeforeValidator(_fields)] = {}
    name: Line | None = None
    variant: Line | None = None
    config: Annotated[dict[str, Any], AfterValidator(_knobs)] | None = None
    threshold: Threshold | None = None
    retired: bool = False

    @property
    def title(self) -> str:
        variant = f" ({self.variant})" if self.variant else ""
        return self.name or f"{self.kernel} {format_values(self.problem)}{variant}".strip()[:MAX_NAME]


class Suite(_Table):
    version: int
    project: Line | None = None
    name: Line | None = None
    base_branch: Line | None = None
    device: Line | None = None
    threshold: Threshold = 0.05
    modules: list[Annotated[str, AfterValidator(_path)]] = []
    case: Annotated[list[Listed], Field(max_length=MAX_CASES)] = []


class SuiteFile:
    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            with path.open("rb") as file:
                if len(content := file.read(MAX_BYTES + 1)) > MAX_BYTES:
                    raise InputError(f"{path} is over the limit of {MAX_BYTES // 1024} KiB for a suite.")
            self._text = content.decode("utf-8-sig")
            document = tomllib.loads(self._text)
        except OSError as error:
            raise InputError(f"The suite {path} cannot be read: {error.strerror}.") from None
        except UnicodeDecodeError:
            raise InputError(f"{path} is not UTF-8 text, as TOML must be; save it as UTF-8.") from None
        except (ValueError, RecursionError) as error:
            raise InputError(f"{path} is not valid TOML: {error}.") from None
        # Before the keys, which another version may have more of.
        if (version := document.get("version")) is None:
            raise InputError(f"{path} must start with `version = {VERSION}`, above any [[case]].")
        if type(version) is not int or version != VERSION:
            raise self.error(("version",), f"this warptune reads version {VERSION}, not {quoted(version)}.")
        try:
            self.suite = Suite.model_validate(document)
        except ValidationError as error:
            # A misspelt key is also a missing one, and the spelling is what helps.
            first = min(error.errors(), key=lambda fault: fault["type"] != "extra_forbidden")
            raise self.error(first["loc"], _explain(first)) from None

    @property
    def modules(self) -> list[Path]:
        return [(self.path.parent / name).resolve() for name in self.suite.modules]

    def error(self, keys: Keys, message: str) -> InputError:
        line = self._line_of(keys)
        case = f" (case {keys[1] + 1})" if keys[0] == "case" and keys[1:] and isinstance(keys[1], int) else ""
        return InputError(f"{self.path}, line {line}{case}: {message}")

    @contextmanager
    def at(self, *keys: str | int) -> Iterator[None]:
        """Gives the errors raised within it this place."""
        try:
            yield
        except WarptuneError as error:
            raise self.error((*keys, error.key) if error.key else keys, str(error)) from None

    def _line_of(self, keys: Keys) -> int:
        """The parser keeps no places, so this finds the shortest start of the file that has the key."""
        lines = self._text.replace("\r\n", "\n").split("\n")

        def depth(count: int) -> int:
            for end in range(count, min(count + 50, len(lines))):
                with suppress(tomllib.TOMLDecodeError):  # the cut is inside a value
                    return _depth(tomllib.loads("\n".join(lines[:end])), keys)
            return deepest

        deepest = _depth(tomllib.loads(self._text), keys)
        return bisect.bisect_left(range(len(lines)), deepest, key=depth)


def _depth(value: Any, keys: Keys) -> int:
    """How many of the keys lead somewhere."""
    for count, key in enumerate(keys):
        if key not in (
            range(len(value)) if isinstance(value, list) else value if type(value) is dict else ()
        ):
            return count
        value = value[key]
    return len(keys)


def _explain(fault: Any) -> str:
    key = next(key for key in reversed(fault["loc"]) if isinstance(key, str))
    if fault["type"] == "extra_forbidden":
        known = list((Listed if len(fault["loc"]) > 1 else Suite).model_fields)
        if key in Suite.model_fields:
            return f"{quoted(key)} is for the whole suite; move it above the first [[case]]."
        close = difflib.get_close_matches(key.lower(), known, n=1)
        hint = f"did you mean {close[0]!r}?" if close else f"the keys here are {listing(known)}."
        return f"unknown key {quoted(key)}; {hint}"
    if fault["type"] == "missing":
        return f"the key {key!r} is missing."
    if key == "case" and fault["type"] != "too_long":
        return "each case starts with a line [[case]], in double brackets."
    return f"{key}: {fault['msg'].removeprefix('Value error, ').rstrip('.')}."
