"""Runs a call on NumPy, CuPy or JAX arrays, through DLPack, and returns that library's arrays."""

import sys
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import Any

import array_api_compat as compat
import numpy as np
import torch
from torch import Tensor

from warptune.kernels.core.dtypes import dtype_name
from warptune.kernels.core.errors import InputError


def is_array(x: Any) -> bool:
    return hasattr(x, "__dlpack__") and not isinstance(x, Tensor)


def call(
    name: str, function: Callable[..., Any], arguments: dict[str, Any], main: Any, updated: Sequence[Any] = ()
) -> Any:
    """`function(**arguments)`, with the result in the library of `main`.

    It writes `out` and the `updated`.
    """
    out = arguments.get("out")
    if not (is_array(main) and compat.is_array_api_obj(main)):
        raise InputError(
            f"{name} takes torch tensors, or NumPy, CuPy or JAX arrays, not {type(main).__name__}."
        )
    if any(isinstance(x, Tensor) for x in _leaves(arguments)):
        raise InputError(f"{name} takes torch tensors or other arrays, but not both in one call.")
    written = [x for x in _leaves([out, updated]) if is_array(x)]
    if not all(map(compat.is_writeable_array, written)):
        raise InputError(f"{name} cannot write to a read-only or JAX array.")
    tensors: dict[int, tuple[Tensor, bool]] = {}

    def as_tensor(x: Any) -> Any:
        if is_array(x) and id(x) not in tensors:
            tensors[id(x)] = borrowed(x)
        return tensors[id(x)][0] if is_array(x) else x

    library, on_stream = compat.array_namespace(main), compat.is_cupy_array(main)
    with stream_of(main) if on_stream else nullcontext():
        result = function(**_mapped(as_tensor, arguments))
        if compat.is_jax_array(main):  # which takes only row-major arrays
            result = _mapped(lambda x: x if x is None else x.contiguous(), result)
        if not on_stream:  # the library could reuse an input's memory while a kernel still reads it
            for device in {tensor.device for tensor, _ in tensors.values() if tensor.is_cuda}:
                torch.cuda.current_stream(device).synchronize()
        for x in written:
            tensor, is_copy = tensors[id(x)]
            if is_copy:
                x[...] = compat.array_namespace(x).from_dlpack(tensor)
        if result is None or (out is not None and isinstance(result, Tensor)):
            return out
        given = {id(tensors[id(x)][0]): x for x in _leaves(out) if is_array(x)}
        return _mapped(lambda x: given[id(x)] if id(x) in given else as_array(x, library), result)


def _mapped(function: Callable[[Any], Any], x: Any) -> Any:
    if type(x) is dict:
        return {key: _mapped(function, item) for key, item in x.items()}
    return type(x)([_mapped(function, item) for item in x]) if type(x) in (list, tuple) else function(x)


def _leaves(x: Any) -> list[Any]:
    found: list[Any] = []
    _mapped(found.append, x)
    return found


def stream_of(x: Any) -> Any:
    """CuPy's current stream as torch's, so that a call is ordered like one of CuPy's own."""
    address, device = sys.modules["cupy"].cuda.get_current_stream(x.device.id).ptr, x.device.id
    return torch.cuda.stream(
        torch.cuda.ExternalStream(address, device) if address else torch.cuda.default_stream(device)
    )


def borrowed(x: Any) -> tuple[Tensor, bool]:
    """The tensor, and whether it had to be a copy."""
    if isinstance(x, np.ma.MaskedArray):
        raise InputError("A masked array's memory is not its values; pass its filled().")
    if isinstance(x, np.ndarray):
        x, is_copy = np.asarray(x), not (x.flags.aligned and x.dtype.isnative)
        # Before NumPy 2.1, DLPack has no read-only arrays.
        is_copy |= not x.flags.writeable and np.lib.NumpyVersion(np.__version__) < "2.1.0"
    else:
        is_copy = False
    if is_copy := is_copy or any(step < 0 or step % x.itemsize for step in getattr(x, "strides", ())):
        x = x.astype(x.dtype.newbyteorder("="), order="C")
    try:
        return torch.from_dlpack(x), is_copy
    except (AttributeError, BufferError, TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"torch cannot read this {type(x).__name__} of {x.dtype}: {error}") from error


def as_array(result: Tensor, library: Any) -> Any:
    if compat.is_numpy_namespace(library) and result.dtype != torch.bfloat16:
        return result.numpy()  # NumPy's own from_dlpack was read-only before 2.2
    try:
        lent = library.from_dlpack(result)
    except (BufferError, TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"The arrays' library cannot hold a result of {result.dtype}: {error}") from error
    if lent.dtype.itemsize < result.itemsize and not (
        result.dtype == torch.int64 and result.equal(result.int().long())
    ):
        raise InputError(
            f"This result needs {dtype_name(result.dtype)}, which JAX has only with jax_enable_x64."
        )
    return lent
