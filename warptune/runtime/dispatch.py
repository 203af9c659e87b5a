"""The front end of every call: checks the arguments once for each signature, then only launches."""

from collections.abc import Callable, Hashable, Sequence
from contextlib import nullcontext
from functools import partial
from typing import Any

import torch

from warptune import api
from warptune.kernels.core import registry
from warptune.kernels.core.declarations import Kernel, as_tuple
from warptune.kernels.core.dtypes import dtype_name
from warptune.kernels.core.errors import InputError, WarptuneError, listing, quoted
from warptune.kernels.tensors import span
from warptune.runtime.call import Call
from warptune.runtime.choosing import Choosing
from warptune.runtime.modes import is_deterministic
from warptune.runtime.overlaps import require_distinct
from warptune.runtime.signatures import exact_types, signature
from warptune.runtime.verifying import set_aside
from warptune.tuner.backends.failures import explain

MAX_SIGNATURES = 8192

_calls: dict[Hashable, Call] = {}
api.on_tuned.append(_calls.clear)


def launch(kernel: Kernel | str, inputs: tuple[Any, ...], out: Any, options: dict[str, Any]) -> Any:
    """`warptune.launch`, for a call that torch need not see."""
    key: Hashable
    try:
        values = options.values()
        tensors = (
            kernel,
            is_deterministic(),
            out if out is None else signature(out),
            *map(signature, inputs),
        )
        key = (tensors, *options, *values, *map(type, values))
        if (call := _calls.get(key)) is None and not exact_types.issuperset(map(type, values)):
            key = (tensors, signature(tuple(options.items())))
            call = _calls.get(key)
    except (TypeError, RuntimeError):  # unhashable, or a tensor without strides: `describe` will say which
        key = call = None
    if call is not None:
        return call.launch(inputs, out)
    call, result, lasting = _first_call(registry.get(kernel), inputs, out, options)
    if key is not None and lasting:
        if len(_calls) >= MAX_SIGNATURES:
            _calls.clear()
        _calls[key] = call
    return result


def _first_call(
    kernel: Kernel, inputs: tuple[Any, ...], out: Any, options: dict[str, Any]
) -> tuple[Call, Any, bool]:
    """The call, its result, and whether it may be used again."""
    outs = () if out is None else as_tuple(out)
    device = check_tensors(kernel.name, (*inputs, *outs))
    problem = describe(kernel, inputs, options)
    if outs:
        _check_outs(kernel, problem, outs)
    reach = tuple(
        span(x.shape, x.stride()) * x.itemsize if isinstance(x, torch.Tensor) else 0 for x in inputs + outs
    )
    # An `out` of another layout is copied from a spare one if a config cannot write it, and always if it
    # would change a pinned order of operations.
    spares = [False]
    if outs and _layouts(outs) != _layouts(kernel.outputs(problem, "meta")):
        spares = [True] if kernel.pinned and kernel.pinned(problem) else [False, True]
    bind = partial(Call, kernel, problem, device, reach)
    if _is_trivial(kernel, problem, inputs):
        call = bind(spares[0], partial(_run_reference, kernel, problem, len(inputs)), False)
        return call, call.launch(inputs, out), True
    on_gpu = device.type == "cuda"
    with (
        torch.cuda.device(device) if on_gpu and device.index != torch.cuda.current_device() else nullcontext()
    ):
        if kernel.guard is not None:
            kernel.guard(problem, *inputs)
        choosing = Choosing(kernel, problem, device)
        configs = choosing.configs()
        while True:
            config = next(configs)
            variant = registry.variants(kernel)[config.variant]
            run: Callable[..., object] = partial(variant.launch, problem, **config.knobs)
            if kernel.after is not None:
                run = partial(_in_turn, run, partial(kernel.after, problem))
            for via_spare in spares:
                call = bind(via_spare, run, variant.replayable and on_gpu)
                try:
                    return call, call.launch(inputs, out), choosing.lasting
                except (WarptuneError, torch.OutOfMemoryError):
                    raise
                except Exception as error:
                    if kernel.updates:  # its inputs may be half changed, so there is no second try
                        raise
                    reason = explain(error)
            set_aside(kernel, config, reason)


def _in_turn(first: Callable[..., object], second: Callable[..., object], *arguments: Any) -> None:
    first(*arguments)
    second(*arguments)


def _layouts(tensors: tuple[torch.Tensor, ...]) -> list[Hashable]:
    return [(x.stride(), x.data_ptr() % 16) for x in tensors]


def check_tensors(name: str, arguments: tuple[Any, ...]) -> torch.device:
    tensors = [x for x in arguments if isinstance(x, torch.Tensor)]
    places = {x.device for x in tensors}
    if len(places) != 1 or not (tensors[0].is_cuda or tensors[0].is_cpu):
        found = (
            f"tensors on {listing(sorted(map(str, places)))}"
            if places
            else listing(type(x).__name__ for x in arguments)
        )
        raise InputError(f"{name} takes torch tensors on one GPU or the CPU, not {found}.")
    for x in tensors:
        if x.layout != torch.strided or x.is_nested or x.is_quantized or x.is_neg() or x.is_conj():
            raise InputError(
                f"{name} takes plain strided tensors, not sparse, nested, quantized, or lazily "
                "negated or conjugated ones."
            )
        if x.numel() and not _has_memory(x):
            raise InputError(f"{name} cannot read this {type(x).__name__}, which has no memory of its own.")
    return tensors[0].device


def _has_memory(x: torch.Tensor) -> bool:
    try:
        return bool(x.untyped_storage().data_ptr())
    except RuntimeError:
        return False


def _with_flags(kernel: Kernel, options: dict[str, Any]) -> dict[str, Any]:
    """Each boolean option as a bool."""
    if options.get("deterministic") is None and any(field.name == "deterministic" for field in kernel.fields):
        options = options | {"deterministic": torch.are_deterministic_algorithms_enabled()}
    for field in kernel.fields:
        if field.type == "bool" and type(options.get(field.name, False)) is not bool:
            options = options | {field.name: field.parse(options[field.name])}
    return options


def describe(kernel: Kernel, inputs: Sequence[Any], options: dict[str, Any]) -> Any:
    options = _with_flags(kernel, options)
    try:
        return kernel.describe(*inputs, **options)
    except (AttributeError, TypeError) as error:
        kinds = listing([*(type(x).__name__ for x in inputs), *options])
        raise InputError(f"{kernel.name} cannot take the arguments ({kinds}): {error}.") from error


def _check_outs(kernel: Kernel, problem: Any, outs: tuple[Any, ...]) -> None:
    def named(items: tuple[Any, ...]) -> str:
        return listing(
            f"{dtype_name(x.dtype)} {tuple(x.shape)}" if isinstance(x, torch.Tensor) else quoted(x)
            for x in items
        )

    if named(outs) != (wanted := named(kernel.outputs(problem, "meta"))):
        raise InputError(f"out must be {wanted}, not {named(outs)}.")
    for out in outs:
        require_distinct(out.shape, out.stride())


def _is_trivial(kernel: Kernel, problem: Any, inputs: tuple[Any, ...]) -> bool:
    """Empty and zero-dimensional inputs, which no variant has to handle."""
    sizes = (as_tuple(getattr(problem, field.name)) for field in kernel.fields if field.role == "size")
    hollow = any(isinstance(x, torch.Tensor) and not (x.numel() and x.dim()) for x in inputs)
    return hollow and any(not size or 0 in size for size in sizes)


def _run_reference(kernel: Kernel, problem: Any, count: int, *arguments: Any) -> None:
    written = (*arguments[count:], *[arguments[position] for position in kernel.updates])
    if any(target.numel() for target in written):
        for target, value in zip(
            written, as_tuple(kernel.reference(problem, *arguments[:count])), strict=True
        ):
            target.copy_(value)
