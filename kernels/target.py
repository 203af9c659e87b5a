"""The one device fact that launch functions need, also while they are traced without a device."""

import functools
from contextvars import ContextVar

import torch

traced_processors: ContextVar[int] = ContextVar("traced_processors", default=2)


def processors(device: torch.device) -> int:
    """The number of SMs that a grid has to fill."""
    return _multiprocessors(device.index) if device.type == "cuda" else traced_processors.get()


@functools.cache
def _multiprocessors(index: int) -> int:
    return int(torch.cuda.get_device_properties(index).multi_processor_count)
