"""`direct`, which applies C to every matrix entry. It skips entries and columns that are out of range."""

from typing import Any

import numpy as np
import torch
import triton
import triton.language as tl

from warptune.kernels import changes
from warptune.kernels.core.integers import cdiv
from warptune.kernels.product_tensor.tensor import ProductTensor, tables


@triton.jit
def _row_range(graph: tl.tuple, row: tl.tensor) -> tl.tuple:
    """A graph is (row_ptr, its stride, cols, its stride, entries, columns, rows, the flag of `changes`)."""
    first, end = tl.load(graph[0] + row * graph[1]), tl.load(graph[0] + (row + 1) * graph[1])
    return tl.maximum(first, 0).to(tl.int64), tl.minimum(end, graph[4]).to(tl.int64)


@triton.jit
def _nan_if_faulty(graph: tl.tuple, row: tl.tensor, ENTRIES: tl.constexpr) -> tl.tensor:
    """Zero for a sound row. For any other it tells the host to check the graph again."""
    start, stop = tl.load(graph[0] + row * graph[1]), tl.load(graph[0] + (row + 1) * graph[1])
    fault = (start < 0) | (stop < start) | (stop > graph[4])
    fault |= ((row == 0) & (start != 0)) | ((row + 1 == graph[6]) & (stop != graph[4]))
    first, end = _row_range(graph, row)
    for top in range(first, end, ENTRIES):
        entry = top + tl.arange(0, ENTRIES)
        column = tl.load(graph[2] + entry * graph[3], entry < end, 0)
        fault |= tl.max(((entry < end) & ((column < 0) | (column >= graph[5]))).to(tl.int32)) > 0
    tl.store(graph[7], 1, fault)
    return tl.where(fault, float("nan"), 0.0)


@triton.jit
def _operand_rows(
    graph: tl.tuple, values: tl.tuple, x: tl.tuple, first: tl.tensor, end: tl.tensor, ENTRIES: tl.constexpr
) -> tl.tuple:
    entry = first + tl.arange(0, ENTRIES)
    column = tl.load(graph[2] + entry * graph[3], entry < end, -1).to(tl.int64)
    live = (column >= 0) & (column < graph[5])
    return (values[0] + entry * values[1])[:, None], (x[0] + column * x[1])[:, None], live[:, None]


@triton.jit
def _galerkin_direct(
    tensor: tl.tuple,
    graph: tl.tuple,
    values: tl.tuple,
    x: tl.tuple,
    y: tl.tuple,
    P: tl.constexpr,
    BLOCK: tl.constexpr,
    ENTRIES: tl.constexpr,
) -> None:
    blocks: tl.constexpr = (P + BLOCK - 1) // BLOCK
    row = (tl.program_id(0) // blocks).to(tl.int64)
    i = tl.program_id(0) % blocks * BLOCK + tl.arange(0, BLOCK)
    start, stop = tl.load(tensor[0] + i, i < P, 0), tl.load(tensor[0] + i + 1, i < P, 0)
    first, end = _row_range(graph, row)
    total = tl.zeros((ENTRIES, BLOCK), y[0].dtype.element_ty)
    for entry in range(first, end, ENTRIES):
        a_rows, x_rows, live = _operand_rows(graph, values, x, entry, end, ENTRIES)
        for term in range(tl.max(stop - start)):
            at = (start + term)[None, :]
            there = at < stop[None, :]
            j, k = (
                tl.load(tensor[1] + at, there, 0).to(tl.int64),
                tl.load(tensor[2] + at, there, 0).to(tl.int64),
            )
            a, u = (
                tl.load(a_rows + j * values[2], live & there, 0.0),
                tl.load(x_rows + k * x[2], live & there, 0.0),
            )
            total += tl.load(tensor[3] + at, there, 0.0) * a * u
    tl.store(
        y[0] + row * y[1] + i.to(tl.int64) * y[2],
        tl.sum(total, 0) + _nan_if_faulty(graph, row, ENTRIES),
        i < P,
    )


def _by_rows(size: int, i: np.ndarray, j: np.ndarray, k: np.ndarray, c: np.ndarray) -> tuple[np.ndarray, ...]:
    return np.searchsorted(i, np.arange(size + 1)), j, k, c


def _operands(row_ptr: torch.Tensor, cols: torch.Tensor, *matrices: torch.Tensor) -> tuple[Any, ...]:
    graph = (
        row_ptr,
        row_ptr.stride(0),
        cols,
        cols.stride(0),
        len(cols),
        len(matrices[1]),
        len(matrices[2]),
        changes.flag(cols.device.type),
    )
    return graph, *[(matrix, *matrix.stride()) for matrix in matrices]


def direct(
    problem: Any, tensor: ProductTensor, *operands: torch.Tensor, block: int, entries: int, num_warps: int
) -> None:
    grid = (problem.rows * cdiv(tensor.size, block),)
    by_rows = tables(tensor, operands[-1], _by_rows)
    _galerkin_direct[grid](by_rows, *_operands(*operands), tensor.size, block, entries, num_warps=num_warps)
