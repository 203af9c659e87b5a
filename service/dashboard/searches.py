"""The list of searches, newest first."""

from datetime import datetime
from typing import NamedTuple

from fastapi import APIRouter, Request
from fastapi.responses import Response

from warptune.service.dashboard import pages, trials
from warptune.service.dashboard.parameters import Current, leaf
from warptune.service.dashboard.standings import Standing, Standings
from warptune.service.lookup.catalog import Catalog
from warptune.service.lookup.distances import Place

router = APIRouter()


class ListedSearch(NamedTuple):
    latest: datetime
    standings: Standings
    place: Place
    device: str
    winner: Standing | None


@router.get("/searches")
def searches(
    request: Request, catalog: Current, kernel: str = "", device: str = "", page: str = ""
) -> Response:
    device = device and catalog.device(device).id
    found = [item for item in _every(catalog, kernel) if device in ("", item.device)]
    shown = leaf(sorted(found, key=lambda item: item.latest, reverse=True), page)
    return pages.render(
        request,
        "searches",
        kernels=[item.name for item in catalog.kernels()],
        devices=sorted(item.id for item in catalog.devices()),
        device=device,
        searches=shown,
        counts=trials.counts(
            catalog.writable, [(x.standings.problem_ids(x.place), x.device) for x in shown.rows]
        ),
    )


def _every(catalog: Catalog, kernel: str) -> list[ListedSearch]:
    names = [kernel] if kernel else [item.name for item in catalog.kernels()]
    by_name = {name: Standings(catalog, name) for name in names}
    found = [
        ListedSearch(item.result.measured_at, standings, item.place, item.device, item)
        for standings in by_name.values()
        for item in standings.stored()
    ]
    for name, values, device, latest in trials.without_winner(catalog.writable, kernel):
        if (standings := by_name.get(name)) and (place := standings.problem_type.stored_place(values)):
            found.append(ListedSearch(latest, standings, place, device, None))
    return found
