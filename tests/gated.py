"""A kernel whose search stops after three configs for as long as the file that GATE names exists."""

import os
import time

import torch

import warptune
from tests import planted

seen = set()


def held(problem, x, out, *, mark):
    seen.add(mark)
    while len(seen) > 3 and os.path.exists(os.environ["GATE"]):
        time.sleep(0.02)
    torch.mul(x, 2, out=out)


warptune.register(planted.declare("gated"), planted.variant(held, mark=list(range(8))))
