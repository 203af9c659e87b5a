"""The compute functions. Each launches the best known config and, on a GPU, does not synchronise.

`out` may be any view of the right shape and dtype. `deterministic` defaults to torch's global
setting, and makes the result's bits the same across runs and retunes.
"""

from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from warptune.kernels.core.errors import InputError
from warptune.kernels.product_tensor.tensor import ProductTensor, parts
from warptune.kernels.reduction.problem import MAX_PAIRS
from warptune.kernels.stencil.weights import Weights
from warptune.runtime import dispatch, ops
from warptune.runtime.ops.modes import is_exporting, is_plain
from warptune.runtime.ops.op import Op
from warptune.runtime.ops.reductions import PAIRS_WANTED


def scan(
    x: Tensor,
    dim: int = -1,
    *,
    op: str = "sum",
    reverse: bool = False,
    exclusive: bool = False,
    deterministic: bool | None = None,
    out: Tensor | None = None,
) -> Tensor:
    """The running sum, prod, min, max or logsumexp along `dim`."""
    return ops.SCAN(
        x, out=out, dim=dim, op=op, reverse=reverse, exclusive=exclusive, deterministic=deterministic
    )


def linear_recurrence(
    a: Tensor,
    b: Tensor,
    dim: int = -1,
    *,
    reverse: bool = False,
    deterministic: bool | None = None,
    out: Tensor | None = None,
) -> Tensor:
    """h[t] = a[t] * h[t-1] + b[t] along `dim`, from zero."""
    return ops.LINEAR_RECURRENCE(a, b, out=out, dim=dim, reverse=reverse, deterministic=deterministic)


def reduce(
    x: Tensor,
    dim: int | None = None,
    *,
    op: str = "sum",
    deterministic: bool | None = None,
    out: Tensor | None = None,
) -> Tensor:
    """The sum, prod, min, max, argmin, argmax, and, or or xor of all of `x`, or along `dim`."""
    return ops.REDUCE(x, out=out, dim=dim, op=op, deterministic=deterministic)


def dot(x: Tensor, y: Tensor, *, deterministic: bool | None = None, out: Tensor | None = None) -> Tensor:
    """The sum of x * y, for two tensors of one shape. dot(x, x) reads x once."""
    return ops.DOT(x, y, out=out, deterministic=deterministic)


def dots(
    pairs: Iterable[tuple[Tensor, Tensor]], *, deterministic: bool | None = None, out: Tensor | None = None
) -> Tensor:
    """The inner product of each pair, in one pass that reads each distinct tensor once."""
    try:
        operands = [operand for x, y in pairs for operand in (x, y)]
    except (TypeError, ValueError):
        operands = []
    if not 1 <= len(operands) <= 2 * MAX_PAIRS:
        raise InputError(PAIRS_WANTED)
    return ops.DOTS(*operands, out=out, deterministic=deterministic)


def window_sum(
    x: Tensor, radius: int, dim: int = -1, *, deterministic: bool | None = None, out: Tensor | None = None
) -> Tensor:
    """The sum of each element and `radius` neighbours on both sides along `dim`, with zeros outside."""
    return ops.WINDOW_SUM(x, out=out, radius=radius, dim=dim, deterministic=deterministic)


def stencil(
    x: Tensor,
    weights: Any,
    *,
    boundary: str = "zero",
    deterministic: bool | None = None,
    out: Tensor | None = None,
) -> Tensor:
    """The correlation of `x` with centred, odd-sized weights of as many axes.

    Outside `x` lies "zero", or `x` again if "periodic". With "valid" the result is just the interior.
    """
    return _stencil(ops.STENCIL, x, weights, out, {"boundary": boundary, "deterministic": deterministic})


def stencil_dots(
    r: Tensor,
    weights: Any,
    *,
    boundary: str = "zero",
    deterministic: bool | None = None,
    out: Tensor | None = None,
) -> Tensor:
    """r.r, r.Lr and Lr.Lr, where L is the stencil, without storing Lr."""
    return _stencil(ops.STENCIL_DOTS, r, weights, out, {"boundary": boundary, "deterministic": deterministic})


def _stencil(op: Op, x: Tensor, weights: Any, out: Tensor | None, options: dict[str, Any]) -> Tensor:
    if is_plain((x, weights), out):
        return op.run((x, weights), out, options)
    return op(x, _as_tensor(weights), out=out, **options)


def _as_tensor(weights: Any) -> Tensor:
    if isinstance(weights, Tensor):
        return weights
    if _holds_tensor(weights):
        rows = [
            _as_tensor(row)
            if isinstance(row, (Tensor, list, tuple))
            else torch.tensor(row, dtype=torch.float64)
            for row in weights
        ]
        return torch.stack([row.double().cpu() for row in rows])
    if not torch.compiler.is_dynamo_compiling():
        Weights.of(weights, None)  # for its errors
    elif isinstance(weights, np.ndarray):
        _refuse_strict_export("NumPy weights")
    return torch.as_tensor(np.array(weights), device="cpu")


def _holds_tensor(item: Any) -> bool:
    return isinstance(item, Tensor) or (
        isinstance(item, (list, tuple)) and any(_holds_tensor(x) for x in item)
    )


def _refuse_strict_export(what: str) -> None:
    """It stores a NumPy array as zeros."""
    if torch.compiler.is_dynamo_compiling() and is_exporting():
        raise InputError(f"torch.export with strict=True loses {what}; export with strict=False.")


def galerkin_matvec(
    tensor: ProductTensor,
    row_ptr: Tensor,
    cols: Tensor,
    values: Tensor,
    x: Tensor,
    *,
    deterministic: bool | None = None,
    out: Tensor | None = None,
) -> Tensor:
    """y[r, i] = sum of tensor[i, j, k] * values[e, j] * x[cols[e], k] over the entries e of CRS row r."""
    operands = row_ptr, cols, values, x
    if is_plain(operands, out) or not isinstance(tensor, ProductTensor):
        return dispatch.launch("galerkin_matvec", (tensor, *operands), out, {"deterministic": deterministic})
    _refuse_strict_export("a ProductTensor")
    *entries, name = parts(tensor)
    return ops.GALERKIN_MATVEC(
        *operands, *entries, out=out, size=tensor.size, name=name, axes="ijk", deterministic=deterministic
    )
