"""What each process of `benchmarks.libraries` runs: one operation under one tuner, first cold, then warm."""

import gc
import os
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import torch
import triton.testing
from triton.runtime.autotuner import Autotuner

from benchmarks import turns
from benchmarks.library_operations import OPERATIONS

PROJECTIONS = 16
TURN_S, TURN_STEPS = 0.03, 3

_step: Callable[[], list[torch.Tensor]]


def enter(environment: dict[str, str]) -> int:
    """In a process group of its own, so that it can be ended with its compilers."""
    os.setsid()
    os.environ.clear()
    os.environ.update(environment)
    return os.getpid()


def prepare(operation: str, tuner: str) -> None:
    """Imports the library, and makes the inputs."""
    global _step
    if tuner == "one":
        keep_first_configs()
    elif tuner == "triton":
        _take_turns()
    else:
        import warptune

        warptune.patch()
    _step = OPERATIONS[operation].step(OPERATIONS[operation].sizes, "cuda")
    torch.cuda.empty_cache()


def first(tuner: str) -> dict[str, Any]:
    """`kept_mib` is the device memory that is still allocated afterwards, the inputs' included."""
    seconds, results = _timed()
    part: dict[str, Any] = {"first_s": round(seconds - sum(turns.waits_s), 2)}
    if tuner == "triton":
        part |= {"configs": len(turns.waits_s), "waited_s": round(sum(turns.waits_s), 2)}
    elif tuner != "one":
        from warptune.dropin import journal

        journal.print_summary()
        entries = [entry for own in journal.entries.values() for entry in own.values()]
        part |= {
            "keys": len(entries),
            "tuned": sum(entry.origin == "tuned" for entry in entries),
            "unchecked": sum(not entry.checked for entry in entries),
            "wrong_configs": sum(entry.wrong for entry in entries),
        }
    if tuner in ("triton", "warptune"):
        part["winners"] = _winners()
    part["projections"] = [projected(x) for x in (*results, *_timed()[1])]
    del results
    part["kept_mib"] = torch.cuda.memory_allocated() >> 20
    gc.collect()
    torch.cuda.empty_cache()
    return part


def warm() -> list[float]:
    """Seconds for each of some warm steps. Every tuner gets the same core, since cores differ in speed."""
    core = {max(os.sched_getaffinity(0))}
    for thread in os.listdir("/proc/self/task"):
        with suppress(ProcessLookupError):
            os.sched_setaffinity(int(thread), core)
    began, times = time.perf_counter(), list[float]()
    _timed()
    while len(times) < TURN_STEPS or time.perf_counter() - began < TURN_S:
        times.append(_timed()[0])
    return times


def keep_first_configs() -> None:
    def prune(self: Any, kwargs: Any, real: Any = Autotuner.prune_configs) -> list[Any]:
        return real(self, kwargs)[:1]

    Autotuner.prune_configs, Autotuner._bench = prune, lambda *_, **__: [1.0] * 3


def projected(x: torch.Tensor) -> list[float]:
    """Sums under random signs, which keep distances between tensors."""
    generator, flat = torch.Generator(x.device).manual_seed(2), x.flatten().float()
    signs = (torch.randn(flat.shape, generator=generator, device=x.device).sign() for _ in range(PROJECTIONS))
    return [float(f"{(flat * sign).sum(dtype=torch.float64):.6g}") for sign in signs]


def _winners() -> dict[str, list[str]]:
    tuners = [x for x in gc.get_objects() if issubclass(type(x), Autotuner) and x.cache]
    return {
        tuner.base_fn.__name__: [
            " ".join(f"{knob}={x}" for knob, x in config.all_kwargs().items())
            for config in tuner.cache.values()
        ]
        for tuner in tuners
    }


def _take_turns() -> None:
    """So that Triton has the GPU to itself while it times a config, though other processes compile."""

    def do_bench(fn: Any, *args: Any, real: Any = triton.testing.do_bench, **kwargs: Any) -> Any:
        fn()
        with turns.turn():
            return real(fn, *args, **kwargs)

    triton.testing.do_bench = do_bench


def _timed() -> tuple[float, list[torch.Tensor]]:
    torch.cuda.synchronize()
    began, results = time.perf_counter(), _step()
    torch.cuda.synchronize()
    return time.perf_counter() - began, results
