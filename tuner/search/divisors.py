"""Finds the powers of two that a kernel's constraints ask a size to be a multiple of, as in `n % 4 == 0`.

A winner at a size that lacks one never met the configs that need it, so a range keeps such sizes apart.
"""

import functools
import math
from collections.abc import Callable
from contextlib import suppress
from itertools import chain, product
from random import Random

from warptune.kernels.core.declarations import Variant
from warptune.kernels.core.errors import InputError
from warptune.kernels.core.ranges import ALIGNMENT, DIVISORS, Bounds, Divisors, Sizes
from warptune.kernels.core.space import Config, Space

# Of each variant.
MOST_CONFIGS = 400


def divisors_of(bounds: Bounds, space: Callable[[Sizes], Space]) -> Divisors:
    """`space` raises for sizes that the kernel does not take."""
    # The other axes are as round as they can be, where most configs are legal.
    base = [next(high // x * x for x in (*DIVISORS[::-1], 1) if high // x * x >= low) for low, high in bounds]

    def matters(axis: int, divisor: int) -> bool:
        """Whether a config is legal at one of its odd multiples, and at neither size halfway to the next."""
        low, high = bounds[axis]
        for around in (high - 2 * divisor, math.isqrt(low * high)):
            size = (around // divisor | 1) * divisor
            sizes = (size - divisor // 2, size, size + divisor // 2)
            with suppress(InputError):
                if low <= sizes[0] and sizes[-1] <= high:
                    below, own, above = (space((*base[:axis], x, *base[axis + 1 :])) for x in sizes)
                    configs = filter(own.allows, chain(*map(_some_configs, own.variants.values())))
                    if any(not (below.allows(config) or above.allows(config)) for config in configs):
                        return True
        return False

    return tuple(
        tuple(x for x in DIVISORS if x == ALIGNMENT or matters(axis, x)) for axis in range(len(bounds))
    )


@functools.lru_cache(maxsize=32)
def _some_configs(variant: Variant) -> list[Config]:
    points = list(product(*variant.knobs.values()))
    drawn = Random(0).sample(points, min(len(points), MOST_CONFIGS))
    return [Config.of(variant.name, dict(zip(variant.knobs, point, strict=True))) for point in drawn]
