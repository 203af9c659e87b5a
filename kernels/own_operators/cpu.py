"""A user's operator on the CPU: the serial loop along each line, or else the user's own reference."""

import functools
from contextlib import ExitStack
from functools import partial
from typing import Any

import numpy as np
import torch
from numba import literal_unroll
from numba.np.unsafe.ndarray import to_fixed_tuple

from warptune.kernels.axis.operators import Operator, OperatorFor
from warptune.kernels.core.declarations import Variant, as_tuple
from warptune.kernels.cpu import arrays, threads
from warptune.kernels.cpu.translating import jit, translated


@jit
def _put(row: Any, values: Any) -> None:
    at = 0
    for value in literal_unroll(values):
        row[at] = value
        at += 1  # noqa: SIM113


def _giving_tuple(function: Any, count: int) -> Any:
    if function is None:
        return jit(lambda *values: values)
    inner = translated(function)
    return inner if count > 1 else jit(lambda *values: (inner(*values),))


@functools.cache
def _walker(operator: Operator, inputs: int, outputs: int) -> Any:
    width, identity = operator.width, operator.identity
    results = outputs if operator.finishes else width
    transform, combine = _giving_tuple(operator.transform, width), _giving_tuple(operator.combine, width)
    finish = _giving_tuple(operator.finish, outputs)

    @jit
    def walk(ins: Any, outs: Any, reverse: bool, exclusive: bool, box: Any) -> None:
        """A reduction's output has one position, which is left with the last state."""
        n, row = ins[0].shape[1], np.empty(max(inputs, width, results))
        held = np.empty((box[3] - box[2], width))
        for o in range(box[0], box[1]):
            for lane in range(len(held)):
                _put(held[lane], identity)
            for step in range(n):
                t = n - 1 - step if reverse else step
                for lane in range(len(held)):
                    for i in range(inputs):
                        row[i] = ins[i][o, t, box[2] + lane]
                    _put(row, transform(*to_fixed_tuple(row, inputs)))
                    before = to_fixed_tuple(held[lane], width)
                    _put(held[lane], combine(*(before + to_fixed_tuple(row, width))))
                    _put(row, finish(*(before if exclusive else to_fixed_tuple(held[lane], width))))
                    for i in range(outputs):
                        outs[i][o, min(t, outs[i].shape[1] - 1), box[2] + lane] = row[results - outputs + i]

    return walk


def _serial(operator_for: OperatorFor, problem: Any, *tensors: torch.Tensor, **split: Any) -> None:
    ins, outs = tensors[: problem.operands], tensors[problem.operands :]
    order, dim, scans = arrays.memory_order(ins[0]), problem.dim, outs[0].dim() == ins[0].dim()
    outer, n, inner = shape = arrays.folded(problem.shape, order, dim)
    kept = order if scans else [] if dim is None else [axis - (axis > dim) for axis in order if axis != dim]
    with ExitStack() as stack:
        walk = partial(
            _walker(operator_for(problem), len(ins), len(outs)),
            tuple(arrays.readable(x, order, shape) for x in ins),
            tuple(
                stack.enter_context(arrays.writable(x, kept, (outer, n if scans else 1, inner))) for x in outs
            ),
            scans and problem.reverse,
            scans and problem.exclusive,
        )
        boxes = threads.boxes(outer, inner, threads.parts(problem, problem.numel, **split))
        threads.run_all(partial(walk, box) for box in boxes)


def _reference(problem: Any, *tensors: torch.Tensor) -> None:
    results = as_tuple(problem.reference(*tensors[: problem.operands]))
    for out, result in zip(tensors[problem.operands :], results, strict=True):
        out.copy_(result)


def variants(operator_for: OperatorFor) -> tuple[Variant, Variant]:
    """Numba may read an operator otherwise than Triton does, so that variant is checked on each problem."""
    return (
        Variant(
            name="threaded",
            summary="the operator compiled by Numba, in a serial loop along each line",
            backend="cpu",
            launch=partial(_serial, operator_for),
            knobs=threads.KNOBS,
            start=lambda problem: threads.START,
        ),
        Variant(
            name="reference",
            summary="the reference, for an operator that Numba cannot compile",
            backend="cpu",
            launch=_reference,
            any_size=True,
        ),
    )
