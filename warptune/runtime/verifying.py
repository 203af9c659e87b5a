"""A user's config is launched on a problem only once it has passed there.

This makes that check, and stores it.
"""

from collections.abc import Hashable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._device import _device_constructors

from warptune import api
from warptune.kernels.core.declarations import Kernel
from warptune.kernels.core.errors import WarptuneError, warn
from warptune.kernels.core.fields import format_values
from warptune.kernels.core.space import Config, Space
from warptune.service.lookup.answers import Pick, has_passed
from warptune.service.records import Ranking
from warptune.service.results import ProblemResults
from warptune.settings import settings
from warptune.tuner.backends.failures import explain
from warptune.tuner.measure.local import LocalRunner
from warptune.tuner.records import Failure, Trial

MAX_REMEMBERED = 2**16
# A check holds the inputs twice, and the reference's wider copies. Linux ends a process that takes too much.
MEMORY_FACTOR = 8

# This process's checks, for when they cannot be stored.
_checked: dict[Hashable, dict[Config, Trial]] = {}
api.on_tuned.append(_checked.clear)


class Gate:
    """Admits a config that has passed on this problem, and checks one that has not.

    Where no check can run, only the untuned choice is admitted. `put_off` says that a later call could check.
    """

    def __init__(self, ranking: Ranking, *, may_run: bool) -> None:
        self._ranking, self._may_run = ranking, may_run
        self._is_able = True
        self.put_off = False

    def admits(self, choice: Pick) -> bool:
        if self._has_passed(choice):
            return True
        if (trial := self._recall(choice.built.config)) is None and self._may_run and self._is_able:
            trial = self._check(choice.built)
        self.put_off |= trial is None and not self._may_run
        return choice.ranked is None if trial is None else trial.status == "ok"

    def _has_passed(self, choice: Pick) -> bool:
        return has_passed(self._ranking, choice)

    def _recall(self, config: Config) -> Trial | None:
        return None

    def _check(self, built: Trial) -> Trial | None:
        """None where nothing was established."""
        raise NotImplementedError


class Verifier(Gate):
    """Checks run on inputs of the kernel's own making, never on the caller's."""

    def __init__(self, known: ProblemResults, space: Space, ranking: Ranking, *, may_run: bool) -> None:
        super().__init__(ranking, may_run=may_run)
        self._known, self._space = known, space
        self._key = (space.kernel, known.local.device.id, space.problem)

    @property
    def failed(self) -> dict[Config, Trial]:
        return {
            config: trial for config, trial in _checked.get(self._key, {}).items() if trial.status != "ok"
        }

    def _has_passed(self, choice: Pick) -> bool:
        return self._space.variants[choice.built.config.variant].any_size or super()._has_passed(choice)

    def _recall(self, config: Config) -> Trial | None:
        return _checked.get(self._key, {}).get(config)

    def _check(self, built: Trial) -> Trial | None:
        kernel, local = self._space.kernel, self._known.local
        runner = LocalRunner(local.address)
        _synchronise(local.address)  # an earlier kernel's error is no config's
        try:
            if local.address == "cpu" and MEMORY_FACTOR * kernel.bytes(self._space.problem) > (
                local.device.memory_bytes or 0
            ):
                raise MemoryError("its reference might not fit")
            with plain_modes(local.address):
                runner.prepare(self._space, 0)
                runner.check(built)
        except Failure as failure:
            if not failure.out_of_memory:
                return self._refuted(failure.trial(built.config, built.launches, "check"), failure.__cause__)
            cause = failure.reason
        except Exception as error:
            cause = explain(error)
        else:
            return self._keep(Trial(built.config, launches=built.launches, stage="check"))
        self._is_able = False
        asked = f"{kernel.name} {format_values(self._known.values)}"
        warn(f"warptune cannot check {asked}, so it runs untuned: {cause}")
        return None

    def _refuted(self, trial: Trial, error: BaseException | None) -> Trial:
        """An exception may be this machine's fault alone, so it is not stored, unless it has ended the
        context."""
        if isinstance(error, WarptuneError):
            raise error
        try:
            _synchronise(self._known.local.address)
        except RuntimeError:
            self._keep(trial)
            raise
        set_aside(self._space.kernel, trial.config, trial.reason)
        return self._keep(trial, store=trial.status == "wrong")

    def _keep(self, trial: Trial, store: bool = True) -> Trial:
        if len(_checked) >= MAX_REMEMBERED:
            _checked.clear()
        _checked.setdefault(self._key, {})[trial.config] = trial
        # Another default dtype still reaches some operations, so that verdict is no other process's.
        if store and settings().configs is None and torch.get_default_dtype() == torch.float32:
            self._known.add([self._known.result(trial, checked_against="reference")])
            self._known.source.send()
        return trial


def set_aside(kernel: Kernel, config: Config, reason: str) -> None:
    warn(f"warptune set aside {kernel.name}'s config {config}: {reason}")


@contextmanager
def plain_modes(address: str) -> Iterator[None]:
    """As in a worker, whatever the caller has switched on."""
    matmul: Any = torch.backends.mkldnn.matmul if address == "cpu" else torch.backends.cuda.matmul  # type: ignore[attr-defined]
    with ExitStack() as stack:
        stack.enter_context(torch.inference_mode(False))
        stack.enter_context(torch.no_grad())
        stack.enter_context(torch.autocast(address.partition(":")[0], enabled=False))
        if torch.get_default_dtype() != torch.float32 or torch.get_default_device().type != "cpu":
            stack.enter_context(_UsualDefaults())
        if matmul.fp32_precision not in ("none", "ieee"):  # other threads gain precision meanwhile
            stack.callback(setattr, matmul, "fp32_precision", matmul.fp32_precision)
            matmul.fp32_precision = "ieee"
        yield


class _UsualDefaults(TorchFunctionMode):
    """For this thread alone, which torch.set_default_dtype is not."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func not in _device_constructors() or any(isinstance(x, torch.Tensor) for x in args):
            return func(*args, **kwargs)
        kwargs = kwargs | {"device": kwargs.get("device", "cpu")}
        made = func(*args, **kwargs)
        if kwargs.get("dtype") is None and made.dtype == torch.get_default_dtype() != torch.float32:
            return func(*args, **kwargs | {"dtype": torch.float32})
        return made


def _synchronise(address: str) -> None:
    if address != "cpu":
        torch.cuda.current_stream().synchronize()
