"""A user's kernels, for `check_trust`. It plants a slowdown by editing WASTE, which adds real work."""

from dataclasses import dataclass
from typing import Any

import torch
import triton
import triton.language as tl

import warptune

WASTE = {"triad": 0, "softmax": 0, "matmul": 0}


@triton.jit
def _triad(x_ptr: tl.tensor, y_ptr: tl.tensor, out_ptr: tl.tensor, tiles: int, BLOCK: tl.constexpr) -> None:
    offs = tl.program_id(0) % tiles * BLOCK + tl.arange(0, BLOCK)
    tl.store(out_ptr + offs, tl.load(x_ptr + offs) + 3 * tl.load(y_ptr + offs))


@triton.jit
def _softmax(x_ptr: tl.tensor, out_ptr: tl.tensor, rows: int, COLS: tl.constexpr) -> None:
    offs = tl.program_id(0) % rows * COLS + tl.arange(0, COLS)
    x = tl.load(x_ptr + offs)
    weights = tl.exp(x - tl.max(x))
    tl.store(out_ptr + offs, weights / tl.sum(weights))


@triton.jit
def _matmul(
    a_ptr: tl.tensor, b_ptr: tl.tensor, out_ptr: tl.tensor, n: int, depth: int, BLOCK: tl.constexpr
) -> None:
    offs_m = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)[:, None]
    offs_n = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)[None, :]
    total = tl.zeros((BLOCK, BLOCK), tl.float32)
    for k in range(0, depth, 32):
        offs_k = k + tl.arange(0, 32)
        a = tl.load(a_ptr + offs_m * n + offs_k[None, :], offs_k[None, :] < n, 0.0)
        b = tl.load(b_ptr + offs_k[:, None] * n + offs_n, offs_k[:, None] < n, 0.0)
        total = tl.dot(a, b, total)
    tl.store(out_ptr + offs_m * n + offs_n, total.to(tl.float16))


@dataclass(frozen=True)
class Square:
    n: int


def triad(p: Square, x: Any, y: Any, out: Any, *, BLOCK: int) -> None:
    """Its waste, in thousandths, is tiles that are done twice."""
    tiles = p.n**2 // BLOCK
    _triad[(tiles + tiles * WASTE["triad"] // 1000,)](x, y, out, tiles, BLOCK)


def softmax(p: Square, x: Any, out: Any, *, num_warps: int) -> None:
    """Its waste, in thousandths, is rows that are done twice."""
    _softmax[(p.n + p.n * WASTE["softmax"] // 1000,)](x, out, p.n, p.n, num_warps=num_warps)


def matmul(p: Square, a: Any, b: Any, out: Any, *, BLOCK: int) -> None:
    """Its waste, in thousandths, is steps of the inner loop over padding."""
    _matmul[(p.n // BLOCK, p.n // BLOCK)](a, b, out, p.n, p.n + p.n * WASTE["matmul"] // 1000, BLOCK)


def declare(launch: Any, operands: int, dtype: torch.dtype, reference: Any, **knobs: list[int]) -> None:
    kernel = warptune.Kernel(
        name=launch.__name__,
        problem=Square,
        describe=lambda x, *_: Square(len(x)),
        inputs=lambda p, device: tuple(
            torch.randn(p.n, p.n, dtype=dtype, device=device) for _ in range(operands)
        ),
        output=lambda p, device: torch.empty(p.n, p.n, dtype=dtype, device=device),
        reference=lambda p, *tensors: reference(*(x.double() for x in tensors)),
        bytes=lambda p: (operands + 1) * p.n**2 * dtype.itemsize,
    )
    warptune.register(kernel, warptune.Variant(name="plain", launch=launch, knobs=knobs))


declare(triad, 2, torch.float32, lambda x, y: x + 3 * y, BLOCK=[1024])
declare(softmax, 1, torch.float32, lambda x: x.softmax(1), num_warps=[8])
declare(matmul, 2, torch.float16, lambda a, b: a @ b, BLOCK=[128])
