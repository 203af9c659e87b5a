"""What the cases of a run are judged against."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import sqlalchemy as sa

from warptune.service.history import checks, points, regressions, runs
from warptune.service.history.levels import RECENT, Reading, settled
from warptune.service.history.records import Baseline, BaselineQuestion, Baselines, Subject, project_of
from warptune.service.store.results import Store


def baselines(store: Store, question: BaselineQuestion) -> Baselines:
    checks.check_question(question)
    question = replace(question, project=question.project or project_of(question.suite))
    keys = [points.series_id(question.project, subject, question.device) for subject in question.subjects]
    with store.database.snapshot() as connection:
        found = {key: _baseline(connection, key, question.on_base_branch) for key in set(keys)}
        return Baselines(baselines=[found[key] for key in keys], expected=_expected(connection, question))


def _baseline(connection: sa.Connection, key: str, on_base_branch: bool) -> Baseline | None:
    if not (readings := points.readings(connection, key)):
        return None
    past = points.episodes(connection, key)
    levels = today = points.levels_of(readings[: settled(readings)], past)
    # One that retiring closed is open again with this run.
    held = next((x for x in past if x.state == "open" or (x.retired_run and not x.accepted_us)), None)
    if on_base_branch and held and held.good_run:
        levels = points.levels_of(points.readings(connection, key, until=held.good_run), past)
    elif on_base_branch and len(kept := _accepted(today.readings, past)) < len(today.readings):
        levels = points.levels_of(kept, past)
    level = [levels.readings[index].run for index in levels.members[-1][-RECENT:]]
    *chosen, latest = points.of_runs(connection, key, [*level, readings[-1].run])
    spread, dof = today.spread()
    regression = regressions.matching(connection, id=held.id)[0] if held else None
    return Baseline(points=chosen, latest=latest, spread=spread, spread_dof=dof, regression=regression)


def _accepted(readings: Sequence[Reading], past: Sequence[Any]) -> Sequence[Reading]:
    """Without those that failed after the last accepted time, and were too near it for a regression."""
    last = next((row for row in reversed(past) if row.accepted_us and not row.recovered_run), None)
    for at, reading in enumerate(readings, 1):
        if last and reading.run == last.accepted_run:
            kept = (x for x in readings[at:] if x.verdict != "regression" or x.time_us <= last.accepted_us)
            return [*readings[:at], *kept]
    return readings


def _expected(connection: sa.Connection, question: BaselineQuestion) -> list[Subject]:
    """A rerun of an old commit has that commit's suite, so it is passed over. A vanished case stays."""
    query = runs.of_base_branch(question).where(~runs.IS_RERUN)
    return [
        Subject(name=case.name, kernel=case.kernel, problem=case.problem, listed_variant=case.listed_variant)
        for run in runs.read(connection, query.limit(1))
        for case in run.cases
        if case.verdict != "skipped"
    ]
