"""Tensors as the dense [outer, n, inner] arrays that the CPU loops take."""

import ctypes
import math
import mmap
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import torch

from warptune.kernels.tensors import axis_order

HUGE_PAGE = 2**21


def memory_order(x: torch.Tensor) -> list[int]:
    """In this order of axes a transposed tensor is dense, and needs no copy."""
    return axis_order(x.stride())


def folded(shape: Sequence[int], order: list[int], dim: int | None) -> tuple[int, int, int]:
    if dim is None:
        return 1, math.prod(shape), 1
    sizes, at = [shape[axis] for axis in order], order.index(dim)
    return math.prod(sizes[:at]), sizes[at], math.prod(sizes[at + 1 :])


def readable(x: torch.Tensor, order: list[int], shape: Sequence[int]) -> np.ndarray:
    """Halves and views with gaps are copied; anything else is read in place."""
    x = x.detach().permute(order)
    x = x.view(torch.uint8) if x.dtype == torch.bool else x
    return x.to(_loop_dtype(x.dtype)).contiguous().numpy().reshape(shape)


@contextmanager
def writable(
    out: torch.Tensor, order: list[int], shape: Sequence[int], dtype: torch.dtype | None = None
) -> Iterator[np.ndarray]:
    """`dtype` is for a loop that computes in the one that it writes."""
    out = out.detach().permute(order)
    dense = out.view(torch.uint8) if out.dtype == torch.bool else out
    dtype = dtype or _loop_dtype(dense.dtype)
    direct = dense.is_contiguous() and dense.dtype == dtype
    if not direct:
        dense = dense.new_empty(dense.shape, dtype=dtype)
    _ask_for_huge_pages(dense)
    yield dense.numpy().reshape(shape)
    if not direct:
        out.copy_(dense)


def _loop_dtype(dtype: torch.dtype) -> torch.dtype:
    return torch.float32 if dtype in (torch.float16, torch.bfloat16) else dtype


def _ask_for_huge_pages(x: torch.Tensor) -> None:
    """A new output's first writes otherwise spend four times the kernel's time in page faults."""
    if x.nbytes >= 4 * HUGE_PAGE:
        start = -x.data_ptr() % HUGE_PAGE
        length = ctypes.c_size_t((x.nbytes - start) // HUGE_PAGE * HUGE_PAGE)
        ctypes.CDLL(None).madvise(ctypes.c_void_p(x.data_ptr() + start), length, mmap.MADV_HUGEPAGE)
