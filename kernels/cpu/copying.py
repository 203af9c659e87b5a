"""Copy loops, and the CPU's roof: a copy on all threads by the C library, a plain SIMD loop and torch."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch

from warptune.kernels.cpu import threads
from warptune.kernels.cpu.memory import LINE_BYTES, stream_line
from warptune.kernels.cpu.simd import compiled


@compiled(inline=True)
def copy(target: Any, source: Any, count: int) -> None:
    for i in range(count):
        target[i] = source[i]


@compiled(inline=True)
def write_out(target: Any, source: Any, count: int, streaming: bool) -> None:
    """A finished tile to its place in the output; with `streaming`, the whole lines go past the cache."""
    step = LINE_BYTES // target.itemsize
    head = min(-np.int64(target.ctypes.data) % LINE_BYTES // target.itemsize, count) if streaming else count
    tail = count - (count - head) % step
    copy(target, source, head)
    for at in range(head, tail, step):
        stream_line(target, source, at)
    copy(target[tail:], source[tail:], count - tail)


def cpu_copies(count: int) -> list[Callable[[], object]]:
    """Of `count` floats."""
    source = np.random.default_rng(0).random(count, np.float32)
    target = source.copy()
    pieces = [(target[a:b], source[a:b]) for a, b in threads.spans(count, torch.get_num_threads())]
    return [
        partial(threads.run_all, [partial(np.copyto, *piece) for piece in pieces]),
        partial(threads.run_all, [partial(copy, *piece, len(piece[0])) for piece in pieces]),
        partial(torch.from_numpy(target).copy_, torch.from_numpy(source)),
    ]
