"""Checks a caller's indices: on the CPU at every call, and on a GPU, where that takes a synchronisation,
once for each tensor and again when torch or a kernel has seen a change.

So a kernel must be safe with any indices, and set `changes.flag` if they are faulty.
"""

from typing import Any
from weakref import WeakKeyDictionary

import torch

from warptune.kernels import changes
from warptune.kernels.core.errors import InputError

# Each storage's views that have passed, and the version and bound that they passed with.
_checked: WeakKeyDictionary[Any, dict[Any, Any]] = WeakKeyDictionary()


def check_offsets(offsets: torch.Tensor, name: str, end: int, end_name: str) -> None:
    """They must run from 0 to `end`, and never fall."""
    passed, view, stamp = record(offsets, name, end)
    if passed.get(view) == stamp or is_capturing(offsets):
        return
    values = offsets.numpy(force=True)
    if values[0] != 0 or values[-1] != end:
        raise InputError(
            f"{name} must run from 0 to {end_name} = {end}, not from {values[0]} to {values[-1]}."
        )
    if (falls := values[1:] < values[:-1]).any():
        raise InputError(f"{name} decreases after position {falls.argmax()}.")
    passed[view] = stamp


def record(indices: torch.Tensor, role: str, bound: int) -> tuple[dict[Any, Any], Any, Any]:
    """What has passed, these indices' key in it, and what they would have passed with.

    It goes by storage, since a slice or `crow_indices()` is a new object on every call.
    """
    if not indices.is_cuda:
        return {}, None, ()
    if (passed := _checked.get(storage := indices.untyped_storage())) is None:
        passed = _checked[storage] = {}
    view = (role, indices.data_ptr(), indices.numel(), indices.stride())
    return passed, view, (0 if indices.is_inference() else indices._version, bound, changes.count())


def is_capturing(indices: torch.Tensor) -> bool:
    return indices.is_cuda and torch.cuda.is_current_stream_capturing()
