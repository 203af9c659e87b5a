"""What a user would write for window sums and stencils: plain torch, or classic CUDA."""

import functools
import math
from collections.abc import Callable
from importlib.resources import files
from typing import Any

import torch
from torch.fx.experimental.proxy_tensor import make_fx
from torch.nn.functional import avg_pool2d, pad

from warptune.kernels.core.integers import cdiv
from warptune.kernels.cuda.kernel import CudaKernel
from warptune.kernels.formula.evaluation import in_steps

Function = Callable[[torch.Tensor], torch.Tensor]

# Beyond this a peer that adds up every window takes seconds.
MOST_RADIUS = 1000
_SHARED = CudaKernel("window_shared", (files(__package__) / "window_shared.cu").read_text("utf-8"))


def window(problem: Any, fusable: bool) -> Function | None:
    radius, dim, n = problem.radius, problem.dim, problem.lines.n
    if radius > MOST_RADIUS:
        return None
    if not fusable:
        inner = math.prod(problem.shape[dim + 1 :])
        planes, size, edge = (
            ((1, -1, n), (1, problem.width), (0, radius))
            if inner == 1
            else ((-1, n, inner), (problem.width, 1), (radius, 0))
        )
        return lambda x: avg_pool2d(x.reshape(planes), size, 1, edge, divisor_override=1).view(x.shape)
    if radius <= 16:
        return lambda x: functools.reduce(
            torch.add, [_padded(x, dim, radius, radius).narrow(dim, at, n) for at in range(problem.width)]
        )
    return lambda x: _padded(x, dim, radius, radius).unfold(dim, problem.width, 1).sum(-1)


def _padded(x: torch.Tensor, dim: int, before: int, after: int) -> torch.Tensor:
    return pad(x, [0, 0] * (x.dim() - 1 - dim) + [before, after])


def stencil(problem: Any, weights: list[float], fusable: bool) -> Function:
    radii, boundary, offsets = [n // 2 for n in problem.footprint], problem.boundary, problem.offsets

    def apply(x: torch.Tensor) -> torch.Tensor:
        edges = [radius for radius in reversed(radii) for _ in range(2)]
        if boundary == "periodic":
            wide = pad(x[None], edges, "circular")[0]
        else:
            wide = pad(x, edges) if boundary == "zero" else x
        first, *others = [
            wide[tuple([slice(r + d, n - r + d) for r, d, n in zip(radii, offset, wide.shape)])]  # noqa: B905
            for offset in offsets
        ]
        total = weights[0] * first
        for weight, shifted in zip(weights[1:], others):  # noqa: B905
            total.add_(shifted, alpha=weight)
        return total

    def products(x: torch.Tensor) -> torch.Tensor:
        inside = x[tuple([slice(r, -r or None) for r in radii])] if boundary == "valid" else x
        r, s = inside.flatten(), apply(x).flatten()
        return torch.stack([(a * b).sum() if fusable else a.dot(b) for a, b in ((r, r), (r, s), (s, s))])

    return products if problem.fused else apply


def compiled_formula(problem: Any, inputs: tuple[Any, ...], out: Any = None) -> Callable[[], torch.Tensor]:
    """torch.compile of the same formula, as slices of padded fields, with its numbers as constants."""
    *tensors, numbers = inputs

    def apply(out: torch.Tensor | None, *fields: torch.Tensor) -> torch.Tensor:
        (result,) = in_steps(
            problem.formula, fields, numbers.values.tolist(), problem.boundaries,
            steps=problem.steps, fed=problem.fed, dtype=fields[0].dtype, reach=problem.reach,
        )  # fmt: skip
        return result if out is None else out.copy_(result)

    torch.compiler.reset()
    graph = make_fx(apply, tracing_mode="fake")(out, *tensors)
    return functools.partial(torch.compile(graph, dynamic=False, fullgraph=True), out, *tensors)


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
    if problem.dtype != "float32" or problem.strides is not None:
        return None
    out = torch.empty_like(inputs[0])

    def run() -> torch.Tensor:
        _SHARED[(cdiv(len(out), 1024),)](inputs[0], out, len(out), num_warps=8, RADIUS=problem.radius)
        return out

    return run
