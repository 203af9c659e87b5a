"""The decorator, and the subclass of Triton's `Autotuner` that it makes.

Triton's `run` still builds the key, prunes and launches. Ours takes over where it would look in its disk
cache. The store, the search and the client are imported at the first new key, not with this module.
"""

import functools
import sys
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal

import torch
import triton
from torch.utils._python_dispatch import _disable_current_modes
from triton.runtime.autotuner import Autotuner as TritonAutotuner

from warptune.dropin import journal
from warptune.dropin.arguments import Call
from warptune.dropin.options import Options, check_options
from warptune.kernels.core.errors import InputError, WarptuneError, listing, quoted, warn
from warptune.service.tuning import DEFAULT_TRIALS

if TYPE_CHECKING:
    from warptune.dropin.identity import Identity
    from warptune.dropin.selection import Selection

# While a key's data cannot tell configs apart, so many calls in a row look again, and then ever fewer.
EAGER_CALLS = 8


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
    tolerance: `(rtol, atol)` for float outputs; the default follows the kernel's arithmetic.
    trials:    the most configs to measure for a key. A longer list is searched.
    on_miss:   at a key with no stored winner: "tune", take the "nearest" one, or raise an "error".
    inputs:    `inputs(*key, device)` returns `(grid, arguments)`, so that `warptune tune` can name it.
    """
    options = Options(trials, name, reference, tolerance, on_miss, inputs)
    check_options(vars(options))
    caller = sys._getframe(1).f_globals

    def decorate(fn: Any) -> Autotuner:
        if not hasattr(fn, "arg_names"):
            raise InputError(f"warptune.autotune goes above @triton.jit, but was put on {quoted(fn)}.")
        tuner = Autotuner(
            fn, fn.arg_names, configs, key, reset_to_zero, restore_value,
            pre_hook=pre_hook, post_hook=post_hook, prune_configs_by=prune_configs_by, warmup=warmup, rep=rep,
            use_cuda_graph=use_cuda_graph, do_bench=do_bench, cache_results=cache_results,
        )  # fmt: skip
        tuner.tuning = options
        if inputs is not None:
            from warptune.dropin.building import Built
            from warptune.dropin.registration import register

            register(tuner, caller, Built(tuner))
        return tuner

    return decorate


def adopt(tuner: Any, given: Callable[[], Mapping[str, Any]]) -> None:
    """Makes one of Triton's autotuners ours, whatever its subclass. Its options are `given` at first use."""
    if not isinstance(tuner, Autotuner):
        with suppress(TypeError):  # a class that we cannot derive from stays as it is
            tuner.__class__ = _above(tuner.__class__)
            tuner._take_over(given)


@functools.cache
def _above(subclass: Any) -> type:
    if subclass is TritonAutotuner:
        return Autotuner
    return type(subclass.__name__, (Autotuner, subclass), {"__module__": subclass.__module__})


class _ThisThread(threading.local):
    nargs: dict[str, Any] | None = None
    call: tuple[tuple[Any, ...], dict[str, Any]] | None = None


class _JustThisOnce(Exception):
    """Leaves Triton's `run`, which launches only what is in its cache."""


class Autotuner(TritonAutotuner):
    """`origin` and `checked_against` describe the choice at the last new key, as `configs_timings` does.

    It may stand above another library's subclass, whose attributes its own names must not hide.
    """

    origin: str | None = None
    checked_against: str | None = None

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._take_over(dict)

    def _take_over(self, given: Callable[[], Mapping[str, Any]]) -> None:
        self._given_options, self._this_thread, self._key_lock = given, _ThisThread(), threading.RLock()
        self._blind_calls: dict[Any, tuple[int, triton.Config]] = {}
        names = [*self.reset_to_zero, *self.restore_value]
        if names and not self.user_defined_pre_hook:
            self.pre_hook: Any = _passing_over_none(self.pre_hook, names)
        if self.restore_value and not self.user_defined_post_hook:
            self.post_hook: Any = _passing_over_none(self.post_hook, names)

    @cached_property
    def tuning(self) -> Options:
        return Options(**{"trials": DEFAULT_TRIALS, **self._given_options()})

    @cached_property
    def identity(self) -> "Identity":
        from warptune.dropin.identity import Identity

        return Identity(self)

    @property
    def cache_results(self) -> bool:
        """So that Triton calls `check_disk_cache`. What was asked for stays in the instance's dict."""
        return True

    @cache_results.setter
    def cache_results(self, value: bool) -> None:
        self.__dict__["cache_results"] = value

    @property
    def nargs(self) -> dict[str, Any] | None:
        """Triton keeps a call's arguments here, where a second thread would replace them."""
        return self._this_thread.nargs

    @nargs.setter
    def nargs(self, value: dict[str, Any] | None) -> None:
        self._this_thread.nargs = value

    def run(self, /, *args: Any, **kwargs: Any) -> Any:
        for observe in journal.on_launch:
            with _disable_current_modes():
                observe(self, Call(self.arg_names, args, kwargs))
        thread = self._this_thread
        thread.call = args, kwargs
        try:
            return super().run(*args, **kwargs)
        except _JustThisOnce as once:
            self.best_config, call = once.args
        finally:
            thread.call = thread.nargs = None
        return call.launch(self.fn, self.best_config)

    def prune_configs(self, kwargs: dict[str, Any]) -> list[triton.Config]:
        """Within `run`, a lone config is listed twice: from 3.8 on, Triton would launch it without us."""
        pruned = list(super().prune_configs(kwargs))
        if self._this_thread.call is None:
            return pruned
        self._this_thread.call = tuple((self.nargs or {}).values()), kwargs  # as a subclass has left them
        return [*pruned, *pruned] if len(pruned) == 1 else pruned

    def check_disk_cache(self, tuning_key: Any, configs: Sequence[triton.Config], bench_fn: Any) -> bool:
        """Puts the key's winner into `cache`, and says whether that took no timing."""
        assert self._this_thread.call is not None, "only run calls this"
        call, began = Call(self.arg_names, *self._this_thread.call), time.monotonic()
        if conflicts := call.kwargs.keys() & {name for config in configs for name in config.kwargs}:
            raise InputError(
                f"Conflicting meta-parameters: {listing(conflicts)}; the configs set them already."
            )
        with self._key_lock:
            if tuning_key in self.cache:  # another thread was first
                return True
            calls, config = self._blind_calls.get(tuning_key, (0, None))
            if calls > EAGER_CALLS and calls & (calls - 1):
                self._blind_calls[tuning_key] = calls + 1, config
                raise _JustThisOnce(config, call)
            if isinstance(selection := self._selection(call, configs), str):
                found = self._leave_to_triton(tuning_key, configs, bench_fn)
                entry = journal.Entry("triton", time.monotonic() - began, False, note=selection)
                journal.add(self.identity.name, (id(self), tuning_key), entry)
                return found
            with _disable_current_modes():  # selective checkpointing would replay our operations' results
                choice = selection.choose()
            self.origin, self.checked_against = choice.origin, choice.checked_against
            seconds, checked = time.monotonic() - began, choice.checked_against is not None
            entry = journal.Entry(choice.origin, seconds, checked, choice.wrong, choice.note)
            journal.add(self.identity.name, (id(self), tuning_key), entry)
            if choice.blind:
                self._blind_calls[tuning_key] = calls + 1, choice.config
                if calls == EAGER_CALLS:
                    warn(choice.note)
            elif choice.lasting:
                self.configs_timings, self.bench_time = choice.timings, seconds
                self.cache[tuning_key] = choice.config
        if (choice.lasting or choice.blind) and not (calls or call.kwargs.get("warmup")):
            # Triton does this after it tunes. Here the first call is the same whatever was stored.
            self.pre_hook(call.named | choice.config.all_kwargs(), reset_only=True)
        if not choice.lasting:
            raise _JustThisOnce(choice.config, call)
        return choice.origin != "tuned"

    def _selection(self, call: Call, configs: Sequence[triton.Config]) -> "Selection | str":
        """Or else why the call is left to Triton."""
        if not triton.knobs.runtime.interpret and (torch.version.hip or not torch.cuda.is_available()):
            return "On this make of device, Triton tunes."
        from warptune.dropin.selection import Selection

        name, foreign = self.base_fn.__name__, call.foreign
        try:
            if not foreign or call.kwargs.get("warmup"):
                return Selection(self, self.identity, call, configs)
            cause = f"The argument {foreign[0]} of {name} is no torch tensor, or no plain one"
        except WarptuneError:
            raise
        except Exception as error:
            cause = f"warptune cannot describe {name} ({type(error).__name__}: {error})"
        warn(reason := f"{cause}, so Triton tunes it, on the real arguments.")
        return reason

    def _leave_to_triton(self, tuning_key: Any, configs: Sequence[triton.Config], bench_fn: Any) -> bool:
        if all(config is configs[0] for config in configs):
            self.cache[tuning_key] = configs[0]
            return True
        if vars(self)["cache_results"]:
            return bool(super().check_disk_cache(tuning_key, configs, bench_fn))
        bench_fn()
        return False


def _passing_over_none(hook: Callable[..., Any], names: list[str]) -> Callable[..., Any]:
    """Before 3.8, Triton's own hooks fail on an optional tensor that is None."""

    @functools.wraps(hook)  # which also keeps its source hash
    def safe(args: dict[str, Any], *more: Any, **keywords: Any) -> Any:
        return hook(args | {x: torch.empty(0) for x in names if args.get(x) is None}, *more, **keywords)

    return safe
