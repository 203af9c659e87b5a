"""Launches the Galerkin kernels that are written in CUDA C++."""

import math
from typing import Any

import numpy as np
import torch

from warptune.kernels import changes
from warptune.kernels.core.integers import cdiv
from warptune.kernels.cuda import read_sources
from warptune.kernels.cuda.kernel import CudaKernel
from warptune.kernels.product_tensor.covering import Tiles, cover
from warptune.kernels.product_tensor.schedule import MAX_WEIGHTS, ZEROS, schedule, shares
from warptune.kernels.product_tensor.statements import by_products, by_sums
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
    problem: Any, tensor: ProductTensor, *operands: torch.Tensor,
    lanes: int, batch: int, staging: str, num_warps: int,
) -> None:  # fmt: skip
    """The tensor is compiled in, values and all."""
    arguments, macros = _prepare(num_warps, *operands)
    itemsize = operands[-1].itemsize
    terms = derived(tensor, by_sums, itemsize) if staging == "sums" else derived(tensor, by_products)
    _UNROLLED[(cdiv(problem.rows * lanes, 32 * num_warps),)](
        *arguments, shared=unrolled_bytes(tensor.size, itemsize, batch, staging, num_warps),
        LANES=lanes, BATCH=batch, STAGED=staging == "entries", SHARED_SUMS=staging == "sums",
        TERMS=terms, VEC=_vector(*operands[2:]), **macros,
    )  # fmt: skip


def unrolled_bytes(size: int, itemsize: int, batch: int, staging: str, num_warps: int) -> int:
    """A staged entry is padded by one vector at most."""
    entries = 32 * batch * (16 + 2 * (size * itemsize + 16))
    return num_warps * {"none": 0, "entries": entries, "sums": 33 * size * itemsize}[staging]


def _vector(*matrices: torch.Tensor) -> int:
    """The elements of A and x that can be read at once."""
    starts = [n for read in matrices[:2] for n in (read.data_ptr() // read.itemsize, read.stride(0))]
    unit = all(x.stride(1) == 1 for x in matrices)
    return math.gcd(16 // matrices[0].itemsize, matrices[0].shape[1], *starts) if unit else 1


def tiles(
    problem: Any, tensor: ProductTensor, *operands: torch.Tensor,
    cores: bool, entries: int, stages: int, held: int, num_warps: int,
) -> None:  # fmt: skip
    """A warp has at most `held` tiles at a time."""
    size, y = tensor.size, operands[-1]
    passes, held = shares(len(derived(tensor, _tiles).strip), num_warps, held)
    if y.is_meta:  # only compiling
        plan: tuple[torch.Tensor, ...] = (*[operands[0]] * 4, y)
    else:
        plan = tables(tensor, y, _schedule, tensor, num_warps, held, cores, y.itemsize)
    weights = derived(tensor, _few_weights)
    arguments, macros = _prepare(num_warps, *operands)
    _TILES[(problem.rows,)](
        *arguments, *plan, shared=tiles_bytes(size, y.itemsize, entries * stages, held, num_warps, weights),
        ENTRIES=entries, STAGES=stages, HELD=held, PASSES=passes, PITCH=_pitch(size, y.itemsize),
        WEIGHTS=weights, FOLD=derived(tensor, _is_symmetric), CORES=cores, ZEROS=ZEROS,
        Cell="double" if cores else "float", REGISTERS=tiles_registers(cores, held), ITEMSIZE=y.itemsize,
        VEC=_vector(*operands[2:]) if cores else 1, **macros,
    )  # fmt: skip


def tiles_bytes(
    size: int, itemsize: int, staged: int, held: int, warps: int, weights: int = MAX_WEIGHTS
) -> int:
    buffers = max(128 * held * warps, 2 * staged * _pitch(size, itemsize))
    return itemsize * (ZEROS + buffers + 1 + size + 32 * warps + weights)


def tiles_registers(cores: bool, held: int) -> int:
    """That a thread may use."""
    return max(48 + 10 * held if cores else 64 + 6 * held, 80)


def _pitch(size: int, itemsize: int) -> int:
    """Four staged lines start in four different quarters of the banks."""
    quarter = 32 // itemsize
    return size + (quarter - size) % (2 * quarter)


def _tiles(size: int, i: np.ndarray, j: np.ndarray, k: np.ndarray, c: np.ndarray) -> Tiles:
    return cover(size, j, k, _is_symmetric(size, i, j, k, c))


def _schedule(*given: Any) -> tuple[np.ndarray, ...]:
    size, i, j, k, c, tensor, warps, held, cores, itemsize = given
    fold, indexed = derived(tensor, _is_symmetric), derived(tensor, _few_weights) > 0
    return schedule(size, i, j, k, c, derived(tensor, _tiles), warps, held, fold, indexed, cores, itemsize)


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


def _few_weights(size: int, i: np.ndarray, j: np.ndarray, k: np.ndarray, c: np.ndarray) -> int:
    """How many differ, with the padding's zero, or 0 if too many to number. Folding halves some."""
    folded = np.where(j == k, c / 2, c) if _is_symmetric(size, i, j, k, c) else c
    count = len(np.union1d(folded, [0]))
    return count if count <= MAX_WEIGHTS else 0


def _packed_rows(
    size: int, i: np.ndarray, j: np.ndarray, k: np.ndarray, c: np.ndarray, symmetric: bool
) -> tuple[np.ndarray, ...]:
    if symmetric:
        i, j, k, c = (array[j >= k] for array in (i, j, k, np.where(j == k, c / 2, c)))
    return np.searchsorted(i, np.arange(size + 1)), j | k << 16, c
