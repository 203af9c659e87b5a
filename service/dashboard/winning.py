"""Which config wins where: one device's served winners, placed by their sizes and coloured by what won."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from warptune.kernels.core.declarations import as_tuple
from warptune.kernels.core.fields import Field, Values
from warptune.kernels.core.space import Config
from warptune.service.dashboard import wording
from warptune.service.dashboard.parameters import thinned
from warptune.service.dashboard.standings import Standing, Standings
from warptune.service.lookup.answers import config_of

POINTS = 600
# These follow `SERIES` and `SHAPES` in charts.js.
COLOURS, LAST_SHAPE = 9, 7
# No field can have this name.
WINNER = "the winner"

Measure = Callable[[Values], int | None]


class Wins(NamedTuple):
    """`across` and `up` are the chart's axes, chosen from `sizes`. It draws `drawn` of `total` problems."""

    chart: dict[str, Any]
    device: str
    sizes: list[str]
    across: str
    up: str
    by_variant: bool
    drawn: int
    total: int
    unplaced: int


class _Group(NamedTuple):
    """One entry of the legend. `label` names its row when the winner is an axis."""

    name: str
    label: str
    style: dict[str, Any]
    members: list[int]


def wins(standings: Standings, chosen: Sequence[Standing], across: str, up: str) -> Wins | None:
    """Of the device with the most winners. None unless their sizes differ."""
    served = [item for item in chosen if item.served]
    device = max(counts := Counter(item.device for item in served), key=counts.__getitem__, default="")
    drawn = thinned([item for item in served if item.device == device], POINTS)
    fields, problems = standings.description.fields, [item.place.values for item in drawn]
    columns = _columns(fields, problems)
    if not columns:
        return None
    fullest = sorted(columns, key=lambda name: columns[name].count(None))
    across = across if across in columns else fullest[0]
    if up not in (*columns, WINNER):
        up = next((name for name in fullest if not _in_proportion(columns[name], columns[across])), WINNER)
    placed = [at for at, x in enumerate(columns[across]) if x and (up == WINNER or columns[up][at])]
    if not placed:
        up, placed = WINNER, [at for at, x in enumerate(columns[across]) if x]
    configs = {at: config_of(drawn[at].result) for at in placed}
    variants = [variant.name for variant in standings.description.variants]
    by_variant = len(set(configs.values())) > COLOURS and len({x.variant for x in configs.values()}) > 1
    groups = _by_variant(configs, variants) if by_variant else _by_config(configs, variants)

    def point(at: int, row: int) -> dict[str, Any]:
        problem = wording.words(wording.telling(problems[at], fields))
        return {
            "x": columns[across][at],
            "y": row if up == WINNER else columns[up][at],
            "tip": [problem, str(configs[at]), wording.duration(drawn[at].result.time_us)],
            "href": standings.search_link(drawn[at].place, device),
        }

    labels = [group.label for group in groups]
    chart = {
        "kind": "scatter",
        "x": {"name": across, "scale": "log"},
        "y": {"name": "Variant" if by_variant else "Config", "scale": "labels", "labels": labels}
        if up == WINNER
        else {"name": up, "scale": "log"},
        "series": [
            {"name": group.name, **group.style, "points": [point(at, row) for at in group.members]}
            for row, group in enumerate(groups)
        ],
    }
    unplaced = len(drawn) - len(placed)
    return Wins(chart, device, list(columns), across, up, by_variant, len(placed), counts[device], unplaced)


def is_index(field: Field) -> bool:
    """The role does not tell, since a radius or a degree has it too. These are torch's and NumPy's names."""
    return (field.role, field.type) == ("axis", "int") and field.name in ("dim", "axis")


def _by_variant(configs: Mapping[int, Config], variants: Sequence[str]) -> list[_Group]:
    """Each has the colour that it has in the kernel's other charts."""
    groups: list[_Group] = []
    for colour, variant in enumerate(variants):
        if members := [at for at, config in configs.items() if config.variant == variant]:
            groups.append(_Group(variant, variant, {"colour": colour, "shape": len(groups)}, members))
    return groups


def _by_config(configs: Mapping[int, Config], variants: Sequence[str]) -> list[_Group]:
    """Shapes tell variants apart, or a lone variant's configs, which alone can outnumber the colours."""
    counts = Counter(configs.values())
    winning = sorted({config.variant for config in counts}, key=variants.index)
    commonest = [config for config, _ in counts.most_common(COLOURS)]
    groups = []
    for colour, config in enumerate(commonest):
        shape = winning.index(config.variant) if len(winning) > 1 else colour % LAST_SHAPE
        style = {"colour": colour, "shape": shape}
        members = [at for at, own in configs.items() if own == config]
        groups.append(_Group(f"{colour + 1}: {config}", str(colour + 1), style, members))
    if rest := [at for at, config in configs.items() if config not in commonest]:
        grey = {"tone": "muted", "shape": LAST_SHAPE}
        groups.append(_Group(f"other configs of {winning[0]}", "other", grey, rest))
    return groups


def _columns(fields: Sequence[Field], problems: Sequence[Values]) -> dict[str, list[int | None]]:
    """The measures that vary. None stands for a value that a log scale has no place for."""
    columns: dict[str, list[int | None]] = {}
    for name, measure in _measures(fields).items():
        column = [value if (value := measure(values)) and value > 0 else None for values in problems]
        if len(set(filter(None, column))) > 1 and column not in columns.values():
            columns[name] = column
    return columns


def _measures(fields: Sequence[Field]) -> dict[str, Measure]:
    """Each size, and then the other counts. Of a shape, its elements and those axes that any rank has."""

    def whole(name: str) -> Measure:
        return lambda values: values[name] and math.prod(as_tuple(values[name]))

    def along(name: str, axis: int | str) -> Measure:
        def measure(values: Values) -> int | None:
            sizes, at = values[name] or (), values[axis] if isinstance(axis, str) else axis
            if at is None:  # no axis means all of them
                return whole(name)(values)
            return sizes[at] if -len(sizes) <= at < len(sizes) else None

        return measure

    def named(chosen: Iterable[Field]) -> dict[str, Measure]:
        return {x.name + " (elements)" * (x.type == "ints"): whole(x.name) for x in chosen}

    numbers = [field for field in fields if field.type in ("int", "ints")]
    axes: list[int | str] = [*(field.name for field in fields if is_index(field)), -1, 0]
    sizes = [field for field in numbers if field.role == "size"]
    found = named(sizes) | named(
        x for x in numbers if (x.role, x.type) == ("axis", "int") and not is_index(x)
    )
    found |= {f"{x.name}[{axis}]": along(x.name, axis) for x in sizes if x.type == "ints" for axis in axes}
    return found | named(x for x in numbers if x.role == "option")


def _in_proportion(ours: Sequence[int | None], theirs: Sequence[int | None]) -> bool:
    return len({round(math.log(a / b), 6) for a, b in zip(ours, theirs, strict=True) if a and b}) < 2
