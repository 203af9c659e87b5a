"""The errors that are the user's to fix. Each carries one sentence that names the cause."""

from collections.abc import Iterable


class WarptuneError(Exception):
    """Base of every error that warptune raises on purpose. `status` is that of an HTTP reply behind it."""

    status: int | None = None


class InputError(WarptuneError, ValueError):
    """An argument, field or declaration that cannot be used."""


class NotFoundError(WarptuneError, LookupError):
    """A kernel, device, variant or result that is not known."""


def listing(names: Iterable[object]) -> str:
    return ", ".join(map(str, names)) or "none"


def quoted(value: object) -> str:
    """A user's value, short enough for a one-line message."""
    text = "a huge number" if isinstance(value, int) and value.bit_length() > 256 else repr(value)
    return text if len(text) <= 60 else text[:57] + "..."
