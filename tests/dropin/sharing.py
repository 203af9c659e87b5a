"""Compiles a list for an H100 that is not there, sharing work or not. Prints how often parts ran."""

import json
import sys
from contextlib import nullcontext
from hashlib import sha256

import torch
import triton
import triton.language as tl
from triton.backends.nvidia.compiler import CUDABackend
from triton.compiler import code_generator

import warptune
from warptune.dropin.arguments import Call
from warptune.dropin.launcher import Launcher
from warptune.dropin.naming import Listing
from warptune.tuner.backends import triton_internals, triton_sharing


@triton.jit
def kernel(x_ptr, n, BLOCK: tl.constexpr, BY_WARPS: tl.constexpr):
    total = tl.zeros([BLOCK], tl.float32)
    for start in range(0, n, BLOCK):
        total += tl.load(x_ptr + start + tl.arange(0, BLOCK))
    if BY_WARPS:
        for start in range(0, n, BLOCK):  # a loop with a product is pipelined
            at = x_ptr + start + 16 * tl.arange(0, 16)[:, None] + tl.arange(0, 16)
            total += tl.dot(tl.load(at), tl.load(at + n)).reshape(BLOCK)
        total *= tl.extra.cuda.num_warps()
    tl.store(x_ptr + tl.arange(0, BLOCK), total)


def counted(*args, real=code_generator.ast_to_ttir, **kwargs):
    runs.append(1)
    return real(*args, **kwargs)


def assembled(*args, real=CUDABackend.make_cubin):
    assemblies.append(1)
    return real(*args)


runs, code_generator.ast_to_ttir = [], counted
assemblies, CUDABackend.make_cubin = [], assembled
if sys.argv[1] == "many":
    triton_sharing.shared_work = lambda _: nullcontext()
configs = [
    triton.Config({"BLOCK": 256, "BY_WARPS": by_warps}, warps, stages)
    for by_warps in (False, True)
    for warps in (2, 4)
    for stages in (1, 3)
]
tuner = warptune.autotune(configs, ["n"])(kernel)
call = Call(tuner.arg_names, (torch.zeros(256), 256), {"grid": (1,), "warmup": False})
with triton_internals.compiling_for("sm_90", 32):
    launcher = Launcher(tuner, call, Listing(configs).configs)
    launcher.width = 1  # the stand-in driver answers this thread alone
    for config in launcher.configs:
        launcher.submit(None, config)
    launcher.finish()
built = [launcher._built[config] for config in launcher.configs]
results = [[sha256(x.kernel).hexdigest(), repr(sorted(x.metadata._asdict().items()))] for x in built]
print(json.dumps([len(runs), len(assemblies), results]))
