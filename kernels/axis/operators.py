"""The associative operators. Each combines (earlier, later), in reverse scans too."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch
import triton
import triton.language as tl

from warptune.kernels.core.dtypes import FLOATS, INTEGERS, ITEMSIZE
from warptune.kernels.core.errors import InputError
from warptune.kernels.core.hashing import source_hash

ARITHMETIC = ("sum", "prod", "mean")


@dataclass(frozen=True)
class Operator:
    """The compile-time description of a state: one dtype and identity for each component.

    A `joint` operator combines its components together; otherwise each is combined by itself.
    `pairs` makes the components products of inputs, and `indexed` adds an input's position.
    `transform` makes the components from an element of each input, and `finish` the results from them.
    A number has two `parts` if it is complex. With `heads` = 1, the first component marks segments.
    """

    combine: Any
    dtypes: tuple[Any, ...]
    identity: tuple[float, ...]
    joint: bool = False
    commutes: bool = True
    indexed: bool = False
    pairs: tuple[tuple[int, int], ...] = ()
    transform: Any = None
    finish: Any = None
    parts: int = 1
    heads: int = 0
    recurrence: bool = False
    backward: bool = False
    source: str = field(init=False)

    def __post_init__(self) -> None:
        # Triton keys compiled code on a constant's text, in which a function has only its name.
        object.__setattr__(self, "source", source_hash([self.combine, self.transform, self.finish]))

    def __hash__(self) -> int:
        return hash(self.source)

    @functools.cached_property
    def transforms(self) -> bool:
        return self.transform is not None

    @functools.cached_property
    def finishes(self) -> bool:
        return self.finish is not None

    @functools.cached_property
    def width(self) -> int:
        return len(self.dtypes)

    @functools.cached_property
    def products(self) -> bool:
        return bool(self.pairs)

    @functools.cached_property
    def state_bytes(self) -> int:
        return sum(dtype.primitive_bitwidth // 8 for dtype in self.dtypes)

    @functools.cached_property
    def torch_dtypes(self) -> tuple[torch.dtype, ...]:
        return tuple(getattr(torch, dtype.name.replace("fp", "float")) for dtype in self.dtypes)


# Gives a problem's operator. Bound to a launch function, it puts the operator into the source hash.
OperatorFor = Callable[[Any], Operator]


@triton.jit
def _sum(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    return a + b


@triton.jit
def _prod(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    return a * b


@triton.jit
def _min(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    return tl.minimum(a, b, propagate_nan=tl.PropagateNan.ALL)


@triton.jit
def _max(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    return tl.maximum(a, b, propagate_nan=tl.PropagateNan.ALL)


@triton.jit
def _and(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    return a & b


@triton.jit
def _or(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    return a | b


@triton.jit
def _xor(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    return a ^ b


@triton.jit
def _logsumexp(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    # Two equal infinities would have the gap NaN.
    gap = tl.where(a == b, 0.0, tl.abs(a - b))
    term = tl.exp(-gap)
    if a.dtype == tl.float64:
        rounded = 1.0 + term
        log1p = tl.log(rounded) + (term - (rounded - 1.0))  # with what the rounding lost
    else:
        # 2 atanh(s) as a series. With s at most 1/3 it is exact to float32, at half the cost of tl.log.
        s = term / (2.0 + term)
        z = s * s
        log1p = s * (
            2.0 + z * (2 / 3 + z * (2 / 5 + z * (2 / 7 + z * (2 / 9 + z * (2 / 11 + z * (2 / 13))))))
        )
    return tl.maximum(a, b) + log1p


@triton.jit
def _argmin(a: tl.tensor, i: tl.tensor, b: tl.tensor, j: tl.tensor) -> tl.tuple:
    later = tl.where(j < i, (b <= a) | (b != b), (b < a) | ((b != b) & (a == a)))
    return tl.where(later, b, a), tl.where(later, j, i)


@triton.jit
def _argmax(a: tl.tensor, i: tl.tensor, b: tl.tensor, j: tl.tensor) -> tl.tuple:
    later = tl.where(j < i, (b >= a) | (b != b), (b > a) | ((b != b) & (a == a)))
    return tl.where(later, b, a), tl.where(later, j, i)


COMBINE = {
    "sum": _sum,
    "mean": _sum,
    "prod": _prod,
    "min": _min,
    "max": _max,
    "and": _and,
    "or": _or,
    "xor": _xor,
    "logsumexp": _logsumexp,
    "argmin": _argmin,
    "argmax": _argmax,
}


def operator_for(problem: Any) -> Operator:
    # Only real positions have to fit: padding wins no tie, whatever its own position wraps to.
    wide = problem.numel > identity_of("min", "int32")
    return _operator(problem.op, problem.dtype, problem.work_dtype, wide, problem.index_pairs)


@functools.cache
def _operator(op: str, dtype: str, work: str, wide: bool, pairs: tuple[tuple[int, int], ...]) -> Operator:
    exact = dtype not in FLOATS and op not in ARITHMETIC and ITEMSIZE[dtype] < 8
    kind, combine = getattr(tl, "int32" if exact else work), COMBINE[op]
    identity = identity_of(op.removeprefix("arg"), dtype)
    if op.startswith("arg"):
        index = "int64" if wide else "int32"
        dtypes, identities = (kind, getattr(tl, index)), (identity, identity_of("min", index))
        return Operator(combine, dtypes, identities, joint=True, indexed=True)
    width = len(pairs) or 1
    return Operator(combine, (kind,) * width, (identity,) * width, pairs=pairs)


def identity_of(op: str, dtype: str) -> float:
    if op in ("min", "max", "logsumexp"):
        if dtype in FLOATS:
            return math.inf if op == "min" else -math.inf
        if dtype == "bool":
            return int(op == "min")
        limits = torch.iinfo(getattr(torch, dtype))
        return limits.max if op == "min" else limits.min
    return {"prod": 1, "and": -1}.get(op, 0)


def result_dtype(op: str, dtype: str) -> str:
    """As in torch: positions, and sums and products of integers, are int64."""
    widened = op.startswith("arg") or (op in ("sum", "prod") and dtype not in FLOATS)
    return "int64" if widened else dtype


def writes_directly(op: str, dtype: str, result: str) -> bool:
    """Whether a kernel reads `dtype` and writes `result`. Other pairs need a converted input."""
    if op.startswith("arg"):
        return result in ("int32", "int64")
    if dtype in FLOATS:
        return result in FLOATS
    return result in (*FLOATS, *INTEGERS) if op in ARITHMETIC else result == dtype


def own_dtype(op: str, dtype: str, result: str | None) -> str | None:
    """A problem's `out_dtype`: None for the usual one."""
    if result is None or result == result_dtype(op, dtype):
        return None
    if not writes_directly(op, dtype, result):
        raise InputError(f"op={op!r} of {dtype} cannot have a result of {result}.")
    return result
