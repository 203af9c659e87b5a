"""Makes the GPU switch contexts, as it does when two processes take turns on it.

On an H100 every launch reads about 0.3 us more once a process has made four graphs since the last switch.
That is fair to configs in a race, but would set a lone worker's times apart from a pair's in one history.
"""

import functools
from typing import Any

import torch
from cuda.bindings import driver

_NOTHING = b".version 7.0\n.target sm_50\n.address_size 64\n.visible .entry nothing() { ret; }\n\0"


def switch(address: str) -> None:
    """Runs an empty kernel in a second context. A GPU in exclusive mode refuses one, and is left as it is."""
    if address != "cpu" and (second := _second(address)):
        context, nothing = second
        driver.cuCtxPushCurrent(context)
        driver.cuLaunchKernel(nothing, 1, 1, 1, 1, 1, 1, 0, 0, 0, 0)
        driver.cuCtxSynchronize()
        driver.cuCtxPopCurrent()


@functools.cache
def _second(address: str) -> tuple[Any, Any] | None:
    create = getattr(driver, "cuCtxCreate_v4", driver.cuCtxCreate)  # its name before CUDA 13
    refused, context = create(None, 0, torch.device(address).index)
    if refused:
        return None
    failed, module = driver.cuModuleLoadData(_NOTHING)
    second = None if failed else (context, driver.cuModuleGetFunction(module, b"nothing")[1])
    driver.cuCtxPopCurrent()
    return second
