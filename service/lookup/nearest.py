"""Finds the points nearest to an origin, in order, and looks at few of the others."""

import math
from collections.abc import Iterable, Iterator, Sequence
from heapq import heapify, heappop, heappush
from itertools import count
from operator import itemgetter
from typing import Any

# Its coordinates, and a number that tells it from the others.
Point = tuple[Sequence[float], int]

_LEAF = 6
# Scores tie if they round to the same multiple of one over this.
_RESOLUTION = 1e8
# A bound is lowered by this much, so that no rounding puts it above a score.
_SLACK = 1e-9


class Tree:
    """A k-d tree. A part is split when a search first enters it, so a new tree costs little."""

    __slots__ = ("halves", "points")

    def __init__(self, points: list[Point]) -> None:
        self.points = points
        self.halves: tuple[int, float, Tree, Tree] | None = None

    def split(self) -> tuple[int, float, "Tree", "Tree"]:
        """The widest axis, its median, and the parts below and above that."""
        spans = [max(values) - min(values) for values in zip(*map(itemgetter(0), self.points), strict=True)]
        axis, half = spans.index(max(spans)), len(self.points) // 2
        points = sorted(self.points, key=lambda point: point[0][axis])
        self.halves = axis, points[half][0][axis], Tree(points[:half]), Tree(points[half:])
        return self.halves


def nearest_first(
    origin: Sequence[float], trees: Iterable[tuple[float, Tree]], scored: dict[int, float]
) -> Iterator[list[int]]:
    """The numbers of points that tie, lowest score first, leaving out those whose score is infinite.

    A point scores its tree's handicap plus its distance, unless it is among those already `scored`.
    """
    # Points, as a score and a number; and parts of trees, as a bound, a negative number, the handicap, the
    # part and its corner that is nearest to the origin.
    parts = count(-1, -1)
    heap: list[tuple[Any, ...]] = [(score, number) for number, score in scored.items()]
    heap += [(handicap - _SLACK, next(parts), handicap, tree, origin) for handicap, tree in trees]
    heapify(heap)
    ties: list[int] = []
    level = 0
    while heap and (score := heap[0][0]) < math.inf:
        if ties and round(score * _RESOLUTION) > level:
            yield sorted(ties)
            ties = []
        if (item := heappop(heap))[1] >= 0:
            level = round(score * _RESOLUTION)
            ties.append(item[1])
            continue
        _, _, handicap, tree, corner = item
        while len(tree.points) > _LEAF and origin:
            axis, median, tree, further = tree.halves or tree.split()
            if origin[axis] > median:
                tree, further = further, tree
            beyond = [*corner]
            beyond[axis] = median
            heappush(
                heap, (handicap + math.dist(origin, beyond) - _SLACK, next(parts), handicap, further, beyond)
            )
        for point, number in tree.points:
            if number not in scored:
                heappush(heap, (handicap + math.dist(origin, point), number))
    if ties:
        yield sorted(ties)
