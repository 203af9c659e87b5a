"""One kernel: a look-up, its share of the roof against size, and its winners."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from fastapi import APIRouter, Request
from fastapi.responses import Response

from warptune.kernels.core.declarations import as_tuple, call_declared
from warptune.kernels.core.errors import InputError, WarptuneError, listing, quoted
from warptune.kernels.core.fields import Field
from warptune.service.dashboard import asking, pages, winning, wording
from warptune.service.dashboard.parameters import Current, leaf, one_of, thinned
from warptune.service.dashboard.standings import Standing, Standings
from warptune.service.descriptions import check_variant
from warptune.service.http.parameters import problem_words
from warptune.service.lookup.catalog import Catalog
from warptune.service.lookup.distances import ProblemType

POINTS = 600
# No field can have this name.
BYTES = "bytes moved"
ORDERS: dict[str, Callable[[Standing], Any]] = {
    "size": lambda item: item.size,
    "share": lambda item: -(item.result.share_of_roof or 0),
    "time": lambda item: item.result.time_us or 0,
    "newest": lambda item: -item.result.measured_at.timestamp(),
}

router = APIRouter()


@router.get("/kernel")
def kernel_page(
    request: Request,
    catalog: Current,
    kernel: str = "",
    device: str = "",
    variant: str = "",
    where: str = "",
    x: str = "",
    across: str = "",
    up: str = "",
    sort: str = "",
    rivals: str = "",
    page: str = "",
) -> Response:
    standings = Standings(catalog, kernel or _most_tuned(catalog))
    check_variant(standings.description, variant or None)
    device = device and catalog.device(device).id
    everything = standings.every()
    chosen = [
        item for item in everything if device in ("", item.device) and variant in ("", item.result.variant)
    ]
    fault = ""
    try:
        wanted = _wanted(standings.problem_type, where)
        chosen = [item for item in chosen if wanted.issubset(item.place.items)] if wanted else chosen
    except InputError as error:
        chosen, fault = [], str(error)
    chosen.sort(key=ORDERS["size"])
    listed = chosen if rivals or variant else [item for item in chosen if item.served]
    axes, drawn = _axes(standings.problem_type, everything), _drawn(chosen)
    x = x if x in axes else _telling_axis(standings.problem_type, axes, drawn)
    served = (item for item in chosen or everything if item.served)
    example = max(served, key=lambda item: (not item.stale, item.result.measured_at), default=None)
    lookup = asking.ask(request, catalog, standings, example)
    if one_of("sort", sort, ORDERS):
        listed = sorted(listed, key=ORDERS[sort])
    return pages.render(
        request,
        "kernel",
        422 if fault else lookup.status,
        kernels=catalog.kernels(),
        kernel=standings.description,
        has_code=standings.problem_type.code is not None,
        search_link=standings.search_link,
        flops=standings.flops,
        devices=sorted({item.device for item in everything} | ({device} - {""})),
        device=device,
        fault=fault,
        tuned=bool(everything),
        axes=axes,
        x=x,
        chart=_chart(standings, drawn, x) if drawn else None,
        wins=winning.wins(standings, chosen, across, up),
        thinned=(len(drawn), len(chosen)),
        roofless=not all(item.result.share_of_roof for item in drawn),
        winners=leaf(listed, page),
        lookup=lookup,
    )


def _most_tuned(catalog: Catalog) -> str:
    def problems(name: str) -> int:
        return sum(1 for _ in catalog.cache.index(catalog.kernel(name)[1]).by_problem())

    return max((kernel.name for kernel in catalog.kernels()), key=problems)


def _wanted(problem_type: ProblemType, where: str) -> set[tuple[str, Any]]:
    fields, given = {field.name: field for field in problem_type.fields}, problem_words(where)
    for name in given.keys() - fields.keys():
        raise InputError(f"{problem_type.name} has no parameter {quoted(name)}; it takes {listing(fields)}.")
    return {(name, fields[name].parse(value)) for name, value in given.items()}


def _drawn(chosen: Sequence[Standing]) -> list[Standing]:
    """Thinned series by series, so that a device or variant with few winners keeps them all."""
    series = defaultdict(list)
    for item in chosen:
        series[item.device, item.result.variant].append(item)
    each = max(POINTS // max(len(series), 1), 50) if len(chosen) > POINTS else POINTS
    return [item for key in sorted(series) for item in thinned(series[key], each)]


def _axes(problem_type: ProblemType, winners: Sequence[Standing]) -> list[str]:
    """The sizes, and any other count that takes many values, such as a window's radius."""
    few = [item.place.values for item in thinned(winners, 100)]
    return [BYTES] * (problem_type.code is not None) + [
        field.name
        for field in problem_type.fields
        if field.role == "size"
        or (
            field.type == "int"
            and field.role != "layout"
            and not winning.is_index(field)
            and len({values[field.name] for values in few}) > 4
        )
    ]


def _telling_axis(problem_type: ProblemType, axes: Sequence[str], drawn: Sequence[Standing]) -> str:
    """The first of those on which the problems take the most values."""
    few = thinned(drawn, 100)
    return max(axes, key=lambda axis: len({_size(problem_type, item, axis) for item in few}), default="")


def _size(problem_type: ProblemType, item: Standing, axis: str) -> int | None:
    values = item.place.values
    if axis == BYTES and problem_type.code is not None:
        with suppress(WarptuneError):
            return call_declared(problem_type.code.bytes, problem_type.code.problem(**values))
    return None if values.get(axis) is None else math.prod(as_tuple(values[axis]))


def _chart(standings: Standings, drawn: Sequence[Standing], axis: str) -> dict[str, Any] | None:
    """Uploads and drop-in kernels declare no bytes, so they have no roof, and their time is drawn instead."""
    roofed = any(item.result.share_of_roof for item in drawn)
    fields, several = standings.description.fields, len({item.device for item in drawn}) > 1
    names = [variant.name for variant in standings.description.variants]
    models = sorted({item.device for item in drawn})
    series: dict[str, dict[str, Any]] = {}
    for item in drawn:
        result, share = item.result, item.result.share_of_roof
        x, y = _size(standings.problem_type, item, axis), share and 100 * share if roofed else result.time_us
        if not (x and y) or x < 0:
            continue
        name = f"{result.variant} on {item.device}" if several else result.variant
        style = {"colour": names.index(result.variant), "shape": models.index(item.device)}
        point = {"x": x, "y": y, "tip": _tip(item, name, fields), "hollow": not item.served}
        point["href"] = standings.search_link(item.place, item.device)
        series.setdefault(name, {"name": name, **style, "points": []})["points"].append(point)
    if not series:
        return None
    elements = any(field.name == axis and field.type == "ints" for field in fields)
    return {
        "kind": "scatter",
        "x": {"name": "Bytes moved", "scale": "bytes"}
        if axis == BYTES
        else {"name": f"{axis} ({'elements' if elements else 'count'})", "scale": "log"},
        "y": {"name": "Share of roof (%)", "scale": "percent"}
        if roofed
        else {"name": "Time", "scale": "time"},
        "rule": {"y": 100, "name": "roof"} if roofed else None,
        "series": list(series.values()),
    }


def _tip(item: Standing, series: str, fields: Sequence[Field]) -> list[str]:
    result = item.result
    facts = [wording.duration(result.time_us)]
    facts += [f"{wording.percent(result.share_of_roof)} of the roof"] * bool(result.share_of_roof)
    facts += ["stale"] * bool(item.stale) + ["unverified"] * (not result.verified)
    problem = wording.words(wording.telling(item.place.values, fields))
    return [problem, f"{series}: {wording.words(result.config)}", ", ".join(facts)]
