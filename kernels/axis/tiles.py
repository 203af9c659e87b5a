"""Device code that finds, loads and stores tiles.

A view is (pointer, axis stride, column stride, *outer strides); sizes are (n, rows, cols, *outer).
"""

import triton
import triton.language as tl

from warptune.kernels.axis import states

# The sides of a tile along which an operand repeats, as bits.
ALONG_AXIS, ALONG_COLUMNS = tl.constexpr(1), tl.constexpr(2)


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
    """A group's place: its rows, its columns, which lines exist, whether all do, the range of positions,
    and which rows exist.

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
    return row, col, (row < rows) & (col < cols), full, lo, lo + n, row < rows


@triton.jit
def tile_count(place: tl.tuple, T: tl.constexpr) -> tl.tensor:
    return (place[5] + (T.BLOCK - 1)) // T.BLOCK


@triton.jit
def positions(start: tl.tensor, T: tl.constexpr) -> tl.tensor:
    """Of a state's elements."""
    i = tl.arange(0, T.BLOCK)
    if T.REVERSE:
        i = (T.BLOCK - 1) - i
    return (start + i)[None, :, None]


@triton.jit
def _positions(start: tl.tensor, T: tl.constexpr) -> tl.tensor:
    """Of the elements as they are loaded and stored."""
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
    """Every view's tile at `start`: widened, padded with the identity, and in the order of the scan."""
    if T.BRANCH:
        if _is_whole(place, start, T):
            values = _load_all(views, place, start, False, sizes, OP, T)
        else:
            values = _load_all(views, place, start, True, sizes, OP, T)
    else:
        values = _load_all(views, place, start, True, sizes, OP, T)
    return values


@triton.jit
def _is_whole(place: tl.tuple, start: tl.tensor, T: tl.constexpr) -> tl.tensor:
    return place[3] & (start >= place[4]) & (start + T.BLOCK <= place[5])


@triton.jit
def _on_line(place: tl.tuple, pos: tl.tensor, MOVED: tl.constexpr, T: tl.constexpr) -> tl.tensor:
    inside = pos < place[5]
    if T.SHIFT > 1 or MOVED:
        inside = inside & (pos >= place[4])
    return inside


@triton.jit
def _load_all(
    views: tl.tuple,
    place: tl.tuple,
    start: tl.tensor,
    MASKED: tl.constexpr,
    sizes: tl.tuple,
    OP: tl.constexpr,
    T: tl.constexpr,
) -> tl.tuple:
    fills = states.padding(OP)
    values: tl.tuple = ()
    for i in tl.static_range(len(views)):
        fill = fills[i * OP.parts % len(fills)]
        values = values + load_view(
            views[i], fill, OP.parts, place, start, sizes, T, T.REPEATS if i == 0 else 0, T.EXCLUSIVE, MASKED
        )
    return values


@triton.jit
def load_view(
    view: tl.tuple,
    fill: tl.tensor,
    PARTS: tl.constexpr,
    place: tl.tuple,
    start: tl.tensor,
    sizes: tl.tuple,
    T: tl.constexpr,
    REPEATS: tl.constexpr = 0,
    MOVED: tl.constexpr = False,
    MASKED: tl.constexpr = True,
) -> tl.tuple:
    """One view's tile in the dtype of `fill`, which pads it. A `start` that is MOVED may be negative."""
    # Positions are worked out inside each branch; shared, the masked path's would stay in registers.
    pos = _positions(start, T)
    if REPEATS != 0:
        parts = load_once(view, fill, PARTS, place, start, sizes, T, REPEATS, MOVED)
    elif MASKED:
        inside = place[2] & _on_line(place, pos, MOVED, T)
        parts = _fetch(_pointers(view, place, pos, sizes, T), inside, fill, PARTS)
    else:
        parts = _fetch(_pointers(view, place, pos, sizes, T), None, fill, PARTS)
    turned: tl.tuple = ()
    for i in tl.static_range(PARTS):
        x = parts[i]
        if ALONG_AXIS & REPEATS:
            x = tl.where(_on_line(place, pos, MOVED, T), x, fill * (1 - i))
        turned = turned + (_turn_fours(tl.broadcast_to(x, (T.ROWS, T.BLOCK, T.COLS)), T),)
    return turned


@triton.jit
def load_once(
    view: tl.tuple,
    fill: tl.tensor,
    PARTS: tl.constexpr,
    place: tl.tuple,
    start: tl.tensor,
    sizes: tl.tuple,
    T: tl.constexpr,
    REPEATS: tl.constexpr,
    MOVED: tl.constexpr = False,
) -> tl.tuple:
    """An operand that repeats, with one element along each side on which it does."""
    pointers, inside = view[0] + row_offset(place[0], view, sizes, T), place[6]
    if T.COLS > 1 and not ALONG_COLUMNS & REPEATS:
        pointers, inside = pointers + place[1] * view[2], place[2]
    if not ALONG_AXIS & REPEATS:
        pos = _positions(start, T)
        pointers, inside = pointers + pos * view[1], inside & _on_line(place, pos, MOVED, T)
    return _fetch(pointers, inside, fill, PARTS)


@triton.jit
def _fetch(pointers: tl.tensor, inside: tl.tensor, fill: tl.tensor, PARTS: tl.constexpr) -> tl.tuple:
    """A complex64 comes as an int64, and a complex128 as the address of its real part."""
    stored: tl.constexpr = pointers.dtype.element_ty
    if inside is None:
        x = tl.load(pointers)
    elif PARTS == 2 and stored == tl.int64:
        x = tl.load(pointers, inside, fill.to(tl.int32, bitcast=True).to(tl.int64))
    else:
        x = tl.load(pointers, inside, fill.to(stored))
    if PARTS == 1:
        return (x.to(fill.dtype),)
    elif stored == tl.int64:
        return x.to(tl.int32).to(tl.float32, bitcast=True), (x >> 32).to(tl.int32).to(
            tl.float32, bitcast=True
        )
    elif inside is None:
        return x, tl.load(pointers + 1)
    else:
        return x, tl.load(pointers + 1, inside, 0.0)


@triton.jit
def transform(
    values: tl.tuple, place: tl.tuple, start: tl.tensor, OP: tl.constexpr, T: tl.constexpr
) -> tl.tuple:
    """The loaded tiles of the inputs as one state."""
    terms = OP.transform(*values)
    if OP.width == 1:
        terms = (terms,)
    # The padding was the identity, but what it is transformed into need not be.
    inside, fills = place[2] & _on_line(place, positions(start, T), T.EXCLUSIVE, T), states.padding(OP)
    state: tl.tuple = ()
    for i in tl.static_range(tl.constexpr(OP.width)):
        state = state + (tl.where(inside, tl.cast(terms[i], OP.dtypes[i]), fills[i]),)
    return state


@triton.jit
def store_complex(
    view: tl.tuple,
    real: tl.tensor,
    imaginary: tl.tensor,
    place: tl.tuple,
    start: tl.tensor,
    sizes: tl.tuple,
    T: tl.constexpr,
) -> None:
    if real.dtype == tl.float32:
        low, high = real.to(tl.uint32, bitcast=True), imaginary.to(tl.int32, bitcast=True)
        store_tile(view, high.to(tl.int64) << 32 | low.to(tl.int64), place, start, sizes, T)
    else:
        store_tile(view, real, place, start, sizes, T)
        store_tile((view[0] + 1,) + view[1:], imaginary, place, start, sizes, T)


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
    inside = place[2] & _on_line(place, pos, False, T) if MASKED else None
    tl.store(_pointers(view, place, pos, sizes, T), x, inside)
