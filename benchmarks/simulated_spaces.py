"""Search spaces from a toy model of a GPU. The sampler's constants are chosen on these alone.

No time here is a device's. Each seed gives another machine and kernel, with the features that make
real spaces hard: occupancy steps, spills, partial waves, failures and unexplained interactions.
"""

import functools
import itertools
import math
import random
from collections.abc import Callable, Iterator

from warptune.kernels.core.space import Config
from warptune.tuner.records import Trial

Model = Callable[..., float | None]


def powers(low: int, high: int) -> list[int]:
    return [2**n for n in range(low.bit_length() - 1, high.bit_length())]


class Machine:
    def __init__(self, seed: int) -> None:
        self.random = random.Random(seed)
        self.processors = self.random.choice([48, 82, 108, 132])
        self.shared_bytes = self.random.choice([64, 100, 164, 228]) * 1024
        self.warps_to_hide_latency = self.random.uniform(8, 40)
        self.spill_cost = self.random.uniform(1, 6)

    def slowdown(
        self, blocks: float, threads: int, registers: float, shared: int, ilp: float
    ) -> float | None:
        warps, held = math.ceil(threads / 32), min(registers, 255, 2**16 // threads)
        resident = min(
            32, 64 // warps, int(2**16 // (held * warps * 32)), self.shared_bytes // (shared + 1024)
        )
        if resident == 0:
            return None
        waves = blocks / (resident * self.processors)
        latency = (1 + (self.warps_to_hide_latency / (resident * warps * ilp)) ** 2) ** 0.5
        spills = 1 + self.spill_cost * (registers / held - 1)
        return latency * spills * (math.ceil(waves) / waves) ** 0.7 * warps * 32 / threads

    def measure(self, variant: str, model: Model, quirk: float, **knobs: list[int]) -> Iterator[Trial]:
        """A model gives None for a failure and 0 for an illegal config. Knobs also interact at random."""
        groups = [self.random.sample(list(knobs), size) for size in (1, 1, 2, 2, 2, 3, 3)]
        effect = functools.cache(lambda *_: self.random.gauss(0, quirk))
        for values in itertools.product(*knobs.values()):
            point = dict(zip(knobs, values, strict=True))
            if (time := model(**point)) is None:
                yield Trial(Config.of(variant, point), "out_of_resources")
            elif time:
                quirks = sum(effect(n, *map(point.get, group)) for n, group in enumerate(groups))
                time *= math.exp(quirks + self.random.gauss(0, quirk / 2))
                yield Trial(Config.of(variant, point), samples_us=(100 * time,))


def matmul(seed: int) -> list[Trial]:
    gpu = Machine(seed)
    size, balance = gpu.random.choice([1024, 2048, 4096]), gpu.random.uniform(30, 120)

    def model(m: int, n: int, k: int, warps: int, stages: int) -> float | None:
        slow = gpu.slowdown(
            size**2 / (m * n),
            32 * warps,
            40 + m * n / (32 * warps),
            2 * stages * k * (m + n),
            stages * k / 32,
        )
        return slow and slow * math.hypot(1, balance * (1 / m + 1 / n), 256 * warps / (m * n)) * (1 + 4 / k)

    sides = powers(32, 256)
    knobs = {"m": sides, "n": sides, "k": [32, 64, 128], "warps": [2, 4, 8], "stages": [2, 3, 4, 5]}
    return list(gpu.measure("matmul", model, 0.015, **knobs))


def streaming(seed: int) -> list[Trial]:
    gpu, trials = Machine(seed), []
    for variant in ("one_pass", "two_pass", "chained"):
        base, overhead = gpu.random.uniform(1, 1.3), 2 ** gpu.random.uniform(5, 10)

        def model(
            tile: int, warps: int, stages: int, waves: int = 64, costs=(base, overhead)
        ) -> float | None:
            held = tile / (32 * warps)
            if not 2 <= held <= 128:
                return 0
            blocks = waves * gpu.processors
            slow = gpu.slowdown(blocks, 32 * warps, 24 + 2 * held, 4 * tile * (stages - 1), held * stages / 8)
            return slow and slow * costs[0] * (1 + costs[1] / tile + warps / 200)

        knobs = {"tile": powers(256, 16384), "warps": powers(1, 16), "stages": [1, 3]}
        trials += gpu.measure(variant, model, 0.008, **knobs, **{"waves": powers(1, 16)} if trials else {})
    return trials


def stencil(seed: int) -> list[Trial]:
    gpu = Machine(seed)
    radius, uncached, ragged = (
        gpu.random.randint(1, 6),
        gpu.random.uniform(0, 0.8),
        gpu.random.uniform(0, 0.4),
    )

    def model(x: int, y: int, z: int, unroll: int, vector: int, staged: int, layout: int) -> float | None:
        if not 32 <= x * y <= 1024 or unroll > z:
            return 0
        halo = (x * vector + 2 * radius) * (y + 2 * radius)
        registers = 20 + vector * (2 * radius + 3 * unroll) * (2 - staged)
        slow = gpu.slowdown(
            2**26 / (x * y * z * vector), x * y, registers, 8 * halo * staged, vector * unroll**0.5
        )
        traffic = (halo / (x * vector * y)) ** 0.6 * (1 + radius / z) * (1 + uncached * (1 - staged))
        return slow and slow * traffic * (1 + ragged * (x % 32 > 0) + 0.1 * (x & (x - 1) > 0))

    knobs = {"x": list(range(8, 129, 8)), "y": powers(1, 32), "z": powers(4, 64), "unroll": [1, 2, 3, 4]}
    return list(gpu.measure("stencil", model, 0.04, **knobs, vector=[1, 2, 4], staged=[0, 1], layout=[0, 1]))


def rugged(seed: int) -> list[Trial]:
    """Mostly interactions, between knobs whose numbers are only labels."""
    gpu = Machine(seed)

    def model(threads: int, work: int, **_: int) -> float | None:
        slow = gpu.slowdown(2**23 / (threads * work), threads, 24 + 6 * work, 0, work**0.5)
        return slow and slow * (1 + 1 / work)

    labels = {name: list(range(gpu.random.randint(2, 4))) for name in "abcd"}
    knobs = {"threads": list(range(64, 1025, 64)), "work": [1, 2, 3, 4, 6, 8, 12, 16], **labels}
    return list(gpu.measure("rugged", model, 0.08, **knobs))


# Each family with its budget of trials.
FAMILIES = {matmul: 30, streaming: 30, stencil: 100, rugged: 100}
