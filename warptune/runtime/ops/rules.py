"""What the operators' rules for shapes, batches and gradients share."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from warptune.kernels.axis.operators import result_dtype
from warptune.kernels.core.dtypes import dtype_name
from warptune.kernels.tensors import resolve_dim


def axis_after_batch(x: Tensor, dim: int) -> int:
    return resolve_dim(dim, x.shape[1:]) + 1


def along_axis(op: Callable[..., Tensor], /, *stacks: Tensor, dim: int, **options: Any) -> Tensor:
    """A batch of calls along an axis is one call along the next."""
    axis = axis_after_batch(stacks[0], dim)
    if stacks[0].dim() == 1:  # of the first two alone, since a third is an initial state
        return op(*[x[:, None] for x in stacks[:2]], *stacks[2:], dim=axis, **options)[:, 0]
    return op(*stacks, dim=axis, **options)


def widened(x: Tensor, other: Tensor | None = None) -> Tensor:
    """As the kernels compute it, beside any `other`: halves as float32."""
    dtype = x.dtype if other is None else torch.promote_types(x.dtype, other.dtype)
    return x.to(torch.promote_types(dtype, torch.float32))


def result_type(op: str, x: Tensor, out_dtype: str | None = None) -> torch.dtype:
    return getattr(torch, out_dtype or result_dtype(op, dtype_name(x.dtype)))
