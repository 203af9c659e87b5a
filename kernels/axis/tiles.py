"""Device code that finds, loads, combines and stores tiles.

A view is (pointer, axis stride, column stride, *outer strides); sizes are (n, rows, cols, *outer).
A state is a tuple of tensors, one for each of the operator's components.
"""

import triton
import triton.language as tl


@triton.jit
def as_index(value: tl.tensor, T: tl.constexpr) -> tl.tensor:
    return tl.cast(value, tl.int64 if T.WIDE else tl.int32)


@triton.jit
def row_offset(row: tl.tensor, view: tl.tuple, sizes: tl.tuple, T: tl.constexpr) -> tl.tensor:
    offset = row * 0
    for axis in tl.static_range(tl.constexpr(T.OUTER - 1)):
        offset += row % sizes[3 + axis] * view[3 + axis]
        row = row // sizes[3 + axis]
    return offset + row * view[2 + T.OUTER]


@triton.jit
def locate(group: tl.tensor, view: tl.tuple, sizes: tl.tuple, T: tl.constexpr) -> tl.tuple:
    """A group's place: its rows, its columns, which lines exist, whether all do, and the range of positions.

    Rounding a size down to a multiple of ALIGN changes nothing but what the compiler can prove.
    """
    n, rows, cols = as_index(sizes[0], T), sizes[1], as_index(sizes[2], T)
    if T.COLS > 1:
        cols = cols // T.ALIGN * T.ALIGN
    else:
        n = n // T.ALIGN * T.ALIGN
    col_groups = (cols + (T.COLS - 1)) // T.COLS
    first_row, first_col = group // col_groups * T.ROWS, group % col_groups * T.COLS
    row = first_row + tl.arange(0, T.ROWS)[:, None, None]
    col = first_col + tl.arange(0, T.COLS)[None, None, :]
    full = (first_row + T.ROWS <= rows) & (first_col + T.COLS <= cols)
    if T.SHIFT > 1:
        lo = row_offset(first_row, view, sizes, T) % T.SHIFT
    else:
        lo = as_index(0, T)
    return row, col, (row < rows) & (col < cols), full, lo, lo + n


@triton.jit
def tile_count(place: tl.tuple, T: tl.constexpr) -> tl.tensor:
    return (place[5] + (T.BLOCK - 1)) // T.BLOCK


@triton.jit
def _positions(start: tl.tensor, T: tl.constexpr) -> tl.tensor:
    i = tl.arange(0, T.BLOCK)
    if T.REVERSE:
        if T.COLS == 1 and T.BLOCK >= 4:
            # Fours stay in memory order, to be moved as vectors and turned round in registers.
            i = (T.BLOCK - 4) - i // 4 * 4 + i % 4
        else:
            i = (T.BLOCK - 1) - i
    return (start + i)[None, :, None]


@triton.jit
def _turn_fours(x: tl.tensor, T: tl.constexpr) -> tl.tensor:
    if T.REVERSE and T.COLS == 1 and T.BLOCK >= 4:
        even, odd = tl.split(tl.reshape(x, (T.ROWS, T.BLOCK // 4, 2, 2)))
        x0, x2 = tl.split(even)
        x1, x3 = tl.split(odd)
        turned = tl.reshape(tl.join(tl.join(x3, x1), tl.join(x2, x0)), (T.ROWS, T.BLOCK, 1))
        # Always `turned`. Naming x keeps its layout, which Triton 3.6 loses in a reshape;
        # the scan would then take three times the shuffles.
        x = tl.where(tl.num_programs(0) != tl.program_id(0), turned, x)
    return x


@triton.jit
def _pointers(view: tl.tuple, place: tl.tuple, pos: tl.tensor, sizes: tl.tuple, T: tl.constexpr) -> tl.tensor:
    unit: tl.constexpr = T.ALIGN * T.SHIFT
    line = view[0] + row_offset(place[0], view, sizes, T) // unit * unit
    if T.COLS > 1:
        return line + place[1] * view[2] + pos * (view[1] // T.ALIGN * T.ALIGN)
    else:
        return line + pos * view[1]


@triton.jit
def load_tile(
    views: tl.tuple, place: tl.tuple, start: tl.tensor, sizes: tl.tuple, OP: tl.constexpr, T: tl.constexpr
) -> tl.tuple:
    """Every view's tile at `start`: widened, padded with the identity, and in the order of the scan.

    An exclusive scan is the inclusive scan of its input moved one place on.
    """
    if T.EXCLUSIVE:
        start += 1 if T.REVERSE else -1
    if T.BRANCH:
        if _is_whole(place, start, T):
            values = _load(views, place, start, False, sizes, OP, T)
        else:
            values = _load(views, place, start, True, sizes, OP, T)
    else:
        values = _load(views, place, start, True, sizes, OP, T)
    return values


@triton.jit
def _is_whole(place: tl.tuple, start: tl.tensor, T: tl.constexpr) -> tl.tensor:
    return place[3] & (start >= place[4]) & (start + T.BLOCK <= place[5])


@triton.jit
def _inside(place: tl.tuple, pos: tl.tensor, T: tl.constexpr) -> tl.tensor:
    inside = pos < place[5]
    if T.SHIFT > 1 or T.EXCLUSIVE:
        inside = inside & (pos >= place[4])
    return place[2] & inside


@triton.jit
def _load(
    views: tl.tuple,
    place: tl.tuple,
    start: tl.tensor,
    MASKED: tl.constexpr,
    sizes: tl.tuple,
    OP: tl.constexpr,
    T: tl.constexpr,
) -> tl.tuple:
    # Positions are worked out inside each branch; shared, the masked path's would stay in registers.
    pos = _positions(start, T)
    values: tl.tuple = ()
    for i in tl.static_range(len(views)):
        pointers = _pointers(views[i], place, pos, sizes, T)
        if not MASKED:
            x = tl.load(pointers)
        else:
            padding = tl.full((), OP.identity[i % OP.width], OP.dtypes[i % OP.width])
            x = tl.load(
                pointers,
                _inside(place, pos, T),
                padding.to(pointers.dtype.element_ty),
            )
        x = x.to(OP.dtypes[i % OP.width])
        values = values + (_turn_fours(x, T),)
    return values


@triton.jit
def transform(
    values: tl.tuple, place: tl.tuple, start: tl.tensor, OP: tl.constexpr, T: tl.constexpr
) -> tl.tuple:
    """The loaded tiles of up to four inputs as one state."""
    if len(values) == 1:
        term = OP.transform(values[0])
    elif len(values) == 2:
        term = OP.transform(values[0], values[1])
    elif len(values) == 3:
        term = OP.transform(values[0], values[1], values[2])
    else:
        term = OP.transform(values[0], values[1], values[2], values[3])
    # The padding was the identity, but what it is transformed into need not be.
    inside = _inside(place, _positions(start, T), T)
    return (tl.where(inside, term.to(OP.dtypes[0]), tl.full((), OP.identity[0], OP.dtypes[0])),)


@triton.jit
def store_tile(
    view: tl.tuple, x: tl.tensor, place: tl.tuple, start: tl.tensor, sizes: tl.tuple, T: tl.constexpr
) -> None:
    x = _turn_fours(x, T).to(view[0].dtype.element_ty)
    if T.BRANCH:
        if _is_whole(place, start, T):
            _store(view, x, place, start, False, sizes, T)
        else:
            _store(view, x, place, start, True, sizes, T)
    else:
        _store(view, x, place, start, True, sizes, T)


@triton.jit
def _store(
    view: tl.tuple,
    x: tl.tensor,
    place: tl.tuple,
    start: tl.tensor,
    MASKED: tl.constexpr,
    sizes: tl.tuple,
    T: tl.constexpr,
) -> None:
    pos = _positions(start, T)
    tl.store(_pointers(view, place, pos, sizes, T), x, _inside(place, pos, T) if MASKED else None)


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
        state = OP.combine(earlier[0], earlier[1], later[0], later[1])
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
