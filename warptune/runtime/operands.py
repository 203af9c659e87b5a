"""Brings the functions' optional arguments to the form that the kernels take, by differentiable steps."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from warptune.kernels.axis.operators import writes_directly
from warptune.kernels.core.dtypes import ITEMSIZE, dtype_name
from warptune.kernels.core.errors import InputError, quoted
from warptune.kernels.tensors import require_dtype, resolve_dim
from warptune.runtime.modes import is_plain


def dtype_named(dtype: Any) -> str:
    """Of a torch or NumPy dtype, or a name."""
    try:
        name = dtype_name(dtype if isinstance(dtype, (torch.dtype, str)) else np.dtype(dtype))
    except TypeError:
        name = quoted(dtype)
    require_dtype(name, tuple(ITEMSIZE), "dtype=")
    return name


def with_result(op: str, x: Tensor, dtype: Any) -> tuple[Tensor, str]:
    """Where no kernel turns the input's dtype into the result's, the input is converted first, as in
    torch."""
    name = dtype_named(dtype)
    direct = str(op).startswith("arg") or writes_directly(str(op), dtype_name(x.dtype), name)
    return x if direct else x.to(getattr(torch, name)), name


def offsets_of(segments: Any) -> Tensor:
    if isinstance(segments, Tensor):
        return segments
    try:
        return torch.tensor(segments, device="cpu")
    except (TypeError, ValueError, RuntimeError):
        raise InputError(
            f"segments must be a row of offsets, such as [0, 3, 8], not {quoted(segments)}."
        ) from None


def is_state(initial: Any, b: Tensor, dim: int) -> bool:
    """Whether it can go to the kernel as it is."""
    if not (isinstance(initial, Tensor) and initial.is_floating_point() and b.dim()):
        return False
    shape = list(b.shape)
    del shape[resolve_dim(dim, shape)]
    return list(initial.shape) == shape


def recurrence(a: Any, b: Tensor, initial: Any, dim: int, dtype: Any) -> tuple[list[Tensor], str | None]:
    """The gates, the values and any initial state, broadcast without copies; and the result's dtype."""
    wanted = None if dtype is None else getattr(torch, dtype_named(dtype))
    if wanted is not None and not (b.is_floating_point() or b.is_complex()):
        b = b.to(wanted)
    wide = torch.promote_types(torch.promote_types(b.dtype, wanted or b.dtype), torch.float32)
    tensors = [_tensor("a", a, b, wide), b]
    if initial is not None:
        tensors.append(_tensor("initial", initial, b, wide))
    if wide.is_complex or any(x.is_complex() for x in tensors):
        if wanted is not None and not wanted.is_complex:
            raise InputError(f"A complex recurrence cannot have a result of {dtype_name(wanted)}.")
        common = wanted or torch.promote_types(wide, torch.complex64)
        tensors = [x.to(common).resolve_conj() for x in tensors]
    tensors[0] = _broadcast("a", tensors[0], list(b.shape))
    if initial is not None:
        axis = resolve_dim(dim, b.shape)
        tensors[2] = _broadcast("initial", tensors[2], [n for at, n in enumerate(b.shape) if at != axis])
    return tensors, None if wanted is None else dtype_name(wanted)


def _tensor(name: str, x: Any, b: Tensor, wide: torch.dtype) -> Tensor:
    if isinstance(x, Tensor):
        return x if x.is_floating_point() or x.is_complex() else x.to(wide)
    if isinstance(x, (complex, np.complexfloating)):
        return b.new_full((), complex(x), dtype=torch.promote_types(wide, torch.complex64))
    if isinstance(x, (int, float, np.integer, np.floating)):
        return b.new_full((), float(x), dtype=wide)
    raise InputError(f"{name} must be a number, or a tensor or array like b, not {type(x).__name__}.")


def _broadcast(name: str, x: Tensor, shape: list[int]) -> Tensor:
    if list(x.shape) == shape:
        return x
    if x.dim() > len(shape) or any(
        n != 1 and n != m for n, m in zip(x.shape[::-1], shape[::-1], strict=False)
    ):
        what = "b's shape" if name == "a" else "b's shape without dim"
        raise InputError(f"{name} of shape {tuple(x.shape)} does not broadcast to {what}, {tuple(shape)}.")
    if not is_plain((x,)):  # its gradient is a sum, of terms that a half could not hold
        x = x.to(torch.promote_types(x.dtype, torch.float32))
    return x.expand(shape)
