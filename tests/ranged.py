"""Kernels whose times come from a toy model of a GPU, and a tune of a range that needs no worker.

No time here is a device's.
"""

import functools
import math
import random
from collections import Counter
from concurrent.futures import Future
from contextlib import nullcontext
from dataclasses import dataclass, replace
from types import SimpleNamespace
from unittest import mock

import torch

import warptune
from tests import tails
from warptune.tuner.backends import devices
from warptune.tuner.measure.engine import Compiler, Runner
from warptune.tuner.records import Failure, Trial
from warptune.tuner.workers import session as workers


@dataclass(frozen=True)
class Product:
    m: int
    n: int = 4096
    dtype: str = "float32"


def doubled(problem, x, out, **knobs):
    tails.calls.append(knobs)
    torch.mul(x, 2, out=out)


def declare(name, knobs, *constraints, **more):
    kernel = warptune.Kernel(
        name=name,
        problem=Product,
        describe=lambda x: Product(len(x)),
        inputs=lambda p, device: (torch.rand(p.m, device=device) + 1,),
        output=lambda p, device: torch.empty(p.m, device=device),
        reference=lambda p, x: 2 * x.double(),
        bytes=lambda p: 0,
    )
    options = {"launch": doubled, "knobs": knobs, "constraints": constraints, "backend": "cpu"}
    warptune.register(kernel, warptune.Variant(name="tiled", **options, **more))


@functools.cache
def _quirk(*key):
    return random.Random(repr(key)).gauss(0, 0.01)


def product_us(p, bm, bn, bk, warps, stages):
    """Waves of tiles, each bound by its arithmetic, by memory or by latency."""
    shared = 2 * stages * bk * (bm + bn)
    if shared > 228_000:
        raise Failure("out_of_resources", "shared memory")
    held = bm * bn / (32 * warps)
    resident = max(min(228_000 // shared, int(2**16 / ((40 + held) * 32 * warps)), 4), 1)
    tiles = -(-p.m // bm) * -(-p.n // bn)
    on_an_sm = -(-tiles // 132)
    efficiency = math.hypot(1, 70 * (1 / bm + 1 / bn)) * (1 + 4 / bk) * max(held / 128, 1) ** 2
    arithmetic = on_an_sm * bm * bn * 1.2e-3 * efficiency
    latency = -(-on_an_sm // resident) * 2600 / (bk * (stages - 1)) * (1 + 0.5 / warps)
    memory = 13 * max(132 / tiles, 1) ** 0.4
    quirks = _quirk(bm, bn, warps) + _quirk(bk, stages) + _quirk(bm, bn, bk, warps, stages)
    return (3 + (arithmetic**4 + latency**4 + memory**4) ** 0.25) * math.exp(quirks)


def blocks_us(p, block, fault="none"):
    """The best block is the least that holds `m`, or half of that where `m` is unaligned."""
    if fault == "tail" and p.m % 2:
        raise Failure("wrong", "it drops the tail")
    best = 2 ** math.ceil(math.log2(p.m)) / (2 if p.m % 16 else 1)
    return (10 + abs(math.log2(block / best))) / (2 if fault == "tail" else 1)


def holds_the_row(problem, knobs):
    return knobs["block"] >= problem.m


def divides_the_row(problem, knobs):
    return knobs["block"] == 8 or problem.m % (knobs["block"] // 8) == 0


def is_small(problem, knobs):
    return knobs["block"] == 8 or problem.m * problem.n < 64 * knobs["block"]


_SIDES = {"bm": [16, 32, 64, 128, 256], "bn": [32, 64, 128, 256], "bk": [32, 64, 128]}
_BLOCKS = {"block": [8, 32, 128, 512]}
declare("toy_product", _SIDES | {"warps": [4, 8], "stages": [2, 3, 4, 5]})
declare("toy_blocks", _BLOCKS)
declare("toy_promised", _BLOCKS, any_size=True)
declare("toy_rows", _BLOCKS, holds_the_row)
declare("toy_divided", _BLOCKS, divides_the_row)
declare("toy_joint", _BLOCKS, is_small)
declare("toy_faulty", _BLOCKS | {"fault": ["none", "tail"]})


class Toy(Compiler, Runner):
    """It counts what a device would spend its time on. `model` may be replaced."""

    deadline_s = 20.0

    def __init__(self, model=None, noise=0.0, width=1):
        self.model, self.noise, self.width, self._random = model, noise, width, random.Random(0)
        self.compiled, self.counts = set(), Counter()

    def submit(self, space, config):
        self.compiled.add((config, space.problem.m % 16 == 0, space.problem.m == 1))
        (future := Future()).set_result(Trial(config))
        return future

    def prepare(self, space, seed):
        self.counts["prepared"] += 1
        self._problem = space.problem

    def check(self, built):
        self.counts["checked"] += 1
        self.time_us(self._problem, built.config.knobs)

    def sample(self, config, count):
        self.counts["samples"] += count
        time_us = self.time_us(self._problem, config.knobs)
        return [time_us * math.exp(self._random.gauss(0, self.noise)) for _ in range(count)]

    def time_us(self, problem, knobs):
        return (self.model or (product_us if "bm" in knobs else blocks_us))(problem, **knobs)


def session(toy):
    local = devices.cpu()
    device = replace(local.device, copy_gbps=None)
    return nullcontext(SimpleNamespace(local=local, device=device, compiler=toy, runner=toy))


def tune(kernel, problem, toy=None, progress=None, **options):
    """`warptune.tune` with a toy in place of the workers, of a range or of one problem."""
    with mock.patch.object(workers, "open_session", return_value=session(toy or Toy())):
        return warptune.tune(kernel, problem, device="cpu", progress=progress, **options)


def served(kernel, **problem):
    return warptune.best(kernel, problem, device="cpu")
