"""What an untuned problem loses: the config that an empty database serves, raced against a fresh tune's.

Usage: python -m benchmarks.transfer [--seed N] [--output FILE] [--at-once N] [--kept-tunes] [CASE ...]

The problems are those of `warptune bench --seed`, to which no shipped model is fitted. The nearest shipped
winner runs in the same race. The roof is a copy of the problem's bytes. Cases are added to the file as
they finish. An answer that beats the tune's winner counts as level with it.
"""

import argparse
import functools
import json
import tempfile
from dataclasses import replace
from pathlib import Path
from statistics import geometric_mean, median
from typing import Any

from benchmarks.crew import AT_ONCE, open_crew
from warptune.bench.cases import BenchCase, select
from warptune.bench.generated import generate
from warptune.bench.run import current_commit
from warptune.kernels.core.space import Config
from warptune.service import shipped, tuning
from warptune.service.descriptions import describe
from warptune.service.lookup.answers import config_of
from warptune.service.lookup.catalog import Catalog
from warptune.service.lookup.ranking import look_up
from warptune.service.results import StoredResults, question_for
from warptune.service.store.results import Store
from warptune.tuner.backends import devices
from warptune.tuner.measure.engine import race
from warptune.tuner.workers.pool import WorkerRunner
from warptune.tuner.workers.session import Session

# No variant was developed on this seed, and no model fitted to it.
SEED, ROUNDS = 6001, 16


@functools.cache
def _shipments(folder: Path) -> tuple[shipped.Shipment, ...]:
    return tuple(map(shipped.read, sorted(folder.glob("*.json"))))


def compare(folder: Path, case: BenchCase, tuned: Config | None, session: Session) -> dict[str, Any]:
    """The tune is a default one on an empty database, so it starts from what is shipped."""
    shipments, order = _shipments(folder), tuning.Order.of(case.kernel, case.fields, session.local)
    question = question_for(describe(order.space.kernel), case.fields, session.local)
    without_models = tuple(replace(item, archive=None) for item in shipments)
    served, nearest = (look_up(Catalog(None, x), question).answer() for x in (shipments, without_models))
    if tuned is None:
        with tempfile.TemporaryDirectory() as empty:
            results = StoredResults(Catalog(Store(f"sqlite:///{empty}/fresh.db"), shipments))
            tuned = config_of(tuning.tune(results, session, order))
    else:
        session.runner.prepare(order.space, 0)
    configs = {"served": config_of(served), "nearest": config_of(nearest), "tuned": tuned}
    builds = {config: session.compiler.submit(order.space, config) for config in set(configs.values())}
    for build in builds.values():
        session.runner.check(build.result())
    rounds = race(lambda config: median(session.runner.sample(config, 3)), list(builds), ROUNDS)
    assert isinstance(session.runner, WorkerRunner)
    moved_bytes = order.space.kernel.bytes(order.space.problem)
    return {
        "id": case.id,
        "kernel": case.kernel,
        "problem": case.problem,
        **{name: getattr(served, name) for name in ("match", "chosen_by", "expected_loss")},
        **{name: [config.variant, config.knobs] for name, config in configs.items()},
        **{f"{name}_us": round(median(rounds[config]), 3) for name, config in configs.items()},
        "roof_us": round(moved_bytes / session.runner.copy_gbps(moved_bytes) / 1e3, 3),
    }


def ratios(cases: list[dict[str, Any]], name: str = "served") -> list[float]:
    return [max(case[f"{name}_us"] / case["tuned_us"], 1.0) for case in cases]


def summary(cases: list[dict[str, Any]]) -> dict[str, float]:
    served, nearest = ratios(cases), ratios(cases, "nearest")
    figures = {
        "ratio": geometric_mean(served),
        "worst": max(served),
        "nearest_ratio": geometric_mean(nearest),
        "nearest_worst": max(nearest),
        "share_of_roof": geometric_mean(x["roof_us"] / x["served_us"] for x in cases),
        "tuned_share_of_roof": geometric_mean(x["roof_us"] / x["tuned_us"] for x in cases),
    }
    return {name: round(figure, 4) for name, figure in figures.items()}


def main(words: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("cases", nargs="*", default=["*"], help="patterns, as for warptune bench")
    parser.add_argument("--seed", type=int, default=SEED)
    parser.add_argument("--kept-tunes", action="store_true", help="race the winners that the file has")
    parser.add_argument("--at-once", type=int, help=f"problems; {AT_ONCE} on a GPU, and else 1")
    parser.add_argument("--commit", default=current_commit(), help="to record, where git cannot tell")
    parser.add_argument("--device", default="cuda:0")
    parser.add_argument("--folder", type=Path, default=shipped.FOLDER, help="of the shipped files")
    parser.add_argument("--output", type=Path, default=Path("benchmarks/results/transfer.json"))
    arguments = parser.parse_args(words)
    local, file = devices.find_attached(arguments.device), arguments.output
    header = {"device": local.device.name, "seed": arguments.seed, "commit": arguments.commit}
    earlier = json.loads(file.read_text()) if file.exists() else {}
    done = {case["id"]: case for case in earlier["cases"]} if header.items() <= earlier.items() else {}
    tunes = {x["id"]: x for x in (*earlier.get("not_raced", ()), *earlier.get("cases", ()))}
    kept = {(x["kernel"], x["problem"]): Config.of(*x["tuned"]) for x in tunes.values()}
    if arguments.kept_tunes and earlier.get("device") != local.device.name:
        parser.error(f"{file} has no tunes of this device")
    jobs = [
        functools.partial(
            compare,
            arguments.folder,
            case,
            kept.get((case.kernel, case.problem)) if arguments.kept_tunes else None,
        )
        for case in select(arguments.cases, generate(arguments.seed, local.device.backend))
    ]
    faults = []
    with open_crew(local, arguments.at_once) as crew:
        for job in crew.run(jobs):
            if job.exception():
                faults.append(repr(job.exception()))
                continue
            found = job.result()
            done[found["id"]] = found
            print(found["id"], found["chosen_by"], f"{ratios([found])[0]:.3f}", flush=True)
            cases = [done[name] for name in sorted(done)]
            report = header | summary(cases) | {"cases": cases}
            if arguments.kept_tunes and (left := [x for name, x in tunes.items() if name not in done]):
                report["not_raced"] = left
            file.write_text(json.dumps(report, indent=1) + "\n")
    if faults:
        raise SystemExit("\n".join(faults))
    print(f"Over a fresh tune, on {len(done)} problems:", json.dumps(summary(cases)))


if __name__ == "__main__":
    main()
