"""The sizes at which a range is measured. They are even on a log scale, and touch no device."""

import itertools
import math
import random
from collections.abc import Callable, Collection, Iterator, Sequence

from warptune.kernels.core.ranges import ALIGNMENT, Bounds, Sizes, gap

Kind = tuple[bool, ...]

# How many sizes of one kind there are for each doubling of a range, and at the most.
ANCHORS, ALIGNED_ANCHORS, SPREAD = (0.5, 8), (0.4, 5), (2.0, 32)
HELD_BACK = 12
# A range with no more sizes than this is measured at all of them.
FEW_SIZES = 24
# Where a kernel does not take a size, these multiples of it are tried in turn.
_ALIGNED_STEPS = (16, 32, 64, 128, 256, 512, 1024)
_UNALIGNED_STEPS = (1, 2, 4, 8)


def kind_of(sizes: Sizes) -> Kind:
    """Which of them are aligned."""
    return tuple(size % ALIGNMENT == 0 for size in sizes)


def neighbours(sizes: Sizes, others: Collection[Sizes], *, alike: bool = True) -> list[Sizes]:
    """The nearest below and above along each axis, of those that are aligned as it is, or else are not."""
    kind, found = kind_of(sizes), dict[tuple[int, bool], Sizes]()
    fitting = (other for other in others if (kind_of(other) == kind) == alike)
    for other in sorted(fitting, key=lambda other: gap(sizes, other)):
        for axis, (ours, theirs) in enumerate(zip(sizes, other, strict=True)):
            if ours != theirs:
                found.setdefault((axis, theirs > ours), other)
    return list(dict.fromkeys(found.values()))


class Grid:
    """Configs are searched for at the `anchors`, and the good ones are compared across the `spread`.

    No search sees the sizes that are `held_back`. A kernel that `takes` no size near a place leaves a hole.
    """

    def __init__(self, bounds: Bounds, takes: Callable[[Sizes], bool]) -> None:
        self.bounds, self._takes, axes = bounds, takes, len(bounds)
        self._doublings = sum(math.log2(high / low) for low, high in bounds) * axes
        self.held_back: list[Sizes] = []
        self.anchors = [
            self._even([(False,) * axes], self._count(*ANCHORS)),
            self._even([(True,) * axes], self._count(*ALIGNED_ANCHORS)),
        ]
        kinds = list(itertools.product((False, True), repeat=axes))
        spread = [*filter(takes, itertools.product(*bounds)), *itertools.chain(*self.anchors)]
        if math.prod(high - low + 1 for low, high in bounds) <= FEW_SIZES:
            spread += filter(takes, itertools.product(*(range(low, high + 1) for low, high in bounds)))
        elif axes == 1:
            spread += (sizes for kind in kinds for sizes in self._even([kind], self._count(*SPREAD)))
            powers = (1 << power for power in range(bounds[0][1].bit_length()))  # which callers favour
            spread += filter(takes, ((size,) for size in powers if size >= bounds[0][0]))
        else:
            spread += self._even(kinds, 3 * self._count(*SPREAD))
        self.spread = sorted(set(spread))
        self.held_back = sorted(set(self._drawn()))

    def coarse_first(self, measured: Collection[Sizes]) -> list[Sizes]:
        """The rest of the spread, each as far as can be from all before it."""
        gaps = {x: min((gap(x, y) for y in measured), default=1.0) for x in self.spread if x not in measured}
        order = []
        while gaps:
            order.append(last := max(gaps, key=gaps.__getitem__))
            gaps = {sizes: min(least, gap(sizes, last)) for sizes, least in gaps.items() if sizes != last}
        return order

    def between(self, first: Sizes, second: Sizes) -> list[Sizes]:
        """Those on either side of the roundest size between two. A kernel's time steps where it needs one
        more tile, which is just above a multiple of a power of two."""
        kind, edges = kind_of(first), list(map(_roundest, first, second))
        below = [x - (not aligned and x % ALIGNMENT == 0) for x, aligned in zip(edges, kind, strict=True)]
        above = [edge + (ALIGNMENT if aligned else 1) for edge, aligned in zip(edges, kind, strict=True)]
        found = []
        for side in (below, above):
            target = [a if a == b else size for a, b, size in zip(first, second, side, strict=True)]
            sizes = self._near(target, kind, odd=False)
            if sizes and gap(first, second) > max(gap(first, sizes), gap(sizes, second)):
                found.append(sizes)
        return found

    def beside(self, sizes: Sizes) -> Sizes | None:
        """The next of its kind along the first axis."""
        step = ALIGNMENT if kind_of(sizes)[0] else 2
        found = (self._near([sizes[0] + by, *sizes[1:]], kind_of(sizes)) for by in (-step, step))
        return next((other for other in found if other not in (None, sizes)), None)

    def _count(self, density: float, most: int) -> int:
        return min(max(math.ceil(density * self._doublings), 1), most)

    def _even(self, kinds: Sequence[Kind], count: int) -> list[Sizes]:
        """Up to the largest sizes. Beyond the first axis they follow a sequence of low discrepancy."""
        strides = [math.sqrt(prime) for prime in (2, 3, 5)][: len(self.bounds) - 1]
        found = []
        for number, kind in zip(range(count), itertools.cycle(kinds)):
            shares = [1 - number / count, *(1 - number * stride % 1 for stride in strides)]
            found.append(self._near(self._at(shares), kind))
        return sorted(set(filter(None, found)))

    def _drawn(self) -> Iterator[Sizes]:
        """The same for every tune of these bounds, so that one which resumes has not seen them either.

        Each has a part of the range, and comes from anywhere if the spread has all the sizes there.
        """
        draw = random.Random(repr(self.bounds))

        def attempt(share: float) -> Sizes | None:
            target = self._at([share, *(draw.random() for _ in self.bounds[1:])])
            kind = tuple(draw.random() < 1 / 3 for _ in self.bounds)
            tries = (
                self._near(target, x, odd=False) for x in (kind, (False,) * len(kind), (True,) * len(kind))
            )
            return next((sizes for sizes in tries if sizes and sizes not in self.spread), None)

        for number in range(HELD_BACK):
            shares = [(number + draw.random()) / HELD_BACK, draw.random(), draw.random(), draw.random()]
            yield from itertools.islice(filter(None, map(attempt, shares)), 1)

    def _at(self, shares: Sequence[float]) -> list[float]:
        return [low * (high / low) ** share for (low, high), share in zip(self.bounds, shares, strict=True)]

    def _near(self, target: Sequence[float], kind: Kind, *, odd: bool = True) -> Sizes | None:
        for level in range(len(_ALIGNED_STEPS)):
            sizes = tuple(
                _rounded(size, bounds, aligned, level, odd)
                for size, bounds, aligned in zip(target, self.bounds, kind, strict=True)
            )
            if all(sizes) and sizes not in self.held_back and self._takes(sizes):
                return sizes
        return None


def _roundest(one: int, other: int) -> int:
    """Of the sizes from the lesser to just under the greater, the one with the most factors of two."""
    low, last = min(one, other), max(one, other) - 1
    if low >= last:
        return low
    shift = (low ^ last).bit_length() - 1
    return last >> shift << shift


def _rounded(target: float, bounds: tuple[int, int], aligned: bool, level: int, odd: bool) -> int:
    """The nearest size of its kind, or 0 if there is none within a factor of two."""
    step = _ALIGNED_STEPS[level] if aligned else _UNALIGNED_STEPS[min(level, len(_UNALIGNED_STEPS) - 1)]
    low, high = max(bounds[0], target / 2), min(bounds[1], target * 2)
    sizes = (step * (round(target / step) + by) for by in range(-2, 3))
    fitting = [
        size
        for size in sizes
        if low <= size <= high and (size % ALIGNMENT == 0) == aligned and not (odd and step == 1 > size % 2)
    ]
    return min(fitting, key=lambda size: abs(size - target), default=0)
