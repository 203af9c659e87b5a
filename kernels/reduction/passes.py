"""Reductions in one pass, or in two when one program for each result would leave the device idle.

Programs keep a running state for every element of a tile, and combine across threads once at the end.
Partial results go through memory rather than atomics, so one config always gives the same bits.
"""

import functools
from dataclasses import replace
from typing import Any

import torch
import triton
import triton.language as tl

from warptune.kernels.axis import states, tiles
from warptune.kernels.axis.lines import Lines, Plan, fold, plan, split_count
from warptune.kernels.axis.operators import Operator, OperatorFor
from warptune.kernels.target import processors
from warptune.kernels.tensors import row_major


@triton.jit
def _terms(
    ins: tl.tuple,
    order: tl.tuple,
    place: tl.tuple,
    start: tl.tensor,
    sizes: tl.tuple,
    OP: tl.constexpr,
    T: tl.constexpr,
) -> tl.tuple:
    """One tile as a state. `order` has the strides that number its elements, or is None along an axis."""
    values = tiles.load_tile(ins, place, start, sizes, OP, T)
    state: tl.tuple = ()
    if OP.products:
        for i in tl.static_range(tl.constexpr(OP.width)):
            state = state + (values[OP.pairs[i][0]] * values[OP.pairs[i][1]],)
    elif OP.indexed:
        index = (start - place[4] + tl.arange(0, T.BLOCK))[None, :, None]
        if order is not None:
            index = index * order[1] + tiles.row_offset(place[0], order, sizes, T)
        # Padding can only tie when every element is the identity, and then position 0 must win.
        index = tl.maximum(index.to(OP.dtypes[1]), 0)
        state = (values[0], tl.broadcast_to(index, values[0].shape))
    elif OP.transforms:
        state = tiles.transform(values, place, start, OP, T)
    else:
        state = values
    return state


@triton.jit
def _divided(total: tl.tensor, divisor: tl.tensor) -> tl.tensor:
    """For a mean. Triton's float32 `/` is approximate."""
    if divisor is None:
        return total
    elif total.dtype == tl.float32:
        return tl.div_rn(total, divisor.to(tl.float32))
    else:
        return total / divisor.to(tl.float64)


@triton.jit(do_not_specialize=["splits", "divisor"])
def _reduce_lines(
    ins: tl.tuple,
    outs: tl.tuple,
    sizes: tl.tuple,
    splits: tl.tensor,
    divisor: tl.tensor,
    SHORT: tl.constexpr,
    OP: tl.constexpr,
    T: tl.constexpr,
) -> None:
    """Writes the state's last components, one for each of `outs`, whose axis counts the splits."""
    program = tiles.as_index(tl.program_id(0), T)
    groups = tl.num_programs(0) // splits
    split = program // groups
    place = tiles.locate(program % groups, ins[0], sizes, T)
    if SHORT:
        state = _terms(ins, None, place, tiles.as_index(0, T), sizes, OP, T)
    else:
        state = states.identity(T.BLOCK, OP, T)
        for step in tl.range(split, tiles.tile_count(place, T), splits, num_stages=T.STAGES):
            state = states.combine(state, _terms(ins, None, place, step * T.BLOCK, sizes, OP, T), OP)
    state = states.total(state, OP)
    for i in tl.static_range(len(outs)):
        offset = tiles.row_offset(place[0], outs[i], sizes, T) + place[1] * outs[i][2] + split * outs[i][1]
        tl.store(outs[i][0] + offset, _divided(state[OP.width - len(outs) + i], divisor), place[2])


@triton.jit(do_not_specialize=["groups", "count", "out_stride", "divisor"])
def _reduce_whole(
    ins: tl.tuple,
    order: tl.tuple,
    outs: tl.tuple,
    out_stride: tl.tensor,
    sizes: tl.tuple,
    groups: tl.tensor,
    count: tl.tensor,
    divisor: tl.tensor,
    FLAT: tl.constexpr,
    OP: tl.constexpr,
    T: tl.constexpr,
) -> None:
    """Programs take the tiles of all lines in turn, and each writes one state."""
    program = tiles.as_index(tl.program_id(0), T)
    state = states.identity(T.BLOCK, OP, T)
    for tile in tl.range(program, tiles.as_index(groups, T) * count, tl.num_programs(0), num_stages=T.STAGES):
        if FLAT:
            group, step = tiles.as_index(0, T), tile
        else:
            group, step = tile // count, tile % count
        place = tiles.locate(tiles.as_index(group, T), ins[0], sizes, T)
        start = tiles.as_index(step, T) * T.BLOCK
        state = states.combine(state, _terms(ins, order, place, start, sizes, OP, T), OP)
    flat: tl.tuple = ()
    for i in tl.static_range(tl.constexpr(OP.width)):
        flat = flat + (tl.reshape(state[i], (1, T.ROWS * T.BLOCK, 1)),)
    state = states.total(flat, OP)
    here = program + tl.zeros((1, 1, 1), tl.int32)
    if OP.joint:
        for i in tl.static_range(len(outs)):
            tl.store(outs[i] + here, state[OP.width - len(outs) + i])
    else:
        for i in tl.static_range(tl.constexpr(OP.width)):
            tl.store(outs[0] + i * out_stride + here, _divided(state[i], divisor))


def one_pass(
    operator_for: OperatorFor,
    problem: Any,
    *tensors: torch.Tensor,
    tile: int,
    cols: int,
    num_warps: int,
    num_stages: int,
) -> None:
    reduce = _whole if problem.dim is None else _along_axis
    reduce(operator_for(problem), problem, tensors, (tile, cols, num_stages), 1, num_warps)


def two_pass(
    operator_for: OperatorFor,
    problem: Any,
    *tensors: torch.Tensor,
    tile: int,
    cols: int,
    num_warps: int,
    num_stages: int,
    waves: int,
) -> None:
    reduce = _whole if problem.dim is None else _along_axis
    programs = waves * processors(tensors[0].device)
    reduce(operator_for(problem), problem, tensors, (tile, cols, num_stages), programs, num_warps)


def _whole(
    operator: Operator,
    problem: Any,
    tensors: tuple[torch.Tensor, ...],
    knobs: tuple[int, int, int],
    programs: int,
    num_warps: int,
) -> None:
    *inputs, out = tensors
    strides = tuple([x.stride() for x in inputs])
    if operator.indexed:
        strides += (row_major(problem.shape),)
    work = plan(fold(problem.shape, None, strides), problem.itemsize, len(inputs), *knobs)
    programs = min(programs, work.groups * work.tiles)
    out_stride = out.stride(0) if out.dim() else 0
    results = 1 if operator.joint else operator.width
    partials = (out,) if programs == 1 else _partials(operator, results * programs, out.device)
    _reduce_whole[(programs,)](
        work.views(inputs), (0, *work.strides[-1]) if operator.indexed else None, partials,
        out_stride if programs == 1 else programs, work.sizes, work.groups, work.tiles,
        problem.divisor if programs == 1 else None, work.groups == 1, operator, work.tiling,
        num_warps=num_warps,
    )  # fmt: skip
    if programs > 1:
        strides = ((1, 0, programs if results > 1 else 0),) * len(partials) + ((0, 0, out_stride),)
        _finish(operator, partials, out, Lines(programs, 1, (results,), strides), problem.divisor)


def _along_axis(
    operator: Operator,
    problem: Any,
    tensors: tuple[torch.Tensor, ...],
    knobs: tuple[int, int, int],
    programs: int,
    num_warps: int,
) -> None:
    x, out = tensors
    dim, out_strides = problem.dim, out.stride()
    lines = fold(problem.shape, dim, (x.stride(), (*out_strides[:dim], 0, *out_strides[dim:])))
    work = plan(lines, problem.itemsize, 1, *knobs)
    splits = split_count(work, programs, problem.itemsize, operator.state_bytes)
    if splits == 1:
        _launch_lines(operator, work, work.views((x,)), work.views((out,), 1), 1, num_warps, problem.divisor)
        return
    partials = _partials(operator, splits * lines.count, out.device)
    *outer, axis, col = row_major((*reversed(lines.outer), splits, lines.cols))
    packed = (axis, col, *reversed(outer))
    outs = tuple([(partial, *packed) for partial in partials])
    _launch_lines(operator, work, work.views((x,)), outs, splits, num_warps)
    strides = (packed,) * len(partials) + lines.strides[1:]
    _finish(operator, partials, out, Lines(splits, lines.cols, lines.outer, strides), problem.divisor)


def _partials(operator: Operator, count: int, device: torch.device) -> tuple[torch.Tensor, ...]:
    dtypes = operator.torch_dtypes if operator.joint else operator.torch_dtypes[:1]
    return tuple([torch.empty(count, dtype=dtype, device=device) for dtype in dtypes])


def _finish(
    operator: Operator,
    partials: tuple[torch.Tensor, ...],
    out: torch.Tensor,
    lines: Lines,
    divisor: int | None,
) -> None:
    """The second pass is all latency: it takes its partial results in as few loads as it can."""
    tile = 4096 if lines.cols == 1 else 2048
    work = plan(lines, partials[0].element_size(), len(partials), tile, 1 if lines.cols == 1 else 16)
    size = work.tiling.ROWS * work.tiling.BLOCK * work.tiling.COLS
    ins, outs = work.views(partials), work.views((out,), len(partials))
    _launch_lines(_on_states(operator), work, ins, outs, 1, max(1, min(size // 256, 8)), divisor)


@functools.cache
def _on_states(operator: Operator) -> Operator:
    """The operator for inputs that are states already."""
    width = operator.width if operator.joint else 1
    dtypes, identity = operator.dtypes[:width], operator.identity[:width]
    return replace(operator, dtypes=dtypes, identity=identity, indexed=False, pairs=(), transform=None)


def _launch_lines(
    operator: Operator,
    work: Plan,
    ins: Any,
    outs: Any,
    splits: int,
    num_warps: int,
    divisor: int | None = None,
) -> None:
    _reduce_lines[(work.groups * splits,)](
        ins, outs, work.sizes, splits, divisor, work.tiles == 1, operator, work.tiling, num_warps=num_warps
    )
