"""What many routes take."""

import shlex
from typing import Annotated

from fastapi import Depends, Path, Query, Request
from pydantic import AfterValidator

from warptune.kernels.core.errors import InputError, listing, quoted
from warptune.kernels.core.fields import read_words, unique_pairs
from warptune.service import limits
from warptune.service.forms import printable
from warptune.service.lookup.catalog import Catalog
from warptune.service.store.demand import Demand


async def _catalog(request: Request) -> Catalog:
    return request.app.state.catalog


async def _caller(request: Request) -> str:
    return request.scope.get("caller", "")


async def _demand(request: Request) -> Demand:
    return request.app.state.demand


Asked = Annotated[Demand, Depends(_demand)]
Known = Annotated[Catalog, Depends(_catalog)]
Caller = Annotated[str, Depends(_caller)]
Text = Annotated[str, AfterValidator(printable)]
Id = Annotated[str, Path(), AfterValidator(printable)]
Cursor = Annotated[
    str | None, Query(description="A page's `next_cursor`, which is opaque. The first page takes none.")
]
Limit = Annotated[int, Query(ge=1, le=limits.PAGE)]


def other_parameters(request: Request, own: tuple[str, ...]) -> dict[str, str]:
    given = unique_pairs(request.query_params.multi_items())
    return {name: value for name, value in given.items() if name not in own}


def filters(request: Request, *others: str, **values: str | None) -> dict[str, str]:
    """Those that were given. A misspelt one is refused, since ignoring it would list too much."""
    known = (*values, *others, "cursor", "limit")
    for name in other_parameters(request, known):
        raise InputError(f"There is no filter {quoted(name)}; the filters are {listing(known)}.")
    return {name: value for name, value in values.items() if value is not None}


def problem_words(text: str) -> dict[str, str]:
    """`shape=4096x1000 dim=1`. A value with a space in it is quoted as in a shell."""
    try:
        return read_words(shlex.split(text))
    except ValueError as error:
        raise error if isinstance(error, InputError) else InputError(f"problem: {error}.") from None
