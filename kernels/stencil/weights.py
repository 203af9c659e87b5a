"""A stencil's weights, taken apart into a pattern, which is compiled in, and values, which are not."""

import functools
import math
from typing import Any

import numpy as np
import torch
from torch.utils.weak import WeakTensorKeyDictionary

from warptune.kernels.cuda.kernel import Floats
from warptune.kernels.errors import InputError, quoted
from warptune.kernels.tensors import Shape

MAX_POSITIONS = 2**15
# They travel as a kernel argument, and all of those must fit in 32 KiB.
MAX_TAPS = 4000

_fetched = WeakTensorKeyDictionary()


class Weights(Floats):
    """On the host. `values` are the non-zero ones in float64, and `mask` has a bit for each position.

    Weights of one pattern are equal, so that they share a launch.
    """

    def __init__(self, footprint: Shape, mask: int, values: np.ndarray) -> None:
        super().__init__(values)
        self.footprint, self.mask = footprint, mask

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Weights) and (self.footprint, self.mask) == (other.footprint, other.mask)

    def __hash__(self) -> int:
        return hash(self.mask)

    @staticmethod
    def of(weights: Any) -> "Weights":
        if isinstance(weights, torch.Tensor):
            if weights.requires_grad and torch.is_grad_enabled():
                raise InputError(
                    "A stencil has no backward pass; detach its weights, or use torch.no_grad()."
                )
            weights = _on_host(weights)
        try:
            array = np.asarray(weights)
            check_footprint(array.shape)
            return _take_apart(array.shape, array.astype(np.float64, casting="same_kind").tobytes())
        except InputError:
            raise
        except (TypeError, ValueError):
            raise InputError(f"weights must be an array of real numbers, not {quoted(weights)}.") from None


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
    values = np.frombuffer(raw)
    return Weights(footprint, mask_of(present := values != 0), values[present])


def _on_host(weights: torch.Tensor) -> np.ndarray:
    """From a GPU this synchronises once, and again when torch has seen the tensor change."""
    if not weights.is_cuda or weights.is_inference():
        return _as_array(weights)
    if _fetched.get(weights, (None,))[0] != weights._version:
        _fetched[weights] = weights._version, _as_array(weights)
    return _fetched[weights][1]


def _as_array(weights: torch.Tensor) -> np.ndarray:
    if weights.is_cuda and torch.cuda.is_current_stream_capturing():
        raise InputError(
            "Weights cannot be read from the GPU during a graph capture; pass them from the host."
        )
    return (weights.float() if weights.dtype == torch.bfloat16 else weights).numpy(force=True)
