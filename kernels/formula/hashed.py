"""The generators are much code, which every variant of every stencil reaches. So each is hashed once."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

from warptune.kernels.core.hashing import Text, source_hash


class HashedOnce(Text):
    """A function of this package, whose code does not change while the process runs."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        return self._function(*arguments, **options)

    @cached_property
    def _hash(self) -> str:
        return source_hash(self._function)

    def hashed(self) -> list[str]:
        return [self._hash]
