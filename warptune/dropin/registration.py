"""Registers an autotuned function whose calls can be made, so that workers can tune and check it by name."""

import functools
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from typing import Any

from warptune.dropin.arguments import Call
from warptune.dropin.identity import SUMMARY
from warptune.dropin.launcher import Launcher
from warptune.dropin.naming import VARIANT, Listing
from warptune.dropin.vote import Vote
from warptune.kernels.core import registry
from warptune.kernels.core.declarations import Kernel, Knob, Knobs, Variant
from warptune.kernels.core.errors import InputError
from warptune.kernels.core.fields import format_values
from warptune.kernels.core.space import Config
from warptune.tuner.measure.verification import Judge
from warptune.tuner.records import Failure

# Without a reference, this many configs from across the list vote on the expected outputs.
VOTERS = 5
# With one, up to this many are tried for one that neither skips elements nor writes around a view.
WITNESSES = 60


class Calls:
    """Makes the call that a problem stands for. Each method raises `InputError` for one that it cannot."""

    def call(self, problem: Any, device: Any) -> Call:
        raise NotImplementedError

    def sketch(self, problem: Any) -> Call:
        """Without its data, if possible."""
        return self.call(problem, "meta")

    def complete(self, problem: Any) -> dict[str, Any]:
        """Every field of a problem that was typed in part."""
        raise NotImplementedError

    def legal(self, problem: Any, listed: Listing) -> dict[Config, Any]:
        raise NotImplementedError


def register(tuner: Any, caller: Mapping[str, Any], calls: Calls) -> None:
    declared, given = _Declared(tuner, calls), tuner.warptune.options

    class DropInKernel(Kernel):
        """Its results and those of the function's own calls are judged alike, and serve each other."""

        drop_in = True
        judges = property(lambda _: tuner.warptune.identity.judges())
        checks = property(lambda _: tuner.warptune.identity.checks)
        timing = property(lambda _: tuner.warptune.identity.timing)
        checked_against = property(lambda _: "reference" if given.reference else "configs")

    kernel = DropInKernel(
        name=tuner.warptune.identity.name,
        summary=SUMMARY,
        problem=tuner.warptune.identity.keys.problem_type(lambda problem: declared.complete(problem)),
        describe=declared.refuse,
        inputs=declared.inputs,
        updates=[0],
        reference=declared.refuse,
        bytes=declared.bytes,
    )
    kernel.problem.__module__ = caller["__name__"]
    variant = Variant(
        name=VARIANT,
        launch=tuner.warptune.identity.launch(declared.launch),
        knobs=declared.listing.knobs,
        constraints=[declared.listed],
        start=lambda _: next(iter(declared.listing.configs)).knobs,
    )
    registry.register_for(caller, kernel, variant, replacing=lambda old: old.drop_in)


@dataclass(frozen=True)
class _Prepared(Judge):
    """The kernel's one input. A call that is only to be compiled has no vote."""

    call: Call
    vote: Vote | None = None

    def fault(self, run: Callable[[], object]) -> str | None:
        assert self.vote is not None
        return self.vote.fault(run)


class _Declared:
    def __init__(self, tuner: Any, calls: Calls) -> None:
        self._tuner, self._calls, self._name = tuner, calls, tuner.warptune.identity.name
        self.listing = Listing(tuner.configs)
        self._legal = functools.lru_cache(maxsize=64)(self._prune)
        self.bytes = functools.lru_cache(maxsize=4096)(self._bytes)

    def complete(self, problem: Any) -> None:
        """Fills in a typed problem, to be just that of the call which it stands for."""
        if problem.signature is None:
            for name, value in self._calls.complete(problem).items():
                object.__setattr__(problem, name, value)

    def inputs(self, problem: Any, device: Any) -> tuple[_Prepared]:
        call = self._calls.call(problem, device)
        if (made := self._tuner.warptune.identity.keys.values(call)) != vars(problem):
            raise InputError(
                f"The inputs of {self._name} make {format_values(made)}, not {format_values(vars(problem))}."
            )
        if str(device) == "meta":
            return (_Prepared(call),)
        launcher = Launcher(self._tuner, call, self._legal(problem))
        return (_Prepared(launcher.copies.call, self._vote(launcher)),)

    def launch(self, _problem: Any, prepared: _Prepared, /, **knobs: Knob) -> None:
        call, config = prepared.call, self.listing.configs[Config.of(VARIANT, knobs)]
        self._tuner.pre_hook(call.named | config.all_kwargs(), reset_only=True)
        call.launch(self._tuner.fn, config)

    def listed(self, problem: Any, knobs: Knobs) -> bool:
        return Config.of(VARIANT, knobs) in self._legal(problem)

    def refuse(self, *_inputs: Any, **_options: Any) -> None:
        raise InputError(f"{self._name} is launched as Triton kernels are, with kernel[grid](...).")

    def _bytes(self, problem: Any) -> int:
        """Every tensor once. Real calls also have keys that cannot be made."""
        with suppress(InputError):
            return sum(x.nbytes for x in self._calls.sketch(problem).pointers.values())
        return 0

    def _prune(self, problem: Any) -> dict[Config, Any]:
        with suppress(InputError):
            return self._calls.legal(problem, self.listing)
        return self.listing.configs

    def _vote(self, launcher: Launcher) -> Vote:
        vote, configs = Vote(launcher), list(launcher.configs)
        voters = list(dict.fromkeys([*configs[:: max(len(configs) // VOTERS, 1)], *configs]))
        if self._tuner.warptune.options.reference is not None:
            vote.consult()
            for number, config in enumerate(voters[:WITNESSES]):
                if not vote.needs_witness(VOTERS):
                    break
                for soon in voters[number : number + VOTERS] if number % VOTERS == 1 else ():
                    launcher.submit(None, soon)
                _examined(launcher, vote, config)
            return vote
        for config in voters[:VOTERS]:
            launcher.submit(None, config)
        if not list(islice((config for config in voters if _examined(launcher, vote, config)), VOTERS)):
            raise InputError(f"No config of {self._name} runs on its inputs: {launcher.first_error}")
        vote.outvoted()  # which raises if nothing is agreed
        return vote


def _examined(launcher: Launcher, vote: Vote, config: Config) -> bool:
    with suppress(Failure):
        launcher.require(config)
        vote.examine(config)
        return True
    return False
