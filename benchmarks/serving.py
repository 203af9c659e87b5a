"""The rate of GET /api/v1/best with 100,000 and 1,000,000 trials stored, beside an empty route. Needs wrk.

python -m benchmarks.serving [--postgres]

Two servers run at once, and take turns under each load, so that the ratios survive a noisy machine.
The empty route is in the same app, behind the same token check, log line and metrics.
"""

import argparse
import json
import random
import re
import socket
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from itertools import count, islice
from pathlib import Path
from statistics import median
from uuid import uuid4

import httpx

from tests import postgres
from tests.service.seeding import H100, result, set_winners, store_winner
from warptune.kernels.core import registry
from warptune.kernels.core.fields import format_value
from warptune.kernels.core.space import Space
from warptune.service import http, logs
from warptune.service.descriptions import describe
from warptune.service.lookup import fitting, learning
from warptune.service.lookup.catalog import Catalog, problem_type_of
from warptune.service.lookup.model import MODEL, Model
from warptune.service.records import Result
from warptune.service.store import models, tokens
from warptune.service.store.results import Store
from warptune.tuner.backends import devices

SIZES = (100_000, 1_000_000)
TRIALS_A_PROBLEM = 60
NEAREST_KEYS = 5000
ROUNDS, SECONDS, CONNECTIONS = 9, 2, 16
RESULTS = Path(__file__).with_name("results") / "serving.json"
# Walks a file of paths. With a second argument it adds a number to each, so that no question comes twice.
LUA = """
function init(args)
  paths, at, tag = {}, 0, args[2]
  for line in io.lines(args[1]) do paths[#paths + 1] = line end
  at = tag and tonumber(tag) * 997 or math.random(#paths)
end
function request()
  at = at + 1
  return wrk.format("GET", paths[at % #paths + 1] .. (tag and "," .. tag .. "-" .. at or ""))
end
"""


def problems(seed: int) -> Iterator[dict[str, object]]:
    """All of one kernel and two dtypes, which is the worst case for `nearest`."""
    chance, seen = random.Random(seed), set()
    while True:
        key = (int(2 ** chance.uniform(10, 15)), 16 * int(2 ** chance.uniform(5, 9)), chance.randrange(2))
        if key[0] % 2 == seed % 2 and key not in seen:  # so that two seeds share no problem
            seen.add(key)
            yield {"shape": key[:2], "dtype": ("float32", "float16")[key[2]]}


def fill(store: Store, size: int) -> list[Result]:
    """Made-up trials, with a winner for each of two variants. Returns the overall winners."""
    scan, chance, overall = registry.get("scan"), random.Random(0), []
    space = Space(scan, scan.parse({"shape": "4096x4096"}), "cuda")
    knobs = {
        name: [config.knobs for config in islice(space.ranked(name), 30)] for name in ("serial", "lookback")
    }
    samples = tuple(round(chance.uniform(10, 11), 3) for _ in range(20))
    stored = list(islice(problems(0), -(-size // TRIALS_A_PROBLEM)))
    store_winner(store, stored[0], knobs["serial"][0])
    fitted_to: list[Result] = []
    for start in range(0, len(stored), 200):
        trials, winners = [], []
        for problem in stored[start : start + 200]:
            for name, rank in (("lookback", "variant"), ("serial", "overall")):
                first = result(problem, knobs[name][chance.randrange(3)], variant=name, samples_us=samples)
                winners.append(replace(first, winner=rank))
                others = (knobs[name] * 30)[: TRIALS_A_PROBLEM // 2 - 1]
                trials += [
                    replace(first, id=uuid4().hex, config=item, time_us=chance.uniform(10, 11))
                    for item in others
                ]
                trials.append(first)
        store.add(*trials)
        set_winners(store, winners)
        overall += winners[1::2]
        fitted_to = fitted_to or trials
    add_model(store, fitted_to, len(stored))
    return overall


def add_model(store: Store, trials: list[Result], tuned: int) -> None:
    """Of full size, for problems with another layout. Made-up times would never earn it that place."""
    description = describe(scan := registry.get("scan"))
    problem_type = problem_type_of(description)
    # It answers only where it has met the default.
    asked = (scan.parse(problem | {"offset": 1}) for problem in islice(problems(1), NEAREST_KEYS))
    spaces = (Space(scan, problem, "cuda", arch=H100.arch) for problem in asked)
    defaults = dict.fromkeys(next(space.ranked(space.order()[0])) for space in spaces)
    for config, trial in zip(defaults, trials[::TRIALS_A_PROBLEM], strict=False):
        met = result(trial.problem, config.knobs, variant=config.variant)
        trials = [*trials, replace(met, time_us=9.9)]
    fit = fitting.Fit(learning.problems_of(description, H100, trials), problem_type, H100)
    empty = Model.of(description, problem_type, H100, tuned)
    content = MODEL.dump_json(replace(empty, predictor=replace(fit.predictor(), radius=1.9)))
    models.save(store, "scan", H100.id, empty.basis, content.decode())


def path_of(problem: dict[str, object], shifted: bool = False) -> str:
    """With the caller's sources last, where the load script can add one that is never used."""
    sources = ",".join(variant.source for variant in registry.variants(registry.get("scan"), "cuda").values())
    fields = f"shape={format_value(problem['shape'])}&dtype={problem['dtype']}"
    fields += "&offset=1" * shifted
    return f"/api/v1/best?kernel=scan&device={H100.id}&{fields}&source={sources}"


def serve(url: str, port: int) -> None:
    logs.configure()
    app = http.create_app(Catalog(Store(url), serving=True))

    @app.get("/empty")
    async def empty() -> None:
        pass

    listener = socket.create_server(("127.0.0.1", port))
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    print(flush=True)
    http.server(app).run([listener])


class Server:
    def __init__(self, url: str, size: int, folder: Path, stack: ExitStack) -> None:
        self.store, self._folder, self._tags = Store(url), folder / str(size), count(1)
        self.winners = fill(self.store, size)
        self._token, port = tokens.create(self.store, "load", "read"), postgres.free_port()
        self._folder.mkdir()
        (self._folder / "load.lua").write_text(LUA)
        command = [sys.executable, "-m", "benchmarks.serving", "--serve", url, str(port)]
        log = stack.enter_context((self._folder / "log").open("w"))
        self._process = stack.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE, stderr=log))
        stack.callback(self._process.kill)
        self._process.stdout.readline()
        self._url, headers = f"http://127.0.0.1:{port}", {"Authorization": f"Bearer {self._token}"}
        self._http = stack.enter_context(httpx.Client(base_url=self._url, headers=headers, timeout=120))
        keys = {
            "empty": ["/empty"],
            "exact": [path_of(winner.problem) for winner in self.winners],
            "nearest": [path_of(problem) for problem in islice(problems(1), NEAREST_KEYS)],
            "predicted": [path_of(problem, True) for problem in islice(problems(1), NEAREST_KEYS)],
        }
        for match, paths in keys.items():
            (self._folder / match).write_text("\n".join(paths))
        for match, chooser in (("exact", "tuning"), ("nearest", "neighbour"), ("predicted", "model")):
            choosers = {self._http.get(path).json()["chosen_by"] for path in keys[match]}
            assert choosers == {chooser}, (match, choosers)

    def rate(self, keys: str, *, first_time: bool = False, writing: bool = False) -> float:
        command = [
            "wrk",
            "-t1",
            f"-c{CONNECTIONS}",
            f"-d{SECONDS}s",
            "-H",
            f"Authorization: Bearer {self._token}",
        ]
        command += ["-s", self._folder / "load.lua", self._url, "--", self._folder / keys]
        with subprocess.Popen(
            [*command, *[str(next(self._tags))] * first_time], stdout=subprocess.PIPE
        ) as load:
            while writing and load.poll() is None:
                self.new_winner()
                time.sleep(1)
            report = load.communicate()[0].decode()
        assert "Non-2xx" not in report, report
        return float(re.search(r"Requests/sec:\s*(\S+)", report)[1])

    def new_winner(self) -> Result:
        old = random.choice(self.winners)
        winner = result(old.problem, old.config, winner="overall")
        self.store.add(winner)
        set_winners(self.store, [winner])
        return winner

    def seconds_to_see_a_winner(self) -> float:
        winner, began = self.new_winner(), time.monotonic()
        while self._http.get(path_of(winner.problem)).json()["measured"]["id"] != winner.id:
            pass
        return time.monotonic() - began

    def peak_mb(self) -> int:
        return (
            int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{self._process.pid}/status").read_text())[1])
            // 1024
        )


LOADS = {
    "empty": ("empty", {}),
    "exact": ("exact", {}),
    "nearest": ("nearest", {}),
    "nearest, with a new winner every second": ("nearest", {"writing": True}),
    "exact, never asked before": ("exact", {"first_time": True}),
    "nearest, never asked before": ("nearest", {"first_time": True}),
    "predicted, never asked before": ("predicted", {"first_time": True}),
}


def measure(servers: list[Server]) -> dict[str, object]:
    rates = defaultdict(list)
    for number in range(ROUNDS):
        for name, (keys, options) in LOADS.items():
            for server in servers[:: -1 if number % 2 else 1]:
                rates[name, server].append(server.rate(keys, **options))
    small, large = servers

    def ratio(ours: list[float], theirs: list[float]) -> float:
        return round(median(a / b for a, b in zip(ours, theirs, strict=True)), 2)

    loads = {
        name: {
            "requests_per_s": round(median(rates[name, large])),
            "to_empty_route": ratio(rates[name, large], rates["empty", large]),
            "to_100k_trials": ratio(rates[name, large], rates[name, small]),
        }
        for name in LOADS
    }
    return {
        "machine": devices.cpu().device.name,
        "keys": {"exact": len(large.winners), "nearest": NEAREST_KEYS},
        "loads": loads,
        "slowest_new_winner_s": round(max(large.seconds_to_see_a_winner() for _ in range(20)), 2),
        "peak_memory_mb": large.peak_mb(),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--postgres", action="store_true", help="on a Postgres that it starts, not on SQLite")
    parser.add_argument("--serve", nargs=2, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.serve:
        return serve(arguments.serve[0], int(arguments.serve[1]))
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        cluster = stack.enter_context(postgres.running()) if arguments.postgres else None
        urls = [cluster.new_database() if cluster else f"sqlite:///{folder}/{size}.db" for size in SIZES]
        figures = measure([Server(url, size, folder, stack) for url, size in zip(urls, SIZES, strict=True)])
    known = json.loads(RESULTS.read_text()) if RESULTS.exists() else {}
    RESULTS.write_text(json.dumps(known | {"postgresql" if cluster else "sqlite": figures}, indent=1) + "\n")
    print(json.dumps(figures, indent=1))


if __name__ == "__main__":
    main()
