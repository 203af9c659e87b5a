"""What the problems of one bucket share, so that a new length asks no store and compiles nothing."""

import math
from collections.abc import Iterator
from dataclasses import replace

from warptune.kernels.core.space import Config, Space
from warptune.service.lookup.answers import config_of
from warptune.service.lookup.distances import Place, ProblemType
from warptune.service.lookup.ranges import RangeTable
from warptune.service.records import Ranking


class Bucket:
    """The ranking of its first problem serves its others that have no results of their own.

    `built` says of each config that was tried for one of them whether it compiled and launched.
    """

    def __init__(self, first: Ranking, problem_type: ProblemType, origin: Place) -> None:
        self._first = first
        self._configs = [config_of(item.result) for item in first.winners]
        places = [problem_type.stored_place(item.result.problem) or origin for item in first.winners]
        # Of a distance, only the sizes' part differs within a bucket.
        self._parts = [
            (False, -math.inf, place.logs)  # a model's choices keep their order
            if item.predicted
            else (item.match == "other_device", origin.penalty(place), place.logs)
            for item, place in zip(first.winners, places, strict=True)
        ]
        self._ranges = [RangeTable(problem_type.fields, item.range, item.winners) for item in first.ranges]
        self.built: dict[Config, bool] = {}

    def serves(self, place: Place) -> bool:
        known = all(config in self._configs for config in self._of_range(place))
        return known and place.values not in (self._first.neighbours or ())

    def ranking(self, place: Place) -> Ranking:
        winners = [self._first.winners[at] for at in self._order(place)]
        return replace(self._first, problem=place.values, winners=winners, tried=[])

    def known_choice(self, place: Place, space: Space) -> Config | None:
        """The nearest legal winner, or else an untuned pick, if that has been launched in this bucket."""
        for config in self._candidates(place):
            if self.built.get(config, True) and space.allows(config):
                return config if config in self.built else None
        return None

    def _candidates(self, place: Place) -> Iterator[Config]:
        yield from (self._configs[at] for at in self._order(place))
        yield from list(self.built)

    def _order(self, place: Place) -> list[int]:
        logs = place.logs
        scores = [(elsewhere, penalty + math.dist(logs, other)) for elsewhere, penalty, other in self._parts]
        ranged = [self._configs.index(config) for config in self._of_range(place)]
        return list(dict.fromkeys([*ranged, *sorted(range(len(scores)), key=scores.__getitem__)]))

    def _of_range(self, place: Place) -> list[Config]:
        """The configs of the tuned range that it lies in, if any, in the order of a look-up."""
        found = next(filter(None, (table.nearest(place.values) for table in self._ranges)), ())
        return [Config.of(item.variant, item.config) for item in found]
