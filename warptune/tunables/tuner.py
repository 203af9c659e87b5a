"""A function with its configs, in the shape in which the drop-in knows Triton's autotuner."""

import inspect
import itertools
from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import ExitStack
from functools import cached_property, partial
from typing import Any

import array_api_compat as compat
import torch
import triton
from torch.utils import _pytree as pytree

from warptune.dropin.options import Options
from warptune.kernels.core.declarations import Knob, Variant, call_declared, name_of
from warptune.kernels.core.errors import InputError, listing, quoted, warn
from warptune.kernels.core.fields import format_values
from warptune.runtime import arrays
from warptune.runtime.dispatch import check_tensors
from warptune.tunables.calls import FlatCall
from warptune.tunables.selection import FunctionKeeper


class KnobValues(triton.Config):
    """A config with none of Triton's own options."""

    def all_kwargs(self) -> dict[str, Knob]:
        return dict(self.kwargs)

    def __str__(self) -> str:
        return format_values(self.kwargs)


class Tuner:
    """`cache` has the knobs for each key that is settled."""

    reset_to_zero = restore_value = ()
    _do_bench = None
    user_defined_pre_hook = user_defined_post_hook = True  # so any argument may be written

    def __init__(
        self,
        function: Callable[..., Any],
        knobs: Mapping[str, Sequence[Knob]],
        constraints: Sequence[Callable[..., bool]],
        options: Options,
    ) -> None:
        self.fn, self.base_fn = function, inspect.unwrap(function)
        if not inspect.isfunction(self.base_fn):
            raise InputError(f"warptune.tunable goes above a function, but was put on {quoted(function)}.")
        self._name, parameters = self.base_fn.__name__, inspect.signature(function).parameters
        Variant(name="tunable", launch=function, knobs=knobs)  # which checks them
        self.knobs = {name: list(values) for name, values in knobs.items()}
        takes_any = any(p.kind is p.VAR_KEYWORD for p in parameters.values())
        if strange := [name for name in knobs if name not in parameters and not takes_any]:
            raise InputError(
                f"{self._name} has no parameter for the knob {strange[0]!r}; it takes {listing(parameters)}."
            )
        self.signature = _without(knobs, list(parameters.values()))
        self.arg_names = list(self.signature.parameters)
        self._constraints = {rule: list(inspect.signature(rule).parameters) for rule in constraints}
        for rule, names in self._constraints.items():
            if strange := [name for name in names if name not in (*self.arg_names, *knobs)]:
                raise InputError(
                    f"The constraint {name_of(rule)} takes {strange[0]!r}; "
                    f"it may take {listing([*self.arg_names, *knobs])}."
                )
        self.cache: dict[Hashable, dict[str, Knob]] = {}
        self.warptune = FunctionKeeper(self, partial(vars, options), has_own_run=False)

    def pre_hook(self, _arguments: Mapping[str, Any], reset_only: bool = False) -> None:
        """A function prepares its own outputs."""

    def gather(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
        bound = self.signature.bind(*args, **kwargs)
        bound.apply_defaults()
        return dict(bound.arguments)

    def spread(self, arguments: dict[str, Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
        bound = inspect.BoundArguments(self.signature, arguments)
        return bound.args, bound.kwargs

    def choose(self, key: Hashable, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Knob]:
        """At a key that is not in the cache."""
        if given := kwargs.keys() & self.knobs.keys():
            raise InputError(f"{self._name} was given {listing(sorted(given))}, which tuning chooses.")
        arguments = self.gather(args, kwargs)
        configs, leaves = self.legal(arguments), pytree.tree_leaves(arguments)
        if not all(_is_plain(x) for x in leaves if isinstance(x, torch.Tensor)):
            warn(
                f"{self._name} was given a tensor that cannot be copied, so its first config runs, unchecked."
            )
            return dict(configs[0].kwargs)
        with ExitStack() as stack:
            for x in itertools.islice(filter(compat.is_cupy_array, leaves), 1):
                stack.enter_context(arrays.stream_of(x))
            call = FlatCall.of(self._name, arguments)
            if call.device.type == "cuda":
                stack.enter_context(torch.cuda.device(call.device))
            self.warptune.enter_key()
            stack.callback(self.warptune.leave_key)
            if key in self.cache:  # another thread was first
                return self.cache[key]
            choice = self.warptune.choose(key, call, configs)
            assert choice is not None, "a function is never left to Triton"
            if choice.lasting:
                self.cache[key] = choice.config.kwargs
            return dict(choice.config.kwargs)

    @cached_property
    def configs(self) -> list[KnobValues]:
        points = itertools.product(*self.knobs.values())
        return [KnobValues(dict(zip(self.knobs, point, strict=True))) for point in points]

    def legal(self, arguments: Mapping[str, Any]) -> list[KnobValues]:
        configs = self.configs
        for rule, names in self._constraints.items():
            rows = [(config, {**arguments, **config.kwargs}) for config in configs]
            configs = [x for x, row in rows if call_declared(partial(rule, **{k: row[k] for k in names}))]
            if not configs:
                raise InputError(
                    f"No config of {self._name} is legal for these arguments: "
                    f"{name_of(rule)} rejected the last {len(rows)}."
                )
        return configs


def _without(knobs: Mapping[str, Any], parameters: list[inspect.Parameter]) -> inspect.Signature:
    """Knobs are passed by keyword, and so must all that comes after one."""
    kept, is_after = [], False
    for parameter in parameters:
        if parameter.name in knobs:
            is_after = True
        elif is_after and parameter.kind is parameter.POSITIONAL_OR_KEYWORD:
            kept.append(parameter.replace(kind=parameter.KEYWORD_ONLY))
        else:
            kept.append(parameter)
    return inspect.Signature(kept)


def _is_plain(x: torch.Tensor) -> bool:
    try:
        check_tensors("", (x,))
    except InputError:
        return False
    return type(x).__torch_dispatch__ is torch.Tensor.__torch_dispatch__
