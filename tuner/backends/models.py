"""The ids of device models, and the common NVIDIA models, so that one can be named without being seen."""

import functools
import re

from warptune.tuner.records import Device

# The driver's name, architecture, SMs, nominal memory in GiB and L2 in MiB. A name that fits several means
# the first, so a family starts with its most common form.
_COMMON = [
    ("Tesla V100-SXM2-16GB", 70, 80, 16, 6),
    ("Tesla V100-SXM2-32GB", 70, 80, 32, 6),
    ("Tesla V100-PCIE-16GB", 70, 80, 16, 6),
    ("Tesla V100-PCIE-32GB", 70, 80, 32, 6),
    ("Tesla T4", 75, 40, 16, 4),
    ("NVIDIA A100-SXM4-80GB", 80, 108, 80, 40),
    ("NVIDIA A100-SXM4-40GB", 80, 108, 40, 40),
    ("NVIDIA A100 80GB PCIe", 80, 108, 80, 40),
    ("NVIDIA A100-PCIE-40GB", 80, 108, 40, 40),
    ("NVIDIA A30", 80, 56, 24, 24),
    ("NVIDIA A10", 86, 72, 24, 6),
    ("NVIDIA A10G", 86, 80, 24, 6),
    ("NVIDIA A40", 86, 84, 48, 6),
    ("NVIDIA L4", 89, 58, 24, 48),
    ("NVIDIA L40", 89, 142, 48, 96),
    ("NVIDIA L40S", 89, 142, 48, 96),
    ("NVIDIA H100 80GB HBM3", 90, 132, 80, 50),
    ("NVIDIA H100 PCIe", 90, 114, 80, 50),
    ("NVIDIA H100 NVL", 90, 132, 94, 60),
    ("NVIDIA H200", 90, 132, 141, 60),
    ("NVIDIA H200 NVL", 90, 132, 141, 60),
    ("NVIDIA GH200 480GB", 90, 132, 96, 60),  # the name counts the CPU's memory
    ("NVIDIA GH200 120GB", 90, 132, 96, 60),
    ("NVIDIA B200", 100, 148, 180, 126),
    ("NVIDIA GeForce RTX 2060", 75, 30, 6, 3),
    ("NVIDIA GeForce RTX 2060 SUPER", 75, 34, 8, 4),
    ("NVIDIA GeForce RTX 2070", 75, 36, 8, 4),
    ("NVIDIA GeForce RTX 2070 SUPER", 75, 40, 8, 4),
    ("NVIDIA GeForce RTX 2080", 75, 46, 8, 4),
    ("NVIDIA GeForce RTX 2080 SUPER", 75, 48, 8, 4),
    ("NVIDIA GeForce RTX 2080 Ti", 75, 68, 11, 5.5),
    ("NVIDIA GeForce RTX 3050", 86, 20, 8, 2),
    ("NVIDIA GeForce RTX 3060", 86, 28, 12, 3),
    ("NVIDIA GeForce RTX 3060 Ti", 86, 38, 8, 4),
    ("NVIDIA GeForce RTX 3070", 86, 46, 8, 4),
    ("NVIDIA GeForce RTX 3070 Ti", 86, 48, 8, 4),
    ("NVIDIA GeForce RTX 3080", 86, 68, 10, 5),
    ("NVIDIA GeForce RTX 3080 Ti", 86, 80, 12, 6),
    ("NVIDIA GeForce RTX 3090", 86, 82, 24, 6),
    ("NVIDIA GeForce RTX 3090 Ti", 86, 84, 24, 6),
    ("NVIDIA GeForce RTX 4060", 89, 24, 8, 24),
    ("NVIDIA GeForce RTX 4060 Ti", 89, 34, 16, 32),
    ("NVIDIA GeForce RTX 4070", 89, 46, 12, 36),
    ("NVIDIA GeForce RTX 4070 SUPER", 89, 56, 12, 48),
    ("NVIDIA GeForce RTX 4070 Ti", 89, 60, 12, 48),
    ("NVIDIA GeForce RTX 4070 Ti SUPER", 89, 66, 16, 48),
    ("NVIDIA GeForce RTX 4080", 89, 76, 16, 64),
    ("NVIDIA GeForce RTX 4080 SUPER", 89, 80, 16, 64),
    ("NVIDIA GeForce RTX 4090", 89, 128, 24, 72),
    ("NVIDIA GeForce RTX 5060", 120, 30, 8, 32),
    ("NVIDIA GeForce RTX 5060 Ti", 120, 36, 16, 32),
    ("NVIDIA GeForce RTX 5070", 120, 48, 12, 48),
    ("NVIDIA GeForce RTX 5070 Ti", 120, 70, 16, 48),
    ("NVIDIA GeForce RTX 5080", 120, 84, 16, 64),
    ("NVIDIA GeForce RTX 5090", 120, 170, 32, 96),
    ("NVIDIA RTX A4000", 86, 48, 16, 4),
    ("NVIDIA RTX A4500", 86, 56, 20, 6),
    ("NVIDIA RTX A5000", 86, 64, 24, 6),
    ("NVIDIA RTX A5500", 86, 80, 24, 6),
    ("NVIDIA RTX A6000", 86, 84, 48, 6),
    ("NVIDIA RTX 4000 Ada Generation", 89, 48, 20, 48),
    ("NVIDIA RTX 4500 Ada Generation", 89, 60, 24, 48),
    ("NVIDIA RTX 5000 Ada Generation", 89, 100, 32, 72),
    ("NVIDIA RTX 6000 Ada Generation", 89, 142, 48, 96),
    ("NVIDIA RTX PRO 4000 Blackwell", 120, 70, 24, 48),
    ("NVIDIA RTX PRO 4500 Blackwell", 120, 82, 32, 64),
    ("NVIDIA RTX PRO 5000 Blackwell", 120, 110, 48, 96),
    ("NVIDIA RTX PRO 6000 Blackwell Workstation Edition", 120, 188, 96, 128),
    ("NVIDIA RTX PRO 6000 Blackwell Max-Q Workstation Edition", 120, 188, 96, 128),
    ("NVIDIA RTX PRO 6000 Blackwell Server Edition", 120, 188, 96, 128),
]
# SXM modules whose names do not say so.
_SXM = ("NVIDIA H100 80GB HBM3", "NVIDIA H200", "NVIDIA B200")


def device_id(name: str) -> str:
    words = re.findall(r"[a-z0-9.]+", re.sub(r"\((r|tm)\)", "", name.lower()))
    return "-".join(word for word in words if word not in ("nvidia", "processor", "cpu"))


@functools.lru_cache(maxsize=256)
def common(name: str) -> Device | None:
    """The first model that has all the words of a name, among which must be the model's number."""
    given = set(_words(name))
    for model, arch, processors, memory_gib, cache_mib in _COMMON:
        words = _words(f"{model} {memory_gib}GB {'SXM' if model in _SXM else ''}")
        if given <= set(words) and next(word for word in words if not word.isalpha()) in given:
            sizes = memory_gib * 2**30, int(cache_mib * 2**20)
            return Device(device_id(model), model, "cuda", 32, processors, f"sm_{arch}", *sizes)
    return None


def _words(name: str) -> list[str]:
    text = re.sub(r"(rtx|pro|ti\b|super|ada|pcie|sxm)(?:(?<=sxm)\d)?", r" \1 ", name.lower())
    return [word for word in device_id(re.sub(r"\s+gb\b", "gb", text)).split("-") if word != "tesla"]
