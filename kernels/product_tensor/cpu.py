"""The Galerkin multiply on the CPU. G[j, :] = sum_e A[e, j] x[c, :] is formed a row at a time, and applied at once."""

import functools
from functools import partial
from typing import Any

import numpy as np
import torch

from warptune.kernels.cpu import arrays, threads
from warptune.kernels.cpu.simd import compiled
from warptune.kernels.product_tensor.tensor import ProductTensor, tables

LANES = 8


@functools.cache
def _multiplier(unroll: int) -> Any:
    @compiled(reorder=True)
    def multiply_rows(
        tensor: Any, row_ptr: Any, cols: Any, values: Any, x: Any, y: Any, first: int, end: int
    ) -> None:
        starts, reach, i, k, c = tensor
        size = x.shape[1]
        # A batch of entries, padded with zeros to whole vectors and to a multiple of `unroll`.
        a, u = np.zeros((32, size), x.dtype), np.zeros((32, size + LANES), x.dtype)
        gram = np.zeros(size + LANES, x.dtype)
        for row in range(first, end):
            target = y[row]
            target[:] = 0
            last = min(row_ptr[row + 1], len(cols))
            for entry in range(max(row_ptr[row], 0), last, 32):
                count = min(32, last - entry)
                for e in range(-(-count // unroll) * unroll):
                    live = e < count and 0 <= cols[entry + e] < len(x)
                    own, other = values[entry + e if live else 0], x[cols[entry + e] if live else 0]
                    for p in range(size):
                        a[e, p], u[e, p] = (own[p], other[p]) if live else (0, 0)
                for j in range(size):
                    gram[: reach[j]] = 0
                    for e in range(0, count, unroll):
                        weights, batch = a[e : e + unroll], u[e : e + unroll]
                        for p in range(reach[j]):
                            total = gram[p]
                            for step in range(unroll):
                                total += weights[step, np.uint64(j)] * batch[step, p]
                            gram[p] = total
                    for term in range(np.uint64(starts[j]), np.uint64(starts[j + 1])):
                        target[np.uint32(i[term])] += c[term] * gram[np.uint32(k[term])]

    return multiply_rows


def _by_j(size: int, i: np.ndarray, j: np.ndarray, k: np.ndarray, c: np.ndarray) -> tuple[np.ndarray, ...]:
    """The terms of each row of G, and how far along that row, in whole vectors, they reach."""
    order, reach = np.lexsort((i, k, j)), np.zeros(size, np.int64)
    np.maximum.at(reach, j, (k // LANES + 1) * LANES)
    return np.searchsorted(j[order], np.arange(size + 1)), reach, i[order], k[order], c[order]


def gram_threaded(
    problem: Any, tensor: ProductTensor, *operands: torch.Tensor, unroll: int, **split: Any
) -> None:
    *inputs, out = operands
    given = [arrays.readable(x, list(range(x.dim())), x.shape) for x in inputs]
    terms = tuple(table.numpy() for table in tables(tensor, out, _by_j))
    count = threads.parts(problem, problem.entries * tensor.size**2, **split)
    with arrays.writable(out, [0, 1], out.shape) as y:
        threads.run_all(
            partial(_multiplier(unroll), terms, *given, y, *rows) for rows in threads.spans(len(y), count)
        )
