"""For real calls, which a database or a server that is down must never fail."""

import time
from collections.abc import Callable, Hashable, Sequence
from typing import TypeVar

from warptune.kernels.core.errors import InputError, NotFoundError, WarptuneError, warn
from warptune.service.records import ClientQuestion, Ranking, Result, Tuning
from warptune.service.results import Results

RETRY_AFTER_S = 60.0

Value = TypeVar("Value")
# What names a source, and what opens it. It may turn out that there is none.
Opener = tuple[Hashable, Callable[[], Results | None]]

_down_until: dict[tuple[Hashable, str], float] = {}
_warned: set[Hashable] = set()


class Fallback:
    """Uses the first of several sources that works, with one warning for each that does not.

    `is_whole` says whether the first did, the last time. The last one must not fail. Unless it
    `expects_to_write`, a token that may only read is no cause for a warning.
    """

    def __init__(self, openers: Sequence[Opener], *, expects_to_write: bool) -> None:
        self._openers, self._expects_to_write = openers, expects_to_write
        self._open: dict[Hashable, Results] = {}
        self.is_whole = True

    def rank(self, question: ClientQuestion) -> Ranking:
        return self._first("read", lambda source: source.rank(question))

    def trials(self, question: ClientQuestion) -> list[Result]:
        return self._first("read", lambda source: source.trials(question))

    def faults(self, question: ClientQuestion) -> list[Result]:
        return self._first("read", lambda source: source.faults(question))

    def add(self, tuning: Tuning) -> None:
        self._first("add", lambda source: source.add(tuning))

    def send(self) -> None:
        if _is_up(self._openers[0][0], "read"):
            self._first("send", lambda source: source.send())

    def _first(self, use: str, call: Callable[[Results], Value]) -> Value:
        errors = []
        for number, (name, opener) in enumerate(self._openers):
            if not _is_up(name, use):
                continue
            try:
                if (source := self._open.get(name) or opener()) is None:
                    continue
                self._open[name] = source
                value = call(source)
            except WarptuneError as error:
                if number == len(self._openers) - 1:
                    raise
                if not isinstance(error, InputError | NotFoundError):  # which are about this question alone
                    _down_until[name, use] = time.monotonic() + RETRY_AFTER_S
                if self._expects_to_write or use == "read" or error.status not in (401, 403):
                    errors.append((name, error))
                continue
            for failed, cause in errors:
                go_on_without(failed, cause)
            self.is_whole = number == 0 if use == "read" else self.is_whole
            return value
        raise AssertionError("the last source is always there")


def go_on_without(name: Hashable, error: WarptuneError) -> None:
    if name not in _warned:
        _warned.add(name)
        warn(f"{error} warptune goes on without it.")


def _is_up(name: Hashable, use: str) -> bool:
    return time.monotonic() >= _down_until.get((name, use), 0.0)
