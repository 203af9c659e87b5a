"""How long each page of the dashboard takes in Chromium, with over 1,000,000 trials stored.

python -m benchmarks.dashboard [--postgres]

Every load is in a new browser context, so nothing is cached, and ends with the frame after the last chart
is drawn. The pages take turns, and each one's first load is also its first since the server started.
"""

import argparse
import json
import os
import random
import tempfile
from contextlib import ExitStack
from dataclasses import replace
from itertools import islice, product
from pathlib import Path
from statistics import median
from uuid import uuid4

import sqlalchemy as sa

from benchmarks import serving
from tests import postgres, processes
from tests.service import histories
from tests.service.dashboard import browsing, world
from tests.service.seeding import H100, described, result, serial, set_winners
from warptune.service.dashboard.pages import link
from warptune.service.forms import JobForm
from warptune.service.history import runs, series
from warptune.service.jobs import submissions
from warptune.service.lookup.catalog import Catalog
from warptune.service.store import tables
from warptune.service.store.results import Store
from warptune.tuner.backends import devices
from warptune.tuner.records import now

TRIALS, LARGE_SEARCH = 1_000_000, 18_000
LARGE = {"shape": "12345x6789"}
ROUNDS = 7
# Chromium spends most of a second of CPU on a new window's own toolbar, which is no part of a page.
OPENING_MS = 2000
RESULTS = Path(__file__).with_name("results") / "dashboard.json"
# It gives the milliseconds since the navigation began.
WHEN_DRAWN = """addEventListener("DOMContentLoaded", () => requestAnimationFrame(() => setTimeout(() => {
  if (!document.querySelector("[data-chart]:not([data-drawn])")) window.drawnAt = performance.now();
})))"""


def large_search(store: Store) -> None:
    """Of one variant with six knobs, each trial with a launch, and one in ten a failure."""
    chance, like = random.Random(0), result(LARGE, serial(1024), stage="search")
    knobs = {"tile": [2**n for n in range(7, 15)], "num_warps": [1, 2, 4, 8, 16], "num_stages": [1, 2, 3, 4]}
    knobs |= {"cols": [1, 8, 16, 32, 64], "unroll": [1, 2, 4, 8, 16], "order": list("abcde")}
    trials = []
    for values in islice(product(*knobs.values()), LARGE_SEARCH):
        config = dict(zip(knobs, values, strict=True))
        failed = {"status": "wrong", "reason": "1 element differs", "time_us": None, "share_of_roof": None}
        outcome = failed if chance.random() < 0.1 else {"time_us": 200 * chance.lognormvariate(1, 0.4)}
        launches = world.launches(config)
        trials.append(
            replace(like, id=uuid4().hex, config=config, launches=launches, measured_at=now(), **outcome)
        )
    fastest = min(trials, key=lambda trial: trial.time_us or 1e9)
    store.add(*trials)
    set_winners(store, [replace(fastest, winner="overall")])


def history(store: Store) -> None:
    """500 runs of two cases, one of which regresses; the last 20 runs have 200 cases."""
    chance = random.Random(0)
    for hour in range(500):
        cases = []
        for number in range(200 if hour >= 480 else 2):
            slow = number == 0 and hour >= 450
            time_us = (110 if slow else 100) * chance.lognormvariate(0, 0.004)
            place = {"name": f"case {number}", "problem": {"n": number}, "baseline_us": 100.0}
            cases.append(histories.case(time_us, "regression" if slow else "pass", **place))
        runs.record(store, histories.run(hour, *cases), "benchmark")


def fill(store: Store) -> None:
    serving.fill(store, TRIALS)
    large_search(store)
    history(store)
    catalog = Catalog(store, serving=True)
    for number in range(300):
        form = JobForm(
            kernel="scan", sweep={"shape": [f"{number + 1}x{n + 1}" for n in range(100)]}, device=H100.id
        )
        job = submissions.submit(catalog, form, "benchmark")
        if number < 295:
            submissions.cancel(store, job.id, "benchmark")


def addresses(store: Store) -> dict[str, str]:
    newest, before = runs.listed(store, limit=2).items
    usual = next(serving.problems(0))
    words = "shape={}x{} dtype={}".format(*usual["shape"], usual["dtype"])
    return {
        "overview": link(""),
        "kernel": link("kernel", kernel="scan"),
        "list of searches": link("searches"),
        "search of 60 trials": link("search", kernel="scan", problem=words),
        "search of 18,000 trials": link("search", kernel="scan", problem=f"shape={LARGE['shape']}"),
        "history": link("history"),
        "case of 500 runs": link("case", id=series.listed(store)[0].id, last=500),
        "runs": link("runs"),
        "run": link("run", id=newest.id),
        "two runs": link("compare", a=before.id, b=newest.id),
        "jobs": link("jobs"),
        "job": link("job", id=submissions.listed(store, {}, limit=1)[0].id),
    }


def measure(store: Store) -> dict[str, object]:
    pages = addresses(store)
    times: dict[str, list[tuple[float, float]]] = {name: [] for name in pages}
    with processes.serving() as url, browsing.chromium() as browser:
        for _, (name, address) in product(range(ROUNDS), pages.items()):
            with browser.new_context(viewport={"width": 1360, "height": 900}) as context:
                page, faults = browsing.watched(context, url)
                page.add_init_script(WHEN_DRAWN)
                page.wait_for_timeout(OPENING_MS)
                page.goto(url + address[1:])
                drawn_ms = page.wait_for_function("() => window.drawnAt", polling=200).json_value()
                reply_ms = page.evaluate("performance.getEntriesByType('navigation')[0].responseEnd")
                assert not faults, faults
                times[name].append((drawn_ms, reply_ms))
        version = browser.version
    counted = (tables.trials, tables.winners, tables.runs, tables.cases, tables.jobs)
    with store.database.reading() as connection:
        rows = {
            table.name: connection.scalar(sa.select(sa.func.count()).select_from(table)) for table in counted
        }
    return {
        "machine": devices.cpu().device.name,
        "load_average": round(os.getloadavg()[0], 1),
        "chromium": version,
        "rows": rows,
        "pages": {
            name: {
                "median_ms": round(median(drawn for drawn, _ in own)),
                "slowest_ms": round(max(drawn for drawn, _ in own)),
                "first_ms": round(own[0][0]),
                "median_reply_ms": round(median(reply for _, reply in own)),
            }
            for name, own in times.items()
        },
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--postgres", action="store_true", help="on a Postgres that it starts, not on SQLite")
    parser.add_argument("--db", help="keep the made-up data at this URL, and reuse it if it is there")
    arguments = parser.parse_args()
    with ExitStack() as stack:
        url = arguments.db or f"sqlite:///{stack.enter_context(tempfile.TemporaryDirectory())}/dashboard.db"
        if arguments.postgres:
            url = stack.enter_context(postgres.running()).new_database()
        os.environ["WARPTUNE_DB"], store = url, Store(url)
        if not described(store):
            fill(store)
        figures = measure(store)
    known = json.loads(RESULTS.read_text()) if RESULTS.exists() else {}
    RESULTS.write_text(json.dumps(known | {store.database.dialect: figures}, indent=1) + "\n")
    print(json.dumps(figures, indent=1))


if __name__ == "__main__":
    main()
