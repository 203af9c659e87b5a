"""The reference for several steps of a user's formula.

On random fields a formula may be chaotic, and then any two roundings part ways. So torch checks each step
by itself, and where a plain single step of the kernel passes, its bits are what the next step starts from.
"""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from warptune.kernels.core.declarations import as_tuple
from warptune.kernels.core.dtypes import EPSILON, working_dtype
from warptune.kernels.cpu.threads import START
from warptune.kernels.formula import cpu, launches
from warptune.kernels.formula.evaluation import cropped
from warptune.kernels.formula.hashed import HashedOnce


@HashedOnce
def reference(problem: Any, *inputs: Any) -> Any:
    if problem.steps == 1 or not problem.field.numel:
        return problem.reference(*inputs)
    *fields, numbers = inputs
    for done in range(problem.steps):
        one = replace(problem, steps=1, shape=problem.shape_after(done), strides=problem.field.steps)
        own = as_tuple(one.output(fields[0].device))
        if fields[0].is_cuda:
            launches.launch(one, *fields, numbers, *own, batch=1, rows=1, width=1, lanes=128, num_warps=4)
        else:
            cpu.launch(one, *fields, numbers, *own, rows=1, stage=False, band=64, **START)
        results = [
            _settled(x, exact, problem.dtype) if shape is None else torch.where(x.isfinite(), exact, x)
            for x, exact, shape in zip(
                own, as_tuple(one.reference(*fields, numbers)), problem.formula.outputs, strict=True
            )
        ]
        fields = [cropped(x, problem.reach[0], one.interior) for x in fields]
        stored = [x for x, shape in zip(results, problem.formula.outputs, strict=True) if shape is None]
        for at, x in zip(problem.fed, stored, strict=False):
            fields[at] = x
    return tuple(results) if len(results) > 1 else results[0]


def _settled(own: Tensor, exact: Tensor, dtype: str) -> Tensor:
    """Once a field is within a square of overflowing, float64 no longer says what it should be."""
    share, size = EPSILON[dtype] + 256 * EPSILON[working_dtype(dtype)], exact.abs()
    if not size.nan_to_num(0).amax() < torch.finfo(getattr(torch, working_dtype(dtype))).max ** 0.5 / 1e3:
        return own
    agrees = (own - exact).abs() <= share * (size + size.nan_to_num(0).mean())
    return torch.where(agrees, own, exact.to(own.dtype))
