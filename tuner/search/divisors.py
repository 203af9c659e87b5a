"""Finds the powers of two that a kernel's constraints ask a size to be a multiple of, as in `n % 4 == 0`.

A winner at a size that lacks one never met the configs that need it, so a range keeps such sizes apart.
"""

import functools
import math
from bisect import bisect_left
from collections.abc import Callable
from contextlib import suppress
from itertools import chain, product
from random import Random

from warptune.kernels.core.declarations import Variant
from warptune.kernels.core.errors import InputError
from warptune.kernels.core.integers import cdiv
from warptune.kernels.core.ranges import ALIGNMENT, DIVISORS, Bounds, Divisors, Sizes
from warptune.kernels.core.space import Config, Space

# Of each variant.
MOST_CONFIGS = 400


def divisors_of(bounds: Bounds, space: Callable[[Sizes], Space]) -> Divisors:
    """`space` raises for sizes that the kernel does not take."""
    # The other axes are as round as they can be, where most configs are legal.
    base = [next(high // x * x for x in (*DIVISORS[::-1], 1) if high // x * x >= low) for low, high in bounds]

    def along(axis: int, size: int) -> Space | None:
        with suppress(InputError):
            return space((*base[:axis], size, *base[axis + 1 :]))
        return None

    def is_special(axis: int, size: int, divisor: int) -> bool:
        """Whether a config is legal at an odd multiple, but neither halfway to the next nor just below."""
        halfway = [along(axis, size + by) for by in (-divisor // 2, divisor // 2)]
        if not ((own := along(axis, size)) and all(halfway)):
            return False
        beside = next(filter(None, (along(axis, size - step) for step in (1, *DIVISORS))))
        configs = filter(own.allows, chain(*map(_some_configs, own.variants.values())))
        return any(not any(x and x.allows(config) for x in (*halfway, beside)) for config in configs)

    def matters(axis: int, divisor: int) -> bool:
        low, high = bounds[axis]
        sizes = range((cdiv(low, divisor) | 1) * divisor, high + 1, 2 * divisor)
        middle = min(bisect_left(sizes, math.isqrt(low * high)), len(sizes) - 1)
        return any(is_special(axis, size, divisor) for size in {*sizes[-1:], *sizes[middle:][:1]})

    return tuple(
        tuple(x for x in DIVISORS if x == ALIGNMENT or matters(axis, x)) for axis in range(len(bounds))
    )


@functools.lru_cache(maxsize=32)
def _some_configs(variant: Variant) -> list[Config]:
    points = list(product(*variant.knobs.values()))
    drawn = Random(0).sample(points, min(len(points), MOST_CONFIGS))
    return [Config.of(variant.name, dict(zip(variant.knobs, point, strict=True))) for point in drawn]
