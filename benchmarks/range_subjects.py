"""A matmul with any number of rows, and a softmax over rows of any length, as registered kernels."""

from dataclasses import dataclass
from typing import Any

import torch
import triton
import triton.language as tl

import warptune


@dataclass(frozen=True)
class Product:
    m: int
    n: int = 4096
    k: int = 4096


@triton.jit
def _matmul(
    a_ptr: tl.tensor,
    b_ptr: tl.tensor,
    out_ptr: tl.tensor,
    m: int,
    n: int,
    k: int,
    BLOCK_M: tl.constexpr,
    BLOCK_N: tl.constexpr,
    BLOCK_K: tl.constexpr,
) -> None:
    """Rows of tiles go in groups, for the L2."""
    tiles_m, tiles_n = tl.cdiv(m, BLOCK_M), n // BLOCK_N
    tile_m, tile_n = tl.swizzle2d(
        tl.program_id(0) // tiles_n, tl.program_id(0) % tiles_n, tiles_m, tiles_n, 8
    )
    offs_m = tile_m * BLOCK_M + tl.arange(0, BLOCK_M)[:, None]
    offs_n = tile_n * BLOCK_N + tl.arange(0, BLOCK_N)[None, :]
    a_ptrs = a_ptr + offs_m * k + tl.arange(0, BLOCK_K)[None, :]
    b_ptrs = b_ptr + tl.arange(0, BLOCK_K)[:, None] * n + offs_n
    total = tl.zeros((BLOCK_M, BLOCK_N), tl.float32)
    for _ in range(k // BLOCK_K):
        total = tl.dot(tl.load(a_ptrs, offs_m < m, 0.0), tl.load(b_ptrs), total)
        a_ptrs += BLOCK_K
        b_ptrs += BLOCK_K * n
    tl.store(out_ptr + offs_m * n + offs_n, total.to(out_ptr.dtype.element_ty), offs_m < m)


def matmul(p: Product, a: torch.Tensor, b: torch.Tensor, out: torch.Tensor, **knobs: Any) -> None:
    grid = (triton.cdiv(p.m, knobs["BLOCK_M"]) * (p.n // knobs["BLOCK_N"]),)
    _matmul[grid](a, b, out, p.m, p.n, p.k, **knobs)


def tiles_divide(p: Product, knobs: Any) -> bool:
    return bool(p.n % knobs["BLOCK_N"] == p.k % knobs["BLOCK_K"] == 0)


def accumulator_fits(p: Product, knobs: Any) -> bool:
    return bool(4 <= knobs["BLOCK_M"] * knobs["BLOCK_N"] // (32 * knobs["num_warps"]) <= 128)


def stages_fit(p: Product, knobs: Any) -> bool:
    return bool(
        2 * knobs["num_stages"] * knobs["BLOCK_K"] * (knobs["BLOCK_M"] + knobs["BLOCK_N"]) <= 227 * 1024
    )


def halves(rows: int, columns: int, device: Any) -> torch.Tensor:
    return torch.randn(rows, columns, dtype=torch.float16, device=device)


warptune.register(
    warptune.Kernel(
        name="ranged_matmul",
        problem=Product,
        describe=lambda a, b: Product(len(a), b.shape[1], len(b)),
        inputs=lambda p, device: (halves(p.m, p.k, device), halves(p.k, p.n, device)),
        output=lambda p, device: torch.empty(p.m, p.n, dtype=torch.float16, device=device),
        reference=lambda p, a, b: a.double() @ b.double(),
        bytes=lambda p: 2 * (p.m * p.k + p.k * p.n + p.m * p.n),
    ),
    warptune.Variant(
        name="tiled",
        launch=matmul,
        knobs={
            "BLOCK_M": [16, 32, 64, 128, 256],
            "BLOCK_N": [32, 64, 128, 256],
            "BLOCK_K": [32, 64, 128, 256],
            "num_warps": [4, 8],
            "num_stages": [2, 3, 4, 5],
        },
        constraints=[tiles_divide, accumulator_fits, stages_fit],
    ),
)


@dataclass(frozen=True)
class Rows:
    rows: int
    n: int


@triton.jit
def _softmax(
    x_ptr: tl.tensor, out_ptr: tl.tensor, rows: int, n: int, ROWS: tl.constexpr, BLOCK: tl.constexpr
) -> None:
    """A row's first block stays in registers, and any others are read twice."""
    row = tl.program_id(0) * ROWS + tl.arange(0, ROWS)[:, None]
    offs = tl.arange(0, BLOCK)[None, :]
    source, at = x_ptr + tl.minimum(row, rows - 1) * n + offs, out_ptr + row * n + offs
    first = tl.load(source, offs < n, -float("inf"))
    top = tl.max(first, 1, keep_dims=True)
    total = tl.sum(tl.exp(first - top), 1, keep_dims=True)
    for start in range(BLOCK, n, BLOCK):
        x = tl.load(source + start, start + offs < n, -float("inf"))
        higher = tl.maximum(top, tl.max(x, 1, keep_dims=True))
        total = total * tl.exp(top - higher) + tl.sum(tl.exp(x - higher), 1, keep_dims=True)
        top = higher
    tl.store(at, tl.exp(first - top) / total, (row < rows) & (offs < n))
    for start in range(BLOCK, n, BLOCK):
        x = tl.load(source + start, start + offs < n, 0.0)
        tl.store(at + start, tl.exp(x - top) / total, (row < rows) & (start + offs < n))


def softmax(p: Rows, x: torch.Tensor, out: torch.Tensor, **knobs: Any) -> None:
    _softmax[(triton.cdiv(p.rows, knobs["ROWS"]),)](x, out, p.rows, p.n, **knobs)


def threads_have_a_few_values(p: Rows, knobs: Any) -> bool:
    return bool(1 <= knobs["ROWS"] * knobs["BLOCK"] / (32 * knobs["num_warps"]) <= 64)


warptune.register(
    warptune.Kernel(
        name="ranged_softmax",
        problem=Rows,
        describe=lambda x: Rows(*x.shape),
        inputs=lambda p, device: (torch.randn(p.rows, p.n, device=device),),
        output=lambda p, device: torch.empty(p.rows, p.n, device=device),
        reference=lambda p, x: x.double().softmax(1),
        bytes=lambda p: 8 * p.rows * p.n,
    ),
    warptune.Variant(
        name="blocked",
        launch=softmax,
        knobs={
            "ROWS": [1, 2, 4, 8, 16, 32],
            "BLOCK": [2**power for power in range(4, 14)],
            "num_warps": [1, 2, 4, 8, 16],
        },
        constraints=[threads_have_a_few_values],
    ),
)
