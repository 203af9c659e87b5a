"""The decorator, and the subclass of Triton's `Autotuner` that it makes.

At a new key, Triton's `run` still builds it, prunes and launches. Ours takes over where it would look in its
disk cache. The store, the search and the client are imported at the first new key, not with this module. All
of our state is in one attribute, `warptune`, since every other name may be a subclass's.
"""

import functools
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal

import triton
from torch.utils._python_dispatch import _disable_current_modes
from triton.runtime.autotuner import Autotuner as TritonAutotuner

from warptune.dropin import journal
from warptune.dropin.arguments import Call
from warptune.dropin.keeper import Keeper
from warptune.dropin.options import Options, check_options
from warptune.kernels.core.errors import InputError, quoted
from warptune.service.tuning import DEFAULT_TRIALS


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
        tuner.warptune.options = options
        if inputs is not None:
            from warptune.dropin.building import Built
            from warptune.dropin.registration import register

            register(tuner, caller, Built(tuner))
        return tuner

    return decorate


def adopt(tuner: Any, given: Callable[[], Mapping[str, Any]]) -> None:
    """Makes one of Triton's autotuners ours, whatever its subclass. Its options are `given` at first use."""
    if isinstance(tuner, _Overriding):
        return
    try:
        tuner.__class__ = _above(tuner.__class__)
    except TypeError as error:
        note = f"Triton tunes the kernels of {type(tuner).__name__}, which cannot be derived from ({error})."
        journal.notes[note] = None
    else:
        tuner.warptune = Keeper(tuner, given, has_own_run=isinstance(tuner, _AboveOwnRun))


class _Reported:
    """A field of the last choice. Whatever a subclass keeps under the same name comes first."""

    def __set_name__(self, _owner: type, name: str) -> None:
        self._name = name

    def __get__(self, tuner: Any, _owner: type) -> Any:
        choice = getattr(getattr(tuner, "warptune", None), "choice", None)
        if choice is None and type(tuner) is not Autotuner:
            raise AttributeError(self._name)
        return getattr(choice, self._name, None)


class _Reporting(TritonAutotuner):
    origin, checked_against = _Reported(), _Reported()


class _Overriding(TritonAutotuner):
    """It may stand above another library's subclass, so it defines only names of Triton's."""

    warptune: Keeper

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
        return self.warptune.thread.nargs

    @nargs.setter
    def nargs(self, value: dict[str, Any] | None) -> None:
        self.warptune.thread.nargs = value

    def run(self, /, *args: Any, **kwargs: Any) -> Any:
        for observe in journal.on_launch:
            with _disable_current_modes():
                observe(self, Call(self.arg_names, args, kwargs))
        keeper, named = self.warptune, None
        if not keeper.has_own_run and len(self.configs) > 1:
            named = dict(zip(self.arg_names, args, strict=False), **kwargs)
            if (config := keeper.shortcuts.config(named)) is not None:
                self.best_config = config
                if config.pre_hook is not None:
                    config.pre_hook(named | config.all_kwargs())
                return self.fn.run(*args, **kwargs, **config.all_kwargs())
        thread = keeper.thread
        thread.call = args, kwargs
        try:
            result = super().run(*args, **kwargs)
        finally:
            thread.call = thread.nargs = thread.pruned = None
            if thread.new_key is not None:
                keeper.leave_key()
        if keeper.has_own_run:
            keeper.account_for(args, kwargs)
        elif named is not None:
            keeper.shortcuts.learn(named)
        return result

    def prune_configs(self, kwargs: dict[str, Any]) -> list[triton.Config]:
        """For Triton's own `run`, a lone config is listed twice: from 3.8 on, it would skip us otherwise."""
        pruned, thread = list(super().prune_configs(kwargs)), self.warptune.thread
        if thread.call is None:
            return pruned
        thread.call = tuple((self.nargs or {}).values()), kwargs  # as a subclass has left them
        thread.pruned = pruned
        caller = sys._getframe(1)
        is_for_triton = (caller.f_globals.get("__name__"), caller.f_code.co_name) == (
            TritonAutotuner.__module__,
            "run",
        )
        return pruned * 2 if len(pruned) == 1 and is_for_triton else pruned

    def check_disk_cache(self, tuning_key: Any, configs: Sequence[triton.Config], bench_fn: Any) -> bool:
        """Puts the key's winner into `cache`, and says whether that took no timing."""
        keeper = self.warptune
        assert keeper.thread.call is not None, "only run calls this"
        keeper.enter_key()
        if tuning_key in self.cache:  # another thread was first
            return True
        if choice := keeper.choose(tuning_key, Call(self.arg_names, *keeper.thread.call), configs):
            self.cache[tuning_key] = choice.config
            return choice.origin != "tuned"
        if all(config is configs[0] for config in configs):
            self.cache[tuning_key] = configs[0]
            return True
        if vars(self)["cache_results"]:
            return bool(super().check_disk_cache(tuning_key, configs, bench_fn))
        bench_fn()
        return False


class Autotuner(_Overriding, _Reporting):
    """`origin` and `checked_against` describe the choice at the last new key, as `configs_timings` does."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.warptune = Keeper(self, dict, has_own_run=False)


class _AboveOwnRun(_Overriding):
    """A subclass's own `run` may time the configs itself."""

    def _bench(self, /, *args: Any, config: triton.Config, **meta: Any) -> Any:
        """The times that make it take our choice."""
        timing = self.warptune.timing_of(config, Call(self.arg_names, args, meta))
        return timing or super()._bench(*args, config=config, **meta)


@functools.cache
def _above(subclass: Any) -> type:
    if subclass is TritonAutotuner:
        return Autotuner
    ours = _Overriding if subclass.run is TritonAutotuner.run else _AboveOwnRun
    return type(subclass.__name__, (ours, subclass, _Reporting), {"__module__": subclass.__module__})
