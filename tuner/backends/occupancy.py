"""How many blocks of a launch one SM holds at once, and which resource stops it holding more."""

import re
from dataclasses import dataclass

from warptune.kernels.core.errors import InputError, NotFoundError, listing, quoted
from warptune.kernels.core.integers import cdiv

KIB = 1024


@dataclass(frozen=True)
class Architecture:
    """An SM's limits, with shared memory opted in and the largest carve-out."""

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


ARCHITECTURES = {
    "sm_70": Architecture(64, 32, 96 * KIB, 0, 256),
    "sm_72": Architecture(64, 32, 96 * KIB, 0, 256),
    "sm_75": Architecture(32, 16, 64 * KIB, 0, 256),
    "sm_80": Architecture(64, 32, 164 * KIB),
    "sm_86": Architecture(48, 16, 100 * KIB),
    "sm_87": Architecture(48, 16, 164 * KIB),
    "sm_88": Architecture(48, 16, 100 * KIB),
    "sm_89": Architecture(48, 24, 100 * KIB),
    "sm_90": Architecture(64, 32, 228 * KIB),
    "sm_100": Architecture(64, 32, 228 * KIB),
    "sm_101": Architecture(48, 24, 228 * KIB),
    "sm_103": Architecture(64, 32, 228 * KIB),
    "sm_110": Architecture(48, 24, 228 * KIB),
    "sm_120": Architecture(48, 24, 100 * KIB),
    "sm_121": Architecture(48, 24, 100 * KIB),
}


@dataclass(frozen=True)
class Occupancy:
    """`limits` has the blocks that each resource alone allows; `limited_by` names the scarcest."""

    blocks_per_sm: int
    warps_per_sm: int
    occupancy: float
    limited_by: str
    limits: dict[str, int]


def arch_name(text: str) -> str:
    """Reads sm_90, SM90, sm_90a, 90 and 9.0."""
    match = re.fullmatch(r"(?:sm_?)?(\d+)\.?(\d)[af]?", text.strip().lower())
    name = f"sm_{match[1]}{match[2]}" if match else None
    if name not in ARCHITECTURES:
        raise NotFoundError(f"There is no architecture {quoted(text)}; choose from {listing(ARCHITECTURES)}.")
    return name


def occupancy(arch: str, threads: int, registers: int, shared_bytes: int) -> Occupancy:
    """Zero blocks means that the launch would be refused."""
    sm = ARCHITECTURES[arch_name(arch)]
    if threads < 1 or registers < 0 or shared_bytes < 0:
        raise InputError(
            f"threads={threads} registers={registers} shared={shared_bytes} is no launch: "
            "threads start at 1, and the others at 0."
        )
    warps = cdiv(threads, sm.warp_size)
    limits = {"warps": sm.max_warps // warps if threads <= sm.max_threads_per_block else 0}
    if registers:
        # A warp's registers all come from one partition of the register file.
        per_warp = _round_up(registers * sm.warp_size, sm.register_unit)
        fitting = sm.registers // sm.partitions // per_warp * sm.partitions
        limits["registers"] = fitting // warps if registers <= sm.max_registers_per_thread else 0
    limits["blocks"] = sm.max_blocks
    if shared := _round_up(shared_bytes + sm.reserved_shared_bytes, sm.shared_unit):
        limits["shared_memory"] = sm.shared_bytes // shared
    limited_by = min(limits, key=limits.__getitem__)
    blocks = limits[limited_by]
    return Occupancy(blocks, blocks * warps, blocks * warps / sm.max_warps, limited_by, limits)


def _round_up(value: int, unit: int) -> int:
    return cdiv(value, unit) * unit
