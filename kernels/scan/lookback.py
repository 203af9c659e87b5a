"""A single-pass scan: each tile publishes its total, then looks back for the totals before it.

The totals form a Fenwick tree of radix R. Slot t holds the largest aligned run of R^k tiles that
ends with tile t, so a tile's prefix is at most R - 1 slots for each digit of its number, all polled
at once. No tile waits for another's prefix, so waits do not chain along the line, and the order of
operations does not depend on timing.

Tile numbers come from a ticket, so every awaited tile has already started. A slot is one 64-bit word
for each 32 bits of state, each with its own flag, so no word depends on the order of another's arrival.
"""

from typing import Any

import torch
import triton
import triton.language as tl

from warptune.kernels.axis import states, tiles
from warptune.kernels.axis.operators import OperatorFor
from warptune.kernels.core.integers import cdiv, next_power_of_2
from warptune.kernels.scan import operands
from warptune.kernels.scan.walk import tile_start, walk

# The ticket counter has a cache line to itself.
TICKET_WORDS = tl.constexpr(16)
UNCAPPED = 255


@triton.jit
def _publish(slot: tl.tensor, state: tl.tuple, OP: tl.constexpr, T: tl.constexpr) -> None:
    words: tl.constexpr = OP.state_bytes // 4 // OP.width
    for i in tl.static_range(tl.constexpr(OP.width)):
        bits = state[i].to(tl.int64 if words == 2 else tl.int32, bitcast=True).to(tl.int64)
        for half in tl.static_range(words):
            word = (bits >> (32 * half)) << 32 | 1
            tl.atomic_xchg(slot + (i * words + half) * T.COLS, word, sem="relaxed")


@triton.jit
def _await(slots: tl.tensor, wanted: tl.tensor, OP: tl.constexpr, T: tl.constexpr) -> tl.tuple:
    """The states in the wanted slots, once all are published, and the identity elsewhere."""
    words: tl.constexpr = OP.state_bytes // 4 // OP.width
    missing = tl.broadcast_to(wanted, slots.shape)
    seen: tl.tuple = ()
    for _ in tl.static_range(tl.constexpr(OP.width * words)):
        seen = seen + (tl.zeros(slots.shape, tl.int64),)
    waiting = tl.full((), 1, tl.int32)
    while waiting != 0:
        fresh: tl.tuple = ()
        flags = tl.full(slots.shape, 1, tl.int32)
        for w in tl.static_range(tl.constexpr(OP.width * words)):
            fresh = fresh + (tl.load(slots + w * T.COLS, missing, seen[w], volatile=True),)
            flags &= fresh[w].to(tl.int32)
        seen = fresh
        missing = missing & (flags == 0)
        waiting = tl.max(missing.to(tl.int32))
    state: tl.tuple = ()
    for i in tl.static_range(tl.constexpr(OP.width)):
        bits = (seen[i * words] >> 32).to(tl.int32)
        if words == 2:
            bits = (seen[i * words + 1] >> 32) << 32 | bits.to(tl.uint32, bitcast=True).to(tl.int64)
        value = bits.to(OP.dtypes[i], bitcast=True)
        state = state + (tl.where(wanted, value, tl.full((), OP.identity[i], OP.dtypes[i])),)
    return state


@triton.jit
def _window(
    status: tl.tensor,
    step: tl.tensor,
    BITS: tl.constexpr,
    WINDOW: tl.constexpr,
    OP: tl.constexpr,
    T: tl.constexpr,
) -> tl.tuple:
    """The slots of a tile's prefix, which of them count, and which lie within the tile's own slot's run.

    There are R lanes for each level of the tree, the highest level first: the order of the line.
    """
    top: tl.constexpr = (1 << BITS) - 1
    lane = tl.arange(0, WINDOW)[None, :, None]
    below = tl.minimum(((WINDOW - 1 - lane) >> BITS) * BITS, 31)
    run = step >> below
    wanted = (lane & top) < (run & top)
    slots = status + ((((run & ~top) + (lane & top) + 1) << below) - 1) * (OP.state_bytes // 4 * T.COLS)
    trailing_ones = (step ^ (step + 1)) >> 1
    return slots, wanted, wanted & (((trailing_ones >> below) & top) == top)


@triton.jit
def _share(
    status: tl.tensor,
    step: tl.tensor,
    own: tl.tuple,
    BITS: tl.constexpr,
    WINDOW: tl.constexpr,
    OP: tl.constexpr,
    T: tl.constexpr,
) -> None:
    """Fills this tile's slot. The last tile of a run adds in the rest of the run first."""
    if (step + 1) % (1 << BITS) == 0:
        slots, _wanted, within = _window(status, step, BITS, WINDOW, OP, T)
        own = states.combine(states.total(_await(slots, within, OP, T), OP), own, OP)
    _publish(status + step * (OP.state_bytes // 4 * T.COLS), own, OP, T)


@triton.jit
def _look_back(
    status: tl.tensor,
    step: tl.tensor,
    BITS: tl.constexpr,
    WINDOW: tl.constexpr,
    OP: tl.constexpr,
    T: tl.constexpr,
) -> tl.tuple:
    """The total of all tiles before this one."""
    slots, wanted, _within = _window(status, step, BITS, WINDOW, OP, T)
    carry = states.total(_await(slots, wanted, OP, T), OP)
    if T.COLS == 1:
        # Going through a scalar drops the window's layout, which could spread to the whole tile.
        carry = [tl.broadcast_to(tl.sum(part), (1, 1, 1)) for part in carry]
    return carry


@triton.jit(do_not_specialize=["count"])
def _scan_lookback(
    io: tl.tuple,
    status: tl.tensor,
    sizes: tl.tuple,
    groups: tl.tensor,
    count: tl.tensor,
    BITS: tl.constexpr,
    WINDOW: tl.constexpr,
    OP: tl.constexpr,
    T: tl.constexpr,
) -> None:
    # Groups take turns, so that with many lines a tile's predecessors finished long ago.
    ticket = tl.atomic_add(status, 1, sem="relaxed").to(tl.int32)
    group, step = tiles.as_index(ticket % groups, T), ticket // groups
    status += TICKET_WORDS + group.to(tl.int64) * count * (OP.state_bytes // 4 * T.COLS)
    status += tl.arange(0, T.COLS)[None, None, :]
    place = tiles.locate(group, io.outs[0], sizes, T)
    start = tile_start(tiles.as_index(step, T), count, T)
    state = operands.read(io, place, start, sizes, OP, T)
    # The total goes out as early as it can, and the tile's own scan fills the wait for the others'.
    if OP.commutes:
        _share(status, step, states.total(state, OP), BITS, WINDOW, OP, T)
        state = states.scan(state, OP)
    else:
        state = states.scan(state, OP)
        _share(status, step, states.last(state), BITS, WINDOW, OP, T)
    carry = _look_back(status, step, BITS, WINDOW, OP, T)
    operands.write(io, states.combine(carry, state, OP), place, start, sizes, OP, T)


def tree(count: int, radix: int) -> tuple[int, int]:
    """The bits of a digit, and the lanes that cover every level of the tree over `count` tiles."""
    length = max((count - 1).bit_length(), 3)
    bits = min(radix.bit_length() - 1, length)
    return bits, next_power_of_2(cdiv(length, bits)) << bits


def lookback(
    operator_for: OperatorFor,
    problem: Any,
    *tensors: torch.Tensor,
    tile: int,
    cols: int,
    num_warps: int,
    radix: int,
    registers: int,
) -> None:
    """Waiting tiles move no data, so speed follows how many fit an SM: `registers` caps a thread's."""
    operator, (work, io) = operator_for(problem), operands.plan_scan(problem, tensors, tile, cols)
    if work.tiles == 1:
        walk(operator, work, io, 1, num_warps)
        return
    width, programs = work.tiling.COLS, work.groups * work.tiles
    words = TICKET_WORDS.value + programs * width * operator.state_bytes // 4
    # Fresh for every call, so that streams and graph replays never share flags.
    status = torch.zeros(words, dtype=torch.int64, device=tensors[0].device)
    bits, lanes = tree(work.tiles, radix)
    # Fewer words than threads would be loaded twice, and one copy could leave the wait before it arrived.
    window = max(lanes, 32 * num_warps // width)
    _scan_lookback[(programs,)](
        io, status, work.sizes, work.groups, work.tiles, bits, window, operator, work.tiling,
        num_warps=num_warps, maxnreg=None if registers == UNCAPPED else registers,
    )  # fmt: skip
