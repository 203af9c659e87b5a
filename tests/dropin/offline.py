"""Triton's real compiler under the drop-in, for an H100 that is not there. Prints what each config gave."""

import json
import threading

import torch
import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.tools.tensor_descriptor import TensorDescriptor

import warptune
from warptune.dropin.arguments import Call
from warptune.dropin.launcher import Launcher
from warptune.dropin.naming import Listing
from warptune.tuner.backends.failures import explain
from warptune.tuner.records import Device


class Driver:
    def get_current_device(self):
        return 0

    def get_current_stream(self, device):
        return 0

    def get_current_target(self):
        return GPUTarget("cuda", 90, 32)


def shape(args):
    args["x_desc"].block_shape = [args["BLOCK"]]


def is_even(args):
    # Each waits for another, which only compilations that run at once can do.
    together.wait(60)
    return args["n"] % args["BLOCK"] == 0


@warptune.autotune([triton.Config({"BLOCK": size}, pre_hook=shape) for size in (32, 64, 128, 256)], ["n"])
@triton.heuristics({"EVEN": is_even})
@triton.jit
def kernel(x_desc, out_ptr, n, BLOCK: tl.constexpr, EVEN: tl.constexpr):
    tl.static_assert(BLOCK != 128, "no 128")
    tl.store(out_ptr + tl.arange(0, BLOCK), x_desc.load([0]))


triton.runtime.driver.set_active(Driver())
together, x = threading.Barrier(2), torch.zeros(256)
call = Call(kernel.arg_names, (TensorDescriptor.from_tensor(x, [4]), x, 256), {"grid": (1,), "warmup": False})
launcher = Launcher(kernel, call, Listing(kernel.configs).configs)
launcher.width = 2
for config in launcher.configs:
    launcher.submit(None, config)
launcher.finish()
launcher._grids = dict.fromkeys(launcher.configs, (7,))
launches = launcher.launches(Device("h100", "H100", "cuda", 32, 132, "sm_90"))
found = {
    config.knobs["BLOCK"]: explain(built)
    if isinstance(built, Exception)
    else [built.src.signature["x_desc"], launches[config][0].grid, launches[config][0].threads]
    for config, built in (launcher._built | launcher._errors).items()
}
print(json.dumps(found))
