"""The page that explains one problem's search on one device."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from fastapi import APIRouter, Request
from fastapi.responses import Response

from warptune.service import limits
from warptune.service.dashboard import asking, comparison, landscape, pages, trials, wording
from warptune.service.dashboard.parameters import Current, leaf, stored_problem
from warptune.service.dashboard.standings import Standings
from warptune.service.dashboard.trials import Row
from warptune.service.records import Result
from warptune.service.store.results import Store

ROWS = 10

router = APIRouter()


@router.get("/search")
def search(
    request: Request, catalog: Current, kernel: str = "", problem: str = "", device: str = "", under: str = ""
) -> Response:
    if not kernel:
        return pages.see(pages.link("searches"))
    standings, store = Standings(catalog, kernel), catalog.writable
    description, place = standings.description, standings.problem_type.place(stored_problem(problem))
    everywhere = trials.editions(store, standings, place)
    if device or not everywhere:
        backends = {item.backend for item in description.variants}
        device = (catalog.device(device) if device else catalog.only_device(backends)).id
    device = device or everywhere[0].fingerprint.device
    editions = [item for item in everywhere if item.fingerprint.device == device]
    arch = next((item.arch for item in catalog.devices() if item.id == device), None)
    told = wording.telling(place.values, description.fields)
    heading: dict[str, Any] = {
        "kernel": description,
        "problem": told,
        "device": device,
        "arch": arch,
        "devices": sorted({item.fingerprint.device for item in everywhere} | {device}),
        "editions": {item.id: item.label for item in editions},
        "served": standings.served(place, device),
        "drop_in": standings.drop_in,
        "flops": standings.flops(place),
        "command": asking.command("tune", kernel, told, device),
    }
    if not editions:
        tune = asking.tune_link(catalog, kernel, told, device)
        return pages.render(request, "problem", tune=tune, **heading)
    # Here and below, a choice that does not apply is passed over, since filters change one at a time.
    edition = next((item for item in editions if under in item.variants), editions[0])
    rows = trials.read(store, standings.problem_ids(place), edition, arch)
    where = {
        "kernel": kernel,
        "problem": catalog.spellings(standings.problem_type, place.values),
        "device": device,
    }
    winners = store.results(where, winning=True, limit=limits.PAGE)
    ids = {row.id for row in rows}
    body = _explained(
        store, standings, rows, [item for item in winners if item.id in ids], request.query_params
    )
    return pages.render(request, "search", edition=edition, **heading, **body)


def _explained(
    store: Store,
    standings: Standings,
    rows: Sequence[Row],
    winners: Sequence[Result],
    query: Mapping[str, str],
) -> dict[str, Any]:
    # Each config in the place where it was first tried, with its latest trial.
    tried = list({row.key: row for row in rows}.values())
    # As `tune` printed them, and so not with the times of its final race.
    before_race = {row.key: row for row in rows if row.stage != "final"}
    searched = [
        before_race.get(row.key, row) if row.stage == "final" and row.time_us else row for row in tried
    ]
    passed = sorted((row for row in tried if row.status == "ok"), key=lambda row: row.time_us)
    failed = [row for row in tried if row.status != "ok"]
    default = None if standings.drop_in or any(x.serves for x in winners) else comparison.default_of(rows)
    outcome = comparison.of(store, winners, default, rows, passed)
    key = outcome and trials.key_of(outcome.winner.variant, outcome.winner.config)
    winner = next((row for row in passed if row.key == key), None)

    declared = {item.name: item.knobs for item in standings.description.variants}
    variants = list(dict.fromkeys(row.variant for row in (*filter(None, [winner]), *passed, *failed)))
    variant = query["variant"] if query.get("variant") in variants else variants[0]
    won = next((item.config for item in winners if item.variant == variant), None)
    knobs = landscape.Knobs([row for row in tried if row.variant == variant], declared.get(variant, {}), won)
    statuses = Counter(row.status for row in failed)
    status = query["status"] if query.get("status") in statuses else ""
    return {
        "tried": len(tried),
        "unverified": sum(not row.verified for row in tried),
        "comparison": outcome,
        "default": default,
        "main_launch": lambda launches: trials.main_launch([vars(launch) for launch in launches]),
        "progress": landscape.progress(searched, {name: at for at, name in enumerate(declared)}, key),
        "occupancy": landscape.occupancy(passed, winner),
        "variants": variants,
        "variant": variant,
        "knobs": knobs,
        "heat": knobs.heat_map(query.get("x", ""), query.get("y", "")),
        "parallel": knobs.parallel(),
        "winner_row": winner,
        "passed": leaf(passed, query.get("page", ""), ROWS),
        "fastest_us": passed[0].time_us if passed else None,
        "statuses": {name: f"{wording.spaced(name)} ({count:,})" for name, count in statuses.items()},
        "chosen_status": status,
        "failed": leaf(
            [row for row in failed if status in ("", row.status)], query.get("failures", ""), ROWS
        ),
    }
