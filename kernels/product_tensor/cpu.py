"""The Galerkin multiply on the CPU: G[j, k] = sum_e A[e, j] x[c, k], a band of rows at a time, then C."""

import functools
from functools import partial
from typing import Any

import numba
import numpy as np
import torch
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic

from warptune.kernels.core.integers import cdiv
from warptune.kernels.cpu import arrays, threads
from warptune.kernels.cpu.copying import copy
from warptune.kernels.cpu.memory import borrowed, vector_at
from warptune.kernels.cpu.operators import emit_add_scaled
from warptune.kernels.cpu.simd import compiled
from warptune.kernels.product_tensor.tensor import ProductTensor, tables
from warptune.kernels.tensors import row_major

BATCH = 32
HEIGHT = 4
BAND_CELLS = 4096


@intrinsic(prefer_literal=True)
def _gram_tile(
    _: Any, lanes: Any, a: Any, u: Any, gram: Any, count: Any, width: Any, j: Any, k: Any, to: Any
) -> Any:
    """G[j:][:HEIGHT, k:][:, :lanes] over `count` entries, held in registers and stored from gram[to] on.

    All three arrays are flat, with rows `width` apart.
    """

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        vector = ir.VectorType(context.get_data_type(a.dtype), lanes.literal_value)
        sums = [cgutils.alloca_once_value(builder, ir.Constant(vector, None)) for _ in range(HEIGHT)]
        with cgutils.for_range(builder, values[4]) as loop:
            row = builder.mul(loop.index, values[5])
            x = builder.load(
                vector_at(context, builder, u, values[2], builder.add(row, values[7]), vector.count), align=1
            )
            for step, total in enumerate(sums):
                at = builder.add(builder.add(row, values[6]), cgutils.intp_t(step))
                weight = builder.load(vector_at(context, builder, a, values[1], at, 1), align=1)
                emit_add_scaled(builder, total, builder.extract_element(weight, ir.IntType(32)(0)), x)
        for step, total in enumerate(sums):
            at = builder.add(values[8], builder.mul(values[5], cgutils.intp_t(step)))
            builder.store(
                builder.load(total), vector_at(context, builder, gram, values[3], at, vector.count), align=1
            )

    return numba.void(lanes, a, u, gram, *[numba.int64] * 5), generate


@functools.cache
def _multiplier(lanes: int) -> Any:
    @compiled
    def multiply_rows(tensor: Any, operands: Any, y: Any, scratch: Any, first: int, end: int) -> None:
        reach, bands, targets, segments, cells, c = tensor
        row_ptr, cols, values, x, y = (
            operands[0],
            operands[1],
            borrowed(operands[2]),
            borrowed(operands[3]),
            borrowed(y),
        )
        a, u, gram = borrowed(scratch[0]), borrowed(scratch[1]), borrowed(scratch[2])
        size, band, padded = x.shape[1], len(gram) - 1, gram.shape[1]
        flat = gram.reshape(-1)
        for row in range(first, end):
            y[row] = 0
            last = min(row_ptr[row + 1], len(cols))
            for batch in range(max(row_ptr[row], 0), last, BATCH):
                count = 0
                for entry in range(batch, min(batch + BATCH, last)):
                    if 0 <= cols[entry] < len(x):
                        copy(a[count], values[entry], size)
                        copy(u[count], x[cols[entry]], size)
                        count += 1
                for top in range(0, size, band):
                    for j in range(top, min(top + band, size), HEIGHT):
                        for k in range(0, reach[j // HEIGHT], lanes):
                            _gram_tile(lanes, a, u, gram, count, padded, j, k, (j - top) * padded + k)
                    for segment in range(bands[top // band], bands[top // band + 1]):
                        # Four scalar sums, since a vector gather measured six cycles a term.
                        s0 = s1 = s2 = s3 = x.dtype.type(0)
                        for quad in range(np.uint64(segments[segment]), np.uint64(segments[segment + 1])):
                            s0 += c[quad, 0] * flat[np.uint32(cells[quad, 0])]
                            s1 += c[quad, 1] * flat[np.uint32(cells[quad, 1])]
                            s2 += c[quad, 2] * flat[np.uint32(cells[quad, 2])]
                            s3 += c[quad, 3] * flat[np.uint32(cells[quad, 3])]
                        y[row, targets[segment]] += (s0 + s1) + (s2 + s3)

    return multiply_rows


def _by_bands(
    size: int, i: np.ndarray, j: np.ndarray, k: np.ndarray, c: np.ndarray, band: int, padded: int
) -> tuple[np.ndarray, ...]:
    """How far G's rows are used; each band's segments; each segment's i and terms; the terms, in fours.

    Segments are padded with terms that read the spare row of G, which is always zero.
    """
    reach = np.zeros(size, np.int64)
    np.maximum.at(reach, j // HEIGHT, k + 1)
    order = np.argsort(j // band * size + i, kind="stable")
    keys, firsts, counts = np.unique((j // band * size + i)[order], return_index=True, return_counts=True)
    segments = np.append(0, np.cumsum(-(-counts // 4)))
    places = np.arange(len(i)) + np.repeat(4 * segments[:-1] - firsts, counts)
    cells, weights = np.full(4 * segments[-1], band * padded), np.zeros(4 * segments[-1])
    cells[places], weights[places] = (j % band * padded + k)[order], c[order]
    bands = np.searchsorted(keys // size, np.arange(cdiv(size, band) + 1))
    return reach, bands, keys % size, segments, cells.reshape(-1, 4), weights.reshape(-1, 4)


def gram_threaded(
    problem: Any, tensor: ProductTensor, *operands: torch.Tensor, lanes: int, **split: Any
) -> None:
    *inputs, out = operands
    given = tuple(x.detach().contiguous().numpy() for x in inputs)
    padded = cdiv(tensor.size, lanes) * lanes
    band = cdiv(BAND_CELLS, HEIGHT * padded) * HEIGHT
    terms = tuple(table.numpy() for table in tables(tensor, out, _by_bands, band, padded))
    count = threads.parts(problem, problem.entries * tensor.size**2, **split)

    def scratch() -> tuple[np.ndarray, ...]:
        """A batch's A and x, and a band of G. They start on cache lines, as torch's do."""
        shapes = ((BATCH, padded), (BATCH, padded), (band + 1, padded))
        return tuple(out.new_zeros(shape).numpy() for shape in shapes)

    with arrays.flat_output(out, row_major(out.shape)) as target:
        loop, y = _multiplier(lanes), target.reshape(out.shape)
        threads.run_all(
            partial(loop, terms, given, y, scratch(), *rows) for rows in threads.spans(len(y), count)
        )
