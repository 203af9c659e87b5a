"""How an error becomes a reply."""

from dataclasses import dataclass
from typing import Any

import structlog
from fastapi import Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse

from warptune.kernels.core.errors import NoConfigError, NotFoundError
from warptune.service.jobs.submissions import QueueFullError
from warptune.service.store.database import StoreError
from warptune.service.store.tables import storable


@dataclass(frozen=True)
class Refusal:
    """One sentence that names the cause."""

    detail: str


REFUSALS: dict[int | str, dict[str, Any]] = {
    code: {"model": Refusal} for code in (400, 401, 403, 404, 409, 413, 422, 429, 503)
}


def refusal(status: int, detail: str) -> JSONResponse:
    headers = {401: {"WWW-Authenticate": "Bearer"}, 429: {"Retry-After": "60"}}.get(status)
    return JSONResponse({"detail": storable(detail)}, status, headers)


async def handle(request: Request, error: Exception) -> JSONResponse:
    if isinstance(error, RequestValidationError):
        return refusal(422, _first_fault(request, error))
    return refusal(*explained(error))


def explained(error: Exception) -> tuple[int, str]:
    """The status and the sentence for one of our own errors."""
    if isinstance(error, StoreError):
        # The cause names the database's host and user, which are not the caller's business.
        structlog.get_logger().error("database error", cause=str(error))
        return 503, "The server cannot use its database; its log has the cause."
    statuses = {NotFoundError: 404, NoConfigError: 409, QueueFullError: 429}
    return next((status for kind, status in statuses.items() if isinstance(error, kind)), 422), str(error)


def _first_fault(request: Request, error: RequestValidationError) -> str:
    if isinstance(error.body, bytes) and "json" not in request.headers.get("content-type", ""):
        return "The body must be JSON, sent with Content-Type: application/json."
    # Where a value may take several shapes, the deepest fault is in the shape that was meant.
    faults = error.errors()
    first = max((f for f in faults if f["loc"][:2] == faults[0]["loc"][:2]), key=lambda f: len(f["loc"]))
    place = ".".join(map(str, first["loc"]))[:200]
    return f"{place}: {first['msg'].removeprefix('Value error, ').rstrip('.')}."
