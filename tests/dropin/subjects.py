"""Kernels to tune, and a `do_bench` whose times come from a table."""

import torch
import triton
import triton.language as tl

import warptune

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


@triton.jit
def twofold(x_ptr, out_ptr, n, BLOCK: tl.constexpr, FAULT: tl.constexpr = 0):
    offs = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    inside = offs < n
    x = tl.load(x_ptr + offs, inside)
    if FAULT == 1:
        inside = inside & (offs % 2 == 0)
    if FAULT == 2:
        inside = offs < n - 1
    if FAULT == 3:
        inside = offs <= n
    tl.store(out_ptr + offs, 2 * x, inside)


@triton.jit
def add_up(x_ptr, out_ptr, n, stride, BLOCK: tl.constexpr):
    offs = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.atomic_add(out_ptr, tl.sum(tl.load(x_ptr + offs * stride, offs < n, 0)))


def blocks(*sizes, **more):
    return [triton.Config({"BLOCK": size} | more) for size in sizes]


def grid(meta):
    return (triton.cdiv(meta["n"], meta["BLOCK"]),)


class Table:
    """Goes between the autotuner and the kernel, to see which config a `do_bench` is timing."""

    def __init__(self, fn, cost):
        self.fn, self.arg_names, self.cost = fn, fn.arg_names, cost
        self.timed, self.launched = [], []

    def run(self, *args, **kwargs):
        if not kwargs["warmup"]:
            self.launched.append(kwargs)
        return self.fn.run(*args, **kwargs)

    def warmup(self, *args, **kwargs):
        return self.fn.warmup(*args, **kwargs)

    def do_bench(self, call, quantiles):
        call()
        self.timed.append(self.launched[-1]["BLOCK"])
        return [self.cost(self.launched[-1])] * len(quantiles)


def near_64(config):
    """Milliseconds. Every fault makes a config faster."""
    return (1 + abs(config["BLOCK"] - 64) / 64) / (1 + 9 * bool(config.get("FAULT")))


def tuned(configs, fn=twofold, cost=near_64, autotune=None, **options):
    """A new autotuner, as a new process would have. Its `fn` is the table."""
    table = Table(fn, cost)
    options = {"key": ["n"], "do_bench": table.do_bench} | options
    return (autotune or warptune.autotune)(configs, **options)(table)


def run(kernel, n=200, dtype=torch.float32, stale=False):
    """Launches `twofold`, checks the result, and gives the block that was chosen."""
    x = (torch.rand(n, device=DEVICE) * 50 + 1).to(dtype)
    out = 2 * x if stale else torch.zeros_like(x)
    kernel[grid](x, out, n)
    assert torch.equal(out, 2 * x)
    return kernel.best_config.kwargs["BLOCK"]
