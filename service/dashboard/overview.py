"""The first page: devices, each kernel's best share of the roof, running jobs and open regressions."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from statistics import median
from typing import Any

from fastapi import APIRouter, Request
from fastapi.responses import Response

from warptune.service.dashboard import broken, pages
from warptune.service.dashboard.parameters import Current
from warptune.service.dashboard.standings import Standing, Standings
from warptune.service.history import filters, regressions
from warptune.service.jobs import leases, submissions
from warptune.service.lookup.catalog import Catalog
from warptune.service.records import KernelDescription

SHOWN = 5

router = APIRouter()


@dataclass(frozen=True)
class Summary:
    """One kernel on one device. `best` is None where no winner has a share of the roof."""

    device: str
    problems: int
    stale: int
    unverified: int
    best: Standing | None
    median_share: float | None
    search: str


@router.get("/")
def overview(request: Request, catalog: Current, project: str = "") -> Response:
    kernels = [(kernel, _summaries(catalog, kernel)) for kernel in catalog.kernels()]
    tuned: Counter[str] = Counter()
    for _, summaries in kernels:
        tuned.update({summary.device: summary.problems for summary in summaries})
    workers = Counter(
        item.device for item in leases.listed(catalog.writable.database) if item.state != "lost"
    )
    devices = [(item, catalog.newest(item), tuned[item.id], workers[item.id]) for item in catalog.devices()]
    return pages.render(
        request,
        "overview",
        kernels=kernels,
        devices=devices,
        projects=filters.projects(catalog.writable),
        **_activity(catalog, project),
    )


@router.get("/activity")
def activity(request: Request, catalog: Current, project: str = "") -> Response:
    """The part of the overview that keeps itself up to date."""
    return pages.render(request, "activity", **_activity(catalog, project))


def _activity(catalog: Catalog, project: str) -> dict[str, Any]:
    store, states = catalog.writable, ("running", "waiting")
    jobs = [job for state in states for job in submissions.listed(store, {"state": state}, limit=SHOWN)][
        :SHOWN
    ]
    counts, still_open = submissions.counts(store), regressions.open_counts(store)
    return {
        "jobs": jobs,
        "unfinished": sum(counts.get(state, 0) for state in states),
        "regressions": regressions.listed(store, state="open", project=project or None, limit=SHOWN).items,
        "open_count": sum(count for (own, _), count in still_open.items() if project in ("", own)),
        "project": project,
        "tracked": bool(still_open),
        "broken": [item for item in broken.by_series(store).values() if project in ("", item.run.project)],
        "fields": {kernel.name: kernel.fields for kernel in catalog.kernels()},
    }


def _summaries(catalog: Catalog, kernel: KernelDescription) -> list[Summary]:
    standings, by_device = Standings(catalog, kernel.name), defaultdict(list)
    for standing in standings.every():
        if standing.served:
            by_device[standing.device].append(standing)
    summaries = []
    for device, served in sorted(by_device.items()):
        roofed = [item for item in served if item.result.share_of_roof]
        # A figure that no longer holds, or that nobody checked, speaks for a kernel only if no other can.
        trusted = [item for item in roofed if item.result.verified and not item.stale] or roofed
        shares = [item.result.share_of_roof or 0 for item in trusted]
        best = trusted[shares.index(max(shares))] if trusted else None
        summaries.append(
            Summary(
                device=device,
                problems=len(served),
                stale=sum(bool(item.stale) for item in served),
                unverified=sum(not item.result.verified for item in served),
                best=best,
                median_share=median(shares) if shares else None,
                search=standings.search_link(best.place, device) if best else "",
            )
        )
    return summaries
