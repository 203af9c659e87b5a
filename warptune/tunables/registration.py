"""Registers a function at the top level of a file, so that workers can tune and check it by name."""

import inspect
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, ClassVar, cast

import torch

from warptune.dropin import registration
from warptune.dropin.arguments import Call
from warptune.dropin.naming import Listing, mark, marks_of
from warptune.dropin.registration import VOTERS, WITNESSES, Calls, Declared, Prepared, examined, voters_of
from warptune.dropin.vote import Vote
from warptune.kernels.core.declarations import Backend, Knob, call_declared
from warptune.kernels.core.errors import InputError, listing, quoted
from warptune.kernels.core.space import Config
from warptune.tunables.calls import FlatCall
from warptune.tunables.launcher import FunctionLauncher
from warptune.tunables.selection import BACKENDS, SUMMARY
from warptune.tunables.tuner import Tuner
from warptune.tunables.vote import FunctionVote

# Random integers lie below this.
INTEGERS = 100


def register(tuner: Tuner, caller: Mapping[str, Any]) -> None:
    """Of functions that only happen to share a name, commands find the first."""
    declared = _DeclaredFunction(tuner, _Made(tuner))
    try:
        registration.register_declared(tuner, caller, declared)
    except InputError:
        if tuner.warptune.options.name:
            raise


class _Made(Calls):
    """By the author's `inputs`, or else of random tensors."""

    def __init__(self, tuner: Tuner) -> None:
        self._tuner, self._keys = tuner, tuner.warptune.identity.keys
        self._name, self._inputs = tuner.warptune.identity.name, tuner.warptune.options.inputs
        self._parameters = (inspect.signature(self._inputs) if self._inputs else tuner.signature).parameters
        offered = [*self._keys.fields, "dtype", "device"]
        if any(name not in offered and p.default is p.empty for name, p in self._parameters.items()):
            raise InputError(
                f"The inputs of {self._name} may take {listing(offered)}; "
                f"it takes {listing(self._parameters)}."
            )

    def complete(self, problem: Any) -> dict[str, Any]:
        return self._keys.values(self.sketch(problem))

    def sketch(self, problem: Any) -> FlatCall:
        return registration.sketched(partial(self._call, problem))

    def legal(self, problem: Any, listed: Listing) -> dict[Config, Any]:
        if self._keys.values(call := self.sketch(problem)) != vars(problem):
            return listed.configs  # that of a real call, which has applied the constraints
        kept = marks_of(self._tuner.legal(call.arguments()))
        return {config: item for config, item in listed.configs.items() if mark(config) in kept}

    def call(self, problem: Any, device: Any) -> Call:
        if str(device) == "meta":
            raise InputError(f"{self._name} may hand its pointers to any code, so it runs only on real data.")
        if (call := self._call(problem, device)).device.type != torch.device(device).type:
            raise InputError(f"The inputs of {self._name} are on {call.device}; tune it with that --device.")
        return call

    def _call(self, problem: Any, device: Any) -> FlatCall:
        dtype, given = getattr(torch, problem.dtype or "float32"), {}
        for name, parameter in self._parameters.items():
            sizes = getattr(problem, self._keys.fields[name]) if name in self._keys.fields else None
            is_size = parameter.annotation in (int, "int") or type(parameter.default) is int
            if self._inputs and name in ("dtype", "device"):
                given[name] = dtype if name == "dtype" else device
            elif sizes is None:
                if parameter.default is parameter.empty and parameter.kind < parameter.VAR_KEYWORD:
                    raise InputError(f"{self._name} needs the parameter {name}, as in {name}=4096x1000.")
            elif is_size and len(sizes) == 1:
                given[name] = sizes[0]
            else:
                given[name] = sizes if self._inputs else _random(sizes, dtype, device)
        made = call_declared(partial(self._inputs, **given)) if self._inputs else given
        if not isinstance(made, tuple | Mapping):
            raise InputError(f"The inputs of {self._name} must return a tuple or a dict, not {quoted(made)}.")
        spread = (made, {}) if isinstance(made, tuple) else ((), made)
        return FlatCall.of(self._name, call_declared(self._tuner.gather, *spread))


def _random(shape: tuple[int, ...], dtype: torch.dtype, device: Any) -> torch.Tensor:
    if str(device) == "meta":
        return torch.empty(shape, dtype=dtype, device=device)
    if dtype.is_floating_point or dtype.is_complex:
        return torch.randn(shape, dtype=dtype if dtype.itemsize > 1 else None, device=device).to(dtype)
    return torch.randint(2 if dtype == torch.bool else INTEGERS, shape, device=device).to(dtype)


class _DeclaredFunction(Declared):
    """It may synchronise, or launch on another library's default stream, so it is timed without a graph."""

    summary, capturable = SUMMARY, False
    variants: ClassVar[Mapping[str, Backend]] = {backend: backend for backend in BACKENDS}

    @property
    def knobs(self) -> Mapping[str, list[Knob]]:
        return self._tuner.knobs

    def launch(self, _problem: Any, prepared: Prepared, /, **knobs: Knob) -> Any:
        return cast(FunctionVote, prepared.votes[0]()).call_with(knobs)

    def refuse(self, *_inputs: Any, **_options: Any) -> None:
        raise InputError(f"{self._name} is a function; call it.")

    def _vote(self, problem: Any, make: Callable[[], Call]) -> Vote:
        """With a reference one voter is enough, unless that leaves something unjudged."""
        launcher = FunctionLauncher(self._tuner, cast(FlatCall, make()), self._legal(problem), {})
        vote, has_reference, passed = FunctionVote(launcher), self._tuner.warptune.options.reference, 0
        for config in voters_of(launcher)[:WITNESSES]:
            if examined(launcher, vote, config):
                passed += 1
                if passed == VOTERS or (has_reference and not vote.doubts(config)):
                    break
        vote.outvoted()  # which raises if nothing is agreed
        return vote
