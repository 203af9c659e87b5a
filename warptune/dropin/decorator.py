"""The decorator, and the subclass of Triton's `Autotuner` that it makes.

Triton's `run` still builds the key, prunes and launches. Ours takes over where it would look in its disk
cache. The store, the search and the client are imported at the first new key, not with this module.
"""

import math
import re
import sys
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal

import torch
import triton
from triton.runtime.autotuner import Autotuner as TritonAutotuner

from warptune.kernels.core.errors import InputError, listing, quoted, warn
from warptune.service.tuning import DEFAULT_TRIALS

if TYPE_CHECKING:
    from warptune.dropin.identity import Identity

ON_MISS = ("tune", "nearest", "error")


def autotune(
    configs: Sequence[triton.Config],
    key: Sequence[str],
    prune_configs_by: dict[str, Any] | None = None,
    reset_to_zero: Sequence[str] | None = None,
    restore_value: Sequence[str] | None = None,
    pre_hook: Callable[..., object] | None = None,
    post_hook: Callable[..., object] | None = None,
    warmup: int | None = None,
    rep: int | None = None,
    use_cuda_graph: bool = False,
    do_bench: Callable[..., Any] | None = None,
    cache_results: bool = False,
    *,
    name: str | None = None,
    reference: Callable[[dict[str, Any]], Any] | None = None,
    tolerance: tuple[float, float] | None = None,
    trials: int = DEFAULT_TRIALS,
    on_miss: Literal["tune", "nearest", "error"] = "tune",
    inputs: Callable[..., Any] | None = None,
) -> Callable[[Any], Any]:
    """`triton.autotune`, with results that are checked, stored and shared.

    name:      what the results are stored under; by default the function's name.
    reference: `reference(args)` gets the arguments by name, and returns the expected outputs by name.
               Without it the configs are checked against each other.
    tolerance: `(rtol, atol)` for float outputs; the default follows their dtype.
    trials:    the most configs to measure for a key. A longer list is searched.
    on_miss:   at a key with no stored winner: "tune", take the "nearest" one, or raise an "error".
    inputs:    `inputs(*key, device)` returns `(grid, arguments)`, so that `warptune tune` can name it.
    """
    _check_options(name, tolerance, trials, on_miss, reference=reference, inputs=inputs)
    caller = sys._getframe(1).f_globals

    def decorate(fn: Any) -> Autotuner:
        if not hasattr(fn, "arg_names"):
            raise InputError(f"warptune.autotune goes above @triton.jit, but was put on {quoted(fn)}.")
        tuner = Autotuner(
            fn, fn.arg_names, configs, key, reset_to_zero, restore_value,
            pre_hook=pre_hook, post_hook=post_hook, prune_configs_by=prune_configs_by, warmup=warmup, rep=rep,
            use_cuda_graph=use_cuda_graph, do_bench=do_bench, cache_results=cache_results,
        )  # fmt: skip
        tuner.name, tuner.reference, tuner.inputs = name, reference, inputs
        tuner.tolerance, tuner.trials, tuner.on_miss = tolerance, trials, on_miss
        if inputs is not None:
            from warptune.dropin.registration import register

            register(tuner, caller)
        return tuner

    return decorate


class _ThisThread(threading.local):
    nargs: dict[str, Any] | None = None
    call: tuple[tuple[Any, ...], dict[str, Any]] | None = None


class _JustThisOnce(Exception):
    """Leaves Triton's `run`, which launches only what is in its cache."""


class Autotuner(TritonAutotuner):
    """`origin` and `checked_against` describe the choice at the last new key, as `configs_timings` does."""

    name: str | None = None
    reference: Callable[[dict[str, Any]], Any] | None = None
    inputs: Callable[..., Any] | None = None
    tolerance: tuple[float, float] | None = None
    trials, on_miss = DEFAULT_TRIALS, "tune"
    origin: str | None = None
    checked_against: str | None = None

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        self._thread, self._lock = _ThisThread(), threading.RLock()
        super().__init__(*args, **kwargs)
        self._triton_caches: bool = self.cache_results  # type: ignore[has-type]
        self.cache_results = True

    @property
    def nargs(self) -> dict[str, Any] | None:
        """Triton keeps a call's arguments here, where a second thread would replace them."""
        return self._thread.nargs

    @nargs.setter
    def nargs(self, value: dict[str, Any] | None) -> None:
        self._thread.nargs = value

    def run(self, *args: Any, **kwargs: Any) -> Any:
        thread = self._thread
        thread.call = args, kwargs
        try:
            return super().run(*args, **kwargs)
        except _JustThisOnce as once:
            self.best_config = config = once.args[0]
        finally:
            thread.call = thread.nargs = None
        return self.launch(config, args, kwargs)

    def launch(
        self, config: triton.Config, args: Sequence[Any], kwargs: Mapping[str, Any], **instead: Any
    ) -> Any:
        if config.pre_hook is not None:
            config.pre_hook(
                {**dict(zip(self.arg_names, args, strict=False)), **kwargs, **config.all_kwargs()}
            )
        return self.fn.run(*args, **{**kwargs, **instead}, **config.all_kwargs())

    def check_disk_cache(self, tuning_key: Any, configs: Sequence[triton.Config], bench_fn: Any) -> bool:
        """Puts the key's winner into `cache`, and says whether that took no timing."""
        from warptune.dropin.arguments import Call

        assert self._thread.call is not None, "only run calls this"
        call = Call(self.arg_names, *self._thread.call)
        if not self._is_ours(call.pointers):
            if self._triton_caches:
                return bool(super().check_disk_cache(tuning_key, configs, bench_fn))
            bench_fn()
            return False
        if conflicts := call.kwargs.keys() & {name for config in configs for name in config.kwargs}:
            raise InputError(
                f"Conflicting meta-parameters: {listing(conflicts)}; the configs set them already."
            )
        from warptune.dropin.selection import Selection

        with self._lock:
            if tuning_key in self.cache:  # another thread was first
                return True
            began = time.monotonic()
            choice = Selection(self, self.identity, call, configs).choose()
            self.origin, self.checked_against = choice.origin, choice.checked_against
            if not choice.lasting:
                raise _JustThisOnce(choice.config)
            self.configs_timings, self.bench_time = choice.timings, time.monotonic() - began
            self.cache[tuning_key] = choice.config
        if not call.kwargs.get("warmup"):
            # Triton does this after it tunes. Here the first call is the same whatever was stored.
            self.pre_hook(call.named | choice.config.all_kwargs(), reset_only=True)
        return choice.origin != "tuned"

    @cached_property
    def identity(self) -> "Identity":
        from warptune.dropin.identity import Identity

        return Identity(self)

    def _is_ours(self, pointers: dict[str, Any]) -> bool:
        """Other makes of device are left to Triton, and so are arguments that cannot be copied."""
        if not triton.knobs.runtime.interpret and (torch.version.hip or not torch.cuda.is_available()):
            return False
        foreign = [label for label, x in pointers.items() if not isinstance(x, torch.Tensor)]
        if foreign and not self._thread.call[1].get("warmup"):  # type: ignore[index]
            warn(
                f"The argument {foreign[0]} of {self.base_fn.__name__} is no torch tensor, "
                "so Triton tunes it, on the real arguments."
            )
            return False
        return True


def _check_options(name: Any, tolerance: Any, trials: Any, on_miss: Any, **functions: Any) -> None:
    if name is not None and not (isinstance(name, str) and re.fullmatch(r"[A-Za-z][\w.-]{0,63}", name, re.A)):
        raise InputError(
            f"name={quoted(name)} must be up to 64 letters, digits, '_', '.' and '-', starting with a letter."
        )
    if tolerance is not None and not (
        isinstance(tolerance, tuple | list)
        and len(tolerance) == 2
        and all(isinstance(x, int | float) and 0 <= x < math.inf for x in tolerance)
    ):
        raise InputError(f"tolerance={quoted(tolerance)} must be (rtol, atol), both finite and not negative.")
    if isinstance(trials, bool) or not isinstance(trials, int) or trials < 1:
        raise InputError(f"trials={quoted(trials)} must be a whole number, 1 or more.")
    if on_miss not in ON_MISS:
        raise InputError(f"on_miss={quoted(on_miss)} is not supported; choose from {listing(ON_MISS)}.")
    for argument, function in functions.items():
        if function is not None and not callable(function):
            raise InputError(f"{argument}={quoted(function)} must be a function.")
