"""Copy loops, and the CPU's roof: a copy on all threads by the C library, a plain SIMD loop and torch."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch

from warptune.kernels.cpu import threads
from warptune.kernels.cpu.memory import LINE_BYTES
from warptune.kernels.cpu.simd import compiled
from warptune.kernels.cpu.vectors import get, load_whole, put, store_whole


@compiled(inline=True)
def copy(target: Any, source: Any, count: int) -> None:
    for i in range(count):
        target[i] = source[i]


@compiled(inline=True)
def before_line(out: Any, to: int) -> int:
    """The elements from out[to] up to the start of a cache line."""
    return (-np.int64(out.ctypes.data) // out.itemsize - to) & LINE_BYTES // out.itemsize - 1


@compiled(inline=True)
def write_out(
    like: Any, lanes: int, out: Any, to: int, source: Any, at: int, count: int, streaming: bool
) -> None:
    """A finished run to its place in the output; with `streaming`, the whole lines go past the cache."""
    i, head = 0, before_line(out, to) if streaming else 0
    while i < count:
        if head <= i <= count - lanes:
            store_whole(load_whole(like, source, at + i), out, to + i, streaming)
            i += lanes
        elif count >= lanes and not streaming:
            store_whole(load_whole(like, source, at + count - lanes), out, to + count - lanes, False)
            i = count
        else:
            put(out, to + i, get(source, at + i))
            i += 1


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
