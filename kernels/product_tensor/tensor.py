"""The sparse P x P x P tensor of a stochastic Galerkin operator."""

import hashlib
from collections.abc import Callable
from numbers import Integral
from typing import Any

import numpy as np
import torch

from warptune.kernels.core.errors import InputError, quoted
from warptune.kernels.product_tensor import basis
from warptune.kernels.tensors import require_choice

MAX_REBUILT = 64

_rebuilt: dict[tuple[str, str], "ProductTensor"] = {}


class ProductTensor:
    """Immutable. Build one with `from_basis` or `from_entries`."""

    def __init__(self, size: int, indices: np.ndarray, values: np.ndarray) -> None:
        keys, position = np.unique((indices[0] * size + indices[1]) * size + indices[2], return_inverse=True)
        self._size = size
        self._indices = np.stack(np.unravel_index(keys, (size,) * 3))
        self._entries = (*self._indices, np.bincount(position, values, len(keys)))
        self._name = hashlib.sha256(b"%d " % size + keys.tobytes() + self._entries[3].tobytes()).hexdigest()
        self._basis: tuple[str, int, int] | None = None
        self._powers: np.ndarray | None = None
        self._tables: dict[Any, Any] = {}

    @classmethod
    def from_basis(
        cls,
        family: str,
        variables: int,
        degree: int,
        *,
        alpha: float | None = None,
        beta: float | None = None,
    ) -> "ProductTensor":
        """The triple products of the orthonormal polynomials of total degree up to `degree`.

        `family` is "legendre", "hermite" (probabilists') or "jacobi", with weight (1-x)^alpha (1+x)^beta.
        """
        powers, indices, values = basis.build(family, variables, degree, alpha, beta)
        tensor = cls(len(powers), indices, values)
        # For tuning only the pattern counts, and a symmetric Jacobi weight has Legendre's.
        pattern = "legendre" if family == "jacobi" and alpha == beta else family
        tensor._basis, tensor._powers = (pattern, int(variables), int(degree)), powers
        tensor._name += f" {pattern} {variables} {degree}"
        return tensor

    @classmethod
    def from_entries(
        cls, i: Any, j: Any, k: Any, values: Any, *, size: int | None = None, storage: str = "full"
    ) -> "ProductTensor":
        """C[i, j, k] = values; repeats add up. With "stokhos" storage j >= k and the diagonal is halved."""
        require_choice("storage", storage, ("full", "stokhos"))
        i, j, k, values = arrays = [_array(item) for item in (i, j, k, values)]
        if any(array.ndim != 1 or len(array) != len(values) for array in arrays):
            raise InputError(
                f"i, j, k and values must be vectors of one length, not {[a.shape for a in arrays]}."
            )
        if len(values) and (
            any(a.dtype.kind not in "iu" for a in (i, j, k)) or values.dtype.kind not in "iuf"
        ):
            raise InputError("i, j and k must be integers, and values real numbers.")
        if len(values) > basis.MAX_ENTRIES or not np.isfinite(values).all():
            raise InputError(f"values must be at most {basis.MAX_ENTRIES:,} finite numbers.")
        indices = np.stack([i, j, k]).astype(np.int64)
        size = int(indices.max(initial=0)) + 1 if size is None else size
        if not isinstance(size, Integral) or not 1 <= size <= basis.MAX_BASIS:
            raise InputError(f"size={quoted(size)} must be a whole number from 1 to {basis.MAX_BASIS:,}.")
        if ((indices < 0) | (indices >= size)).any():
            raise InputError(f"Indices run from {indices.min()} to {indices.max()}, outside 0 to {size - 1}.")
        if storage == "stokhos":
            if (j < k).any():
                raise InputError(f"Entry {np.argmax(j < k)} has j < k, which storage='stokhos' leaves out.")
            indices, values = np.concatenate([indices, indices[[0, 2, 1]]], axis=1), np.tile(values, 2)
        return cls(int(size), indices, values.astype(np.float64))

    @property
    def size(self) -> int:
        """P, the number of basis polynomials."""
        return self._size

    @property
    def nnz(self) -> int:
        return len(self._entries[0])

    @property
    def multi_indices(self) -> torch.Tensor | None:
        """[P, variables]: each polynomial's degree in each variable, or None for a tensor from entries.

        The order is by total degree, and within one degree by falling degree in the first variable,
        then in the second: 1, x, y, x^2, xy, y^2.
        """
        return None if self._powers is None else torch.tensor(self._powers)

    def entries(self) -> tuple[torch.Tensor, ...]:
        """i, j, k and the float64 values of every non-zero, sorted."""
        return tuple(torch.tensor(array) for array in self._entries)

    def __repr__(self) -> str:
        return f"ProductTensor(size={self.size}, nnz={self.nnz})"


def parts(tensor: ProductTensor) -> tuple[torch.Tensor, torch.Tensor, str]:
    """As a traced graph holds it: its indices, its values, and a name made of their hash and its basis."""
    return torch.as_tensor(tensor._indices), torch.as_tensor(tensor._entries[3]), tensor._name


def from_parts(indices: torch.Tensor, values: torch.Tensor, size: int, name: str, axes: str) -> ProductTensor:
    """With its axes in an order such as "kji". That leaves the tensor of a basis as it is."""
    _, *of_basis = name.split()
    axes = "ijk" if of_basis else axes
    if (tensor := _rebuilt.get((name, axes))) is None:
        if len(_rebuilt) >= MAX_REBUILT:
            _rebuilt.clear()
        tensor = ProductTensor(size, _array(indices)[["ijk".index(axis) for axis in axes]], _array(values))
        tensor._basis = (of_basis[0], int(of_basis[1]), int(of_basis[2])) if of_basis else None
        _rebuilt[name, axes] = tensor
    return tensor


def derived(tensor: ProductTensor, function: Callable[..., Any], *options: int) -> Any:
    """`function(size, i, j, k, values, *options)`, worked out once."""
    if (key := (function, options)) not in tensor._tables:
        tensor._tables[key] = function(tensor.size, *tensor._entries, *options)
    return tensor._tables[key]


def tables(
    tensor: ProductTensor,
    like: torch.Tensor,
    layout: Callable[..., tuple[np.ndarray, ...]],
    *options: Any,
) -> tuple[torch.Tensor, ...]:
    """`layout(size, i, j, k, values, *options)` on `like`'s device, made once. Floats take its dtype."""
    key = (layout, options, like.dtype, like.device)
    if key not in tensor._tables:
        if like.is_cuda and torch.cuda.is_current_stream_capturing():
            raise InputError(
                "The ProductTensor is not on the GPU yet; make the same call once before capturing."
            )
        arrays = layout(tensor.size, *tensor._entries, *options)
        tensor._tables[key] = tuple(
            torch.tensor(array, dtype=like.dtype if array.dtype.kind == "f" else torch.int32).to(like.device)
            for array in arrays
        )
    return tensor._tables[key]


def _array(values: Any) -> np.ndarray:
    return values.numpy(force=True) if isinstance(values, torch.Tensor) else np.asarray(values)
