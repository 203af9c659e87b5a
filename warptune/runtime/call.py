"""One chosen launch, for arguments of one signature: where its output comes from, and how it is repeated."""

from collections.abc import Callable
from functools import partial
from itertools import pairwise
from typing import Any

import torch

from warptune.kernels.core.declarations import Kernel, as_tuple
from warptune.runtime.overlaps import require_apart
from warptune.runtime.replay import recorded, recorded_output


class Call:
    """`reach` has the bytes that each input, and then each given output, spans.

    An `out` that cannot be written directly is filled from a spare, whose layout needs a replay of its own.
    Many signatures come only once, so a `replayable` launch is recorded at its second call.
    """

    def __init__(
        self,
        kernel: Kernel,
        problem: Any,
        device: torch.device,
        reach: tuple[int, ...],
        via_spare: bool,
        run: Callable[..., object],
        replayable: bool,
    ) -> None:
        self._kernel, self._problem, self._device = kernel, problem, device
        self._reach, self._via_spare, self._unrecorded = reach, via_spare, run
        self._may_switch = device.type == "cuda" and torch.cuda.device_count() > 1
        self._runs = [partial(self._first, way) if replayable else run for way in range(2)]
        self._allocate: Callable[[], Any] | None = kernel.output and partial(kernel.output, problem, device)

    def launch(self, inputs: tuple[Any, ...], out: Any) -> Any:
        if self._may_switch and self._device.index != torch.cuda.current_device():
            with torch.cuda.device(self._device):
                return self.launch(inputs, out)
        kernel = self._kernel
        if kernel.guard is not None:
            kernel.guard(self._problem, *inputs)
        if self._allocate is None:
            self._runs[0](*inputs)
        elif out is None:
            out = self._allocate()
            self._runs[0](*(inputs + ((out,) if type(out) is torch.Tensor else as_tuple(out))))
        elif self._overlaps(inputs, outs := as_tuple(out)) or self._via_spare:
            self._runs[1](*inputs, *(spare := as_tuple(self._allocate())))
            for target, source in zip(outs, spare, strict=True):
                target.copy_(source)
        else:
            self._runs[0](*inputs, *outs)
            torch.autograd.graph.increment_version(outs)
        if kernel.updates:  # so that autograd notices if it has saved one
            torch.autograd.graph.increment_version([inputs[position] for position in kernel.updates])
        return out

    def _first(self, way: int, *arguments: Any) -> None:
        self._unrecorded(*arguments)
        self._runs[way] = partial(self._second, way)

    def _second(self, way: int, *arguments: Any) -> None:
        self._runs[way] = recorded(self._unrecorded, self._device.index, arguments)
        self._allocate = recorded_output(self._kernel, self._problem) or self._allocate

    def _overlaps(self, inputs: tuple[Any, ...], outs: tuple[torch.Tensor, ...]) -> bool:
        """Whether an output may overlap an input. Outputs that overlap each other are refused."""
        if len(outs) > 1:
            spans = sorted(zip(map(torch.Tensor.data_ptr, outs), self._reach[len(inputs) :], strict=True))
            if any(start + length > following for (start, length), (following, _) in pairwise(spans)):
                require_apart(outs)
        for position, target in enumerate(outs, len(inputs)):
            for x, length in zip(inputs, self._reach, strict=False):
                if length and -self._reach[position] < target.data_ptr() - x.data_ptr() < length:
                    return True
        return False
