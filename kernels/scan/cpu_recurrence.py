"""The recurrence and its backward pass on the CPU: each line is the serial loop, in 64 bits."""

from contextlib import ExitStack
from functools import partial
from typing import Any

import numpy as np
import torch

from warptune.kernels.cpu import arrays, threads
from warptune.kernels.cpu.memory import borrowed
from warptune.kernels.cpu.simd import compiled
from warptune.kernels.scan.cpu import shares_of


@compiled(inline=True)
def _step(gain: Any, h: Any, push: Any) -> Any:
    return push if (h == 0) & (gain == gain) else gain * h + push


@compiled
def _forward(a: Any, b: Any, out: Any, initial: Any, reverse: bool, tile: int, cuts: Any, box: Any) -> None:
    a, b, out, state = borrowed(a), borrowed(b), borrowed(out), np.empty(tile, initial.dtype)
    for o in range(box[0], box[1]):
        for at in range(1, len(cuts)):
            t0, t1 = cuts[at - 1], cuts[at]
            if a.shape[2] == 1:
                h = initial[o, 0]
                for step in range(t0, t1):
                    t = t0 + t1 - 1 - step if reverse else step
                    out[o, t, 0] = h = _step(a[o, t, 0], h, b[o, t, 0])
                continue
            for c in range(box[2], box[3], tile):
                end = min(c + tile, box[3])
                for lane in range(end - c):
                    state[lane] = initial[o, c + lane]
                for step in range(t0, t1):
                    t = t0 + t1 - 1 - step if reverse else step
                    gains, pushes, target = a[o, t, c:end], b[o, t, c:end], out[o, t, c:end]
                    for lane in range(end - c):
                        target[lane] = state[lane] = _step(gains[lane], state[lane], pushes[lane])


@compiled
def _backward(
    a: Any, g: Any, h: Any, by_b: Any, by_a: Any, initial: Any, reverse: bool, tile: int, cuts: Any, box: Any
) -> None:
    """`h` and `by_a` are None where the gates are fixed."""
    a, g, by_b, state = borrowed(a), borrowed(g), borrowed(by_b), np.empty(tile, initial.dtype)
    ahead = -1 if reverse else 1
    for o in range(box[0], box[1]):
        for at in range(1, len(cuts)):
            first, last = (cuts[at] - 1, cuts[at - 1]) if reverse else (cuts[at - 1], cuts[at] - 1)
            if a.shape[2] == 1:
                total = state.dtype.type(0)
                for t in range(last, first - ahead, -ahead):
                    total = g[o, t, 0] if t == last else _step(np.conj(a[o, t + ahead, 0]), total, g[o, t, 0])
                    by_b[o, t, 0] = total
                    if h is not None:
                        by_a[o, t, 0] = total * np.conj(initial[o, 0] if t == first else h[o, t - ahead, 0])
                continue
            for c in range(box[2], box[3], tile):
                end = min(c + tile, box[3])
                for t in range(last, first - ahead, -ahead):
                    pushes, target = g[o, t, c:end], by_b[o, t, c:end]
                    if t == last:
                        for lane in range(end - c):
                            target[lane] = state[lane] = pushes[lane]
                    else:
                        gains = a[o, t + ahead, c:end]
                        for lane in range(end - c):
                            target[lane] = state[lane] = _step(
                                np.conj(gains[lane]), state[lane], pushes[lane]
                            )
                    if h is not None:
                        target, before = by_a[o, t, c:end], h[o, t if t == first else t - ahead, c:end]
                        for lane in range(end - c):
                            target[lane] = state[lane] * np.conj(
                                initial[o, c + lane] if t == first else before[lane]
                            )


def recurrence_threaded(problem: Any, *tensors: torch.Tensor, tile: int, **split: Any) -> None:
    ins, initial, offsets, outs = problem.split(tensors)
    order = arrays.memory_order(ins[1])
    outer, _, inner = shape = arrays.folded(problem.shape, order, problem.dim)
    wide = torch.complex128 if ins[1].is_complex() else torch.float64
    initial = ins[1].new_zeros(problem.state_shape, dtype=wide) if initial is None else initial.to(wide)
    starts = arrays.readable(initial.unsqueeze(problem.dim), order, (outer, inner))
    unused = [None] * (problem.backward and problem.fixed_gates)
    with ExitStack() as stack:
        loop = partial(
            _backward if problem.backward else _forward,
            *[arrays.readable(x, order, shape) for x in ins], *unused,
            *[stack.enter_context(arrays.writable(out, order, shape)) for out in outs], *unused,
            starts, problem.reverse, tile,
        )  # fmt: skip
        shares = shares_of(offsets, shape, threads.parts(problem, problem.numel, **split))
        threads.run_all(partial(loop, *share) for share in shares)
