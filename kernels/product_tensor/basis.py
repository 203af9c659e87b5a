"""C[i, j, k] = E[psi_i psi_j psi_k] over a total-order basis of orthonormal polynomials.

An entry is the product of one 1-D triple product for each variable, so the non-zeros are built a
variable at a time and P^3 values are never formed. Zeros come from the selection rules alone.
"""

import math
from numbers import Integral, Real
from typing import Any

import numpy as np

from warptune.kernels.core.errors import InputError, quoted
from warptune.kernels.tensors import require_choice

FAMILIES = ("legendre", "hermite", "jacobi")
MAX_VARIABLES = 256
MAX_DEGREE = 30
MAX_BASIS = 2**14
MAX_ENTRIES = 10**7


def basis_size(variables: Any, degree: Any) -> int:
    for name, value, least, most in (
        ("variables", variables, 1, MAX_VARIABLES),
        ("degree", degree, 0, MAX_DEGREE),
    ):
        if isinstance(value, bool) or not isinstance(value, Integral) or not least <= int(value) <= most:
            raise InputError(f"{name}={quoted(value)} must be a whole number from {least} to {most}.")
    size = math.comb(variables + degree, degree)
    if size > MAX_BASIS:
        raise InputError(
            f"{variables} variables at degree {degree} make {size:,} polynomials; the limit is {MAX_BASIS:,}."
        )
    return size


def build(
    family: str, variables: int, degree: int, alpha: float | None, beta: float | None
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The [P, variables] degrees of the basis, and the [3, entries] indices and values of the non-zeros."""
    require_choice("family", family, FAMILIES)
    basis_size(variables, degree)
    triples, factors = _one_variable(*_recurrence(family, 2 * degree + 2, alpha, beta), degree)
    pattern = np.zeros((degree + 1,) * 3, np.int64)
    pattern[tuple(triples)] = 1
    fitting = pattern.cumsum(0).cumsum(1).cumsum(2)
    powers, indices, values = np.zeros((1, 0), np.int8), np.zeros((3, 1), np.int64), np.ones(1)
    for _ in range(variables):
        spare = degree - powers.sum(1)
        room = spare[indices]
        if fitting[tuple(room)].sum() > MAX_ENTRIES:
            raise InputError(
                f"{variables} variables at degree {degree} make more than {MAX_ENTRIES:,} entries."
            )
        # Each polynomial so far gets a child for every power of the new variable that it has room for.
        first_child = np.cumsum(spare + 1) - (spare + 1)
        parents = np.repeat(np.arange(len(powers)), spare + 1)
        powers = np.column_stack(
            [powers[parents], (np.arange(len(parents)) - first_child[parents]).astype(np.int8)]
        )
        kept = [np.flatnonzero((room >= triple[:, None]).all(0)) for triple in triples.T]
        old, new = np.concatenate(kept), np.repeat(np.arange(len(kept)), [len(part) for part in kept])
        indices, values = first_child[indices[:, old]] + triples[:, new], values[old] * factors[new]
    order = np.lexsort((*(-powers.T[::-1]), powers.sum(1)))
    return powers[order].astype(np.int64), np.argsort(order)[indices], values


def _recurrence(family: str, count: int, alpha: Any, beta: Any) -> tuple[np.ndarray, np.ndarray]:
    """a and b in x psi_n = b[n] psi_(n+1) + a[n] psi_n + b[n-1] psi_(n-1)."""
    if family != "jacobi":
        if alpha is not None or beta is not None:
            raise InputError(f"alpha and beta belong to the jacobi family, not to {family}.")
        alpha = beta = 0.0
    elif not all(isinstance(value, Real) and -1 < float(value) < math.inf for value in (alpha, beta)):
        raise InputError(f"jacobi needs alpha= and beta= above -1, not {quoted(alpha)} and {quoted(beta)}.")
    if family == "hermite":
        return np.zeros(count), np.sqrt(np.arange(1.0, count))
    both = alpha + beta
    m = 2 * np.arange(1.0, count) + both
    a = np.concatenate([[(beta - alpha) / (both + 2)], (beta**2 - alpha**2) / (m * (m + 2))])
    n, m = np.arange(2.0, count), m[1:]
    first = 4 * (1 + alpha) * (1 + beta) / ((both + 2) ** 2 * (both + 3))
    rest = 4 * n * (n + alpha) * (n + beta) * (n + both) / (m**2 * (m + 1) * (m - 1))
    return a, np.sqrt(np.concatenate([[first], rest]))


def _one_variable(a: np.ndarray, b: np.ndarray, degree: int) -> tuple[np.ndarray, np.ndarray]:
    """Multiplying by psi_n is the matrix psi_n(J), where J, the Jacobi matrix, multiplies by x."""
    jacobi, unit = np.diag(a) + np.diag(b, 1) + np.diag(b, -1), np.eye(len(a))
    times = [unit]
    for n in range(degree):
        lower = b[n - 1] * times[n - 1] if n else 0.0
        times.append(((jacobi - a[n] * unit) @ times[n] - lower) / b[n])
    triples = np.indices((degree + 1,) * 3).reshape(3, -1)
    low, middle, high = np.sort(triples, axis=0)
    allowed = (high <= low + middle) & (bool(a.any()) | ((low + middle + high) % 2 == 0))
    return triples[:, allowed], np.stack(times)[low, middle, high][allowed]
