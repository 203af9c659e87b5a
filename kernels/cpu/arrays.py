"""Tensors as the flat arrays that the CPU loops take."""

import ctypes
import functools
import mmap
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from numba.core.registry import cpu_target

from warptune.kernels.cpu.memory import LINE_BYTES
from warptune.kernels.tensors import Shape, span

HUGE_PAGE = 2**21
_HALVES = {getattr(torch, name): np.dtype([(name, np.uint16)]) for name in ("float16", "bfloat16")}


def flat(x: torch.Tensor) -> np.ndarray:
    """The memory from a tensor's first element to its last, gaps included, for `vectors` to read."""
    x = x.detach().as_strided((span(x.shape, x.stride()),), (1,))
    if x.dtype == torch.bool:
        return x.view(torch.uint8).numpy()
    if x.dtype not in _HALVES:
        return x.numpy()
    return (
        x.view(torch.int16).numpy().view(_HALVES[x.dtype])
        if x.dtype == _held_as(x.dtype)
        else x.float().numpy()
    )


@contextmanager
def flat_output(out: torch.Tensor, strides: Shape) -> Iterator[np.ndarray]:
    """With these gapless strides whatever its own, so that the order of operations does not follow `out`."""
    direct = out.dtype == _held_as(out.dtype) and all(
        n == 1 or own == wanted for n, own, wanted in zip(out.shape, out.stride(), strides, strict=True)
    )
    dense = out if direct else out.new_empty_strided(out.shape, strides, dtype=_held_as(out.dtype))
    _ask_for_huge_pages(dense)
    yield flat(dense)
    if not direct:
        out.detach().copy_(dense)


def scratch(count: int, dtype: Any) -> np.ndarray:
    """Zeros that start on a cache line and share none, so that no vector is split and no threads fight."""
    size = count * np.dtype(dtype).itemsize
    raw = np.zeros(size + 2 * LINE_BYTES, np.uint8)
    return raw[-raw.ctypes.data % LINE_BYTES :][:size].view(dtype)


def _held_as(dtype: torch.dtype) -> torch.dtype:
    """Without an instruction for float16, LLVM would call a function that Numba does not link."""
    return torch.float32 if dtype == torch.float16 and not _converts_float16() else dtype


@functools.cache
def _converts_float16() -> bool:
    triple, _, features = cpu_target.target_context.codegen().magic_tuple()
    return triple.startswith(("aarch64", "arm64")) or "+f16c" in features.split(",")


def _ask_for_huge_pages(x: torch.Tensor) -> None:
    """A new output's first writes otherwise spend four times the kernel's time in page faults."""
    if x.nbytes >= 4 * HUGE_PAGE:
        start = -x.data_ptr() % HUGE_PAGE
        length = ctypes.c_size_t((x.nbytes - start) // HUGE_PAGE * HUGE_PAGE)
        ctypes.CDLL(None).madvise(ctypes.c_void_p(x.data_ptr() + start), length, mmap.MADV_HUGEPAGE)
