"""What a user would run instead on the CPU. Like ours, each writes into an output that already exists."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch

from warptune.bench.galerkin_peers import bmm_then_matmul
from warptune.bench.stencil_peers import compiled_formula
from warptune.kernels.reduction.problem import TORCH_OPS

Run = Callable[[], Any]

# The bitwise operators are for bools.
_TORCH_REDUCTIONS: dict[str, Callable[..., Any]] = TORCH_OPS | {"or": torch.any, "and": torch.all}
_TORCH_SCANS: dict[str, Callable[..., Any]] = {
    "sum": torch.cumsum,
    "prod": torch.cumprod,
    "min": torch.cummin,
    "max": torch.cummax,
    "logsumexp": torch.logcumsumexp,
}
_NUMPY_SCANS = {
    "sum": "add",
    "prod": "multiply",
    "min": "minimum",
    "max": "maximum",
    "logsumexp": "logaddexp",
}


def with_torch(kernel: str, problem: Any, inputs: tuple[Any, ...]) -> Run | tuple[Run, ...] | None:
    out = problem.output("cpu")
    if kernel == "stencil":
        return _shifted_sum(problem, inputs[0], inputs[1].values.tolist(), out)
    if kernel == "galerkin_matvec":
        return bmm_then_matmul(inputs, out, 256)  # whose Gram matrices stay in the cache
    if kernel == "scan":
        scan = partial(_TORCH_SCANS[problem.op], inputs[0], problem.dim)
        if problem.op not in ("min", "max"):
            return partial(scan, out=out)
        positions = torch.empty_like(out, dtype=torch.int64)
        return lambda: scan(out=(out, positions))[0]
    if kernel == "reduce":
        return partial(_TORCH_REDUCTIONS[problem.op], inputs[0], problem.dim, out=out)
    if kernel not in ("dot", "dots"):
        return None
    spare = torch.empty(problem.shape, dtype=inputs[0].dtype)
    forms = lambda x, y: torch.dot(x.flatten(), y.flatten()), lambda x, y: torch.mul(x, y, out=spare).sum()
    return _each_pair(forms, torch.stack, problem, inputs)


def with_numpy(kernel: str, problem: Any, inputs: tuple[Any, ...]) -> Run | tuple[Run, ...] | None:
    """It has no bfloat16."""
    if problem.dtype == "bfloat16":
        return None
    xs, out = [x.numpy() for x in inputs if isinstance(x, torch.Tensor)], problem.output("cpu").numpy()
    if kernel == "stencil":
        return _numpy_stencil(problem, xs[0], inputs[1].values.tolist(), out)
    if kernel == "scan":
        return partial(getattr(np, _NUMPY_SCANS[problem.op]).accumulate, xs[0], problem.dim, out=out)
    if kernel == "reduce":
        return partial(
            getattr(xs[0], {"or": "any", "and": "all"}.get(problem.op, problem.op)), problem.dim, out=out
        )
    if kernel not in ("dot", "dots"):
        return None
    axes = list(range(len(problem.shape)))
    if all(x.flags.c_contiguous for x in xs):
        return _each_pair([np.vdot], np.array, problem, xs)
    forms = lambda x, y: np.vecdot(x, y).sum(), lambda x, y: np.einsum(x, axes, y, axes, [])
    return _each_pair(forms, np.array, problem, xs)


def _each_pair(forms: Any, stack: Any, problem: Any, xs: Any) -> tuple[Run, ...]:
    def run(dot: Any) -> Any:
        return stack([dot(xs[i], xs[j]) for i, j in problem.index_pairs])

    return tuple(partial(run, dot) for dot in forms)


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
