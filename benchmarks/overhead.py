"""Host time of a public call, warm and at a new length, and the memory that it takes beyond its output.

Usage: python -m benchmarks.overhead [OUTPUT.json]
"""

import json
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import torch

import warptune
from warptune.bench.cases import CASES, BenchCase
from warptune.bench.run import public_call
from warptune.bench.training import BACKWARD
from warptune.kernels.core import registry

HOST_CASES = [
    BenchCase("scan", "scan", "shape=2^20"),
    BenchCase("scan-rows", "scan", "shape=1024x256"),
    BenchCase("recurrence", "linear_recurrence", "shape=16x2^15"),
    BenchCase("recurrence-state", "linear_recurrence", "shape=16x2^15 initial=true"),
    BenchCase("scan-segments", "scan", "shape=4096x256 dim=0 segmented=true"),
    BenchCase("sum", "reduce", "shape=2^20"),
    BenchCase("dot", "dot", "shape=2^20"),
    BenchCase("dots-3", "dots", "shape=2^20"),
    BenchCase("window", "window_sum", "shape=2^20 radius=64"),
    BenchCase("stencil", "stencil", "shape=64x128x128 footprint=3x3x3"),
    BenchCase("stencil-dots", "stencil_dots", "shape=64x128x128 footprint=3x3x3"),
    BenchCase("galerkin", "galerkin_matvec", "rows=16^3 variables=3 degree=3"),
]
MEMORY_CASES = [
    *[case for case in CASES if case.target and "strides" not in case.problem and case.kernel != BACKWARD],
    BenchCase("window-far-bf16", "window_sum", "shape=4096x4096 dim=0 radius=3000 dtype=bfloat16"),
    BenchCase("galerkin", "galerkin_matvec", "rows=32^3 variables=6 degree=5"),
    BenchCase("scan-int8", "scan", "shape=2^24 dtype=int8"),
    BenchCase("scan-int8-columns", "scan", "shape=4096x4096 dim=0 dtype=int8"),
    BenchCase("scan-transposed", "scan", "shape=4096x4096 strides=1x4096"),
    BenchCase("argmax-permuted", "reduce", "shape=64x64x64x64 strides=64x262144x1x4096 op=argmax"),
]


def host_us(*calls: Callable[[], object]) -> list[float]:
    """Medians over interleaved batches, each short enough never to fill the launch queue."""
    times: list[list[float]] = [[] for _ in calls]
    for _ in range(41):
        for call, samples in zip(calls, times, strict=True):
            torch.cuda.synchronize()
            start = time.perf_counter()
            for _ in range(50):
                call()
            samples.append((time.perf_counter() - start) / 50 * 1e6)
    return [round(median(samples), 1) for samples in times]


def host(case: BenchCase) -> dict[str, Any]:
    """Bare is the served variant's launch function, called directly with its output already allocated."""
    kernel = registry.get(case.kernel)
    problem = kernel.parse(case.fields)
    inputs, answer = kernel.inputs(problem, "cuda"), warptune.best(kernel, problem)
    launch = registry.variants(kernel)[answer.variant].launch
    bare = partial(launch, problem, *inputs, *kernel.outputs(problem, "cuda"), **answer.config)
    public_us, bare_us = host_us(public_call(case.kernel, problem, inputs), bare)
    return {
        "id": case.id,
        "launches": len(answer.launches),
        "public_us": public_us,
        "bare_us": bare_us,
        "new_length_us": new_length_us(case),
    }


def new_length_us(case: BenchCase) -> float:
    """The median over first calls, each a little shorter than the last, in a bucket that has been met."""
    kernel, times = registry.get(case.kernel), []
    for step in range(1, 25):
        if "shape" in case.fields:
            *others, last = kernel.parse(case.fields).shape
            sizes: dict[str, Any] = {
                "shape": (*others, last - 16 * step)
                if last > 2**10
                else (others[0] - step, *others[1:], last)
            }
        else:
            sizes = {"rows": kernel.parse(case.fields).rows - step}
        problem = kernel.parse(case.fields | sizes)
        call = public_call(case.kernel, problem, kernel.inputs(problem, "cuda"))
        torch.cuda.synchronize()
        start = time.perf_counter()
        call()
        times.append((time.perf_counter() - start) * 1e6)
    return round(median(times[3:]))


def memory(case: BenchCase) -> dict[str, Any]:
    kernel = registry.get(case.kernel)
    problem = kernel.parse(case.fields)
    inputs = kernel.inputs(problem, "cuda")
    torch.cuda.reset_peak_memory_stats()
    result = public_call(case.kernel, problem, inputs)()
    scratch = torch.cuda.max_memory_allocated() - torch.cuda.memory_allocated()
    del result
    return {
        "id": case.id,
        "scratch_share": round(scratch / sum(x.nbytes for x in inputs if torch.is_tensor(x)), 5),
    }


if __name__ == "__main__":
    report = {
        "device": torch.cuda.get_device_name(),
        "torch_sum_us": host_us(torch.ones(2**20, device="cuda").sum)[0],  # since hosts differ twofold
        "host": [host(case) for case in HOST_CASES],
        "memory": [memory(case) for case in MEMORY_CASES],
    }
    print(
        report["torch_sum_us"],
        *report["host"],
        max(report["memory"], key=lambda item: item["scratch_share"]),
        sep="\n",
    )
    Path(sys.argv[1] if sys.argv[1:] else "benchmarks/results/overhead.json").write_text(
        json.dumps(report, indent=1) + "\n"
    )
