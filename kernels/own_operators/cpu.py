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
from warptune.kernels.cpu.layouts import layout_for, origin, reduced_strides
from warptune.kernels.cpu.translating import jit, translated
from warptune.kernels.cpu.vectors import get, put
from warptune.kernels.tensors import dense_like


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
    def walk(ins: Any, outs: Any, table: Any, reverse: bool, exclusive: bool, whole: bool, box: Any) -> None:
        """The table has the inputs, then the outputs' strides.

        A reduction's one position keeps the last state.
        """
        n, row = table[0, 0], np.empty(max(inputs, width, results))
        held, starts = np.empty((box[3] - box[2], width)), np.empty(inputs + 1, np.int64)
        for plane in range(box[0], box[1]):
            for lane in range(0 if whole and plane else len(held)):
                _put(held[lane], identity)
            for i in range(inputs + 1):
                starts[i] = origin(table, i + 1, plane)
            for step in range(n):
                t = n - 1 - step if reverse else step
                for lane in range(len(held)):
                    c = box[2] + lane
                    for i in range(inputs):
                        row[i] = get(ins[i], starts[i] + t * table[i + 1, 0] + c * table[i + 1, 1])
                    _put(row, transform(*to_fixed_tuple(row, inputs)))
                    before = to_fixed_tuple(held[lane], width)
                    _put(held[lane], combine(*(before + to_fixed_tuple(row, width))))
                    _put(row, finish(*(before if exclusive else to_fixed_tuple(held[lane], width))))
                    for i in range(outputs):
                        put(
                            outs[i],
                            starts[inputs] + t * table[-1, 0] + c * table[-1, 1],
                            row[results - outputs + i],
                        )

    return walk


def _serial(operator_for: OperatorFor, problem: Any, *tensors: torch.Tensor, **split: Any) -> None:
    ins, outs = tensors[: problem.operands], tensors[problem.operands :]
    shape, dim, steps = problem.shape, problem.dim, ins[0].stride()
    scans, whole = outs[0].dim() == ins[0].dim(), dim is None
    if scans:
        strides = spaced = dense_like(shape, steps)
    else:
        strides, spaced = reduced_strides(shape, steps, dim)
    outer, _, inner, table = layout_for(shape, dim, (*[x.stride() for x in ins], spaced))
    with ExitStack() as stack:
        walk = partial(
            _walker(operator_for(problem), len(ins), len(outs)),
            tuple(map(arrays.flat, ins)),
            tuple(stack.enter_context(arrays.flat_output(x, strides)) for x in outs),
            table,
            scans and problem.reverse,
            scans and problem.exclusive,
            whole,
        )
        count = 1 if whole else threads.parts(problem, problem.numel, **split)
        threads.run_all(partial(walk, box) for box in threads.boxes(outer, inner, count))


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
