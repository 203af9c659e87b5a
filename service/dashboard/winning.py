"""Which config wins where: one device's served winners, placed by their sizes and coloured by config."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from warptune.kernels.core.declarations import as_tuple
from warptune.kernels.core.fields import Field, Values
from warptune.service.dashboard import wording
from warptune.service.dashboard.parameters import thinned
from warptune.service.dashboard.standings import Standing, Standings
from warptune.service.lookup.answers import config_of

POINTS = 600
# As many configs as have a colour of their own. The next colour is grey.
COLOURED = 7
# No field can have this name.
CONFIG = "the config"

Measure = Callable[[Values], int | None]


class Wins(NamedTuple):
    """`across` and `up` are the chart's axes, chosen from `sizes`."""

    chart: dict[str, Any]
    device: str
    sizes: list[str]
    across: str
    up: str


def wins(standings: Standings, chosen: Sequence[Standing], across: str, up: str) -> Wins | None:
    """Of the device with the most winners. None unless their sizes differ."""
    served = [item for item in chosen if item.served]
    device = max(counts := Counter(item.device for item in served), key=counts.__getitem__, default="")
    drawn = thinned([item for item in served if item.device == device], POINTS)
    problems = [item.place.values for item in drawn]
    columns: dict[str, list[int | None]] = {}
    for name, measure in _measures(standings.description.fields).items():
        column = [measure(values) for values in problems]
        if len(set(filter(None, column))) > 1 and column not in columns.values():
            columns[name] = column
    if not columns:
        return None
    across = across if across in columns else next(iter(columns))
    if up not in (*columns, CONFIG):
        others = (name for name in columns if not _in_proportion(columns[name], columns[across]))
        up = next(others, CONFIG)
    commonest = [config for config, _ in Counter(config_of(x.result) for x in drawn).most_common(COLOURED)]
    variants = [variant.name for variant in standings.description.variants]
    series: dict[tuple[int, int], dict[str, Any]] = {}
    for at, item in enumerate(drawn):
        config, shape = config_of(item.result), variants.index(item.result.variant)
        colour = commonest.index(config) if config in commonest else COLOURED
        if not (columns[across][at] and (up == CONFIG or columns[up][at])):
            continue
        name = f"{colour + 1}: {config}" if colour < COLOURED else f"other configs of {config.variant}"
        problem = wording.words(wording.telling(problems[at], standings.description.fields))
        point = {
            "x": columns[across][at],
            "y": colour if up == CONFIG else columns[up][at],
            "tip": [problem, str(config), wording.duration(item.result.time_us)],
            "href": standings.search_link(item.place, device),
        }
        empty = {"name": name, "colour": colour, "shape": shape, "points": []}
        series.setdefault((colour, shape), empty)["points"].append(point)
    if not series:
        return None
    labels = [*map(str, range(1, COLOURED + 1)), "other"][: max(series)[0] + 1]
    chart = {
        "kind": "scatter",
        "x": {"name": across, "scale": "log"},
        "y": {"name": "Config", "scale": "labels", "labels": labels}
        if up == CONFIG
        else {"name": up, "scale": "log"},
        "series": [series[key] for key in sorted(series)],
    }
    return Wins(chart, device, list(columns), across, up)


def _measures(fields: Sequence[Field]) -> dict[str, Measure]:
    """Each size, and then the other counts. Of a shape, its elements and those axes that any rank has."""

    def whole(name: str) -> Measure:
        return lambda values: values[name] and max(math.prod(as_tuple(values[name])), 0)

    def along(name: str, axis: int | str) -> Measure:
        def measure(values: Values) -> int | None:
            sizes, at = values[name] or (), values[axis] if isinstance(axis, str) else axis
            return sizes[at] if at is not None and -len(sizes) <= at < len(sizes) else None

        return measure

    axes = [field.name for field in fields if (field.role, field.type) == ("axis", "int")]
    found = {}
    for field in fields:
        if (field.role, field.type) == ("size", "ints"):
            found[f"{field.name} (elements)"] = whole(field.name)
            found |= {f"{field.name}[{axis}]": along(field.name, axis) for axis in (-1, 0)}
            found |= {f"{field.name}[{axis}]": along(field.name, axis) for axis in axes}
        elif field.role == "size":
            found[field.name] = whole(field.name)
    return found | {x.name: whole(x.name) for x in fields if (x.role, x.type) == ("option", "int")}


def _in_proportion(ours: Sequence[int | None], theirs: Sequence[int | None]) -> bool:
    return len({round(math.log(a / b), 6) for a, b in zip(ours, theirs, strict=True) if a and b}) < 2
