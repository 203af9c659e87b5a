"""The tutorial's function: x * sin(x) in chunks. It has a bug, for warptune to catch."""

import torch

import warptune


@warptune.tunable(knobs={"chunk": [1024, 65536, 262144]}, reference=lambda x: x.double() * x.double().sin())
def wave(x, *, chunk):
    out = torch.empty_like(x)
    for end in range(chunk, len(x) + 1, chunk):  # the bug: a partial chunk is dropped
        part = x[end - chunk : end]
        out[end - chunk : end] = part * part.sin()
    return out
