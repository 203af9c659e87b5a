"""Compiles a config for any GPU, without one, by running its launch function on storageless tensors."""

import functools
import re
import subprocess
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any, NamedTuple

import torch
import triton

from warptune.kernels.core import folders, registry
from warptune.kernels.core.architectures import ARCHITECTURES
from warptune.kernels.core.declarations import Kernel
from warptune.kernels.core.space import Config
from warptune.kernels.cuda import nvrtc
from warptune.kernels.cuda.kernel import Compiled, CudaKernel, with_constants
from warptune.kernels.target import traced_processors
from warptune.tuner.backends.cuda import ensure_triton_cache
from warptune.tuner.backends.failures import explain, is_out_of_memory
from warptune.tuner.backends.occupancy import occupancy
from warptune.tuner.backends.triton_internals import compiling_for
from warptune.tuner.records import Device, Launch, Trial

MAX_GRID = (2**31 - 1, 65535, 65535)
MAX_BLOCK_DEPTH = 64

_lock = threading.RLock()
_resources: dict[str, tuple[int, int]] = {}
_occupancy = functools.lru_cache(maxsize=1024)(occupancy)


class Traced(NamedTuple):
    compiled: Any
    grid: tuple[int, ...]
    arguments: tuple[Any, ...]


class _CompileError(Exception):
    """A compiler's failure, as opposed to one of the launch function around it."""


def build(kernel: Kernel, problem: Any, config: Config, device: Device) -> Trial:
    """An untimed trial: the config's launches, or why it has none. Fills the compilers' disk caches.

    A launch function that needs real data cannot be traced. It passes with no launches,
    and compiles when it first runs.
    """
    if device.backend != "cpu" and not _is_usable(triton.knobs.cache.dir):
        ensure_triton_cache()
    if device.arch not in ARCHITECTURES or triton.knobs.runtime.interpret:
        return Trial(config)
    try:
        traced = trace(kernel, problem, config, device)
    except _CompileError as error:
        return Trial(
            config, "compile_error", str(error), out_of_memory=is_out_of_memory(error.__cause__ or error)
        )
    except Exception:
        return Trial(config)
    launches = tuple(describe(compiled, grid, device) for compiled, grid, _ in traced)
    for launch, (compiled, _, _) in zip(launches, traced, strict=True):
        if launch.blocks_per_sm == 0:
            reason = (
                f"{launch.name} does not fit an SM, for lack of {launch.limited_by}: {launch.threads} "
                f"threads, {launch.registers} registers, {launch.shared_bytes} shared bytes"
            )
        elif any(size > limit for size, limit in zip(launch.grid, MAX_GRID, strict=False)):
            reason = f"{launch.name} has the grid {launch.grid}, beyond {MAX_GRID}"
        elif isinstance(compiled, Compiled) and compiled.block[2] > MAX_BLOCK_DEPTH:
            reason = f"{launch.name} has the block {compiled.block}, deeper than {MAX_BLOCK_DEPTH}"
        else:
            continue
        return Trial(config, "out_of_resources", reason, launches=launches)
    return Trial(config, launches=launches)


@functools.cache
def _is_usable(folder: str) -> bool:
    return folders.usable(Path(folder)) == Path(folder)


def trace(kernel: Kernel, problem: Any, config: Config, device: Device) -> list[Traced]:
    """Each compiled kernel that the config launches, with its grid."""
    state = torch.default_generator.get_state()  # host arguments are drawn, perhaps in a user's program
    try:
        arguments = (*kernel.inputs(problem, "meta"), *kernel.outputs(problem, "meta"))
    finally:
        torch.default_generator.set_state(state)
    token = traced_processors.set(device.processors)
    try:
        with intercept(device) as traced:
            registry.variants(kernel)[config.variant].launch(problem, *arguments, **config.knobs)
    finally:
        traced_processors.reset(token)
    return traced


@contextmanager
def intercept(compile_for: Device | None = None) -> Iterator[list[Traced]]:
    """Lists this thread's launches of Triton and CUDA C++ kernels.

    With a device they are only compiled, for it. Triton's own warm-up does that, so the cache keys are real.
    """
    traced: list[Traced] = []
    thread = threading.get_ident()

    def run(function: Any, *args: Any, grid: Any, warmup: bool, **kwargs: Any) -> Any:
        if threading.get_ident() != thread:
            return real_run(function, *args, grid=grid, warmup=warmup, **kwargs)
        try:
            compiled = real_run(function, *args, grid=grid, warmup=warmup or bool(compile_for), **kwargs)
        except Exception as error:
            if compile_for is None:
                raise
            raise _CompileError(explain(error)) from error
        if warmup:
            return compiled
        bound = {param.name: kwargs.get(param.name, param.default) for param in function.params}
        bound |= zip(function.arg_names, args, strict=False)
        sizes = tuple(map(int, grid(bound) if callable(grid) else grid))
        traced.append(Traced(compiled, sizes, tuple(bound.values())))
        return compiled

    def run_cuda(kernel: CudaKernel, *args: Any, grid: tuple[int, ...], **options: Any) -> Compiled:
        if threading.get_ident() != thread or compile_for is None:
            compiled = real_run_cuda(kernel, *args, grid=grid, **options)
        else:
            try:
                compiled = kernel.compile(str(compile_for.arch), **options)
            except nvrtc.CompileError as error:
                raise _CompileError(explain(error)) from error
        if threading.get_ident() == thread:
            traced.append(Traced(compiled, grid, with_constants(args, options)))
        return compiled

    target = compiling_for(str(compile_for.arch), compile_for.warp_size) if compile_for else nullcontext()
    with _lock, target:
        real_run, real_run_cuda = triton.JITFunction.run, CudaKernel.run
        triton.JITFunction.run, CudaKernel.run = run, run_cuda  # type: ignore[method-assign, assignment]
        try:
            yield traced
        finally:
            triton.JITFunction.run, CudaKernel.run = real_run, real_run_cuda  # type: ignore[method-assign]


def describe(compiled: Any, grid: tuple[int, ...], device: Device) -> Launch:
    if isinstance(compiled, Compiled):
        name, registers, spill_bytes = (
            compiled.binary.name,
            compiled.binary.registers,
            compiled.binary.spill_bytes,
        )
        threads, shared = compiled.threads, compiled.shared_bytes
    else:
        if hasattr(compiled, "n_regs"):  # once it is loaded, the driver has told Triton
            _resources[compiled.hash] = compiled.n_regs, 4 * compiled.n_spills
        elif compiled.hash not in _resources:
            _resources[compiled.hash] = _registers_and_spills(compiled.kernel)
        name, (registers, spill_bytes) = compiled.name, _resources[compiled.hash]
        threads, shared = compiled.metadata.num_warps * device.warp_size, compiled.metadata.shared
    fit = _occupancy(str(device.arch), threads, registers, shared)
    return Launch(
        name, grid, threads, shared, registers, spill_bytes,
        fit.blocks_per_sm, fit.occupancy, fit.limited_by,
    )  # fmt: skip


def _registers_and_spills(cubin: bytes) -> tuple[int, int]:
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        file.write(cubin)
        file.flush()
        report = subprocess.check_output(
            [triton.knobs.nvidia.cuobjdump.path, "-res-usage", file.name], text=True
        )
    registers, stack = re.findall(r"REG:(\d+) STACK:(\d+)", report)[0]
    return int(registers), int(stack)
