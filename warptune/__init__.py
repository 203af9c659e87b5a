"""warptune finds the fastest correct way to launch a kernel, remembers it and serves it.

Only the names in `__all__` are public. Each is imported on first use, so that
importing the package, and `warptune --help`, load neither torch nor Triton.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from warptune.api import best, tune
    from warptune.client import Client
    from warptune.comparing import compare
    from warptune.custom import custom_stencil
    from warptune.dropin.decorator import autotune
    from warptune.dropin.patching import patch
    from warptune.functions import (
        dot,
        dots,
        galerkin_matvec,
        linear_recurrence,
        reduce,
        scan,
        stencil,
        stencil_dots,
        window_sum,
    )
    from warptune.kernels.core.declarations import Kernel, Variant
    from warptune.kernels.core.errors import WarptuneError
    from warptune.kernels.core.registry import register
    from warptune.kernels.cuda.kernel import CudaKernel
    from warptune.kernels.own_operators import register_reduction, register_scan
    from warptune.kernels.product_tensor.tensor import ProductTensor
    from warptune.runtime.ops import launch
    from warptune.tunables.decorator import tunable

__version__ = "0.1.0"

__all__ = [
    "Client",
    "CudaKernel",
    "Kernel",
    "ProductTensor",
    "Variant",
    "WarptuneError",
    "autotune",
    "best",
    "compare",
    "custom_stencil",
    "dot",
    "dots",
    "galerkin_matvec",
    "launch",
    "linear_recurrence",
    "patch",
    "reduce",
    "register",
    "register_reduction",
    "register_scan",
    "scan",
    "stencil",
    "stencil_dots",
    "tunable",
    "tune",
    "window_sum",
]

_HOMES = {
    "Client": "client",
    "CudaKernel": "kernels.cuda.kernel",
    "Kernel": "kernels.core.declarations",
    "ProductTensor": "kernels.product_tensor.tensor",
    "Variant": "kernels.core.declarations",
    "WarptuneError": "kernels.core.errors",
    "autotune": "dropin.decorator",
    "best": "api",
    "compare": "comparing",
    "custom_stencil": "custom",
    "launch": "runtime.ops",
    "patch": "dropin.patching",
    "register": "kernels.core.registry",
    "register_reduction": "kernels.own_operators",
    "register_scan": "kernels.own_operators",
    "tunable": "tunables.decorator",
    "tune": "api",
}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'warptune' has no attribute {name!r}")
    value = globals()[name] = getattr(import_module(f"warptune.{_HOMES.get(name, 'functions')}"), name)
    return value


def __dir__() -> list[str]:
    return __all__
