"""An autotuned function as a kernel: its name, its description and what its results are valid for."""

import inspect
import re
from functools import cached_property
from typing import Any

from warptune.dropin.access import Access, access_of
from warptune.dropin.arguments import Call
from warptune.dropin.naming import VARIANT, Hashed, Keys, Listing, code_of, text_of
from warptune.kernels.core import registry
from warptune.kernels.core.errors import InputError
from warptune.kernels.core.fields import fields_of
from warptune.kernels.core.hashing import digest, source_hash
from warptune.service.exchange.standalone import modules_of
from warptune.service.records import KernelDescription, VariantDescription
from warptune.service.results import ProblemResults, Results
from warptune.tuner.backends import triton_internals
from warptune.tuner.backends.devices import Attached

SUMMARY = "a Triton kernel under warptune.autotune"


class Identity:
    """Its hashes are taken once, at the first call: by then the helpers exist."""

    def __init__(self, tuner: Any) -> None:
        key = [name for name in tuner.keys if name in tuner.arg_names]  # older Tritons ignore the others
        self._tuner, self.keys = tuner, Keys(key, _kinds(tuner.warptune.options.inputs))

    @cached_property
    def name(self) -> str:
        """By default the function's, with `.autotune` after it where a declared kernel has that."""
        given = self._tuner.warptune.options.name
        own = re.sub(r"^[^A-Za-z]+|[^\w]", "", self._tuner.base_fn.__name__, flags=re.ASCII)[:55]
        name = given or self._tuner.warptune.options.default_name or own
        if name in registry.names() and not getattr(registry.loaded().get(name), "drop_in", False):
            if given:
                raise InputError(f"A kernel named {name!r} is already registered; choose another name.")
            return f"{name}.autotune"
        return name or "kernel"

    def launch(self, function: Any = None) -> Hashed:
        """A variant's launch function, with the source hash that results are stored under."""
        return Hashed(function, lambda: code_of(self._tuner.fn))

    def judges(self) -> tuple[Any, ...]:
        tuner, given = self._tuner, self._tuner.warptune.options
        hooks = [tuner.pre_hook, tuner.post_hook]
        return given.reference, given.tolerance, tuner.reset_to_zero, tuner.restore_value, hooks, given.inputs

    @cached_property
    def checks(self) -> str:
        """A hash of the judges. A name that is only the function's needs a mark of the module as well."""
        given, judged = self._tuner.warptune.options, source_hash(self.judges())
        if given.name or "." in self.name.removesuffix(".autotune"):
            return judged
        by_file, as_imported = modules_of(self._tuner.base_fn)
        return f"{judged}.{digest(by_file if self.loads_by_file else as_imported)[:8]}"

    @property
    def loads_by_file(self) -> bool:
        """Whether commands may load it from its file."""
        return bool(self._tuner.warptune.options.inputs)

    @cached_property
    def access(self) -> Access:
        try:
            return access_of(self._tuner.base_fn)
        except Exception:  # code that cannot be followed may do anything
            return Access(set(self._tuner.arg_names), set(self._tuner.arg_names))

    @cached_property
    def timing(self) -> str:
        benchmark = triton_internals.own_benchmark(self._tuner)
        return f"do-bench-{source_hash(benchmark)[:12]}" if benchmark else ""

    def results(self, source: Results, call: Call, listing: Listing, local: Attached) -> ProblemResults:
        code, checks = self._code, self.checks
        knobs = Listing([*self._tuner.configs, *listing.configs.values()]).knobs
        variant = VariantDescription(VARIANT, local.device.backend, "", knobs, ["listed"], code)
        fields = fields_of(self.keys.problem_type())
        description = KernelDescription(
            self.name, SUMMARY, fields, [variant], False, True, checks, self.timing
        )
        # A wrong grid makes configs look wrong, so mending it has to reopen their cases.
        grid = source_hash(text_of(call.kwargs.get("grid")))
        return ProblemResults(source, description, self.keys.values(call), local, grid, self.timing)

    @cached_property
    def _code(self) -> str:
        return source_hash(self.launch())


def _kinds(inputs: Any) -> dict[str, type]:
    """The parameters that an annotation or a default shows to be no size."""
    parameters = inspect.signature(inputs).parameters.values() if inputs else ()
    return {
        parameter.name: kind
        for parameter in parameters
        for kind in (bool, str)
        if parameter.annotation in (kind, kind.__name__) or type(parameter.default) is kind
    }
