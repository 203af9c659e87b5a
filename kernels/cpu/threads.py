"""Shares out the work of GIL-free Numba functions.

Threads of our own are safe to enter from several threads, whichever threading layer Numba would have picked.
"""

from itertools import pairwise
from typing import Any

import torch

from warptune.kernels.core.threads import run_all as run_all

# `threads` is a share of torch's thread count, so a config means the same on any machine. `grain` is the
# least work, in elements, that is worth a thread.
KNOBS = {"threads": (0.25, 0.5, 1.0), "grain": (2**8, 2**15, 2**18)}
START = {"threads": 1.0, "grain": 2**18}
DETERMINISTIC_PARTS = 8


def parts(problem: Any, work: int, threads: float, grain: int) -> int:
    """Where the bits must repeat, the split cannot follow the number of threads."""
    available = DETERMINISTIC_PARTS if problem.deterministic else round(threads * torch.get_num_threads())
    return max(1, min(available, work // grain))


def spans(length: int, count: int) -> list[tuple[int, int]]:
    """At most `count` even, non-empty pieces of a range."""
    return list(pairwise(sorted({length * piece // count for piece in range(count + 1)})))


def boxes(outer: int, inner: int, count: int) -> list[tuple[int, int, int, int]]:
    """Shares out [outer, inner] lines: by rows where there are enough, and otherwise by columns."""
    if _rows_share_evenly(outer, count) or inner == 1:
        return [(*rows, 0, inner) for rows in spans(outer, count)]
    return [(0, outer, *cols) for cols in spans(inner, count)]


def extents(outer: int, n: int, inner: int, count: int) -> list[tuple[int, ...]]:
    """For each thread a box of lines, and then the part of them that it takes."""
    if too_few_lines(outer, inner, count):
        return [(0, outer, 0, inner, *chunk) for chunk in spans(n, count)]
    return [(*box, 0, n) for box in boxes(outer, inner, count)]


def too_few_lines(outer: int, inner: int, count: int) -> bool:
    """Whether threads must share lines: a thread's columns should be at least a kilobyte wide."""
    return not _rows_share_evenly(outer, count) and inner < 256 * count


def _rows_share_evenly(outer: int, count: int) -> bool:
    return outer >= 4 * count or outer % count == 0
