"""Repeats a launch function's launches without its Python, and without Triton's argument inspection.

Both depend only on what the caller has already matched: shapes, strides, dtypes and alignment.
"""

from collections.abc import Callable
from functools import partial
from operator import itemgetter
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from warptune.kernels.cuda.kernel import Floats
from warptune.tuner.backends.compiling import intercept
from warptune.tuner.backends.triton_internals import stream_getter

Filler = Callable[[list[Any]], Any]


class RecordedLaunches:
    """The first call runs `run` and watches it. Scratch is made anew for every call, as `run` would."""

    def __init__(self, run: Callable[..., object], device_index: int) -> None:
        self._run, self._device_index = run, device_index
        self._launches: list[tuple[Any, Filler]] = []

    def __call__(self, *arguments: Any) -> None:
        if not self._launches:
            self._record(arguments)
            return
        tensors = [arguments[position] for position in self._positions]
        for allocate in self._allocators:
            tensors.append(allocate())
        pointers = [tensor.data_ptr() for tensor in tensors]
        for position in self._by_value:
            pointers.append(arguments[position])
        stream = self._current_stream(self._device_index)
        for launch, fill in self._launches:
            launch(*fill(pointers), stream=stream)

    def _record(self, arguments: tuple[Any, ...]) -> None:
        # New objects tell the positions apart, even when this call passes one tensor twice.
        aliases = [x.detach() if isinstance(x, torch.Tensor) else x for x in arguments]
        with intercept() as traced, _Allocations() as scratch:
            self._run(*aliases)
        self._positions = [position for position, x in enumerate(aliases) if isinstance(x, torch.Tensor)]
        self._allocators = scratch.allocators
        self._current_stream = stream_getter()
        tensors = [aliases[position] for position in self._positions] + scratch.tensors
        self._by_value = [position for position, x in enumerate(aliases) if isinstance(x, Floats)]
        slots = {id(x): slot for slot, x in enumerate(tensors + [aliases[i] for i in self._by_value])}
        self._launches = [
            (compiled[(*grid, 1, 1)[:3]], filler(values, slots) or partial(_constant, values))
            for compiled, grid, values in traced
        ]


def filler(template: Any, slots: dict[int, int]) -> Filler | None:
    """Rebuilds nested tuples with an address for each tensor in `slots`. None where there is none."""
    if id(template) in slots:
        return itemgetter(slots[id(template)])
    if not isinstance(template, tuple):
        return None
    holes = [(index, fill) for index, item in enumerate(template) if (fill := filler(item, slots))]
    fixed = list(template)
    for index, _ in holes:
        fixed[index] = None  # or the first call's tensors would never be freed

    def fill_in(pointers: list[int]) -> tuple[Any, ...]:
        items = fixed.copy()
        for index, fill in holes:
            items[index] = fill(pointers)
        return tuple(items)

    return fill_in if holes else None


def _constant(values: tuple[Any, ...], _: list[int]) -> tuple[Any, ...]:
    return values


class _Allocations(TorchFunctionMode):
    def __init__(self) -> None:
        self.tensors: list[torch.Tensor] = []
        self.allocators: list[Callable[[], torch.Tensor]] = []

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        call = partial(func, *args, **(kwargs or {}))
        result = call()
        if func is torch.empty or func is torch.zeros:
            self.tensors.append(result)
            self.allocators.append(call)
        return result
