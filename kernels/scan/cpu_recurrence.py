"""The recurrence and its backward pass on the CPU: each line is the serial loop, in 64 bits."""

import functools
from contextlib import ExitStack
from functools import partial
from typing import Any

import torch
from numba.extending import intrinsic

from warptune.kernels.core.integers import cdiv, next_power_of_2
from warptune.kernels.cpu import arrays, threads
from warptune.kernels.cpu.layouts import layout_for, origin
from warptune.kernels.cpu.memory import STREAMING_BYTES
from warptune.kernels.cpu.operators import combine
from warptune.kernels.cpu.simd import compiled
from warptune.kernels.cpu.vectors import load, load_whole, spread, store, store_whole
from warptune.kernels.scan.cpu import COLUMN_LANES, shares_of
from warptune.kernels.tensors import dense_like


@intrinsic
def _real_step(_: Any, gain: Any, h: Any, push: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        a, state, b = values
        cancels = builder.and_(
            builder.fcmp_ordered("==", state, state.type(None)), builder.fcmp_ordered("ord", a, a)
        )
        return builder.select(cancels, b, builder.fadd(builder.fmul(a, state), b))

    return h(h, h, h), generate


@compiled(inline=True)
def _complex_step(gain: Any, h: Any, push: Any) -> Any:
    return push if (h == 0) & (gain == gain) else gain * h + push


@functools.cache
def _forward(lanes: int, real: bool) -> Any:
    @compiled
    def forward(
        out: Any, a: Any, b: Any, initial: Any, table: Any, reverse: bool, held: Any, cuts: Any, box: Any
    ) -> None:
        """The table has the operands in this order. Columns of more than a vector are `held` between rows."""
        zeros, streaming = spread(held.dtype.type(0), lanes), out.size * out.itemsize >= STREAMING_BYTES
        out_down, a_down, a_step, b_down, b_step = (
            table[1, 0],
            table[2, 0],
            table[2, 1],
            table[3, 0],
            table[3, 1],
        )
        for plane in range(box[0], box[1]):
            to, a_at, b_at = origin(table, 1, plane), origin(table, 2, plane), origin(table, 3, plane)
            for segment in range(1, len(cuts)):
                t0, t1, c0 = cuts[segment - 1], cuts[segment], box[2]
                while c0 < box[3]:
                    c1 = min(c0 + len(held), box[3])
                    for c in range(c0, c1):
                        held[c - c0] = initial[origin(table, 4, plane) + c * table[4, 1]]
                    rows = max(t1 - t0, 1) if c1 - c0 <= lanes else 1
                    for top in range(t0, t1, rows):
                        for c in range(c0, c1, lanes):
                            h = load_whole(zeros, held, c - c0)
                            for i in range(top, top + rows):
                                t = t0 + t1 - 1 - i if reverse else i
                                gain = load(zeros, a, a_at + t * a_down + c * a_step, a_step, c1 - c)
                                push = load(zeros, b, b_at + t * b_down + c * b_step, b_step, c1 - c)
                                h = _real_step(gain, h, push) if real else _complex_step(gain, h, push)
                                store(h, out, to + t * out_down + c, 1, c1 - c, streaming)
                            store_whole(h, held, c - c0, False)
                    c0 = c1

    return forward


@functools.cache
def _backward(lanes: int, real: bool, gates: bool) -> Any:
    @compiled
    def backward(
        by_b: Any,
        by_a: Any,
        a: Any,
        g: Any,
        h: Any,
        initial: Any,
        table: Any,
        reverse: bool,
        held: Any,
        cuts: Any,
        box: Any,
    ) -> None:
        """The outputs share the table's first row. `by_a` and `h` are used only for the `gates`' gradient."""
        zeros, streaming = spread(held.dtype.type(0), lanes), by_b.size * by_b.itemsize >= STREAMING_BYTES
        out_down, a_down, a_step, g_down, g_step = (
            table[1, 0],
            table[2, 0],
            table[2, 1],
            table[3, 0],
            table[3, 1],
        )
        h_down, h_step, initial_step, ahead = table[4, 0], table[4, 1], table[5, 1], -1 if reverse else 1
        for plane in range(box[0], box[1]):
            to, a_at, g_at = origin(table, 1, plane), origin(table, 2, plane), origin(table, 3, plane)
            h_at, initial_at = origin(table, 4, plane), origin(table, 5, plane)
            for segment in range(1, len(cuts)):
                t0, t1, c0 = cuts[segment - 1], cuts[segment], box[2]
                while c0 < box[3]:
                    c1 = min(c0 + len(held), box[3])
                    rows = max(t1 - t0, 1) if c1 - c0 <= lanes else 1
                    for top in range(t0, t1, rows):
                        for c in range(c0, c1, lanes):
                            total = load_whole(zeros, held, c - c0)
                            for i in range(top, top + rows):
                                t = i if reverse else t0 + t1 - 1 - i
                                push = load(zeros, g, g_at + t * g_down + c * g_step, g_step, c1 - c)
                                if i > t0:
                                    gain = load(
                                        zeros, a, a_at + (t + ahead) * a_down + c * a_step, a_step, c1 - c
                                    )
                                    push = (
                                        _real_step(gain, total, push)
                                        if real
                                        else _complex_step(gain.conjugate(), total, push)
                                    )
                                total = push
                                store(total, by_b, to + t * out_down + c, 1, c1 - c, streaming)
                                if gates:
                                    if i < t1 - 1:
                                        before = load(
                                            zeros, h, h_at + (t - ahead) * h_down + c * h_step, h_step, c1 - c
                                        )
                                    else:
                                        before = load(
                                            zeros,
                                            initial,
                                            initial_at + c * initial_step,
                                            initial_step,
                                            c1 - c,
                                        )
                                    product = (
                                        combine("prod", total, before) if real else total * before.conjugate()
                                    )
                                    store(product, by_a, to + t * out_down + c, 1, c1 - c, streaming)
                            store_whole(total, held, c - c0, False)
                    c0 = c1

    return backward


def recurrence_threaded(problem: Any, *tensors: torch.Tensor, tile: int, **split: Any) -> None:
    ins, initial, offsets, outs = problem.split(tensors)
    real, strides = not ins[1].is_complex(), dense_like(problem.shape, ins[1].stride())
    wide = torch.float64 if real else torch.complex128
    initial = ins[1].new_zeros((), dtype=wide) if initial is None else initial.to(wide).unsqueeze(problem.dim)
    if problem.backward and problem.fixed_gates:
        ins = (*ins, ins[1])
    ins = (*ins, initial.expand(problem.shape))
    layout = layout_for(problem.shape, problem.dim, (strides, *[x.stride() for x in ins]))
    lanes = min(COLUMN_LANES, max(next_power_of_2(layout.inner), 4)) if real and layout.inner > 1 else 1
    with ExitStack() as stack:
        targets = [stack.enter_context(arrays.flat_output(out, strides)) for out in outs]
        if problem.backward:
            loop = partial(_backward(lanes, real, not problem.fixed_gates), targets[0], targets[-1])
        else:
            loop = partial(_forward(lanes, real), targets[0])
        loop = partial(loop, *(sources := list(map(arrays.flat, ins))), layout.table, problem.reverse)
        width = min(tile, cdiv(layout.inner, lanes) * lanes)
        shares = shares_of(offsets, layout, threads.parts(problem, problem.numel, **split))
        threads.run_all(partial(loop, arrays.scratch(width, sources[-1].dtype), *share) for share in shares)
