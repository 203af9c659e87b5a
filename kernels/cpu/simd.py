"""The operators as LLVM instructions, for scalars and for vectors, and how Numba code is compiled."""

import math
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils
from numba.core.caching import FunctionCache
from numba.extending import intrinsic

from warptune.kernels.axis.operators import identity_of
from warptune.kernels.core.dtypes import FLOATS
from warptune.kernels.core.hashing import source_hash
from warptune.kernels.cpu.memory import AHEAD_BYTES, emit_prefetch, emit_store, vector_at

PRODUCT_STREAMS = 8
_INSTRUCTIONS = {
    "sum": ("add", "fadd"),
    "prod": ("mul", "fmul"),
    "and": ("and_",),
    "or": ("or_",),
    "xor": ("xor",),
}


def compiled(
    function: Callable[..., Any] | None = None, *, reorder: bool = False, inline: bool = False
) -> Any:
    """Numba's jit, cached on disk. `reorder` lets a sum be split over lanes; NaN and infinity are kept."""
    if function is None:
        return lambda later: compiled(later, reorder=reorder, inline=inline)
    # Numba's cache notices neither a closure's name nor a change to a helper in another file.
    function.__qualname__ = f"{function.__name__}_{source_hash(function)}"
    flags = {"reassoc", "contract"} if reorder else False
    dispatcher = numba.njit(nogil=True, error_model="numpy", fastmath=flags, forceinline=inline)(function)
    with suppress(RuntimeError):  # no folder can be written
        dispatcher._cache = _DiskCache(function)
    return dispatcher


class _DiskCache(FunctionCache):
    """What `cache=True` installs, except that a full disk does not fail the call."""

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with suppress(OSError):
            super().save_overload(signature, compiled)


def start_of(op: str, dtype: str, work: str) -> Any:
    """The identity, as the float64 or int64 that CPU loops carry."""
    return (np.float64 if work in FLOATS else np.int64)(identity_of(op.removeprefix("arg"), dtype))


def _emit(builder: Any, op: str, kind: Any, a: Any, b: Any) -> Any:
    floating = isinstance(kind, numba.types.Float)
    if op in _INSTRUCTIONS:
        return getattr(builder, _INSTRUCTIONS[op][floating])(a, b)
    sign = "<" if op == "min" else ">"
    if floating:
        keep = builder.or_(builder.fcmp_ordered(sign, a, b), builder.fcmp_unordered("uno", a, a))
        # Equal floats differ only if they are zeros, and as on a GPU, -0 counts as the smaller.
        bits = ir.IntType(kind.bitwidth)
        bits = ir.VectorType(bits, a.type.count) if isinstance(a.type, ir.VectorType) else bits
        tie = (builder.or_ if op == "min" else builder.and_)(
            builder.bitcast(a, bits), builder.bitcast(b, bits)
        )
        b = builder.select(builder.fcmp_ordered("==", a, b), builder.bitcast(tie, a.type), b)
    else:
        keep = (builder.icmp_signed if kind.signed else builder.icmp_unsigned)(sign, a, b)
    return builder.select(keep, a, b)


def emit_add_scaled(builder: Any, total: Any, weight: Any, x: Any) -> None:
    """*total += weight * x, for a scalar weight and a vector x."""
    first = builder.insert_element(x, weight, ir.IntType(32)(0))
    spread = builder.shuffle_vector(
        first, first, ir.Constant(ir.VectorType(ir.IntType(32), x.type.count), None)
    )
    product = builder.fmul(spread, x, flags=["contract"])
    builder.store(builder.fadd(builder.load(total), product, flags=["contract"]), total)


def _widen(builder: Any, x: Any, given: Any, kind: Any, vector: Any) -> Any:
    """Only integers differ from the type they are combined in."""
    return x if given == kind else (builder.sext if given.signed else builder.zext)(x, vector)


def _logsumexp(a: float, b: float) -> float:
    return max(a, b) + math.log1p(math.exp(0.0 if a == b else -abs(a - b)))


@intrinsic(prefer_literal=True)
def combine(_: Any, op: Any, a: Any, b: Any) -> Any:
    """`a op b` in the type of `a`. `op` must be a constant."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        later = context.cast(builder, values[2], b, a)
        if op.literal_value == "logsumexp":
            return context.compile_internal(builder, _logsumexp, a(a, a), [values[1], later])
        return _emit(builder, op.literal_value, a, values[1], later)

    return a(op, a, b), generate


@intrinsic(prefer_literal=True)
def scan_lanes(
    _: Any, op: Any, lanes: Any, reverse: Any, source: Any, target: Any, at: Any, carry: Any, streaming: Any
) -> Any:
    """Scans source[at : at + lanes] in one register, stores it after `carry`, and returns the lanes' total.

    No compiler vectorises a loop whose steps depend on each other, so the shuffles are written out.
    """

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        count, backwards, kind = lanes.literal_value, reverse.literal_value, target.dtype
        vector = ir.VectorType(context.get_data_type(kind), count)

        def shuffle(a: Any, b: Any, picks: list[int]) -> Any:
            return builder.shuffle_vector(a, b, ir.Constant(ir.VectorType(ir.IntType(32), count), picks))

        address = vector_at(context, builder, source, values[3], values[5], count)
        emit_prefetch(
            builder, address, count * source.dtype.bitwidth // 8, -AHEAD_BYTES if backwards else AHEAD_BYTES
        )
        x = _widen(builder, builder.load(address, align=1), source.dtype, kind, vector)
        for level in range(count.bit_length() - 1):
            others = [lane + (1 << level) * (1 if backwards else -1) for lane in range(count)]
            earlier = shuffle(x, x, [other % count for other in others])
            both = _emit(builder, op.literal_value, kind, earlier, x)
            x = shuffle(
                both, x, [lane + count * (other not in range(count)) for lane, other in enumerate(others)]
            )
        first = builder.insert_element(x, context.cast(builder, values[6], carry, kind), ir.IntType(32)(0))
        result = _emit(builder, op.literal_value, kind, shuffle(first, first, [0] * count), x)
        address = vector_at(context, builder, target, values[4], values[5], count)
        emit_store(builder, result, address, count * kind.bitwidth // 8, values[7])
        return builder.extract_element(x, ir.IntType(32)(0 if backwards else count - 1))

    return target.dtype(op, lanes, reverse, source, target, at, carry, numba.boolean), generate


@intrinsic(prefer_literal=True)
def add_products(
    _: Any, inputs: Any, totals: Any, at: Any, apart: Any, steps: Any, names: Any, width: Any
) -> Any:
    """Adds to totals[p] the products of pair p, over `steps` vectors from `at` of streams `apart`.

    `names` spells the pairs, as in "aa,ab". Each input is loaded once, and each sum has its own register.
    """
    if not isinstance(names, numba.types.Literal):
        return None
    pairs = [[ord(letter) - ord("a") for letter in pair] for pair in names.literal_value.split(",")]
    lanes = width.literal_value

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        given = inputs.dtype.dtype
        kind = given if isinstance(given, numba.types.Float) else totals.dtype
        vector = ir.VectorType(context.get_data_type(kind), lanes)
        sums = [cgutils.alloca_once_value(builder, ir.Constant(vector, None)) for _ in pairs]
        with cgutils.for_range(builder, values[4]) as loop:
            near = builder.add(values[2], builder.mul(loop.index, cgutils.intp_t(lanes)))
            for stream in range(PRODUCT_STREAMS):
                index = builder.add(near, builder.mul(values[3], cgutils.intp_t(stream)))
                loaded = []
                for array in cgutils.unpack_tuple(builder, values[0]):
                    address = vector_at(context, builder, inputs.dtype, array, index, lanes)
                    loaded.append(_widen(builder, builder.load(address, align=1), given, kind, vector))
                for total, (i, j) in zip(sums, pairs, strict=True):
                    product = _emit(builder, "prod", kind, loaded[i], loaded[j])
                    builder.store(_emit(builder, "sum", kind, builder.load(total), product), total)
        data = cgutils.create_struct_proxy(totals)(context, builder, values[1]).data
        for position, total in enumerate(sums):
            slot, parts = builder.gep(data, [cgutils.intp_t(position)]), builder.load(total)
            for lane in range(lanes):
                part = context.cast(
                    builder, builder.extract_element(parts, ir.IntType(32)(lane)), kind, totals.dtype
                )
                builder.store(_emit(builder, "sum", totals.dtype, builder.load(slot), part), slot)

    return numba.void(inputs, totals, numba.int64, numba.int64, numba.int64, names, width), generate
