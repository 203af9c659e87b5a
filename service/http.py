"""The HTTP API. It reads the catalog, needs no GPU, and runs no code that came in a request."""

from dataclasses import dataclass
from typing import Annotated, Any

from fastapi import APIRouter, Body, Depends, FastAPI, Query, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse, RedirectResponse
from fastapi_offline import FastAPIOffline

from warptune.kernels.errors import InputError, NotFoundError, WarptuneError, listing, quoted
from warptune.kernels.fields import LOOKUP_NAMES, read_words, unique_pairs
from warptune.service.catalog import Catalog, page
from warptune.service.database import StoreError
from warptune.service.lookup import Lookup, NoConfigError
from warptune.service.records import Answer, KernelDescription, Page, Question, Result
from warptune.tuner.records import Device, Status

MAX_PAGE = 1000
MAX_BATCH = 100


@dataclass(frozen=True)
class Refusal:
    """One sentence that names the cause."""

    detail: str


def _catalog(request: Request) -> Catalog:
    return request.app.state.catalog


Known = Annotated[Catalog, Depends(_catalog)]
Cursor = Annotated[str, Query(pattern="^[0-9]{1,9}$", description="A page's `next_cursor`.")]
Limit = Annotated[int, Query(ge=1, le=MAX_PAGE)]
REFUSALS: dict[int | str, dict[str, Any]] = {code: {"model": Refusal} for code in (404, 422, 503)}

router = APIRouter(prefix="/api/v1", responses=REFUSALS)


@router.get("/kernels")
def list_kernels(
    catalog: Known, name: str | None = None, cursor: Cursor = "0", limit: Limit = 100
) -> Page[KernelDescription]:
    """Kernels with their fields, variants, knobs and constraints."""
    return page(catalog.kernels() if name is None else [catalog.kernel(name)[0]], int(cursor), limit)


@router.get("/devices")
def list_devices(
    catalog: Known, name: str | None = None, cursor: Cursor = "0", limit: Limit = 100
) -> Page[Device]:
    """Device models that have results, or are attached to the server."""
    return page(catalog.devices() if name is None else [catalog.device(name)], int(cursor), limit)


@router.get("/results")
def list_results(
    request: Request,
    catalog: Known,
    kernel: str | None = None,
    device: str | None = None,
    variant: str | None = None,
    status: Status | None = None,
    problem: str = "",
    winners: bool = False,
    cursor: Cursor = "0",
    limit: Limit = 100,
) -> Page[Result]:
    """Trials, newest first. With a kernel, `problem` names one of its problems: `shape=4096x1000 dim=1`."""
    filters = {"kernel": kernel, "device": device, "variant": variant, "status": status}
    known = (*filters, "problem", "winners", "cursor", "limit")
    for name in _other_parameters(request, known):
        raise InputError(f"There is no filter {quoted(name)}; the filters are {listing(known)}.")
    given = {name: value for name, value in filters.items() if value is not None}
    return catalog.results(
        given, read_words(problem.split()), winning=winners, offset=int(cursor), limit=limit
    )


@router.get("/best")
def get_best(
    request: Request,
    catalog: Known,
    kernel: str,
    device: str | None = None,
    variant: str | None = None,
    driver: str | None = None,
    compiler: str | None = None,
    source: str | None = None,
) -> Answer:
    """What to launch. The problem's fields are further parameters, as in `&shape=4096x1000&dim=1`."""
    question = Question(
        kernel, _other_parameters(request, LOOKUP_NAMES), device, variant, driver, compiler, source
    )
    return Lookup(catalog, question).answer()


@router.post("/best")
def post_best(
    catalog: Known, questions: Annotated[list[Question], Body(max_length=MAX_BATCH)]
) -> list[Answer | Refusal]:
    """Many questions at once; each gets its answer or its refusal. Nothing is changed."""
    answers: list[Answer | Refusal] = []
    for question in questions:
        try:
            answers.append(Lookup(catalog, question).answer())
        except StoreError:
            raise
        except WarptuneError as error:
            answers.append(Refusal(str(error)))
    return answers


def _other_parameters(request: Request, own: tuple[str, ...]) -> dict[str, str]:
    given = unique_pairs(request.query_params.multi_items())
    return {name: value for name, value in given.items() if name not in own}


def _refuse(_: Request, error: Exception) -> JSONResponse:
    if isinstance(error, RequestValidationError):
        first = error.errors()[0]
        error = InputError(f"{'.'.join(map(str, first['loc']))}: {first['msg'].rstrip('.')}.")
    status = (
        503
        if isinstance(error, StoreError)
        else 404
        if isinstance(error, NotFoundError | NoConfigError)
        else 422
    )
    return JSONResponse({"detail": str(error)}, status)


def create_app(catalog: Catalog) -> FastAPI:
    app = FastAPIOffline(title="warptune", version="1", redoc_url=None)
    app.state.catalog = catalog
    app.include_router(router)
    app.add_exception_handler(WarptuneError, _refuse)
    app.add_exception_handler(RequestValidationError, _refuse)

    @app.get("/healthz", responses={503: {"model": Refusal}})
    def health() -> dict[str, str]:
        """200 while the database answers."""
        catalog.devices()
        return {"status": "ok"}

    @app.get("/", include_in_schema=False)
    def home() -> RedirectResponse:
        return RedirectResponse("docs")

    return app
