"""Runs the benchmark's operations at a small size, patched or with the first config of each list."""

import json
import sys

import torch
import triton
import triton.language as tl

import warptune
from benchmarks import library_steps
from benchmarks.library_operations import OPERATIONS, Sizes
from tests.dropin.subjects import DEVICE
from warptune.dropin import journal


@triton.jit
def tanh(x):
    return 2 * tl.sigmoid(2 * x) - 1


def counted(*bounds):
    """The compiler gives a loop tensors, where the interpreter gives ints."""
    in_kernel = "kernel" in sys._getframe(1).f_code.co_name
    return [tl.full((), i, tl.int32) for i in range(*bounds)] if in_kernel else range(*bounds)


def partial_sums():
    """Liger's own wrapper needs a GPU."""
    from liger_kernel.ops import dyt

    if DEVICE == "cpu":
        dyt.tanh = tanh
    torch.manual_seed(0)
    (dy, dx, dg, x), (gamma, alpha) = (
        torch.randn(4, 2, 4096, device=DEVICE),
        torch.rand(2, 4096, device=DEVICE),
    )
    parts = torch.zeros(2, 8, device=DEVICE)
    dyt._dyt_bwd_kernel[lambda meta: (4096 // meta["BLOCK_N"], 2)](
        dy, dx, parts, dg, None, x, alpha, gamma, False, 2, 4096
    )
    return [library_steps.projected(x) for x in (dx, dg, parts.sum(1))]


tuner, *names = sys.argv[1:]
warptune.patch(
    trials=4, kernels={"_dyt_*": {"trials": 18}}
) if tuner == "warptune" else library_steps.keep_first_configs()
found = {"dyt": partial_sums()}
for name in names:
    step = OPERATIONS[name].step(Sizes(1, 64, 1, 32, torch.float16), DEVICE)
    for module in [x for key, x in sys.modules.items() if key.startswith("fla.ops.") and DEVICE == "cpu"]:
        module.range = counted
    found[name] = [library_steps.projected(x) for x in step()]
journal.print_summary()
print(json.dumps(found))
