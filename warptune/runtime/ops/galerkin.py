"""`galerkin_matvec`.

Both gradients are the same multiply, with the product tensor's axes in another order.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from warptune.kernels.product_tensor.tensor import from_parts
from warptune.runtime import dispatch
from warptune.runtime.ops.derivatives import Gradients
from warptune.runtime.ops.op import Op


def _run(tensors: tuple[Tensor, ...], out: Tensor | None, options: dict[str, Any]) -> Tensor:
    *operands, indices, coefficients = tensors
    tensor = from_parts(indices, coefficients, options["size"], options["name"], options["axes"])
    return dispatch.launch(
        "galerkin_matvec", (tensor, *operands), out, {"deterministic": options["deterministic"]}
    )


def _gradients(
    needed: Sequence[bool], g: Tensor, _: Tensor, row_ptr: Tensor, cols: Tensor, values: Tensor, x: Tensor,
    *entries: Tensor, axes: str, **options: Any,
) -> Gradients:  # fmt: skip
    i, j, k = list(axes)
    count = partial(torch.arange, dtype=cols.dtype, device=cols.device)
    rows = (torch.searchsorted(row_ptr.contiguous(), count(cols.shape[0]), right=True) - 1).to(cols.dtype)
    by_values = by_x = None
    if needed[2]:  # with a row for each entry
        graph = count(cols.shape[0] + 1), cols
        by_values = GALERKIN_MATVEC(*graph, g[rows], x, *entries, axes=j + i + k, **options)
    if needed[3]:  # with the transposed graph, so that nothing is added atomically
        in_order, order = cols.sort(stable=True)
        graph = torch.searchsorted(in_order, count(x.shape[0] + 1)), rows[order]
        by_x = GALERKIN_MATVEC(*graph, values[order], g, *entries, axes=k + j + i, **options)
    return None, None, by_values, by_x, None, None


GALERKIN_MATVEC = Op(
    "galerkin_matvec",
    "(Tensor row_ptr, Tensor cols, Tensor values, Tensor x, Tensor indices, Tensor coefficients, *, "
    "int size, str name, str axes, bool? deterministic) -> Tensor",
    run=_run,
    empty=lambda row_ptr, cols, values, x, *_, size, **__: x.new_empty(row_ptr.shape[0] - 1, size),
    gradients=_gradients,
    keeps=lambda **_: range(1, 7),
    captures=False,
)
