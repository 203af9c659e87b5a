"""Compiles a @triton.jit function of single elements with Numba, by giving it another `tl`."""

import dis
import functools
import math
from types import CellType, FunctionType, ModuleType
from typing import Any

import numba
import numpy as np
import triton
import triton.language as tl

jit = numba.njit(nogil=True, error_model="numpy")


@functools.cache
def _language() -> ModuleType:
    language = ModuleType("triton.language")
    same = ("abs", "ceil", "cos", "exp", "exp2", "floor", "log", "log2", "sin", "sqrt")
    vars(language).update(
        {name: getattr(np, name) for name in same},
        where=jit(lambda condition, x, y: x if condition else y),
        maximum=jit(lambda x, y, propagate_nan=False: np.maximum(x, y) if propagate_nan else np.fmax(x, y)),
        minimum=jit(lambda x, y, propagate_nan=False: np.minimum(x, y) if propagate_nan else np.fmin(x, y)),
        clamp=jit(lambda x, low, high: np.fmin(np.fmax(x, low), high)),
        fma=jit(lambda x, y, z: x * y + z),
        rsqrt=jit(lambda x: 1 / np.sqrt(x)),
        sigmoid=jit(lambda x: 1 / (1 + np.exp(-x))),
        zeros_like=jit(lambda x: 0.0),
        div_rn=np.divide,
        sqrt_rn=np.sqrt,
        erf=math.erf,
        math=language,
        PropagateNan=(choices := ModuleType("PropagateNan")),
    )
    vars(choices).update(ALL=True, NONE=False)
    return language


@functools.cache
def translated(function: Any) -> Any:
    """It computes in float64. What else of Triton it uses fails when it is first called."""
    source = function.fn
    if any(
        item.opname == "BINARY_OP" and item.argrepr.startswith(("%", "//"))
        for item in dis.get_instructions(source)
    ):
        raise TypeError("% and // round otherwise in Numba than in Triton")
    scope = {
        name: _stand_in(source.__globals__[name])
        for name in source.__code__.co_names
        if name in source.__globals__
    }
    cells = tuple(CellType(_stand_in(cell.cell_contents)) for cell in source.__closure__ or ())
    scope["__name__"] = source.__module__
    return jit(FunctionType(source.__code__, scope, source.__name__, source.__defaults__, cells))


def _stand_in(value: Any) -> Any:
    if value is tl:
        return _language()
    if isinstance(value, tl.constexpr):
        return value.value
    return translated(value) if isinstance(value, triton.KernelInterface) else value
