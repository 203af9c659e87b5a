"""CRS graphs: checking a caller's, and making one to tune on."""

import itertools
from typing import Any
from weakref import WeakKeyDictionary

import torch

from warptune.kernels import changes
from warptune.kernels.core.errors import InputError

# Each storage's views that have passed, and the version and bound that they passed with.
_checked: WeakKeyDictionary[Any, dict[Any, Any]] = WeakKeyDictionary()


def check_graph(row_ptr: torch.Tensor, cols: torch.Tensor, columns: int) -> None:
    """On the CPU at every call. On a GPU, where that takes a synchronisation, once for each graph, and again
    when torch or a kernel has seen a change. Until then, and during capture, a faulty row comes out as NaN.
    """
    if row_ptr.is_cuda and torch.cuda.is_current_stream_capturing():
        return
    passed, view, stamp = _record(row_ptr, "row_ptr", len(cols))
    if passed.get(view) != stamp:
        pointers = row_ptr.cpu()
        if pointers[0] != 0 or pointers[-1] != len(cols):
            raise InputError(
                f"row_ptr must run from 0 to len(cols) = {len(cols)}, "
                f"not from {pointers[0]} to {pointers[-1]}."
            )
        if (falls := pointers.diff() < 0).any():
            raise InputError(f"row_ptr decreases after row {falls.nonzero()[0, 0]}.")
        passed[view] = stamp
    passed, view, stamp = _record(cols, "cols", columns)
    if passed.get(view) != stamp and len(cols):
        low, high = torch.stack(cols.aminmax()).tolist()
        if low < 0 or high >= columns:
            raise InputError(f"cols runs from {low} to {high}, but x has {columns} rows.")
        passed[view] = stamp


def _record(indices: torch.Tensor, role: str, bound: int) -> tuple[dict[Any, Any], Any, Any]:
    """By storage, since a slice or `crow_indices()` is a new object on every call."""
    view = (role, indices.storage_offset(), indices.shape, indices.stride(), indices.dtype)
    stamp = (0 if indices.is_inference() else indices._version, bound, changes.count())
    return _checked.setdefault(indices.untyped_storage(), {}) if indices.is_cuda else {}, view, stamp


def cube_entries(rows: int) -> int | None:
    """The entries of the 27-point graph, if `rows` is a cube."""
    side = round(rows ** (1 / 3))
    return (3 * side - 2) ** 3 if side**3 == rows else None


def sample_graph(rows: int, columns: int, entries: int, device: Any) -> tuple[torch.Tensor, torch.Tensor]:
    """The 27-point graph of a cube where the sizes are its own, and otherwise a band of even rows."""
    if rows == columns and entries == cube_entries(rows):
        side = round(rows ** (1 / 3))
        points = torch.cartesian_prod(*[torch.arange(side, device=device)] * 3)
        near = points[:, None] + torch.tensor(list(itertools.product((-1, 0, 1), repeat=3)), device=device)
        inside = ((near >= 0) & (near < side)).all(2)
        cols = ((near[..., 0] * side + near[..., 1]) * side + near[..., 2])[inside]
        return torch.nn.functional.pad(inside.sum(1).cumsum(0), (1, 0)), cols
    row_ptr = torch.arange(rows + 1, device=device) * entries // rows
    row = torch.repeat_interleave(row_ptr.diff(), output_size=entries)
    return row_ptr, (row * columns // rows + torch.arange(entries, device=device) - row_ptr[row]) % columns
