"""log(exp(a) + exp(b)) for vectors, as series, since LLVM would call the C library for each lane."""

import math
from typing import Any, NamedTuple

from llvmlite import ir

from warptune.kernels.cpu.vectors import shaped_like

# ln 2 in two parts. The first is short enough for its product with any exponent to be exact.
_LN2 = 0.693359375, -2.1219444005469057e-4


class _Format(NamedTuple):
    bits: int
    fraction_bits: int
    bias: int
    exp_terms: int
    log_terms: int


_FORMATS = {ir.FloatType(): _Format(32, 23, 127, 8, 7), ir.DoubleType(): _Format(64, 52, 1023, 14, 16)}


def emit_logsumexp(builder: Any, a: Any, b: Any) -> Any:
    """Equal infinities give themselves, and NaN propagates."""
    ahead, form = builder.fcmp_ordered(">", a, b), _FORMATS[a.type.element]
    high, low = builder.select(ahead, a, b), builder.select(ahead, b, a)
    gap = builder.select(builder.fcmp_ordered("==", a, b), a.type(None), builder.fsub(low, high))
    return builder.fadd(high, _log1p(builder, _exp(builder, gap, form), form))


def _exp(builder: Any, x: Any, form: _Format) -> Any:
    """For x <= 0. It is 0 where it would be subnormal."""
    floats, words = x.type, shaped_like(x, ir.IntType(form.bits))
    floor = floats((1 - form.bias) * math.log(2))
    tiny = builder.fcmp_ordered("<", x, floor)
    x = builder.select(tiny, floats(None), x)
    # Adding this rounds to an integer, and leaves that in the lowest bits as a biased exponent.
    rounder = floats(1.5 * 2**form.fraction_bits + form.bias)
    rounded = _times_plus(builder, x, floats(1 / math.log(2)), rounder)
    exponent = builder.fsub(rounded, rounder)
    for part in _LN2:
        x = _times_plus(builder, exponent, floats(-part), x)
    power = builder.bitcast(builder.shl(builder.bitcast(rounded, words), words(form.fraction_bits)), floats)
    series = _polynomial(builder, x, [1 / math.factorial(k) for k in range(form.exp_terms)])
    return builder.select(tiny, floats(None), builder.fmul(series, power))


def _log1p(builder: Any, x: Any, form: _Format) -> Any:
    """For 0 <= x <= 1, as 2 atanh(x / (2 + x))."""
    z = builder.fdiv(x, builder.fadd(x, x.type(2.0)))
    # Here the series is 2 to the last bit, and the square could be subnormal, which is slow.
    small = builder.fcmp_ordered("<", z, x.type(2.0**-form.fraction_bits))
    base = builder.select(small, x.type(None), z)
    series = _polynomial(builder, builder.fmul(base, base), [2 / (2 * k + 1) for k in range(form.log_terms)])
    return builder.fmul(z, series)


def _polynomial(builder: Any, x: Any, coefficients: list[float]) -> Any:
    total = x.type(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = _times_plus(builder, total, x, x.type(coefficient))
    return total


def _times_plus(builder: Any, a: Any, b: Any, c: Any) -> Any:
    return builder.fadd(builder.fmul(a, b, flags=["contract"]), c, flags=["contract"])
