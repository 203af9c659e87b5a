"""Fills the memory that a function allocates. It would otherwise hold the answer of the config before."""

import ctypes
import functools
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np
import torch
from torch.overrides import TorchFunctionMode

from warptune.tuner.measure.verification import GUARD, bytes_of

# The first makes every float a NaN. An element that holds each in turn was never written.
FILLS = (0xFF, GUARD)
# glibc and NumPy each keep up to so many small free blocks of a size, and give them out as they are.
CACHED_BLOCKS, CACHED_BYTES = 7, 1032
M_PERTURB = -6

_ALLOCATORS = (
    *(torch.empty, torch.empty_like, torch.empty_strided, torch.empty_permuted),
    *(torch.Tensor.new_empty, torch.Tensor.new_empty_strided),
)


@contextmanager
def filling(byte: int, results: Sequence[tuple[torch.device, int]]) -> Iterator[None]:
    """`results` has the device and the bytes of each that is expected."""
    on_host = [size for device, size in results if device.type == "cpu"]
    _fill_cupy_pool([size for device, size in results if device.type == "cuda" and size], byte)
    if on_host:
        _fill_host_caches(on_host, byte)
        _libc().mallopt(M_PERTURB, 0x100 | (byte ^ 0xFF))  # malloc fills with the inverse; zero means off
    try:
        with _Filling(byte):
            yield
    finally:
        if on_host:
            _libc().mallopt(M_PERTURB, 0)


def holds(x: torch.Tensor, byte: int) -> torch.Tensor:
    """Which elements are nothing but this byte."""
    flat = x.new_empty(x.numel()).copy_(x.reshape(-1))
    return (flat.view(torch.uint8).view(-1, x.itemsize) == byte).all(1)


class _Filling(TorchFunctionMode):
    def __init__(self, byte: int) -> None:
        super().__init__()
        self._byte = byte

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        made = func(*args, **kwargs or {})
        if func in _ALLOCATORS and made.layout == torch.strided and (kwargs or {}).get("out") is None:
            bytes_of(made).fill_(self._byte)
        return made


@functools.cache
def _libc() -> ctypes.CDLL:
    libc = ctypes.CDLL(None)
    libc.malloc.restype, libc.free.argtypes = ctypes.c_void_p, [ctypes.c_void_p]
    return libc


def _fill_host_caches(sizes: Sequence[int], byte: int) -> None:
    small = [size for size in sizes if size <= CACHED_BYTES] * CACHED_BLOCKS
    [np.full(size, byte, np.uint8) for size in small].clear()
    # Numba asks for a little more than an array's bytes, so every size above those is filled too.
    for size in range(CACHED_BYTES, min(small, default=CACHED_BYTES + 1) - 1, -16):
        for block in [ctypes.memset(_libc().malloc(size), byte, size) for _ in range(CACHED_BLOCKS)]:
            _libc().free(block)


def _fill_cupy_pool(sizes: Sequence[int], byte: int) -> None:
    """CuPy has no hook, but gives out the free blocks that fit best."""
    if (cupy := sys.modules.get("cupy")) is None:
        return
    pool, held = cupy.get_default_memory_pool(), []
    with suppress(MemoryError):
        for size in [*sizes] * CACHED_BLOCKS:
            if pool.free_bytes() >= size:
                held.append(cupy.full(size, byte, dtype=cupy.uint8))
