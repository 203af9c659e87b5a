"""Registers the kernels of `tuning_subjects`. The other tuners must not pay for importing the registry."""

from typing import Any

import torch

import warptune
from benchmarks.tuning_subjects import SUBJECTS, Size, Subject


def register(subject: Subject) -> None:
    jit, grid, inputs, reference = subject.jit, subject.grid, subject.inputs, subject.reference

    def launch(problem: Size, *tensors: torch.Tensor, **knobs: Any) -> None:
        jit[grid](*tensors, problem.n, **knobs)

    kernel = warptune.Kernel(
        name=f"timed_{jit.__name__}",
        problem=Size,
        describe=lambda x, *_: Size(len(x)),
        inputs=inputs,
        output=lambda p, device: torch.empty_like(inputs(p, "meta")[0], device=device),
        reference=lambda p, *tensors: reference(*tensors),
        bytes=lambda p: sum(x.nbytes for x in inputs(p, "meta")) + inputs(p, "meta")[0].nbytes,
    )
    variant = warptune.Variant(name="listed", launch=launch, knobs=subject.knobs, constraints=[subject.sane])
    warptune.register(kernel, variant)


for each in SUBJECTS.values():
    register(each)
