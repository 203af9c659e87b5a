"""Compiles and launches one call's configs on private copies of its arguments, with Triton's hooks."""

from collections.abc import Iterator, Mapping
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import Any

import triton

from warptune.dropin.arguments import Call, Copies, parameter_of
from warptune.dropin.compiles import Compiles
from warptune.kernels.core.space import Config
from warptune.kernels.core.threads import run_all
from warptune.tuner.backends import compiling, triton_internals, triton_sharing
from warptune.tuner.backends.failures import explain, failure_of, is_out_of_memory
from warptune.tuner.records import Device, Failure, Launch, Trial


class Launcher(Compiles):
    def __init__(self, tuner: Any, real: Call, configs: Mapping[Config, triton.Config]) -> None:
        super().__init__(tuner.fn, configs)
        self.tuner, self.configs, self.access = tuner, configs, tuner.warptune.identity.access
        self._has_own_hooks = tuner.user_defined_pre_hook or tuner.user_defined_post_hook
        written = {*self.access.written, *tuner.reset_to_zero}
        has_code = (
            self._has_own_hooks
            or tuner.warptune.options.reference
            or any(x.pre_hook for x in configs.values())
        )
        self.copies = Copies(real, lambda label: bool(has_code) or parameter_of(label) in written)
        self._built: dict[Config, Any] = {}
        self._errors: dict[Config, Exception] = {}
        self._grids: dict[Config, tuple[int, ...]] = {}
        self._described: dict[Config, tuple[Launch, ...]] = {}
        self._start_driver()

    def _start_driver(self) -> None:
        if not triton.knobs.runtime.interpret:
            triton_internals.start_driver()  # or every thread would build one

    @property
    def first_error(self) -> Exception | None:
        """Of the compiler, in the list's order, for when no config compiles."""
        return next((self._errors[config] for config in self.configs if config in self._errors), None)

    def submit(self, _space: Any, config: Config) -> Future[Trial]:
        if config not in self._submitted:
            call, chosen = self.copies.call, self.configs[config]
            if chosen.pre_hook is not None and call.has_descriptor:
                call = call.mapped(lambda _, x: x)
                chosen.pre_hook(call.named | chosen.all_kwargs())
            self._submitted[config], self._waiting[config] = Future(), call
        return self._submitted[config]

    def require(self, config: Config) -> None:
        """Raises `Failure` for a config that does not compile, or does not fit the device."""
        built = self.submit(None, config)
        self.finish()
        if (trial := built.result()).status != "ok":
            raise Failure(trial.status, trial.reason, trial.out_of_memory)
        try:
            triton_internals.load(self._built[config])
        except triton.OutOfResources as error:
            raise self.blame(config, error) from error

    def close(self) -> None:
        try:
            self.copies.close()
        finally:
            vars(self.copies).clear()
            self._errors.clear()
            self._waiting.clear()

    def blame(self, config: Config, error: Exception) -> Failure:
        self._errors[config] = error
        if is_out_of_memory(error):
            return failure_of(error)
        return Failure(
            "out_of_resources" if isinstance(error, triton.OutOfResources) else "compile_error",
            explain(error),
        )

    def launch(self, config: Config) -> None:
        """All that a real call would do."""
        call, chosen = self.copies.call, self.configs[config]

        def grid(meta: Mapping[str, Any]) -> Any:
            given = call.kwargs["grid"]
            self._grids[config] = sizes = given(meta) if callable(given) else given
            return sizes

        call.launch(self.tuner.fn, chosen, grid=grid)

    def reset(self, config: Config | None = None) -> None:
        """As before a key's first real call."""
        chosen = self.configs[config or next(iter(self.configs))]
        self.tuner.pre_hook(self.copies.call.named | chosen.all_kwargs(), reset_only=True)

    def prepare(self) -> None:
        """All that comes before a launch of the first config."""
        self.reset()
        if (first := next(iter(self.configs.values()))).pre_hook is not None:
            first.pre_hook(self.copies.call.named | first.all_kwargs())

    @contextmanager
    def hooks(self, config: Config) -> Iterator[None]:
        """The tuner's own, which serve tuning alone. Copies need no `restore_value`."""
        if not self._has_own_hooks:
            self.reset(config)
            yield
            return
        named = self.copies.call.named | self.configs[config].all_kwargs()
        self.tuner.pre_hook(named)
        try:
            yield
        except Exception as error:
            self.tuner.post_hook(named, exception=error)
            raise
        self.tuner.post_hook(named, exception=None)

    def launches(self, device: Device) -> dict[Config, tuple[Launch, ...]]:
        """Registers, shared memory and occupancy of the configs that ran, where the model knows the GPU."""

        def describe(config: Config) -> tuple[Launch, ...]:
            with suppress(Exception):
                return (compiling.describe(self._built[config], (), device),)
            return ()

        new = [config for config in self._grids if config in self._built and config not in self._described]
        self._described.update(
            zip(new, run_all([partial(describe, x) for x in new], self.width), strict=True)
        )
        return {
            config: tuple(replace(x, grid=tuple(map(int, grid))) for x in self._described.get(config, ()))
            for config, grid in self._grids.items()
        }

    def _build(self, call: Call, config: Config) -> Trial:
        try:
            self._enter_device()
            self._built[config] = build(self.tuner, call, self.configs[config])
        except Exception as error:
            return self.blame(config, error).trial(config)
        if next(iter(self._built.copy())) is config and self._built[config] is not None:
            triton_sharing.build_launcher(self._built[config])  # while the others compile
        return Trial(config)


def build(tuner: Any, call: Call, config: triton.Config) -> Any:
    """Compiles just what the launch would. The interpreter has nothing to compile, and gives None."""
    return tuner.fn.run(*call.args, **{**call.kwargs, "warmup": True}, **config.all_kwargs())
