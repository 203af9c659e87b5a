"""The calls that an author's `inputs=` makes."""

import functools
import inspect
from collections.abc import Mapping
from typing import Any

import torch

from warptune.dropin.arguments import Call
from warptune.dropin.naming import Listing, mark, marks_of
from warptune.dropin.registration import Calls, sketched
from warptune.kernels.core.declarations import call_declared
from warptune.kernels.core.errors import InputError, listing, quoted
from warptune.kernels.core.space import Config
from warptune.tuner.backends import triton_internals


class Built(Calls):
    def __init__(self, tuner: Any) -> None:
        self._tuner, self._keys, self._name = (
            tuner,
            tuner.warptune.identity.keys,
            tuner.warptune.identity.name,
        )
        self._parameters = inspect.signature(tuner.warptune.options.inputs).parameters
        self._fields = {"dtype": "dtype"} | self._keys.fields
        offered = [*self._fields, "device"]
        strange = [n for n, p in self._parameters.items() if n not in offered and p.default is p.empty]
        if strange or "device" not in self._parameters:
            raise InputError(
                f"The inputs of {self._name} must take device, and may take {listing(self._fields)}; "
                f"it takes {listing(self._parameters)}."
            )

    def complete(self, problem: Any) -> dict[str, Any]:
        return self._keys.values(self.sketch(problem))

    def legal(self, problem: Any, listed: Listing) -> dict[Config, Any]:
        tuner = self._tuner
        if not (tuner.early_config_prune or tuner.perf_model):
            return listed.configs
        call = self.sketch(problem)
        kept = marks_of(triton_internals.pruned(tuner, call.args, call.kwargs))
        return {config: item for config, item in listed.configs.items() if mark(config) in kept}

    def sketch(self, problem: Any) -> Call:
        return sketched(functools.partial(self.call, problem))

    def call(self, problem: Any, device: Any) -> Call:
        given = {"device": device}
        for name, parameter in self._parameters.items():
            value = getattr(problem, self._fields[name]) if name in self._fields else None
            if value is not None:
                given[name] = getattr(torch, value) if self._fields[name] == "dtype" else value
            elif name != "device" and parameter.default is parameter.empty:
                raise InputError(f"{self._name} needs the parameter {self._fields[name]}.")
        made = call_declared(functools.partial(self._tuner.warptune.options.inputs, **given))
        if not (isinstance(made, tuple) and len(made) == 2 and isinstance(made[1], tuple | list | Mapping)):
            raise InputError(f"The inputs of {self._name} must return (grid, arguments), not {quoted(made)}.")
        grid, arguments = made
        names, kwargs = self._tuner.arg_names, {"grid": grid, "warmup": False}
        if not isinstance(arguments, Mapping):
            return Call(names, tuple(arguments), kwargs)
        # Pruning functions look for the leading arguments where positional ones go.
        count = next((i for i, name in enumerate(names) if name not in arguments), len(names))
        rest = {name: value for name, value in arguments.items() if name not in names[:count]}
        return Call(names, tuple(arguments[name] for name in names[:count]), rest | kwargs)
