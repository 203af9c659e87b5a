"""A module for `--module`. Without a GPU, workers run its kernel in the interpreter, on a fake card."""

import torch
import triton

import warptune
from tests.dropin.subjects import DEVICE, blocks, grid, twofold
from warptune.kernels.core import registry


def inputs(n, device, dtype=torch.float32):
    x = torch.rand(n, device=device).to(dtype) + 1
    return grid, {"x_ptr": x, "out_ptr": torch.empty_like(x), "n": n}


def fits(configs, args, **_):
    return [config for config in configs if config.kwargs["BLOCK"] <= 2 * args["n"]]


def declare(name, fault=1):
    configs = [*blocks(128, FAULT=fault), *blocks(64, 256, 1024), triton.Config({"BLOCK": 128}, maxnreg=64)]
    options = {"name": name, "inputs": inputs, "prune_configs_by": {"early_config_prune": fits}}
    kernel = warptune.autotune(configs, ["n"], do_bench=lambda call, quantiles: [1.0], **options)(twofold)
    if DEVICE == "cpu":
        object.__setattr__(registry.variants(registry.get(name))["triton"], "backend", "cpu")
    return kernel


kernel = declare("named_double")
sound = declare("named_sound", fault=0)
