"""How Numba code is compiled."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numba
from numba.core.caching import FunctionCache

from warptune.kernels.core.hashing import source_hash


def compiled(
    function: Callable[..., Any] | None = None, *, reorder: bool = False, inline: bool = False
) -> Any:
    """Numba's jit, cached on disk. `reorder` lets a sum be split over lanes; NaN and infinity are kept."""
    if function is None:
        return lambda later: compiled(later, reorder=reorder, inline=inline)
    # Numba's cache notices neither a closure's name nor a change to a helper in another file.
    function.__qualname__ = f"{function.__name__}_{source_hash(function)}"
    flags = {"reassoc", "contract"} if reorder else False
    dispatcher = numba.njit(nogil=True, error_model="numpy", fastmath=flags, forceinline=inline)(function)
    with suppress(RuntimeError):  # no folder can be written
        dispatcher._cache = _DiskCache(function)
    return dispatcher


class _DiskCache(FunctionCache):
    """What `cache=True` installs, except that a full disk does not fail the call."""

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with suppress(OSError):
            super().save_overload(signature, compiled)

    def _index_key(self, signature: Any, codegen: Any) -> Any:
        """Numba's pickles the closure, which differs in every process. The hash in the name covers it."""
        return signature, codegen.magic_tuple()
