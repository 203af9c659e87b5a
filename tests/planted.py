"""A CPU kernel with honest variants, and others that fail in each way a candidate can."""

import ctypes
import os
import time
from dataclasses import dataclass
from pathlib import Path

import torch

import warptune


@dataclass(frozen=True)
class Double:
    n: int
    dtype: str = "float32"


def declare(name):
    return warptune.Kernel(
        name=name,
        summary="out = 2 x <b>[red]",
        problem=Double,
        describe=lambda x: Double(len(x), str(x.dtype).removeprefix("torch.")),
        inputs=lambda p, device: (torch.rand(p.n, device=device).to(getattr(torch, p.dtype)) + 1,),
        output=lambda p, device: torch.empty(p.n, dtype=getattr(torch, p.dtype), device=device),
        reference=lambda p, x: x.double() + x.double(),
        bytes=lambda p: 8 * p.n,
    )


def paced(problem, x, out, *, pause_ms, chunk=1):
    time.sleep(pause_ms / 1000)
    torch.mul(x, 2, out=out)


def chunk_fits(problem, knobs):
    return knobs["chunk"] <= problem.n


def faulty(problem, x, out, *, fault):
    if fault == "even_positions":
        out[::2] = 2 * x[::2]
    elif fault == "last_term":
        out[:-1] = 2 * x[:-1]
    elif fault == "segfault":
        ctypes.string_at(0)
    elif fault == "raises":
        raise ZeroDivisionError("planted")
    elif fault == "changes_input":
        out.copy_(x.mul_(2))
    elif fault == "overruns":
        out.as_strided((len(out) + 1,), (1,)).zero_()[:-1].add_(x, alpha=2)
    elif fault == "hangs":
        if marker := os.environ.get("PLANTED_HANGING"):
            Path(marker).touch()
        sum(range(10**15))  # holds the GIL, as compiled code may


def variant(launch, **knobs):
    rules = [chunk_fits] if "chunk" in knobs else []
    return warptune.Variant(
        name=launch.__name__, launch=launch, knobs=knobs, constraints=rules, backend="cpu"
    )


FAULTS = ["even_positions", "last_term", "segfault", "raises", "changes_input", "overruns", "hangs"]

warptune.register(declare("double"), variant(paced, pause_ms=[12, 8, 4, 0], chunk=[64, 1024]))
warptune.register(declare("slow_double"), variant(paced, pause_ms=list(range(40, 52))))
warptune.register(declare("minefield"), variant(faulty, fault=FAULTS), variant(paced, pause_ms=[6, 1]))
warptune.register(declare("spinning"), variant(faulty, fault=["hangs"]))
warptune.register(declare("hopeless"), variant(faulty, fault=FAULTS[:2]))
