"""Repeats a launch function's launches without its Python, and without Triton's argument inspection.

Both depend only on what the caller has already matched: shapes, strides, dtypes and alignment.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from warptune.kernels.core.declarations import Kernel, as_tuple
from warptune.kernels.core.integers import cdiv
from warptune.kernels.cuda.kernel import Compiled, CudaKernel, Floats, architecture
from warptune.kernels.cuda.launches import Loaded, PackedLaunches, parameter_sizes, type_of
from warptune.kernels.cuda.nvrtc import CompileError
from warptune.kernels.cuda.packing import Packer, tensors_in
from warptune.runtime import modes
from warptune.runtime.signatures import parts_of
from warptune.tuner.backends import triton_internals
from warptune.tuner.backends.compiling import Traced, intercept

ALIGNMENT = 512  # as torch's allocator gives
# The driver's own memset costs the next kernel about a microsecond more.
_CLEAR = CudaKernel(
    "clear",
    """extern "C" __global__ void clear(int4* words, long long count) {
      const long long at = blockIdx.x * 128ll + threadIdx.x;
      if (at < count) words[at] = int4{};
    }""",
)


def recorded(
    run: Callable[..., object], device_index: int, arguments: tuple[Any, ...]
) -> Callable[..., object]:
    """Runs and watches `run`, and returns what repeats it, which is `run` itself if nothing else can."""
    if any(not isinstance(x, Tensor) and _holds_tensor(x) for x in arguments):
        run(*arguments)
        return run
    # New objects tell the positions apart, even when this call passes one tensor twice.
    aliases = [x.detach() if isinstance(x, Tensor) else x for x in arguments]
    with intercept() as traced, _Watch() as seen:
        run(*aliases)
    positions = [position for position, x in enumerate(aliases) if isinstance(x, Tensor)]
    scratch = seen.zeros + seen.empty  # in one allocation
    starts = [0]
    for x in scratch:
        starts.append(starts[-1] + cdiv(max(x.untyped_storage().nbytes(), 1), ALIGNMENT) * ALIGNMENT)
    size, zeros, starts = starts[-1], starts[len(seen.zeros)], starts[:-1]
    tensors = [aliases[position] for position in positions] + scratch
    addresses = {id(x): slot for slot, x in enumerate(tensors)}
    for view, base in seen.views:
        if id(base) in addresses:
            addresses[id(view)] = addresses[id(base)]
    launches = [launch for item in traced if (launch := _loaded(item))]
    storages = {x.untyped_storage().data_ptr() for x in tensors}
    others = [x for launch in launches for x in tensors_in(launch.arguments) if id(x) not in addresses]
    if len(launches) < len(traced) or any(
        x.numel() and x.untyped_storage().data_ptr() in storages for x in others
    ):
        return run
    if zeros:
        try:
            launches.insert(0, _clearing(scratch[0], zeros, device_index))
        except CompileError:  # Triton's kernels need no NVRTC
            return run
    values = {id(x): position for position, x in enumerate(aliases) if isinstance(x, Floats)}
    packed, current_stream = PackedLaunches(launches, addresses, values).run, modes.current_stream()
    allocate, free = modes.allocator()

    def replay(*arguments: Any) -> None:
        """Scratch is made anew for every call, as `run` would."""
        stream = current_stream(device_index)
        pointers = []
        for position in positions:
            pointers.append(arguments[position].data_ptr())
        if not size:
            return packed(pointers, arguments, stream)
        memory = allocate(size, stream)
        try:
            for start in starts:
                pointers.append(memory + start)
            packed(pointers, arguments, stream)
        finally:
            free(memory)

    return replay


def recorded_output(kernel: Kernel, problem: Any) -> Callable[[], Any] | None:
    """A quicker way to the kernel's output on the current GPU, if that is only allocated."""
    meta = torch.device("meta")  # which would count as a call too
    try:
        with _Watch() as seen:
            made = kernel.output and kernel.output(problem, meta)
    except Exception:  # it needs real data
        return None
    tensors = as_tuple(made)
    if (
        type(made) not in (Tensor, tuple)
        or seen.calls != len(tensors)
        or [*map(id, seen.empty)] != [*map(id, tensors)]
    ):
        return None
    if not all(x.is_meta and not x.requires_grad for x in tensors):
        return None
    each = [partial(modes.empty_on_gpu, tuple(x.shape), x.stride(), x.dtype) for x in tensors]
    return each[0] if type(made) is Tensor else lambda: tuple([allocate() for allocate in each])


def _holds_tensor(x: Any) -> bool:
    """A call's signature has such a tensor's layout alone, so the next call may bring another."""
    parts = parts_of(x)
    return isinstance(x, Tensor) if parts is None else any(map(_holds_tensor, parts))


def _clearing(first: Tensor, size: int, device_index: int) -> Loaded:
    compiled = _CLEAR.compile(architecture(device_index))
    function, packer = compiled.loaded()
    return Loaded(function, (cdiv(size, 16 * 128),), compiled.block, 0, packer, (first, size // 16), compiled)


def _loaded(traced: Traced) -> Loaded | None:
    compiled, grid, arguments = traced
    if isinstance(compiled, Compiled):
        function, packer = compiled.loaded()
        return Loaded(function, grid, compiled.block, compiled.dynamic_bytes, packer, arguments, compiled)
    parameters = triton_internals.parameters(compiled, arguments)
    if parameters is None or parameter_sizes(compiled.function) != [size for _, size in parameters]:
        return None
    packer = Packer(compiled.name, [type_of(*parameter) for parameter in parameters])
    block, values = (32 * compiled.metadata.num_warps, 1, 1), [value for value, _ in parameters]
    return Loaded(compiled.function, grid, block, compiled.metadata.shared, packer, values, compiled)


class _Watch(TorchFunctionMode):
    """`views` has each new tensor at the address of the one it was made from, and that one."""

    def __init__(self) -> None:
        self.calls = 0
        self.empty: list[Tensor] = []
        self.zeros: list[Tensor] = []
        self.views: list[tuple[Tensor, Tensor]] = []

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        self.calls += 1
        if func in (torch.empty, torch.empty_strided, torch.zeros):
            (self.zeros if func is torch.zeros else self.empty).append(result)
        elif args and type(result) is type(args[0]) is Tensor and result.data_ptr() == args[0].data_ptr():
            self.views.append((result, args[0]))
        return result
