"""The place of tuned ranges in a problem's ranking."""

from collections.abc import Callable
from dataclasses import replace
from itertools import takewhile
from typing import NamedTuple

from warptune.kernels.core.ranges import sizes_of
from warptune.service.lookup.criteria import Criteria
from warptune.service.lookup.distances import Place
from warptune.service.lookup.index import IndexEntry, WinnerIndex
from warptune.service.lookup.ranges import RangeTable
from warptune.service.records import Candidate, RangeWinners, Ranked, Result, SizeRange


class Around(NamedTuple):
    """The range that a problem lies in, and its `winners` for that problem."""

    range: SizeRange
    winners: list[IndexEntry]


def range_around(index: WinnerIndex, place: Place, criteria: Criteria) -> Around | None:
    """The newest that stands."""
    for table in _tables(index, criteria):
        if _stand(found := table.nearest(place.values), criteria):
            stored_place = index.problem_type.stored_place
            return Around(table.range, [IndexEntry(x, stored_place(x.problem) or place) for x in found])
    return None


def with_range(winners: list[Ranked], around: Around, ranked: Callable[[IndexEntry], Ranked]) -> list[Ranked]:
    """A range's configs follow the problem's own winner, and precede all else."""
    own = takewhile(lambda x: x.match == "exact" or (x.pin and x.match == "stale"), winners)
    # A winner of this very problem that is not among its own is no longer legal.
    borrowed = (item for item in map(ranked, around.winners) if item.match != "exact")
    ranged = (replace(item, in_range=True, expected_loss=around.range.loss) for item in borrowed)
    ordered: dict[str, Ranked] = {}
    for item in (*own, *ranged, *winners):
        ordered.setdefault(item.result.id, item)
    return list(ordered.values())


def ranges_near(index: WinnerIndex, place: Place, criteria: Criteria) -> list[RangeWinners]:
    """Those that may reach into the problem's bucket."""
    sizes = sizes_of(index.problem_type.fields, place.values)
    return [
        RangeWinners(table.range, [Candidate(x.variant, x.config, "nearest", x.problem) for x in winners])
        for table in _tables(index, criteria)
        if all(low / 2 <= sizes.get(name, 0) <= 2 * high for name, low, high in table.range.bounds)
        and _stand(winners := table.alike(place.values), criteria)
    ]


def _tables(index: WinnerIndex, criteria: Criteria) -> list[RangeTable[Result]]:
    """A range has no winners of single variants."""
    tables = () if criteria.variant else index.ranges.tables
    return [table for table in tables if table.winners[0].fingerprint.device == criteria.device.id]


def _stand(winners: list[Result], criteria: Criteria) -> bool:
    """A range outlasts a change of driver. After any other change to one of its configs, the rest would be a
    poor table, so they rank as other winners do."""
    return bool(winners) and all(
        criteria.takes(x) and criteria.stale(x) in ((), ("driver",)) for x in winners
    )
