"""What this machine's GPUs are. NVIDIA's driver says so without a context, and without torch or Triton."""

import functools
import re
import sys
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Any
from uuid import UUID

import pynvml
from cuda.bindings import driver as cu

from warptune.kernels.core import folders
from warptune.kernels.core.errors import WarptuneError
from warptune.kernels.cuda import nvrtc
from warptune.tuner.backends.models import device_id
from warptune.tuner.records import Device


def count() -> int:
    """The GPUs that the installed torch can use."""
    if not _hip():
        built_for = _declared("torch", "version.py", "cuda")
        try:
            # cuInit fails with no GPU, and in a fork of a process that has used one.
            if not built_for or cu.cuInit(0)[0]:
                return 0
        except RuntimeError:  # no driver is installed
            return 0
        if "torch" not in sys.modules:
            too_old = _call(cu.cuDriverGetVersion) // 1000 < int(built_for.partition(".")[0])
            return 0 if too_old else _call(cu.cuDeviceGetCount)
    import torch

    return torch.cuda.device_count() if torch.cuda.is_available() else 0


def card(index: int) -> tuple[Device, str]:
    """A GPU's model and its uuid."""
    if _hip():
        return _rocm_card(index)
    cu.cuInit(0)
    handle = _call(cu.cuDeviceGet, index)

    def fact(name: str) -> int:
        attribute = getattr(cu.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
        return _call(cu.cuDeviceGetAttribute, attribute, handle)

    name = _call(cu.cuDeviceGetName, 256, handle).partition(b"\0")[0].decode()
    device = Device(
        id=device_id(name),
        name=name,
        backend="cuda",
        warp_size=fact("WARP_SIZE"),
        processors=fact("MULTIPROCESSOR_COUNT"),
        arch=f"sm_{fact('COMPUTE_CAPABILITY_MAJOR')}{fact('COMPUTE_CAPABILITY_MINOR')}",
        memory_bytes=_call(cu.cuDeviceTotalMem, handle),
        cache_bytes=fact("L2_CACHE_SIZE"),
    )
    # Before CUDA 13, only the second version tells the MIG slices of a card apart.
    uuid = _call(getattr(cu, "cuDeviceGetUuid_v2", cu.cuDeviceGetUuid), handle)
    return device, f"GPU-{UUID(bytes=bytes(uuid.bytes))}"


def driver() -> str:
    """Jetson, WSL and some containers have no NVML. The kernel module has the same version."""
    if hip := _hip():
        return hip
    with suppress(pynvml.NVMLError):
        pynvml.nvmlInit()
        return str(pynvml.nvmlSystemGetDriverVersion())
    with suppress(OSError):
        if found := re.match(r"NVRM .*? (\d+(\.\d+)+)\s", Path("/proc/driver/nvidia/version").read_text()):
            return found[1]
    major, rest = divmod(_call(cu.cuDriverGetVersion), 1000)
    return f"cuda {major}.{rest // 10}"


def compiler() -> str:
    text = f"triton {_declared('triton', '__init__.py', '__version__')}"
    with suppress(nvrtc.CompileError):
        text += ", nvrtc {}.{}".format(*nvrtc.version())
    return text


def ensure_triton_cache() -> None:
    """Triton cannot compile without writing to its cache."""
    from triton import knobs

    folder = Path(knobs.cache.dir)
    if (usable := folders.usable(folder)) != folder:
        knobs.cache.dir = str(usable)


def clocks_mhz(uuid: str) -> dict[str, int]:
    try:
        handle = pynvml.nvmlDeviceGetHandleByUUID(uuid)
        return {
            "sm": pynvml.nvmlDeviceGetClockInfo(handle, pynvml.NVML_CLOCK_SM),
            "memory": pynvml.nvmlDeviceGetClockInfo(handle, pynvml.NVML_CLOCK_MEM),
        }
    except pynvml.NVMLError:  # no NVML; or a MIG slice or a virtual GPU, which has no clocks to read
        return {}


def processes_on(uuid: str) -> int:
    try:
        return len(pynvml.nvmlDeviceGetComputeRunningProcesses(pynvml.nvmlDeviceGetHandleByUUID(uuid)))
    except pynvml.NVMLError:
        return 0


def _rocm_card(index: int) -> tuple[Device, str]:
    import torch

    gpu = torch.cuda.get_device_properties(index)
    facts = gpu.warp_size, gpu.multi_processor_count, gpu.gcnArchName, gpu.total_memory, gpu.L2_cache_size
    return Device(device_id(gpu.name), gpu.name, "rocm", *facts), f"GPU-{gpu.uuid}"


def _call(function: Any, *arguments: Any) -> Any:
    status, value = function(*arguments)
    if status:
        raise WarptuneError(f"The CUDA driver cannot describe the GPU: {status.name}.")
    return value


def _hip() -> str | None:
    return _declared("torch", "version.py", "hip")


@functools.cache
def _declared(package: str, file: str, name: str) -> str | None:
    """A package's constant, read as text since importing takes seconds.

    Its metadata will not do: that has no CUDA version, and Triton is also installed under other names.
    """
    spec = find_spec(package)
    if spec is None or spec.origin is None:
        return None
    source = Path(spec.origin).with_name(file).read_text("utf-8")
    found = re.search(rf"""^{name}\b.*= ['"](.+?)['"]""", source, re.MULTILINE)
    return found[1] if found else None
