"""An autotuned function as a kernel: its name, its description and what its results are valid for."""

import inspect
import re
import warnings
from dataclasses import replace
from functools import cached_property
from typing import Any

from warptune.dropin.arguments import Call
from warptune.dropin.clocks import Clock
from warptune.dropin.memory import Memory
from warptune.dropin.naming import VARIANT, Hashed, Keys, Listing, code_of, text_of
from warptune.kernels.core import registry
from warptune.kernels.core.errors import InputError
from warptune.kernels.core.fields import fields_of
from warptune.kernels.core.hashing import source_hash
from warptune.service.records import KernelDescription, VariantDescription
from warptune.tuner.backends.devices import Attached

SUMMARY = "a Triton kernel under warptune.autotune"


class Identity:
    def __init__(self, tuner: Any) -> None:
        key = [name for name in tuner.keys if name in tuner.arg_names]  # older Tritons ignore the others
        self._tuner, self.keys = tuner, Keys(key, _kinds(tuner.inputs))
        self._methods: dict[type, str] = {}

    @cached_property
    def name(self) -> str:
        """By default the function's, with `.autotune` after it where a declared kernel has that."""
        given, known = self._tuner.name, registry.kernels()
        name = given or re.sub(r"^[^A-Za-z]+|[^\w]", "", self._tuner.base_fn.__name__, flags=re.ASCII)[:55]
        if name in known and known[name].summary != SUMMARY:
            if given:
                raise InputError(f"A kernel named {name!r} is already registered; choose another name.")
            return f"{name}.autotune"
        return name or "kernel"

    def launch(self, function: Any = None) -> Hashed:
        """A variant's launch function, with the source hash that results are stored under."""
        return Hashed(function, lambda: code_of(self._tuner.fn))

    def judges(self) -> list[Any]:
        tuner = self._tuner
        hooks = [tuner.pre_hook, tuner.post_hook]
        return [tuner.reference, tuner.tolerance, tuner.reset_to_zero, tuner.restore_value, hooks]

    def memory(self, call: Call, listing: Listing, local: Attached, clock: Clock) -> Memory | None:
        name = self.name
        try:
            source, judges = self._hashes
            method = self._methods.get(type(clock)) or self._methods.setdefault(type(clock), clock.method)
            # A wrong grid makes configs look wrong, so mending it has to reopen their cases.
            checks = source_hash([judges, text_of(call.kwargs.get("grid"))])
        except InputError as error:
            warnings.warn(f"{error} The results of {name} are not stored.", RuntimeWarning, stacklevel=2)
            return None
        knobs = Listing([*self._tuner.configs, *listing.configs.values()]).knobs
        variant = VariantDescription(VARIANT, local.device.backend, "", knobs, ["listed"], source)
        description = KernelDescription(name, SUMMARY, fields_of(self.keys.problem_type()), [variant])
        fingerprint = replace(local.fingerprint(source), timing=method)
        return Memory(description, self.keys.values(call), listing, local, fingerprint, checks)

    @cached_property
    def _hashes(self) -> tuple[str, str]:
        """Taken once, at the first call: by then the helpers exist, and later a hook's counters move."""
        return source_hash(self.launch()), source_hash(self.judges())


def _kinds(inputs: Any) -> dict[str, type]:
    """The parameters that an annotation or a default shows to be no size."""
    parameters = inspect.signature(inputs).parameters.values() if inputs else ()
    return {
        parameter.name: kind
        for parameter in parameters
        for kind in (bool, str)
        if parameter.annotation in (kind, kind.__name__) or type(parameter.default) is kind
    }
