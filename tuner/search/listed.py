"""A search space that is only a list of configs, with no kernel behind it."""

from collections.abc import Hashable, Iterable, Iterator
from numbers import Real
from typing import Any

from warptune.kernels.core.space import Config


def is_number(value: object) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and abs(float(value)) < float("inf")


def levels(configs: Iterable[Config]) -> dict[str, list[Any]]:
    """Each knob's distinct values: numbers in order, then the rest. The configs' order has no effect."""
    found: dict[str, list[Hashable]] = {}
    for name, value in dict.fromkeys(item for config in configs for item in config.items):
        found.setdefault(name, []).append(value)
    return {
        name: sorted(found[name], key=lambda value: (0, value) if is_number(value) else (1, repr(value)))
        for name in sorted(found)
    }


class ListedSpace:
    """Searched as a `Space` with no declared start is. Knob values may be anything hashable."""

    def __init__(self, configs: Iterable[Config]) -> None:
        self._legal = dict.fromkeys(configs)
        self._ranked: dict[str, list[Config]] = {}
        for config in self._legal:
            self._ranked.setdefault(config.variant, []).append(config)
        for own in self._ranked.values():
            _sort_from_the_middle(own)

    def allows(self, config: Config) -> bool:
        return config in self._legal

    def ranked(self, name: str) -> Iterator[Config]:
        """A variant's configs, nearest to the middle of every knob's range first."""
        return iter(self._ranked[name])

    def order(self) -> list[str]:
        return sorted(self._ranked)


def _sort_from_the_middle(configs: list[Config]) -> None:
    steps = {
        (name, value): index - (len(values) - 1) // 2
        for name, values in levels(configs).items()
        for index, value in enumerate(values)
    }

    def distance(config: Config) -> tuple[int, list[int]]:
        point = [steps[item] for item in config.items]
        return sum(step * step for step in point), point

    configs.sort(key=distance)
