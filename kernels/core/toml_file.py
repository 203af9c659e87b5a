"""Reads a versioned TOML file into a model, and says where in it a mistake is."""

import bisect
import difflib
import tomllib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError

from warptune.kernels.core.errors import InputError, WarptuneError, listing, quoted

MAX_BYTES = 2**18
STRICT = ConfigDict(extra="forbid", strict=True)

Keys = tuple[str | int, ...]
Model = TypeVar("Model", bound=BaseModel)


class TomlFile:
    """For messages, `what` is the kind of file, and `tables` is what its version must stand above."""

    def __init__(self, path: Path, what: str, expected_version: int, tables: str) -> None:
        self.path = path
        try:
            with path.open("rb") as file:
                if len(content := file.read(MAX_BYTES + 1)) > MAX_BYTES:
                    raise InputError(f"{path} is over the limit of {MAX_BYTES // 1024} KiB for a {what}.")
            self._text = content.decode("utf-8-sig")
            document = tomllib.loads(self._text)
        except OSError as error:
            raise InputError(f"The {what} {path} cannot be read: {error.strerror}.") from None
        except UnicodeDecodeError:
            raise InputError(f"{path} is not UTF-8 text, as TOML must be; save it as UTF-8.") from None
        except (ValueError, RecursionError) as error:
            raise InputError(f"{path} is not valid TOML: {error}.") from None
        # Before the keys, which another version may have more of.
        if (version := document.get("version")) is None:
            raise InputError(f"{path} must start with `version = {expected_version}`, above any {tables}.")
        if type(version) is not int or version != expected_version:
            raise self.error(
                ("version",), f"this warptune reads version {expected_version}, not {quoted(version)}."
            )
        self._document = document

    def read(self, model: type[Model]) -> Model:
        try:
            return model.model_validate(self._document)
        except ValidationError as error:
            # A misspelt key is also a missing one, and the spelling is what helps.
            first = min(error.errors(), key=lambda fault: fault["type"] != "extra_forbidden")
            raise self.error(first["loc"], self.explain(first)) from None

    def explain(self, fault: Any) -> str:
        key = key_of(fault)
        if fault["type"] == "missing":
            return f"the key {key!r} is missing."
        return f"{key}: {fault['msg'].removeprefix('Value error, ').rstrip('.')}."

    def place(self, keys: Keys) -> str:
        line = self._line_of(keys)
        return f"{self.path}, line {line}" if line else str(self.path)

    def error(self, keys: Keys, message: str) -> InputError:
        return InputError(f"{self.place(keys)}: {message}")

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


def key_of(fault: Any) -> str:
    return next(key for key in reversed(fault["loc"]) if isinstance(key, str))


def unknown(what: str, name: str, known: Iterable[str]) -> str:
    names = list(known)
    close = difflib.get_close_matches(name.lower(), names, n=1)
    hint = f"did you mean {close[0]!r}?" if close else f"the {what}s here are {listing(names)}."
    return f"unknown {what} {quoted(name)}; {hint}"
