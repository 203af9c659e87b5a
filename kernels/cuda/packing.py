"""Turns Python values into the bytes of a kernel's parameters, by each parameter's own type."""

import ctypes
import functools
import itertools
import math
import struct
from collections.abc import Callable, Iterator, Sequence
from numbers import Real
from typing import Any, cast

import numpy as np
import torch

from warptune.kernels.core.dtypes import dtype_name
from warptune.kernels.core.errors import InputError, quoted
from warptune.kernels.cuda.types import Kind, Type, dtypes_for

_GROUPS = (Kind.ARRAY, Kind.STRUCT, Kind.RAW)
_REAL: Any = float | Real | np.bool_
_RAW: Any = bytes | bytearray | ctypes.Structure | ctypes.Union
_CODES: dict[tuple[type, str | None], str] = {
    (int, "int32"): "i",
    (int, "uint32"): "I",
    (int, "int64"): "q",
    (int, "uint64"): "Q",
    (float, "float32"): "f",
    (float, "float64"): "d",
}
# How to pack, and the positions of the arguments to convert first.
_Layout = tuple[struct.Struct, list[int]]


class Floats:
    """Numbers passed by value, to a parameter that is a struct of as many floats or doubles."""

    def __init__(self, values: np.ndarray) -> None:
        self.values = values.astype(np.float64)
        with np.errstate(over="ignore"):
            filled = values if len(values) else np.zeros(1)  # C++ has no empty arrays
            self.packed = {len(data): data for data in (filled.astype(t).tobytes() for t in ("f4", "f8"))}


class _MisfitError(Exception):
    """Has a type, the value that it cannot take, and what it does take."""


class Packer:
    """Lays out arguments for parameters of the given types: a table of addresses, then the values.

    After the kernel's own come the addresses of the tensors that fill its `constants`.
    """

    def __init__(self, name: str, types: Sequence[Type], constants: Sequence[str] = ()) -> None:
        self._name, self.types, self._constants = name, tuple(types), tuple(constants)
        self.sizes = [item.size for item in types]
        self.count = len(types) - len(constants)
        self._converters = [_converter(item) for item in types[: self.count]]
        self._converters += [functools.partial(_constant, item) for item in types[self.count :]]
        *self._offsets, length = itertools.accumulate(
            (-(-n // 8) * 8 for n in self.sizes), initial=8 * len(types)
        )
        self._table = ctypes.c_char * length
        self._layouts: dict[tuple[type, ...], _Layout] = {}

    def __call__(self, arguments: Sequence[Any]) -> Any:
        if extra := len(arguments) - len(self.types):
            raise InputError(f"{self._name} takes {self.count} arguments, not {self.count + extra}.")
        kinds = tuple(map(type, arguments))
        layout, converted = self._layouts.get(kinds) or self._layouts.setdefault(kinds, self._layout(kinds))
        values = list(arguments)
        for at in converted:
            values[at] = self._convert(at, values[at])
        table = self._table()
        base = ctypes.addressof(table)
        try:
            layout.pack_into(table, 0, *[base + offset for offset in self._offsets], *values)
        except (struct.error, OverflowError):
            for at, x in enumerate(arguments):
                self._convert(at, x)  # which names the number that is out of range
            raise
        return table

    def _layout(self, kinds: tuple[type, ...]) -> _Layout:
        """A number that already has its parameter's kind is left to `struct`, which is quicker."""
        codes = [_CODES.get((kind, to.dtype)) for kind, to in zip(kinds, self.types, strict=True)]
        padded = [f"{code or f'{size}s'}{-size % 8}x" for code, size in zip(codes, self.sizes, strict=True)]
        converted = [at for at, code in enumerate(codes) if code is None]
        return struct.Struct(f"<{len(kinds)}Q{''.join(padded)}"), converted

    def _convert(self, at: int, x: Any) -> bytes:
        try:
            if not isinstance(x, Floats):
                return self._converters[at](x)
            if self.sizes[at] not in x.packed:
                raise _MisfitError(self.types[at], x.values, "another count of numbers")
            return x.packed[self.sizes[at]]
        except _MisfitError as error:
            raise InputError(self._explain(at, *error.args)) from None

    def _explain(self, at: int, part: Type, value: Any, wanted: str) -> str:
        whole = self.types[at]
        if at < self.count:
            subject = f"Argument {at + 1} of {self._name} has the type {whole}"
        else:
            subject = f"{self._constants[at - self.count]} of {self._name} has the type {whole.parts[0]}"
        given = quoted(value)
        if isinstance(value, torch.Tensor):
            given = f"a tensor of {dtype_name(value.dtype)} and shape {tuple(value.shape)}"
        return f"{subject}, {'which' if part == whole else f'whose {part}'} takes {wanted}, not {given}."


def tensors_in(arguments: Sequence[Any]) -> Iterator[torch.Tensor]:
    """Those in the fields of structs too."""
    for x in arguments:
        if isinstance(x, torch.Tensor):
            yield x
        elif isinstance(x, tuple | list):
            yield from tensors_in(x)


def fields_of(whole: Type, value: Any, offset: int = 0) -> Iterator[tuple[int, Type, Any]]:
    """The offset, type and value of each innermost field or item."""
    if whole.kind not in _GROUPS or isinstance(value, _RAW):
        yield offset, whole, value
        return
    members = whole.members()
    if isinstance(value, np.ndarray | np.void):
        value = value.tolist()
    elif isinstance(value, complex | np.complexfloating):
        value = value.real, value.imag
    if len(members) == 1 and not (isinstance(value, tuple | list) and len(value) == 1):
        value = [value]
    if not isinstance(value, tuple | list) or len(value) != len(members):
        raise _MisfitError(whole, value, f"a tuple of {len(members)} values")
    for (start, part), item in zip(members, value, strict=True):
        yield from fields_of(part, item, offset + start)


@functools.cache
def _converter(to: Type) -> Callable[[Any], bytes]:
    if to.kind == Kind.POINTER:
        return functools.partial(
            _pointer, to, tuple(getattr(torch, name) for name in dtypes_for(to.parts[0]))
        )
    if to.kind in (Kind.BOOL, Kind.CHAR, Kind.SIGNED, Kind.UNSIGNED):
        count = 2 if to.kind == Kind.BOOL else 256**to.size
        low = -count // 2 if to.kind in (Kind.CHAR, Kind.SIGNED) else 0
        return functools.partial(_integer, to, low, low + count - 1)
    if to.dtype is not None:
        return functools.partial(_float, to, getattr(torch, to.dtype))
    return functools.partial(_group if to.kind in _GROUPS else _opaque, to)


def _pointer(to: Type, dtypes: tuple[torch.dtype, ...], x: Any) -> bytes:
    if isinstance(x, torch.Tensor):
        if dtypes and x.dtype not in dtypes:
            raise _MisfitError(to, x, f"a tensor of {' or '.join(map(dtype_name, dtypes))}")
        if x.is_conj() or x.is_neg():
            raise _MisfitError(to, x, "what resolve_conj() and resolve_neg() return")
        return x.data_ptr().to_bytes(8, "little")
    if x is None or (isinstance(x, int | np.integer) and not isinstance(x, bool) and 0 <= x < 2**64):
        return int(x or 0).to_bytes(8, "little")
    raise _MisfitError(to, x, "a tensor, an address or None")


def _constant(to: Type, x: Any) -> bytes:
    most = to.parts[0].size
    if not (isinstance(x, torch.Tensor) and x.is_contiguous() and x.nbytes <= most):
        raise _MisfitError(to, x, f"a contiguous tensor of at most {most} bytes")
    return _converter(to)(x)


def _integer(to: Type, low: int, high: int, x: Any) -> bytes:
    exact = type(x) is int or (isinstance(x, _REAL) and -math.inf < x < math.inf and x == int(x))
    if not (exact and low <= (whole := int(x)) <= high):
        raise _MisfitError(to, x, f"a whole number from {low} to {high}")
    return whole.to_bytes(to.size, "little", signed=low < 0)


def _float(to: Type, dtype: torch.dtype, x: Any) -> bytes:
    if isinstance(x, _REAL):
        try:
            if to.kind == Kind.FLOAT:
                return struct.pack({2: "<e", 4: "<f", 8: "<d"}[to.size], float(x))
            rounded = torch.tensor([float(x)], dtype=torch.float64, device="cpu").to(dtype)
            # Some 8-bit floats saturate, so the result would not show an overflow.
            limits = torch.finfo(dtype)
            if not limits.max * (1 + limits.eps / 4) < abs(float(x)) < math.inf:
                return rounded.view(torch.uint8).numpy().tobytes()
        except OverflowError:
            pass
    raise _MisfitError(to, x, f"a real number within ±{torch.finfo(dtype).max:.5g}")


def _group(to: Type, x: Any) -> bytes:
    packed = bytearray(to.size)
    for offset, part, value in fields_of(to, x):
        convert = functools.partial(_opaque, part) if part.kind in _GROUPS else _converter(part)
        packed[offset : offset + part.size] = convert(value)
    return bytes(packed)


def _opaque(to: Type, x: Any) -> bytes:
    if isinstance(x, (_RAW, np.void)) and len(data := bytes(cast(bytes, x))) == to.size:
        return data
    raise _MisfitError(to, x, f"{to.size} bytes, as bytes, a NumPy record or a ctypes structure")
