"""The launch that Stokhos picks for its kernel, with all its assumptions: the benchmark's baseline."""

from dataclasses import dataclass

from warptune.kernels.core.errors import InputError
from warptune.kernels.core.integers import cdiv

ASSUMED_ENTRIES = 27


@dataclass(frozen=True)
class Limits:
    shared_per_sm: int
    shared_per_block: int
    shared_unit: int
    blocks_per_sm: int


DEVICES = {
    "stokhos_7.0": Limits(96 * 1024, 48 * 1024, 256, 32),
    "stokhos_7.5": Limits(64 * 1024, 48 * 1024, 256, 16),
    "h100_48k": Limits(228 * 1024, 48 * 1024, 128, 32),
    "h100_optin": Limits(228 * 1024, 227 * 1024, 128, 32),
}


@dataclass(frozen=True)
class Choice:
    block: int
    shared_bytes: int
    blocks: int
    warps: int
    lanes: int


def choose(limits: Limits, size: int, stored_per_row: int, itemsize: int, registers: int) -> Choice:
    """`stored_per_row` is the tensor's entries with j >= k over P, rounded down."""
    resident = 65536 // (cdiv(32 * registers, 256) * 256) // 4 * 4
    choices = []
    for block in range(3, 14, 2):
        shared = cdiv((2 * block + 1) * size * itemsize, limits.shared_unit) * limits.shared_unit
        if shared <= limits.shared_per_block:
            blocks = min(limits.shared_per_sm // shared, limits.blocks_per_sm)
            warps = min(max(resident // blocks, 1), 32)
            while warps > 1 and blocks * warps % 4:
                warps -= 1
            choices.append(Choice(block, shared, blocks, warps, 32 if stored_per_row >= 88 else 16))
    if not choices:
        raise InputError(
            f"Stokhos's heuristic has no launch for P = {size}: three entries do not fit a block."
        )
    return min(
        choices, key=lambda c: cdiv(ASSUMED_ENTRIES, c.block) / (min(c.blocks, 3) * c.blocks * c.warps)
    )
