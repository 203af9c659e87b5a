"""Triton kernels that double. The variants of one have planted faults, and the other's needs a constraint."""

import time
from dataclasses import dataclass, replace

import torch
import triton
import triton.language as tl

import warptune
from warptune.kernels.core import registry


@dataclass(frozen=True)
class Size:
    n: int


@triton.jit
def _double(x_ptr, out_ptr, n, BLOCK: tl.constexpr, FAULT: tl.constexpr):
    offs = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    mask = offs < n
    tl.static_assert(FAULT != "uncompilable", "planted")
    if FAULT == "wrong":
        mask = mask & (offs % 2 == 0)
    if FAULT == "crashes":
        out_ptr += 1 << 40
    if FAULT == "hangs":
        while tl.load(x_ptr, volatile=True) > 0:
            pass
    if FAULT == "too_large":
        wide = tl.load(x_ptr + tl.arange(0, 65536) % n)
        tl.store(out_ptr + offs, tl.gather(wide, (offs * 7919) % 65536, 0), mask)
    tl.store(out_ptr + offs, 2 * tl.load(x_ptr + offs, mask), mask)


def planted(fault, **knobs):
    def launch(problem, x, out, *, block=1024, host_delay_us=0):
        time.sleep(host_delay_us / 1e6)
        _double[(triton.cdiv(problem.n, block),)](x, out, problem.n, block, fault)

    return warptune.Variant(name=fault, launch=launch, knobs=knobs)


warptune.register(
    warptune.Kernel(
        name="gpu_minefield",
        problem=Size,
        describe=lambda x: Size(len(x)),
        inputs=lambda p, device: (torch.empty(p.n, device=device).uniform_(1, 2),),
        output=lambda p, device: torch.empty(p.n, device=device),
        reference=lambda p, x: x + x,
        bytes=lambda p: 8 * p.n,
    ),
    planted("honest", block=[128, 1024], host_delay_us=[0, 200]),
    *map(planted, ["wrong", "crashes", "hangs", "too_large", "uncompilable"]),
)


def _in_groups(problem, x, out, *, group, block):
    """It leaves out a last group that is not whole. Larger groups get larger blocks, which are faster."""
    n = problem.n // group * group
    _double[(triton.cdiv(n, block * group),)](x, out, n, block * group, "honest", num_warps=1)


def groups_are_whole(problem, knobs):
    return problem.n % knobs["group"] == 0


warptune.register(
    replace(registry.get("gpu_minefield"), name="gpu_groups"),
    warptune.Variant(
        name="groups",
        launch=_in_groups,
        knobs={"group": [1, 4], "block": [32, 64]},
        constraints=[groups_are_whole],
    ),
)
