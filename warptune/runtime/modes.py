"""Whether a call can go straight to its kernel, or torch has to see it. It holds torch's private names."""

from collections.abc import Callable
from typing import Any

import torch
from torch import _C, Tensor
from torch._C import (
    _are_functorch_transforms_active,
    _dispatch_tls_is_dispatch_key_included,
    _len_torch_dispatch_stack,
)
from torch._C import _is_tracing as _is_jit_tracing
from torch._subclasses.fake_tensor import unset_fake_temporarily
from torch.autograd import forward_ad
from torch.compiler import is_compiling

_PLAIN = (Tensor, torch.nn.Parameter)
_PRE_DISPATCH = _C.DispatchKey.PreDispatch
_BATCHED = _C.DispatchKey.FuncTorchBatched
_VECTORIZED = _C._dispatch_key_parse("VmapMode")  # as in torch.autograd.functional.jacobian

is_deterministic = _C._get_deterministic_algorithms
below_autograd = _C._AutoDispatchBelowAutograd
forward_mode = forward_ad._set_fwd_grad_enabled
outside_fake_mode = unset_fake_temporarily
# This and `constant_in_graphs` have public forms, which would import Dynamo at once. That takes a second.
never_compiled = torch._disable_dynamo
# On the current GPU. This and the next two spare the public forms' parsing of arguments.
empty_on_gpu = _C._dynamo.guards._empty_strided_cuda  # type: ignore[attr-defined]


def current_stream() -> Callable[[int], int]:
    return _C._cuda_getCurrentRawStream


def allocator() -> tuple[Callable[[int, int], int], Callable[[int], None]]:
    """What takes bytes for a stream from torch's caching allocator, and what gives them back."""
    return _C._cuda_cudaCachingAllocator_raw_alloc, _C._cuda_cudaCachingAllocator_raw_delete


def constant_in_graphs(function: Any) -> Any:
    function._dynamo_marked_constant = True
    return function


@constant_in_graphs
def is_exporting() -> bool:
    """Some versions of Dynamo take torch's own to be true in any compilation."""
    return torch.compiler.is_exporting()


def unbatched(x: Tensor) -> Tensor:
    """Under vmap a tensor does not say that it requires grad."""
    return unbatched(_C._functorch.get_unwrapped(x)) if _C._functorch.is_batchedtensor(x) else x


def without_tangent(x: Tensor) -> Tensor:
    """Also of a batch under vmap, which has no rule for unpacking."""
    functorch = _C._functorch
    if functorch.is_batchedtensor(x):
        inner = without_tangent(functorch.get_unwrapped(x))
        return functorch._add_batch_dim(inner, functorch.maybe_get_bdim(x), functorch.maybe_get_level(x))
    return forward_ad.unpack_dual(x).primal


def is_plain(arguments: tuple[Any, ...], out: Any = None) -> bool:
    """Neither watched nor in need of a derivative. Every call asks, so the usual case comes first."""
    if _is_tracing():
        return False
    if out is not None:
        arguments = (*arguments, *out) if isinstance(out, (tuple, list)) else (*arguments, out)
    for x in arguments:
        if (x.requires_grad or x.is_meta) if type(x) in _PLAIN else isinstance(x, Tensor):
            return not is_watched(arguments) and not needs_derivative(arguments)
    return forward_ad._current_level < 0 or not needs_derivative(arguments)


def _is_tracing() -> bool:
    return bool(
        is_compiling()
        or _len_torch_dispatch_stack()
        or _are_functorch_transforms_active()
        or _is_jit_tracing()
        or _dispatch_tls_is_dispatch_key_included(_PRE_DISPATCH)
        or _dispatch_tls_is_dispatch_key_included(_VECTORIZED)
    )


def is_transformed() -> bool:
    return bool(_are_functorch_transforms_active() or _dispatch_tls_is_dispatch_key_included(_VECTORIZED))


def is_in_vmap_rule() -> bool:
    """There an autograd.Function cannot be traced, but an operator can."""
    return _are_functorch_transforms_active() and _C._dispatch_tls_is_dispatch_key_excluded(_BATCHED)


def is_watched(arguments: Any) -> bool:
    """By a tracer, a transform such as vmap, a dispatch mode or a tensor subclass; or nothing is to run."""
    return _is_tracing() or any(
        x.is_meta if type(x) in _PLAIN else isinstance(x, Tensor) and not x.is_nested for x in arguments
    )


def needs_derivative(arguments: Any) -> bool:
    if forward_ad._current_level >= 0 and _C._is_fwd_grad_enabled():
        return True
    if torch.is_grad_enabled():
        for x in arguments:
            if getattr(x, "requires_grad", False):
                return True
    return False
