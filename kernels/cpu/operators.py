"""The operators as LLVM instructions, for scalars and for vectors."""

import functools
import math
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic

from warptune.kernels.axis.operators import identity_of
from warptune.kernels.core.dtypes import FLOATS
from warptune.kernels.cpu.logarithms import emit_logsumexp
from warptune.kernels.cpu.vectors import (
    element_of,
    emit_convert,
    emit_shuffle,
    emit_spread,
    lanes_of,
    shaped_like,
)

_INSTRUCTIONS = {
    "sum": ("add", "fadd"),
    "prod": ("mul", "fmul"),
    "and": ("and_",),
    "or": ("or_",),
    "xor": ("xor",),
}


@functools.cache
def start_of(op: str, dtype: str, work: str) -> Any:
    """The identity, in the dtype that loops carry: 64 bits where that rounds less or overflows later."""
    identity = np.array(identity_of(op, dtype))
    if op in ("sum", "prod", "logsumexp"):
        return identity.astype(np.float64 if work in FLOATS else np.int64)[()]
    if dtype == "bool":
        return np.uint8(identity != 0)
    return identity.astype(work if dtype in FLOATS else dtype)[()]


def _logsumexp(a: float, b: float) -> float:
    return max(a, b) + math.log1p(math.exp(0.0 if a == b else -abs(a - b)))


def emit_combine(context: Any, builder: Any, op: str, kind: Any, a: Any, b: Any) -> Any:
    floating = isinstance(kind, numba.types.Float)
    if op in _INSTRUCTIONS:
        return getattr(builder, _INSTRUCTIONS[op][floating])(a, b)
    if op == "logsumexp" and lanes_of(a):
        return emit_logsumexp(builder, a, b)
    if op == "logsumexp":
        return context.compile_internal(builder, _logsumexp, kind(kind, kind), [a, b])
    sign = "<" if op == "min" else ">"
    if not floating:
        return builder.select(
            (builder.icmp_signed if kind.signed else builder.icmp_unsigned)(sign, a, b), a, b
        )
    # Each choice gives its second operand if the two are equal or unordered. Equal floats differ only if they
    # are zeros, and as on a GPU, -0 counts as the smaller. The bits of a NaN stay those of a NaN under `or`.
    bits = shaped_like(a, ir.IntType(kind.bitwidth))
    one, other = (
        builder.bitcast(builder.select(builder.fcmp_ordered(sign, p, q), p, q), bits)
        for p, q in ((a, b), (b, a))
    )
    either = builder.or_(one, other)
    if op == "max":
        either = builder.xor(either, builder.and_(builder.xor(one, other), bits(-(1 << kind.bitwidth - 1))))
    return builder.bitcast(either, a.type)


def _emit_beats(builder: Any, op: str, kind: Any, a: Any, b: Any) -> Any:
    sign = "<" if op == "min" else ">"
    if isinstance(kind, numba.types.Float):
        return builder.and_(builder.fcmp_unordered(sign, a, b), builder.fcmp_ordered("ord", b, b))
    return (builder.icmp_signed if kind.signed else builder.icmp_unsigned)(sign, a, b)


@intrinsic(prefer_literal=True)
def combine(_: Any, op: Any, a: Any, b: Any) -> Any:
    """`a op b` in the dtype of `a`. `op` must be a constant."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        later = emit_convert(context, builder, values[2], element_of(b), element_of(a))
        return emit_combine(context, builder, op.literal_value, element_of(a), values[1], later)

    return a(op, a, b), generate


@intrinsic(prefer_literal=True)
def absorb(_: Any, op: Any, state: Any, x: Any, one: Any) -> Any:
    """`combine` for two vectors, in the dtype of `state`.

    A sum multiplies by a run-time `one`, as some cores convert in their adders.
    """

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        later = emit_convert(context, builder, values[2], x.dtype, state.dtype)
        if op.literal_value == "sum" and isinstance(state.dtype, numba.types.Float):
            return emit_add_product(builder, values[1], emit_spread(builder, values[3], x.lanes), later)
        return emit_combine(context, builder, op.literal_value, state.dtype, values[1], later)

    return state(op, state, x, state.dtype), generate


@intrinsic
def divided(_: Any, x: Any, divisor: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.fdiv(values[0], emit_spread(builder, values[1], x.lanes))

    return x(x, x.dtype), generate


@intrinsic
def add_product(_: Any, total: Any, a: Any, b: Any) -> Any:
    """total + a * b, in one instruction where there is one. `a` may be a scalar."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        factor = values[1] if a == total else emit_spread(builder, values[1], total.lanes)
        return emit_add_product(builder, values[0], factor, values[2])

    return total(total, a, b), generate


def emit_add_product(builder: Any, total: Any, a: Any, b: Any) -> Any:
    if isinstance(getattr(total.type, "element", total.type), ir.IntType):
        return builder.add(total, builder.mul(a, b))
    return builder.fadd(total, builder.fmul(a, b, flags=["contract"]), flags=["contract"])


def emit_add_scaled(builder: Any, total: Any, weight: Any, x: Any) -> None:
    """*total += weight * x, for a scalar weight and a vector x."""
    builder.store(
        emit_add_product(builder, builder.load(total), emit_spread(builder, weight, x.type.count), x), total
    )


def emit_total(context: Any, builder: Any, op: str, kind: Any, x: Any) -> Any:
    if lanes_of(x) is None:
        return x
    while half := x.type.count // 2:
        halves = [emit_shuffle(builder, x, x, range(first, first + half)) for first in (0, half)]
        x = emit_combine(context, builder, op, kind, *halves)
    return builder.extract_element(x, ir.IntType(32)(0))


@intrinsic(prefer_literal=True)
def total_of(_: Any, op: Any, x: Any) -> Any:
    """The lanes combined, in no particular order."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return emit_total(context, builder, op.literal_value, element_of(x), values[1])

    return element_of(x)(op, x), generate


@intrinsic(prefer_literal=True)
def scan_lanes(_: Any, op: Any, reverse: Any, carry: Any, x: Any) -> Any:
    """The lanes' scan after `carry`, and their own total.

    No compiler vectorises a loop whose steps depend on each other, so the shuffles are written out. At each
    level, the later half of every run takes the last lane of the earlier: few of those cross a register.
    """

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        def joined(a: Any, b: Any) -> Any:
            return emit_combine(context, builder, op.literal_value, x.dtype, a, b)

        scanned, mirror = values[3], (x.lanes - 1) * reverse.literal_value
        ranks = [lane ^ mirror for lane in range(x.lanes)]
        for half in (1 << level for level in range(x.lanes.bit_length() - 1)):
            earlier = emit_shuffle(
                builder, scanned, scanned, [(rank & -2 * half | half - 1) ^ mirror for rank in ranks]
            )
            picks = [lane + x.lanes * (not rank & half) for lane, rank in enumerate(ranks)]
            scanned = emit_shuffle(builder, joined(earlier, scanned), scanned, picks)
        before = emit_spread(builder, context.cast(builder, values[2], carry, x.dtype), x.lanes)
        total = builder.extract_element(scanned, ir.IntType(32)(ranks[-1]))
        return context.make_tuple(builder, signature.return_type, [joined(before, scanned), total])

    return numba.types.Tuple([x, x.dtype])(op, reverse, carry, x), generate


@intrinsic(prefer_literal=True)
def scan_packed(_: Any, op: Any, reverse: Any, columns: Any, before: Any, x: Any, places: Any) -> Any:
    """`scan_lanes` where lines begin in mid-vector. `before` is the result for the vector before this one.

    A line's elements are `columns` lanes apart, a constant. `places` has, for each lane, the number of
    earlier elements in its line.
    """

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        (earlier, scanned, counts), width = values[3:], columns.literal_value
        cells = [divmod(lane ^ (x.lanes - 1) * reverse.literal_value, width) for lane in range(x.lanes)]

        def joined(source: Any, own: Any, distances: list[int]) -> Any:
            """Each lane with the element of its line that is that far back, if there is one."""
            ranks = [(row - back) * width + col for (row, col), back in zip(cells, distances, strict=True)]
            picks = [cells.index(divmod(rank % x.lanes, width)) for rank in ranks]
            both = emit_combine(
                context, builder, op.literal_value, x.dtype, emit_shuffle(builder, source, source, picks), own
            )
            chosen = builder.select(builder.icmp_signed(">=", counts, counts.type(distances)), both, own)
            return emit_shuffle(
                builder, chosen, own, [i + x.lanes * (not d) for i, d in enumerate(distances)]
            )

        for half in (1 << level for level in range(max(cells)[0].bit_length())):
            scanned = joined(scanned, scanned, [row % half + 1 if row & half else 0 for row, _ in cells])
        return joined(earlier, scanned, [row + 1 for row, _ in cells])

    return x(op, reverse, columns, x, x, places), generate


@intrinsic
def unless_first(_: Any, x: Any, places: Any, fill: Any) -> Any:
    """`x`, with `fill` in the lanes where `places` is 0."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.select(
            builder.icmp_signed("==", values[1], values[1].type(None)), values[2], values[0]
        )

    return x(x, places, x), generate


@intrinsic(prefer_literal=True)
def beats(_: Any, op: Any, a: Any, b: Any) -> Any:
    """Whether `a` is further towards the min or max than `b`.

    NaN is the furthest, and the zeros are equal.
    """

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return _emit_beats(builder, op.literal_value, a, *values[1:])

    return numba.boolean(op, a, a), generate


@intrinsic(prefer_literal=True)
def take_better(_: Any, op: Any, best: Any, places: Any, x: Any, place: Any) -> Any:
    """`best` and `places`, with `x` and `place` in the lanes where `x` beats `best`."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        better = _emit_beats(builder, op.literal_value, x.dtype, values[3], values[1])
        here = emit_spread(builder, values[4], x.lanes)
        chosen = [builder.select(better, values[3], values[1]), builder.select(better, here, values[2])]
        return context.make_tuple(builder, signature.return_type, chosen)

    return numba.types.Tuple([best, places])(op, best, places, x, places.dtype), generate


@intrinsic(prefer_literal=True)
def first_of(_: Any, op: Any, best: Any, places: Any, top: Any) -> Any:
    """The first position of a lane that `top` does not beat, where `places` counts whole vectors."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        beaten = _emit_beats(
            builder, op.literal_value, best.dtype, emit_spread(builder, values[3], best.lanes), values[1]
        )
        counts = emit_convert(context, builder, values[2], places.dtype, numba.int32)
        kind = counts.type
        at = builder.add(builder.mul(counts, kind(best.lanes)), kind(list(range(best.lanes))))
        first = emit_total(context, builder, "min", numba.int32, builder.select(beaten, kind(2**31 - 1), at))
        return builder.zext(first, cgutils.intp_t)

    return numba.int64(op, best, places, best.dtype), generate
