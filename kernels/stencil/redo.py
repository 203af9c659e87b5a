"""Follows a stencil whose weights lie on the GPU, and computes it again if their zeros have moved."""

import math
from collections.abc import Sequence

import numpy as np
import torch

from warptune.kernels import changes
from warptune.kernels.core.integers import cdiv
from warptune.kernels.cuda import read_sources
from warptune.kernels.cuda.kernel import CudaKernel, Floats
from warptune.kernels.stencil.problem import StencilProblem
from warptune.kernels.stencil.weights import Weights

THREADS, MAX_BLOCKS = 256, 256
_REDO = CudaKernel("redo_stencil", read_sources(__package__, "redo.cu"))


def redo(problem: StencilProblem, x: torch.Tensor, weights: Weights, out: torch.Tensor) -> None:
    if weights.live is None:
        return
    weights_dtype, weights_strides = weights.live
    blocks = min(cdiv(x.numel(), THREADS), MAX_BLOCKS)
    partials = torch.empty(3 * blocks, dtype=torch.float64, device=x.device) if problem.fused else 0
    # By value, so that a captured graph holds no address of ours that could be freed.
    words = cdiv(math.prod(weights.footprint), 32)
    pattern = Floats(np.frombuffer(weights.mask.to_bytes(4 * words, "little"), "<u4"))
    for finish in range(1 + problem.fused):
        _REDO[(1 if finish else blocks,)](
            x, *_three(x.stride(), 0), weights, *_three(weights_strides, 0), out, *_three(out.stride(), 0),
            *_three(x.shape, 1), *_three(weights.footprint, 1),
            partials, blocks, changes.flag(x.device.type).data_ptr(), pattern,
            num_warps=THREADS // 32, shared=24 * THREADS + 4, THREADS=THREADS, WORDS=words,
            T=problem.dtype, W=weights_dtype, DOTS=problem.fused, FINISH=finish,
            PERIODIC=problem.boundary == "periodic", VALID=problem.boundary == "valid",
        )  # fmt: skip


def _three(values: Sequence[int], filler: int) -> tuple[int, ...]:
    return (filler,) * (3 - len(values)) + tuple(values)
