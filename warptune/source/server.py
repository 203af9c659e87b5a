"""Results on a team's server. What is added stays in this machine's database too, until the server has it."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from itertools import groupby
from pathlib import Path

from warptune.client import Client, ServerError
from warptune.kernels.core.errors import InputError, WarptuneError
from warptune.kernels.core.fields import tupled
from warptune.service import limits
from warptune.service.exchange.archive import Archive
from warptune.service.exchange.importing import Choice, Imported
from warptune.service.history.records import BaselineQuestion, Baselines, Origin, Placement, Regression, Run
from warptune.service.lookup.answers import config_of
from warptune.service.records import Answer, ClientQuestion, KernelDescription, Page, Ranking, Result, Tuning
from warptune.service.results import Results

BATCH = limits.RESULTS // 2


class ServerSource(Client):
    """`kept(create)` opens this machine's database, or gives None if there is none and none is to be made."""

    def __init__(
        self, url: str, token: str | None, retries: int, kept: Callable[[bool], Results | None]
    ) -> None:
        super().__init__(url, token, retries=retries)
        self._kept = kept
        self._unsent: list[Tuning] = []

    def answer(self, question: ClientQuestion) -> Answer:
        return self._send("POST", "answers", Answer, body=question)

    def rank(self, question: ClientQuestion) -> Ranking:
        """With this machine's own failures and checks, which a read token cannot send."""
        ranking = self._send("POST", "rankings", Ranking, body=question)
        tried = ranking.tried
        with suppress(WarptuneError):
            if kept := self._kept(False):
                tried = [*tried, *kept.rank(replace(question, model=ranking.device)).tried]
        latest = {config_of(item): item for item in sorted(tried, key=lambda item: item.measured_at)}
        neighbours = ranking.neighbours and list(map(tupled, ranking.neighbours))
        return replace(ranking, tried=list(latest.values()), neighbours=neighbours)

    def trials(self, question: ClientQuestion) -> list[Result]:
        """With those that were measured here while the server was away, which the next `send` passes on."""
        theirs, ours = self._send("POST", "trials", list[Result], body=question), []
        description, device = question.description, question.model
        with suppress(WarptuneError):
            if description and device and (kept := self._kept(False)):
                had = {result.id for result in theirs}
                ours = [
                    result
                    for result in kept.trials(question)
                    if result.id not in had and result.stage != "imported"
                ]
                # A winner from here has not raced one of the server's.
                held = {(_toolchain(result), result.checks) for result in theirs if result.winner}
                ours = [replace(r, winner=None) if (_toolchain(r), r.checks) in held else r for r in ours]
                if fitting := [result for result in ours if _is_of(description, result, question)]:
                    self._unsent.append(Tuning(description, device, fitting))
        return sorted([*theirs, *ours], key=lambda result: result.measured_at)

    def faults(self, question: ClientQuestion) -> list[Result]:
        found = self._send("POST", "faults", list[Result], body=question)
        with suppress(WarptuneError):
            if kept := self._kept(False):
                found += kept.faults(question)
        return found

    def add(self, tuning: Tuning) -> None:
        self._unsent.append(tuning)
        with suppress(WarptuneError):  # the server is what counts
            if tuning.results and (kept := self._kept(True)):
                own = ClientQuestion(
                    tuning.kernel.name,
                    tuning.results[0].problem,
                    description=tuning.kernel,
                    model=tuning.device,
                )
                # The server decides who has won. The copy here follows this machine's latest race.
                rivals = [r.id for r in kept.trials(own) if r.winner] if tuning.results[-1].winner else []
                kept.add(replace(tuning, rivals=rivals))

    def send(self) -> None:
        unsent, self._unsent = self._unsent, []
        for _, group in groupby(unsent, key=lambda tuning: (tuning.kernel, tuning.device, tuning.rivals)):
            tunings = list(group)
            results = list({result.id: result for tuning in tunings for result in tuning.results}.values())
            trials = [result for result in results if not result.winner]
            batches = [trials[start : start + BATCH] for start in range(0, len(trials), BATCH)]
            winners = groupby((result for result in results if result.winner), key=lambda x: x.problem)
            for batch in [*batches, *(list(own) for _, own in winners)] or [[]]:  # a race is of one problem
                self._post(replace(tunings[0], results=batch))

    def export(self, kernel: str | None) -> Archive:
        pins, results = list(self.pins(kernel)), list(self.results(kernel))
        kernels = self._pages("kernels", Page[KernelDescription], name=kernel, every=True)
        return Archive(list(kernels), self.devices(), results, pins)

    def import_file(self, path: Path, choice: Choice) -> Imported:
        raise InputError("import writes to a database, not a server; unset WARPTUNE_URL and set WARPTUNE_DB.")

    def place(self, origin: Origin) -> Placement:
        return self._send("POST", "projects", Placement, body=origin)

    def baselines(self, question: BaselineQuestion) -> Baselines:
        return self._send("POST", "baselines", Baselines, body=question)

    def record(self, run: Run) -> Run:
        return self._send("POST", "runs", Run, body=run)

    def reopen(self, id: str) -> Regression:
        return self._change_regression(id, {"state": "open"})

    def _post(self, tuning: Tuning) -> None:
        try:
            self._send("POST", "tunings", None, body=tuning)
        except ServerError as error:
            if tuning.results:
                error.args = (f"{error} The trials are kept here, and the same tune sends them.",)
            raise


def _toolchain(result: Result) -> object:
    return replace(result.fingerprint, source="")


def _is_of(description: KernelDescription, result: Result, question: ClientQuestion) -> bool:
    """Only this code's own trials are sent, and not those of whatever else has had its name here."""
    used = result.fingerprint
    return (used.source, used.driver, used.compiler, result.checks) == (
        description.sources.get(result.variant),
        question.driver,
        question.compiler,
        description.checks,
    ) and any(item.name == result.variant and item.declares(result.config) for item in description.variants)
