"""The compute functions. Each launches the best known config and, on a GPU, does not synchronise.

`out` may be any view of the right shape and dtype. `deterministic` defaults to torch's global
setting, and makes the result's bits the same across runs and retunes.
"""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

from warptune.kernels.core.errors import InputError
from warptune.kernels.product_tensor.tensor import ProductTensor
from warptune.kernels.reduction.problem import MAX_PAIRS
from warptune.kernels.stencil.weights import Weights
from warptune.runtime.dispatch import launch, signature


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
    return launch(
        "scan", x, out=out, dim=dim, op=op, reverse=reverse, exclusive=exclusive, deterministic=deterministic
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
    return launch("linear_recurrence", a, b, out=out, dim=dim, reverse=reverse, deterministic=deterministic)


def reduce(
    x: Tensor,
    dim: int | None = None,
    *,
    op: str = "sum",
    deterministic: bool | None = None,
    out: Tensor | None = None,
) -> Tensor:
    """The sum, prod, min, max, argmin, argmax, and, or or xor of all of `x`, or along `dim`."""
    return launch("reduce", x, out=out, dim=dim, op=op, deterministic=deterministic)


def dot(x: Tensor, y: Tensor, *, deterministic: bool | None = None, out: Tensor | None = None) -> Tensor:
    """The sum of x * y, for two tensors of one shape. dot(x, x) reads x once."""
    if x is y and out is None:
        return launch("dots", x, pairs="aa", deterministic=deterministic).view(())
    return launch("dot", x, y, out=out, deterministic=deterministic)


def dots(
    pairs: Iterable[tuple[Tensor, Tensor]], *, deterministic: bool | None = None, out: Tensor | None = None
) -> Tensor:
    """The inner product of each pair, in one pass that reads each distinct tensor once."""
    distinct: list[Tensor] = []
    try:
        names = [_letter(x, distinct) + _letter(y, distinct) for x, y in pairs]
    except (TypeError, ValueError):
        names = []
    if not 1 <= len(names) <= MAX_PAIRS or len(distinct) > 26:
        raise InputError(f"dots takes a list of 1 to {MAX_PAIRS} pairs of tensors, such as [(r, r), (r, s)].")
    return launch("dots", *distinct, out=out, pairs=",".join(names), deterministic=deterministic)


def _letter(x: Tensor, distinct: list[Tensor]) -> str:
    if not isinstance(x, torch.Tensor):
        raise TypeError
    for position, seen in enumerate(distinct):
        if x is seen or (x.data_ptr() == seen.data_ptr() and signature(x) == signature(seen)):
            return chr(ord("a") + position)
    distinct.append(x)
    return chr(ord("a") + len(distinct) - 1)


def window_sum(
    x: Tensor, radius: int, dim: int = -1, *, deterministic: bool | None = None, out: Tensor | None = None
) -> Tensor:
    """The sum of each element and `radius` neighbours on both sides along `dim`, with zeros outside."""
    return launch("window_sum", x, out=out, radius=radius, dim=dim, deterministic=deterministic)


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
    return launch(
        "stencil", x, Weights.of(weights, x), out=out, boundary=boundary, deterministic=deterministic
    )


def stencil_dots(
    r: Tensor,
    weights: Any,
    *,
    boundary: str = "zero",
    deterministic: bool | None = None,
    out: Tensor | None = None,
) -> Tensor:
    """r.r, r.Lr and Lr.Lr, where L is the stencil, without storing Lr."""
    return launch(
        "stencil_dots", r, Weights.of(weights, r), out=out, boundary=boundary, deterministic=deterministic
    )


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
    return launch("galerkin_matvec", tensor, row_ptr, cols, values, x, out=out, deterministic=deterministic)
