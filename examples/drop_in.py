"""A kernel under `warptune.autotune`. Run it twice: the second process times nothing.

Or tune it ahead of time: warptune tune softmax rows=4096 cols=1000 --module examples/drop_in.py
"""

from typing import Any

import torch
import triton
import triton.language as tl

import warptune


def inputs(rows: int, cols: int, device: Any, dtype: torch.dtype = torch.float32) -> tuple[Any, ...]:
    x = torch.randn(rows, cols, dtype=dtype, device=device)
    return (rows,), (x, torch.empty_like(x), rows, cols)


@warptune.autotune(
    configs=[triton.Config({"BLOCK": block}, num_warps=w) for block in (256, 1024, 4096) for w in (2, 4, 8)],
    key=["rows", "cols"],
    reference=lambda args: {"out_ptr": args["x_ptr"].double().softmax(1)},  # optional
    inputs=inputs,  # optional
)
@triton.jit
def softmax(x_ptr: tl.tensor, out_ptr: tl.tensor, rows: int, cols: int, BLOCK: tl.constexpr) -> None:
    row, offs = tl.program_id(0).to(tl.int64) * cols, tl.arange(0, BLOCK)
    top, total = float("-inf"), 0.0
    for start in range(0, cols, BLOCK):
        x = tl.load(x_ptr + row + start + offs, start + offs < cols, float("-inf")).to(tl.float32)
        new_top = tl.maximum(top, tl.max(x))
        top, total = new_top, total * tl.exp(top - new_top) + tl.sum(tl.exp(x - new_top))
    for start in range(0, cols, BLOCK):
        x = tl.load(x_ptr + row + start + offs, start + offs < cols).to(tl.float32)
        tl.store(out_ptr + row + start + offs, tl.exp(x - top) / total, start + offs < cols)


if __name__ == "__main__":
    on_gpu = torch.cuda.is_available()  # on the CPU, set TRITON_INTERPRET=1
    grid, (x, out, *sizes) = inputs(4096 if on_gpu else 4, 1000, "cuda" if on_gpu else "cpu")
    softmax[grid](x, out, *sizes)
    torch.testing.assert_close(out, x.softmax(1))
    print(f"{softmax.origin}, checked against the {softmax.checked_against}: {softmax.best_config}")
