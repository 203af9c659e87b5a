"""What a user would run instead on the CPU. Like ours, each writes into an output that already exists."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from warptune.bench.galerkin_peers import bmm_then_matmul
from warptune.bench.stencil_peers import compiled_formula

Run = Callable[[], Any]


def with_torch(kernel: str, problem: Any, inputs: tuple[Any, ...]) -> Run | None:
    out = problem.output("cpu")
    if kernel == "stencil":
        return _shifted_sum(problem, inputs[0], inputs[1].values.tolist(), out)
    if kernel == "galerkin_matvec":
        return bmm_then_matmul(inputs, out, 256)  # whose Gram matrices stay in the cache
    return {
        "scan": lambda: torch.cumsum(inputs[0], problem.dim, out=out),
        "reduce": lambda: torch.sum(inputs[0], problem.dim, out=out),
        "dot": lambda: torch.dot(*inputs),
        "dots": lambda: torch.stack([torch.dot(inputs[i], inputs[j]) for i, j in problem.index_pairs]),
    }.get(kernel)


def with_numpy(kernel: str, problem: Any, inputs: tuple[Any, ...]) -> Run | None:
    """It has no bfloat16."""
    if problem.dtype == "bfloat16":
        return None
    xs = [x.numpy() for x in inputs if isinstance(x, torch.Tensor)]
    out = np.empty(problem.output("meta").shape, problem.dtype)
    return {
        "scan": lambda: np.cumsum(xs[0], problem.dim, out=out),
        "reduce": lambda: xs[0].sum(problem.dim, out=out),
        "dot": lambda: np.dot(*xs),
        "dots": lambda: np.array([np.dot(xs[i], xs[j]) for i, j in problem.index_pairs]),
    }.get(kernel) or (
        _numpy_stencil(problem, xs[0], inputs[1].values.tolist(), out) if kernel == "stencil" else None
    )


def with_scipy(kernel: str, problem: Any, inputs: tuple[Any, ...]) -> Run | None:
    """It gives the window's mean, and is not charged for scaling that to the sum."""
    if kernel != "window_sum":
        return None
    from scipy.ndimage import uniform_filter1d

    x = inputs[0].numpy()
    out = np.empty_like(x)
    return lambda: uniform_filter1d(x, problem.width, problem.dim, out, mode="constant")


def _overlaps(problem: Any, values: list[float]) -> list[tuple[Any, Any, float]]:
    """For each tap, the slices of the output and of the field that it joins. The centre comes first."""
    taps = sorted(zip(problem.offsets, values, strict=True), key=lambda tap: any(tap[0]))

    def part(offset: Any, sign: int) -> tuple[slice, ...]:
        return tuple(
            slice(max(sign * d, 0), n + min(sign * d, 0)) for d, n in zip(offset, problem.shape, strict=True)
        )

    return [(part(offset, -1), part(offset, 1), weight) for offset, weight in taps]


def _shifted_sum(problem: Any, x: torch.Tensor, values: list[float], out: torch.Tensor) -> Run:
    (_, _, centre), *others = _overlaps(problem, values)

    def run() -> torch.Tensor:
        torch.mul(x, centre, out=out)
        for target, source, weight in others:
            out[target].add_(x[source], alpha=weight)
        return out

    return run


def _numpy_stencil(problem: Any, x: np.ndarray, values: list[float], out: np.ndarray) -> Run:
    (_, _, centre), *others = _overlaps(problem, values)
    spare = np.empty_like(x)

    def run() -> np.ndarray:
        np.multiply(x, centre, out=out)
        for target, source, weight in others:
            out[target] += np.multiply(x[source], weight, out=spare[target])
        return out

    return run


def with_inductor(kernel: str, problem: Any, inputs: tuple[Any, ...]) -> Run | None:
    return compiled_formula(problem, inputs, problem.output("cpu")) if hasattr(problem, "formula") else None


PEERS = {"torch": with_torch, "inductor": with_inductor, "numpy": with_numpy, "scipy": with_scipy}
