"""Device code that combines states: tuples of tiles, one for each of the operator's components."""

import triton
import triton.language as tl


@triton.jit
def padding(OP: tl.constexpr) -> tl.tuple:
    """The identity, without any mark of segments."""
    state: tl.tuple = ()
    for i in tl.static_range(tl.constexpr(OP.heads), tl.constexpr(OP.width)):
        state = state + (tl.full((), OP.identity[i], OP.dtypes[i]),)
    return state


@triton.jit
def identity(LENGTH: tl.constexpr, OP: tl.constexpr, T: tl.constexpr) -> tl.tuple:
    state: tl.tuple = ()
    for i in tl.static_range(tl.constexpr(OP.width)):
        state = state + (tl.full((T.ROWS, LENGTH, T.COLS), OP.identity[i], OP.dtypes[i]),)
    return state


@triton.jit
def combine(earlier: tl.tuple, later: tl.tuple, OP: tl.constexpr) -> tl.tuple:
    state: tl.tuple = ()
    if OP.joint:
        state = OP.combine(*earlier, *later)
    else:
        for i in tl.static_range(tl.constexpr(OP.width)):
            state = state + (OP.combine(earlier[i], later[i]),)
    return state


@triton.jit
def scan(state: tl.tuple, OP: tl.constexpr) -> tl.tuple:
    if state[0].shape[1] == 1:
        return state
    elif OP.joint:
        return tl.associative_scan(state, 1, OP.combine)
    else:
        return (tl.associative_scan(state[0], 1, OP.combine),)


@triton.jit
def last(state: tl.tuple) -> tl.tuple:
    """Each line's last element. It is picked out as bits, so NaN elsewhere and signed zeros stay put."""
    length: tl.constexpr = state[0].shape[1]
    at_end = (tl.arange(0, length) == length - 1)[None, :, None]
    picked: tl.tuple = ()
    for i in tl.static_range(len(state)):
        bits = state[i].to(tl.int64 if state[i].dtype.primitive_bitwidth == 64 else tl.int32, bitcast=True)
        bits = tl.sum(tl.where(at_end, bits, 0), 1, keep_dims=True)
        picked = picked + (bits.to(state[i].dtype, bitcast=True),)
    return picked


@triton.jit
def total(state: tl.tuple, OP: tl.constexpr) -> tl.tuple:
    """Each line combined into one element. `tl.reduce` reorders, so order-bound operators scan."""
    totals: tl.tuple = ()
    if not OP.commutes:
        totals = last(scan(state, OP))
    elif OP.joint:
        totals = tl.reduce(state, 1, OP.combine, keep_dims=True)
    else:
        for i in tl.static_range(tl.constexpr(OP.width)):
            totals = totals + (tl.reduce(state[i], 1, OP.combine, keep_dims=True),)
    return totals
