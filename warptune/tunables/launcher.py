"""Calls a function's configs on private copies of its arguments."""

from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future
from contextlib import contextmanager
from typing import Any, cast

import triton

from warptune.dropin.launcher import Launcher
from warptune.dropin.runner import is_device_error
from warptune.kernels.core.declarations import Knobs
from warptune.kernels.core.space import Config
from warptune.tunables.calls import FlatCall
from warptune.tuner.backends.failures import failure_of
from warptune.tuner.measure.verification import seeded
from warptune.tuner.records import Failure, Trial


class FunctionLauncher(Launcher):
    """Nothing is compiled ahead: a function compiles what it needs when it is first checked.

    `returned` is the last launch's result, and `failed` gets the trial of each config that raises.
    """

    def __init__(
        self, tuner: Any, real: FlatCall, configs: Mapping[Config, triton.Config], failed: dict[Config, Trial]
    ) -> None:
        super().__init__(tuner, real, configs)
        self.width, self.address, self.failed = 1, str(real.device), failed
        self.returned: Any = None
        self._args: tuple[Any, ...]
        self._kwargs: dict[str, Any]
        self._instead: Callable[[], object] | None = None
        self._bind()

    def _start_driver(self) -> None:
        pass

    def submit(self, _space: Any, config: Config) -> Future[Trial]:
        built = Future[Trial]()
        built.set_result(Trial(config))
        return built

    def require(self, config: Config) -> None:
        pass

    def close(self) -> None:
        self.returned, self._args, self._kwargs = None, (), {}
        super().close()

    def blame(self, config: Config, error: Exception) -> Failure:
        failure = failure_of(error)
        self._errors[config], self.failed[config] = error, failure.trial(config)
        return failure

    def call_with(self, knobs: Knobs) -> Any:
        return self.tuner.fn(*self._args, **self._kwargs, **knobs)

    def call_anew(self, function: Callable[..., Any]) -> Any:
        self._bind()
        return function(*self._args, **self._kwargs)

    @contextmanager
    def launching(self, run: Callable[[], object]) -> Iterator[None]:
        """Meanwhile every launch is this one."""
        self._instead = run
        try:
            yield
        finally:
            self._instead = None

    @contextmanager
    def hooks(self, config: Config) -> Iterator[None]:
        """What is not timed. Every launch draws the same random numbers, and the caller's are kept."""
        self.returned = None
        self._bind()
        with seeded(self.address, 0):
            yield

    def launch(self, config: Config) -> None:
        try:
            self.returned = self._instead() if self._instead else self.call_with(self.configs[config].kwargs)
        except Exception as error:
            if is_device_error(error):
                raise
            raise self.blame(config, error) from error

    def _bind(self) -> None:
        self._args, self._kwargs = self.tuner.spread(cast(FlatCall, self.copies.call).arguments())
