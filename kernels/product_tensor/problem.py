"""y[r, i] = sum over the entries e = (r, c) of row r, and over j and k, of C[i, j, k] A[e, j] x[c, k].

A is [entries, P], x is [columns, P] and y is [rows, P].
"""

import functools
import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch

from warptune.kernels.core.dtypes import EPSILON, ITEMSIZE, dtype_name
from warptune.kernels.core.errors import InputError, quoted
from warptune.kernels.core.fields import about
from warptune.kernels.core.integers import cdiv
from warptune.kernels.product_tensor import basis
from warptune.kernels.product_tensor.graph import check_graph, cube_entries, sample_graph
from warptune.kernels.product_tensor.own_inputs import Arrays, fields_in, graph_in, tensor_in
from warptune.kernels.product_tensor.tensor import ProductTensor
from warptune.kernels.tensors import fill_random, require_dtype

DTYPES = ("float32", "float64")
INDEX_DTYPES = ("int32", "int64")


@dataclass(frozen=True, kw_only=True)
class GalerkinProblem:
    rows: int = field(metadata=about("of the matrix, such as 32^3"))
    columns: int | None = field(default=None, metadata=about("of the matrix; as many as rows if left out"))
    entries: int | None = field(default=None, metadata=about("of the matrix; a 27-point graph's if left out"))
    basis: str = field(
        default="legendre",
        metadata=about("the tensor's family", role="layout", choices=(*basis.FAMILIES, "custom")),
    )
    variables: int | None = field(default=None, metadata=about("of the basis"))
    degree: int | None = field(default=None, metadata=about("of the basis", role="axis"))
    size: int | None = field(default=None, metadata=about("P; needed for basis=custom"))
    nonzeros: int | None = field(default=None, metadata=about("of the tensor; needed for basis=custom"))
    dtype: str = field(default="float64", metadata=about("of the values and x", choices=DTYPES))
    index_dtype: str = field(
        default="int32", metadata=about("of the graph", role="layout", choices=INDEX_DTYPES)
    )
    deterministic: bool = field(default=False, metadata=about("the same bits across runs and retunes"))

    def __post_init__(self) -> None:
        require_dtype(self.dtype, DTYPES, "galerkin_matvec")
        require_dtype(self.index_dtype, INDEX_DTYPES, "A graph")
        filled: dict[str, int | None] = {}
        if self.columns is None:
            filled["columns"] = self.rows
        if self.entries is None:
            filled["entries"] = cube_entries(self.rows) or 27 * self.rows
        if self.basis != "custom":
            if self.variables is None or self.degree is None:
                raise InputError(
                    f"basis={self.basis} needs variables and degree, as in variables=3 degree=5."
                )
            tensor = _basis_tensor(self.basis, self.variables, self.degree)
            if self.size not in (None, tensor.size) or self.nonzeros not in (None, tensor.nnz):
                raise InputError(f"That basis has size={tensor.size} nonzeros={tensor.nnz}; leave both out.")
            filled |= {"size": tensor.size, "nonzeros": tensor.nnz}
        elif self.size is None or self.nonzeros is None or self.variables or self.degree:
            raise InputError("basis=custom needs size and nonzeros, and takes no variables or degree.")
        elif self.size > basis.MAX_BASIS or self.nonzeros > min(self.size**3, 2 * basis.MAX_ENTRIES):
            raise InputError(f"size={self.size} nonzeros={self.nonzeros} is more than a ProductTensor holds.")
        for name, value in filled.items():
            object.__setattr__(self, name, value)
        if self.index_dtype == "int32" and max(self.counts[1:3]) >= 2**31:
            raise InputError("A graph of 2^31 entries or columns needs index_dtype=int64.")

    @functools.cached_property
    def counts(self) -> tuple[int, ...]:
        """rows, columns, entries, P and the tensor's non-zeros, all filled in."""
        return tuple(n or 0 for n in (self.rows, self.columns, self.entries, self.size, self.nonzeros))

    def axes(self) -> tuple[int, ...]:
        rows, _, entries, size, nonzeros = self.counts
        return rows, cdiv(entries, max(rows, 1)), cdiv(nonzeros, size), size

    load = staticmethod(fields_in)

    def inputs(self, device: Any, arrays: Arrays | None = None) -> tuple[Any, ...]:
        rows, columns, entries, size, nonzeros = self.counts
        tensor: Any
        if self.basis == "custom":
            tensor = _random_tensor(size, nonzeros) if arrays is None else _tensor_in(arrays)
        else:
            tensor = _basis_tensor(self.basis, self.variables, self.degree)
        dtype, index = getattr(torch, self.dtype), getattr(torch, self.index_dtype)
        row_ptr, cols = (torch.empty(n, dtype=index, device=device) for n in (rows + 1, entries))
        values, x = (torch.empty(n, size, dtype=dtype, device=device) for n in (entries, columns))
        if not x.is_meta:
            row_ptr[:], cols[:] = (
                sample_graph(rows, columns, entries, device) if arrays is None else graph_in(arrays)
            )
            check_graph(row_ptr, cols, entries, columns)
            fill_random(values)
            # So that `tolerance` knows the size of y, also for a tensor from a file.
            values /= float(tensor.entries()[3].norm()) / math.sqrt(size) or 1.0
            fill_random(x)
        return tensor, row_ptr, cols, values, x

    def output(self, device: Any) -> torch.Tensor:
        return torch.empty(self.rows, self.counts[3], dtype=getattr(torch, self.dtype), device=device)

    def reference(
        self,
        tensor: ProductTensor,
        row_ptr: torch.Tensor,
        cols: torch.Tensor,
        values: torch.Tensor,
        x: torch.Tensor,
    ) -> torch.Tensor:
        """Every term by itself, in float64, a slice of the entries at a time."""
        i, j, k, c = (array.to(x.device) for array in tensor.entries())
        row = torch.repeat_interleave(row_ptr.diff().long(), output_size=len(cols))
        y = torch.zeros(self.rows, tensor.size, dtype=torch.float64, device=x.device)
        step = max(1, 2**25 // max(tensor.nnz, tensor.size))
        for first in range(0, len(cols), step):
            part = slice(first, first + step)
            a, u = values[part].double().T.contiguous(), x[cols[part]].double().T.contiguous()
            y.index_add_(0, row[part], torch.zeros_like(a).index_add_(0, i, a[j] * u[k] * c[:, None]).T)
        return y

    def tolerance(self) -> tuple[float, float]:
        """A few roundings, of an element or of a typical one: a row's entries each add a term of size one."""
        rows, _, entries, _, _ = self.counts
        rtol = 128 * EPSILON[self.dtype]
        return rtol, rtol * math.sqrt(entries / max(rows, 1))

    def guard(self, _: ProductTensor, row_ptr: torch.Tensor, cols: torch.Tensor, *__: torch.Tensor) -> None:
        check_graph(row_ptr, cols, self.counts[2], self.counts[1])

    def bytes(self) -> int:
        rows, columns, entries, size, _ = self.counts
        graph = (rows + 1 + entries) * ITEMSIZE[self.index_dtype]
        return (rows + columns + entries) * size * ITEMSIZE[self.dtype] + graph

    def flops(self) -> int:
        """Nominal: two multiplies and an add for every term of the definition."""
        return 3 * self.counts[2] * self.counts[4]


def describe(
    tensor: Any,
    row_ptr: torch.Tensor,
    cols: torch.Tensor,
    values: torch.Tensor,
    x: torch.Tensor,
    **options: Any,
) -> GalerkinProblem:
    if not isinstance(tensor, ProductTensor):
        raise InputError(f"tensor must be a ProductTensor, not {quoted(tensor)}.")
    if row_ptr.dim() != 1 or cols.dim() != 1 or not len(row_ptr):
        raise InputError(
            f"row_ptr and cols must be vectors, not {tuple(row_ptr.shape)} and {tuple(cols.shape)}."
        )
    if values.shape != (len(cols), tensor.size) or x.dim() != 2 or x.shape[1] != tensor.size:
        raise InputError(
            f"With P = {tensor.size}, values must be ({len(cols)}, P) and x (columns, P), "
            f"not {tuple(values.shape)} and {tuple(x.shape)}."
        )
    if values.dtype != x.dtype:
        raise InputError(
            f"values is {dtype_name(values.dtype)} and x is {dtype_name(x.dtype)}; make them one dtype."
        )
    require_dtype(dtype_name(row_ptr.dtype), INDEX_DTYPES, "row_ptr")
    require_dtype(dtype_name(cols.dtype), INDEX_DTYPES, "cols")
    family, variables, degree = tensor._basis or ("custom", None, None)
    return GalerkinProblem(
        rows=len(row_ptr) - 1, columns=len(x), entries=len(cols), basis=family, variables=variables,
        degree=degree, size=tensor.size, nonzeros=tensor.nnz, dtype=dtype_name(x.dtype),
        index_dtype=dtype_name(torch.promote_types(row_ptr.dtype, cols.dtype)), **options,
    )  # fmt: skip


_tensor_in = functools.lru_cache(maxsize=1)(tensor_in)


@functools.lru_cache(maxsize=8)
def _basis_tensor(family: str, variables: int, degree: int) -> ProductTensor:
    weight = {"alpha": 1.0, "beta": 2.0} if family == "jacobi" else {}
    return ProductTensor.from_basis(family, variables, degree, **weight)


@functools.lru_cache(maxsize=8)
def _random_tensor(size: int, nonzeros: int) -> ProductTensor:
    random = np.random.default_rng(0)
    indices = np.stack(np.unravel_index(random.choice(size**3, nonzeros, replace=False), (size,) * 3))
    return ProductTensor(size, indices, random.uniform(0.5, 1.5, nonzeros))
