"""Checks and times a registered kernel's configs in this process. A worker holds one of these."""

from collections.abc import Callable
from functools import cached_property

from warptune.kernels.core.space import Config, Space
from warptune.tuner.backends.failures import failure_of
from warptune.tuner.measure import timers
from warptune.tuner.measure.engine import Runner
from warptune.tuner.measure.verification import Fixture, Operands
from warptune.tuner.records import Failure, Trial

KEPT_GRAPHS = 16


class LocalRunner(Runner):
    def __init__(self, address: str) -> None:
        self._address = address
        self.release()

    @cached_property
    def timer(self) -> timers.Timer:
        return timers.timer(self._address)

    @cached_property
    def _queueing_timer(self) -> timers.Timer:
        return timers.timer(self._address, shared=True)

    def release(self) -> None:
        self._operands: Operands | None = None
        self._timed: dict[Config, timers.Timed] = {}

    def prepare(self, space: Space, seed: int, operands: type[Operands] = Fixture) -> None:
        """Plain `Operands` serve for timing alone, and need no reference."""
        self.release()
        self._space, self._operands = space, operands(space.kernel, space.problem, self._address, seed)

    def check(self, built: Trial) -> None:
        assert isinstance(self._operands, Fixture), "prepare comes first"
        try:
            fault = self._operands.fault(self._bind(built.config))
        except Exception as error:
            raise failure_of(error) from error
        if fault is not None:
            raise Failure("wrong", fault)

    def sample(self, config: Config, count: int) -> list[float]:
        if config not in self._timed:
            if len(self._timed) >= KEPT_GRAPHS:
                del self._timed[next(iter(self._timed))]
            run = self._bind(config)
            run()
            timer = self.timer if self._space.kernel.capturable else self._queueing_timer
            self._timed[config] = timer.wrap(run)
        return [self._timed[config]() for _ in range(count)]

    def _bind(self, config: Config) -> Callable[[], object]:
        assert self._operands is not None, "prepare comes first"
        return self._operands.bind(self._space.variants[config.variant].launch, config.knobs)
