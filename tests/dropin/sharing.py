"""Compiles a list for an H100 that is not there, with one front end or with many. Prints what each took."""

import json
import sys
from contextlib import nullcontext
from hashlib import sha256

import torch
import triton
import triton.language as tl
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
        total *= tl.extra.cuda.num_warps()
    tl.store(x_ptr + tl.arange(0, BLOCK), total)


def counted(*args, real=code_generator.ast_to_ttir, **kwargs):
    runs.append(1)
    return real(*args, **kwargs)


runs, code_generator.ast_to_ttir = [], counted
if sys.argv[1] == "many":
    triton_sharing.one_front_end = lambda _: nullcontext()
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
print(json.dumps([len(runs), [sha256(launcher._built[x].kernel).hexdigest() for x in launcher.configs]]))
