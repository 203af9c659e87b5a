"""The sizes at which a range is measured. They are even on a log scale, and touch no device."""

import itertools
import math
import random
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence

from warptune.kernels.core.ranges import ALIGNMENT, Bounds, Divisors, Sizes, gap, plain_divisors

# For each axis, the greatest of its divisors that divides the size, or else 1.
Kind = tuple[int, ...]

# How many sizes of one kind there are for each doubling of a range, and at the most.
ANCHORS, ALIGNED_ANCHORS, SPREAD = (0.5, 8), (0.4, 5), (2.0, 32)
HELD_BACK = 12
# A range with no more sizes than this is measured at all of them.
FEW_SIZES = 24
# Where a kernel does not take a size, multiples of twice as much are tried, so many times over.
_LEVELS = 7


def aligned(sizes: Sizes) -> tuple[bool, ...]:
    """What Triton compiles other code for."""
    return tuple(size % ALIGNMENT == 0 for size in sizes)


def neighbours(sizes: Sizes, others: Collection[Sizes], *, alike: bool = True) -> list[Sizes]:
    """The nearest below and above along each axis, of those that are aligned as it is, or else are not."""
    return _around(sizes, (other for other in others if (aligned(other) == aligned(sizes)) == alike))


class Grid:
    """Configs are searched for at the `anchors`, and the good ones are compared across the `spread`.

    No search sees the sizes that are `held_back`. A kernel that `takes` no size near a place leaves a hole.
    """

    def __init__(self, bounds: Bounds, takes: Callable[[Sizes], bool], divisors: Divisors) -> None:
        self.bounds, self.divisors, self._takes, axes = bounds, divisors, takes, len(bounds)
        self._doublings = sum(math.log2(high / low) for low, high in bounds) * axes
        self.held_back: list[Sizes] = []
        self.anchors = [
            self._even([(1,) * axes], self._count(*ANCHORS)),
            sorted(set(filter(None, map(self._most_aligned, self._targets(self._count(*ALIGNED_ANCHORS)))))),
        ]
        kinds = list(itertools.product((1, ALIGNMENT), repeat=axes))
        finer = [kind for kind in itertools.product(*((1, *own) for own in divisors)) if kind not in kinds]
        random.Random(0).shuffle(finer)  # of several axes there may be more than can be measured
        spread = [*filter(takes, itertools.product(*bounds)), *itertools.chain(*self.anchors)]
        if math.prod(high - low + 1 for low, high in bounds) <= FEW_SIZES:
            spread += filter(takes, itertools.product(*(range(low, high + 1) for low, high in bounds)))
        elif axes == 1:
            spread += (sizes for kind in kinds + finer for sizes in self._even([kind], self._count(*SPREAD)))
            powers = (1 << power for power in range(bounds[0][1].bit_length()))  # which callers favour
            spread += filter(takes, ((size,) for size in powers if size >= bounds[0][0]))
        else:
            spread += self._even(kinds, 3 * self._count(*SPREAD))
            spread += self._even(finer, 2 * self._count(*SPREAD))
        self.spread = sorted(set(spread))
        self.held_back = sorted(set(self._drawn()))

    def gap(self, first: Sizes, second: Sizes) -> float:
        return gap(first, second, self.divisors)

    def kind_of(self, sizes: Sizes) -> Kind:
        return tuple(map(_divisor_of, sizes, self.divisors))

    def neighbours(self, sizes: Sizes, others: Collection[Sizes]) -> list[Sizes]:
        """The nearest below and above along each axis, of its own kind."""
        kind = self.kind_of(sizes)
        return _around(sizes, (other for other in others if self.kind_of(other) == kind))

    def guides(self, sizes: Sizes, others: Collection[Sizes]) -> list[Sizes]:
        """Those whose fast configs are worth trying at a size: the nearest that are aligned as it is. The
        nearest of the rest join them if there are none, or if it shares configs with both."""
        near = neighbours(sizes, others)
        is_between = any(1 < divisor < ALIGNMENT for divisor in self.kind_of(sizes))
        return [*near, *neighbours(sizes, others, alike=False)] if is_between or not near else near

    def coarse_first(self, measured: Collection[Sizes]) -> list[Sizes]:
        """The rest of the spread, each as far as can be from all before it."""
        left = (sizes for sizes in self.spread if sizes not in measured)
        gaps = {x: min((self.gap(x, y) for y in measured), default=1.0) for x in left}
        order = []
        while gaps:
            order.append(last := max(gaps, key=gaps.__getitem__))
            gaps = {x: min(least, self.gap(x, last)) for x, least in gaps.items() if x != last}
        return order

    def between(self, first: Sizes, second: Sizes) -> list[Sizes]:
        """Those on either side of the roundest size between two. A kernel's time steps where it needs one
        more tile, which is just above a multiple of a power of two."""
        kind, edges = self.kind_of(first), tuple(map(_roundest, first, second))
        steps = list(zip(edges, kind, self.kind_of(edges), strict=True))
        below = [edge - step * (step != own) for edge, step, own in steps]
        above = [edge + step for edge, step, _ in steps]
        found = []
        for side in (below, above):
            target = [a if a == b else size for a, b, size in zip(first, second, side, strict=True)]
            sizes = self._near(target, kind, odd=False)
            if sizes and self.gap(first, second) > max(self.gap(first, sizes), self.gap(sizes, second)):
                found.append(sizes)
        return found

    def beside(self, sizes: Sizes) -> Sizes | None:
        """The next of its kind along the first axis."""
        kind = self.kind_of(sizes)
        step = kind[0] if kind[0] == self.divisors[0][-1] else 2 * kind[0]
        found = (self._near([sizes[0] + by, *sizes[1:]], kind) for by in (-step, step))
        return next((other for other in found if other not in (None, sizes)), None)

    def _count(self, density: float, most: int) -> int:
        return min(max(math.ceil(density * self._doublings), 1), most)

    def _targets(self, count: int) -> Iterator[list[float]]:
        """Up to the largest sizes. Beyond the first axis they follow a sequence of low discrepancy."""
        strides = [math.sqrt(prime) for prime in (2, 3, 5)][: len(self.bounds) - 1]
        for number in range(count):
            yield self._at([1 - number / count, *(1 - number * stride % 1 for stride in strides)])

    def _even(self, kinds: Sequence[Kind], count: int) -> list[Sizes]:
        """The kinds take turns."""
        return sorted(set(filter(None, map(self._near, self._targets(count), itertools.cycle(kinds)))))

    def _most_aligned(self, target: Sequence[float]) -> Sizes | None:
        """The more divisors a size has, the more configs are legal at it."""
        kinds = itertools.product(*([x for x in reversed(own) if x >= ALIGNMENT] for own in self.divisors))
        return next(filter(None, (self._near(target, kind) for kind in kinds)), None)

    def _drawn(self) -> Iterator[Sizes]:
        """The same for every tune of these bounds, so that one which resumes has not seen them either.

        Each has a part of the range, and comes from anywhere if the spread has all the sizes there.
        """
        draw = random.Random(repr(self.bounds))

        def drawn_kind(divisors: Sequence[int]) -> int:
            """Sizes with no divisor come twice as often as those of each other kind."""
            return (*divisors, 1, 1)[int(draw.random() * (len(divisors) + 2))]

        def attempt(share: float) -> Sizes | None:
            target = self._at([share, *(draw.random() for _ in self.bounds[1:])])
            kind = tuple(map(drawn_kind, self.divisors))
            tries = (
                self._near(target, x, odd=False) for x in (kind, *[(x,) * len(kind) for x in (1, ALIGNMENT)])
            )
            return next((sizes for sizes in tries if sizes and sizes not in self.spread), None)

        for number in range(HELD_BACK):
            shares = [(number + draw.random()) / HELD_BACK, draw.random(), draw.random(), draw.random()]
            yield from itertools.islice(filter(None, map(attempt, shares)), 1)

    def _at(self, shares: Sequence[float]) -> list[float]:
        return [low * (high / low) ** share for (low, high), share in zip(self.bounds, shares, strict=True)]

    def _near(self, target: Sequence[float], kind: Kind, *, odd: bool = True) -> Sizes | None:
        for level in range(_LEVELS):
            axes = zip(target, self.bounds, self.divisors, kind, strict=True)
            sizes = tuple(_rounded(*axis, level, odd) for axis in axes)
            if all(sizes) and sizes not in self.held_back and self._takes(sizes):
                return sizes
        return None


def _around(sizes: Sizes, others: Iterable[Sizes]) -> list[Sizes]:
    divisors, found = plain_divisors(len(sizes)), dict[tuple[int, bool], Sizes]()
    for other in sorted(others, key=lambda other: gap(sizes, other, divisors)):
        for axis, (ours, theirs) in enumerate(zip(sizes, other, strict=True)):
            if ours != theirs:
                found.setdefault((axis, theirs > ours), other)
    return list(dict.fromkeys(found.values()))


def _divisor_of(size: int, divisors: Sequence[int]) -> int:
    return max((divisor for divisor in divisors if size % divisor == 0), default=1)


def _roundest(one: int, other: int) -> int:
    """Of the sizes from the lesser to just under the greater, the one with the most factors of two."""
    low, last = min(one, other), max(one, other) - 1
    if low >= last:
        return low
    shift = (low ^ last).bit_length() - 1
    return last >> shift << shift


def _rounded(
    target: float, bounds: tuple[int, int], divisors: Sequence[int], kind: int, level: int, odd: bool
) -> int:
    """The nearest size of its kind, or 0 if there is none within a factor of two."""
    step = min([kind << level, *(divisor // 2 for divisor in divisors if divisor > kind)])
    low, high = max(bounds[0], target / 2), min(bounds[1], target * 2)
    sizes = (step * (round(target / step) + by) for by in range(-2, 3))
    fitting = [
        size
        for size in sizes
        if low <= size <= high and _divisor_of(size, divisors) == kind and not (odd and step == 1 > size % 2)
    ]
    return min(fitting, key=lambda size: abs(size - target), default=0)
