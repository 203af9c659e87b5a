"""What the command line says about one check."""

from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase

from warptune.kernels.core.errors import InputError, quoted


@dataclass(frozen=True, kw_only=True)
class Options:
    project: str | None
    name: str | None
    threshold: float | None
    device: str | None
    commit: str | None
    branch: str | None
    only: Sequence[str]
    retune: bool
    record: bool
    timeout: float


def matches(name: str, patterns: Sequence[str]) -> bool:
    return any(name == pattern or fnmatchcase(name, pattern) for pattern in patterns)


def selected(names: Sequence[str], patterns: Sequence[str]) -> list[int]:
    """The places of those that `--only` leaves in."""
    for pattern in patterns:
        if not any(matches(name, [pattern]) for name in names):
            raise InputError(f"--only {quoted(pattern)} matches no case's whole name; * stands for any text.")
    return [at for at, name in enumerate(names) if not patterns or matches(name, patterns)]
