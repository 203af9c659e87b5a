"""How many blocks of a launch one SM holds at once, and which resource stops it holding more."""

import re
from dataclasses import dataclass

from warptune.kernels.core.architectures import ARCHITECTURES
from warptune.kernels.core.errors import InputError, NotFoundError, listing, quoted
from warptune.kernels.core.integers import cdiv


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
