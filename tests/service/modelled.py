"""A kernel whose times follow a formula, and stores of its trials, for tests of the model."""

import math
import random
from dataclasses import dataclass, replace

import torch

import warptune
from tests.service.seeding import result, set_winners
from warptune.kernels.core import registry
from warptune.service.descriptions import describe
from warptune.tuner.backends import devices
from warptune.tuner.records import Launch

BLOCKS = (16, 32, 64, 128, 256, 512, 1024)
ran = []


@dataclass(frozen=True)
class Rows:
    m: int
    n: int
    dtype: str = "float32"


def doubled(problem, x, out, *, block, unroll):
    """With an `unroll` of 3 it is wrong on 3 rows."""
    ran.append((block, unroll))
    torch.mul(x, 2 + (unroll == problem.m == 3), out=out)


def block_is_used(problem, knobs):
    return knobs["block"] <= max(4 * problem.n, 16)


KERNEL = warptune.register(
    warptune.Kernel(
        name="modelled",
        problem=Rows,
        describe=lambda x: Rows(*x.shape),
        inputs=lambda p, device: (torch.rand(p.m, p.n, device=device) + 1,),
        output=lambda p, device: torch.zeros(p.m, p.n, device=device),
        reference=lambda p, x: 2 * x.double(),
        bytes=lambda p: 8 * p.m * p.n,
    ),
    warptune.Variant(
        name="rows",
        launch=doubled,
        knobs={"block": BLOCKS, "unroll": (1, 2, 3)},
        constraints=[block_is_used],
        backend="cpu",
    ),
)


def time_us(problem, config):
    """The best block follows the row's length alone, so a winner that is near in rows may be far off."""
    return 10 * (1 + 0.2 * abs(math.log2(4 * config["block"] / problem["n"]))) * (1.3 - config["unroll"] / 10)


def configs(problem):
    every = [{"block": block, "unroll": unroll} for block in BLOCKS for unroll in (1, 2, 3)]
    return [config for config in every if block_is_used(Rows(**problem), config)]


def loss(problem, config, times=time_us):
    return times(problem, config) / min(times(problem, other) for other in configs(problem)) - 1


def problems(count, seed):
    chance, dtypes = random.Random(seed), ("float32", "float16", "float64")
    return [
        {
            "m": int(2 ** chance.uniform(1, 20)),
            "n": int(2 ** chance.uniform(6, 12)),
            "dtype": chance.choice(dtypes),
        }
        for _ in range(count)
    ]


def trials(problem, times=time_us, device=None):
    """The winner first."""
    local, found = devices.cpu(), []
    fingerprint = local.fingerprint(registry.variants(KERNEL)["rows"].source)
    fingerprint = replace(fingerprint, device=(device or local.device).id)
    for config in configs(problem):
        grid, time = (problem["m"], -(-problem["n"] // config["block"])), times(problem, config)
        trial = result(problem, config, kernel="modelled", variant="rows", time_us=time, samples_us=(time,))
        launch = Launch("doubled", grid, 128, 0, 32, 0, 16, 1.0, "warps")
        found.append(replace(trial, fingerprint=fingerprint, launches=(launch,)))
    best, *others = sorted(found, key=lambda trial: trial.time_us)
    return [replace(best, winner="overall"), *others]


def fill(store, tuned, times=time_us, device=None):
    local = devices.cpu()
    store.save_kernel(describe(KERNEL))
    store.save_device(device or local.device, local.driver, local.compiler)
    found = [trial for problem in tuned for trial in trials(problem, times, device)]
    store.add(*found)
    set_winners(store, [trial for trial in found if trial.winner])
