"""The tutorial's kernel: x * sin(x) on the CPU, in chunks. It has a bug, for warptune to catch."""

from dataclasses import dataclass

import numpy as np
import torch

import warptune


@dataclass(frozen=True)
class Wave:
    n: int


def chunked(problem: Wave, x: torch.Tensor, out: torch.Tensor, *, chunk: int) -> None:
    source, target = x.numpy(), out.numpy()
    for end in range(chunk, problem.n + 1, chunk):  # the bug: a partial chunk is dropped
        part = source[end - chunk : end]
        target[end - chunk : end] = part * np.sin(part)


kernel = warptune.Kernel(
    name="wave",
    problem=Wave,
    describe=lambda x: Wave(len(x)),
    inputs=lambda p, device: (torch.randn(p.n, device=device),),
    output=lambda p, device: torch.empty(p.n, device=device),
    reference=lambda p, x: x.double() * x.double().sin(),
    bytes=lambda p: 8 * p.n,
)
knobs = {"chunk": [64, 16384, 262144]}
warptune.register(kernel, warptune.Variant(name="chunked", launch=chunked, knobs=knobs, backend="cpu"))
