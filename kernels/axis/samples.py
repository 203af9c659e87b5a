"""Random inputs on which a wrong scan or reduction shows, and how close a right one comes."""

import math

import torch

from warptune.kernels.core.dtypes import EPSILON, INTEGERS, dtype_name, working_dtype
from warptune.kernels.tensors import fill_random


def fill_for(op: str, n: int, x: torch.Tensor, *, reverse: bool = False, rounded: bool = False) -> None:
    """Plain noise would send a product to zero, and saturate `max` or `or` within a few terms.

    Integers that are to be `rounded` to floats have size one, like the floats.
    """
    fill_random(x)
    if x.is_complex():
        turns = torch.tensor([1, 1j, -1, -1j], dtype=x.dtype, device=x.device)
        x.copy_(turns[torch.randint(4, x.shape, device=x.device)]).masked_fill_(_rare(x, n), 0.5)
    elif op in ("prod", "gain") and x.is_floating_point():
        x.sign_().masked_fill_(x == 0, 1).masked_fill_(_rare(x, n), 0.5)
        if op == "prod":
            x.masked_fill_(_rare(x, n), 2.0)
    elif op.endswith(("min", "max")) and x.is_floating_point():
        ends = (1.0, 0.0) if reverse else (0.0, 1.0)
        x.mul_(torch.linspace(*ends, x.numel(), device=x.device))
    elif op in ("and", "or") or (x.dtype == torch.bool and op not in ("sum", "mean", "xor")):
        x.masked_fill_(~_rare(x, n), 0)
        if op.endswith(("and", "min", "prod")):
            x.bitwise_not_()
    elif op == "prod":
        x.bitwise_or_(1)
    if rounded and dtype_name(x.dtype) in INTEGERS:
        x.clamp_(-1 if x.is_signed() else 0, 1)


def _rare(x: torch.Tensor, n: int) -> torch.Tensor:
    """About three elements in every `n`."""
    mask = torch.zeros_like(x, dtype=torch.bool)
    picks = min(3 * x.numel() // n + 1, x.numel() // 4 + 1)
    return mask.index_fill_(0, torch.randint(x.numel(), (picks,), device=x.device), True)


def tolerance_for(op: str, n: int, dtype: str, work: str | None = None) -> tuple[float, float]:
    """One rounding of the result, plus a random walk of roundings over `n` terms of size one.

    `dtype` is the result's, and `work` what it is carried in.
    In float32 the absolute part stays below one term up to n = 2^27, so a dropped term is caught.
    """
    if dtype not in EPSILON or op.endswith(("min", "max")):
        return 0.0, 0.0
    epsilon = EPSILON[work or working_dtype(dtype)]
    walk = epsilon * (8 + math.sqrt(min(n, 2**16)))
    scale = {"prod": 0.0, "logsumexp": 8.0, "mean": max(n, 1) ** -0.5}.get(op, math.sqrt(n))
    return EPSILON[dtype] + 32 * epsilon, walk * scale
