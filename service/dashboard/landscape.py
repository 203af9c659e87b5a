"""The charts of one search, each with a table. A large search is thinned, but keeps its best."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from warptune.kernels.core.declarations import Knob
from warptune.kernels.core.fields import format_value
from warptune.service.dashboard import wording
from warptune.service.dashboard.parameters import thinned
from warptune.service.dashboard.trials import Row

POINTS, LINES, FASTEST = 400, 150, 30
AXIS_VALUES = 32
_LIMITS = ("warps", "registers", "shared memory", "registers and shared memory", "blocks")
_TIME = {"name": "Time", "scale": "time"}


class Figure(NamedTuple):
    """What the page's script draws, and the rows of its table."""

    chart: dict[str, Any]
    rows: Sequence[Any]


@dataclass
class Cell:
    """The configs that share some knob values. `best_us` is None while none has passed."""

    tried: int = 0
    best_us: float | None = None

    def add(self, row: Row) -> None:
        self.tried += 1
        if row.status == "ok" and row.time_us < (self.best_us or math.inf):
            self.best_us = row.time_us


def progress(tried: Sequence[Row], colours: Mapping[str, int], winner_key: object) -> Figure | None:
    """The table has each config that was the fastest so far."""
    passed = [(number, row) for number, row in enumerate(tried, 1) if row.status == "ok"]
    if not passed:
        return None
    leaders, winner = [passed[0]], next((row for _, row in passed if row.key == winner_key), None)
    for number, row in passed:
        if row.time_us < leaders[-1][1].time_us:
            leaders.append((number, row))
    leaders = list(thinned(leaders, LINES))
    drawn = dict([*thinned(passed, POINTS), *leaders, *(pair for pair in passed if pair[1] is winner)])
    by_variant = defaultdict(list)
    for number, row in drawn.items():
        by_variant[row.variant].append(_point(number, row, winner))
    steps = [[number, row.time_us] for number, row in leaders] + [[len(tried), leaders[-1][1].time_us]]
    chart = {
        "kind": "scatter",
        "x": {"name": "Configs tried (count)", "scale": "count"},
        "y": _TIME,
        "series": [
            {"name": name, "colour": colours.get(name, len(colours)), "points": points}
            for name, points in by_variant.items()
        ],
        "steps": {"name": "best so far", "points": steps},
        "drawn": len(drawn),
        "total": len(passed),
    }
    return Figure(chart, leaders)


def occupancy(passed: Sequence[Row], winner: Row | None) -> Figure | None:
    """`passed` are fastest first. The table has the count and the fastest for each occupancy and limit."""
    groups = defaultdict(list)
    for row in passed:
        if row.fit:
            groups[row.fit].append(row)
    if not (total := sum(map(len, groups.values()))):
        return None
    each = max(POINTS // len(groups), 2) if total > POINTS else POINTS
    by_limit: dict[str, list[dict[str, Any]]] = defaultdict(list)
    for (share, limit), rows in groups.items():
        drawn = {row.id: row for row in (*thinned(rows, each), *(row for row in rows if row is winner))}
        by_limit[limit] += [_point(100 * share, row, winner) for row in drawn.values()]
    order = list(dict.fromkeys([*_LIMITS, *by_limit]))
    chart = {
        "kind": "scatter",
        "x": {"name": "Occupancy (% of an SM's warps)", "scale": "percent"},
        "y": _TIME,
        "series": [
            {
                "name": f"limited by {limit}",
                "colour": order.index(limit),
                "shape": order.index(limit),
                "points": points,
            }
            for limit, points in sorted(by_limit.items())
        ],
        "drawn": sum(map(len, by_limit.values())),
        "total": total,
    }
    return Figure(chart, [(*key, len(rows), rows[0]) for key, rows in sorted(groups.items(), reverse=True)])


class Knobs:
    """One variant's configs. `varied` are the knobs with several values tried, the most telling first."""

    def __init__(
        self, tried: Sequence[Row], declared: Mapping[str, Sequence[Knob]], won: Mapping[str, Knob] | None
    ) -> None:
        self._tried = tried
        self._passed = sorted((row for row in tried if row.status == "ok"), key=lambda row: row.time_us)
        self.best_us = self._passed[0].time_us if self._passed else None
        self.won = won or {}
        # Fastest last, so that the last config with a value is that value's best.
        ordered = [*self._passed, *(row for row in tried if row.status != "ok")][::-1]
        names = dict.fromkeys([*declared, *ordered[0].config, *ordered[-1].config])
        configs = [row.config for row in ordered]
        self.costs: dict[str, dict[Knob | None, float | None]] = {}
        self.clipped = 0
        for name in names:
            best = dict(zip([config.get(name) for config in configs], ordered, strict=True))
            if len(best) > AXIS_VALUES:
                self.clipped = AXIS_VALUES
            if len(best) > 1:
                fastest = sorted(best, key=lambda value: best[value].time_us or math.inf)
                values = _in_order(fastest[:AXIS_VALUES], declared.get(name, ()))
                self.costs[name] = {value: best[value].time_us or None for value in values}
        self.varied = sorted(
            self.costs, key=lambda name: -max(time or 0 for time in self.costs[name].values())
        )

    def effects(self) -> list[tuple[str, Knob | None, Knob | None, float | None]]:
        """Each knob's best and worst value, and how much slower the worst is.

        None if only its best passed.
        """
        found = []
        for name in self.varied:
            ranked = sorted(self.costs[name].items(), key=lambda pair: pair[1] or math.inf)
            (best, best_us), (worst, worst_us) = (
                ranked[0],
                ranked[max(sum(bool(x) for _, x in ranked), 2) - 1],
            )
            if best_us:
                found.append((name, best, worst, worst_us and worst_us / best_us - 1))
        return found

    def heat_map(self, x: str, y: str) -> Figure | None:
        """Each cell is the fastest config over all the other knobs. With one knob it is a single row."""
        if not self.varied:
            return None
        x = x if x in self.costs else next((name for name in self.varied if name != y), self.varied[0])
        y = y if y in self.costs and y != x else next((name for name in self.varied if name != x), "")
        columns, lines = list(self.costs[x]), list(self.costs[y]) if y else [None]
        cells: dict[tuple[Any, Any], Cell] = defaultdict(Cell)
        for row in self._tried:
            cells[row.config.get(x), row.config.get(y)].add(row)
        grid = [[cells.get((column, line)) for column in columns] for line in lines]
        drawn = [
            {
                "x": across,
                "y": down,
                "ratio": cell.best_us and self.best_us and cell.best_us / self.best_us,
                "winner": bool(self.won) and (self.won.get(x), self.won.get(y)) == (column, line),
                "tip": [
                    wording.words({x: column, y: line}),
                    f"fastest of {cell.tried:,}: {wording.duration(cell.best_us)}"
                    if cell.best_us
                    else f"{wording.counted(cell.tried, 'config')} tried, none passed",
                ],
            }
            for down, line in enumerate(lines)
            for across, column in enumerate(columns)
            if (cell := grid[down][across])
        ]
        chart = {
            "kind": "heat",
            "x": {"name": x, "values": list(map(_label, columns))},
            "y": {"name": y, "values": list(map(_label, lines)) if y else [""]},
            "cells": drawn,
        }
        return Figure(chart, grid)

    def parallel(self) -> dict[str, Any] | None:
        if len(self.varied) < 2 or len(self._passed) < 2:
            return None
        places = {name: {value: at for at, value in enumerate(costs)} for name, costs in self.costs.items()}
        winner = [row for row in self._passed if row.config == self.won]
        chosen = (*winner, *self._passed[:FASTEST], *thinned(self._passed[FASTEST:], LINES - FASTEST))
        lines = [
            {"at": at, "time": row.time_us, "winner": row.config == self.won, "tip": _tip(row)}
            for row in {row.id: row for row in chosen}.values()
            if None not in (at := [places[name].get(row.config.get(name)) for name in places])
        ]
        axes = [{"name": name, "values": list(map(_label, values))} for name, values in places.items()]
        return {
            "kind": "parallel",
            "axes": axes,
            "lines": lines,
            "drawn": len(lines),
            "total": len(self._passed),
        }


def _in_order(values: Sequence[Knob | None], declared: Sequence[Knob]) -> list[Knob | None]:
    """Numbers ascending, and then text as it is declared."""
    places: dict[Knob | None, int] = {value: at for at, value in enumerate(declared)}
    numbers = sorted(value for value in values if isinstance(value, int | float))
    others = [value for value in values if not isinstance(value, int | float)]
    return [*numbers, *sorted(others, key=lambda value: (places.get(value, len(places)), str(value)))]


def _label(value: Knob | None) -> str:
    return wording.NOTHING if value is None else format_value(value)


def _tip(row: Row) -> list[str]:
    return [f"{row.variant} {wording.words(row.config)}", wording.duration(row.time_us)]


def _point(x: float, row: Row, winner: Row | None) -> dict[str, Any]:
    return {"x": x, "y": row.time_us, "tip": _tip(row), **({"mark": "winner"} if row is winner else {})}
