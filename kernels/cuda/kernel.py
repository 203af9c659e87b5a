"""A CUDA C++ kernel that is launched the way a Triton one is."""

import ctypes
import functools
import itertools
import re
import struct
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np
import torch
from cuda.bindings import driver

from warptune.kernels.core.errors import InputError
from warptune.kernels.core.hashing import Text
from warptune.kernels.cuda import nvrtc

_TOKENS = re.compile(r'//[^\n]*|/\*.*?\*/|("(?:\\.|[^"\\])*"|\w+|\S)', re.DOTALL)
_CODES: dict[tuple[type | None, int], str] = {
    (torch.Tensor, 8): "Q",
    (int, 1): "b",
    (int, 2): "h",
    (int, 4): "i",
    (int, 8): "q",
    (float, 4): "f",
    (float, 8): "d",
}


# How to pack, and the positions of the tensors and of the Floats.
_Format = tuple[struct.Struct, list[int], list[int]]


class Floats:
    """Numbers passed by value, to a parameter that is a struct of as many floats or doubles."""

    def __init__(self, values: np.ndarray) -> None:
        self.values = values.astype(np.float64)
        with np.errstate(over="ignore"):
            filled = values if len(values) else np.zeros(1)  # C++ has no empty arrays
            self.packed = {len(data): data for data in (filled.astype(t).tobytes() for t in ("f4", "f8"))}


class CudaKernel(Text):
    """The `extern "C" __global__` function `name` of `source`.

    `kernel[grid](*arguments, num_warps=4, shared=0, **macros)` launches it on torch's current stream, in
    one-dimensional blocks with `shared` bytes of dynamic shared memory. Each other keyword is defined as a
    macro. Tensors are passed as pointers, and ints and floats in the size of their parameter.
    """

    def __init__(self, name: str, source: str) -> None:
        self.name, self.source = name, source

    def hashed(self) -> list[str]:
        """Its tokens, without comments."""
        return [self.name, *filter(None, _TOKENS.findall(self.source))]

    def __getitem__(self, grid: Sequence[int]) -> Callable[..., object]:
        return functools.partial(self.run, grid=tuple(grid))

    def run(
        self, *arguments: Any, grid: tuple[int, ...], num_warps: int = 4, shared: int = 0, **macros: Any
    ) -> "Compiled":
        if not all(x.is_cuda for x in arguments if isinstance(x, torch.Tensor)):
            raise TypeError(f"{self.name} is CUDA C++, so its tensors must be on a GPU")
        device = torch.cuda.current_device()
        compiled = self.compile(architecture(device), num_warps=num_warps, shared=shared, **macros)
        compiled[(*grid, 1, 1)[:3]](*arguments, stream=torch.cuda.current_stream(device).cuda_stream)
        return compiled

    def compile(self, arch: str, *, num_warps: int = 4, shared: int = 0, **macros: Any) -> "Compiled":
        return Compiled(nvrtc.binary(self.name, self.text(macros), arch), 32 * num_warps, shared)

    def text(self, macros: Mapping[str, Any]) -> str:
        lines = [
            f"#define {key} {int(v) if isinstance(v, bool) else v}\n" for key, v in sorted(macros.items())
        ]
        return "".join([*lines, "#line 1\n", self.source])


@dataclass(frozen=True)
class Compiled:
    binary: nvrtc.Binary
    threads: int
    dynamic_bytes: int

    @property
    def shared_bytes(self) -> int:
        return self.binary.shared_bytes + self.dynamic_bytes

    def loaded(self) -> tuple[int, "Packer"]:
        """The function's handle on the current device."""
        _, function, packer = _load(self.binary, torch.cuda.current_device())
        return int(function), packer

    def __getitem__(self, grid: tuple[int, ...]) -> Callable[..., None]:
        """A launcher for the current device."""
        context, function, packer = _load(self.binary, torch.cuda.current_device())
        shape = (*grid, self.threads, 1, 1, self.dynamic_bytes)

        def launch(*arguments: Any, stream: int) -> None:
            if all(grid):
                table = packer(arguments)
                driver.cuCtxSetCurrent(context)  # a new thread has none
                check(driver.cuLaunchKernel(function, *shape, stream, ctypes.addressof(table), 0))

        return launch


class Packer:
    """Lays out arguments for parameters of the given sizes: a table of addresses, then the values."""

    def __init__(self, name: str, sizes: Sequence[int]) -> None:
        self._name, self.sizes = name, list(sizes)
        *self._offsets, self._length = itertools.accumulate(
            (-(-n // 8) * 8 for n in sizes), initial=8 * len(sizes)
        )
        self._formats: dict[tuple[type, ...], _Format] = {}

    def __call__(self, arguments: Sequence[Any]) -> Any:
        kinds = tuple(map(type, arguments))
        layout, tensors, by_value = self._formats.get(kinds) or self._formats.setdefault(
            kinds, self._format(kinds)
        )
        values = list(arguments)
        for position in tensors:
            values[position] = values[position].data_ptr()
        for position in by_value:
            values[position] = values[position].packed[self.sizes[position]]
        table = ctypes.create_string_buffer(self._length)
        base = ctypes.addressof(table)
        layout.pack_into(table, 0, *[base + offset for offset in self._offsets], *values)
        return table

    def _format(self, kinds: tuple[type, ...]) -> _Format:
        if len(kinds) != len(self.sizes):
            raise InputError(f"{self._name} takes {len(self.sizes)} arguments, not {len(kinds)}.")
        tensors, by_value = (
            [position for position, kind in enumerate(kinds) if issubclass(kind, base)]
            for base in (torch.Tensor, Floats)
        )
        codes = []
        for position, (kind, size) in enumerate(zip(kinds, self.sizes, strict=True)):
            plain = float if issubclass(kind, float) else int if issubclass(kind, Integral) else None
            code = (
                f"{size}s"
                if position in by_value
                else _CODES.get((torch.Tensor if position in tensors else plain, size))
            )
            if code is None:
                raise InputError(
                    f"Argument {position + 1} of {self._name} is a {kind.__name__}, which cannot fill its "
                    f"parameter of {size} bytes; pass tensors, ints and floats."
                )
            codes.append(f"{code}{-size % 8}x")
        return struct.Struct(f"={len(kinds)}Q{''.join(codes)}"), tensors, by_value


@functools.cache
def architecture(device: int) -> str:
    return "sm_{}{}".format(*torch.cuda.get_device_capability(device))


@functools.cache
def _load(binary: nvrtc.Binary, device: int) -> tuple[Any, Any, Packer]:
    context = check(driver.cuDevicePrimaryCtxRetain(device))
    check(driver.cuCtxSetCurrent(context))
    module = check(driver.cuModuleLoadData(binary.cubin))
    function = check(driver.cuModuleGetFunction(module, binary.name.encode()))
    per_block = driver.CUdevice_attribute.CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN
    most = check(driver.cuDeviceGetAttribute(per_block, device)) - binary.shared_bytes
    limit = driver.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
    check(driver.cuFuncSetAttribute(function, limit, most))
    return context, function, Packer(binary.name, binary.parameter_bytes)


def check(reply: tuple[Any, ...]) -> Any:
    if reply[0]:
        raise RuntimeError(f"The CUDA driver returned {reply[0].name}")
    return reply[-1]
