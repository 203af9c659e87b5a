"""How long the first call of a new install takes, which looks a config up and compiles it.

Usage: python -m benchmarks.first_calls [--at-once N] [--output FILE] [CASE ...]

Each case of `warptune bench` gets a new process, with empty caches and an empty database. Its clock starts
once warptune's functions are imported and the inputs are on the GPU.
"""

import argparse
import json
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import torch

import warptune.bench.formulas  # noqa: F401 (it registers them)
from benchmarks import cold
from warptune.bench.cases import CASES, FORMULA_CASES, BenchCase, select
from warptune.bench.run import public_call
from warptune.kernels.core import registry

USUAL = (
    "own-*,stencil-steps,*-tokens,recurrence-one-batch,scan-flat,scan-odd-columns,scan-logsumexp,sum-flat,"
    "argmax-classes,window-short-rows,stencil-49,stencil-fir,galerkin-3-3,galerkin-6-3"
)


def first_call_s(case: BenchCase) -> float:
    kernel = registry.get(case.kernel)
    problem = kernel.parse(case.fields)
    call = public_call(case.kernel, problem, kernel.inputs(problem, "cuda"))
    torch.cuda.synchronize()
    began = time.monotonic()
    call()
    torch.cuda.synchronize()
    return round(time.monotonic() - began, 2)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("cases", nargs="*", default=[USUAL], help="patterns, as for warptune bench")
    parser.add_argument("--at-once", type=int, default=1)
    parser.add_argument("--output", type=Path, default=Path("benchmarks/results/first_calls.json"))
    parser.add_argument("--child", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if not torch.cuda.is_available():
        sys.exit("This benchmark needs a GPU.")
    cases = [x for x in select(options.cases, CASES + FORMULA_CASES) if not x.id.startswith("training")]
    if options.child:
        return print(json.dumps(first_call_s(cases[0])))
    report = cold.report(options.output, torch.cuda.get_device_name())
    with ThreadPoolExecutor(options.at_once) as threads:
        times = threads.map(lambda case: cold.run("benchmarks.first_calls", "--child", case.id), cases)
        for case, seconds in zip(cases, times, strict=True):
            report.setdefault("cases", {})[case.id] = {"seconds": seconds, "at_once": options.at_once}
            cold.save(options.output, report)
            print(case.id, seconds, flush=True)


if __name__ == "__main__":
    main()
