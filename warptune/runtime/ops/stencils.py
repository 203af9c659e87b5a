"""`window_sum`, `stencil` and `stencil_dots`."""

import itertools
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from warptune.kernels.reduction.problem import MAX_PAIRS
from warptune.kernels.stencil.weights import Weights
from warptune.runtime import dispatch
from warptune.runtime.ops.derivatives import Gradients
from warptune.runtime.ops.op import Op
from warptune.runtime.ops.reductions import DOTS
from warptune.runtime.ops.rules import along_axis, widened


def _run(name: str, inputs: tuple[Any, ...], out: Tensor | None, options: dict[str, Any]) -> Tensor:
    x, weights = inputs
    return dispatch.launch(name, (x, Weights.of(weights, x, out)), out, options)


def _radii(weights: Tensor) -> list[int]:
    return [n // 2 for n in weights.shape]


def _padded(x: Tensor, radii: Sequence[int]) -> Tensor:
    return torch.nn.functional.pad(x, [radius for radius in reversed(radii) for _ in range(2)])


def _window(x: Tensor, corner: Sequence[int], shape: Sequence[int]) -> Tensor:
    return x[tuple(slice(at, at + n) for at, n in zip(corner, shape, strict=True))]


def _empty_field(x: Tensor, weights: Tensor, *, boundary: str, **_: Any) -> Tensor:
    if boundary != "valid":
        return torch.empty_like(x)
    return x.new_empty(
        [torch.sym_max(n - 2 * radius, 0) for n, radius in zip(x.shape, _radii(weights), strict=False)]
    )


def _stencil_gradients(
    needed: Sequence[bool],
    g: Tensor,
    _: Tensor,
    x: Tensor,
    weights: Tensor,
    *,
    boundary: str,
    deterministic: bool | None,
) -> Gradients:
    by_field = by_weights = None
    if not x.numel():
        return torch.zeros_like(x), torch.zeros_like(weights)
    if needed[0]:
        field, outside = (_padded(g, _radii(weights)), "zero") if boundary == "valid" else (g, boundary)
        mirrored = weights.flip(list(range(weights.dim())))
        by_field = STENCIL(field, mirrored, boundary=outside, deterministic=deterministic)
    if needed[1]:
        by_weights = _by_weights(widened(g), widened(x), weights, boundary, deterministic)
    return by_field, by_weights


def _by_weights(g: Tensor, x: Tensor, weights: Tensor, boundary: str, deterministic: bool | None) -> Tensor:
    """The inner product of `g` with the field shifted to each position, those of zero weights too."""
    if boundary == "zero":
        x = _padded(x, _radii(weights))
    for axis, radius in enumerate(_radii(weights) if boundary == "periodic" else ()):
        n = x.shape[axis]
        x = x.index_select(axis, torch.arange(-radius, n + radius, device=x.device) % n)
    operands = [
        part
        for corner in itertools.product(*map(range, weights.shape))
        for part in (g, _window(x, corner, g.shape))
    ]
    sums = [
        DOTS(*operands[at : at + 2 * MAX_PAIRS], deterministic=deterministic)
        for at in range(0, len(operands), 2 * MAX_PAIRS)
    ]
    return torch.cat(sums).reshape(weights.shape).to(weights)


def _stencil_dots_gradients(
    needed: Sequence[bool], g: Tensor, result: Tensor, r: Tensor, weights: Tensor, **options: Any
) -> Gradients:
    wide, g = widened(r), widened(g)
    halo = _radii(weights) if options["boundary"] == "valid" and r.numel() else [0] * r.dim()
    applied = STENCIL(wide, weights, **options)
    inner = _window(wide, halo, applied.shape)
    by_field, by_weights = _stencil_gradients(
        needed, g[1] * inner + 2 * g[2] * applied, result, wide, weights, **options
    )
    if by_field is not None:
        by_field = (by_field + _padded(2 * g[0] * inner + g[1] * applied, halo)).to(r.dtype)
    return by_field, by_weights


WINDOW_SUM: Op = Op(
    "window_sum",
    "(Tensor x, *, SymInt radius, int dim, bool? deterministic) -> Tensor",
    empty=lambda x, **_: torch.empty_like(x),
    gradients=lambda _, g, *__, **options: [WINDOW_SUM(g, **options)],
    batched=lambda x, **options: along_axis(WINDOW_SUM, x, **options),
)
_SCHEMA = "(Tensor x, Tensor weights, *, str boundary, bool? deterministic) -> Tensor"
STENCIL = Op(
    "stencil",
    _SCHEMA,
    run=partial(_run, "stencil"),
    empty=_empty_field,
    gradients=_stencil_gradients,
    keeps=lambda **_: (1, 2),
    captures=False,
)
STENCIL_DOTS = Op(
    "stencil_dots",
    _SCHEMA,
    run=partial(_run, "stencil_dots"),
    empty=lambda r, *_, **__: r.new_empty(3),
    gradients=_stencil_dots_gradients,
    keeps=lambda **_: (1, 2),
    captures=False,
)
