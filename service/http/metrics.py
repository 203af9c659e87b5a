"""A log line and a count for every request, and the figures at /metrics."""

import time
import typing
from collections import Counter
from collections.abc import Iterator
from http import HTTPMethod

import structlog
from fastapi.routing import APIRoute
from prometheus_client import CollectorRegistry, Histogram, ProcessCollector, generate_latest
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from warptune.service.history import regressions
from warptune.service.http.remembered import BEST
from warptune.service.jobs import leases, submissions
from warptune.service.records import JobState
from warptune.service.store.database import StoreError
from warptune.service.store.results import Store

BUCKETS_S = (0.0005, 0.002, 0.01, 0.05, 0.25, 1, 5)
_METHODS = frozenset(method.value for method in HTTPMethod)


class Metrics(Collector):
    def __init__(self, store: Store) -> None:
        self._store, self._registry = store, CollectorRegistry()
        self.requests = Histogram(
            "warptune_request_seconds",
            "Time to answer a request.",
            ["method", "route", "status"],
            buckets=BUCKETS_S,
            registry=self._registry,
        )
        ProcessCollector(registry=self._registry)
        self._registry.register(self)

    def render(self) -> bytes:
        return generate_latest(self._registry)

    def collect(self) -> Iterator[GaugeMetricFamily]:
        up = ("warptune_database_up", "Whether the database answers.")
        try:
            counts, working = submissions.counts(self._store), leases.listed(self._store.database)
            slower = regressions.open_counts(self._store)
        except StoreError:
            yield GaugeMetricFamily(*up, value=0)
            return
        jobs = GaugeMetricFamily("warptune_jobs", "Jobs in each state.", labels=["state"])
        for state in typing.get_args(JobState):
            jobs.add_metric([state], counts.get(state, 0))
        workers = GaugeMetricFamily("warptune_workers", "Workers in each state.", labels=["device", "state"])
        for labels, count in Counter((worker.device, worker.state) for worker in working).items():
            workers.add_metric(labels, count)
        still_open = GaugeMetricFamily("warptune_open_regressions", "Open regressions.", labels=["device"])
        for device in {device for _, device in slower}:
            still_open.add_metric(
                [device], sum(count for place, count in slower.items() if place[1] == device)
            )
        by_project = GaugeMetricFamily(
            "warptune_project_open_regressions",
            "Open regressions of each project.",
            labels=["project", "device"],
        )
        for place, count in slower.items():
            by_project.add_metric(place, count)
        yield from (GaugeMetricFamily(*up, value=1), jobs, workers, still_open, by_project)


class Observing:
    def __init__(self, app: ASGIApp, metrics: Metrics) -> None:
        self._app, self._requests, self._log = app, metrics.requests, structlog.get_logger()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        began, status = time.perf_counter(), 500

        async def noting(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        try:
            await self._app(scope, receive, noting)
        finally:
            seconds, method, path = time.perf_counter() - began, scope["method"], scope["path"]
            self._requests.labels(method if method in _METHODS else "other", _route(scope), status).observe(
                seconds
            )
            ms, caller = round(seconds * 1e3, 2), scope.get("caller")
            self._log.info("request", method=method, path=path, status=status, ms=ms, caller=caller)


def _route(scope: Scope) -> str:
    """From a fixed set, or callers could make labels without end."""
    path = scope["path"]
    if path != BEST and not isinstance(scope.get("route"), APIRoute):
        return "other"
    return f"{path.rpartition('/')[0]}/{{id}}" if scope.get("path_params") else path
