"""A user's graph and tensor, from the arrays of an .npz file."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from warptune.kernels.core.dtypes import dtype_name
from warptune.kernels.core.errors import InputError, listing
from warptune.kernels.product_tensor.graph import check_graph
from warptune.kernels.product_tensor.tensor import ProductTensor

Arrays = Mapping[str, np.ndarray]

_ENTRIES = ("i", "j", "k", "c")


def fields_in(arrays: Arrays, given: Mapping[str, Any]) -> dict[str, Any]:
    """The problem's fields: those that the file decides, and the rest as `given`."""
    row_ptr, cols = graph_in(arrays)
    index_dtype = dtype_name(torch.promote_types(row_ptr.dtype, cols.dtype))
    found = {"rows": len(row_ptr) - 1, "entries": len(cols), "index_dtype": index_dtype}
    if (tensor := tensor_in(arrays)) is not None:
        found |= {"basis": "custom", "size": tensor.size, "nonzeros": tensor.nnz}
    elif "variables" not in given:
        raise InputError(
            "The file has no tensor: add the arrays i, j, k and c, or give variables= and degree=."
        )
    if repeated := [name for name in found if name in given]:
        raise InputError(f"The file decides {listing(repeated)}; leave that out.")
    if "shape" in arrays and arrays["shape"].size == 2:
        columns = int(arrays["shape"].ravel()[1])
    else:
        columns = max(len(row_ptr) - 1, int(cols.max()) + 1 if len(cols) else 0)
    check_graph(row_ptr, cols, len(cols), columns)
    return {"columns": columns, **given, **found}


def graph_in(arrays: Arrays) -> tuple[torch.Tensor, torch.Tensor]:
    """Under our names, or those of scipy.sparse.save_npz."""
    names = ("row_ptr", "cols") if "row_ptr" in arrays else ("indptr", "indices")
    if not all(name in arrays for name in names):
        raise InputError(f"The file needs the arrays row_ptr and cols, and has {listing(list(arrays)[:20])}.")
    if "format" in arrays and (layout := _text(arrays["format"])) != "csr":
        raise InputError(f"The file holds a {layout} matrix; save it as csr.")
    vectors = []
    for name in names:
        array = arrays[name]
        if array.ndim != 1 or array.dtype.kind not in "iu":
            raise InputError(f"{name} must be a vector of integers, not {array.dtype} {array.shape}.")
        vectors.append(torch.tensor(array if array.dtype == np.int32 else array.astype(np.int64)))
    if not len(vectors[0]):
        raise InputError(f"{names[0]} is empty; it has one more element than there are rows.")
    return vectors[0], vectors[1]


def tensor_in(arrays: Arrays) -> ProductTensor | None:
    if not any(name in arrays for name in _ENTRIES):
        return None
    if missing := [name for name in _ENTRIES if name not in arrays]:
        raise InputError(f"A tensor is the arrays i, j, k and c, and the file lacks {listing(missing)}.")
    size = arrays["size"].squeeze().tolist() if "size" in arrays else None
    storage = _text(arrays["storage"]) if "storage" in arrays else "full"
    return ProductTensor.from_entries(*[arrays[name] for name in _ENTRIES], size=size, storage=storage)


def _text(array: np.ndarray) -> str:
    return "".join(array.astype(str).ravel()[:20])
