"""Registers kernels as people write them, from the files in sources/."""

from dataclasses import dataclass
from pathlib import Path

import torch

import warptune
from warptune.kernels.core.integers import cdiv

SOURCES = Path(__file__).with_name("sources")
STENCIL = warptune.CudaKernel("heat::step", SOURCES / "stencil.cu", include=[SOURCES / "include"])
MATMUL = warptune.CudaKernel("matmul<tile>", SOURCES / "matmul.cu")
TOTAL = warptune.CudaKernel("total", SOURCES / "reduction.cu")
SPMV = warptune.CudaKernel("spmv", SOURCES / "spmv.cu")
PNPOLY = warptune.CudaKernel("pnpoly", SOURCES / "pnpoly.cu", options=["-DVERTICES=12"])


@dataclass(frozen=True)
class Size:
    n: int


def stencil(p, u, out, *, depth):
    block = 8, 4, depth
    STENCIL[[cdiv(p.n, size) for size in block], block](out, u, (p.n, p.n, p.n, 0.125))


def stencil_reference(p, u):
    u = u.double()
    return u + (sum(u.roll(by, axis) for by in (1, -1) for axis in range(3)) - 6 * u) / 8


def matmul(p, a, b, out, *, tile):
    MATMUL[(cdiv(p.n, tile),) * 2, (tile, tile)](out, a, b, p.n, 2, tile=tile)


def total(p, x, out, *, blocks):
    sums = torch.empty(blocks, device=x.device)
    TOTAL[(blocks,), (128,)](sums, x, p.n, block_size_x=128)
    TOTAL[(1,), (128,)](out, sums, blocks, block_size_x=128)


def spmv(p, x, starts, columns, values, out, *, lanes):
    SPMV[(cdiv(p.n * lanes, 128),)](out, (p.n, starts, columns, values), x, lanes=lanes)


def spmv_inputs(p, device):
    """Five entries a row."""
    starts = torch.arange(0, 5 * p.n + 1, 5, device=device)
    columns = torch.randint(p.n, (5 * p.n,), dtype=torch.int32, device=device)
    return torch.randn(p.n, device=device), starts, columns, torch.randn(5 * p.n, device=device)


def pnpoly(p, points, vertices, out, *, block_size_x):
    PNPOLY[(cdiv(p.n, block_size_x),), (block_size_x,)](
        out, points, p.n, constants={"d_vertices": vertices}, block_size_x=block_size_x
    )


def pnpoly_inputs(p, device):
    """Small integers keep the arithmetic exact, and no point is level with a vertex."""
    points, vertices = (torch.randint(100, (n, 2), device=device).float() for n in (p.n, 12))
    return points + 0.5, vertices


def pnpoly_reference(p, points, vertices):
    (x, y), (ax, ay), (bx, by) = points.T[:, :, None], vertices.T, vertices.roll(1, 0).T
    side = (bx - ax) * (y - ay) - (x - ax) * (by - ay)
    return ((((ay > y) != (by > y)) & ((side > 0) == (by > ay))).sum(1) % 2).int()


def kernel(name, inputs, output, reference):
    return warptune.Kernel(
        name=f"classic_{name}",
        problem=Size,
        describe=lambda first, *_: Size(len(first)),
        inputs=inputs,
        output=output,
        reference=reference,
        bytes=lambda p: 4 * p.n,
    )


def variant(launch, **knobs):
    return warptune.Variant(name="written", launch=launch, knobs=knobs, replayable=True)


warptune.register(
    kernel(
        "stencil",
        lambda p, device: (torch.randn(p.n, p.n, p.n, device=device),),
        lambda p, device: torch.empty(p.n, p.n, p.n, device=device),
        stencil_reference,
    ),
    variant(stencil, depth=[2, 4]),
)
warptune.register(
    kernel(
        "matmul",
        lambda p, device: tuple(
            torch.randn(p.n, p.n, device=device, dtype=dtype) for dtype in (torch.half, torch.bfloat16)
        ),
        lambda p, device: torch.empty(p.n, p.n, device=device),
        lambda p, a, b: 2 * a.double() @ b.double(),
    ),
    variant(matmul, tile=[8, 16]),
)
warptune.register(
    kernel(
        "reduction",
        lambda p, device: (torch.rand(p.n, device=device),),
        lambda p, device: torch.empty(1, device=device),
        lambda p, x: x.double().sum(0, keepdim=True),
    ),
    variant(total, blocks=[3, 8]),
)
warptune.register(
    kernel(
        "spmv",
        spmv_inputs,
        lambda p, device: torch.empty(p.n, device=device),
        lambda p, x, starts, columns, values: (values.double() * x[columns.long()]).view(-1, 5).sum(1),
    ),
    variant(spmv, lanes=[1, 4]),
)
warptune.register(
    kernel(
        "pnpoly",
        pnpoly_inputs,
        lambda p, device: torch.empty(p.n, dtype=torch.int32, device=device),
        pnpoly_reference,
    ),
    variant(pnpoly, block_size_x=[64, 256]),
)

PROBLEMS = {
    "convolution": {"size": 75},
    "classic_stencil": {"n": 13},
    "classic_matmul": {"n": 37},
    "classic_reduction": {"n": 5003},
    "classic_spmv": {"n": 301},
    "classic_pnpoly": {"n": 1001},
}
