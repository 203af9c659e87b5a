"""A check's dealings with the store or the server that the settings name."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace

from warptune import api, control
from warptune.kernels.core.errors import WarptuneError
from warptune.kernels.core.space import Space
from warptune.service.history import baselines, runs
from warptune.service.history.records import BaselineQuestion, Baselines, Run, Subject
from warptune.service.lookup.catalog import Catalog
from warptune.service.lookup.ranking import Lookup, NoConfigError
from warptune.service.records import Answer
from warptune.service.shipped import shipments

_log = logging.getLogger("warptune")


@dataclass
class Ledger:
    """One that is `optional` turns an outage into a warning, and then knows only the shipped results."""

    suite: str
    device: str
    on_base_branch: bool
    optional: bool
    _down = False

    def recall(self, cases: Sequence[Subject]) -> Baselines:
        subjects = [Subject(**{f.name: getattr(case, f.name) for f in fields(Subject)}) for case in cases]
        question = BaselineQuestion(
            suite=self.suite, device=self.device, on_base_branch=self.on_base_branch, subjects=subjects
        )
        try:
            if client := api.server():
                return client._baselines(question)
            return baselines.baselines(api.catalog().writable, question)
        except WarptuneError as error:
            if not self.optional:
                raise
            _log.warning("warptune: going on without pins, winners or history. %s", error)
            self._down = True
            return Baselines(baselines=[None] * len(subjects), expected=[])

    def best(self, space: Space, variant: str | None) -> Answer | None:
        """None if no config works, which is for the case's verdict to say."""
        try:
            if not self._down:
                return api.best(space.kernel, space.problem, device=self.device, variant=variant)
            question, _ = api.question(space.kernel, space.problem, self.device, variant)
            return Lookup(Catalog(None, shipments()), question).answer()
        except NoConfigError:
            return None


def recorded(run: Run) -> tuple[Run, bool]:
    """The run as it was stored, which may have failed it for a drift. If it was not, it is still reported."""
    try:
        if client := api.server():
            return client._record(run), True
        return runs.record(api.catalog().writable, run, control.user()), True
    except WarptuneError as error:
        _log.error("warptune: the run was not recorded. %s", error)
        return replace(run, moves_baseline=False), False
