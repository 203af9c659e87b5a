"""The compute functions. Each launches the best known config and, on a GPU, does not synchronise.

`out` may be any view of the right shape and dtype. `deterministic` defaults to torch's global
setting, and makes the result's bits the same across runs and retunes.
"""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from warptune.kernels.core.errors import InputError
from warptune.kernels.formula.problem import checked_steps
from warptune.kernels.product_tensor.tensor import ProductTensor, parts
from warptune.kernels.reduction.problem import MAX_PAIRS
from warptune.kernels.stencil.boundaries import as_text
from warptune.kernels.stencil.weights import Weights
from warptune.runtime import arrays, dispatch, operands, ops
from warptune.runtime.modes import is_exporting, is_plain
from warptune.runtime.ops.op import Op, fill
from warptune.runtime.ops.reductions import PAIRS_WANTED, axes_of

# A torch tensor, or a NumPy, CuPy or JAX array. The result is of the same library.
Array = Any


def scan(
    x: Array,
    dim: int = -1,
    *,
    op: str = "sum",
    reverse: bool = False,
    exclusive: bool = False,
    dtype: Any = None,
    segments: Any = None,
    deterministic: bool | None = None,
    out: Array | None = None,
) -> Array:
    """The running sum, prod, min, max or logsumexp along `dim`.

    It starts again at each of `segments`, which are offsets from 0 to the length of `dim`.
    """
    if not isinstance(x, Tensor):
        return arrays.call("scan", scan, dict(locals()), x)
    if dtype is not None:
        x, dtype = operands.with_result(op, x, dtype)
    tensors = (x,) if segments is None else (x, operands.offsets_of(segments))
    options = {
        "dim": dim, "op": op, "reverse": reverse, "exclusive": exclusive,
        "segmented": segments is not None, "out_dtype": dtype, "deterministic": deterministic,
    }  # fmt: skip
    return ops.SCAN.call(tensors, out, options)


def linear_recurrence(
    a: Array | complex,
    b: Array,
    dim: int = -1,
    *,
    reverse: bool = False,
    initial: Array | complex | None = None,
    dtype: Any = None,
    segments: Any = None,
    deterministic: bool | None = None,
    out: Array | None = None,
) -> Array:
    """h[t] = a[t] * h[t-1] + b[t] along `dim`, from `initial` or zero, and again so in each of `segments`.

    `a` broadcasts to `b`, and `initial` to `b` without `dim`. The result has the dtype of `b`.
    """
    if not isinstance(b, Tensor):
        return arrays.call("linear_recurrence", linear_recurrence, dict(locals()), b)
    tensors: list[Any] = [a, b]
    alike = isinstance(a, Tensor) and a.dtype == b.dtype and a.shape == b.shape and not b.is_complex()
    if not alike or dtype is not None or not (initial is None or operands.is_state(initial, b, dim)):
        tensors, dtype = operands.recurrence(a, b, initial, dim, dtype)
    elif initial is not None:
        tensors.append(initial)
    if segments is not None:
        tensors.append(operands.offsets_of(segments))
    options = {
        "dim": dim, "reverse": reverse, "initial": initial is not None,
        "segmented": segments is not None, "out_dtype": dtype, "deterministic": deterministic,
    }  # fmt: skip
    return ops.LINEAR_RECURRENCE.call(tuple(tensors), out, options)


def reduce(
    x: Array,
    dim: int | Sequence[int] | None = None,
    *,
    op: str = "sum",
    keepdim: bool = False,
    dtype: Any = None,
    deterministic: bool | None = None,
    out: Array | None = None,
) -> Array:
    """The sum, mean, prod, min, max, argmin, argmax, and, or or xor of all of `x`, or over the axes `dim`."""
    if not isinstance(x, Tensor):
        return arrays.call("reduce", reduce, dict(locals()), x)
    if dtype is not None:
        x, dtype = operands.with_result(op, x, dtype)
    options = {"dim": dim, "op": op, "out_dtype": dtype, "deterministic": deterministic}
    if not keepdim:
        return ops.REDUCE.call((x,), out, options)
    result = ops.REDUCE.call((x,), None, options)
    for axis in axes_of(dim, x.shape):
        result = result.unsqueeze(axis)
    return result if out is None else fill(out, result)


def dot(x: Array, y: Array, *, deterministic: bool | None = None, out: Array | None = None) -> Array:
    """The sum of x * y, for two tensors of one shape. dot(x, x) reads x once."""
    if not isinstance(x, Tensor):
        return arrays.call("dot", dot, dict(locals()), x)
    return ops.DOT.call((x, y), out, {"deterministic": deterministic})


def dots(
    pairs: Iterable[tuple[Array, Array]], *, deterministic: bool | None = None, out: Array | None = None
) -> Array:
    """The inner product of each pair, in one pass that reads each distinct tensor once."""
    tensors: list[Any] = []
    try:
        for x, y in pairs:
            tensors += x, y
    except (TypeError, ValueError):
        tensors = []
    if not 1 <= len(tensors) <= 2 * MAX_PAIRS:
        raise InputError(PAIRS_WANTED)
    if not isinstance(tensors[0], Tensor) and arrays.is_array(tensors[0]):
        listed = list(zip(tensors[::2], tensors[1::2], strict=True))
        return arrays.call(
            "dots", dots, {"pairs": listed, "deterministic": deterministic, "out": out}, tensors[0]
        )
    return ops.DOTS.call(tuple(tensors), out, {"deterministic": deterministic})


def window_sum(
    x: Array, radius: int, dim: int = -1, *, deterministic: bool | None = None, out: Array | None = None
) -> Array:
    """The sum of each element and `radius` neighbours on both sides along `dim`, with zeros outside."""
    if not isinstance(x, Tensor):
        return arrays.call("window_sum", window_sum, dict(locals()), x)
    return ops.WINDOW_SUM.call((x,), out, {"radius": radius, "dim": dim, "deterministic": deterministic})


def stencil(
    x: Array,
    weights: Any,
    *,
    boundary: str | Sequence[str] = "zero",
    steps: int = 1,
    deterministic: bool | None = None,
    out: Array | None = None,
) -> Array:
    """The correlation of the last axes of `x` with centred, odd-sized weights, applied `steps` times.

    Outside `x` lies "zero", or `x` again: "periodic"; "reflect", "mirror" or "nearest" as in SciPy.
    With "valid" the result is just the interior. Each axis of the weights may have its own `boundary`.
    """
    if not isinstance(x, Tensor):
        return arrays.call("stencil", stencil, dict(locals()), x)
    options = {"boundary": as_text(boundary), "steps": checked_steps(steps), "deterministic": deterministic}
    return _stencil(ops.STENCIL, x, weights, out, options)


def stencil_dots(
    r: Array,
    weights: Any,
    *,
    boundary: str | Sequence[str] = "zero",
    deterministic: bool | None = None,
    out: Array | None = None,
) -> Array:
    """r.r, r.Lr and Lr.Lr, where L is the stencil, without storing Lr."""
    if not isinstance(r, Tensor):
        return arrays.call("stencil_dots", stencil_dots, dict(locals()), r)
    options = {"boundary": as_text(boundary), "deterministic": deterministic}
    return _stencil(ops.STENCIL_DOTS, r, weights, out, options)


def _stencil(op: Op, x: Tensor, weights: Any, out: Tensor | None, options: dict[str, Any]) -> Tensor:
    if is_plain((x, weights), out):
        try:
            return op.run((x, weights), out, options)
        except InputError:  # NumPy cannot read a list of tensors that need gradients, or lie on a GPU
            if not (isinstance(weights, (list, tuple)) and _holds_tensor(weights)):
                raise
    return op.call((x, _as_tensor(weights)), out, options)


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
    row_ptr: Array,
    cols: Array,
    values: Array,
    x: Array,
    *,
    deterministic: bool | None = None,
    out: Array | None = None,
) -> Array:
    """y[r, i] = sum of tensor[i, j, k] * values[e, j] * x[cols[e], k] over the entries e of CRS row r."""
    if not isinstance(x, Tensor):
        return arrays.call("galerkin_matvec", galerkin_matvec, dict(locals()), x)
    tensors = row_ptr, cols, values, x
    if is_plain(tensors, out) or not isinstance(tensor, ProductTensor):
        return dispatch.launch("galerkin_matvec", (tensor, *tensors), out, {"deterministic": deterministic})
    _refuse_strict_export("a ProductTensor")
    *entries, name = parts(tensor)
    return ops.GALERKIN_MATVEC(
        *tensors, *entries, out=out, size=tensor.size, name=name, axes="ijk", deterministic=deterministic
    )
