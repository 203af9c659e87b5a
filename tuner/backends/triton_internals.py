"""Everything that warptune uses of Triton beyond its documented interface. A new release may change it."""

import functools
import importlib
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.runtime import driver
from triton.runtime.cache import triton_key
from triton.runtime.jit import DependenciesFinder


@contextmanager
def replaced(owner: Any, name: str, value: Any) -> Iterator[None]:
    before = getattr(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, before)


class _OfflineDriver:
    """Answers for the target in the thread that made it, and leaves other threads their real driver."""

    def __init__(self, arch: str, warp_size: int, real: Any) -> None:
        self._thread, self._real = threading.get_ident(), real
        self._answers = {
            "get_current_device": lambda: arch,
            "get_current_stream": lambda _device: 0,
            "get_current_target": lambda: GPUTarget("cuda", int(arch.removeprefix("sm_")), warp_size),
        }

    def __getattr__(self, name: str) -> Any:
        if threading.get_ident() == self._thread and name in self._answers:
            return self._answers[name]
        return getattr(self._real or driver.default, name)


@contextmanager
def compiling_for(arch: str, warp_size: int) -> Iterator[None]:
    """This thread's kernels compile for a GPU that need not be there."""
    with replaced(driver, "_active", _OfflineDriver(arch, warp_size, driver._active)):
        yield


def start_driver() -> None:
    """Builds Triton's driver, once. Without one, a kernel in CUDA C++ still runs, and others say why not."""
    with suppress(Exception):
        driver.active.get_current_target()


def parameters(compiled: Any, arguments: Sequence[Any]) -> list[tuple[Any, int]] | None:
    """What the driver gets for a launch, each with its size.

    None if Triton's launcher does more than pass it.
    """
    metadata = compiled.metadata
    found: list[tuple[Any, int]] = []
    extras = ("global_scratch_size", "profile_scratch_size", "launch_pdl", "launch_cooperative_grid")
    if metadata.num_ctas != 1 or any(getattr(metadata, name, 0) for name in extras):
        return None
    for kind, value in _flattened(tuple(compiled.src.signature.values()), arguments):
        if kind.startswith("*") and type(value) is torch.Tensor:
            found.append((value, 8))
        elif kind in ("i32", "i64", "u1", "i1", "fp32", "fp64"):
            found.append(
                (float(value) if kind[0] == "f" else int(value), max(int(kind.lstrip("fpiu")) // 8, 1))
            )
        elif kind != "constexpr":
            return None
    return [*found, (0, 8), (0, 8)]  # the two kinds of scratch


def _flattened(kind: Any, value: Any) -> Iterator[tuple[str, Any]]:
    if not isinstance(kind, tuple):
        yield kind, value
        return
    for pair in zip(kind, value, strict=True):
        yield from _flattened(*pair)


def preload() -> None:
    """For a worker: what its first launch would otherwise wait for."""
    _hash_helpers_first()
    triton_key()  # a hash of the compiler's own files, which Triton keeps
    with suppress(ImportError):
        importlib.import_module("triton.experimental.gluon.nvidia.hopper")


@functools.cache
def _hash_helpers_first() -> None:
    """A kernel's key has its helpers' constants only if something hashed those helpers earlier. Workers meet
    kernels in different orders, and would then miss each other's builds."""
    merge = DependenciesFinder._update_hash

    def after_hashing(finder: Any, helper: Any) -> None:
        _ = helper.cache_key
        merge(finder, helper)

    DependenciesFinder._update_hash = after_hashing


def load(compiled: Any) -> None:
    """Raises `OutOfResources` for a kernel that needs more than the device has."""
    run: Any = getattr(compiled, "run", None)
    if getattr(getattr(run, "func", None), "__name__", "") == "_raise_error":  # it has failed before
        run()


def own_benchmark(tuner: Any) -> list[Any] | None:
    """An autotuner's `do_bench`, given or implied by `warmup`, `rep` or `use_cuda_graph`, and its
    settings."""
    if (function := tuner._do_bench) is None:
        return None
    name = getattr(function, "__name__", "")  # a hash leaves out Triton's own functions
    code = (
        type(function.__self__) if hasattr(function, "__self__") else function
    )  # without its object's state
    return [name, code, [tuner.num_warmups, tuner.num_reps, tuner.use_cuda_graph]]


def benchmark_ms(tuner: Any, config: triton.Config, args: Sequence[Any], kwargs: Any) -> float:
    """Calls that `do_bench`, as Triton does."""
    with replaced(tuner, "nargs", dict(zip(tuner.arg_names, args, strict=False))):
        timing = tuner._bench(*args, config=config, **kwargs)
    return float(timing[0] if isinstance(timing, list | tuple) else timing)


def pruned(tuner: Any, args: Sequence[Any], kwargs: Any) -> list[triton.Config]:
    with replaced(tuner, "nargs", dict(zip(tuner.arg_names, args, strict=False))):
        return list(tuner.prune_configs(kwargs))
