"""The drop-in's identity, selection and keeper, where a function's differ from a Triton kernel's."""

import inspect
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any

import triton

from warptune.dropin.access import Access
from warptune.dropin.arguments import Call
from warptune.dropin.identity import Identity
from warptune.dropin.keeper import Keeper
from warptune.dropin.naming import Hashed, Listing, code_of
from warptune.dropin.runner import CallRunner
from warptune.dropin.selection import Selection
from warptune.kernels.core.declarations import Backend
from warptune.kernels.core.fields import fields_of
from warptune.kernels.core.space import Config
from warptune.service.records import KernelDescription, VariantDescription
from warptune.service.results import ProblemResults, Results
from warptune.tunables.calls import FlatCall, Problems
from warptune.tunables.launcher import FunctionLauncher
from warptune.tunables.vote import FunctionVote
from warptune.tuner.backends import devices
from warptune.tuner.records import Trial

SUMMARY = "a function under warptune.tunable"
# A function has a variant for each, under its name.
BACKENDS: tuple[Backend, ...] = ("cuda", "cpu")


class FunctionIdentity(Identity):
    def __init__(self, tuner: Any) -> None:
        self._tuner, self.keys = tuner, Problems(tuner.arg_names)

    def launch(self, function: Any = None) -> Hashed:
        return Hashed(function, lambda: _body_of(self._tuner.fn))

    def judges(self) -> tuple[Any, ...]:
        given = self._tuner.warptune.options
        return given.reference, given.tolerance, given.inputs

    @property
    def loads_by_file(self) -> bool:
        return True

    @cached_property
    def access(self) -> Access:
        return Access(set(self._tuner.arg_names), set(self._tuner.arg_names))

    def results(
        self, source: Results, call: Call, listing: Listing, local: devices.Attached
    ) -> ProblemResults:
        knobs, fields = self._tuner.knobs, fields_of(self.keys.problem_type())
        variants = [VariantDescription(name, name, "", knobs, ["listed"], self._code) for name in BACKENDS]
        description = KernelDescription(self.name, SUMMARY, fields, variants, False, True, self.checks)
        # Results with no `inputs` are those of a `warptune tune`, which stand whatever is listed.
        return ProblemResults(source, description, self.keys.values(call), local, "call")


def _body_of(function: Any) -> object:
    """Without the decorator where the source shows it, so that another knob value makes nothing stale."""
    if inspect.isfunction(function) and function is inspect.unwrap(function):
        with suppress(OSError, SyntaxError):
            return code_of(function)
    return function


class FunctionSelection(Selection):
    _call: FlatCall

    def _place(self, configs: Sequence[triton.Config]) -> tuple[Listing, devices.Attached | None]:
        device = self._call.device
        local = devices.gpu(device.index) if device.type == "cuda" else devices.cpu()
        return Listing(configs, device.type), local

    def _new_runner(self) -> CallRunner:
        launcher = FunctionLauncher(self._tuner, self._call, self._configs, self._broken)
        return CallRunner(launcher, FunctionVote(launcher), self._local, self._asked)

    def _build(self, config: Config) -> Trial:
        if config not in self._configs:
            return super()._build(config)
        return self._broken.get(config) or Trial(config)


class FunctionKeeper(Keeper):
    @cached_property
    def identity(self) -> Identity:
        return FunctionIdentity(self._tuner)

    def _selection(self, call: Call, configs: Sequence[triton.Config]) -> Selection:
        return FunctionSelection(self._tuner, self.identity, call, configs)
