"""The errors that are the user's to fix. Each carries one sentence that names the cause."""

import sys
import traceback
import warnings
from collections.abc import Iterable
from itertools import takewhile


class WarptuneError(Exception):
    """Base of every error that warptune raises on purpose.

    `status` is that of an HTTP reply behind it, and `key` names the field or knob at fault.
    """

    status: int | None = None

    def __init__(self, message: str, key: str | None = None) -> None:
        super().__init__(message)
        self.key = key


class InputError(WarptuneError, ValueError):
    """An argument, field or declaration that cannot be used."""


class NotFoundError(WarptuneError, LookupError):
    """A kernel, device, variant or result that is not known."""


class NoConfigError(WarptuneError, LookupError):
    """The kernel and the problem are known, and every config that was considered fails."""


def warn(message: str) -> None:
    """At the line of the user's that led here."""
    frames = [frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_stack(sys._getframe())]
    inside = takewhile(lambda name: name.partition(".")[0] in ("warptune", "triton", "contextlib"), frames)
    warnings.warn(message, RuntimeWarning, stacklevel=len(list(inside)) + 1)


def listing(names: Iterable[object]) -> str:
    return ", ".join(map(str, names)) or "none"


def quoted(value: object) -> str:
    """A user's value, short enough for a one-line message."""
    text = "a huge number" if isinstance(value, int) and value.bit_length() > 256 else repr(value)
    return text if len(text) <= 60 else text[:57] + "..."
