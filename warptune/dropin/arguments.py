"""The arguments of one launch, and private copies of their tensors."""

import copy
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch

from warptune.dropin import lending
from warptune.tuner.measure.verification import GUARD, GUARD_BYTES, bytes_of


@dataclass(frozen=True)
class Call:
    """`kwargs` is what Triton's `run` gets, so it has `grid` and `warmup` too."""

    names: Sequence[str]
    args: tuple[Any, ...]
    kwargs: Mapping[str, Any]

    @property
    def named(self) -> dict[str, Any]:
        return {**dict(zip(self.names, self.args, strict=False)), **self.kwargs}

    def launch(self, fn: Any, config: Any, **instead: Any) -> Any:
        """What an autotuner does once it has chosen. `fn` is what it decorates."""
        if config.pre_hook is not None:
            config.pre_hook(self.named | config.all_kwargs())
        return fn.run(*self.args, **{**self.kwargs, **instead}, **config.all_kwargs())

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
    def foreign(self) -> list[str]:
        """The labels of the pointers that cannot be copied, such as a tensor that only wraps others."""
        plain = torch.Tensor.__torch_dispatch__
        return [
            label
            for label, x in self.pointers.items()
            if not (isinstance(x, torch.Tensor) and type(x).__torch_dispatch__ is plain)
        ]

    @property
    def may_run(self) -> bool:
        """Not while it is only compiled or traced, or captured in a graph."""
        if self.kwargs.get("warmup") or any(getattr(x, "is_meta", False) for x in self.pointers.values()):
            return False
        return not (torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing())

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


def parameter_of(label: str) -> str:
    return label.partition("[")[0]


def storage_of(x: torch.Tensor) -> tuple[torch.device, int]:
    return x.device, x.untyped_storage().data_ptr()


def span_of(x: torch.Tensor) -> range:
    """The bytes of its storage from its first element to its last."""
    start = int(x.storage_offset()) * x.itemsize
    count = 1 + sum((size - 1) * step for size, step in zip(x.shape, x.stride(), strict=True))
    return range(start, start + count * x.itemsize * bool(x.numel()))


def typed(raw: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    return raw[: len(raw) - len(raw) % dtype.itemsize].view(dtype)


class Copies:
    """A call on private storage, between guard zones. Strides, offsets, alignment and aliasing are kept.

    Whole storages are copied, since a kernel gets a pointer and may reach beyond the view. Those that do not
    fit are `shared` with the caller: as they are if `may_write` denies their labels, and otherwise on loan.
    """

    def __init__(self, real: Call, may_write: Callable[[str], bool] = lambda _: True) -> None:
        self.originals: dict[str, torch.Tensor] = {label: x.detach() for label, x in real.pointers.items()}
        self._storages: dict[tuple[torch.device, int], tuple[torch.Tensor, torch.Tensor, int]] = {}
        large = _too_large(self.originals.values())
        self.shared = {label for label, x in self.originals.items() if storage_of(x) in large}
        with torch.inference_mode(False):  # a reference runs outside it
            self.call = real.mapped(lambda label, x: x.data if label in self.shared else self._copy(x))
            self.tensors = {label: x.detach() for label, x in self.call.pointers.items()}
            given = real.pointers
            for label, x in self.call.pointers.items():
                x.requires_grad_(given[label].requires_grad)  # a heuristic may choose a branch by it
        lent = {
            storage_of(x): x for label in self.shared if may_write(label) for x in [self.originals[label]]
        }
        for device in {device for device, _ in lent if device.type == "cuda"}:
            torch.cuda.synchronize(device)  # or what another stream writes would be undone
        self._loans = {key: lending.Loan(bytes_of(x)) for key, x in lent.items()}
        self.restore()

    def restore(self, *, thoroughly: bool = False) -> None:
        """Only `thoroughly` looks for changes in further pages of a loan."""
        for source, raw, start in self._storages.values():
            raw[:start].fill_(GUARD)
            raw[start : start + len(source)].copy_(source)
            raw[start + len(source) :].fill_(GUARD)
        for loan in self._loans.values():
            if thoroughly:
                loan.scan()
            loan.restore()

    def whole(self, label: str) -> torch.Tensor:
        """The bytes of a private copy, without its guard zones."""
        source, raw, start = self._storages[storage_of(self.originals[label])]
        return raw[start : start + len(source)]

    def loan(self, label: str) -> lending.Loan | None:
        return self._loans.get(storage_of(self.originals[label]))

    def close(self) -> None:
        for loan in self._loans.values():
            loan.close()

    def overrun(self) -> bool:
        return any(
            bool((torch.cat([raw[:start], raw[start + len(source) :]]) != GUARD).any())
            for source, raw, start in self._storages.values()
        )

    def _copy(self, x: torch.Tensor) -> torch.Tensor:
        if (key := storage_of(x)) not in self._storages:
            source = bytes_of(x)
            start = GUARD_BYTES + source.data_ptr() % 16
            size = start + len(source) + GUARD_BYTES
            raw = torch.empty(size, dtype=torch.uint8, device=x.device, pin_memory=x.is_pinned())
            self._storages[key] = source, raw, start
        _, raw, start = self._storages[key]
        offset = start // x.itemsize + int(x.storage_offset())
        empty = torch.empty(0, dtype=x.dtype, device=x.device)
        vars(empty).update(vars(x))  # for hooks and heuristics
        return empty.set_(raw.untyped_storage(), offset, x.shape, x.stride())


def _too_large(tensors: Iterable[torch.Tensor]) -> set[tuple[torch.device, int]]:
    """Copies get a quarter of the free memory, the smallest first. Checking them needs the rest."""
    sizes = {storage_of(x): x.untyped_storage().nbytes() for x in tensors}
    taken, large = Counter[torch.device](), set()
    for (device, address), size in sorted(sizes.items(), key=lambda item: item[1]):
        taken[device] += size
        if size >= lending.MIN_BYTES and taken[device] > lending.free_bytes(device) // 4:
            large.add((device, address))
    return large
