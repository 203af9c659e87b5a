"""Scans in which a program walks along its lines, carrying the total so far.

`serial` gives each program whole lines. `reduce_then_scan` cuts lines into chunks, totals them in
one pass and scans them in a second, so it reads its input twice.
"""

from typing import Any

import torch
import triton
import triton.language as tl

from warptune.kernels.axis import states, tiles
from warptune.kernels.axis.lines import Plan, split_count
from warptune.kernels.axis.operators import Operator, OperatorFor
from warptune.kernels.core.integers import cdiv, next_power_of_2
from warptune.kernels.scan import operands
from warptune.kernels.scan.operands import Operands, plan_scan
from warptune.kernels.target import processors


@triton.jit
def tile_start(step: tl.tensor, count: tl.tensor, T: tl.constexpr) -> tl.tensor:
    """Where the scan's `step`-th tile lies in a line of `count` tiles."""
    if T.REVERSE:
        step = count - 1 - step
    return step * T.BLOCK


@triton.jit
def _scan_short(io: tl.tuple, sizes: tl.tuple, OP: tl.constexpr, T: tl.constexpr) -> None:
    place = tiles.locate(tiles.as_index(tl.program_id(0), T), io.outs[0], sizes, T)
    start = tiles.as_index(0, T)
    state = states.scan(operands.read(io, place, start, sizes, OP, T), OP)
    state = states.combine(states.identity(1, OP, T), state, OP)
    operands.write(io, state, place, start, sizes, OP, T)


@triton.jit
def _total_slots(group: tl.tensor, chunk: tl.tensor, chunks: tl.tensor, T: tl.constexpr) -> tl.tensor:
    """Lines of more than one tile have ROWS = 1, so totals are laid out [group, chunk, COLS]."""
    return (group * chunks + chunk) * T.COLS + tl.arange(0, T.COLS)[None, None, :]


@triton.jit(do_not_specialize=["chunks", "chunk_tiles"])
def _total_chunks(
    io: tl.tuple,
    totals: tl.tuple,
    sizes: tl.tuple,
    chunks: tl.tensor,
    chunk_tiles: tl.tensor,
    OP: tl.constexpr,
    T: tl.constexpr,
) -> None:
    program = tiles.as_index(tl.program_id(0), T)
    groups = tl.num_programs(0) // chunks
    group, chunk = program % groups, program // groups
    place = tiles.locate(group, io.outs[0], sizes, T)
    count = tiles.tile_count(place, T)
    carry = states.identity(1, OP, T)
    for step in tl.range(
        chunk * chunk_tiles, tl.minimum((chunk + 1) * chunk_tiles, count), num_stages=T.STAGES
    ):
        state = operands.read(io, place, tile_start(step, count, T), sizes, OP, T)
        carry = states.combine(carry, states.total(state, OP), OP)
    for i in tl.static_range(tl.constexpr(OP.width)):
        tl.store(totals[i] + _total_slots(group, chunk, chunks, T), carry[i])


@triton.jit(do_not_specialize=["chunks", "chunk_tiles"])
def _scan_chunks(
    io: tl.tuple,
    totals: tl.tuple,
    sizes: tl.tuple,
    chunks: tl.tensor,
    chunk_tiles: tl.tensor,
    WINDOW: tl.constexpr,
    OP: tl.constexpr,
    T: tl.constexpr,
) -> None:
    program = tiles.as_index(tl.program_id(0), T)
    groups = tl.num_programs(0) // chunks
    group, chunk = program % groups, program // groups
    place = tiles.locate(group, io.outs[0], sizes, T)
    count = tiles.tile_count(place, T)
    carry = states.identity(1, OP, T)
    if WINDOW > 0:
        for first in range(0, chunk, WINDOW):
            earlier = first + tl.arange(0, WINDOW)[None, :, None]
            known: tl.tuple = ()
            for i in tl.static_range(tl.constexpr(OP.width)):
                slots = totals[i] + _total_slots(group, earlier, chunks, T)
                known = known + (tl.load(slots, earlier < chunk, tl.full((), OP.identity[i], OP.dtypes[i])),)
            carry = states.combine(carry, states.total(known, OP), OP)
    for step in tl.range(
        chunk * chunk_tiles, tl.minimum((chunk + 1) * chunk_tiles, count), num_stages=T.STAGES
    ):
        start = tile_start(step, count, T)
        state = states.scan(operands.read(io, place, start, sizes, OP, T), OP)
        operands.write(io, states.combine(carry, state, OP), place, start, sizes, OP, T)
        carry = states.combine(carry, states.last(state), OP)


def serial(
    operator_for: OperatorFor,
    problem: Any,
    *tensors: torch.Tensor,
    tile: int,
    cols: int,
    num_warps: int,
    num_stages: int,
) -> None:
    walk(operator_for(problem), *plan_scan(problem, tensors, tile, cols, num_stages), 1, num_warps)


def reduce_then_scan(
    operator_for: OperatorFor,
    problem: Any,
    *tensors: torch.Tensor,
    tile: int,
    cols: int,
    num_warps: int,
    num_stages: int,
    waves: int,
) -> None:
    work, io = plan_scan(problem, tensors, tile, cols, num_stages)
    programs = waves * processors(tensors[0].device)
    chunks = split_count(work, programs, problem.itemsize, problem.register_bytes)
    walk(operator_for(problem), work, io, chunks, num_warps)


def walk(operator: Operator, work: Plan, io: Operands, chunks: int, num_warps: int) -> None:
    code = (operator, work.tiling)
    if work.tiles == 1:
        _scan_short[(work.groups,)](io, work.sizes, *code, num_warps=num_warps)
        return
    chunk_tiles = cdiv(work.tiles, chunks)
    chunks = cdiv(work.tiles, chunk_tiles)
    grid, totals, window = (work.groups * chunks,), None, 0
    if chunks > 1:
        slots, device = grid[0] * work.tiling.COLS, io.outs[0][0].device
        totals = tuple([torch.empty(slots, dtype=dtype, device=device) for dtype in operator.torch_dtypes])
        window = min(max(next_power_of_2(chunks), 128), work.tiling.BLOCK)
        _total_chunks[grid](io, totals, work.sizes, chunks, chunk_tiles, *code, num_warps=num_warps)
    _scan_chunks[grid](io, totals, work.sizes, chunks, chunk_tiles, window, *code, num_warps=num_warps)
