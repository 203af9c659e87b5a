"""Finds a clone's project, so that repositories with one name keep apart, and clones of one do not."""

import re
from collections.abc import Sequence
from dataclasses import asdict
from itertools import count
from typing import Any

import sqlalchemy as sa

from warptune.kernels.core.hashing import digest
from warptune.service.history import checks, parting
from warptune.service.history.records import Origin, Placement
from warptune.service.store.database import HISTORY_LOCK
from warptune.service.store.results import Store
from warptune.service.store.tables import cases, repositories, runs, series
from warptune.tuner.records import now


def place(store: Store, origin: Origin) -> Placement:
    """A repository whose name is another's gets a number after it."""
    checks.check_origin(origin)
    claiming = origin.claim and bool(origin.address)
    with store.database.writing(HISTORY_LOCK) if claiming else store.database.snapshot() as connection:
        known = connection.execute(sa.select(repositories).order_by(repositories.c.seen_at)).all()
        if (project := _known_project(connection, origin, known)) is None:
            taken = {*connection.scalars(sa.select(runs.c.project).distinct()), *(x.project for x in known)}
            numbered = (f"{origin.name[: checks.LINE - 10]}-{number}" for number in count(2))
            project = next(name for name in numbered if name not in taken)
            if claiming:
                _take_along(connection, origin, project)
        if claiming:
            row = {name: x for name, x in asdict(origin).items() if name in repositories.c}
            row = row | {"project": project, "id": digest([project, row]), "seen_at": now()}
            connection.execute(store.database.insert(repositories).values(row).on_conflict_do_nothing())
    return Placement(project=project, name=next((x.name for x in known if x.project == project), origin.name))


def _known_project(connection: sa.Connection, origin: Origin, known: Sequence[Any]) -> str | None:
    """None if it is new, and its name is taken."""
    if origin.named_by == "project":
        return origin.name
    of_ours = sa.select(runs.c.project).where(runs.c.moves_baseline, runs.c.commit.in_(origin.commits))
    timed_ours = set(connection.scalars(of_ours.distinct()))
    # A fork or a worktree can have another name than its repository. A suite's name was chosen.
    related = [x for x in known if x.name == origin.name or x.named_by == origin.named_by == "repository"]
    for project in dict.fromkeys([origin.name, *(x.project for x in related)]):
        clones = [x for x in related if x.project == project]
        if any(_is_same(x, origin) for x in clones) or (
            project in timed_ours and not _is_unrelated(clones, origin)
        ):
            return project
    if not origin.address:  # it has nothing to show but its name
        return origin.name
    if any(x.project == origin.name for x in known):
        return None
    # Runs that no clone has claimed, as the last release's are, tell only a whole clone that it lacks them.
    commits = sa.select(runs.c.commit).filter_by(project=origin.name, moves_baseline=True).distinct()
    lacked = origin.roots and any(re.fullmatch("[0-9a-f]{40,64}", x) for x in connection.scalars(commits))
    return None if lacked else origin.name


def _is_same(clone: Any, origin: Origin) -> bool:
    """A first commit is not enough under another name, since both may have begun from one template."""
    return clone.address == origin.address or (
        clone.name == origin.name and not set(clone.roots).isdisjoint(origin.roots)
    )


def _is_unrelated(clones: Sequence[Any], origin: Origin) -> bool:
    """Those that set `project` chose to share it."""
    roots = {root for clone in clones if clone.named_by != "project" for root in clone.roots}
    return bool(roots and origin.roots) and roots.isdisjoint(origin.roots)


def _take_along(connection: sa.Connection, origin: Origin, project: str) -> None:
    """Moves the runs that the last release stored for it among those of its namesake."""
    ours = sa.or_(runs.c.commit.in_(origin.commits), runs.c.base_commit.in_(origin.commits))
    connection.execute(sa.update(runs).where(runs.c.project == origin.name, ours).values(project=project))
    mixed = sa.select(cases.c.series_id).join(runs).where(runs.c.project == project)
    for old in connection.execute(sa.select(series).where(series.c.id.in_(mixed))).all():
        parting.part(connection, old)
