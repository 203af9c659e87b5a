"""A quicker way to a call's entry in an autotuner's `cache` than the one that Triton's `run` takes."""

from collections.abc import Hashable
from contextlib import suppress
from typing import Any


class Shortcuts:
    """One is made only after Triton has been seen to use that entry, so another release's keys get none."""

    def __init__(self, tuner: Any) -> None:
        self._tuner = tuner
        self._entries: dict[Hashable, tuple[Any, ...]] = {}

    def config(self, named: dict[str, Any]) -> Any:
        """None if Triton has to look."""
        try:
            return self._tuner.cache[self._entries[self._key(named)]]
        except (KeyError, TypeError):
            return None

    def learn(self, named: dict[str, Any]) -> None:
        tuner = self._tuner
        given = {name: x for name, x in named.items() if name in tuner.arg_names}
        dtypes = [str(x.dtype) for x in given.values() if hasattr(x, "dtype")]
        entry = (*[given[name] for name in tuner.keys if name in given], *dtypes)
        with suppress(KeyError, TypeError):
            if tuner.cache[entry] is tuner.best_config:
                self._entries[self._key(named)] = entry

    def _key(self, named: dict[str, Any]) -> Hashable:
        dtypes = [getattr(x, "dtype", None) for x in named.values()]
        return (*named, *map(named.get, self._tuner.keys), *dtypes)
