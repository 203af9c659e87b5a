"""A 25-point stencil and a matmul, each with one list of configs that every tuner is given."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
import triton
import triton.language as tl

RADIUS = tl.constexpr(4)


@triton.jit
def stencil25(
    x_ptr: tl.tensor,
    out_ptr: tl.tensor,
    n: int,
    BLOCK_X: tl.constexpr,
    BLOCK_Y: tl.constexpr,
    PLANES: tl.constexpr,
) -> None:
    """A star of radius 4 on an n^3 grid that is zero outside. A neighbour at distance d weighs 1 / d."""
    xs = tl.program_id(0) * BLOCK_X + tl.arange(0, BLOCK_X)[None, :]
    ys = tl.program_id(1) * BLOCK_Y + tl.arange(0, BLOCK_Y)[:, None]
    inside, first = (xs < n) & (ys < n), tl.program_id(2) * PLANES
    for plane in range(tl.minimum(PLANES, n - first)):
        z = first + plane + tl.zeros((1, 1), tl.int32)  # Triton 3.9's interpreter fails on a scalar mask
        offs = (z * n + ys) * n + xs
        at = x_ptr + offs
        total = tl.load(at, inside, 0.0)
        for d in tl.static_range(1, RADIUS + 1):
            ring = tl.load(at - d, inside & (xs >= d), 0.0) + tl.load(at + d, inside & (xs + d < n), 0.0)
            ring += tl.load(at - d * n, inside & (ys >= d), 0.0)
            ring += tl.load(at + d * n, inside & (ys + d < n), 0.0)
            ring += tl.load(at - d * n * n, inside & (z >= d), 0.0)
            ring += tl.load(at + d * n * n, inside & (z + d < n), 0.0)
            total += ring * (1.0 / d)
        tl.store(out_ptr + offs, total, inside)


def stencil_reference(x: torch.Tensor) -> torch.Tensor:
    wide = x.double()
    total = wide.clone()
    for axis, d in itertools.product(range(3), range(1, RADIUS.value + 1)):
        length = len(x) - d
        total.narrow(axis, d, length).add_(wide.narrow(axis, 0, length), alpha=1 / d)
        total.narrow(axis, 0, length).add_(wide.narrow(axis, d, length), alpha=1 / d)
    return total


@triton.jit
def matmul(
    a_ptr: tl.tensor,
    b_ptr: tl.tensor,
    out_ptr: tl.tensor,
    n: int,
    BLOCK_M: tl.constexpr,
    BLOCK_N: tl.constexpr,
    BLOCK_K: tl.constexpr,
    GROUP_M: tl.constexpr,
) -> None:
    """Square matrices whose size is a multiple of every block. Rows of tiles go in groups, for the L2."""
    tiles_m, tiles_n = n // BLOCK_M, n // BLOCK_N
    tile_m, tile_n = tl.swizzle2d(
        tl.program_id(0) // tiles_n, tl.program_id(0) % tiles_n, tiles_m, tiles_n, GROUP_M
    )
    offs_m = tile_m * BLOCK_M + tl.arange(0, BLOCK_M)[:, None]
    offs_n = tile_n * BLOCK_N + tl.arange(0, BLOCK_N)[None, :]
    a_ptrs = a_ptr + offs_m * n + tl.arange(0, BLOCK_K)[None, :]
    b_ptrs = b_ptr + tl.arange(0, BLOCK_K)[:, None] * n + offs_n
    total = tl.zeros((BLOCK_M, BLOCK_N), tl.float32)
    for _ in range(n // BLOCK_K):
        total = tl.dot(tl.load(a_ptrs), tl.load(b_ptrs), total)
        a_ptrs += BLOCK_K
        b_ptrs += BLOCK_K * n
    tl.store(out_ptr + offs_m * n + offs_n, total.to(out_ptr.dtype.element_ty))


@dataclass(frozen=True)
class Size:
    n: int


@dataclass(frozen=True)
class Subject:
    """`sane` leaves out what no author would list, and so what would only slow Triton's tuner down."""

    n: int
    jit: Any
    grid: Callable[[Any], tuple[int, ...]]
    inputs: Callable[[Size, Any], tuple[torch.Tensor, ...]]
    reference: Callable[..., torch.Tensor]
    knobs: dict[str, list[int]]
    sane: Callable[[Any, Any], bool]

    @cached_property
    def configs(self) -> list[triton.Config]:
        points = (dict(zip(self.knobs, p, strict=True)) for p in itertools.product(*self.knobs.values()))
        options = ("num_warps", "num_stages")
        return [
            triton.Config(
                {name: value for name, value in point.items() if name not in options},
                **{name: point[name] for name in options},
            )
            for point in points
            if self.sane(Size(self.n), point)
        ]


def threads_have_a_few_points(problem: Size, knobs: Any) -> bool:
    return 1 <= knobs["BLOCK_X"] * knobs["BLOCK_Y"] / (32 * knobs["num_warps"]) <= 8


def accumulator_fits(problem: Size, knobs: Any) -> bool:
    return 16 <= knobs["BLOCK_M"] * knobs["BLOCK_N"] // (32 * knobs["num_warps"]) <= 128


def stencil_grid(meta: Any) -> tuple[int, ...]:
    return tuple(triton.cdiv(meta["n"], meta[name]) for name in ("BLOCK_X", "BLOCK_Y", "PLANES"))


def matmul_grid(meta: Any) -> tuple[int, ...]:
    return (meta["n"] // meta["BLOCK_M"] * (meta["n"] // meta["BLOCK_N"]),)


SUBJECTS = {
    "stencil": Subject(
        400,
        stencil25,
        stencil_grid,
        lambda p, device: (torch.randn(p.n, p.n, p.n, device=device),),
        stencil_reference,
        {
            "BLOCK_X": [16, 32, 64, 128],
            "BLOCK_Y": [2, 4, 8, 16],
            "PLANES": [1, 4, 16, 50],
            "num_warps": [1, 2, 4, 8],
            "num_stages": [1, 2],
        },
        threads_have_a_few_points,
    ),
    "matmul": Subject(
        4096,
        matmul,
        matmul_grid,
        lambda p, device: tuple(torch.randn(p.n, p.n, dtype=torch.float16, device=device) for _ in range(2)),
        lambda a, b: a.double() @ b.double(),
        {
            "BLOCK_M": [64, 128, 256],
            "BLOCK_N": [64, 128, 256],
            "BLOCK_K": [32, 64, 128],
            "GROUP_M": [1, 8],
            "num_warps": [4, 8],
            "num_stages": [2, 3, 4, 5],
        },
        accumulator_fits,
    ),
}
