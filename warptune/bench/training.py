"""The recurrence's forward and backward pass together, through autograd, and accelerated-scan's."""

import importlib
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import torch

from warptune.kernels.core import registry
from warptune.kernels.core.declarations import Kernel

BACKWARD = "linear_recurrence_backward"


def with_forward(backward: Kernel) -> Kernel:
    """From a, the gradient of h, and b, it gives the gradient of a, which depends on all of both passes."""
    forward = registry.get("linear_recurrence")

    def first(problem: Any) -> Any:
        return forward.problem(**{field.name: getattr(problem, field.name) for field in forward.fields})

    def inputs(problem: Any, device: Any) -> tuple[torch.Tensor, ...]:
        a, *others = backward.inputs(problem, device)
        return a.mul_(0.9), *others  # so that the states keep the size that the tolerance is for

    def reference(problem: Any, a: torch.Tensor, gradient: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
        return backward.reference(problem, a, gradient, forward.reference(first(problem), a, b))[1]

    def moved(problem: Any) -> int:
        return forward.bytes(first(problem)) + backward.bytes(problem)

    return replace(backward, inputs=inputs, reference=reference, bytes=moved)


def step(
    recurrence: Callable[..., torch.Tensor], a: torch.Tensor, gradient: torch.Tensor, b: torch.Tensor
) -> torch.Tensor:
    leaves = a.detach().requires_grad_(), b.detach().requires_grad_()
    return torch.autograd.grad(recurrence(*leaves), leaves, gradient)[0]


def accelerated_scan(
    form: str, kernel: str, problem: Any, inputs: tuple[Any, ...]
) -> Callable[[], Any] | None:
    """It takes only contiguous [batch, channels, time].

    `form` is its module: scalar is Triton, and warp CUDA.
    """
    if kernel != BACKWARD or len(problem.shape) != 3 or problem.dim != 2:
        return None
    if inputs[0].is_complex():
        if form == "warp":
            return None
        form = "complex"
    return partial(step, importlib.import_module(f"accelerated_scan.{form}").scan, *inputs)
