"""Runs every variant on the contract's awkward problems under compute-sanitizer.

Usage: python -m benchmarks.sanitize [TOOL ...] [KERNEL or VARIANT ...]

By default, memcheck and racecheck run on all. The kernel custom_stencil stands for random formulas.
"""

import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import torch

from tests.kernels.formula import random_formulas
from tests.kernels.test_contract import AWKWARD, ON_GPU, space_of
from warptune.kernels.core.space import Config, Space

# Long enough for several full tiles of the starting configs, and for two levels of the look-back tree.
LONGER = {
    "scan": ["shape=300007", "shape=3x70001 reverse=1", "shape=9001x35 dim=0", "shape=3x37x300 dim=1"],
    "linear_recurrence": ["shape=70001", "shape=9001x35 dim=0 segmented=1 initial=1"],
    "linear_recurrence_backward": ["shape=3x70001 segmented=1", "shape=9001x35 dim=0 dtype=complex64"],
    "reduce": ["shape=300007 op=argmax", "shape=9001x35 dim=0", "shape=9001x3 dim=1 dtype=f16"],
    "window_sum": ["shape=30011 radius=1000", "shape=3001x35 dim=0 radius=600"],
    "stencil": ["shape=21x37x260 footprint=9x9x9"],
    "general_stencil": [
        "shape=300x1100 footprint=3x3 steps=9",
        "shape=2x21x37x260 footprint=5x5x5 boundary=mirror",
    ],
}
PROBLEMS = [(name, text) for table in (AWKWARD, LONGER) for name in ON_GPU for text in table.get(name, ())]
FORMULAS, RANDOM = "custom_stencil", 24
TOOLS = ("memcheck", "racecheck", "initcheck", "synccheck")


def run_share(index: int, shares: int, names: list[str]) -> None:
    for name, text in PROBLEMS[index::shares]:
        space = space_of(name, text)
        for variant in [variant for variant in space.order() if name in names or variant in names]:
            legal = list(space.ranked(variant))
            for config in {legal[0], min(legal, key=space.position)}:
                run(name, space, config)
    for seed in range(index, RANDOM * (FORMULAS in names), shares):
        stencil, fields = random_formulas.case(seed)
        space = Space(stencil.kernel, stencil.kernel.parse(fields), "cuda")
        for variant in space.variants:
            for config in random_formulas.configs(space, variant, seed, 1):
                run(FORMULAS, space, config)


def run(name: str, space: Space, config: Config) -> None:
    inputs, outputs = space.kernel.inputs(space.problem, "cuda"), space.kernel.outputs(space.problem, "cuda")
    space.variants[config.variant].launch(space.problem, *inputs, *outputs, **config.knobs)
    torch.cuda.synchronize()
    print("ran", name, config.variant)


def sanitize(tool: str, index: int, shares: int, names: list[str]) -> subprocess.CompletedProcess[str]:
    # The driver bindings probe for functions that an older driver lacks. A failed launch raises anyway.
    command = ["compute-sanitizer", f"--tool={tool}", "--error-exitcode=1", "--report-api-errors=no"]
    command += [
        sys.executable,
        "-c",
        f"from benchmarks.sanitize import run_share; run_share({index}, {shares}, {names})",
    ]
    # Without the caching allocator every tensor is an allocation of its own, whose edges memcheck sees.
    environment = os.environ | {"PYTORCH_NO_CUDA_MEMORY_CACHING": "1"}
    return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=900)


def main(words: list[str]) -> int:
    names = [word for word in words if word not in TOOLS] or [*ON_GPU, FORMULAS]
    tools = [word for word in words if word in TOOLS] or TOOLS[:2]
    shares, failed = max(len(os.sched_getaffinity(0)) // len(tools), 1), False
    with ThreadPoolExecutor(shares * len(tools)) as pool:
        jobs = {
            tool: [pool.submit(sanitize, tool, index, shares, names) for index in range(shares)]
            for tool in tools
        }
        for tool, futures in jobs.items():
            runs = [future.result() for future in futures]
            ran = [line for run in runs for line in run.stdout.splitlines() if line.startswith("ran ")]
            bad = [
                run
                for run in runs
                if run.returncode or not re.search(r"SUMMARY: 0 (errors|hazards)", run.stdout)
            ]
            print(f"{tool}: {len(ran)} configs of {len(set(ran))} variants; {len(bad)} processes failed")
            for run in bad:
                print(
                    *[line for line in run.stdout.splitlines() if line not in ran][:20],
                    run.stderr[-800:],
                    sep="\n",
                )
            failed |= bool(bad) or not ran
    return int(failed)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
