"""What the operators' rules for shapes, batches and gradients share."""

from typing import Any

import torch
from torch import Tensor

from warptune.kernels.axis.operators import result_dtype
from warptune.kernels.core.dtypes import dtype_name
from warptune.kernels.tensors import resolve_dim
from warptune.runtime.ops.op import Op


def axis_after_batch(x: Tensor, dim: int) -> int:
    return resolve_dim(dim, x.shape[1:]) + 1


def along_axis(op: Op, /, *stacks: Tensor, dim: int, **options: Any) -> Tensor:
    """A batch of calls along an axis is one call along the next."""
    axis = axis_after_batch(stacks[0], dim)
    if stacks[0].dim() == 1:
        return op(*[x[:, None] for x in stacks], dim=axis, **options)[:, 0]
    return op(*stacks, dim=axis, **options)


def widened(x: Tensor) -> Tensor:
    """Halves as float32, as the kernels compute them."""
    return x.to(torch.promote_types(x.dtype, torch.float32))


def result_type(op: str, x: Tensor) -> torch.dtype:
    return getattr(torch, result_dtype(op, dtype_name(x.dtype)))
