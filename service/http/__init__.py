"""The HTTP API. It needs no GPU, and runs no code that came in a request."""

import gc
import threading
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

import structlog
import uvicorn
from fastapi import APIRouter, Depends, FastAPI
from fastapi.exceptions import RequestValidationError
from fastapi.openapi.docs import get_swagger_ui_html
from fastapi.responses import Response
from fastapi.security import HTTPBearer
from fastapi_offline import FastAPIOffline
from prometheus_client import CONTENT_TYPE_LATEST
from starlette.concurrency import run_in_threadpool

from warptune.kernels.core import registry
from warptune.kernels.core.errors import WarptuneError
from warptune.service.http import bodies, history, internal, jobs, reading, writing
from warptune.service.http.guard import Guard
from warptune.service.http.metrics import Metrics, Observing
from warptune.service.http.refusals import REFUSALS, Refusal, handle
from warptune.service.http.remembered import Memory, Remembering
from warptune.service.lookup import learning
from warptune.service.lookup.catalog import Catalog
from warptune.service.store.database import StoreError
from warptune.service.store.demand import Demand

# How soon the server sees what another process has written: a winner, a pin, a revoked token.
FOLLOW_S = 0.25
# How often it stores what was asked for, and fits the models that are due.
UPKEEP_S = 20.0
# How many new objects start a collection. The requests in flight hold thousands, which soon go by themselves.
YOUNG_OBJECTS = 20_000


def create_app(catalog: Catalog, *, loopback: bool = True, public_read: bool = False) -> FastAPI:
    """`loopback` promises that only this machine can connect, so that it may work without tokens."""
    # Here, because the dashboard builds on this package's modules.
    from warptune.service import dashboard

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        stop = threading.Event()
        threading.Thread(target=_follow, args=(catalog, stop), daemon=True).start()
        threading.Thread(target=_keep_up, args=(catalog, demand, stop), daemon=True).start()
        yield
        stop.set()
        with suppress(StoreError):
            await run_in_threadpool(demand.flush)

    registry.load_built_ins()
    for name in catalog.now().cache.kernels:
        catalog.cache.index(catalog.kernel(name)[1])
    # Addresses are relative, so that a proxy may add a prefix.
    app = FastAPIOffline(None, None, title="warptune", version="1", servers=[{"url": "."}], lifespan=lifespan)
    demand = Demand(catalog.writable.database)
    app.state.catalog, app.state.demand, app.state.memory = catalog, demand, Memory(catalog, demand)
    metrics = Metrics(catalog.writable)
    # The guard checks tokens. HTTPBearer only gives /docs its Authorize button.
    checks = [Depends(HTTPBearer(auto_error=False)), Depends(bodies.check)]
    api = APIRouter(prefix="/api/v1", responses=REFUSALS, dependencies=checks)
    for router in (reading.router, writing.router, jobs.router, history.router, internal.router):
        api.include_router(router)
    app.include_router(api)
    app.add_exception_handler(WarptuneError, handle)
    app.add_exception_handler(RequestValidationError, handle)
    # The last one added is the first to see a request.
    app.add_middleware(Remembering, memory=app.state.memory, cache=catalog.cache)
    app.add_middleware(
        Guard, cache=catalog.cache, loopback=loopback, public_read=public_read, refuse_page=dashboard.refuse
    )
    app.add_middleware(Observing, metrics=metrics)

    @app.get("/docs", include_in_schema=False)
    def reference() -> Response:
        return get_swagger_ui_html(
            openapi_url="openapi.json",
            title="API reference · warptune",
            swagger_js_url="static-offline-docs/swagger-ui-bundle.js",
            swagger_css_url="static-offline-docs/swagger-ui.css",
            swagger_favicon_url="static-offline-docs/favicon.png",
        )

    @app.head("/healthz", include_in_schema=False)
    @app.get("/healthz", responses={503: {"model": Refusal}})
    def health() -> dict[str, str]:
        """200 while the database answers. It needs no token."""
        catalog.writable.revision()
        return {"status": "ok"}

    @app.get("/metrics", response_class=Response)
    def prometheus() -> Response:
        """Requests, jobs, workers, regressions and the process, in Prometheus's text format."""
        return Response(metrics.render(), media_type=CONTENT_TYPE_LATEST)

    dashboard.attach(app, catalog)
    return app


def server(app: FastAPI) -> uvicorn.Server:
    gc.freeze()  # or each full collection would walk every winner, and all of torch
    gc.set_threshold(YOUNG_OBJECTS)
    config = uvicorn.Config(app, log_config=None, access_log=False, ws="none", timeout_graceful_shutdown=10)
    return uvicorn.Server(config)


def _keep_up(catalog: Catalog, demand: Demand, stop: threading.Event) -> None:
    learnt = None
    while not stop.wait(UPKEEP_S):
        try:
            demand.flush()
            if (revision := catalog.writable.revision()) != learnt:
                learning.learn_all(catalog)
                learnt = revision
        except StoreError:  # which `_follow` logs
            continue


def _follow(catalog: Catalog, stop: threading.Event) -> None:
    log, failing = structlog.get_logger(), False
    while not stop.wait(FOLLOW_S):
        try:
            catalog.cache.refresh()
        except Exception as error:
            if not failing:
                log.error("database lost", cause=str(error), exc_info=not isinstance(error, StoreError))
            failing = True
        else:
            if failing:
                log.info("database back")
            failing = False
