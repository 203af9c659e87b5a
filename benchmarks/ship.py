"""Measures what ships with the package for a device: winners, and a model with the trials behind it.

Usage: python -m benchmarks.ship [--stale] [--seconds N] [--generated] [--only KERNEL or CASE] [--at-once N]

It tunes the listed problems. With --seconds it tunes only the stale ones, and spends the rest of the time on
generated problems that earlier runs have not reached. The models are then fitted to the generated ones alone.
"""

import argparse
import functools
import math
import shutil
import tempfile
import time
from collections.abc import Collection, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, takewhile
from pathlib import Path
from typing import NamedTuple
from zipfile import ZIP_DEFLATED, ZipFile, ZipInfo

from benchmarks import survey
from benchmarks.crew import AT_ONCE, Crew, open_crew
from warptune.bench.cases import CASES, BenchCase
from warptune.bench.run import current_commit, model_name, versions
from warptune.bench.training import BACKWARD
from warptune.kernels.core import registry
from warptune.kernels.core.errors import WarptuneError
from warptune.kernels.core.fields import Values, format_values
from warptune.kernels.core.space import Config
from warptune.service import shipped, tuning
from warptune.service.descriptions import describe
from warptune.service.lookup import learning
from warptune.service.lookup.answers import config_of
from warptune.service.lookup.catalog import Catalog, problem_type_of
from warptune.service.lookup.model import MODEL, Model, read_models
from warptune.service.records import Result
from warptune.service.results import StoredResults
from warptune.service.store.results import Store
from warptune.tuner.backends import devices
from warptune.tuner.records import Device
from warptune.tuner.workers.session import Session

# No problem is added beyond the first, which leaves room for the models to grow within the second.
FULL_BYTES, MOST_BYTES = 4_300_000, 5_000_000
SAVE_EVERY_S = 30
# Of a trial. The winners are still chosen by a race.
MOST_SAMPLES = 9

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


class Files:
    """One device's two files. Of the generated problems it keeps those that today's variants all raced on."""

    def __init__(self, file: Path, device: Device, commit: str, used: dict[str, str]) -> None:
        self._file, self._head = file, shipped.Shipment(device, commit, used, [])
        earlier = shipped.read(file) if file.exists() else self._head
        self.listed: dict[Hashable, list[Result]] = {key_of(case): [] for case, _ in PROBLEMS}
        self.generated: dict[Hashable, Result] = {}
        for winner in earlier.winners:
            code = registry.find(winner.kernel)
            place = code and problem_type_of(describe(code)).stored_place(winner.problem)
            if not (code and place and winner.variant in registry.variants(code)):
                continue
            sources = {item.source for item in registry.variants(code, device.backend).values()}
            if (key := survey.key_of(code.name, place.values)) in self.listed:
                self.listed[key].append(winner)
            elif (set(winner.rivals), winner.space, winner.checks) == (
                sources,
                describe(code).space,
                code.checks,
            ):
                self.generated[key] = winner
        kernels = {winner.kernel for winner in self.generated.values()}
        trials = [trial for name in sorted(kernels) for trial in earlier.fitted_to(name)]
        self.trials = [x for x in trials if survey.key_of(x.kernel, x.problem) in self.generated]
        self.models: dict[str, Model] = {}
        for name in kernels:
            description = describe(registry.get(name))
            found = read_models(filter(None, [earlier.model(name)]), problem_type_of(description))
            self.models |= {model.kernel: model for model in found if model.holds_for(description)}

    def fit(self) -> Iterator[Model]:
        """Those that have gained problems."""
        for name in sorted({trial.kernel for trial in self.trials}):
            count = sum(winner.kernel == name for winner in self.generated.values())
            if name not in self.models or self.models[name].problems != count:
                trials = [replace(x, origin="shipped") for x in self.trials if x.kernel == name]
                self.models[name] = learning.fitted(
                    describe(registry.get(name)), self._head.device, trials, count
                )
                yield self.models[name]

    def save(self) -> int:
        """Gives their bytes. The trials go first, since a problem counts as done once it has its winner."""
        archive, draft = self._file.with_suffix(".zip"), self._file.with_suffix(".tmp")
        members = {shipped.MODEL_FILE.format(name): MODEL.dump_json(x) for name, x in self.models.items()}
        for name in {trial.kernel for trial in self.trials}:
            own = [replace(x, samples_us=(), rivals=(), winner=None) for x in self.trials if x.kernel == name]
            members[shipped.TRIALS_FILE.format(name)] = shipped.TRIALS.dump_json(own, exclude_defaults=True)
        if members:
            with ZipFile(draft, "w") as written:
                for name in sorted(members):
                    written.writestr(ZipInfo(name), members[name], ZIP_DEFLATED, 9)
            draft.replace(archive)
        else:
            archive.unlink(missing_ok=True)
        winners = [*(x for group in self.listed.values() for x in group), *self.generated.values()]
        if winners:
            draft.write_bytes(shipped.to_json(replace(self._head, winners=winners)))
            draft.replace(self._file)
        return sum(file.stat().st_size for file in (self._file, archive) if file.exists())


class Unlearning(StoredResults):
    def send(self) -> None:
        """The models are fitted once, when the device is no longer needed."""


def key_of(case: BenchCase) -> Hashable:
    kernel = registry.get(case.kernel)
    return survey.key_of(kernel.name, kernel.values(kernel.parse(case.fields)))


def is_current(winners: list[Result]) -> bool:
    """The overall one may have gone with its variant."""
    return any(winner.winner == "overall" for winner in winners) and not shipped.stale(winners)


class Measured(NamedTuple):
    """The overall winner comes first. `trials` has each config's last."""

    winners: list[Result]
    trials: list[Result]


@dataclass(frozen=True)
class Tune:
    """One problem, as a job of a crew. The tunes of a run share a database, and so steer each other."""

    database: str
    shipped_file: Path | None
    kernel: str
    values: Values
    trials: int
    hints: Sequence[Config] = ()

    def __call__(self, session: Session) -> Measured:
        session.runner.max_samples = MOST_SAMPLES
        results = _results(self.database, self.shipped_file)
        order = tuning.Order.of(self.kernel, self.values, session.local, self.trials)
        tuned = tuning.tune(results, session, replace(order, hints=self.hints))
        share = f"{tuned.share_of_roof or 0:.3f}"
        lines = [f"{tuned.kernel} {format_values(tuned.problem)} {share} {tuned.variant} {tuned.seconds} s"]
        lines += [f"  {x.status} {config_of(x)}: {x.reason}" for x in tuned.failures]
        print("\n".join(lines), flush=True)
        latest = {config_of(x): x for x in tuning.results_of(results, order.space, session.local).trials()}
        winners = [replace(winner, samples_us=(), origin="shipped") for winner in tuned.variants]
        return Measured(winners, list(latest.values()))


@functools.cache
def _results(database: str, shipped_file: Path | None) -> StoredResults:
    return Unlearning(Catalog(Store(database), (shipped.read(shipped_file),) if shipped_file else ()))


def measure_all(files: Files, crew: Crew, jobs: Iterable[Tune], surveyed: survey.Survey) -> None:
    size, saved_at = files.save(), time.monotonic()

    def has_room(job: Tune) -> bool:
        return size <= FULL_BYTES or survey.key_of(job.kernel, job.values) in files.listed

    for done in crew.run(takewhile(has_room, jobs)):
        try:
            winners, trials = done.result()
        except WarptuneError as error:
            print("Left out:", error)
            continue
        if (key := survey.key_of(winners[0].kernel, winners[0].problem)) in files.listed:
            files.listed[key] = winners
        else:
            files.generated[key] = winners[0]
            files.trials += trials
        surveyed.add(trials)
        if time.monotonic() > saved_at + SAVE_EVERY_S:
            size, saved_at = files.save(), time.monotonic()


def new_orders(files: Files, local: devices.Attached, kernels: Collection[str]) -> Iterator[tuning.Order]:
    taken = {*files.listed, *files.generated}
    for order in survey.orders(local, kernels):
        kernel = order.space.kernel
        if (key := survey.key_of(kernel.name, kernel.values(order.space.problem))) not in taken:
            taken.add(key)
            yield order


def main(words: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--stale", action="store_true", help="keep the problems whose winners are current")
    parser.add_argument("--seconds", type=float, help="to start problems in; fitting follows")
    parser.add_argument("--generated", action="store_true", help="leave the listed problems as they are")
    parser.add_argument("--commit", default=current_commit(), help="to record, where git cannot tell")
    parser.add_argument(
        "--only", action="append", metavar="NAME", help="keep other kernels' and cases' winners"
    )
    parser.add_argument("--at-once", type=int, help=f"problems; {AT_ONCE} on a GPU, and else 1")
    parser.add_argument("--device", default="cuda:0")
    parser.add_argument("--folder", type=Path, default=shipped.FOLDER, help="of the two files")
    arguments = parser.parse_args(words)
    only, budgeted = set(arguments.only or ()), arguments.seconds is not None
    if unknown := only - {*registry.BUILT_IN, *(case.id for case, _ in PROBLEMS)}:
        parser.error(f"there is no kernel or case {min(unknown)}")
    until = time.monotonic() + (arguments.seconds if budgeted else math.inf)
    local = devices.find_attached(arguments.device)
    with tempfile.TemporaryDirectory() as folder, open_crew(local, arguments.at_once) as crew:
        file = arguments.folder / f"{model_name(local.device)}.json"
        files = Files(file, crew.device(), arguments.commit, versions(local))
        surveyed, database = survey.Survey(files.trials), f"sqlite:///{folder}/ship.db"
        before = Path(shutil.copytree(file.parent, f"{folder}/before"), file.name) if file.exists() else None

        def job(order: tuning.Order) -> Tune:
            kernel, trials = order.space.kernel, int(order.budget.trials)
            hints = surveyed.promising(order.space)[: trials // 2]
            return Tune(database, before, kernel.name, kernel.values(order.space.problem), trials, hints)

        current = {key for key, winners in files.listed.items() if is_current(winners)}
        listed = (
            tuning.Order.of(case.kernel, case.fields, local, trials)
            for case, trials in PROBLEMS
            if not (arguments.generated or ((arguments.stale or budgeted) and key_of(case) in current))
            and (not only or {case.kernel, case.id} & only)
        )
        orders = chain(listed, new_orders(files, local, only) if budgeted else ())
        in_time = takewhile(lambda _: time.monotonic() < until, orders)
        try:
            measure_all(files, crew, map(job, in_time), surveyed)
        finally:
            files.save()
    for model in files.fit():
        loss = model.predictor and model.predictor.loss
        verdict = (
            "does not beat the nearest winner" if loss is None else f"loses {loss:.1%} on those held out"
        )
        print(f"The model of {model.kernel}, from {model.problems} problems, {verdict}.")
    size, stale = files.save(), sum(not is_current(own) for own in files.listed.values())
    print(f"{size:,} bytes; {len(files.generated)} generated problems; {stale} listed ones stale or missing.")
    if size > MOST_BYTES:
        raise SystemExit(f"That is over the limit of {MOST_BYTES:,} bytes.")


if __name__ == "__main__":
    main()
