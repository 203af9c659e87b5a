"""Histories: the list of cases and regressions, one case over commits, and acknowledging."""

from collections.abc import Mapping, Sequence

from fastapi import APIRouter, Request
from fastapi.responses import Response

from warptune.kernels.core.errors import InputError
from warptune.service.dashboard import broken, pages, timeline
from warptune.service.dashboard.parameters import Current, Posted, leaf, one_of
from warptune.service.history import filters, points, regressions, series
from warptune.service.history.records import Series
from warptune.service.http.parameters import Caller
from warptune.service.lookup.catalog import Catalog
from warptune.service.store.results import Store
from warptune.service.store.tables import cases

REGRESSIONS, SPARK_POINTS = 10, 40
SPANS = ("30", "100", "500")

router = APIRouter()


@router.get("/history")
def history(
    request: Request,
    catalog: Current,
    project: str = "",
    kernel: str = "",
    device: str = "",
    state: str = "",
    cursor: str = "",
    page: str = "",
) -> Response:
    store, state = catalog.writable, state or "open"
    wanted = filters.resolve(store, project=project or None, kernel=kernel or None, device=device or None)
    everything = series.listed(store)
    chosen = [item for item in everything if all(getattr(item, name) == x for name, x in wanted.items())]
    untimed = broken.by_series(store)
    shown = leaf(sorted(chosen, key=lambda item: (item.id not in untimed, item.regression is None)), page)
    return pages.render(
        request,
        "history",
        projects=filters.projects(store),
        kernels=sorted({item.kernel for item in everything}),
        devices=sorted({item.device for item in everything}),
        wanted=wanted,
        state=state,
        regressions=regressions.listed(
            store,
            state=state,
            project=wanted.get("project"),
            kernel=wanted.get("kernel"),
            device=wanted.get("device"),
            cursor=cursor or None,
            limit=REGRESSIONS,
        ),
        cases=shown,
        untimed=untimed,
        broken=[
            item
            for item in untimed.values()
            if wanted.items()
            <= {("project", item.run.project), ("kernel", item.case.kernel), ("device", item.run.device)}
        ],
        sparks=_sparks(store, shown.rows),
    )


@router.get("/case")
def case(request: Request, catalog: Current, id: str = "") -> Response:
    return _case(request, catalog, id)


@router.post("/case")
def acknowledge(request: Request, catalog: Current, caller: Caller, posted: Posted, id: str = "") -> Response:
    which, note = posted.get("regression", ""), posted.get("note", "")
    try:
        if "reopen" in posted:
            changed = regressions.reopen(catalog.writable, which, caller, note)
        else:
            changed = regressions.acknowledge(catalog.writable, which, note, caller, _shown_us(posted))
    except InputError as error:
        return _case(request, catalog, id, str(error), {which: note})
    return pages.see(pages.link("case", id=changed.series))


@router.post("/history")
def dismiss(catalog: Current, caller: Caller, posted: Posted) -> Response:
    broken.dismiss(catalog.writable, posted.get("run", ""), caller)
    return pages.see(pages.link("history"))


def _shown_us(posted: Mapping[str, str]) -> float | None:
    try:
        return float(posted["shown_us"]) if "shown_us" in posted else None
    except ValueError:
        raise InputError("shown_us must be a number.") from None


def _case(
    request: Request, catalog: Catalog, id: str, fault: str = "", notes: dict[str, str] | None = None
) -> Response:
    query = request.query_params
    span = one_of("last", query.get("last", ""), SPANS) or SPANS[1]
    # The levels come from the longest span, so that zooming in does not move them.
    found = series.history(catalog.writable, id, int(SPANS[-1]))
    steps = timeline.steps(found)[-int(span) :]
    return pages.render(
        request,
        "case",
        422 if fault else 200,
        fault=fault,
        notes=notes or {},
        series=found.series,
        broken=broken.by_series(catalog.writable).get(found.series.id),
        fields=next((item.fields for item in catalog.kernels() if item.name == found.series.kernel), None),
        regressions=found.regressions,
        time_today=regressions.time_today,
        spans=SPANS,
        span=span,
        chart=timeline.chart(steps),
        level=found.levels[-1],
        events=[step for step in reversed(steps) if step.shift is not None or step.changed][
            : timeline.EVENTS
        ],
        steps=leaf(steps[::-1], query.get("page", ""), 10),
    )


def _sparks(store: Store, shown: Sequence[Series]) -> list[str]:
    with store.database.reading() as connection:
        queries = [points.newest(item.id, [cases.c.time_us]).where(~cases.c.rerun) for item in shown]
        return [
            timeline.spark(connection.scalars(query.limit(SPARK_POINTS)).all()[::-1]) for query in queries
        ]
