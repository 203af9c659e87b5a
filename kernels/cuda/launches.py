"""Launches whose arguments are packed once, and that call the driver with nothing in between."""

import ctypes
import functools
import struct
import threading
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from cuda.bindings import driver

from warptune.kernels.cuda.kernel import Floats, Packer, check


class Loaded(NamedTuple):
    """One launch of a function that is loaded in the current context, for as long as its `owner` lives."""

    function: int
    grid: tuple[int, ...]
    threads: int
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
        self._launch, self._lock = _library().cuLaunchKernelEx, threading.Lock()
        self._launches: list[tuple[Any, ...]] = []
        self._values: list[tuple[int, Any]] = []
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
                else:
                    self._constants.append(x)
            config = _Config((*launch.grid, 1, 1)[:3] + (launch.threads, 1, 1, launch.shared_bytes))
            self._launches.append(
                (config, (ctypes.byref(config), ctypes.c_void_p(launch.function), table, None))
            )

    def run(self, addresses: Sequence[int], values: Sequence[Floats], stream: int) -> None:
        with self._lock:
            self._fill(*addresses)
            for position, place in self._values:
                place.raw = values[position].packed[len(place)]
            for config, arguments in self._launches:
                config.stream = stream
                if self._launch(*arguments):
                    check(driver.cuCtxSetCurrent(self._context))  # a new thread has none
                    check((driver.CUresult(self._launch(*arguments)),))


def packer_of(function: int, name: str) -> Packer | None:
    """None before CUDA 12.4, whose drivers do not tell a function's parameters."""
    sizes: list[int] = []
    try:
        while not (reply := driver.cuFuncGetParamInfo(function, len(sizes)))[0]:
            sizes.append(reply[2])
    except RuntimeError:
        return None
    return Packer(name, sizes)
