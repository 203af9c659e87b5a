"""How much an untuned shape loses by borrowing a shipped winner: the served config against a fresh tune.

Usage: python -m benchmarks.transfer [--seed N] [--output FILE]
"""

import argparse
import json
import math
import random
import tempfile
from pathlib import Path
from statistics import geometric_mean, median
from typing import Any

from warptune.kernels.core.space import Config
from warptune.service import tuning
from warptune.service.descriptions import describe
from warptune.service.lookup.catalog import Catalog
from warptune.service.lookup.ranking import look_up
from warptune.service.results import StoredResults, question_for
from warptune.service.shipped import shipments
from warptune.service.store.results import Store
from warptune.tuner.backends import devices
from warptune.tuner.workers.session import Session, open_session

SHAPES = 12


def random_problems(seed: int) -> list[tuple[str, dict[str, Any]]]:
    """Scans and sums in turn: 2^20 to 2^27 floats, cut at random into 1 to 3 axes, along any one."""
    generator, problems = random.Random(seed), []
    for number in range(SHAPES):
        bits, rank = generator.uniform(20, 27), generator.choice([1, 2, 2, 3])
        cuts = [0, *sorted(generator.uniform(0, bits) for _ in range(rank - 1)), bits]
        shape = [math.ceil(2 ** (cuts[axis + 1] - cuts[axis])) for axis in range(rank)]
        problems.append((("scan", "reduce")[number % 2], {"shape": shape, "dim": generator.randrange(rank)}))
    return problems


def compare(session: Session, kernel: str, fields: dict[str, Any]) -> dict[str, Any]:
    """A default tune on an empty database, whose winner is then raced against the served config."""
    order = tuning.Order.of(kernel, fields, session.local)
    question = question_for(describe(order.space.kernel), fields, session.local)
    served = look_up(Catalog(None, shipments()), question).answer()
    with tempfile.TemporaryDirectory() as folder:
        tuned = tuning.tune(
            StoredResults(Catalog(Store(f"sqlite:///{folder}/fresh.db"), shipments())), session, order
        )
    configs = [Config.of(answer.variant, answer.config) for answer in (served, tuned)]
    rounds = [[median(session.runner.sample(config, 3)) for config in configs] for _ in range(15)]
    served_us, tuned_us = map(median, zip(*rounds, strict=True))
    return {
        "kernel": kernel,
        "problem": fields,
        "match": served.match,
        "served": str(configs[0]),
        "tuned": str(configs[1]),
        "served_us": served_us,
        "tuned_us": tuned_us,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--output", type=Path, default=Path("benchmarks/results/transfer.json"))
    arguments = parser.parse_args()
    local, cases = devices.find_attached("cuda:0"), []
    with open_session(local) as session:
        for kernel, fields in random_problems(arguments.seed):
            cases.append(case := compare(session, kernel, fields))
            print(kernel, fields, f"{case['served_us'] / case['tuned_us']:.3f}")
    ratio = round(geometric_mean(case["served_us"] / case["tuned_us"] for case in cases), 4)
    print(f"served / tuned, geometric mean: {ratio}")
    report = {"device": local.device.name, "seed": arguments.seed, "ratio": ratio, "cases": cases}
    arguments.output.write_text(json.dumps(report, indent=1) + "\n")


if __name__ == "__main__":
    main()
