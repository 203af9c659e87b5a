"""A check's dealings with the source that the settings name."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields, replace
from typing import TypeVar

from warptune import api, source
from warptune.check.options import Options
from warptune.check.repository import Repository
from warptune.check.suite import MAX_NAME, Suite
from warptune.kernels.core.errors import NoConfigError, WarptuneError
from warptune.kernels.core.hashing import digest
from warptune.kernels.core.space import Space
from warptune.service import limits
from warptune.service.descriptions import describe
from warptune.service.history.records import (
    BaselineQuestion,
    Baselines,
    Origin,
    Placement,
    Run,
    Subject,
    project_of,
)
from warptune.service.records import Answer
from warptune.service.results import question_for
from warptune.source.base import Source
from warptune.tuner.backends.devices import Attached

_log = logging.getLogger("warptune")
Reply = TypeVar("Reply")


def origin_of(repository: Repository, suite: Suite, options: Options) -> Origin:
    chosen = options.project or suite.project
    return Origin(
        name=chosen or project_of(suite.name or repository.name[-MAX_NAME:]),
        named_by="project" if chosen else "suite" if suite.name else "repository",
        address=(address := repository.address) and digest(address),
        roots=repository.roots(limits.ROOTS),
        commits=repository.commits(limits.COMMITS),
        claim=options.record,
    )


@dataclass
class SuiteRecords:
    """One that is `optional` turns an outage into a warning, and then knows only the shipped results."""

    local: Attached
    on_base_branch: bool
    optional: bool
    project: str = ""
    suite: str = ""
    _down = False

    def place(self, origin: Origin) -> Placement | None:
        return self._ask(lambda results: results.place(origin))

    def recall(self, cases: Sequence[Subject]) -> Baselines:
        subjects = [Subject(**{f.name: getattr(case, f.name) for f in fields(Subject)}) for case in cases]
        question = BaselineQuestion(
            project=self.project,
            suite=self.suite,
            device=self.local.device.id,
            on_base_branch=self.on_base_branch,
            subjects=subjects,
        )
        nothing = Baselines(baselines=[None] * len(subjects), expected=[])
        return self._ask(lambda results: results.baselines(question)) or nothing

    def _ask(self, call: Callable[[Source], Reply]) -> Reply | None:
        try:
            return None if self._down else call(source.current())
        except WarptuneError as error:
            if not self.optional:
                raise
            _log.warning("warptune: going on without pins, winners or history. %s", error)
            self._down = True
            return None

    def best(self, space: Space, variant: str | None) -> Answer | None:
        """None if no config works, which is for the case's verdict to say."""
        question = question_for(
            describe(space.kernel), space.kernel.values(space.problem), self.local, variant=variant
        )
        try:
            return api.answer(source.shipped() if self._down else source.for_answers(), question)
        except NoConfigError:
            return None


def recorded(run: Run) -> tuple[Run, bool]:
    """The run as it was stored, which may have failed it for a drift. If it was not, it is still reported."""
    try:
        return source.current().record(run), True
    except WarptuneError as error:
        _log.error("warptune: the run was not recorded. %s", error)
        return replace(run, moves_baseline=False), False
