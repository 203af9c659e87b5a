"""Refuses outputs of which two elements share memory, since either's value could end up there."""

from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from warptune.kernels.core.errors import InputError
from warptune.runtime.modes import unbatched

# Of NumPy's search for a shared byte. Slices of one array take a few steps.
MAX_WORK: Any = 100_000


class Elements(NamedTuple):
    """Where those of a tensor or an array lie. `strides` are in bytes."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]
    itemsize: int


def require_distinct(shape: Sequence[int], strides: Sequence[int]) -> None:
    """The elements of one output."""
    covered = 1
    for step, n in sorted(zip(map(abs, strides), shape, strict=True)):
        if n > 1 and step < covered and 0 not in shape:
            raise InputError(
                f"out's elements may share memory: shape {tuple(shape)}, strides {tuple(strides)}."
            )
        covered += (n - 1) * step


def require_apart(outs: Sequence[Any]) -> None:
    """Tensors or arrays, each by itself and from the others. They may interleave, as x[::2] and x[1::2] do.

    It also takes the tensors of a trace or a transform.
    """
    places = [place for place in map(_place, outs) if place is not None]
    for _, _, (shape, strides, size) in places:
        require_distinct(shape, [step // size for step in strides])
    for (memory, start, one), (other_memory, other_start, other) in combinations(places, 2):
        if memory == other_memory and _share(one, other, other_start - start):
            raise InputError("Two of out's tensors share memory; give each result its own.")


def _place(x: Any) -> tuple[object, int, Elements] | None:
    """The memory that it is in, and its address there. None if that cannot be known."""
    if not isinstance(x, Tensor):
        described = getattr(x, "__cuda_array_interface__", None) or getattr(x, "__array_interface__", None)
        if described is None or not hasattr(x, "strides"):
            return None
        return None, described["data"][0], Elements(x.shape, x.strides, x.itemsize)
    x, size = unbatched(x), x.element_size()
    try:
        storage, numbers = x.untyped_storage(), (x.storage_offset(), *x.shape, *x.stride())
    except RuntimeError:  # a wrapper with no memory of its own
        return None
    # The sizes of the traced example, since comparing symbols would tie the graph to them.
    known = [n if isinstance(n, int) else n.node.hint for n in numbers]
    if None in known:
        return None
    offset, shape, strides = known[0], tuple(known[1 : 1 + x.dim()]), known[1 + x.dim() :]
    elements = Elements(shape, tuple(step * size for step in strides), size)
    if type(x) in (Tensor, torch.nn.Parameter) and not x.is_meta:
        with suppress(RuntimeError):
            return x.device, x.data_ptr(), elements
    return storage, offset * size, elements


@lru_cache(maxsize=256)
def _share(one: Elements, other: Elements, distance: int) -> bool:
    """NumPy works it out from the addresses, and reads nothing there."""
    base = np.zeros(1, np.uint8)
    first, second = [
        np.lib.stride_tricks.as_strided(base, (2, *x.shape, x.itemsize), (start, *x.strides, 1))[1]
        for x, start in ((one, 0), (other, distance))
    ]
    try:
        return bool(np.shares_memory(first, second, max_work=MAX_WORK))
    except np.exceptions.TooHardError:
        return True
