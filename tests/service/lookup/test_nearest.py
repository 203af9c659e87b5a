"""The k-d tree gives the order that scoring every point would."""

import math
import random

import pytest

from warptune.service.lookup.nearest import Tree, nearest_first


@pytest.mark.parametrize("axes", [0, 1, 2, 5])
def test_points_come_as_a_plain_sort_has_them_with_their_ties(axes):
    chance, handicaps = random.Random(axes), (0, 0.5, 2, 2e5)
    points = [([chance.randrange(12) for _ in range(axes)], number) for number in range(400)]
    trees = [(handicap, Tree(points[at::4])) for at, handicap in enumerate(handicaps)]
    scored = {7: -1, 8: math.inf, 9: 2}
    for _ in range(20):
        origin, expected = [chance.randrange(-6, 18) for _ in range(axes)], {}
        for point, number in points:
            score = scored.get(number, handicaps[number % 4] + math.dist(origin, point))
            expected.setdefault(round(score, 8), []).append(number)
        del expected[math.inf]
        assert list(nearest_first(origin, trees, scored)) == [expected[score] for score in sorted(expected)]
