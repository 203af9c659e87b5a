"""Registers an autotuned function that has `inputs=`, so that workers can tune and check it by name."""

import functools
import inspect
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import torch

from warptune.dropin.arguments import Call
from warptune.dropin.identity import SUMMARY
from warptune.dropin.launcher import Launcher
from warptune.dropin.naming import VARIANT, Listing
from warptune.dropin.vote import Outputs, Vote
from warptune.kernels.core import registry
from warptune.kernels.core.declarations import Kernel, Knob, Knobs, Variant, call_declared
from warptune.kernels.core.errors import InputError, listing, quoted
from warptune.kernels.core.fields import format_values
from warptune.kernels.core.space import Config
from warptune.tuner.backends import triton_internals
from warptune.tuner.records import Failure

# Without a reference, this many configs from across the list vote on the expected outputs.
VOTERS = 5


def register(tuner: Any, caller: Mapping[str, Any]) -> None:
    declared = _Declared(tuner)

    class DropInKernel(Kernel):
        """Its results and those of the function's own calls are judged alike, and serve each other."""

        drop_in = True
        judges = property(lambda _: tuner.identity.judges())
        timing = property(lambda _: tuner.identity.timing)
        checked_against = property(lambda _: "reference" if tuner.reference else "configs")

    kernel = DropInKernel(
        name=tuner.identity.name,
        summary=SUMMARY,
        problem=tuner.identity.keys.problem_type(lambda problem: declared.complete(problem)),
        describe=declared.refuse,
        inputs=declared.inputs,
        updates=range(len(tuner.arg_names)),
        reference=_expected,
        bytes=declared.bytes,
        tolerance=None if tuner.tolerance is None else lambda _: tuner.tolerance,
    )
    kernel.problem.__module__ = caller["__name__"]
    variant = Variant(
        name=VARIANT,
        launch=tuner.identity.launch(declared.launch),
        knobs=declared.listing.knobs,
        constraints=[declared.listed],
        start=lambda _: next(iter(declared.listing.configs)).knobs,
    )
    registry.register_for(caller, kernel, variant, replacing=lambda old: old.drop_in)


@dataclass(frozen=True)
class _Prepared:
    """The kernel's last input. Before it come the outputs to judge, padded with empty tensors."""

    call: Call
    expected: tuple[torch.Tensor, ...]


def _expected(_problem: Any, *inputs: Any) -> tuple[torch.Tensor, ...]:
    return inputs[-1].expected


class _Declared:
    def __init__(self, tuner: Any) -> None:
        self._tuner, self._keys, self._name = tuner, tuner.identity.keys, tuner.identity.name
        self.listing = Listing(tuner.configs)
        self._parameters = inspect.signature(tuner.inputs).parameters
        self._fields = {"dtype": "dtype"} | self._keys.fields
        offered = [*self._fields, "device"]
        strange = [n for n, p in self._parameters.items() if n not in offered and p.default is p.empty]
        if strange or "device" not in self._parameters:
            raise InputError(
                f"The inputs of {self._name} must take device, and may take {listing(self._fields)}; "
                f"it takes {listing(self._parameters)}."
            )
        self._pruned = functools.lru_cache(maxsize=64)(self._prune)
        self.bytes = functools.lru_cache(maxsize=4096)(self._bytes)

    def complete(self, problem: Any) -> None:
        """Fills in a typed problem, to be just that of the call which it stands for."""
        if problem.signature is None:
            for name, value in self._keys.values(self._sketch(problem)).items():
                object.__setattr__(problem, name, value)

    def inputs(self, problem: Any, device: Any) -> tuple[Any, ...]:
        call = self._call(problem, device)
        if (made := self._keys.values(call)) != vars(problem):
            raise InputError(
                f"The inputs of {self._name} make {format_values(made)}, not {format_values(vars(problem))}."
            )
        expected: Outputs = {}
        if str(device) != "meta":
            launcher = Launcher(self._tuner, call, self._pruned(problem))
            vote = self._vote(launcher)
            vote.reset()
            call, expected = launcher.copies.call, vote.agreed()
        padding = [torch.empty(0, dtype=torch.uint8, device=device)] * (len(call.names) - len(expected))
        outputs = [call.pointers[label] for label in expected]
        return *outputs, *padding, _Prepared(call, (*expected.values(), *padding))

    def launch(self, _problem: Any, *inputs: Any, **knobs: Knob) -> None:
        call, config = inputs[-1].call, self.listing.configs[Config.of(VARIANT, knobs)]
        self._tuner.pre_hook(call.named | config.all_kwargs(), reset_only=True)
        self._tuner.launch(config, call.args, call.kwargs)

    def listed(self, problem: Any, knobs: Knobs) -> bool:
        return Config.of(VARIANT, knobs) in self._pruned(problem)

    def refuse(self, *_inputs: Any, **_options: Any) -> None:
        raise InputError(f"{self._name} is launched as Triton kernels are, with kernel[grid](...).")

    def _bytes(self, problem: Any) -> int:
        """Every tensor once. Real calls also have keys that `inputs` cannot make."""
        with suppress(InputError):
            return sum(x.nbytes for x in self._sketch(problem).pointers.values())
        return 0

    def _prune(self, problem: Any) -> dict[Config, Any]:
        tuner = self._tuner
        if not (tuner.early_config_prune or tuner.perf_model):
            return self.listing.configs
        try:
            call = self._sketch(problem)
        except InputError:
            return self.listing.configs
        kept = {
            self.listing.read(c.knobs)
            for c in Listing(triton_internals.pruned(tuner, call.args, call.kwargs)).configs
        }
        return {config: item for config, item in self.listing.configs.items() if config in kept}

    def _vote(self, launcher: Launcher) -> Vote:
        vote, configs = Vote(launcher), list(launcher.configs)
        if self._tuner.reference is not None:
            vote.consult()
            return vote
        step, voted = max(len(configs) // VOTERS, 1), 0
        voters = list(dict.fromkeys([*configs[::step], *configs]))
        for config in voters[:VOTERS]:
            launcher.submit(None, config)
        for config in voters:
            with suppress(Failure):
                launcher.require(config)
                vote.examine(config)
                if (voted := voted + 1) == VOTERS:
                    break
        if not voted:
            raise InputError(f"No config of {self._name} runs on its inputs: {launcher.first_error}")
        return vote

    def _sketch(self, problem: Any) -> Call:
        """The call without its data where `inputs` allows that, and otherwise on the CPU."""
        try:
            return self._call(problem, "meta")
        except InputError as error:
            if "meta" not in str(error.__cause__).lower():
                raise  # a bad problem, for which no memory should be taken
            return self._call(problem, "cpu")

    def _call(self, problem: Any, device: Any) -> Call:
        given = {"device": device}
        for name, parameter in self._parameters.items():
            value = getattr(problem, self._fields[name]) if name in self._fields else None
            if value is not None:
                given[name] = getattr(torch, value) if self._fields[name] == "dtype" else value
            elif name != "device" and parameter.default is parameter.empty:
                raise InputError(f"{self._name} needs the parameter {self._fields[name]}.")
        made = call_declared(functools.partial(self._tuner.inputs, **given))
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
