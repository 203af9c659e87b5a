"""What a user would write for window sums and stencils with zeros outside: plain torch, or classic CUDA."""

import functools
from collections.abc import Callable
from importlib.resources import files
from typing import Any

import torch
from torch.nn.functional import avg_pool2d, pad

from warptune.kernels.core.integers import cdiv
from warptune.kernels.cuda.kernel import CudaKernel

Function = Callable[[torch.Tensor], torch.Tensor]

# Beyond this a peer that adds up every window takes seconds.
MOST_RADIUS = 1000
_SHARED = CudaKernel("window_shared", (files(__package__) / "window_shared.cu").read_text("utf-8"))


def window(problem: Any, fusable: bool) -> Function | None:
    radius, dim, n = problem.radius, problem.dim, problem.lines.n
    if radius > MOST_RADIUS:
        return None
    if not fusable:
        size, edge = (
            ((1, problem.width), (0, radius))
            if problem.lines.cols == 1
            else ((problem.width, 1), (radius, 0))
        )
        return lambda x: avg_pool2d(x.view(1, -1, x.shape[-1]), size, 1, edge, divisor_override=1).view(
            x.shape
        )
    if radius <= 16:
        return lambda x: functools.reduce(
            torch.add, [_padded(x, dim, radius, radius).narrow(dim, at, n) for at in range(problem.width)]
        )
    return lambda x: _padded(x, dim, radius, radius).unfold(dim, problem.width, 1).sum(-1)


def _padded(x: torch.Tensor, dim: int, before: int, after: int) -> torch.Tensor:
    return pad(x, [0, 0] * (x.dim() - 1 - dim) + [before, after])


def stencil(problem: Any, weights: list[float], fusable: bool) -> Function:
    radii = [n // 2 for n in problem.footprint]

    def apply(x: torch.Tensor) -> torch.Tensor:
        wide = pad(x, [radius for radius in reversed(radii) for _ in range(2)])
        first, *others = [
            wide[tuple([slice(r + d, r + d + n) for r, d, n in zip(radii, offset, x.shape)])]  # noqa: B905
            for offset in problem.offsets
        ]
        total = weights[0] * first
        for weight, shifted in zip(weights[1:], others):  # noqa: B905
            total.add_(shifted, alpha=weight)
        return total

    def products(x: torch.Tensor) -> torch.Tensor:
        r, s = x.flatten(), apply(x).flatten()
        return torch.stack([(a * b).sum() if fusable else a.dot(b) for a, b in ((r, r), (r, s), (s, s))])

    return products if problem.fused else apply


def differences(kernel: str, problem: Any, inputs: tuple[Any, ...]) -> Callable[[], torch.Tensor] | None:
    """Differences of torch.cumsum: quick at any radius, but one NaN spoils all later windows."""
    if kernel != "window_sum":
        return None

    def run() -> torch.Tensor:
        sums = _padded(inputs[0], problem.dim, problem.radius + 1, problem.radius).cumsum(problem.dim)
        return sums.narrow(problem.dim, problem.width, problem.lines.n) - sums.narrow(
            problem.dim, 0, problem.lines.n
        )

    return run


def shared_memory(kernel: str, problem: Any, inputs: tuple[Any, ...]) -> Callable[[], torch.Tensor] | None:
    if kernel != "window_sum" or len(problem.shape) > 1 or problem.radius > MOST_RADIUS:
        return None
    out = torch.empty_like(inputs[0])

    def run() -> torch.Tensor:
        _SHARED[(cdiv(len(out), 1024),)](inputs[0], out, len(out), num_warps=8, RADIUS=problem.radius)
        return out

    return run
