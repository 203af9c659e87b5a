"""Launches whose arguments are packed once, and that call the driver with nothing in between."""

import ctypes
import functools
import struct
import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from cuda.bindings import driver

from warptune.kernels.cuda.kernel import Compiled, check, launch_with_constants
from warptune.kernels.cuda.packing import Floats, Packer, fields_of
from warptune.kernels.cuda.types import ADDRESS, Kind, Type


class Loaded(NamedTuple):
    """One launch of a function that is loaded in the current context, for as long as its `owner` lives."""

    function: int
    grid: tuple[int, ...]
    block: tuple[int, ...]
    shared_bytes: int
    packer: Packer
    arguments: Sequence[Any]
    owner: object


class _Config(ctypes.Structure):
    """CUlaunchConfig."""

    _fields_ = (
        ("sizes", ctypes.c_uint * 7),
        ("stream", ctypes.c_void_p),
        ("attributes", ctypes.c_void_p),
        ("count", ctypes.c_uint),
    )


@functools.cache
def _library() -> Any:
    """NVIDIA's bindings would convert each argument at every call."""
    return ctypes.CDLL("libcuda.so.1")


class PackedLaunches:
    """`addresses` and `values` say, by `id`, which arguments each call gives anew, and in which position."""

    def __init__(
        self, launches: Sequence[Loaded], addresses: Mapping[int, int], values: Mapping[int, int]
    ) -> None:
        count = 1 + max(addresses.values())
        self._slots = (ctypes.c_uint64 * count)()
        self._fill = functools.partial(struct.Struct(f"{count}Q").pack_into, self._slots, 0)
        self._context = check(driver.cuCtxGetCurrent())
        self._lock = threading.Lock()
        self._launches: list[tuple[Any, ...]] = []
        self._values: list[tuple[int, Any]] = []
        self._fields: list[tuple[int, Any]] = []  # pointers within structs
        self._constants: list[Any] = [launch.owner for launch in launches]  # which must stay allocated
        for launch in launches:
            if not all(launch.grid):
                continue
            packed = launch.packer(launch.arguments)
            table = (ctypes.c_uint64 * len(launch.arguments)).from_buffer(packed)
            for at, x in enumerate(launch.arguments):
                if id(x) in addresses:
                    table[at] = ctypes.addressof(self._slots) + 8 * addresses[id(x)]
                elif id(x) in values:
                    place = (ctypes.c_char * launch.packer.sizes[at]).from_address(table[at])
                    self._values.append((values[id(x)], place))
                elif isinstance(x, tuple | list):
                    for offset, _, item in fields_of(launch.packer.types[at], x):
                        if id(item) in addresses:
                            field = ctypes.c_uint64.from_address(table[at] + offset)
                            self._fields.append((addresses[id(item)], field))
                        else:
                            self._constants.append(item)
                else:
                    self._constants.append(x)
            config = _Config((*(*launch.grid, 1, 1)[:3], *launch.block, launch.shared_bytes))
            start = (
                _starter(launch)
                if launch.packer.count < len(launch.arguments)
                else _library().cuLaunchKernelEx
            )
            self._launches.append(
                (config, start, (ctypes.byref(config), ctypes.c_void_p(launch.function), table, None))
            )

    def run(self, addresses: Sequence[int], values: Sequence[Floats], stream: int) -> None:
        with self._lock:
            self._fill(*addresses)
            for position, place in self._values:
                place.raw = values[position].packed[len(place)]
            if self._fields:
                for slot, field in self._fields:
                    field.value = addresses[slot]
            for config, start, arguments in self._launches:
                config.stream = stream
                if start(*arguments):
                    check(driver.cuCtxSetCurrent(self._context))  # a new thread has none
                    check((driver.CUresult(start(*arguments)),))


def _starter(launch: Loaded) -> Callable[..., None]:
    """Takes the place of cuLaunchKernelEx for a launch that fills `__constant__` variables."""
    assert isinstance(launch.owner, Compiled)
    binary, device = launch.owner.binary, torch.cuda.current_device()
    lengths = [x.nbytes for x in launch.arguments[launch.packer.count :]]

    def start(reference: Any, _function: Any, table: Any, _extra: None) -> None:
        config = reference._obj
        launch_with_constants(binary, device, list(config.sizes), lengths, table, config.stream or 0)

    return start


def type_of(value: Any, size: int) -> Type:
    """Of a parameter for which Triton has already converted the value."""
    if isinstance(value, torch.Tensor):
        return ADDRESS
    return Type(Kind.FLOAT if isinstance(value, float) else Kind.SIGNED, size)


def parameter_sizes(function: int) -> list[int] | None:
    """None before CUDA 12.4, whose drivers do not tell a function's parameters."""
    sizes: list[int] = []
    try:
        while not (reply := driver.cuFuncGetParamInfo(function, len(sizes)))[0]:
            sizes.append(reply[2])
    except RuntimeError:
        return None
    return sizes
