"""A stencil's weights, taken apart into a pattern, which is compiled in, and values, which are not."""

import copy
import functools
import math
import struct
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import torch

from warptune.kernels import changes
from warptune.kernels.core.dtypes import FLOATS, dtype_name
from warptune.kernels.core.errors import InputError, quoted
from warptune.kernels.cuda.kernel import Floats
from warptune.kernels.tensors import Shape

MAX_POSITIONS = 2**15
# They travel as a kernel argument, and all of those must fit in 32 KiB.
MAX_TAPS = 4000

# For each storage on a GPU, each view that was read, the count of `changes` then, and what it held.
_fetched: WeakKeyDictionary[Any, dict[Any, tuple[int, "Weights"]]] = WeakKeyDictionary()


class Weights(Floats):
    """On the host. `values` are the non-zero ones in float64, and `mask` has a bit for each position.

    Weights of one pattern are equal, so that they share a launch.
    """

    # The dtype and strides of weights that the kernel reads from device memory.
    live: tuple[str, Shape] | None = None

    def __init__(self, footprint: Shape, mask: int, values: np.ndarray) -> None:
        super().__init__(values)
        self.footprint, self.mask = footprint, mask

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Weights) and (self.footprint, self.mask, self.live) == (
            other.footprint,
            other.mask,
            other.live,
        )

    def __hash__(self) -> int:
        return hash(self.mask)

    def at(self, tensor: torch.Tensor) -> "Weights":
        """The same pattern, passed as the address of its values. It does not keep the tensor alive."""
        weights = copy.copy(self)
        weights.live, weights.packed = (
            (dtype_name(tensor.dtype), tensor.stride()),
            {8: struct.pack("Q", tensor.data_ptr())},
        )
        return weights

    @staticmethod
    def of(weights: Any, field: Any, out: Any = None) -> "Weights":
        if not isinstance(weights, torch.Tensor):
            return _from_host(weights)
        beside = weights.is_cuda and weights.device == getattr(field, "device", None)
        if (
            not beside
            or (isinstance(out, torch.Tensor) and out.untyped_storage() is weights.untyped_storage())
            or weights.is_neg()
            or dtype_name(weights.dtype) not in FLOATS
        ):
            return _fetch(weights)
        # Only the pattern is kept. `redo` mends a result for which it no longer holds, and has it read again.
        view = (weights.data_ptr(), weights.shape, weights.stride(), weights.dtype)
        known = _fetched.setdefault(weights.untyped_storage(), {})
        count = changes.count()
        if view not in known or (known[view][0] != count and not torch.cuda.is_current_stream_capturing()):
            known[view] = count, _fetch(weights).at(weights)
        return known[view][1]


def _fetch(weights: torch.Tensor) -> Weights:
    if weights.is_cuda and torch.cuda.is_current_stream_capturing():
        raise InputError(
            "These weights cannot be read from the GPU during a graph capture; pass them from the host, "
            "or as floats that have been used once before."
        )
    return _from_host((weights.float() if weights.dtype == torch.bfloat16 else weights).numpy(force=True))


def _from_host(weights: Any) -> Weights:
    try:
        array = np.asarray(weights)
        raw = array.astype(np.float64, casting="same_kind", copy=False).tobytes()
    except (TypeError, ValueError, RuntimeError):
        raise InputError(f"weights must be an array of real numbers, not {quoted(weights)}.") from None
    return _take_apart(array.shape, raw)


@functools.lru_cache(maxsize=256)
def check_footprint(footprint: Shape) -> None:
    if (
        not 1 <= len(footprint) <= 3
        or any(n % 2 == 0 for n in footprint)
        or math.prod(footprint) > MAX_POSITIONS
    ):
        raise InputError(
            f"Weights have 1 to 3 axes of odd sizes and at most {MAX_POSITIONS:,} elements, "
            f"unlike {footprint}."
        )


def mask_of(present: np.ndarray) -> int:
    return int.from_bytes(np.packbits(present, bitorder="little").tobytes(), "little")


@functools.lru_cache(maxsize=64)
def _take_apart(footprint: Shape, raw: bytes) -> Weights:
    check_footprint(footprint)
    values = np.frombuffer(raw)
    return Weights(footprint, mask_of(present := values != 0), values[present])
