"""Registers the kernels of `tuning_subjects`. The other tuners must not pay for importing the registry."""

from typing import Any

import torch

import warptune
from benchmarks.tuning_subjects import SUBJECTS, Size, Subject


def register(subject: Subject, axes: int, dtype: torch.dtype, tensors: int) -> None:
    jit, grid, inputs, reference = subject.jit, subject.grid, subject.inputs, subject.reference

    def launch(problem: Size, *operands: torch.Tensor, **knobs: Any) -> None:
        jit[grid](*operands, problem.n, **knobs)

    kernel = warptune.Kernel(
        name=f"timed_{jit.__name__}",
        problem=Size,
        describe=lambda x, *_: Size(len(x)),
        inputs=inputs,
        output=lambda p, device: torch.empty([p.n] * axes, dtype=dtype, device=device),
        reference=lambda p, *given: reference(*given),
        bytes=lambda p: tensors * p.n**axes * dtype.itemsize,
    )
    variant = warptune.Variant(name="listed", launch=launch, knobs=subject.knobs, constraints=[subject.sane])
    warptune.register(kernel, variant)


register(SUBJECTS["stencil"], axes=3, dtype=torch.float32, tensors=2)
register(SUBJECTS["matmul"], axes=2, dtype=torch.float16, tensors=3)
