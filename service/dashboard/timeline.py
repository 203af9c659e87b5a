"""One case over commits: where its level moved, and what else changed at the same run."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from warptune.service.dashboard import pages, wording
from warptune.service.history.records import FAILING, Case, Environment, History, Level, Point

EVENTS = 30


class Difference(NamedTuple):
    name: str
    before: str
    after: str


class Step(NamedTuple):
    """A point in its level. `shift` is the level's change from the one before, at its first point."""

    point: Point
    level: Level
    shift: float | None
    changed: list[Difference]

    @property
    def departure(self) -> float | None:
        """From the level, if outside its band: a slowdown can come before the run that confirms it."""
        time_us, level = self.point.time_us, self.level
        outside = level.low_us < level.high_us and not level.low_us <= time_us <= level.high_us
        return time_us / level.time_us - 1 if outside else None


def steps(history: History) -> list[Step]:
    """A rerun has an older commit's code, so nothing changes at it or after it."""
    found, previous = [], history.points[0]
    for number, level in enumerate(history.levels):
        for index in range(level.first, level.last + 1):
            point = history.points[index]
            starts = number > 0 and index == level.first
            shift = level.time_us / history.levels[number - 1].time_us - 1 if starts else None
            changed = [*of_toolchain(previous.environment, point.environment), *of_launch(previous, point)]
            found.append(Step(point, level, shift, [] if point.rerun else changed))
            previous = previous if point.rerun else point
    return found


def of_toolchain(before: Environment, after: Environment) -> list[Difference]:
    """Not the host, which on build machines differs from run to run."""
    return [
        Difference(name, value, getattr(after, name))
        for name, value in vars(before).items()
        if name != "host" and value != getattr(after, name)
    ]


def of_launch(before: Point | Case, after: Point | Case) -> list[Difference]:
    if before.variant != after.variant:
        return [Difference("config", *(f"{x.variant} {wording.words(x.config)}" for x in (before, after)))]
    moved = [
        name for name in before.config | after.config if before.config.get(name) != after.config.get(name)
    ]
    knobs = (wording.words({name: x.config.get(name) for name in moved}) for x in (before, after))
    code = [Difference("code", before.source[:8], after.source[:8])] * (before.source != after.source)
    return [Difference("config", *knobs)] * bool(moved) + code


def chart(shown: Sequence[Step]) -> dict[str, Any]:
    kinds: dict[str, dict[str, Any]] = {
        "run": {"colour": 0},
        "failed run": {"tone": "bad", "shape": 2},
        "inconclusive run": {"tone": "doubt", "shape": 3},
        "rerun": {"tone": "muted", "shape": 1},
    }
    points: dict[str, list[dict[str, Any]]] = {name: [] for name in kinds}
    bands: dict[int, dict[str, float]] = {}
    marks = []
    for at, (point, level, shift, changed) in enumerate(shown):
        notes = [f"{item.name}: {item.before} to {item.after}" for item in changed]
        tip = [f"{wording.commit(point.commit)}, {wording.moment(point.started_at)}"]
        tip += [f"{wording.duration(point.time_us)}, {point.verdict}", *notes]
        kind = (
            "rerun" if point.rerun else "failed run" if point.verdict in FAILING else f"{point.verdict} run"
        )
        drawn = {"x": at, "y": point.time_us, "tip": tip, "href": pages.link("run", id=point.run)}
        points.get(kind, points["run"]).append(drawn)
        heights = {"level": level.time_us, "low": level.low_us, "high": level.high_us}
        bands.setdefault(level.first, {"from": at - 0.5, **heights})["to"] = at + 0.5
        if shift is not None:
            marks.append({"x": at - 0.5, "name": wording.change(shift), "tone": "text", "dashed": False})
        if changed:
            names = ", ".join(item.name for item in changed)
            marks.append({"x": at, "name": names, "tone": "doubt", "inside": True, "tip": notes})
    keys = []
    for tone, glyph, name in (
        ("text", "│", "change point"),
        ("doubt", "┆", "toolchain, config or code changed"),
    ):
        keys += [{"tone": tone, "glyph": glyph, "name": name}] * any(mark["tone"] == tone for mark in marks)
    labels = [wording.commit(step.point.commit) for step in shown]
    return {
        "kind": "scatter",
        "x": {"name": "Commit, oldest first", "scale": "labels", "labels": labels},
        "y": {"name": "Time", "scale": "time"},
        "series": [{"name": name, **kinds[name], "points": own} for name, own in points.items() if own],
        "bands": list(bands.values()),
        "marks": marks,
        "keys": keys,
    }


def spark(times: Sequence[float]) -> str:
    """A polyline in a box of 100 by 20. It spans at least a tenth, so that noise looks flat."""
    logs = [math.log(time) for time in times] * (2 if len(times) == 1 else 1)
    middle, span = (max(logs) + min(logs)) / 2, max(max(logs) - min(logs), 0.1)
    return " ".join(
        f"{100 * at / (len(logs) - 1):.1f},{10 - 18 * (value - middle) / span:.1f}"
        for at, value in enumerate(logs)
    )
