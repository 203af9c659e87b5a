"""The devices attached to this machine, and how users name a device."""

import functools
import os
import platform
import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

import pynvml
import torch
import triton

from warptune.kernels.core.errors import InputError, NotFoundError, listing, quoted
from warptune.kernels.cuda import nvrtc
from warptune.tuner.records import Device, Fingerprint

# A change to how time is measured needs a new name here, which makes older results stale.
TIMING = {"cuda": "graph-events-cold-l2", "cpu": "wall-clock-warm-cache"}


@dataclass(frozen=True)
class Attached:
    """One physical device. `address` is torch's name for it, such as cuda:0."""

    device: Device
    address: str
    uuid: str
    driver: str
    compiler: str

    def fingerprint(self, source: str) -> Fingerprint:
        return Fingerprint(self.device.id, self.driver, self.compiler, source, TIMING[self.device.backend])


def attached() -> list[Attached]:
    """The GPUs in order, then the CPU."""
    return [*map(gpu, range(torch.cuda.device_count() if torch.cuda.is_available() else 0)), cpu()]


@functools.cache
def gpu(index: int) -> Attached:
    card = torch.cuda.get_device_properties(index)
    device = Device(
        id=device_id(card.name),
        name=card.name,
        backend="rocm" if torch.version.hip else "cuda",
        warp_size=card.warp_size,
        processors=card.multi_processor_count,
        arch=card.gcnArchName if torch.version.hip else f"sm_{card.major}{card.minor}",
        memory_bytes=card.total_memory,
        cache_bytes=card.L2_cache_size,
    )
    driver = torch.version.hip or _nvidia_driver()
    compiler = f"triton {triton.__version__}"
    with suppress(nvrtc.CompileError):
        compiler += ", nvrtc {}.{}".format(*nvrtc.version())
    return Attached(device, f"cuda:{index}", f"GPU-{card.uuid}", driver, compiler)


@functools.cache
def cpu() -> Attached:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    cores = len(os.sched_getaffinity(0))
    name = f"{model[1] if model else platform.machine()}, {cores} cores"
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    device = Device(f"cpu-{device_id(name)}", name, "cpu", 1, cores, memory_bytes=memory)
    return Attached(device, "cpu", "cpu", platform.system().lower(), f"numba {version('numba')}")


def device_id(name: str) -> str:
    words = re.findall(r"[a-z0-9.]+", re.sub(r"\((r|tm)\)", "", name.lower()))
    return "-".join(word for word in words if word not in ("nvidia", "processor", "cpu"))


def find(name: str, known: Iterable[Device]) -> Device:
    """By id, by any unambiguous part of one, or by this machine's cuda:N or cpu."""
    devices = {device.id: device for device in known}
    if (local := _by_address(name)) is not None:
        return devices.get(local.device.id, local.device)
    part = name.strip().lower() if name.strip().lower() in devices else device_id(name)
    # Whole words first, so that A10 is not lost among A100s.
    for matches in (
        [key for key in devices if key == part],
        [key for key in devices if f"-{part}-" in f"-{key}-"],
        [key for key in devices if part and part in key],
    ):
        if len(matches) == 1:
            return devices[matches[0]]
        if matches:
            raise InputError(
                f"The device {quoted(name)} is ambiguous; it could be {listing(sorted(matches))}."
            )
    raise NotFoundError(f"There is no device {quoted(name)}; the devices are {listing(sorted(devices))}.")


def find_attached(name: str | None) -> Attached:
    """The named device of this machine, which a uuid names too; by default the first GPU, or else the CPU."""
    here = attached()
    if name is None:
        return here[0]
    if (local := _by_address(name) or next((item for item in here if item.uuid == name), None)) is not None:
        return local
    try:
        wanted = find(name, [item.device for item in here])
    except NotFoundError:
        names = listing(f"{item.address} ({item.device.id})" for item in here)
        raise NotFoundError(f"No device {quoted(name)} is attached; this machine has {names}.") from None
    return next(item for item in here if item.device == wanted)


def clocks_mhz(local: Attached) -> dict[str, int]:
    if local.device.backend != "cuda":
        return {}
    try:
        card = pynvml.nvmlDeviceGetHandleByUUID(local.uuid)
        return {
            "sm": pynvml.nvmlDeviceGetClockInfo(card, pynvml.NVML_CLOCK_SM),
            "memory": pynvml.nvmlDeviceGetClockInfo(card, pynvml.NVML_CLOCK_MEM),
        }
    except pynvml.NVMLError:  # a MIG slice or a virtual GPU has no clocks to read
        return {}


def processes_on(local: Attached) -> int:
    """How many processes compute on a GPU. Ids would not help, since a container sees the host's."""
    if local.device.backend != "cuda":
        return 0
    try:
        return len(pynvml.nvmlDeviceGetComputeRunningProcesses(pynvml.nvmlDeviceGetHandleByUUID(local.uuid)))
    except pynvml.NVMLError:
        return 0


def is_address(name: str) -> bool:
    return re.fullmatch(r"cpu|cuda(:\d+)?", name.strip().lower()) is not None


def _by_address(name: str) -> Attached | None:
    if not is_address(name):
        return None
    address, here = name.strip().lower(), dict[str, Attached]()
    for item in attached():
        here.setdefault(item.address, item)
    address = "cuda:0" if address == "cuda" else address
    if address not in here:
        raise NotFoundError(f"There is no {quoted(address)} on this machine; it has {listing(here)}.")
    return here[address]


def _nvidia_driver() -> str:
    pynvml.nvmlInit()
    return str(pynvml.nvmlSystemGetDriverVersion())
