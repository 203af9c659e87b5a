"""Solves -div(a grad u) = 1 on a square with a random coefficient, by stochastic Galerkin and by sampling.

a(x, y) = 1 + sum over m of b_m(x, y) xi_m, for independent xi_m that are uniform on [-1, 1].

Usage: python -m examples.stochastic_diffusion
"""

import math
import sys
from collections.abc import Callable

import torch

import warptune

SIDE, VARIABLES, DEGREE, SAMPLES = 12, 3, 4, 8000
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def coefficient_terms(x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
    """1, and then each b_m."""
    modes = [
        0.4 / m * torch.cos(m * math.pi * x) * torch.cos((m - 1) * math.pi * y)
        for m in range(1, VARIABLES + 1)
    ]
    return torch.stack([torch.ones_like(x), *modes], -1)


def stiffness() -> torch.Tensor:
    """[unknowns, unknowns, 1 + VARIABLES]: the five-point matrix of each term, with u = 0 on the edge."""
    spacing, own = 1 / (SIDE + 1), torch.arange(SIDE**2)
    point = torch.cartesian_prod(torch.arange(SIDE), torch.arange(SIDE))
    matrix = torch.zeros(SIDE**2, SIDE**2, 1 + VARIABLES, dtype=torch.float64)
    for step in torch.tensor([(1, 0), (-1, 0), (0, 1), (0, -1)]):
        flux = coefficient_terms(*((point + 1 + step.double() / 2) * spacing).T) / spacing**2
        inside = ((point + step >= 0) & (point + step < SIDE)).all(1)
        matrix[own, own] += flux
        matrix[own[inside], own[inside] + step[0] * SIDE + step[1]] -= flux[inside]
    return matrix.to(DEVICE)


def conjugate_gradients(multiply: Callable[[torch.Tensor], torch.Tensor], load: torch.Tensor) -> torch.Tensor:
    u, r, p = torch.zeros_like(load), load.clone(), load.clone()
    first = squared = warptune.dot(r, r)
    for _ in range(1000):
        q = multiply(p)
        step = squared / warptune.dot(p, q)
        u, r = u + step * p, r - step * q
        squared, before = warptune.dot(r, r), squared
        if squared < 1e-20 * first:
            return u
        p = r + squared / before * p
    sys.exit("Conjugate gradients did not converge.")


def by_galerkin(matrix: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """The basis starts 1, sqrt(3) xi_1, sqrt(3) xi_2, ..., and is orthonormal. Returns mean and variance."""
    tensor = warptune.ProductTensor.from_basis("legendre", VARIABLES, DEGREE)
    rows, cols = matrix[..., 0].nonzero().T
    row_ptr = torch.searchsorted(rows.contiguous(), torch.arange(SIDE**2 + 1, device=DEVICE))
    values, load = matrix.new_zeros(len(cols), tensor.size), matrix.new_zeros(SIDE**2, tensor.size)
    values[:, : 1 + VARIABLES] = matrix[rows, cols]
    values[:, 1:] /= math.sqrt(3)
    load[:, 0] = 1
    u = conjugate_gradients(lambda x: warptune.galerkin_matvec(tensor, row_ptr, cols, values, x), load)
    return u[:, 0], u[:, 1:].square().sum(1)


def by_sampling(matrix: torch.Tensor) -> torch.Tensor:
    """[SAMPLES, unknowns]"""
    draws = torch.rand(SAMPLES, 1 + VARIABLES, dtype=torch.float64, generator=torch.manual_seed(0)) * 2 - 1
    draws[:, 0] = 1
    load = matrix.new_ones(SIDE**2, 1)
    factors = (
        torch.linalg.cholesky(torch.einsum("rcm,sm->src", matrix, some))
        for some in draws.to(DEVICE).split(250)
    )
    return torch.cat([torch.cholesky_solve(load, factor)[..., 0] for factor in factors])


def main() -> None:
    matrix = stiffness()
    (mean, variance), samples = by_galerkin(matrix), by_sampling(matrix)
    for name, exact, terms in (
        ("mean", mean, samples),
        ("variance", variance, (samples - samples.mean(0)) ** 2),
    ):
        errors = ((terms.mean(0) - exact) / (terms.std(0) / math.sqrt(SAMPLES))).abs().max()
        print(
            f"Largest {name}: {exact.max():.4e} by Galerkin, {terms.mean(0).max():.4e} by {SAMPLES} samples."
        )
        print(f"At every point they are within {errors:.1f} standard errors of sampling.")
        if not errors < 4.5:
            sys.exit("That is more than chance.")


if __name__ == "__main__":
    main()
