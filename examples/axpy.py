"""A kernel of your own. Try: warptune tune axpy n=2^26 --module examples/axpy.py"""

from dataclasses import dataclass

import torch
import triton
import triton.language as tl

import warptune


@triton.jit
def axpy_kernel(x_ptr: tl.tensor, y_ptr: tl.tensor, out_ptr: tl.tensor, n: int, BLOCK: tl.constexpr) -> None:
    offs = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    inside = offs < n
    tl.store(out_ptr + offs, 2 * tl.load(x_ptr + offs, inside) + tl.load(y_ptr + offs, inside), inside)


@dataclass(frozen=True)
class Axpy:
    n: int


def describe(x: torch.Tensor, y: torch.Tensor) -> Axpy:
    if not all(t.shape == (len(x),) and t.is_contiguous() and t.dtype == torch.float32 for t in (x, y)):
        raise ValueError("axpy takes two contiguous float32 vectors of one length.")
    return Axpy(len(x))


def blocked(problem: Axpy, *tensors: torch.Tensor, block: int, num_warps: int) -> None:
    axpy_kernel[(triton.cdiv(problem.n, block),)](*tensors, problem.n, block, num_warps=num_warps)


def threads_have_work(problem: Axpy, knobs: dict[str, int]) -> bool:
    return knobs["block"] >= 32 * knobs["num_warps"]


kernel = warptune.Kernel(
    name="axpy",
    problem=Axpy,
    describe=describe,
    inputs=lambda p, device: (torch.randn(p.n, device=device), torch.randn(p.n, device=device)),
    output=lambda p, device: torch.empty(p.n, device=device),
    reference=lambda p, x, y: 2 * x.double() + y.double(),
    bytes=lambda p: 12 * p.n,
)
knobs = {"block": [128, 512, 2048, 8192], "num_warps": [1, 2, 4, 8]}
variant = warptune.Variant(name="blocked", launch=blocked, knobs=knobs, constraints=[threads_have_work])
warptune.register(kernel, variant)
