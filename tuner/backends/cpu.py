"""What this machine's CPU is."""

import os
import platform
import re
from importlib.metadata import version
from pathlib import Path

from warptune.tuner.backends.models import device_id
from warptune.tuner.records import Device


def device() -> Device:
    cores = len(os.sched_getaffinity(0))
    name = f"{_model()}, {cores} cores"
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    return Device(f"cpu-{device_id(name)}", name, "cpu", 1, cores, memory_bytes=memory)


def driver() -> str:
    return platform.system().lower()


def compiler() -> str:
    return f"numba {version('numba')}"


def _model() -> str:
    info = _read("/proc/cpuinfo")
    # Arm gives no model name, or one for all of ARMv8, but it numbers each design of core.
    fields = ("implementer", "part", "variant", "revision")
    columns = [re.findall(rf"^CPU {field}\s*: (?:0x)?(\w+)", info, re.MULTILINE) for field in fields]
    if designs := sorted({".".join(core) for core in zip(*columns, strict=False)}):
        # Several makers build on one design: Graviton 2 and Ampere Altra have the same numbers.
        maker = _read("/sys/devices/soc0/soc_id") or _read("/sys/class/dmi/id/sys_vendor")
        return " ".join([platform.machine(), *maker.split(), *designs])
    named = re.search(r"model name\s*: (.*)", info)
    return named[1] if named else platform.machine()


def _read(path: str) -> str:
    try:
        return Path(path).read_text(errors="replace")
    except OSError:
        return ""
