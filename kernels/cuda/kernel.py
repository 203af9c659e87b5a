"""A CUDA C++ kernel that is launched the way a Triton one is."""

import ctypes
import functools
import math
import operator
import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from cuda.bindings import driver

from warptune.kernels.core.errors import InputError, quoted
from warptune.kernels.core.hashing import Text
from warptune.kernels.cuda import nvrtc
from warptune.kernels.cuda.packing import Floats as Floats
from warptune.kernels.cuda.packing import Packer, tensors_in
from warptune.kernels.cuda.sources import PathLike, read_source, sources_named


class CudaKernel(Text):
    """The `__global__` function `name`, such as `blur<float, 3>`, of `source`, which is text or a file.

    `include` lists folders of headers, and `options` go to NVRTC. Files are read once, here.

    `kernel[grid, block](*arguments, shared=0, constants={}, **macros)` launches it on torch's current stream,
    with `shared` bytes of dynamic shared memory. `kernel[grid]` has one-dimensional blocks of `num_warps=4`.
    `constants` maps `__constant__` variables to the tensors that are copied to them first. Each other keyword
    is defined as a macro. Arguments are converted to the types of their parameters, or else refused.
    """

    def __init__(
        self, name: str, source: PathLike, *, include: Sequence[PathLike] = (), options: Sequence[str] = ()
    ) -> None:
        self.name, self._source = name, read_source(source, include, options)

    @property
    def source(self) -> str:
        return self._source.text

    def hashed(self) -> list[str]:
        return [self.name, *self._source.hashed()]

    @classmethod
    def hashed_by_name(cls, names: set[str], folders: set[str]) -> list[Any] | None:
        return sorted(source.hashed() for source in sources_named(names, folders)) or None

    def __getitem__(self, sizes: Any) -> Callable[..., object]:
        if isinstance(sizes, tuple) and len(sizes) == 2 and any(isinstance(x, tuple | list) for x in sizes):
            return functools.partial(self.run, grid=_sizes("grid", sizes[0], 0), blockDim=sizes[1])
        return functools.partial(self.run, grid=_sizes("grid", sizes, 0))

    def run(self, *arguments: Any, grid: tuple[int, ...], **options: Any) -> "Compiled":
        arguments = with_constants(arguments, options)
        if not all(x.is_cuda for x in tensors_in(arguments)):
            raise TypeError(f"{self.name} is CUDA C++, so its tensors must be on a GPU")
        device = torch.cuda.current_device()
        compiled = self.compile(architecture(device), **options)
        compiled[(*grid, 1, 1)[:3]](*arguments, stream=torch.cuda.current_stream(device).cuda_stream)
        return compiled

    def compile(
        self,
        arch: str,
        /,
        *,
        num_warps: int | None = None,
        blockDim: Any = None,  # named so that no macro can be
        shared: int = 0,
        constants: Mapping[str, torch.Tensor] | None = None,
        **macros: Any,
    ) -> "Compiled":
        if blockDim is None:
            blockDim = 32 * (4 if num_warps is None else num_warps)
        elif num_warps is not None:
            raise InputError(f"{self.name} is given both a block and num_warps; leave one out.")
        block = (*_sizes("block", blockDim, 1), 1, 1)[:3]
        binary = nvrtc.binary(self.name, self._source, _defined(macros), tuple(constants or ()), arch)
        return Compiled(binary, block, shared)

    def text(self, macros: Mapping[str, Any]) -> str:
        return f"{_defined(macros)}#line 1\n{self.source}"


def with_constants(arguments: tuple[Any, ...], options: Mapping[str, Any]) -> tuple[Any, ...]:
    """A launch's arguments as `Packer` takes them."""
    constants = options.get("constants") or {}
    if not isinstance(constants, Mapping):
        raise InputError(f"constants maps __constant__ variables to tensors, unlike {quoted(constants)}.")
    return (*arguments, *constants.values())


def _defined(macros: Mapping[str, Any]) -> str:
    return "".join(
        [f"#define {key} {int(v) if isinstance(v, bool) else v}\n" for key, v in sorted(macros.items())]
    )


def _sizes(what: str, given: Any, least: int) -> tuple[int, ...]:
    try:
        sizes = tuple(map(operator.index, given if hasattr(given, "__iter__") else [given]))
    except TypeError:
        sizes = ()
    if not 1 <= len(sizes) <= 3 or min(sizes) < least:
        raise InputError(f"A {what} is one to three integers of {least} or more, not {quoted(given)}.")
    return sizes


@dataclass(frozen=True)
class Compiled:
    binary: nvrtc.Binary
    block: tuple[int, ...]
    dynamic_bytes: int

    @property
    def threads(self) -> int:
        return math.prod(self.block)

    @property
    def shared_bytes(self) -> int:
        return self.binary.shared_bytes + self.dynamic_bytes

    def loaded(self) -> tuple[int, Packer]:
        """The function's handle on the current device."""
        module = _load(self.binary, torch.cuda.current_device())
        return int(module.function), module.packer

    def __getitem__(self, grid: tuple[int, ...]) -> Callable[..., None]:
        """A launcher for the current device."""
        module = _load(self.binary, device := torch.cuda.current_device())
        shape = (*grid, *self.block, self.dynamic_bytes)

        def launch(*arguments: Any, stream: int) -> None:
            if not all(grid):
                return
            table = module.packer(arguments)
            if self.binary.constants:
                lengths = [x.nbytes for x in arguments[module.packer.count :]]
                return launch_with_constants(self.binary, device, shape, lengths, table, stream)
            driver.cuCtxSetCurrent(module.context)  # a new thread has none
            check(driver.cuLaunchKernel(module.function, *shape, stream, ctypes.addressof(table), 0))

        return launch


class _Module(NamedTuple):
    """`constants` has the addresses of the `__constant__` variables that launches fill."""

    context: Any
    function: Any
    packer: Packer
    constants: list[Any]


_copying = threading.Lock()


def launch_with_constants(
    binary: nvrtc.Binary, device: int, shape: Sequence[int], lengths: Sequence[int], table: Any, stream: int
) -> None:
    """Copies them on the stream and then launches, so that a graph captures both.

    Each stream has its own copy of the module, or one's constants would reach a kernel running on another.
    """
    with _copying:  # threads may share a stream
        module = _load(binary, device, stream)
        driver.cuCtxSetCurrent(module.context)
        places = (ctypes.c_uint64 * len(module.packer.types)).from_buffer(table)[module.packer.count :]
        for target, place, length in zip(module.constants, places, lengths, strict=True):
            if length:
                source = ctypes.c_uint64.from_address(place).value
                check(driver.cuMemcpyDtoDAsync(target, source, length, stream))
        check(driver.cuLaunchKernel(module.function, *shape, stream, ctypes.addressof(table), 0))


@functools.cache
def architecture(device: int) -> str:
    return "sm_{}{}".format(*torch.cuda.get_device_capability(device))


@functools.cache
def _load(binary: nvrtc.Binary, device: int, _stream: int | None = None) -> _Module:
    context = check(driver.cuDevicePrimaryCtxRetain(device))
    check(driver.cuCtxSetCurrent(context))
    module = check(driver.cuModuleLoadData(binary.cubin))
    function = check(driver.cuModuleGetFunction(module, binary.symbols[0].encode()))
    per_block = driver.CUdevice_attribute.CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN
    most = check(driver.cuDeviceGetAttribute(per_block, device)) - binary.shared_bytes
    limit = driver.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
    check(driver.cuFuncSetAttribute(function, limit, most))
    constants = [int(check(driver.cuModuleGetGlobal(module, x.encode())[:2])) for x in binary.symbols[1:]]
    return _Module(context, function, Packer(binary.name, binary.parameters, binary.constants), constants)


def check(reply: tuple[Any, ...]) -> Any:
    if reply[0]:
        raise RuntimeError(f"The CUDA driver returned {reply[0].name}")
    return reply[-1]
