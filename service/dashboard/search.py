"""The list of searches, and the page that explains one."""

from collections import Counter
from collections.abc import Sequence
from datetime import datetime
from statistics import median_low
from typing import Any, NamedTuple

from fastapi import APIRouter, Request
from fastapi.responses import Response

from warptune.service import queries
from warptune.service.catalog import Catalog
from warptune.service.dashboard import asking, landscape, pages, trials, wording
from warptune.service.dashboard.parameters import Current, leaf, stored_problem
from warptune.service.dashboard.standings import Standing, Standings
from warptune.service.dashboard.trials import Row
from warptune.service.nearness import Place
from warptune.service.records import Result

router = APIRouter()


class Listed(NamedTuple):
    latest: datetime
    standings: Standings
    place: Place
    device: str
    winner: Standing | None


class Duel(NamedTuple):
    """The winner against the default from the same race; or, with no default on record, the median config."""

    winner: Result
    rival: Result | None
    rival_name: str
    seats: Sequence[Result]

    @property
    def entries(self) -> list[tuple[str, Result]]:
        """Each trial once, under its first role."""
        roles = [
            ("Winner", self.winner),
            *([(self.rival_name.capitalize(), self.rival)] if self.rival else []),
        ]
        roles += [("Variant's best", seat) for seat in self.seats]
        first = {result.id: role for role, result in reversed(roles)}
        return [(role, result) for role, result in roles if first[result.id] == role]


@router.get("/searches")
def searches(
    request: Request, catalog: Current, kernel: str = "", device: str = "", page: str = ""
) -> Response:
    device = device and catalog.device(device).id
    names = [item.name for item in catalog.kernels()]
    by_name = {name: Standings(catalog, name) for name in ([kernel] if kernel else names)}
    found = [
        Listed(item.result.measured_at, standings, item.place, item.device, item)
        for standings in by_name.values()
        for item in standings.stored()
    ]
    for name, values, model, latest in trials.without_winner(catalog.writable, kernel):
        if name in by_name and (place := by_name[name].atlas.stored_place(values)):
            found.append(Listed(latest, by_name[name], place, model, None))
    found = sorted(
        (item for item in found if device in ("", item.device)), key=lambda x: x.latest, reverse=True
    )
    shown = leaf(found, page)
    ids = [
        [
            queries.problem_id(item.standings.atlas.name, values)
            for values in catalog.mirror.shelves(item.standings.atlas).spellings(item.place)
        ]
        for item in shown.rows
    ]
    counts = trials.counts(catalog.writable, {key for keys in ids for key in keys})
    return pages.render(
        request,
        "searches",
        kernels=names,
        devices=sorted(item.id for item in catalog.devices()),
        device=device,
        searches=shown,
        counts=[
            sum(counts.get((key, item.device), 0) for key in keys)
            for item, keys in zip(shown.rows, ids, strict=True)
        ],
    )


@router.get("/search")
def search(
    request: Request,
    catalog: Current,
    kernel: str = "",
    problem: str = "",
    device: str = "",
    under: str = "",
    variant: str = "",
    x: str = "",
    y: str = "",
    status: str = "",
    page: str = "",
    failures: str = "",
) -> Response:
    if not kernel:
        return pages.see(pages.link("searches"))
    standings, store = Standings(catalog, kernel), catalog.writable
    description, atlas = standings.description, standings.atlas
    place = atlas.place(stored_problem(problem))
    spellings = catalog.spellings(atlas, place.values)
    everywhere = trials.editions(store, standings, spellings)
    if device or not everywhere:
        backends = {item.backend for item in description.variants}
        device = (catalog.device(device) if device else catalog.only_device(backends)).id
    device = device or everywhere[0].fingerprint.device
    editions = [item for item in everywhere if item.fingerprint.device == device]
    # A choice that another device or variant lacks falls back, since the filters change one at a time.
    edition = next((item for item in editions if under in item.variants), editions[0] if editions else None)
    rows = trials.read(store, kernel, spellings, edition) if edition else []
    told = wording.telling(place.values, description.fields)
    heading: dict[str, Any] = {
        "kernel": description,
        "problem": told,
        "device": device,
        "devices": sorted({item.fingerprint.device for item in everywhere} | {device}),
        "editions": {item.id: item.label for item in editions},
        "served": standings.served(place, device),
        "command": asking.command("tune", kernel, told, device),
        "tune": asking.tune_link(kernel, told, device),
    }
    if edition is None or not rows:
        return pages.render(request, "problem", **heading)
    # Each config in the place where it was first tried, with its latest trial.
    tried = list({row.key: row for row in rows}.values())
    passed = sorted((row for row in tried if row.status == "ok"), key=lambda row: row.time_us)
    failed = [row for row in tried if row.status != "ok"]
    seats = store.results(
        {"kernel": kernel, "problem": spellings, "device": device}, winning=True, limit=1000
    )
    seats = [seat for seat in seats if queries.fingerprint_id(seat) in edition.variants]
    duel = _duel(catalog, seats, rows, passed)
    variants = list(dict.fromkeys(row.variant for row in (*passed, *failed)))
    variant = variant if variant in variants else duel.winner.variant if duel else variants[0]
    declared = next((item.knobs for item in description.variants if item.name == variant), {})
    won = next((seat.config for seat in seats if seat.variant == variant), None)
    knobs = landscape.Knobs([row for row in tried if row.variant == variant], declared, won)
    statuses = Counter(row.status for row in failed)
    status = status if status in statuses else ""
    colours = {item.name: index for index, item in enumerate(description.variants)}
    winner = next((row for row in passed if duel and row.key == _key(duel.winner)), None)
    return pages.render(
        request,
        "search",
        **heading,
        edition=edition,
        tried=len(tried),
        unverified=sum(not row.verified for row in tried),
        duel=duel,
        default_failure=rows[0] if rows[0].stage == "search" and rows[0].status != "ok" else None,
        main_launch=lambda launches: landscape.main_launch([vars(launch) for launch in launches]),
        progress=landscape.progress(tried, colours, winner),
        variants=variants,
        variant=variant,
        knobs=knobs,
        heat=knobs.heat_map(x, y),
        parallel=knobs.parallel(),
        occupancy=landscape.occupancy(passed, winner),
        passed=leaf(passed, page, 10),
        fastest_us=passed[0].time_us if passed else None,
        statuses={name: f"{wording.spaced(name)} ({count:,})" for name, count in statuses.items()},
        chosen_status=status,
        failed=leaf([row for row in failed if status in ("", row.status)], failures, 10),
    )


def _key(result: Result) -> object:
    return result.variant, frozenset(result.config.items())


def _duel(
    catalog: Catalog, seats: Sequence[Result], rows: Sequence[Row], passed: Sequence[Row]
) -> Duel | None:
    """A search measures its default first, and always has it in the final race."""
    winner = next((seat for seat in seats if seat.winner == "overall"), None)
    if winner is None:
        return None
    default = next((row for row in _race(rows, winner.id) if row.key == rows[0].key), None)
    if rows[0].stage != "search" or (default and default.status != "ok"):
        default = None
    rival = default or (passed[median_low(range(len(passed)))] if len(passed) > 2 else None)
    result = catalog.writable.by_id([rival.id]).get(rival.id) if rival else None
    return Duel(
        winner,
        result,
        "default" if default else "median config",
        sorted(seats, key=lambda seat: seat.time_us or 0),
    )


def _race(rows: Sequence[Row], winner: str) -> list[Row]:
    """The final trials next to the winner's, nearest first."""
    at = next((index for index, row in enumerate(rows) if row.id == winner), None)
    if at is None:
        return []
    race = []
    for step in (1, -1):
        index = at
        while 0 <= index < len(rows) and rows[index].stage == "final":
            race.append((abs(index - at), rows[index]))
            index += step
    return [row for _, row in sorted(race, key=lambda pair: pair[0])]
