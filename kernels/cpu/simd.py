"""The operators as LLVM instructions, for scalars and for vectors, and how Numba code is compiled."""

import math
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic

from warptune.kernels.axis.operators import identity_of
from warptune.kernels.dtypes import FLOATS
from warptune.kernels.source import source_hash

_INSTRUCTIONS = {
    "sum": ("add", "fadd"),
    "prod": ("mul", "fmul"),
    "and": ("and_",),
    "or": ("or_",),
    "xor": ("xor",),
}


def compiled(function: Callable[..., Any] | None = None, *, reorder: bool = False) -> Any:
    """Numba's jit, cached on disk. `reorder` lets a sum be split over lanes; NaN and infinity are kept."""
    if function is None:
        return lambda later: compiled(later, reorder=reorder)
    # Numba's cache notices neither a closure's name nor a change to a helper in another file.
    function.__qualname__ = f"{function.__name__}_{source_hash(function)}"
    flags = {"reassoc", "contract"} if reorder else False
    return numba.njit(nogil=True, cache=True, error_model="numpy", fastmath=flags)(function)


def start_of(op: str, dtype: str) -> Any:
    """The identity, as the float64 or int64 that CPU loops carry."""
    return (np.float64 if dtype in FLOATS else np.int64)(identity_of(op.removeprefix("arg"), dtype))


def _emit(builder: Any, op: str, kind: Any, a: Any, b: Any) -> Any:
    floating = isinstance(kind, numba.types.Float)
    if op in _INSTRUCTIONS:
        return getattr(builder, _INSTRUCTIONS[op][floating])(a, b)
    sign = "<" if op == "min" else ">"
    if floating:
        keep = builder.or_(builder.fcmp_ordered(sign, a, b), builder.fcmp_unordered("uno", a, a))
    else:
        keep = (builder.icmp_signed if kind.signed else builder.icmp_unsigned)(sign, a, b)
    return builder.select(keep, a, b)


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
    _: Any, op: Any, lanes: Any, reverse: Any, source: Any, target: Any, at: Any, carry: Any
) -> Any:
    """Scans source[at : at + lanes] in one register, stores it after `carry`, and returns the lanes' total.

    No compiler vectorises a loop whose steps depend on each other, so the shuffles are written out.
    """

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        count, backwards, kind = lanes.literal_value, reverse.literal_value, target.dtype
        vector = ir.VectorType(context.get_data_type(kind), count)

        def address(array: Any, value: Any) -> Any:
            data = cgutils.create_struct_proxy(array)(context, builder, value).data
            lanes_type = ir.VectorType(context.get_data_type(array.dtype), count)
            return builder.bitcast(builder.gep(data, [values[5]]), lanes_type.as_pointer())

        def shuffle(a: Any, b: Any, picks: list[int]) -> Any:
            return builder.shuffle_vector(a, b, ir.Constant(ir.VectorType(ir.IntType(32), count), picks))

        x = builder.load(address(source, values[3]), align=1)
        if source.dtype != kind:
            x = (builder.sext if source.dtype.signed else builder.zext)(x, vector)
        for level in range(count.bit_length() - 1):
            others = [lane + (1 << level) * (1 if backwards else -1) for lane in range(count)]
            earlier = shuffle(x, x, [other % count for other in others])
            both = _emit(builder, op.literal_value, kind, earlier, x)
            x = shuffle(
                both, x, [lane + count * (other not in range(count)) for lane, other in enumerate(others)]
            )
        first = builder.insert_element(x, context.cast(builder, values[6], carry, kind), ir.IntType(32)(0))
        result = _emit(builder, op.literal_value, kind, shuffle(first, first, [0] * count), x)
        builder.store(result, address(target, values[4]), align=1)
        return builder.extract_element(x, ir.IntType(32)(0 if backwards else count - 1))

    return target.dtype(op, lanes, reverse, source, target, at, carry), generate
