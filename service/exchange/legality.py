"""The sizes at which a config meets its constraints, as numbers that an exported look-up can hold."""

import functools
import itertools
import math
import random
from collections.abc import Callable, Iterator, Sequence

from warptune.kernels.core.ranges import Bounds, Sizes

# The least, the greatest, and the step between them.
Run = tuple[int, int, int]
# None where the kernel takes no such problem.
Allows = Callable[[Sizes], bool | None]

# Up to this many sizes, each is asked about. Beyond it a sample is, and each change in that is bisected.
ALL_UP_TO = 2**14
PROBES = 400
MAX_RUNS = 256


def runs_of(allows: Allows, bounds: Bounds, won: Sequence[Sizes]) -> list[list[Run]] | None:
    """For each axis, the sizes that are legal while the others are those of the first problem that it `won`.

    None where that would admit a problem which is not legal, as when a constraint joins two axes.
    """

    def along(axis: int, size: int) -> bool:
        return bool(allows((*won[0][:axis], size, *won[0][axis + 1 :])))

    runs = [
        _runs(functools.partial(along, axis), low, high, [sizes[axis] for sizes in won])
        for axis, (low, high) in enumerate(bounds)
    ]
    if any(len(own) > MAX_RUNS for own in runs):
        return None
    return None if any(allows(sizes) is False for sizes in _admitted(runs, won)) else runs


def _runs(allows: Callable[[int], bool], low: int, high: int, won: list[int]) -> list[Run]:
    probes = range(low, high + 1) if high - low < ALL_UP_TO else _sample(low, high, won)
    legal = list(filter(allows, probes))
    step = math.gcd(*legal) if len(legal) > 1 else 1
    multiples = {-(-low // step), high // step, *(size // step for size in probes if size % step == 0)}
    marks, runs = [(at, allows(at * step)) for at in sorted(multiples)], list[Run]()

    def edge(inside: int, outside: int) -> int:
        while abs(inside - outside) > 1:
            middle = (inside + outside) // 2
            inside, outside = (middle, outside) if allows(middle * step) else (inside, middle)
        return inside * step

    for is_legal, group in itertools.groupby(enumerate(marks), key=lambda item: item[1][1]):
        if is_legal:
            numbers = [number for number, _ in group]
            before, after = max(numbers[0] - 1, 0), min(numbers[-1] + 1, len(marks) - 1)
            first, last = marks[numbers[0]][0], marks[numbers[-1]][0]
            runs.append((edge(first, marks[before][0]), edge(last, marks[after][0]), step))
    return runs


def _sample(low: int, high: int, won: list[int]) -> list[int]:
    marks = [*won, low, high, *(times << power for power in range(high.bit_length()) for times in (2, 3))]
    return sorted({size + by for size in marks for by in (-1, 0, 1) if low <= size + by <= high})


def _admitted(runs: list[list[Run]], won: Sequence[Sizes]) -> Iterator[Sizes]:
    """All that the runs admit or, of many, a sample: half of it near what was won, and half anywhere."""
    axes = [[range(low, high + 1, step) for low, high, step in own] for own in runs]
    if math.prod(sum(map(len, own)) for own in axes) <= ALL_UP_TO:
        yield from itertools.product(*(itertools.chain(*own) for own in axes))
        return
    draw = random.Random(0)

    def near(target: float, own: list[range]) -> int:
        found = (run[min(max(round((target - run.start) / run.step), 0), len(run) - 1)] for run in own)
        return min(found, key=lambda size: abs(size - target))

    for number in range(PROBES):
        around = [size * 2 ** draw.uniform(-4, 4) for size in draw.choice(won)]
        anywhere = [own[0][0] * (own[-1][-1] / own[0][0]) ** draw.random() for own in axes]
        yield tuple(map(near, around if number % 2 else anywhere, axes))
