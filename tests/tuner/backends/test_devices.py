import json
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pynvml
import pytest
import torch
import triton
from cuda.bindings import driver as cu

from tests.processes import ROOT, environment
from warptune.kernels.core.architectures import ARCHITECTURES
from warptune.kernels.core.errors import NotFoundError
from warptune.tuner.backends import cpu, cuda, devices, models
from warptune.tuner.records import Device

SHIPPED = json.loads((ROOT / "service/shipped/h100.json").read_text())
H100 = replace(Device(**SHIPPED["device"]), copy_gbps=None)
OPEN_MODULE = "NVRM version: NVIDIA UNIX Open Kernel Module for x86_64  580.178.04  Release Build  (a@b)\n"
CLOSED_MODULE = "NVRM version: NVIDIA UNIX x86_64 Kernel Module  535.104.05  Sat Aug 19 01:15:15 UTC 2023\n"


@pytest.fixture
def system_files(monkeypatch):
    """What /proc and /sys hold."""
    files, read = {}, Path.read_text

    def read_text(path, *arguments, **options):
        if path.parts[1] not in ("proc", "sys"):
            return read(path, *arguments, **options)
        if str(path) not in files:
            raise FileNotFoundError(path)
        return files[str(path)]

    monkeypatch.setattr(Path, "read_text", read_text)
    return files


@pytest.fixture
def machine(tmp_path, monkeypatch, system_files):
    """An H100's driver with no NVML, and a CUDA build of torch that has not been imported."""
    ok = cu.CUresult.CUDA_SUCCESS
    facts = {"WARP_SIZE": 32, "MULTIPROCESSOR_COUNT": 132, "L2_CACHE_SIZE": 52428800}
    facts |= {"COMPUTE_CAPABILITY_MAJOR": 9, "COMPUTE_CAPABILITY_MINOR": 0}
    driver = SimpleNamespace(
        CUdevice_attribute=cu.CUdevice_attribute,
        cuInit=lambda flags: (ok,),
        cuDriverGetVersion=lambda: (ok, 13000),
        cuDeviceGetCount=lambda: (ok, 1),
        cuDeviceGet=lambda index: (ok, index),
        cuDeviceGetName=lambda size, card: (ok, b"NVIDIA H100 80GB HBM3\0".ljust(size)),
        cuDeviceGetAttribute=lambda key, card: (ok, facts[key.name.removeprefix("CU_DEVICE_ATTRIBUTE_")]),
        cuDeviceTotalMem=lambda card: (ok, 85017493504),
        cuDeviceGetUuid=lambda card: (ok, SimpleNamespace(bytes=bytes(range(16)))),
    )

    def no_nvml():
        raise pynvml.NVMLError(pynvml.NVML_ERROR_LIBRARY_NOT_FOUND)

    def install(cuda_version="13.0", hip=None):
        text = f"cuda: Optional[str] = {cuda_version!r}\nhip: Optional[str] = {hip!r}\n"
        (tmp_path / "torch/version.py").write_text(text)

    (tmp_path / "torch").mkdir()
    (tmp_path / "torch/__init__.py").write_text("raise ImportError('torch was imported')")
    install()
    caches = devices.gpu, devices.cpu, cuda._declared
    with monkeypatch.context() as patch:
        patch.syspath_prepend(tmp_path)
        patch.delitem(sys.modules, "torch")
        patch.setattr(cuda, "cu", driver)
        patch.setattr(pynvml, "nvmlInit", no_nvml)

        def load_torch(**functions):
            spec = SimpleNamespace(origin=tmp_path / "torch/__init__.py")
            loaded = SimpleNamespace(__spec__=spec, cuda=SimpleNamespace(**functions))
            patch.setitem(sys.modules, "torch", loaded)

        for cache in caches:
            cache.cache_clear()
        yield SimpleNamespace(driver=driver, install=install, load_torch=load_torch)
    for cache in caches:
        cache.cache_clear()


def test_naming_this_machine_loads_no_large_library():
    script = (
        "import sys; from warptune.tuner.backends import cuda, devices;"
        "devices.find_attached(None).fingerprint(''); print(cuda.compiler());"
        "print(sorted({'torch', 'triton', 'numba', 'optuna'} & set(sys.modules)))"
    )
    said = subprocess.check_output([sys.executable, "-c", script], env=environment(), text=True).splitlines()
    assert said[0].split(",")[0] == f"triton {triton.__version__}"
    assert said[1] == "[]"


@pytest.mark.parametrize(
    ("module", "version"), [(OPEN_MODULE, "580.178.04"), (CLOSED_MODULE, "535.104.05"), (None, "cuda 13.0")]
)
def test_a_gpu_is_described_as_released_without_nvml(machine, system_files, module, version):
    if module:
        system_files["/proc/driver/nvidia/version"] = module
    card, _ = devices.attached()
    assert (card.device, card.address, card.driver) == (H100, "cuda:0", version)
    assert card.uuid == "GPU-00010203-0405-0607-0809-0a0b0c0d0e0f"
    assert (devices.clocks_mhz(card), devices.processes_on(card)) == ({}, 0)


def test_nvml_names_the_driver_where_it_is_there(machine, monkeypatch):
    monkeypatch.setattr(pynvml, "nvmlSystemGetDriverVersion", lambda: "581.15")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(pynvml, "nvmlInit", lambda: None)
        assert devices.gpu(0).driver == "581.15"


@pytest.mark.parametrize("cause", ["cpu torch", "no driver", "no card", "old driver", "torch says so"])
def test_a_gpu_that_torch_cannot_use_is_not_attached(machine, cause):
    def missing(flags):
        raise RuntimeError("Failed to dlopen libcuda.so.1")

    match cause:
        case "cpu torch":
            machine.install(None)
        case "no driver":
            machine.driver.cuInit = missing
        case "no card":
            machine.driver.cuInit = lambda flags: (cu.CUresult.CUDA_ERROR_NO_DEVICE,)
        case "old driver":
            machine.driver.cuDriverGetVersion = lambda: (cu.CUresult.CUDA_SUCCESS, 12080)
        case "torch says so":
            machine.load_torch(is_available=lambda: False)
    assert [item.address for item in devices.attached()] == ["cpu"]


def test_rocm_is_described_by_torch(machine):
    card = SimpleNamespace(name="AMD Instinct MI300X", gcnArchName="gfx942", uuid="ab", warp_size=64)
    vars(card).update(multi_processor_count=304, total_memory=2**37, L2_cache_size=2**22)
    machine.install(None, hip="7.0.1")
    machine.load_torch(
        is_available=lambda: True, device_count=lambda: 1, get_device_properties=lambda _: card
    )
    found, _ = devices.attached()
    assert found.device == Device("amd-instinct-mi300x", card.name, "rocm", 64, 304, "gfx942", 2**37, 2**22)
    assert (found.uuid, found.driver) == ("GPU-ab", "7.0.1")


@pytest.mark.gpu
def test_the_driver_and_torch_describe_the_same_gpu():
    ours, theirs = devices.gpu(0), torch.cuda.get_device_properties(0)
    facts = theirs.warp_size, theirs.multi_processor_count, f"sm_{theirs.major}{theirs.minor}"
    sizes = theirs.total_memory, theirs.L2_cache_size
    assert ours.device == Device(devices.device_id(theirs.name), theirs.name, "cuda", *facts, *sizes)
    assert ours.uuid == f"GPU-{theirs.uuid}"


def test_cpu_models_have_their_own_ids(system_files):
    def arm(*parts, maker=""):
        system_files["/sys/class/dmi/id/sys_vendor"] = maker
        system_files["/proc/cpuinfo"] = "".join(
            "model name\t: ARMv8 Processor rev 1 (v8l)\nCPU implementer\t: 0x41\nCPU architecture: 8\n"
            f"CPU variant\t: 0x3\nCPU part\t: {part}\nCPU revision\t: 1\n\n"
            for part in parts
        )
        return cpu.device().id

    unknown = cpu.device()
    ids = [unknown.id, arm("0xd0c"), arm("0xd4f"), arm("0xd0c", "0xd05"), arm("0xd0c", maker="Amazon EC2\n")]
    assert len(set(ids)) == len(ids)
    assert arm("0xd0c", "0xd0c") == arm("0xd0c")
    system_files["/proc/cpuinfo"] = (
        "model\t: 143\nmodel name\t: Intel(R) Xeon(R) Platinum 8480C CPU @ 2.00GHz\n"
    )
    assert cpu.device().id == f"cpu-intel-xeon-platinum-8480c-2.00ghz-{unknown.processors}-cores"


@pytest.mark.parametrize(
    ("wanted", "names"),
    [
        ("geforce-rtx-4090", ["RTX 4090", "rtx4090", "4090", "NVIDIA GeForce RTX 4090", "rtx_4090 24 GB"]),
        ("geforce-rtx-4070-ti-super", ["4070 Ti Super", "rtx4070ti-super"]),
        ("a100-sxm4-80gb", ["A100", "a100-80gb", "A100 SXM", "Tesla A100"]),
        ("a100-pcie-40gb", ["A100 40GB PCIe"]),
        ("h100-80gb-hbm3", ["H100", "H100 SXM5"]),
        ("a10", ["A10"]),
        ("tesla-t4", ["T4", "NVIDIA T4"]),
        ("rtx-a6000", ["A6000", "RTXA6000"]),
        ("rtx-6000-ada-generation", ["RTX6000Ada"]),
        (None, ["", "RTX", "NVIDIA", "80GB", "A1", "RTX 4090 Laptop GPU", "H100 40GB", "MI300X"]),
    ],
)
def test_common_models_are_known_as_people_write_them(wanted, names):
    assert {name: getattr(models.common(name), "id", None) for name in names} == dict.fromkeys(names, wanted)


def test_every_common_model_is_found_by_the_name_and_id_that_its_driver_gives():
    for name, *_ in models._COMMON:
        found = models.common(name)
        assert (found.name, found.arch in ARCHITECTURES, models.common(found.id)) == (name, True, found)
    assert replace(models.common("H100"), memory_bytes=H100.memory_bytes) == H100


@pytest.mark.parametrize(("name", "other"), [("A10", "A100"), ("L4", "L40S"), ("H200", "GH200")])
def test_a_model_is_not_taken_for_one_whose_name_contains_its_own(name, other):
    with pytest.raises(NotFoundError):
        devices.find(name, [models.common(other)])
