"""A launch's arguments as JSON and arrays of bytes, and back."""

import inspect
import pkgutil
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor

from warptune.dropin.arguments import span_of, storage_of, typed
from warptune.dropin.naming import plain
from warptune.dropin.recorded import Piece
from warptune.kernels.core.dtypes import dtype_name
from warptune.kernels.core.errors import InputError
from warptune.tuner.measure.verification import bytes_of

SAMPLE_BYTES = 2**18


def grid_key(knobs: Sequence[str], values: Mapping[str, Any]) -> str:
    return str(plain([values.get(name) for name in knobs]))


def defaults_of(tuner: Any) -> dict[str, Any]:
    parameters = inspect.signature(tuner.base_fn).parameters
    return {name: item.default for name, item in parameters.items() if item.default is not item.empty}


def may_steer(x: torch.Tensor) -> bool:
    return x.itemsize > 1 and not (x.is_floating_point() or x.is_complex())


class Encoder:
    """Integers of two bytes or more may steer a kernel, and are kept whole. Of others, a sample is kept."""

    def __init__(self) -> None:
        self._numbers: dict[Any, int] = {}
        self.storages: list[int] = []
        self.pieces: list[Piece] = []
        self.contents: dict[str, torch.Tensor] = {}

    def encode(self, value: Any, is_read: bool) -> Any:
        if value is None or type(value) in (bool, int, float, str):
            return value
        if type(value) in (tuple, list, torch.Size):
            return [self.encode(item, is_read) for item in value]
        if isinstance(value, torch.Tensor):
            return {"tensor": self._tensor(value.detach(), is_read)}
        if isinstance(value, tl.constexpr):
            return {"constexpr": self.encode(value.value, is_read)}
        if isinstance(value, tl.dtype):
            return {"dtype": value.name}
        if isinstance(value, TensorDescriptor):
            return {"descriptor": {key: self.encode(item, is_read) for key, item in vars(value).items()}}
        if isinstance(value, triton.TensorWrapper):
            return {"reinterpreted": self.encode([value.base, value.dtype], is_read)}
        function = getattr(value, "fn", None)
        if (
            inspect.isfunction(function)
            and function.__module__ != "__main__"
            and "<" not in function.__qualname__
        ):
            return {"function": f"{function.__module__}:{function.__qualname__}"}
        raise InputError(f"an argument is a {type(value).__name__}, which cannot be saved")

    def _tensor(self, x: torch.Tensor, is_read: bool) -> dict[str, Any]:
        raw = bytes_of(x)
        if (number := self._numbers.setdefault(storage_of(x), len(self.storages))) == len(self.storages):
            self.storages.append(len(raw))
        span = range(len(raw)) if len(raw) <= SAMPLE_BYTES else span_of(x)
        kept = raw[span.start : span.stop][: None if may_steer(x) else SAMPLE_BYTES]
        if is_read and kept.any():
            self.contents[name := f"piece{len(self.pieces)}"] = kept
            self.pieces.append(Piece(number, span.start, span.stop, name))
        layout = {"offset": x.storage_offset(), "shape": list(x.shape), "strides": list(x.stride())}
        return {"storage": number, "dtype": dtype_name(x.dtype), **layout}


class Decoder:
    def __init__(self, sizes: Sequence[int], device: Any) -> None:
        self._storages = [torch.zeros(size, dtype=torch.uint8, device=device) for size in sizes]

    def fill(self, pieces: Sequence[Piece], arrays: Mapping[str, np.ndarray]) -> None:
        """Samples first, so that they overwrite nothing that was kept whole."""
        loaded = [(piece, torch.from_numpy(arrays[piece.array])) for piece in pieces]
        for piece, kept in sorted(loaded, key=lambda pair: len(pair[1]) == pair[0].stop - pair[0].start):
            target = self._storages[piece.storage][piece.start : piece.stop]
            whole = len(target) - len(target) % len(kept)
            target[:whole].view(-1, len(kept)).copy_(kept := kept.to(target.device))
            target[whole:] = kept[: len(target) - whole]

    def decode(self, value: Any) -> Any:
        match value:
            case list():
                return tuple(map(self.decode, value))
            case {
                "tensor": {
                    "storage": number,
                    "dtype": name,
                    "offset": offset,
                    "shape": shape,
                    "strides": strides,
                }
            }:
                return typed(self._storages[number], getattr(torch, name)).as_strided(shape, strides, offset)
            case {"constexpr": inner}:
                return tl.constexpr(self.decode(inner))
            case {"dtype": name}:
                return tl.dtype(name)
            case {"descriptor": fields}:
                return TensorDescriptor(**fields | {"base": self.decode(fields["base"])})
            case {"reinterpreted": pair}:
                return triton.reinterpret(*self.decode(pair))
            case {"function": name}:
                if not inspect.isfunction(getattr(function := pkgutil.resolve_name(name), "fn", None)):
                    raise ValueError(f"{name} is no jit function")
                return function
            case dict():
                raise ValueError(f"an argument has the unknown form {sorted(value)}")
        return value
