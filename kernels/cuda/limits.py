"""What a constraint may assume of the GPU."""

from typing import Any

from warptune.kernels.core.architectures import asked_about

PORTABLE_SHARED_BYTES = 64 * 1024


def most_shared_bytes() -> int:
    return asked_about.get().block_shared_bytes


def shared_limit(problem: Any) -> int:
    """A deterministic problem's one config is the same on every card that has the variant."""
    return PORTABLE_SHARED_BYTES if problem.deterministic else most_shared_bytes()
