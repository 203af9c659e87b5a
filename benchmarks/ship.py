"""Tunes the problems whose winners ship with the package, and rewrites this device's shipped file.

Usage: python -m benchmarks.ship [--stale] [--only KERNEL or CASE] [--commit HASH]
"""

import argparse
import tempfile
from dataclasses import replace
from pathlib import Path

from warptune.bench.cases import CASES, BenchCase
from warptune.bench.run import current_commit, model_name, versions
from warptune.bench.training import BACKWARD
from warptune.kernels.core import registry
from warptune.service import shipped, tuning
from warptune.service.lookup.catalog import Catalog
from warptune.service.results import StoredResults
from warptune.service.store.results import Store
from warptune.tuner.backends import devices
from warptune.tuner.workers.session import open_session

# Odd sizes spread over the ways a tensor can fold, for untuned shapes to borrow from.
SPREAD = [
    "shape=3000017",
    *[
        f"shape={shape} dim=1"
        for shape in ("1000003x13", "100003x211", "7001x2411", "211x100003", "5x3000017")
    ],
    *[
        f"shape={shape} dim=0"
        for shape in ("13x1000003", "211x100003", "4099x4099", "100003x211", "1000003x13")
    ],
    *[f"shape={shape} dim=1" for shape in ("257x251x263", "20011x29x31", "31x20011x29", "29x31x20011")],
]
# Aligned columns and far larger tensors want other configs than those.
LARGE = [
    "shape=200x400000 dim=0",
    "shape=20000x4000 dim=0",
    "shape=3001x40009 dim=0",
    "shape=400000x200 dim=1",
]
# Stencils of other ranks, alignments, sizes and dtypes than the benchmark's.
STENCILS = [
    ("stencil", "shape=8192x8192 footprint=3x3"),
    ("stencil", "shape=128x128x128 footprint=3x3x3"),
    ("stencil", "shape=256x256x256 footprint=3x3x3 dtype=float64"),
    ("stencil", "shape=301x301x301 footprint=3x3x3"),
    ("stencil_dots", "shape=8192x8192 footprint=3x3"),
    ("stencil_dots", "shape=256x256x256 footprint=3x3x3 dtype=float64"),
]
TRIALS = {"stencil": 64, "stencil_dots": 40, "window_sum": 64, "galerkin_matvec": 22}
# Each with its budget of trials.
PROBLEMS = [
    *[
        (case, TRIALS.get(case.kernel, 32))
        for case in CASES
        if "-size-" not in case.id or case.id.endswith(("-22", "-24"))
    ],
    *[(BenchCase("", kernel, problem), 24) for kernel in ("scan", "reduce") for problem in SPREAD],
    *[(BenchCase("", kernel, problem), 48) for kernel in ("scan", "reduce") for problem in LARGE],
    *[(BenchCase("", kernel, problem), 32) for kernel, problem in STENCILS],
    # The forward halves of the cases that train.
    *[(BenchCase("", "linear_recurrence", case.problem), 32) for case in CASES if case.kernel == BACKWARD],
]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--stale", action="store_true", help="keep the problems whose winners are current")
    parser.add_argument("--commit", default=current_commit(), help="to record, where git cannot tell")
    parser.add_argument(
        "--only", action="append", metavar="NAME", help="keep other kernels' and cases' winners"
    )
    arguments = parser.parse_args()
    local = devices.find_attached("cuda:0")
    file = Path(shipped.__file__).with_name(f"{model_name(local.device)}.json")
    earlier = [w for item in shipped.shipments() if item.device.id == local.device.id for w in item.winners]
    earlier = [w for w in earlier if w.variant in registry.variants(registry.get(w.kernel))]
    winners = {}
    for case, _ in PROBLEMS:
        kernel = registry.get(case.kernel)
        problem = kernel.parse(case.fields)  # which may have gained fields since
        winners[case] = [w for w in earlier if w.kernel == case.kernel and kernel.parse(w.problem) == problem]
    with tempfile.TemporaryDirectory() as folder, open_session(local) as session:
        results = StoredResults(Catalog(Store(f"sqlite:///{folder}/ship.db"), shipped.shipments()))
        for case, trials in PROBLEMS:
            if arguments.stale and winners[case] and not shipped.stale(winners[case]):
                continue
            if arguments.only and not {case.kernel, case.id} & set(arguments.only):
                continue
            tuned = tuning.tune(results, session, tuning.Order.of(case.kernel, case.fields, local, trials))
            winners[case] = [replace(winner, samples_us=(), origin="shipped") for winner in tuned.variants]
            print(
                case.kernel, case.problem, f"{tuned.share_of_roof:.3f}", tuned.variant, f"{tuned.seconds} s"
            )
            for failure in tuned.failures:
                print("  ", failure.status, failure.variant, failure.config, failure.reason)
            found = [winner for group in winners.values() for winner in group]
            file.write_bytes(
                shipped.to_json(shipped.Shipment(session.device, arguments.commit, versions(local), found))
            )


if __name__ == "__main__":
    main()
