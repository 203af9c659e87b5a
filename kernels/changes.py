"""How a kernel tells the host, with no synchronisation, that data is not as it was when the host last read
it.

torch's version counter misses `.data`, NumPy, fused optimisers and inference mode, so no result may rest on
it.
"""

import functools

import numpy as np
import torch

# Each flag's memory, and how often one has been found set.
_flags: list[np.ndarray] = []
_count = 0


@functools.cache
def flag(device_type: str) -> torch.Tensor:
    """The int32 that a kernel sets to 1. It lies in host memory that a GPU can write, and is never freed."""
    word = torch.tensor([0], dtype=torch.int32, device="cpu")
    if device_type == "meta":
        return word.to("meta")
    word = word.pin_memory() if device_type == "cuda" else word
    _flags.append(word.numpy())
    return word


def count() -> int:
    """It rises after a kernel has set the flag. What was read under a lower count is to be read again."""
    global _count
    for word in _flags:
        if word[0]:
            word[0], _count = 0, _count + 1
    return _count
