"""`window_sum`, `stencil` and `stencil_dots`."""

import itertools
from collections.abc import Sequence
from functools import lru_cache, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from warptune.kernels.core.dtypes import FLOATS, dtype_name
from warptune.kernels.core.errors import InputError
from warptune.kernels.formula.problem import shape_after
from warptune.kernels.reduction.problem import MAX_PAIRS
from warptune.kernels.stencil.boundaries import canonical, extended, per_axis
from warptune.kernels.stencil.general import can_be_written_out
from warptune.kernels.stencil.problem import BOUNDARIES
from warptune.kernels.stencil.weights import Weights
from warptune.kernels.tensors import require_dtype
from warptune.runtime import dispatch
from warptune.runtime.ops.derivatives import Gradients
from warptune.runtime.ops.op import Op, fill
from warptune.runtime.ops.reductions import DOTS
from warptune.runtime.ops.rules import along_axis, widened


@lru_cache(maxsize=256)
def _basic(boundary: str, rank: int, field_rank: int, steps: int) -> str | None:
    """The boundary, if the call is for the kernel `stencil` or `stencil_dots`, and not `general_stencil`."""
    name = canonical(boundary, rank)
    return name if steps == 1 and name in BOUNDARIES and not 0 < rank < field_rank else None


def _run(name: str, inputs: tuple[Any, ...], out: Tensor | None, options: dict[str, Any]) -> Tensor:
    (x, given), steps, deterministic = inputs, options.get("steps", 1), options["deterministic"]
    weights = Weights.of(given, x, out)
    if boundary := _basic(options["boundary"], len(weights.footprint), x.dim(), steps):
        return dispatch.launch(
            name, (x, weights), out, {"boundary": boundary, "deterministic": deterministic}
        )
    if not weights.live and can_be_written_out(weights.footprint, weights.mask):
        return dispatch.launch("general_stencil", (x, weights), out, options | {"dots": name != "stencil"})
    given = given if isinstance(given, Tensor) else torch.from_numpy(np.array(given, float))
    result = (_composed if name == "stencil" else _composed_dots)(x, given, **options)
    return result if out is None else fill(out, result)


def _composed(x: Tensor, weights: Tensor, *, boundary: str, steps: int = 1, **options: Any) -> Any:
    """A general stencil as basic ones, over the interior of an extended copy. None for a basic one."""
    rank, radii = weights.dim(), _radii(weights)
    if _basic(boundary, rank, x.dim(), steps):
        return None
    require_dtype(dtype_name(x.dtype), FLOATS, "A stencil")
    if x.dim() < rank:
        raise InputError(f"Weights of shape {tuple(weights.shape)} need a field of as many axes, or more.")
    if not x.numel():
        return x.reshape(_empty_field(x, weights, boundary=boundary, steps=steps).shape) + 0 * weights.sum()
    outside = _basic(boundary, rank, rank, 1)
    for _ in range(steps):
        wide = x if outside else extended(x, radii, radii, per_axis(boundary, rank))
        stack = wide.reshape(-1, *wide.shape[-rank:])
        one = partial(STENCIL, boundary=outside or "valid", **options)
        if x.dim() == rank:
            x = one(wide, weights)
            continue
        stack = one(stack, weights[None]) if rank < 3 else torch.stack([one(part, weights) for part in stack])
        x = stack.reshape(*x.shape[:-rank], *stack.shape[1:])
    return x


def _composed_dots(r: Tensor, weights: Tensor, *, boundary: str, deterministic: bool | None) -> Any:
    if _basic(boundary, weights.dim(), r.dim(), 1):
        return None
    require_dtype(dtype_name(r.dtype), FLOATS, "A stencil")
    applied = _composed(wide := widened(r), weights, boundary=boundary, deterministic=deterministic)
    inner = _window(wide, [(n - m) // 2 for n, m in zip(r.shape, applied.shape, strict=True)], applied.shape)
    return DOTS(inner, inner, inner, applied, applied, applied, deterministic=deterministic).to(r.dtype)


def _radii(weights: Tensor) -> list[int]:
    return [n // 2 for n in weights.shape]


def _padded(x: Tensor, radii: Sequence[int]) -> Tensor:
    return torch.nn.functional.pad(x, [radius for radius in reversed(radii) for _ in range(2)])


def _window(x: Tensor, corner: Sequence[int], shape: Sequence[int]) -> Tensor:
    return x[tuple(slice(at, at + n) for at, n in zip(corner, shape, strict=True))]


def _empty_field(x: Tensor, weights: Tensor, *, boundary: str, steps: int = 1, **_: Any) -> Tensor:
    if "valid" not in (names := per_axis(boundary, weights.dim())) or x.dim() < weights.dim():
        return torch.empty_like(x)
    return x.new_empty(shape_after(x.shape, [_radii(weights)] * 2, names, steps))


def _stencil_gradients(
    needed: Sequence[bool],
    g: Tensor,
    _: Tensor,
    x: Tensor,
    weights: Tensor,
    *,
    boundary: str,
    deterministic: bool | None,
    steps: int = 1,
) -> Gradients:
    """Of a basic stencil, so of one step."""
    by_field = by_weights = None
    boundary = canonical(boundary, weights.dim())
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
    halo = (
        _radii(weights) if canonical(options["boundary"], r.dim()) == "valid" and r.numel() else [0] * r.dim()
    )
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
STENCIL = Op(
    "stencil",
    "(Tensor x, Tensor weights, *, str boundary, bool? deterministic, int steps=1) -> Tensor",
    run=partial(_run, "stencil"),
    empty=_empty_field,
    gradients=_stencil_gradients,
    composed=_composed,
    keeps=lambda **_: (1, 2),
    captures=False,
)
STENCIL_DOTS = Op(
    "stencil_dots",
    "(Tensor x, Tensor weights, *, str boundary, bool? deterministic) -> Tensor",
    run=partial(_run, "stencil_dots"),
    empty=lambda r, *_, **__: r.new_empty(3),
    gradients=_stencil_dots_gradients,
    composed=_composed_dots,
    keeps=lambda **_: (1, 2),
    captures=False,
)
