"""What warptune keeps for one autotuner, and what it does when that meets a new key."""

import functools
import math
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import torch
import triton
from torch.utils._python_dispatch import _disable_current_modes

from warptune.dropin import journal
from warptune.dropin.arguments import Call
from warptune.dropin.options import Options
from warptune.dropin.warm import Shortcuts
from warptune.kernels.core.errors import InputError, WarptuneError, listing, warn
from warptune.service.tuning import DEFAULT_TRIALS

if TYPE_CHECKING:
    from warptune.dropin.identity import Identity
    from warptune.dropin.selection import Selected, Selection

# While a key's data cannot tell configs apart, so many calls in a row look again, and then ever fewer.
EAGER_CALLS = 8
# Slower than any measured config, and faster than one that has failed.
UNMEASURED_MS = 1e30


@dataclass
class _NewKey:
    """A `run` that has missed its cache. If the choice is for this call alone, only the `kept` keys stay."""

    asked: bool = False
    choice: "Selected | None" = None
    kept: set[Any] | None = None
    left: tuple[Any, str, float] | None = None  # to Triton: the key, why, and since when


class _ThisThread(threading.local):
    nargs: dict[str, Any] | None = None
    call: tuple[tuple[Any, ...], dict[str, Any]] | None = None
    pruned: Sequence[triton.Config] | None = None
    new_key: _NewKey | None = None


class Keeper:
    """`choice` is that at the last new key."""

    def __init__(self, tuner: Any, given: Callable[[], Mapping[str, Any]], *, has_own_run: bool) -> None:
        self._tuner, self._given, self._lock = tuner, given, threading.RLock()
        self.thread, self.has_own_run = _ThisThread(), has_own_run
        self.choice: Selected | None = None
        self._blind_calls: dict[Any, tuple[int, Selected | None]] = {}
        self._accounted = -1
        self.shortcuts = Shortcuts(tuner)
        names = [*tuner.reset_to_zero, *tuner.restore_value]
        if names and not tuner.user_defined_pre_hook:
            tuner.pre_hook = _passing_over_none(tuner.pre_hook, names)
        if tuner.restore_value and not tuner.user_defined_post_hook:
            tuner.post_hook = _passing_over_none(tuner.post_hook, names)

    @cached_property
    def options(self) -> Options:
        return Options(**{"trials": DEFAULT_TRIALS, **self._given()})

    @cached_property
    def identity(self) -> "Identity":
        from warptune.dropin.identity import Identity

        return Identity(self._tuner)

    def enter_key(self) -> _NewKey:
        """Other threads that meet a new key wait until `leave_key`."""
        if self.thread.new_key is None:
            self._lock.acquire()
            self.thread.new_key = _NewKey()
        return self.thread.new_key

    def leave_key(self) -> None:
        new, self.thread.new_key = self.thread.new_key, None
        try:
            if new and new.kept is not None:
                for key in self._cached_keys() - new.kept:
                    del self._tuner.cache[key]
            if new and new.left:
                key, why, began = new.left
                self._note(key, journal.Entry("triton", time.monotonic() - began, False, note=why))
            if new and new.asked:
                self._accounted = len(self._cached_keys())
        finally:
            self._lock.release()

    def choose(self, key: Any, call: Call, configs: Sequence[triton.Config]) -> "Selected | None":
        """None leaves the call to Triton."""
        tuner, new, began = self._tuner, self.enter_key(), time.monotonic()
        new.asked = True
        if conflicts := call.kwargs.keys() & {name for config in configs for name in config.kwargs}:
            raise InputError(
                f"Conflicting meta-parameters: {listing(conflicts)}; the configs set them already."
            )
        calls, choice = self._blind_calls.get(key, (0, None))
        if choice is None or calls <= EAGER_CALLS or not calls & (calls - 1):
            if isinstance(selection := self._selection(call, configs), str):
                new.left = key, selection, began
                return None
            with _disable_current_modes():  # selective checkpointing would replay our operations' results
                choice = self.choice = selection.choose()
            seconds, checked = time.monotonic() - began, choice.checked_against is not None
            self._note(key, journal.Entry(choice.origin, seconds, checked, choice.wrong, choice.note))
            tuner.configs_timings, tuner.bench_time = choice.timings, seconds
        if choice.blind:
            self._blind_calls[key] = calls + 1, choice
            if calls == EAGER_CALLS:
                warn(choice.note)
        if (choice.lasting or choice.blind) and not (calls or call.kwargs.get("warmup")):
            # Triton does this after it tunes. Here the first call is the same whatever was stored.
            tuner.pre_hook(call.named | choice.config.all_kwargs(), reset_only=True)
        new.choice, new.kept = choice, None if choice.lasting else self._cached_keys()
        return choice

    def timing_of(self, config: triton.Config, call: Call) -> list[float] | None:
        """For a subclass that times configs in its own `run`. None where it is to time this one itself."""
        if self.thread.call is None or "grid" not in call.kwargs:
            return None
        new = self.enter_key()
        if config not in (configs := self.thread.pruned or self._tuner.configs):
            return None
        if not new.asked:
            self.choose(self._key_of(call), call, configs)
        if new.choice is None:
            return None
        timings, chosen = new.choice.timings, new.choice.config
        best = timings.get(chosen, [0.0] * 3)
        if config == chosen:
            return best if math.isfinite(best[0]) else [0.0] * 3
        own = timings.get(config, [UNMEASURED_MS] * 3)
        return own if own > best else [math.nextafter(x, math.inf) for x in best]

    def account_for(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        """Counts a key at which a subclass has chosen a config without asking us."""
        tuner = self._tuner
        if (size := len(cache) if isinstance(cache := tuner.cache, dict) else 0) == self._accounted:
            return
        self._accounted = size
        if len(tuner.configs) > 1:
            note = f"{type(tuner).__name__} chose configs in its own run, so those are unchecked."
            with suppress(Exception):  # a count fails no launch
                key = self._key_of(Call(tuner.arg_names, args, kwargs))
                self._note(key, journal.Entry("triton", 0, False, note=note))

    def _key_of(self, call: Call) -> Any:
        return tuple(self.identity.keys.values(call).values())

    def _cached_keys(self) -> set[Any]:
        return set(cache) if isinstance(cache := self._tuner.cache, dict) else set()

    def _note(self, key: Any, entry: journal.Entry) -> None:
        journal.add(self.identity.name, (id(self), key), entry)

    def _selection(self, call: Call, configs: Sequence[triton.Config]) -> "Selection | str":
        """Or else why the call is left to Triton."""
        if not triton.knobs.runtime.interpret and (torch.version.hip or not torch.cuda.is_available()):
            return "On this make of device, Triton tunes."
        from warptune.dropin.selection import Selection

        name, foreign = self._tuner.base_fn.__name__, call.foreign
        try:
            if not foreign or call.kwargs.get("warmup"):
                return Selection(self._tuner, self.identity, call, configs)
            cause = f"The argument {foreign[0]} of {name} is no torch tensor, or no plain one"
        except WarptuneError:
            raise
        except Exception as error:
            cause = f"warptune cannot describe {name} ({type(error).__name__}: {error})"
        warn(reason := f"{cause}, so Triton tunes it, on the real arguments.")
        return reason


def _passing_over_none(hook: Callable[..., Any], names: list[str]) -> Callable[..., Any]:
    """Before 3.8, Triton's own hooks fail on an optional tensor that is None."""

    @functools.wraps(hook)  # which also keeps its source hash
    def safe(args: dict[str, Any], *more: Any, **keywords: Any) -> Any:
        return hook(args | {x: torch.empty(0) for x in names if args.get(x) is None}, *more, **keywords)

    return safe
