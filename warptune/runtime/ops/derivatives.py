"""Gives autograd an operator's gradients, and the tangents that follow from them."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from warptune.kernels.core.errors import InputError
from warptune.runtime.modes import (
    forward_mode,
    is_transformed,
    without_tangent,
)

Gradients = Sequence[Tensor | None]


class Options:
    """No dict, which torch.func would take apart."""

    def __init__(self, values: dict[str, Any], through_torch: bool = False) -> None:
        self.values, self.through_torch = values, through_torch


class _Transformable(torch.autograd.Function):
    generate_vmap_rule = True

    @staticmethod
    def forward(op: Any, options: Options, *tensors: Tensor) -> Any:
        result = (op.through_torch if options.through_torch else op.forward)(tensors, options.values)
        return tuple(result) if isinstance(result, list) else result

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        ctx.op, ctx.options, *tensors = inputs
        ctx.set_materialize_grads(False)  # a tangent of zeros would make NaN of an infinite input
        if ctx.op.gradients is not None:
            positions = ctx.op.keeps(**ctx.options.values)
            kept = [x if at in positions else None for at, x in enumerate((output, *tensors))]
            ctx.layouts = [(x.shape, x.dtype, x.device) for x in (output, *tensors)]
            ctx.save_for_backward(*kept)
            ctx.save_for_forward(*kept)

    @staticmethod
    def backward(ctx: Any, *gradient: Tensor | None) -> tuple[Tensor | None, ...]:
        if gradient[0] is None:
            return (None,) * len(ctx.needs_input_grad)
        return None, None, *_pull_back(ctx, ctx.saved_tensors, ctx.needs_input_grad[2:], gradient[0])

    @staticmethod
    def jvp(ctx: Any, _: None, __: None, *tangents: Tensor | None) -> Tensor | None:
        """Gradients are linear in the result's gradient, so their own gradient is the tangent."""
        if ctx.op.gradients is None:
            raise _without_rule(ctx)
        if not _is_inexact(result := _stand_in(*ctx.layouts[0])):
            return None
        needed = [tangent is not None and _is_inexact(tangent) for tangent in tangents]

        # With forward mode on, or an outer jvp would get zeros. So this one's own tangents are taken off.
        with forward_mode(True):
            saved = [x if x is None else without_tangent(x) for x in ctx.saved_tensors]

            def gradients(g: Tensor) -> dict[int, Tensor]:
                found = _pull_back(ctx, saved, needed, g)
                return {at: x for at, x in enumerate(found) if needed[at] and x is not None}

            found, pull = torch.func.vjp(gradients, torch.zeros_like(result))[:2]
            return pull({at: tangents[at] for at in found})[0]


class _Direct(torch.autograd.Function):
    """The form that torch.func cannot take, and that spares every call an `inspect.signature`."""

    @staticmethod
    def forward(ctx: Any, *inputs: Any) -> Any:
        _Transformable.setup_context(ctx, inputs, result := _Transformable.forward(*inputs))
        return result

    backward, jvp = staticmethod(_Transformable.backward), staticmethod(_Transformable.jvp)


def differentiable(op: Any, options: Options, *tensors: Tensor) -> Any:
    return (_Transformable if is_transformed() else _Direct).apply(op, options, *tensors)


def _is_inexact(x: Tensor) -> bool:
    return x.is_floating_point() or x.is_complex()


def _without_rule(ctx: Any) -> InputError:
    return no_derivative(ctx.options.values.get("name", ctx.op.name))


def _pull_back(
    ctx: Any, kept: Sequence[Tensor | None], needed: Sequence[bool], gradient: Tensor
) -> Gradients:
    if ctx.op.gradients is None:
        raise _without_rule(ctx)
    saved = [_stand_in(*layout) if x is None else x for x, layout in zip(kept, ctx.layouts, strict=True)]
    return ctx.op.gradients(needed, gradient, *saved, **ctx.options.values)


def _stand_in(shape: torch.Size, dtype: torch.dtype, device: torch.device) -> Tensor:
    return torch.empty_strided(shape, [0] * len(shape), dtype=dtype, device=device)


def no_derivative(kernel: str) -> InputError:
    return InputError(
        f"{kernel} has no backward pass and no tangent; detach its tensors, or use torch.no_grad()."
    )
