"""CRS graphs: checking a caller's, and making one to tune on."""

import itertools
from typing import Any

import torch

from warptune.kernels.core.errors import InputError
from warptune.kernels.offsets import check_offsets, is_capturing, record


def check_graph(row_ptr: torch.Tensor, cols: torch.Tensor, entries: int, columns: int) -> None:
    """Until a change on a GPU is seen, and during capture, a faulty row comes out as NaN."""
    check_offsets(row_ptr, "row_ptr", entries, "len(cols)")
    passed, view, stamp = record(cols, "cols", columns)
    if passed.get(view) != stamp and entries and not is_capturing(cols):
        low, high = torch.stack(cols.aminmax()).tolist()
        if low < 0 or high >= columns:
            raise InputError(f"cols runs from {low} to {high}, but x has {columns} rows.")
        passed[view] = stamp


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
