"""Checks a range of sizes as one problem is checked, for a tune and for a job that is posted."""

from collections.abc import Callable
from functools import cache
from typing import Any

from warptune.kernels.core.declarations import Kernel
from warptune.kernels.core.errors import InputError
from warptune.kernels.core.ranges import Bounds, Divisors, Sizes, plain_divisors
from warptune.service.lookup.answers import check_fits
from warptune.tuner.records import Device
from warptune.tuner.search.grid import Grid


def checked_grid(
    kernel: Kernel,
    bounds: Bounds,
    problem_at: Callable[[Sizes], Any],
    device: Device | None,
    divisors: Divisors | None = None,
) -> Grid:
    """Of the sizes for which `problem_at` does not raise. There must be one, and all must fit the device."""
    faults = []

    @cache
    def takes(sizes: Sizes) -> bool:
        try:
            problem_at(sizes)
        except InputError as fault:
            faults.append(fault)
            return False
        return True

    if not (grid := Grid(bounds, takes, divisors or plain_divisors(len(bounds)))).spread:
        raise faults[0]
    for problem in map(problem_at, grid.spread):
        if device and kernel.bytes(problem) > (device.memory_bytes or 0):
            check_fits(kernel, problem, device)
    return grid
