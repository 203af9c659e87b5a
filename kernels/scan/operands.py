"""What every scan variant reads and writes: a tile of its operands as a state, and a state as results.

A recurrence's backward pass is a recurrence in the other direction, with each gain one place on. Its states
are the gradients of b, and times the forward states before them, those of a.
"""

from dataclasses import replace
from typing import Any, NamedTuple

import torch
import triton
import triton.language as tl

from warptune.kernels.axis import states, tiles
from warptune.kernels.axis.lines import Plan, fold, plan
from warptune.kernels.scan.segments import marks_of


class Operands(NamedTuple):
    """Views, empty where absent.

    `heads` marks each segment's first element in the scan, and `tails` its last.
    """

    ins: tuple[Any, ...]
    outs: tuple[Any, ...]
    initial: tuple[Any, ...]
    heads: tuple[Any, ...]
    tails: tuple[Any, ...]


def plan_scan(
    problem: Any, tensors: tuple[torch.Tensor, ...], tile: int, cols: int, stages: int = 1
) -> tuple[Plan, Operands]:
    ins, initial, offsets, outs = problem.split(tensors)
    # The outputs come first, since the first sets the order of the axes.
    operands = [_as_real(x) for x in (*outs, *ins, *[initial] * (initial is not None))]
    strides = [x.stride() for x in operands]
    if initial is not None:
        strides[-1] = (*strides[-1][: problem.dim], 0, *strides[-1][problem.dim :])
    lines = fold(problem.shape, problem.dim, tuple(strides))
    first, count = len(outs), len(outs) + len(ins)
    views = [(x, *steps) for x, steps in zip(operands, lines.strides, strict=True)]
    along, across = lines.strides[first][:2]
    repeats = (problem.op == "recurrence") * ((along == 0) + 2 * (lines.cols > 1 and across == 0))
    if repeats:  # such gates are loaded once, and have no say in the others' alignment
        lines = replace(
            lines, strides=(*lines.strides[:first], *lines.strides[first + 1 :], lines.strides[first])
        )
    reverse, masked = (
        problem.reverse != problem.backward,
        problem.backward or offsets is not None or repeats > 0,
    )
    work = plan(
        lines,
        problem.itemsize,
        count - (repeats > 0),
        tile,
        cols,
        stages,
        reverse,
        problem.exclusive,
        masked,
        repeats,
    )

    def marks(wanted: bool, last: bool) -> tuple[Any, ...]:
        return (marks_of(offsets, lines.n, last=last), 1, 0, *[0] * len(lines.outer)) if wanted else ()

    return work, Operands(
        tuple(views[first:count]),
        tuple(views[:first]),
        () if initial is None else views[-1],
        marks(offsets is not None, reverse),
        marks(offsets is not None and problem.backward and len(outs) > 1, not reverse),
    )


def _as_real(x: torch.Tensor) -> torch.Tensor:
    """Triton has no complex numbers: a complex64 moves as an int64, and a complex128 by its first part."""
    if not x.is_complex():
        return x
    return x.view(torch.int64) if x.dtype == torch.complex64 else x.real


@triton.jit
def _is_marked(
    marks: tl.tuple, FIRST: tl.constexpr, place: tl.tuple, start: tl.tensor, sizes: tl.tuple, T: tl.constexpr
) -> tl.tensor:
    """With no segments, the line's first position in memory is marked, or its last."""
    if len(marks) > 0:
        return (
            tiles.load_view(marks, tl.zeros((), tl.int32), 1, place, start, sizes, T, tiles.ALONG_COLUMNS)[0]
            != 0
        )
    elif FIRST:
        return tiles.positions(start, T) == place[4]
    else:
        return tiles.positions(start, T) == place[5] - 1


@triton.jit
def _initial(
    io: tl.tuple, place: tl.tuple, start: tl.tensor, sizes: tl.tuple, OP: tl.constexpr, T: tl.constexpr
) -> tl.tuple:
    zero = tl.zeros((), OP.dtypes[OP.width - 1])
    if len(io.initial) == 0:
        return (zero, zero)
    else:
        return tiles.load_once(io.initial, zero, OP.parts, place, start, sizes, T, tiles.ALONG_AXIS)


@triton.jit
def _select(chosen: tl.tensor, these: tl.tuple, others: tl.tuple) -> tl.tuple:
    picked: tl.tuple = ()
    for i in tl.static_range(len(others)):
        picked = picked + (tl.where(chosen, these[i], others[i]),)
    return picked


@triton.jit
def read(
    io: tl.tuple, place: tl.tuple, start: tl.tensor, sizes: tl.tuple, OP: tl.constexpr, T: tl.constexpr
) -> tl.tuple:
    """An exclusive scan is the inclusive scan of its input moved one place on."""
    earlier = start + (1 if T.REVERSE else -1)
    nothing = states.padding(OP)
    if OP.backward:
        state = tiles.load_view(io.ins[0], nothing[0], OP.parts, place, earlier, sizes, T, T.REPEATS, True)
        if OP.parts == 2:
            state = (state[0], -state[1])
        state = state + tiles.load_view(io.ins[1], nothing[1], OP.parts, place, start, sizes, T)
    else:
        state = tiles.load_tile(io.ins, place, earlier if T.EXCLUSIVE else start, sizes, OP, T)
        if OP.transforms:
            state = tiles.transform(state, place, earlier if T.EXCLUSIVE else start, OP, T)
    if OP.heads > 0 or (len(io.initial) > 0 and not OP.backward):
        head = _is_marked(io.heads, not T.REVERSE, place, start, sizes, T)
        if OP.backward:
            state = _select(head, nothing, state[: OP.parts]) + state[OP.parts :]
        elif OP.recurrence:
            before = nothing[: OP.parts] + _initial(io, place, start, sizes, OP, T)[: OP.parts]
            first = _step(_select(head, before, state), state, OP)
            state = state[: OP.parts] + _select(head, first, state[OP.parts :])
        elif T.EXCLUSIVE:
            state = _select(head, nothing, state)
        if OP.heads > 0:
            state = (tl.broadcast_to(head.to(OP.dtypes[0]), state[0].shape),) + state
    if OP.recurrence and OP.parts == 2:
        state = _spoil(state, OP)
    return state


@triton.jit
def _step(before: tl.tuple, state: tl.tuple, OP: tl.constexpr) -> tl.tuple:
    """The recurrence's next value."""
    if OP.heads > 0:
        head = (tl.zeros(state[0].shape, OP.dtypes[0]),)
        return states.combine(head + before, head + state, OP)[1 + OP.parts :]
    else:
        return states.combine(before, state, OP)[OP.parts :]


@triton.jit
def _spoil(state: tl.tuple, OP: tl.constexpr) -> tl.tuple:
    """A complex gain of NaN goes into its value too, since a zero would cancel it."""
    a, b, x, y = state[OP.heads :]
    bad = (a != a) | (b != b)
    return state[: OP.heads + 2] + (tl.where(bad, a + b, x), tl.where(bad, a + b, y))


@triton.jit
def write(
    io: tl.tuple,
    state: tl.tuple,
    place: tl.tuple,
    start: tl.tensor,
    sizes: tl.tuple,
    OP: tl.constexpr,
    T: tl.constexpr,
) -> None:
    if OP.finishes:
        results = OP.finish(*state)
        if len(io.outs) == 1:
            results = (results,)
    elif OP.backward and len(io.outs) == 2:
        total = state[OP.width - OP.parts :]
        later = start + (-1 if T.REVERSE else 1)
        before = tiles.load_view(
            io.ins[2], tl.zeros((), total[0].dtype), OP.parts, place, later, sizes, T, 0, True
        )
        if OP.heads > 0 or len(io.initial) > 0:
            tail = _is_marked(io.tails, T.REVERSE, place, start, sizes, T)
            before = _select(tail, _initial(io, place, start, sizes, OP, T), before)
        if OP.parts == 2:
            x, y, u, v = total + before[:2]
            results = total + (x * u + y * v, y * u - x * v)
        else:
            results = total + (total[0] * before[0],)
    else:
        results = state[OP.width - len(io.outs) * OP.parts :]
    for i in tl.static_range(len(io.outs)):
        if OP.parts == 2:
            tiles.store_complex(io.outs[i], results[2 * i], results[2 * i + 1], place, start, sizes, T)
        else:
            tiles.store_tile(io.outs[i], results[i], place, start, sizes, T)
