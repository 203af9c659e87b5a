"""x[0] op ... op x[n-1], over a whole tensor or along one axis, and inner products.

Each input is read once; the output is one element a line.
"""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, ClassVar

import torch

from warptune.kernels.axis.lines import Lines, fold
from warptune.kernels.axis.operators import ARITHMETIC, identity_of, operator_for, own_dtype, result_dtype
from warptune.kernels.axis.samples import fill_for, tolerance_for
from warptune.kernels.core.dtypes import FLOATS, INTEGERS, working_dtype
from warptune.kernels.core.errors import InputError, quoted
from warptune.kernels.core.fields import about
from warptune.kernels.tensors import (
    Shape,
    TensorProblem,
    dense_like,
    require_choice,
    require_dtype,
    resolve_dim,
    row_major,
)

TORCH_OPS: dict[str, Callable[..., torch.Tensor]] = {
    "sum": torch.sum,
    "mean": torch.mean,
    "prod": torch.prod,
    "min": torch.amin,
    "max": torch.amax,
    "argmin": torch.argmin,
    "argmax": torch.argmax,
}
BITWISE_OPS = {"and": torch.bitwise_and, "or": torch.bitwise_or, "xor": torch.bitwise_xor}
OPS = (*TORCH_OPS, *BITWISE_OPS)
MAX_PAIRS = 16


@dataclass(frozen=True, kw_only=True)
class Reduction(TensorProblem):
    deterministic: bool = field(default=False, metadata=about("the same bits across runs and retunes"))

    op: ClassVar[str] = "sum"
    dim: ClassVar[int | None] = None
    out_dtype: ClassVar[str | None] = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.dim is not None:
            dim = resolve_dim(self.dim, self.shape)
            self._set("dim", dim if len(self.shape) > 1 else None)
        if self.work_dtype not in FLOATS or self.op not in ARITHMETIC:
            self._set("deterministic", False)  # exact in any order

    @property
    def work_dtype(self) -> str:
        return working_dtype(self.dtype, self.out_dtype)

    @property
    def divisor(self) -> int | None:
        return self.length if self.op == "mean" else None

    @cached_property
    def index_pairs(self) -> tuple[tuple[int, int], ...]:
        """The inputs to multiply for each result; none for a plain reduction."""
        return ()

    @cached_property
    def operands(self) -> int:
        return 1 + max(map(max, self.index_pairs), default=0)

    @property
    def length(self) -> int:
        """The number of terms in each result."""
        return self.numel if self.dim is None else self.shape[self.dim]

    @cached_property
    def lines(self) -> Lines:
        return fold(self.shape, self.dim, (self.steps,))

    @cached_property
    def register_bytes(self) -> int:
        """A running state for every element of the tile, and the inputs on their way in."""
        return operator_for(self).state_bytes + self.operands * max(self.itemsize, 4)

    @cached_property
    def _result(self) -> tuple[Shape, Shape, torch.dtype]:
        shape, strides = self._result_layout()
        return shape, strides, getattr(torch, self.out_dtype or result_dtype(self.op, self.dtype))

    def _result_layout(self) -> tuple[Shape, Shape]:
        if self.dim is None:
            return (), ()
        shape, steps = (axes[: self.dim] + axes[self.dim + 1 :] for axes in (self.shape, self.steps))
        return shape, dense_like(shape, steps)

    def output(self, device: Any) -> torch.Tensor:
        shape, strides, dtype = self._result
        return torch.empty_strided(shape, strides, dtype=dtype, device=device)

    def inputs(self, device: Any) -> tuple[torch.Tensor, ...]:
        fill = partial(fill_for, self.op, self.length, rounded=self.work_dtype in FLOATS)
        return tuple(self.tensor(device, fill) for _ in range(self.operands))

    def bytes(self) -> int:
        written = math.prod(self._result[0]) * self._result[2].itemsize
        return self.operands * self.numel * self.itemsize + written

    def flops(self) -> int:
        return self.numel * (2 * len(self.index_pairs) or 1)

    def tolerance(self) -> tuple[float, float]:
        """A broadcast repeats terms, whose roundings then add up rather than cancel."""
        rtol, atol = tolerance_for(self.op, self.length, self.out_dtype or self.dtype, self.work_dtype)
        axes = range(len(self.shape)) if self.dim is None else [self.dim]
        return rtol, atol * math.sqrt(math.prod(self.shape[axis] for axis in axes if self.steps[axis] == 0))

    def axes(self) -> Shape:
        """A dense whole tensor is one size whatever its shape."""
        return (self.numel,) if self.dim is None and self.lines.rows == 1 else self.lines.axes

    def _widened(self, x: torch.Tensor) -> torch.Tensor:
        return x.to(torch.float64 if self.work_dtype in FLOATS else torch.int64)


@dataclass(frozen=True, kw_only=True)
class ReduceProblem(Reduction):
    dim: int | None = field(default=None, metadata=about("the axis; all if left out", role="axis"))  # type: ignore[misc]
    op: str = field(default="sum", metadata=about("the operator", choices=OPS))  # type: ignore[misc]
    out_dtype: str | None = field(default=None, metadata=about("of the result, if not the usual one"))  # type: ignore[misc]

    def __post_init__(self) -> None:
        require_choice("op", self.op, OPS)
        super().__post_init__()
        self._set("out_dtype", own_dtype(self.op, self.dtype, self.out_dtype))
        if self.op == "mean" and self.work_dtype not in FLOATS:
            raise InputError(f"The mean of {self.dtype} needs a float result; give it as dtype=.")
        if self.op.startswith("arg") and self.out_dtype and self.length > 2**31:
            raise InputError(f"{self.out_dtype} cannot hold a position among {self.length:,} elements.")
        if self.op in BITWISE_OPS:
            require_dtype(self.dtype, ("bool", *INTEGERS), f"op={self.op!r}")
        if self.length == 0 and self.op.endswith(("min", "max")):
            raise InputError(f"{self.op} of no elements has no value; the shape is {self.shape}.")

    def reference(self, x: torch.Tensor) -> torch.Tensor:
        wide = self._widened(x)
        wide = wide.flatten() if self.dim is None else wide.movedim(self.dim, 0)
        if self.op in TORCH_OPS:
            return TORCH_OPS[self.op](wide, 0)
        while len(wide) != 1:
            pad = wide.new_full(
                (len(wide) % 2 if len(wide) else 2, *wide.shape[1:]), identity_of(self.op, "int64")
            )
            wide = BITWISE_OPS[self.op](*torch.cat([wide, pad]).chunk(2))
        return wide[0]


@dataclass(frozen=True, kw_only=True)
class DotProblem(Reduction):
    """Not only of vectors: the products of two tensors of any one shape are summed."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require_dtype(self.dtype, (*FLOATS, *INTEGERS), "An inner product")

    @cached_property
    def index_pairs(self) -> tuple[tuple[int, int], ...]:
        return ((0, 1),)

    def reference(self, *tensors: torch.Tensor) -> torch.Tensor:
        wide = [self._widened(x) for x in tensors]
        return torch.stack([(wide[i] * wide[j]).sum() for i, j in self.index_pairs]).reshape(self._result[0])


@dataclass(frozen=True, kw_only=True)
class DotsProblem(DotProblem):
    pairs: str = field(default="aa,ab,bb", metadata=about("the products, with a letter for each tensor"))

    def __post_init__(self) -> None:
        super().__post_init__()
        pairs = re.sub(r"[\s.*]", "", self.pairs.lower())
        if not re.fullmatch(rf"[a-z]{{2}}(,[a-z]{{2}}){{0,{MAX_PAIRS - 1}}}", pairs):
            raise InputError(
                f"pairs={quoted(self.pairs)} must be 1 to {MAX_PAIRS} pairs of letters, as in rr,rs,ss."
            )
        letters = dict.fromkeys(pairs.replace(",", ""))
        self._set("pairs", pairs.translate({ord(letter): ord("a") + i for i, letter in enumerate(letters)}))

    @cached_property
    def index_pairs(self) -> tuple[tuple[int, int], ...]:
        return tuple((ord(pair[0]) - ord("a"), ord(pair[1]) - ord("a")) for pair in self.pairs.split(","))

    def _result_layout(self) -> tuple[Shape, Shape]:
        shape = (len(self.index_pairs),)
        return shape, row_major(shape)
