"""Launches the Galerkin kernels that are written in CUDA C++."""

import math
from collections import defaultdict
from typing import Any

import numpy as np
import torch

from warptune.kernels import changes
from warptune.kernels.core.integers import cdiv
from warptune.kernels.cuda import read_sources
from warptune.kernels.cuda.kernel import CudaKernel
from warptune.kernels.product_tensor.schedule import MAX_WEIGHTS, schedule
from warptune.kernels.product_tensor.tensor import ProductTensor, derived, tables

_STOKHOS, _UNROLLED, _TILES = (
    CudaKernel(f"galerkin_{name}", read_sources(__package__, "matrix.cu", f"{name}.cu"))
    for name in ("stokhos", "unrolled", "tiles")
)
_TYPES = {torch.int32: "int", torch.int64: "Long", torch.float32: "float", torch.float64: "double"}


def stokhos(
    problem: Any,
    tensor: ProductTensor,
    *operands: torch.Tensor,
    block: int,
    lanes: int,
    stage_a: bool,
    num_warps: int,
) -> None:
    """Applies the tensor to a few staged entries at a time."""
    symmetric = derived(tensor, _is_symmetric)
    arguments, macros = _prepare(num_warps, *operands)
    _STOKHOS[(problem.rows,)](
        *arguments, *tables(tensor, operands[-1], _packed_rows, symmetric),
        shared=stokhos_bytes(tensor.size, operands[-1].itemsize, block, stage_a),
        BLOCK=block, LANES=lanes, STAGE_A=stage_a, SYMMETRIC=symmetric, **macros,
    )  # fmt: skip


def stokhos_bytes(size: int, itemsize: int, block: int, stage_a: bool) -> int:
    return ((1 + stage_a) * block + 1) * size * itemsize


def unrolled(
    problem: Any, tensor: ProductTensor, *operands: torch.Tensor, lanes: int, batch: int, num_warps: int
) -> None:
    """The tensor is compiled in, values and all."""
    arguments, macros = _prepare(num_warps, *operands)
    starts = [n for read in operands[2:4] for n in (read.data_ptr() // read.itemsize, read.stride(0))]
    vector = math.gcd(16 // operands[-1].itemsize, tensor.size, *starts) if macros["UNIT"] else 1
    _UNROLLED[(cdiv(problem.rows * lanes, 32 * num_warps),)](
        *arguments, LANES=lanes, BATCH=batch, VEC=vector, TERMS=derived(tensor, _statements), **macros
    )


def tiles(
    problem: Any,
    tensor: ProductTensor,
    *operands: torch.Tensor,
    entries: int,
    held: int,
    fold: bool,
    num_warps: int,
) -> None:
    """With `fold` A is staged too, and a symmetric tensor takes half the tiles."""
    folded = fold and derived(tensor, _is_symmetric)
    indexed = derived(tensor, _has_few_weights)
    if operands[-1].is_meta:  # only compiling
        plan = operands[:3]
    else:
        plan = tables(tensor, operands[-1], schedule, num_warps, held, folded, indexed, dtype=torch.float64)
    arguments, macros = _prepare(num_warps, *operands)
    _TILES[(problem.rows,)](
        *arguments, *plan, shared=tiles_bytes(tensor.size, entries, held, fold, num_warps), ENTRIES=entries,
        TILES=held, PITCH=_pitch(tensor.size), STAGE_A=fold, FOLD=folded, INDEXED=indexed, **macros,
    )  # fmt: skip


def tiles_bytes(size: int, entries: int, held: int, fold: bool, num_warps: int) -> int:
    return 8 * (num_warps * (128 * held + size) + (1 + fold) * entries * _pitch(size))


def _pitch(size: int) -> int:
    """Four staged entries start in four different quarters of the banks."""
    return size + (4 - size) % 8


def _prepare(
    num_warps: int, row_ptr: torch.Tensor, cols: torch.Tensor, *matrices: torch.Tensor
) -> tuple[list[Any], dict[str, Any]]:
    arguments = [item for x in (row_ptr, cols, *matrices) for item in (x, *x.stride())]
    macros = {
        "num_warps": num_warps,
        "THREADS": 32 * num_warps,
        "T": _TYPES[matrices[0].dtype],
        "Pointer": _TYPES[row_ptr.dtype],
        "Column": _TYPES[cols.dtype],
        "P": matrices[0].shape[1],
        "UNIT": all(x.stride(1) == 1 for x in matrices),
    }
    return [
        *arguments,
        len(matrices[2]),
        len(cols),
        len(matrices[1]),
        changes.flag(cols.device.type).data_ptr(),
    ], macros


def _is_symmetric(size: int, i: np.ndarray, j: np.ndarray, k: np.ndarray, c: np.ndarray) -> bool:
    mirrored = np.lexsort((j, k, i))
    return all(np.array_equal(a, b[mirrored]) for a, b in ((j, k), (k, j), (c, c)))


def _has_few_weights(size: int, i: np.ndarray, j: np.ndarray, k: np.ndarray, c: np.ndarray) -> bool:
    """Folding halves some of them."""
    return len(np.union1d(c, c[j == k] / 2)) <= MAX_WEIGHTS


def _packed_rows(
    size: int, i: np.ndarray, j: np.ndarray, k: np.ndarray, c: np.ndarray, symmetric: bool
) -> tuple[np.ndarray, ...]:
    if symmetric:
        i, j, k, c = (array[j >= k] for array in (i, j, k, np.where(j == k, c / 2, c)))
    return np.searchsorted(i, np.arange(size + 1)), j | k << 16, c


def _statements(size: int, i: np.ndarray, j: np.ndarray, k: np.ndarray, c: np.ndarray) -> str:
    """Products that go to the same sums with the same weights are added up first."""
    uses, alike = defaultdict(list), defaultdict(list)
    for row, left, right, weight in zip(i.tolist(), j.tolist(), k.tolist(), c.tolist(), strict=True):
        uses[left, right].append(f"sums[{row}] += T({weight.hex()}) * product;")
    for (left, right), targets in sorted(uses.items()):
        alike["".join(targets)].append(f"a[{left}] * u[{right}]")
    return "".join(f"product = {' + '.join(products)}; {targets}" for targets, products in alike.items())
