"""The Galerkin multiply as Stokhos launches it, and in plain torch."""

from collections.abc import Callable
from typing import Any

import torch

from warptune.kernels.product_tensor import heuristic, launches

Run = Callable[[], torch.Tensor]

REGISTERS = 40


def stokhos(kernel: str, problem: Any, inputs: tuple[Any, ...]) -> list[Run] | None:
    """Its heuristic has no table for the H100, so both readings race: with 48 KiB a block, and with all."""
    if kernel != "galerkin_matvec":
        return None
    _, j, k, _ = inputs[0].entries()
    stored, out = int((j >= k).sum()) // problem.size, problem.output(inputs[-1].device)

    def launcher(choice: heuristic.Choice) -> Run:
        def run() -> torch.Tensor:
            launches.stokhos(
                problem,
                *inputs,
                out,
                block=choice.block,
                lanes=choice.lanes,
                stage_a=True,
                num_warps=choice.warps,
            )
            return out

        return run

    tables = [heuristic.DEVICES[name] for name in ("h100_48k", "h100_optin")]
    return [
        *map(
            launcher,
            {heuristic.choose(table, problem.size, stored, out.itemsize, REGISTERS) for table in tables},
        )
    ]


def bmm_then_matmul(inputs: tuple[Any, ...], out: torch.Tensor, rows: int) -> Run:
    """Rows are padded to one length beforehand, and taken `rows` at a time."""
    tensor, row_ptr, cols, values, x = inputs
    size, longest = tensor.size, int(row_ptr.diff().max())
    entry = row_ptr[:-1, None] + torch.arange(longest, device=x.device)
    live, entry = entry < row_ptr[1:, None], entry.clamp(max=len(cols) - 1)
    padded, columns = (values[entry] * live[..., None]).mT, cols[entry].long()
    i, j, k, c = (array.to(x.device) for array in tensor.entries())
    dense = x.new_zeros(size * size, size).index_put_((j * size + k, i), c.to(x.dtype))

    def run() -> torch.Tensor:
        for a, at, y in zip(padded.split(rows), columns.split(rows), out.split(rows), strict=True):
            torch.mm(torch.bmm(a, x[at]).flatten(1), dense, out=y)
        return out

    return run
