"""What each NVIDIA architecture offers, and the one that constraints and starting points are asked about."""

from contextvars import ContextVar
from dataclasses import dataclass
from typing import Literal

KIB = 1024


@dataclass(frozen=True)
class Architecture:
    """An SM's limits, with shared memory opted in and the largest carve-out.

    `float64_tiles` is whether it can multiply tiles of float64, and whether about as fast as it does float32.
    """

    max_warps: int
    max_blocks: int
    shared_bytes: int
    reserved_shared_bytes: int = KIB
    shared_unit: int = 128
    warp_size: int = 32
    max_threads_per_block: int = 1024
    registers: int = 65536
    register_unit: int = 256
    max_registers_per_thread: int = 256
    partitions: int = 4
    float64_tiles: Literal["none", "slow", "fast"] = "slow"

    @property
    def block_shared_bytes(self) -> int:
        return self.shared_bytes - self.reserved_shared_bytes


ARCHITECTURES = {
    "sm_70": Architecture(64, 32, 96 * KIB, 0, 256, float64_tiles="none"),
    "sm_72": Architecture(64, 32, 96 * KIB, 0, 256, float64_tiles="none"),
    "sm_75": Architecture(32, 16, 64 * KIB, 0, 256, float64_tiles="none"),
    "sm_80": Architecture(64, 32, 164 * KIB, float64_tiles="fast"),
    "sm_86": Architecture(48, 16, 100 * KIB),
    "sm_87": Architecture(48, 16, 164 * KIB),
    "sm_88": Architecture(48, 16, 100 * KIB),
    "sm_89": Architecture(48, 24, 100 * KIB),
    "sm_90": Architecture(64, 32, 228 * KIB, float64_tiles="fast"),
    "sm_100": Architecture(64, 32, 228 * KIB, float64_tiles="fast"),
    "sm_101": Architecture(48, 24, 228 * KIB),
    "sm_103": Architecture(64, 32, 228 * KIB),
    "sm_110": Architecture(48, 24, 228 * KIB),
    "sm_120": Architecture(48, 24, 100 * KIB),
    "sm_121": Architecture(48, 24, 100 * KIB),
}

# A `Space` sets it, where it knows the architecture.
asked_about: ContextVar[Architecture] = ContextVar("asked_about", default=ARCHITECTURES["sm_90"])
