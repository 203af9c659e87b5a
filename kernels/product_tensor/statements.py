"""A tensor's terms as the statements of `unrolled.cu`."""

from collections import defaultdict
from typing import Any

import numpy as np

from warptune.kernels.core.integers import cdiv

# Of a thread's registers.
OPERAND_BYTES = 800


def by_products(size: int, i: np.ndarray, j: np.ndarray, k: np.ndarray, c: np.ndarray) -> str:
    """Products that go to the same sums with the same weights are added up first."""
    uses, alike = defaultdict(list), defaultdict(list)
    for row, left, right, weight in zip(i.tolist(), j.tolist(), k.tolist(), c.tolist(), strict=True):
        uses[left, right].append(f"sums[{row}] += T({weight.hex()}) * product;")
    for (left, right), targets in sorted(uses.items()):
        alike["".join(targets)].append(f"a[{left}] * u[{right}]")
    return "".join(f"product = {' + '.join(products)}; {targets}" for targets, products in alike.items())


def by_sums(size: int, i: np.ndarray, j: np.ndarray, k: np.ndarray, c: np.ndarray, itemsize: int) -> str:
    """For each part of x that fits beside A, what it adds to each sum. Products of one weight go together."""
    most = (OPERAND_BYTES // itemsize - size) // 4 * 4
    length = 4 * cdiv(size, 4 * cdiv(size, most))
    parts: list[Any] = [defaultdict(lambda: defaultdict(list)) for _ in range(0, size, length)]
    for row, left, right, weight in zip(i.tolist(), j.tolist(), k.tolist(), c.tolist(), strict=True):
        parts[right // length][row][weight].append((left, right))
    lines = []
    for first, sums in zip(range(0, size, length), parts, strict=True):
        lines.append(f"read(u, 1, {first}, {min(first + length, size)});")
        for row, runs in sums.items():
            terms = "".join(
                f"sum += T({weight.hex()}) * {_products(pairs)};" for weight, pairs in runs.items()
            )
            lines.append(f"sum = sums[{row}][slot]; {terms} sums[{row}][slot] = sum;")
    return "".join(lines)


def _products(pairs: list[tuple[int, int]]) -> str:
    """With `fma`, or the compiler would keep products in registers for later sums."""
    (left, right), *rest = pairs
    more = "".join(f", product = fma(a[{j}], u[{k}], product)" for j, k in rest)
    return f"(product = a[{left}] * u[{right}]{more})"
