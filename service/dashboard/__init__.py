"""The web dashboard. Its pages share one folder and link relatively, so a proxy may add a prefix."""

from fastapi import Depends, FastAPI, Request
from fastapi.responses import Response
from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException
from starlette.middleware.gzip import GZipMiddleware
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from warptune.kernels.core.errors import WarptuneError, quoted
from warptune.service.dashboard import (
    assets,
    history,
    jobs,
    kernel,
    overview,
    pages,
    runs,
    search,
    searches,
    signing,
    untuned,
)
from warptune.service.dashboard.parameters import check_query
from warptune.service.dashboard.standings import Standings
from warptune.service.history import changes, regressions
from warptune.service.http import browsers
from warptune.service.http.refusals import explained
from warptune.service.lookup.catalog import Catalog

_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    # Under `no-referrer` a browser would send our own forms with `Origin: null`.
    "Referrer-Policy": "same-origin",
}


def attach(app: FastAPI, catalog: Catalog) -> None:
    """It gets what the app has no route for, so it costs the API nothing and is not in its schema."""
    site = FastAPI(openapi_url=None, redirect_slashes=False, dependencies=[Depends(check_query)])
    site.state.catalog, site.state.demand = catalog, app.state.demand
    for module in (overview, kernel, searches, search, history, runs, jobs, untuned, signing):
        site.include_router(module.router)
    _warm_up(catalog)
    site.mount(browsers.ASSETS, assets.Assets())
    for kind in (WarptuneError, HTTPException, Exception):
        site.add_exception_handler(kind, _error_page)
    served, not_found = _with_headers(GZipMiddleware(site, compresslevel=3)), app.router.default

    async def fall_back(scope: Scope, receive: Receive, send: Send) -> None:
        if not browsers.is_page(scope["path"]):
            return await not_found(scope, receive, send)
        # A FastAPI route takes no HEAD, which monitors send. The server leaves the body out.
        await served({**scope, "method": "GET"} if scope["method"] == "HEAD" else scope, receive, send)

    app.router.default = fall_back


def refuse(scope: Scope, status: int, detail: str) -> ASGIApp:
    request = Request(scope)
    return _with_headers(signing.demand(request) if status == 401 else pages.error(request, status, detail))


def _warm_up(catalog: Catalog) -> None:
    """What takes up to a second the first time is done now, rather than in somebody's page."""
    pages.compile_templates()
    assets.compress()
    for description in catalog.kernels():
        Standings(catalog.lately(), description.name).every()
    if regressions.open_counts(catalog.writable):
        changes.change_points([1.0] * 2 * changes.SHORTEST_LEVEL)


async def _error_page(request: Request, error: Exception) -> Response:
    if isinstance(error, WarptuneError):
        return pages.error(request, *explained(error))
    if isinstance(error, HTTPException):
        path = quoted(request.scope["path"])
        fault = (
            f"{path} takes no {request.method}." if error.status_code == 405 else f"There is no page {path}."
        )
        return pages.error(request, error.status_code, fault)
    return pages.error(request, 500, "The server failed to make this page; its log has the cause.")


def _with_headers(app: ASGIApp) -> ASGIApp:
    async def serve(scope: Scope, receive: Receive, send: Send) -> None:
        asset = scope["path"].startswith(browsers.ASSETS)

        async def adding(message: Message) -> None:
            if message["type"] == "http.response.start":
                # An asset's address has its hash. A page must not outlast a sign-out in the cache.
                caching = "max-age=31536000, immutable" if asset and message["status"] < 400 else "no-store"
                MutableHeaders(scope=message).update({**_HEADERS, "Cache-Control": caching})
            await send(message)

        await app(scope, receive, adding)

    return serve
