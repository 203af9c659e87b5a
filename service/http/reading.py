"""Routes that read: kernels, devices, results and the best config."""

from typing import Annotated

from fastapi import APIRouter, Body, Query, Request, Response
from starlette.concurrency import run_in_threadpool

from warptune.kernels.core.errors import WarptuneError
from warptune.kernels.core.fields import LOOKUP_NAMES
from warptune.service import limits
from warptune.service.http.parameters import (
    Asked,
    Caller,
    Cursor,
    Known,
    Limit,
    Text,
    filters,
    other_parameters,
    problem_words,
)
from warptune.service.http.refusals import Refusal
from warptune.service.lookup.ranking import look_up
from warptune.service.records import Answer, KernelDescription, Page, Question, Result
from warptune.service.store import paging
from warptune.service.store.database import StoreError
from warptune.service.store.tables import storable
from warptune.tuner.records import Device, Status

_FIELDS = {
    "name": "fields",
    "in": "query",
    "description": "The problem. Each field is sent as a parameter of its own.",
    "style": "form",
    "explode": True,
    "schema": {"type": "object", "additionalProperties": {"type": "string"}},
    "example": {"shape": "4096x1000"},
}

router = APIRouter()


@router.get("/best", response_model=Answer, openapi_extra={"parameters": [_FIELDS]})
async def get_best(
    request: Request,
    kernel: Annotated[str, Query(openapi_examples={"scan": {"value": "scan"}})],
    device: Annotated[str | None, Query(openapi_examples={"H100": {"value": "H100"}})] = None,
    variant: str | None = None,
    driver: str | None = None,
    compiler: str | None = None,
    source: str | None = None,
) -> Response:
    """What to launch. The problem's fields are further parameters, as in `&shape=4096x1000&dim=1`."""
    problem = other_parameters(request, LOOKUP_NAMES)
    question = Question(kernel, problem, device, variant, driver, compiler, source)
    lookup = await run_in_threadpool(
        look_up, request.app.state.catalog, question, request.scope.get("caller", "")
    )
    return Response(
        await request.app.state.memory.answer(request.scope, lookup), media_type="application/json"
    )


@router.post("/best")
def post_best(
    catalog: Known,
    caller: Caller,
    asked: Asked,
    questions: Annotated[list[Question], Body(max_length=limits.QUESTIONS)],
) -> list[Answer | Refusal]:
    """Many questions at once; each gets its answer or its refusal. Nothing is changed."""
    answers: list[Answer | Refusal] = []
    catalog = catalog.now()
    for question in questions:
        try:
            asked.count((lookup := look_up(catalog, question, caller)).missed)
            answers.append(lookup.answer())
        except StoreError:
            raise
        except WarptuneError as error:
            answers.append(Refusal(storable(str(error))))
    return answers


@router.get("/kernels")
def list_kernels(
    request: Request,
    catalog: Known,
    name: str | None = None,
    every: bool = False,
    cursor: Cursor = None,
    limit: Limit = 100,
) -> Page[KernelDescription]:
    """Kernels with their fields, variants, knobs and constraints.

    `every` adds a name's other descriptions.
    """
    filters(request, "every", name=name)
    catalog = catalog.now()
    places = {
        id(description): (f"{kernel} {number:06}", description)
        for kernel in (catalog.names() if name is None else [name])
        for number, description in enumerate(catalog.descriptions(kernel)[: None if every else 1])
    }
    return paging.by_name(
        [item for _, item in places.values()], lambda item: places[id(item)][0], cursor, limit
    )


@router.get("/devices")
def list_devices(
    request: Request, catalog: Known, name: str | None = None, cursor: Cursor = None, limit: Limit = 100
) -> Page[Device]:
    """Device models that have results, or have had a worker."""
    filters(request, name=name)
    devices = catalog.devices() if name is None else [catalog.device(name)]
    return paging.by_name(devices, lambda device: device.id, cursor, limit)


@router.get("/results")
def list_results(
    request: Request,
    catalog: Known,
    kernel: str | None = None,
    device: str | None = None,
    variant: Text | None = None,
    status: Status | None = None,
    problem: str = "",
    winners: bool = False,
    cursor: Cursor = None,
    limit: Limit = 100,
) -> Page[Result]:
    """Trials, newest first. With a kernel, `problem` names one of its problems: `shape=4096x1000 dim=1`."""
    given = filters(
        request, "problem", "winners", kernel=kernel, device=device, variant=variant, status=status
    )
    return catalog.results(given, problem_words(problem), winning=winners, cursor=cursor, limit=limit)
