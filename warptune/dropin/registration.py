"""Registers an autotuned function whose calls can be made, so that workers can tune and check it by name."""

import functools
import inspect
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, ClassVar, TypeVar

import torch

from warptune.dropin import lending
from warptune.dropin.arguments import Call
from warptune.dropin.identity import SUMMARY
from warptune.dropin.launcher import Launcher
from warptune.dropin.naming import VARIANT, Listing, plain
from warptune.dropin.vote import BlindError, Vote
from warptune.kernels.core import registry
from warptune.kernels.core.declarations import Backend, Kernel, Knob, Knobs, Variant
from warptune.kernels.core.errors import InputError
from warptune.kernels.core.fields import format_values
from warptune.kernels.core.space import Config
from warptune.tuner.measure.verification import Judge
from warptune.tuner.records import Failure

Made = TypeVar("Made", bound=Call)

# Without a reference, this many configs from across the list vote on the expected outputs.
VOTERS = 5
# With one, up to this many are tried for one that neither skips elements nor writes around a view.
WITNESSES = 60


class Calls:
    """Makes the call that a problem stands for. Each method raises `InputError` for one that it cannot."""

    def call(self, problem: Any, device: Any) -> Call:
        raise NotImplementedError

    def makers(self, problem: Any) -> list[Callable[[Any], Call]]:
        """Each makes, on a device, a call that a config has to pass. The first is the one to time."""
        return [functools.partial(self.call, problem)]

    def sketch(self, problem: Any) -> Call:
        """Without its data, if possible."""
        return self.call(problem, "meta")

    def complete(self, problem: Any) -> dict[str, Any]:
        """Every field of a problem that was typed in part."""
        raise NotImplementedError

    def legal(self, problem: Any, listed: Listing) -> dict[Config, Any]:
        raise NotImplementedError


def sketched(make: Callable[[str], Made]) -> Made:
    """A call without its data, or on the CPU where the author's `inputs` needs data."""
    try:
        return make("meta")
    except InputError as error:
        if "meta" not in str(error.__cause__).lower():
            raise  # a bad problem, for which no memory should be taken
        return make("cpu")


def register(tuner: Any, caller: Mapping[str, Any], calls: Calls) -> None:
    register_declared(tuner, caller, Declared(tuner, calls))


def register_declared(tuner: Any, caller: Mapping[str, Any], declared: "Declared") -> None:
    given = tuner.warptune.options

    class DropInKernel(Kernel):
        """Its results and those of the function's own calls are judged alike, and serve each other."""

        drop_in, capturable = True, declared.capturable
        judges = property(lambda _: tuner.warptune.identity.judges())
        checks = property(lambda _: tuner.warptune.identity.checks)
        timing = property(lambda _: tuner.warptune.identity.timing)
        checked_against = property(lambda _: "reference" if given.reference else "configs")

    kernel = DropInKernel(
        name=tuner.warptune.identity.name,
        summary=declared.summary,
        problem=tuner.warptune.identity.keys.problem_type(lambda problem: declared.complete(problem)),
        describe=declared.refuse,
        inputs=declared.inputs,
        updates=[0],
        reference=declared.refuse,
        bytes=declared.bytes,
    )
    kernel.problem.__module__ = caller["__name__"]
    variants = [
        Variant(
            name=name,
            backend=backend,
            launch=tuner.warptune.identity.launch(declared.launch),
            knobs=declared.knobs,
            constraints=[declared.listed],
            start=lambda _: next(iter(declared.listing.configs)).knobs,
        )
        for name, backend in declared.variants.items()
    ]
    registry.register_for(caller, kernel, *variants, replacing=lambda old: old.drop_in)


@dataclass
class Prepared(Judge):
    """The kernel's one input. A launch makes its `calls`, which have no votes if they are only compiled."""

    calls: list[Call]
    votes: list[Callable[[], Vote]] = field(default_factory=list)

    def fault(self, run: Callable[[], object]) -> str | None:
        assert self.votes
        timed = self.calls
        try:
            for vote in (get() for get in self.votes):
                self.calls = [vote.call]
                if (fault := vote.fault(run)) is not None:
                    return fault
            return None
        finally:
            self.calls = timed


class Declared:
    summary, capturable = SUMMARY, True
    variants: ClassVar[Mapping[str, Backend]] = {VARIANT: "cuda"}

    def __init__(self, tuner: Any, calls: Calls) -> None:
        self._tuner, self._calls, self._name = tuner, calls, tuner.warptune.identity.name
        self._legal = functools.lru_cache(maxsize=64)(self._prune)
        self.bytes = functools.lru_cache(maxsize=4096)(self._bytes)

    @functools.cached_property
    def listing(self) -> Listing:
        return Listing(self._tuner.configs)

    @property
    def knobs(self) -> Mapping[str, list[Knob]]:
        return self.listing.knobs

    def complete(self, problem: Any) -> None:
        """Fills in a typed problem, to be just that of the call which it stands for."""
        if problem.signature is None:
            for name, value in self._calls.complete(problem).items():
                object.__setattr__(problem, name, value)

    def inputs(self, problem: Any, device: Any) -> tuple[Prepared]:
        makers = [
            functools.partial(self._made, problem, make, device) for make in self._calls.makers(problem)
        ]
        if str(device) == "meta":
            unique: dict[str, Call] = {}
            for call in (make() for make in makers):
                unique.setdefault(_compiled_for(self._tuner, call), call)
            return (Prepared(list(unique.values())),)
        prepared, blind = Prepared([]), []
        reserve = lending.free_bytes(torch.device(device)) // 2
        for make in makers:
            again = functools.partial(self._vote, problem, make)
            try:
                vote = again()
            except BlindError as error:
                blind.append(error)
                continue
            is_kept = not prepared.calls or lending.free_bytes(torch.device(device)) > reserve
            prepared.votes.append(functools.partial(lambda kept: kept, vote) if is_kept else again)
            prepared.calls = prepared.calls or [vote.call]
            del vote
        if not prepared.calls:
            raise blind[0]
        return (prepared,)

    def launch(self, _problem: Any, prepared: Prepared, /, **knobs: Knob) -> Any:
        config = self.listing.configs[Config.of(VARIANT, knobs)]
        for call in prepared.calls:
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

    def _made(self, problem: Any, make: Callable[[Any], Call], device: Any) -> Call:
        if (made := self._tuner.warptune.identity.keys.values(call := make(device))) != vars(problem):
            raise InputError(
                f"The inputs of {self._name} make {format_values(made)}, not {format_values(vars(problem))}."
            )
        return call

    def _vote(self, problem: Any, make: Callable[[], Call]) -> Vote:
        launcher = Launcher(self._tuner, make(), self._legal(problem))
        vote, voters = Vote(launcher), voters_of(launcher)
        if self._tuner.warptune.options.reference is not None:
            vote.consult()
            for number, config in enumerate(voters[:WITNESSES]):
                if not vote.needs_witness(VOTERS):
                    break
                for soon in voters[number : number + VOTERS] if number % VOTERS == 1 else ():
                    launcher.submit(None, soon)
                examined(launcher, vote, config)
            return vote
        for config in voters[:VOTERS]:
            launcher.submit(None, config)
        if not list(islice((config for config in voters if examined(launcher, vote, config)), VOTERS)):
            raise InputError(f"No config of {self._name} runs on its inputs: {launcher.first_error}")
        vote.outvoted()  # which raises if nothing is agreed
        return vote


def voters_of(launcher: Launcher) -> list[Config]:
    configs = list(launcher.configs)
    return list(dict.fromkeys([*configs[:: max(len(configs) // VOTERS, 1)], *configs]))


def examined(launcher: Launcher, vote: Vote, config: Config) -> bool:
    with suppress(Failure):
        launcher.require(config)
        vote.examine(config)
        return True
    return False


def _compiled_for(tuner: Any, call: Call) -> str:
    """Roughly what Triton specialises on. A check's deadline is too short to compile each kind of call."""
    parameters = inspect.signature(tuner.base_fn).parameters

    def kind(name: str, value: Any) -> Any:
        if "constexpr" in str(parameters[name].annotation):
            return plain(value)
        return (value == 1, value % 16 == 0) if type(value) is int else type(value)

    return repr([kind(name, value) for name, value in call.named.items() if name in parameters])
