"""What tells one call's arguments from another's, for the launch cache."""

from collections.abc import Hashable, Iterable
from dataclasses import fields
from numbers import Number
from typing import Any

from torch import Tensor

# Two values of one of these types are the same if they are equal. `signature` adds those that it meets.
exact_types: set[type] = {type(None), bool, int, str}


def signature(x: Any) -> Hashable:
    """All that a launch may depend on, short of a tensor's address and contents.

    Values that are equal need not launch alike: 1, 1.0 and True, or 0.0 and -0.0, at any depth.
    """
    kind: Any = type(x)
    if kind is Tensor or (kind not in exact_types and isinstance(x, Tensor)):
        alignment = address & 15 if (address := x.data_ptr()) else None
        return x.shape, x.stride(), x.dtype, x.get_device(), alignment, x.is_neg() or x.is_conj()
    if kind in exact_types:
        return kind, x
    if (parts := parts_of(x)) is not None:
        return kind, (frozenset if isinstance(x, frozenset) else tuple)(map(signature, parts))
    if isinstance(x, Number):
        return kind, repr(x)
    exact_types.add(kind)
    return kind, x


def parts_of(x: Any) -> Iterable[Any] | None:
    """Of what `signature` looks into."""
    if isinstance(x, tuple | list | frozenset):
        return x
    if getattr(getattr(type(x), "__dataclass_params__", None), "eq", False):
        return [getattr(x, field.name) for field in fields(x)]
    return None
