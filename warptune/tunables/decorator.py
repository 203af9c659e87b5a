"""The decorator, and the warm call."""

import functools
import sys
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, Generic, Literal, TypeVar

import torch

from warptune.dropin.options import Options, check_options
from warptune.kernels.core.declarations import Knob
from warptune.kernels.core.errors import InputError, quoted
from warptune.service.tuning import DEFAULT_TRIALS
from warptune.tunables.calls import key_of
from warptune.tunables.registration import register
from warptune.tunables.tuner import Tuner

Result = TypeVar("Result")


class Tunable(Generic[Result]):
    """`config` has the knobs of the last call. `origin` and `checked_against` describe the choice at the last
    new problem."""

    def __init__(self, tuner: Tuner) -> None:
        functools.update_wrapper(self, tuner.fn, updated=())
        self._tuner, self._function, self._cache = tuner, tuner.fn, tuner.cache
        self._knobs: Mapping[str, Knob] = {}

    def __call__(self, /, *args: Any, **kwargs: Any) -> Result:
        if torch.compiler.is_dynamo_compiling():
            return torch.compiler.disable(self.__call__)(*args, **kwargs)
        key: Hashable
        try:
            key = (*map(key_of, args), key_of(kwargs)) if kwargs else (*map(key_of, args), None)
        except RuntimeError:  # a tensor without memory or strides, for which nothing is cached
            key = None
        if (knobs := self._cache.get(key)) is None:
            knobs = self._tuner.choose(key, args, kwargs)
        self._knobs = knobs
        return self._function(*args, **kwargs, **knobs)

    @property
    def config(self) -> dict[str, Knob]:
        return dict(self._knobs)

    @property
    def origin(self) -> str | None:
        return getattr(self._tuner.warptune.choice, "origin", None)

    @property
    def checked_against(self) -> str | None:
        return getattr(self._tuner.warptune.choice, "checked_against", None)


def tunable(
    knobs: Mapping[str, Sequence[Knob]],
    *,
    reference: Callable[..., Any] | None = None,
    constraints: Sequence[Callable[..., bool]] = (),
    name: str | None = None,
    tolerance: tuple[float, float] | None = None,
    trials: int = DEFAULT_TRIALS,
    on_miss: Literal["tune", "nearest", "error"] = "tune",
    inputs: Callable[..., Any] | None = None,
) -> Callable[[Callable[..., Result]], Tunable[Result]]:
    """Tunes a function of tensors or arrays at its first call for each problem, and stores the winner.

    knobs:       the values to try for each of the function's keywords. The first ones run untuned.
    reference:   gets the call's arguments, and returns the expected result. Without it the configs vote.
    constraints: each takes some of the arguments and knobs, by name; a config is legal when all hold.
    name:        what the results are stored under; by default the function's name.
    tolerance:   `(rtol, atol)` for floats; the default follows the narrowest dtype.
    trials:      the most configs to measure for a problem. A larger space is searched.
    on_miss:     at a problem with no stored winner: "tune", take the "nearest" one, or raise an "error".
    inputs:      makes the arguments for `warptune tune`, where those are not random tensors of one dtype.
    """
    if not (isinstance(knobs, Mapping) and knobs):
        raise InputError(f"knobs={quoted(knobs)} must give each knob's values, as in {{'block': [64, 128]}}.")
    if not (isinstance(constraints, list | tuple) and all(map(callable, constraints))):
        raise InputError(f"constraints={quoted(constraints)} must be a list of functions.")
    options = Options(trials, name, reference, tolerance, on_miss, inputs)
    check_options(vars(options))
    caller = sys._getframe(1)
    scope, is_top_level = caller.f_globals, caller.f_code.co_name == "<module>"

    def decorate(function: Callable[..., Result]) -> Tunable[Result]:
        tuner = Tuner(function, knobs, constraints, options)
        if is_top_level and "__file__" in scope:  # so a worker can load it
            register(tuner, scope)
        return Tunable(tuner)

    return decorate
