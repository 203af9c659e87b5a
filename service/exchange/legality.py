"""The sizes at which a config meets its constraints, as numbers that an exported look-up can hold."""

import functools
import itertools
import math
import random
from bisect import bisect_left
from collections.abc import Callable, Collection, Iterator, Sequence

import numpy as np

from warptune.kernels.core.ranges import Bounds, Sizes

# The least, the greatest, and the step between them.
Run = tuple[int, int, int]
# None where the kernel takes no such problem.
Allows = Callable[[Sizes], bool | None]

# Up to this many sizes, each is asked about. Beyond it a sample is, and each change in that is bisected.
ALL_UP_TO = 2**14
PROBES = 400
MAX_RUNS = 256


def runs_of(
    allows: Allows, bounds: Bounds, won: Sequence[Sizes], tuned: Sequence[Bounds] = ()
) -> list[list[Run]] | None:
    """For each axis, the sizes that are legal while the others are those of the first problem that it `won`.

    None where that would admit a problem which is not legal, as when a constraint joins two axes.
    The first sizes of each range that is `tuned` are all asked about, however wide the bounds are.
    """

    def along(axis: int, size: int) -> bool:
        return bool(allows((*won[0][:axis], size, *won[0][axis + 1 :])))

    runs = []
    for axis, (low, high) in enumerate(bounds):
        spans = [(low, high)] if high - low < ALL_UP_TO else [ends[axis] for ends in tuned]
        stretches = [range(first, last + 1)[:ALL_UP_TO] for first, last in spans]
        probes = {*_sample(low, high, [sizes[axis] for sizes in won]), *itertools.chain(*stretches)}
        is_legal = functools.cache(functools.partial(along, axis))
        legal = sorted(filter(is_legal, probes))
        step = math.gcd(*(size - legal[0] for size in legal)) or 1
        step = _period([*map(is_legal, max(stretches, key=len, default=()))]) if step == 1 else step
        firsts = sorted({low + (size - low) % step for size in legal})
        runs.append([run for x in firsts for run in _runs(is_legal, range(x, high + 1, step), probes)])
        if len(runs[-1]) > MAX_RUNS:
            return None
    admitted = (sizes for part in {tuple(bounds), *tuned} for sizes in _admitted(_within(runs, part), won))
    return None if any(allows(sizes) is False for sizes in admitted) else runs


def _period(legal: Sequence[bool]) -> int:
    """The step that describes a stretch of sizes in the fewest runs."""
    marks = np.array(legal, dtype=bool)
    return min(range(1, MAX_RUNS + 1), key=lambda step: marks.sum() - (marks[step:] & marks[:-step]).sum())


def _runs(allows: Callable[[int], bool], sizes: range, probes: Collection[int]) -> Iterator[Run]:
    """Of the `sizes`, from those next to the probes."""
    places = {0, len(sizes) - 1, *(max(size - sizes.start, 0) // sizes.step for size in probes)}
    marks = [(at, allows(sizes[at])) for at in sorted(places)]

    def edge(inside: int, outside: int) -> int:
        while abs(inside - outside) > 1:
            middle = (inside + outside) // 2
            inside, outside = (middle, outside) if allows(sizes[middle]) else (inside, middle)
        return sizes[inside]

    for is_legal, group in itertools.groupby(enumerate(marks), key=lambda item: item[1][1]):
        if is_legal:
            numbers = [number for number, _ in group]
            before, after = max(numbers[0] - 1, 0), min(numbers[-1] + 1, len(marks) - 1)
            first, last = marks[numbers[0]][0], marks[numbers[-1]][0]
            yield edge(first, marks[before][0]), edge(last, marks[after][0]), sizes.step


def _within(runs: list[list[Run]], bounds: Bounds) -> list[list[range]]:
    def part(run: Run, low: int, high: int) -> range:
        sizes = range(run[0], min(run[1], high) + 1, run[2])
        return sizes[bisect_left(sizes, low) :]

    return [[x for run in own if (x := part(run, *ends))] for own, ends in zip(runs, bounds, strict=True)]


def _sample(low: int, high: int, won: list[int]) -> list[int]:
    marks = [*won, low, high, *(times << power for power in range(high.bit_length()) for times in (2, 3))]
    return sorted({size + by for size in marks for by in (-1, 0, 1) if low <= size + by <= high})


def _admitted(axes: list[list[range]], won: Sequence[Sizes]) -> Iterator[Sizes]:
    """All that the runs admit or, of many, a sample: half of it near what was won, and half anywhere."""
    if math.prod(sum(map(len, own)) for own in axes) <= ALL_UP_TO:
        yield from itertools.product(*(itertools.chain(*own) for own in axes))
        return
    draw, ends = random.Random(0), [(min(x[0] for x in own), max(x[-1] for x in own)) for own in axes]

    def near(target: float, own: list[range]) -> int:
        found = (run[min(max(round((target - run.start) / run.step), 0), len(run) - 1)] for run in own)
        return min(found, key=lambda size: abs(size - target))

    for number in range(PROBES):
        around = [size * 2 ** draw.uniform(-4, 4) for size in draw.choice(won)]
        anywhere = [low * (high / low) ** draw.random() for low, high in ends]
        yield tuple(map(near, around if number % 2 else anywhere, axes))
