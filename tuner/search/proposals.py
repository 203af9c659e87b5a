"""Chooses the next config to measure. It is always on the list, and never one that was chosen before."""

import math
import random
from collections import deque
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, TypeAlias, Union

from warptune.kernels.core.errors import InputError, listing, quoted
from warptune.kernels.core.space import Config
from warptune.tuner.search.sampler import Prior

# Optuna is slow to import, so only a search that uses it does so.
if TYPE_CHECKING:
    from optuna.samplers import BaseSampler

    from warptune.tuner.search.study import SearchStudy

Sampler: TypeAlias = Union[str, "BaseSampler"]

SAMPLERS = ("gp", "tpe", "random", "exhaustive")
DEFAULT_SAMPLER = "gp"


def check_sampler(sampler: Sampler) -> None:
    if sampler in SAMPLERS:
        return
    if isinstance(sampler, str):
        raise InputError(f"There is no sampler {quoted(sampler)}; the samplers are {listing(SAMPLERS)}.")
    from optuna.samplers import BaseSampler

    if not isinstance(sampler, BaseSampler):
        raise InputError(
            f"sampler={quoted(sampler)} must be one of {listing(SAMPLERS)}, "
            "or an instance of an Optuna sampler, such as optuna.samplers.TPESampler()."
        )


class Proposer:
    """Proposes from any list of distinct configs. Several proposals may be out before any is told.

    `budget` is how many will be measured in all, for the sampler to share out among the variants.
    """

    def __init__(
        self,
        configs: Sequence[Config],
        sampler: Sampler = DEFAULT_SAMPLER,
        *,
        budget: float = math.inf,
        prior: Prior | None = None,
        seed: int = 0,
    ) -> None:
        check_sampler(sampler)
        self._configs, self._rows = configs, {config: row for row, config in enumerate(configs)}
        self._taken: set[int] = set()
        self._seeds: deque[Config] = deque()
        # Whether a result can change what is proposed next.
        self.learns = sampler not in ("random", "exhaustive")
        self._study: SearchStudy | None = None
        if self.learns and configs:
            from warptune.tuner.search import study

            self._study = study.SearchStudy(configs, sampler, budget, prior or Prior(), seed)
        rows = range(len(configs))
        self._order = iter(random.Random(seed).sample(rows, len(rows)) if sampler == "random" else rows)

    def seed(self, configs: Iterable[Config]) -> None:
        """These come first, unless they are off the list or already taken."""
        self._seeds.extend(config for config in configs if config in self._rows)

    def propose(self) -> Config | None:
        while self._seeds:
            if self._take(row := self._rows[self._seeds.popleft()]):
                return self._configs[row]
        if len(self._taken) == len(self._configs):
            return None
        row = self._study.choose() if self._study else next(r for r in self._order if r not in self._taken)
        self._taken.add(row)
        return self._configs[row]

    def tell(self, config: Config, time_us: float | None) -> None:
        """Once for a config, proposed or not. None is a failure."""
        self._take(row := self._rows[config])
        if self._study:
            self._study.tell(row, time_us)

    def _take(self, row: int) -> bool:
        if row in self._taken:
            return False
        self._taken.add(row)
        if self._study:
            self._study.take(row)
        return True
