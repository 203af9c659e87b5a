"""The arguments of one launch, and private copies of their tensors."""

import copy
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch

from warptune.tuner.measure.verification import GUARD, GUARD_BYTES


@dataclass(frozen=True)
class Call:
    """`kwargs` is what Triton's `run` gets, so it has `grid` and `warmup` too."""

    names: Sequence[str]
    args: tuple[Any, ...]
    kwargs: Mapping[str, Any]

    @property
    def named(self) -> dict[str, Any]:
        return {**dict(zip(self.names, self.args, strict=False)), **self.kwargs}

    def mapped(self, change: Callable[[str, Any], Any]) -> "Call":
        """With `change(label, tensor)` for each tensor, in tuples and descriptors too."""
        args = tuple(_mapped(name, x, change) for name, x in zip(self.names, self.args, strict=False))
        kwargs = {name: _mapped(name, x, change) for name, x in self.kwargs.items()}
        return replace(self, args=args + self.args[len(args) :], kwargs=kwargs)

    @property
    def pointers(self) -> dict[str, Any]:
        """By labels such as `out_ptr` and `ins[1]`. Triton takes anything that has a `data_ptr`."""
        found: dict[str, Any] = {}
        self.mapped(found.setdefault)
        return found

    @property
    def has_descriptor(self) -> bool:
        """A config's hook sets a descriptor's block shape, on which the compiled code depends."""
        values = [
            x for item in self.named.values() for x in (item if isinstance(item, tuple | list) else [item])
        ]
        return any(hasattr(x, "block_shape") for x in values)


def _mapped(label: str, value: Any, change: Callable[[str, Any], Any]) -> Any:
    if isinstance(value, tuple | list):
        items = [_mapped(f"{label}[{i}]", item, change) for i, item in enumerate(value)]
        return type(value)(*items) if hasattr(value, "_fields") else type(value)(items)
    if not isinstance(value, torch.Tensor) and hasattr(getattr(value, "base", None), "data_ptr"):
        wrapper = copy.copy(value)  # a TensorDescriptor, or what triton.reinterpret gives
        wrapper.base = _mapped(label, value.base, change)
        return wrapper
    return change(label, value) if hasattr(value, "data_ptr") else value


class Copies:
    """A call on private storage, between guard zones. Strides, offsets, alignment and aliasing are kept.

    Whole storages are copied, since a kernel gets a pointer and may reach beyond the view.
    """

    def __init__(self, real: Call) -> None:
        self.originals: dict[str, torch.Tensor] = {label: x.detach() for label, x in real.pointers.items()}
        self._storages: dict[tuple[torch.device, int], tuple[torch.Tensor, torch.Tensor, int]] = {}
        self.call = real.mapped(self._copy)
        self.tensors: dict[str, torch.Tensor] = self.call.pointers
        self.restore()

    def restore(self) -> None:
        for source, raw, start in self._storages.values():
            raw[:start].fill_(GUARD)
            raw[start : start + len(source)].copy_(source)
            raw[start + len(source) :].fill_(GUARD)

    def overrun(self) -> bool:
        return any(
            bool((torch.cat([raw[:start], raw[start + len(source) :]]) != GUARD).any())
            for source, raw, start in self._storages.values()
        )

    def _copy(self, _label: str, x: torch.Tensor) -> torch.Tensor:
        storage = x.untyped_storage()
        if (key := (x.device, storage.data_ptr())) not in self._storages:
            source = torch.empty(0, dtype=torch.uint8, device=x.device).set_(storage)
            start = GUARD_BYTES + storage.data_ptr() % 16
            size = start + len(source) + GUARD_BYTES
            raw = torch.empty(size, dtype=torch.uint8, device=x.device, pin_memory=x.is_pinned())
            self._storages[key] = source, raw, start
        _, raw, start = self._storages[key]
        offset = start // x.itemsize + int(x.storage_offset())
        empty = torch.empty(0, dtype=x.dtype, device=x.device)
        return empty.set_(raw.untyped_storage(), offset, x.shape, x.stride())
