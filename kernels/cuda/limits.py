"""What a constraint may assume of a GPU that it does not know."""

from typing import Any

MOST_SHARED_BYTES = 227 * 1024
PORTABLE_SHARED_BYTES = 64 * 1024


def shared_limit(problem: Any) -> int:
    """A deterministic problem has one config and nothing to fall back on, so that must fit any card."""
    return PORTABLE_SHARED_BYTES if problem.deterministic else MOST_SHARED_BYTES
