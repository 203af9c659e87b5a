"""Opens and closes a history's regressions when it gains a point, or when a time is accepted."""

import math
from collections.abc import Collection, Sequence
from datetime import timedelta
from itertools import takewhile
from typing import Any
from uuid import uuid4

import sqlalchemy as sa

from warptune.service.history import drift, points, recovery
from warptune.service.history.levels import Levels, Reading, settled
from warptune.service.history.records import Regression, Run, backend_of, short_commit
from warptune.service.store.tables import regressions
from warptune.tuner.measure import significance
from warptune.tuner.records import now


def follow(connection: sa.Connection, series: str, run: Run) -> str | None:
    """After the run's point is stored. If that reveals a drift, the reason for failing its case."""
    found = points.readings(connection, series)
    places: dict[str | None, int] = {reading.run: index for index, reading in enumerate(found)}
    if run.id not in places:  # a rerun, or later than any baseline looks
        return None
    at, past = places[run.id], points.episodes(connection, series)
    if any(row.retired_run for row in past):  # of code from before the case was retired
        return None
    levels, newest = points.levels_of(found, past), at == len(found) - 1
    if newest and _close_recovered(connection, levels, places, past):
        past = points.episodes(connection, series)
        levels = points.levels_of(found, past)
    if newest and found[-1].verdict != "inconclusive":
        _update_sizes(connection, levels, places, past)
    if any(row.state == "open" for row in past):
        if newest and (step := _further_step(levels, places, past, run.device)):
            open_regression(connection, series, run.id, step)
        return None
    if found[at].verdict == "regression":
        if step := _step(levels, at, places, past):
            open_regression(connection, series, run.id, step)
    elif newest and (slide := _drift(levels, places, past)):
        open_regression(connection, series, run.id, slide)
        return _reason(slide)
    return None


def accept(connection: sa.Connection, found: Regression, most_us: float, shown_us: float | None) -> float:
    """Accepts the time that was shown, up to `most_us`, and returns it. The rest becomes a regression.

    Without `shown_us` it is one that no listing was below: its first, or that of a partial fix.
    """
    readings, past = points.readings(connection, found.series), points.episodes(connection, found.series)
    row, threshold = next(row for row in past if row.id == found.id), readings[-1].threshold
    later = [x for x in past if x.state != "closed" and x.opened_at > row.opened_at]
    listed = _times_listed(row, readings, {x.bad_run for x in later})
    least_us = min(time_us for _, time_us in listed)
    if shown_us is None:
        shown_us = row.after_us if row.after_us <= least_us * (1 + threshold) else least_us
    accepted_us = min(most_us, max(least_us, shown_us))
    level = [at for at, (_, time_us) in enumerate(listed) if time_us <= accepted_us * (1 + threshold / 2)]
    good, *slower = (reading for reading, _ in listed[max(level, default=-1) :])
    accepting = sa.update(regressions).filter_by(id=row.id)
    connection.execute(accepting.values(state="acknowledged", accepted_run=good.run, accepted_us=accepted_us))
    if slower and most_us > accepted_us * (1 + threshold):
        # The oldest open one holds the baseline, so this goes before those that came on top of it.
        opened_at = min([now(), *(x.opened_at - timedelta(microseconds=1) for x in later)])
        rest = between("step", good, slower[0], accepted_us, most_us)
        open_regression(
            connection, found.series, slower[-1].run, rest | {"opened_at": opened_at, "now_us": row.now_us}
        )
    return accepted_us


def _times_listed(
    row: Any, readings: Sequence[Reading], ends: Collection[str]
) -> list[tuple[Reading, float]]:
    """Each run that moved a regression's `now_us`, with that, until one of the runs `ends`."""
    places = {reading.run: index for index, reading in enumerate(readings)}
    start, bad = places.get(row.run, 0), places.get(row.bad_run, -1)
    listed = [(readings[start], row.after_us)]
    for at in takewhile(lambda at: readings[at].run not in ends, range(start + 1, len(readings))):
        if readings[at].verdict != "inconclusive":
            time_us = recovery.time_now(readings[: at + 1], bad, row.good_commit, row.before_us, row.after_us)
            listed.append((readings[at], time_us))
    return listed


def _close_recovered(
    connection: sa.Connection, levels: Levels, places: dict[str | None, int], past: Sequence[Any]
) -> bool:
    closed = False
    for row in (row for row in past if row.state != "closed"):
        bad = places.get(row.bad_run, -1)
        if (back := recovery.find(levels, bad, row.good_commit, row.before_us, row.after_us)) is not None:
            point, closed = levels.readings[back], True
            closing = sa.update(regressions).filter_by(id=row.id).values(state="closed", closed_at=now())
            connection.execute(closing.values(closed_commit=point.commit, recovered_run=point.run))
    return closed


def _update_sizes(
    connection: sa.Connection, levels: Levels, places: dict[str | None, int], past: Sequence[Any]
) -> None:
    for row in (row for row in past if row.state != "closed"):
        now_us = _time_now(row, levels, places)
        connection.execute(sa.update(regressions).filter_by(id=row.id).values(now_us=now_us))


def _time_now(row: Any, levels: Levels, places: dict[str | None, int]) -> float:
    bad = places.get(row.bad_run, -1)
    return recovery.time_now(levels.readings, bad, row.good_commit, row.before_us, row.after_us)


def _further_step(
    levels: Levels, places: dict[str | None, int], past: Sequence[Any], device: str
) -> dict[str, Any] | None:
    """A slowdown on top of an open one has other commits to blame, and needs its own acknowledgement."""
    point, last = levels.readings[-1], [row for row in past if row.state != "closed"][-1]
    if point.verdict != "regression":
        return None
    before_us, after_us = min(last.after_us, last.now_us), _time_now(last, levels, places)
    if point.base_commit:  # its own verdict was of the two in turns
        slower = after_us > before_us * (1 + point.threshold)
    else:
        own = significance.Timed.of(point.rounds_us or [after_us])
        estimate = significance.against_history(own, [before_us], *levels.spread(), backend_of(device))
        slower = significance.judge(estimate, point.threshold, 1) == "regression"
    if not slower:
        return None
    # Runs that were as slow, but opened nothing, are within the range to blame.
    earlier, middle_us = levels.readings[: settled(levels.readings[:-1])], math.sqrt(before_us * after_us)
    good = next((x for x in reversed(earlier) if point.base_commit or x.time_us < middle_us), earlier[-1])
    return between("step", good, point, before_us, after_us)


def _step(
    levels: Levels, at: int, places: dict[str | None, int], past: Sequence[Any]
) -> dict[str, Any] | None:
    """None if the slowdown is known, or is in a late upload and already over."""
    point, good = levels.readings[at], levels.readings[settled(levels.readings[:at]) - 1] if at else None
    before_us, after_us = point.baseline_us or point.time_us, point.time_us
    good_commit = point.base_commit or (good.commit if good else "")
    if any(_is_known(row, levels, at, places) for row in past):
        return None
    if at < len(levels.readings) - 1:
        back = not point.base_commit and levels.readings[-1].time_us < math.sqrt(before_us * after_us)
        if back or recovery.find(levels, at, good_commit, before_us, after_us) is not None:
            return None
    return between("step", good, point, before_us, after_us) | {"good_commit": good_commit}


def _is_known(row: Any, levels: Levels, at: int, places: dict[str | None, int]) -> bool:
    """A run that began before an acknowledgement, or has the same base, fails on what was accepted."""
    if max(places.get(row.bad_run, -1), places.get(row.recovered_run, -1)) > at:
        return True
    if row.state != "acknowledged":
        return False
    point = levels.readings[at]
    baseline_us, margin = point.baseline_us or point.time_us, 1 + point.threshold
    if point.base_commit:
        earlier = {reading.commit for reading in levels.readings[: max(places.get(row.bad_run, 0), 0)]}
        same_start = point.base_commit in {row.good_commit, *earlier} or point.commit == row.bad_commit
        return same_start and point.time_us / baseline_us <= margin * row.accepted_us / row.before_us
    return (
        baseline_us < row.before_us * (1 + point.threshold / 2) and point.time_us <= margin * row.accepted_us
    )


def _drift(levels: Levels, places: dict[str | None, int], past: Sequence[Any]) -> dict[str, Any] | None:
    """Whatever came before the last recovery or acknowledgement is settled."""
    ends = [
        (places[run], min(row.accepted_us, row.now_us) if row.state == "acknowledged" else 0)
        for row in past
        if (run := row.recovered_run or row.accepted_run) in places
    ]
    if (found := drift.find(levels, *max(ends, default=(0, 0)))) is None:
        return None
    good, bad = levels.readings[found.good], levels.readings[found.bad]
    return between("drift", good, bad, found.before_us, found.after_us)


def between(
    kind: str, good: Reading | None, bad: Reading, before_us: float, after_us: float
) -> dict[str, Any]:
    return {
        "kind": kind,
        "good_commit": good.commit if good else "",
        "good_run": good and good.run,
        "bad_commit": bad.commit,
        "bad_run": bad.run,
        "before_us": before_us,
        "after_us": after_us,
        "now_us": after_us,
    }


def open_regression(connection: sa.Connection, series: str, run_id: str, slowdown: dict[str, Any]) -> None:
    row = {"id": uuid4().hex[:20], "series": series, "run": run_id, "opened_at": now()} | slowdown
    connection.execute(sa.insert(regressions).values(**row, state="open", note=""))


def _reason(slide: dict[str, Any]) -> str:
    before_us, after_us = slide["before_us"], slide["after_us"]
    good, bad = (short_commit(slide[name], 12) for name in ("good_commit", "bad_commit"))
    where = f", after commit {good} and no later than {bad}" if good and bad else ""
    return (
        f"The time has drifted up by {after_us / before_us - 1:.1%}, "
        f"from {before_us:,.2f} to {after_us:,.2f} us{where}."
    )
