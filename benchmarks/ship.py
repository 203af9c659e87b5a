"""Measures what ships with the package for a device: winners, and a model with the trials behind it.

Usage: python -m benchmarks.ship [--stale] [--seconds N] [--generated] [--only KERNEL or CASE] [--at-once N]
       python -m benchmarks.ship --fit

It tunes the listed problems. With --seconds it tunes only the stale ones, and spends the rest of the time on
generated problems that earlier runs have not reached. The models are then fitted to the generated ones alone.
--fit only fits them again, as a change of defaults or features needs. It takes no GPU.
"""

import argparse
import functools
import math
import shutil
import tempfile
import time
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, takewhile
from pathlib import Path
from typing import NamedTuple

from benchmarks import survey
from benchmarks.crew import AT_ONCE, Crew, open_crew
from benchmarks.shipment import PROBLEMS, Files, is_current, key_of
from warptune.bench.cases import BenchCase
from warptune.bench.run import current_commit, model_name, versions
from warptune.kernels.core import registry
from warptune.kernels.core.errors import WarptuneError
from warptune.kernels.core.fields import Values, format_values
from warptune.kernels.core.space import Config
from warptune.service import shipped, tuning
from warptune.service.lookup.answers import config_of
from warptune.service.lookup.catalog import Catalog
from warptune.service.records import Result
from warptune.service.results import StoredResults
from warptune.service.store.results import Store
from warptune.tuner.backends import devices
from warptune.tuner.search.trials import Effort
from warptune.tuner.workers.session import Session

# No problem is added beyond the first, which leaves room for the models to grow within the second.
FULL_BYTES, MOST_BYTES = 4_300_000, 5_000_000
SAVE_EVERY_S = 60
# Winners are still chosen by a race. A model gains more from further problems than from further samples.
LISTED_EFFORT, GENERATED_EFFORT = Effort(trial=9), Effort(trial=5, contender=1, race=1)


class Unlearning(StoredResults):
    def send(self) -> None:
        """The models are fitted once, when the device is no longer needed."""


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
    effort: Effort = LISTED_EFFORT

    def __call__(self, session: Session) -> Measured:
        results = _results(self.database, self.shipped_file)
        order = tuning.Order.of(self.kernel, self.values, session.local, self.trials)
        tuned = tuning.tune(results, session, replace(order, hints=self.hints, effort=self.effort))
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


def measure_all(files: Files, crew: Crew, jobs: Iterable[Tune], surveyed: survey.Survey) -> int:
    """Gives the number of tunes that failed."""
    size, saved_at, failed = files.save(), time.monotonic(), 0

    def has_room(job: Tune) -> bool:
        return size <= FULL_BYTES or survey.key_of(job.kernel, job.values) in files.listed

    for done in crew.run(takewhile(has_room, jobs)):
        try:
            winners, trials = done.result()
        except WarptuneError as error:
            print("Left out:", error)
            failed += 1
            continue
        if (key := survey.key_of(winners[0].kernel, winners[0].problem)) in files.listed:
            files.listed[key] = winners
        else:
            files.generated[key] = winners[0]
            files.trials += trials
        surveyed.add(trials)
        if time.monotonic() > saved_at + SAVE_EVERY_S:
            size, saved_at = files.save(), time.monotonic()
    return failed


def new_orders(files: Files, local: devices.Attached, kernels: Collection[str]) -> Iterator[tuning.Order]:
    taken = {*files.listed, *files.generated}
    for order in survey.orders(local, kernels):
        kernel = order.space.kernel
        if (key := survey.key_of(kernel.name, kernel.values(order.space.problem))) not in taken:
            taken.add(key)
            yield order


def finish(files: Files) -> None:
    for model in files.fit():
        loss = model.predictor and model.predictor.loss
        verdict = (
            "beats neither neighbours nor defaults" if loss is None else f"loses {loss:.1%} on those held out"
        )
        print(f"The model of {model.kernel}, from {model.problems} problems, {verdict}.")
    size, stale = files.save(), sum(not is_current(own) for own in files.listed.values())
    print(f"{size:,} bytes; {len(files.generated)} generated problems; {stale} listed ones stale or missing.")
    if size > MOST_BYTES:
        raise SystemExit(f"That is over the limit of {MOST_BYTES:,} bytes.")


def main(words: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--stale", action="store_true", help="keep the problems whose winners are current")
    parser.add_argument("--seconds", type=float, help="to start problems in; fitting follows")
    parser.add_argument("--generated", action="store_true", help="leave the listed problems as they are")
    parser.add_argument("--fit", action="store_true", help="measure nothing, and fit every model again")
    parser.add_argument("--commit", default=current_commit(), help="to record, where git cannot tell")
    parser.add_argument(
        "--only", action="append", metavar="NAME", help="a kernel, or a case to tune even if current"
    )
    parser.add_argument("--at-once", type=int, help=f"problems; {AT_ONCE} on a GPU, and else 1")
    parser.add_argument("--device", default="cuda:0")
    parser.add_argument("--folder", type=Path, default=shipped.FOLDER, help="of the two files")
    arguments = parser.parse_args(words)
    if arguments.fit:
        for file in sorted(arguments.folder.glob("*.json")):
            earlier = shipped.read(file)
            files = Files(file, earlier.device, earlier.commit, earlier.versions)
            files.models.clear()
            finish(files)
        return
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
            values = kernel.values(order.space.problem)
            effort = LISTED_EFFORT if survey.key_of(kernel.name, values) in files.listed else GENERATED_EFFORT
            return Tune(database, before, kernel.name, values, trials, hints, effort)

        current = {key for key, winners in files.listed.items() if is_current(winners)}

        def is_due(case: BenchCase) -> bool:
            kept = arguments.generated or ((arguments.stale or budgeted) and key_of(case) in current)
            return not kept and (not only or case.kernel in only)

        listed = (
            tuning.Order.of(case.kernel, case.fields, local, trials)
            for case, trials in PROBLEMS
            if case.id in only or is_due(case)
        )
        orders = chain(listed, new_orders(files, local, only) if budgeted else ())
        in_time = takewhile(lambda _: time.monotonic() < until, orders)
        try:
            failed = measure_all(files, crew, map(job, in_time), surveyed)
        finally:
            files.save()
    finish(files)
    if failed:
        raise SystemExit(f"{failed} of the tunes failed; the others are saved.")


if __name__ == "__main__":
    main()
