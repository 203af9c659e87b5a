"""Solves Poisson's equation in a cube by minimum-residual iteration, with warptune and in plain torch.

Usage: python -m examples.poisson [POINTS_PER_SIDE] [ITERATIONS]
"""

import sys
import time
from collections.abc import Callable

import numpy as np
import torch

import warptune

# Minus the 7-point Laplacian. The solution is zero on the boundary, which lies just outside the field.
WEIGHTS = np.zeros((3, 3, 3))
WEIGHTS[1, 1, :] = WEIGHTS[1, :, 1] = WEIGHTS[:, 1, 1] = -1
WEIGHTS[1, 1, 1] = 6


def with_warptune(source: torch.Tensor, iterations: int) -> tuple[torch.Tensor, torch.Tensor]:
    """The step that most reduces the residual r is r.Lr / Lr.Lr. Returns the solution and its residual."""
    u, r, spare = torch.zeros_like(source), source.clone(), torch.empty_like(source)
    for _ in range(iterations):
        _, r_lr, lr_lr = warptune.stencil_dots(r, WEIGHTS).tolist()
        step = r_lr / lr_lr
        u.add_(r, alpha=step)
        # r - step * Lr is a stencil too, and new weights compile nothing. So Lr is never stored.
        update = -step * WEIGHTS
        update[1, 1, 1] += 1
        r, spare = warptune.stencil(r, update, out=spare), r
    return u, r


def laplacian(r: torch.Tensor) -> torch.Tensor:
    result = 6 * r
    for axis, n in enumerate(r.shape):
        result.narrow(axis, 1, n - 1).sub_(r.narrow(axis, 0, n - 1))
        result.narrow(axis, 0, n - 1).sub_(r.narrow(axis, 1, n - 1))
    return result


def with_torch(source: torch.Tensor, iterations: int) -> tuple[torch.Tensor, torch.Tensor]:
    u, r = torch.zeros_like(source), source.clone()
    for _ in range(iterations):
        lr = laplacian(r)
        step = float(torch.dot(r.flatten(), lr.flatten()) / torch.dot(lr.flatten(), lr.flatten()))
        u.add_(r, alpha=step)
        r.sub_(lr, alpha=step)
    return u, r


def timed(
    solve: Callable[..., tuple[torch.Tensor, torch.Tensor]], source: torch.Tensor, iterations: int
) -> torch.Tensor:
    solve(source, 2)[1].sum().item()  # compiles, and waits
    began = time.perf_counter()
    u, r = solve(source, iterations)
    r[0, 0, 0].item()
    each_ms = (time.perf_counter() - began) / iterations * 1e3
    residual = (source - laplacian(u)).norm() / source.norm()
    print(f"{solve.__name__}: {each_ms:.3f} ms an iteration, relative residual {residual:.4f}")
    return u


def main(side: int | None = None, iterations: int = 100) -> None:
    device = "cuda" if torch.cuda.is_available() else "cpu"
    side = side or (512 if device == "cuda" else 96)
    print(f"{side}^3 points on {torch.cuda.get_device_name() if device == 'cuda' else 'the CPU'}")
    source = torch.randn(side, side, side, device=device)
    ours, theirs = (timed(solve, source, iterations) for solve in (with_warptune, with_torch))
    difference = float((ours - theirs).norm() / theirs.norm())
    print(f"The solutions differ by {difference:.1e}.")
    if not difference < 1e-3:
        sys.exit("That is more than rounding.")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
