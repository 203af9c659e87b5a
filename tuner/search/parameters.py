"""Configs as the parameters of Optuna trials: `variant`, and each knob of that variant under its own name."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution

from warptune.kernels.core.space import UNSET
from warptune.tuner.search.features import Array, ConfigTable
from warptune.tuner.search.listed import is_number


class Parameters:
    """A knob's choices are its values in all variants. With `ranges`, a numeric knob is a range instead.

    A value that Optuna cannot store, such as a tuple, appears as its repr.
    """

    def __init__(self, table: ConfigTable, *, ranges: bool = False) -> None:
        self.variant = "variant"
        while self.variant in table.levels:
            self.variant += "_"
        self.values: dict[str, list[Any]] = {self.variant: table.names}
        self.knobs: dict[str, list[str]] = {variant: [] for variant in table.names}
        # For each parameter, every config's place among its values.
        self._places = {self.variant: table.variants}
        for name, codes in table.codes.items():
            owners = np.bincount(table.variants[codes >= 0], minlength=len(table.names)) > 0
            for variant in np.flatnonzero(owners):
                self.knobs[table.names[variant]].append(name)
            values = [v if isinstance(v, int | float | str | None) else repr(v) for v in table.levels[name]]
            if owners[table.variants[codes < 0]].any():
                values.append(UNSET)
            self.values[name], self._places[name] = values, codes % len(values)
        self.distributions = {name: _distribution(values, ranges) for name, values in self.values.items()}

    def of(self, row: int) -> dict[str, Any]:
        variant = self.values[self.variant][self._places[self.variant][row]]
        return {
            name: self.values[name][self._places[name][row]] for name in (self.variant, *self.knobs[variant])
        }

    def nearest(self, params: Mapping[str, Any], among: Array, fixed: Mapping[str, Any] | None = None) -> int:
        """The row of `among` to use for `params`. It keeps `fixed` values if it can, and then the variant."""
        places = {name: self._place(name, value) for name, value in params.items()}
        exact = np.logical_and.reduce([among, *(self._places[name] == at for name, at in places.items())])
        if exact.any():
            return int(exact.argmax())
        for name, value in [*(fixed or {}).items(), (self.variant, params[self.variant])]:
            if (
                name in self.values
                and (kept := among & (self._places[name] == self._place(name, value))).any()
            ):
                among = kept
        distances = sum(np.square(self._places[name] - at) for name, at in places.items())
        return int(np.where(among, distances, np.inf).argmin())

    def _place(self, name: str, value: Any) -> float:
        if isinstance(distribution := self.distributions[name], CategoricalDistribution):
            return distribution.to_internal_repr(value)
        return float(np.interp(value, np.array(self.values[name], float), range(len(self.values[name]))))


def _distribution(values: list[Any], ranges: bool) -> BaseDistribution:
    if not (ranges and all(map(is_number, values))):
        return CategoricalDistribution(values)
    kind = IntDistribution if all(isinstance(value, int) for value in values) else FloatDistribution
    return kind(values[0], values[-1], log=values[0] > 0)
