"""The devices attached to this machine, and how users name a device. It loads neither torch nor Triton."""

import functools
import re
from collections.abc import Iterable
from dataclasses import dataclass

from warptune.kernels.core.errors import InputError, NotFoundError, listing, quoted
from warptune.tuner.backends import cpu as host
from warptune.tuner.backends import cuda
from warptune.tuner.backends.models import common, device_id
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
    return [*map(gpu, range(cuda.count())), cpu()]


@functools.cache
def gpu(index: int) -> Attached:
    device, uuid = cuda.card(index)
    return Attached(device, f"cuda:{index}", uuid, cuda.driver(), cuda.compiler())


@functools.cache
def cpu() -> Attached:
    return Attached(host.device(), "cpu", "cpu", host.driver(), host.compiler())


def find(name: str, known: Iterable[Device]) -> Device:
    """By id, by any unambiguous part of one, or by this machine's cuda:N or cpu."""
    devices = {device.id: device for device in known}
    if (local := _by_address(name)) is not None:
        return devices.get(local.device.id, local.device)
    if not (matches := matching(name, devices.values())):
        raise NotFoundError(f"There is no device {quoted(name)}; the devices are {listing(sorted(devices))}.")
    if len(matches) > 1:
        names = listing(sorted(device.id for device in matches))
        raise InputError(f"The device {quoted(name)} is ambiguous; it could be {names}.")
    return matches[0]


def matching(name: str, known: Iterable[Device]) -> list[Device]:
    """Those that a name fits best. A model known only by name takes no part of an id from a measured one."""
    devices = {device.id: device for device in known}
    part = name.strip().lower() if name.strip().lower() in devices else device_id(name)
    # Whole words first, so that A10 is not lost among A100s. A model's own name is never part of a word.
    keys = (
        [key for key in devices if key == part]
        or [key for key in devices if is_part_of(part, key)]
        or [key for key in devices if part and part in key and not common(name)]
    )
    matches = [devices[key] for key in keys]
    return list(filter(is_measured, matches)) or matches


def is_part_of(part: str, model: str) -> bool:
    """Whether one id is a run of whole words of another, as h100 is of h100-pcie."""
    return f"-{part}-" in f"-{model}-"


def is_measured(device: Device) -> bool:
    """Whether warptune has seen the card itself, and not only its name in a file or an upload."""
    return device.memory_bytes is not None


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
    return cuda.clocks_mhz(local.uuid) if local.device.backend == "cuda" else {}


def processes_on(local: Attached) -> int:
    """How many processes compute on a GPU. Ids would not help, since a container sees the host's."""
    return cuda.processes_on(local.uuid) if local.device.backend == "cuda" else 0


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
