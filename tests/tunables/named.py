"""Functions that commands can name."""

import os

import numpy as np

import warptune


@warptune.tunable(knobs={"way": ["slow", "exits", "wrong", "quick"]}, reference=lambda x, n: x + n)
def shifted(x, n: int, *, way):
    if way == "exits":
        os._exit(1)
    for _ in range(200 * (way == "slow")):
        x.sin()
    return x + n + (way == "wrong")


@warptune.tunable(
    knobs={"block": [2, 4, 16, 3]},
    constraints=[lambda block: block != 3],
    inputs=lambda x: (np.linspace(1, 2, x[0]), np.arange(x[0])),
)
def gathered(x, at, *, block):
    out, n = np.empty_like(x), len(x) // block * block
    out[:n] = x[at[:n]]
    return out
