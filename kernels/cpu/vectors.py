"""SIMD vectors as values in Numba code, and their loads and stores at any stride and in any dtype.

A vector of one lane is a plain scalar, which may be complex.
Numba has no halves, so an array of them is one of records, whose only field is named after the dtype.
"""

from typing import Any

import numba
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

from warptune.kernels.cpu.memory import emit_store

_UNROLLED_LANES = 32


class Vector(numba.types.Type):
    def __init__(self, dtype: Any, lanes: int) -> None:
        self.dtype, self.lanes = dtype, lanes
        super().__init__(f"Vector({dtype}, {lanes})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Vector) -> None:
        super().__init__(
            manager, kind, ir.VectorType(manager.lookup(kind.dtype).get_value_type(), kind.lanes)
        )


def element_of(kind: Any) -> Any:
    return kind.dtype if isinstance(kind, Vector) else kind


def lanes_of(x: Any) -> int | None:
    """Of an LLVM value; None for a scalar."""
    return x.type.count if isinstance(x.type, ir.VectorType) else None


def widened(dtype: Any) -> Any:
    return numba.float32 if isinstance(dtype, numba.types.Record) else dtype


def shaped_like(value: Any, element: Any) -> Any:
    """The LLVM type with the lanes of `value`, which may be a scalar."""
    return ir.VectorType(element, value.type.count) if isinstance(value.type, ir.VectorType) else element


def emit_shuffle(builder: Any, a: Any, b: Any, picks: Any) -> Any:
    return builder.shuffle_vector(a, b, ir.Constant(ir.VectorType(ir.IntType(32), len(picks)), list(picks)))


def emit_spread(builder: Any, value: Any, lanes: int) -> Any:
    one = builder.insert_element(
        ir.Constant(ir.VectorType(value.type, lanes), None), value, ir.IntType(32)(0)
    )
    return emit_shuffle(builder, one, one, [0] * lanes)


def emit_convert(context: Any, builder: Any, x: Any, given: Any, wanted: Any) -> Any:
    """Of a scalar or a vector. Halves pass through float32, as in torch, and floats never become integers."""
    if given == wanted:
        return x
    if isinstance(given, numba.types.Record):
        return emit_convert(context, builder, _from_half(builder, x, given), numba.float32, wanted)
    if isinstance(wanted, numba.types.Record):
        return _to_half(builder, emit_convert(context, builder, x, given, numba.float32), wanted)
    if not isinstance(x.type, ir.VectorType):
        return context.cast(builder, x, given, wanted)
    kind, grows = shaped_like(x, context.get_value_type(wanted)), wanted.bitwidth > given.bitwidth
    if isinstance(given, numba.types.Float):
        return (builder.fpext if grows else builder.fptrunc)(x, kind)
    if isinstance(wanted, numba.types.Float):
        return (builder.sitofp if given.signed else builder.uitofp)(x, kind)
    return ((builder.sext if given.signed else builder.zext) if grows else builder.trunc)(x, kind)


def _from_half(builder: Any, bits: Any, dtype: Any) -> Any:
    floats, words = shaped_like(bits, ir.FloatType()), shaped_like(bits, ir.IntType(32))
    if "float16" in dtype.fields:
        return builder.fpext(builder.bitcast(bits, shaped_like(bits, ir.HalfType())), floats)
    return builder.bitcast(builder.shl(builder.zext(bits, words), words(16)), floats)


def _to_half(builder: Any, x: Any, dtype: Any) -> Any:
    """To the nearest, and to the even one of two."""
    halves, words = shaped_like(x, ir.IntType(16)), shaped_like(x, ir.IntType(32))
    if "float16" in dtype.fields:
        return builder.bitcast(builder.fptrunc(x, shaped_like(x, ir.HalfType())), halves)
    bits = builder.bitcast(x, words)
    odd = builder.and_(builder.lshr(bits, words(16)), words(1))
    rounded = builder.add(builder.add(bits, words(0x7FFF)), odd)
    rounded = builder.select(builder.fcmp_unordered("uno", x, x), words(0x7FC00000), rounded)
    return builder.trunc(builder.lshr(rounded, words(16)), halves)


class Elements:
    """Emits the reads and writes of a flat array. Positions and steps count elements."""

    def __init__(self, context: Any, builder: Any, kind: Any, value: Any) -> None:
        self._context, self._builder, self.dtype = context, builder, kind.dtype
        self._stored = context.get_data_type(self.dtype)
        self.itemsize = context.get_abi_sizeof(self._stored)
        if isinstance(self.dtype, numba.types.Record):
            self._stored = ir.IntType(16)
        array = cgutils.create_struct_proxy(kind)(context, builder, value)
        self._data, self._size = builder.bitcast(array.data, self._stored.as_pointer()), array.nitems

    def address(self, at: Any, lanes: int | None = None) -> Any:
        address = self._builder.gep(self._data, [at])
        return (
            self._builder.bitcast(address, ir.VectorType(self._stored, lanes).as_pointer())
            if lanes
            else address
        )

    def read(self, at: Any, dtype: Any, lanes: int | None = None) -> Any:
        """An element, or `lanes` neighbours."""
        builder = self._builder
        if lanes and lanes >= 8 and self.itemsize <= 2 and dtype.bitwidth == 64:
            return self._read_widely(at, dtype, lanes)
        return emit_convert(
            self._context, builder, builder.load(self.address(at, lanes), align=1), self.dtype, dtype
        )

    def _read_widely(self, at: Any, dtype: Any, lanes: int) -> Any:
        """A load for each register of the result, since shuffling one load apart would bound the loop."""
        builder, pieces = self._builder, []
        for first in range(0, lanes, 4):
            if "bfloat16" in getattr(self.dtype, "fields", ()):
                bits = builder.load(self.address(builder.add(at, at.type(first // 8 * 8)), 8), align=1)
                picks = [pick for lane in range(first % 8, first % 8 + 4) for pick in (lane, 8 + lane)]
                x = builder.bitcast(
                    emit_shuffle(builder, bits.type(None), bits, picks), ir.VectorType(ir.FloatType(), 4)
                )
                pieces.append(emit_convert(self._context, builder, x, numba.float32, dtype))
            else:
                pieces.append(self.read(builder.add(at, at.type(first)), dtype, 4))
        while len(pieces) > 1:
            pieces = [
                emit_shuffle(builder, a, b, range(2 * a.type.count))
                for a, b in zip(pieces[::2], pieces[1::2], strict=True)
            ]
        return pieces[0]

    def load(self, fill: Any, dtype: Any, at: Any, step: Any, count: Any) -> Any:
        """Lanes from `count` on are those of `fill`."""
        builder, lanes, index = self._builder, lanes_of(fill), cgutils.intp_t
        if lanes is None:
            return self.read(at, dtype)
        result, whole = (
            cgutils.alloca_once(builder, fill.type),
            builder.icmp_signed(">=", count, index(lanes)),
        )
        # A short vector may be read whole wherever the array goes on.
        within = builder.icmp_signed("<=", at, builder.sub(self._size, index(lanes)))
        dense = builder.and_(builder.icmp_signed("==", step, index(1)), within)
        with builder.if_else(dense, likely=True) as (together, apart):
            with together:
                builder.store(self.read(at, dtype, lanes), result)
            with apart:
                builder.store(
                    self._gather(dtype, at, step, builder.select(whole, index(lanes), count), lanes), result
                )
        x = builder.load(result)
        with builder.if_then(builder.not_(whole), likely=False):
            numbers = ir.VectorType(ir.IntType(dtype.bitwidth), lanes)
            limit = emit_spread(builder, builder.trunc(count, numbers.element), lanes)
            builder.store(
                builder.select(builder.icmp_signed("<", numbers(list(range(lanes))), limit), x, fill), result
            )
        return builder.load(result)

    def read_spaced(self, dtype: Any, at: Any, step: Any, lanes: int | None) -> Any:
        """A whole vector whose elements are `step` apart."""
        if lanes is None:
            return self.read(at, dtype)
        builder, index = self._builder, cgutils.intp_t
        result = cgutils.alloca_once(builder, ir.VectorType(self._context.get_value_type(dtype), lanes))
        with builder.if_else(builder.icmp_signed("==", step, index(1))) as (together, apart):
            with together:
                builder.store(self.read(at, dtype, lanes), result)
            with apart:
                builder.store(self._gather(dtype, at, step, index(lanes), lanes), result)
        return builder.load(result)

    def _gather(self, dtype: Any, at: Any, step: Any, count: Any, lanes: int) -> Any:
        builder, index, stored = self._builder, cgutils.intp_t, ir.VectorType(self._stored, lanes)
        at, step = self._opaque(at), self._opaque(step)

        def item(lane: Any) -> Any:
            return builder.load(self.address(builder.add(at, builder.mul(step, lane))))

        slot, spare = (cgutils.alloca_once(builder, stored) for _ in range(2))
        unrolled = range(lanes if lanes <= _UNROLLED_LANES else 0)
        with builder.if_else(builder.icmp_signed("==", count, index(len(unrolled)))) as (whole, short):
            with whole:
                x = stored(None)
                for lane in map(index, unrolled):
                    x = builder.insert_element(x, item(lane), lane)
                builder.store(x, slot)
            with short:
                builder.store(stored(None), spare)
                items = builder.bitcast(spare, self._stored.as_pointer())
                with cgutils.for_range(builder, count) as loop:
                    self._move(item(loop.index), builder.gep(items, [loop.index]))
                builder.store(builder.load(spare), slot)
        return emit_convert(self._context, builder, builder.load(slot), self.dtype, dtype)

    def _opaque(self, value: Any) -> Any:
        """Otherwise LLVM keeps every lane's address up to date in the loop, even while it reads
        neighbours."""
        return self._builder.asm(
            ir.FunctionType(value.type, [value.type]), "", "=r,0", [value], side_effect=True
        )

    def _move(self, item: Any, address: Any) -> None:
        """An ordinary store, except that LLVM spends no time on vectorising a short loop of them."""
        self._builder.store_atomic(item, address, "monotonic", self.itemsize)

    def write(self, x: Any, dtype: Any, at: Any, streaming: Any) -> None:
        """An element, or a vector of neighbours."""
        builder, lanes = self._builder, lanes_of(x)
        x = emit_convert(self._context, builder, x, dtype, self.dtype)
        if lanes is None:
            builder.store(x, self.address(at))
        else:
            emit_store(builder, x, self.address(at, lanes), lanes * self.itemsize, streaming)

    def store(self, x: Any, dtype: Any, at: Any, step: Any, count: Any, streaming: Any) -> None:
        """Of the first `count` lanes."""
        builder, lanes, index = self._builder, lanes_of(x), cgutils.intp_t
        if lanes is None:
            self.write(x, dtype, at, streaming)
            return
        x = emit_convert(self._context, builder, x, dtype, self.dtype)
        whole, dense = (
            builder.icmp_signed(">=", count, index(lanes)),
            builder.icmp_signed("==", step, index(1)),
        )
        with builder.if_else(builder.and_(whole, dense), likely=True) as (together, apart):
            with together:
                self.write(x, self.dtype, at, streaming)
            with apart:
                items = builder.bitcast(cgutils.alloca_once_value(builder, x), self._stored.as_pointer())
                with cgutils.for_range(builder, builder.select(whole, index(lanes), count)) as loop:
                    address = self.address(builder.add(at, builder.mul(step, loop.index)))
                    self._move(builder.load(builder.gep(items, [loop.index])), address)


@intrinsic
def get(_: Any, array: Any, at: Any) -> Any:
    """array[at], with a half as a float32."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return Elements(context, builder, array, values[0]).read(values[1], widened(array.dtype))

    return widened(array.dtype)(array, numba.int64), generate


@intrinsic
def put(_: Any, array: Any, at: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        Elements(context, builder, array, values[0]).write(values[2], value, values[1], cgutils.false_bit)

    return numba.void(array, numba.int64, value), generate


@intrinsic(prefer_literal=True)
def spread(_: Any, value: Any, lanes: Any) -> Any:
    """`lanes` must be a constant."""
    count = lanes.literal_value

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return emit_spread(builder, values[0], count) if count > 1 else values[0]

    return (Vector(value, count) if count > 1 else value)(value, lanes), generate


@intrinsic
def load(_: Any, fill: Any, array: Any, at: Any, step: Any, count: Any) -> Any:
    """Up to `count` elements from `at` on, `step` apart, in the first lanes of `fill` and in its dtype."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return Elements(context, builder, array, values[1]).load(values[0], element_of(fill), *values[2:])

    return fill(fill, array, *[numba.int64] * 3), generate


@intrinsic
def store(_: Any, x: Any, array: Any, at: Any, step: Any, count: Any, streaming: Any) -> Any:
    """The reverse of `load`."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        Elements(context, builder, array, values[1]).store(values[0], element_of(x), *values[2:])

    return numba.void(x, array, *[numba.int64] * 3, numba.boolean), generate


@intrinsic
def load_whole(_: Any, like: Any, array: Any, at: Any) -> Any:
    """`load` for a caller that knows the elements to be neighbours, and all there. It compiles sooner."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return Elements(context, builder, array, values[1]).read(
            values[2], element_of(like), lanes_of(values[0])
        )

    return like(like, array, numba.int64), generate


@intrinsic
def load_spaced(_: Any, like: Any, array: Any, at: Any, step: Any) -> Any:
    """`load` for a caller that knows the elements to be all there."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return Elements(context, builder, array, values[1]).read_spaced(
            element_of(like), values[2], values[3], lanes_of(values[0])
        )

    return like(like, array, numba.int64, numba.int64), generate


@intrinsic
def store_whole(_: Any, x: Any, array: Any, at: Any, streaming: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        Elements(context, builder, array, values[1]).write(values[0], element_of(x), *values[2:])

    return numba.void(x, array, numba.int64, numba.boolean), generate
