"""Packed sequences: offsets along the axis, at each of which a scan starts again."""

from typing import Any

import torch
import triton
import triton.language as tl

from warptune.kernels import changes
from warptune.kernels.core.dtypes import dtype_name
from warptune.kernels.core.errors import InputError
from warptune.kernels.core.integers import cdiv
from warptune.kernels.offsets import check_offsets, is_capturing, record

BLOCK = 256


def require_offsets(offsets: torch.Tensor) -> None:
    if offsets.dim() != 1 or not len(offsets) or offsets.dtype not in (torch.int32, torch.int64):
        raise InputError(
            "segments must be a row of int32 or int64 offsets, from 0 to the axis's length, "
            f"not {dtype_name(offsets.dtype)} {tuple(offsets.shape)}."
        )


def check_segments(offsets: torch.Tensor, length: int) -> None:
    check_offsets(offsets, "segments", length, "the axis's length")


def moved_beside(x: torch.Tensor, offsets: torch.Tensor, length: int) -> torch.Tensor:
    """Host offsets are checked where they are, so their copy on the GPU needs no synchronisation."""
    require_offsets(offsets)
    if is_capturing(x):
        raise InputError(
            "segments cannot be copied from the host during a graph capture; put them on the GPU."
        )
    check_segments(offsets, length)
    moved = offsets.clone().pin_memory().to(x.device, non_blocking=True)
    passed, view, stamp = record(moved, "segments", length)
    passed[view] = stamp
    return moved


def sample_offsets(length: int, device: Any) -> torch.Tensor:
    """Segments of every scale, so that some are empty and some span many tiles."""
    count = 2 * length.bit_length()
    cuts = (length ** torch.rand(count, dtype=torch.float64)).long()
    cuts = torch.cat(
        [torch.tensor([0, 0, length, length]), cuts // 2, length - cuts[::2] // 8, cuts[:1] // 2]
    )
    return cuts.sort().values.to(device, torch.int32)


def segment_numbers(offsets: torch.Tensor, length: int) -> torch.Tensor:
    return torch.searchsorted(offsets.long(), torch.arange(length, device=offsets.device), right=True)


@triton.jit(do_not_specialize=["count", "length"], do_not_specialize_on_alignment=["offsets"])
def _mark(
    offsets: tl.tensor,
    stride: tl.tensor,
    count: tl.tensor,
    length: tl.tensor,
    marks: tl.tensor,
    faulty: tl.tensor,
    LAST: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    segment = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    real = segment < count
    first = tl.load(offsets + segment * stride, real, 0).to(tl.int64)
    end = tl.load(offsets + (segment + 1) * stride, real, 0).to(tl.int64)
    legal = (first >= 0) & (first <= end) & (end <= length)
    legal &= ((segment > 0) | (first == 0)) & ((segment < count - 1) | (end == length))
    tl.store(faulty + segment * 0, 1, real & ~legal)
    tl.store(marks + (end - 1 if LAST else first), 1, real & legal & (first < end))


def marks_of(offsets: torch.Tensor, length: int, *, last: bool) -> torch.Tensor:
    """A byte for each position: 1 at each segment's first element, or at its `last`."""
    marks, count = torch.zeros(length, dtype=torch.int8, device=offsets.device), len(offsets) - 1
    faulty = changes.flag(offsets.device.type)
    _mark[(cdiv(count, BLOCK),)](offsets, offsets.stride(0), count, length, marks, faulty, last, BLOCK)
    return marks
