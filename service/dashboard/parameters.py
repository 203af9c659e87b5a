"""What pages read from a URL or a form."""

import shlex
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Annotated, Generic
from urllib.parse import parse_qsl

from fastapi import Depends, Request
from pydantic import ValidationError

from warptune.kernels.core.errors import InputError, listing, quoted
from warptune.kernels.core.fields import read_words
from warptune.service.lookup.catalog import Catalog
from warptune.service.records import Item

ROWS = 25


async def check_query(request: Request) -> None:
    for name, value in request.query_params.multi_items():
        if not (name + value).isprintable():
            raise InputError(f"The parameter {quoted(name)} must be printable text.")


def _current(request: Request) -> Catalog:
    return request.app.state.catalog.now()


async def _posted(request: Request) -> dict[str, str]:
    return dict(parse_qsl((await request.body()).decode(errors="replace"), keep_blank_values=True))


Current = Annotated[Catalog, Depends(_current)]
Posted = Annotated[dict[str, str], Depends(_posted)]


def one_of(name: str, value: str, choices: Collection[str]) -> str:
    """It may also be left empty."""
    if value and value not in choices:
        raise InputError(f"{name}={quoted(value)} is not one of {listing(choices)}.")
    return value


def stored_problem(text: str) -> dict[str, str]:
    """From a link. Unlike a typed problem, it may have a text field that is empty."""
    try:
        words = shlex.split(text)
    except ValueError as error:
        raise InputError(f"problem: {error}.") from None
    empty = {word: word[:-1] for word in words if word.find("=") == len(word) - 1 > 0}
    return read_words(word for word in words if word not in empty) | dict.fromkeys(empty.values(), "")


@contextmanager
def validating() -> Iterator[None]:
    """Turns a form's first fault into one sentence."""
    try:
        yield
    except ValidationError as error:
        fault = error.errors()[0]
        place, cause = ".".join(map(str, fault["loc"])), fault["msg"].removeprefix("Value error, ")
        raise InputError(f"{place}: {cause}." if place else f"{cause}.") from None


@dataclass(frozen=True)
class Leaf(Generic[Item]):
    """One page of a long table. `first` counts from 1."""

    rows: Sequence[Item]
    number: int
    first: int
    total: int

    @property
    def last(self) -> int:
        return self.first + len(self.rows) - 1


def leaf(rows: Sequence[Item], page: str, length: int = ROWS) -> Leaf[Item]:
    """A page past the end gives the last, since a table can shrink under a saved link."""
    if page and not (page.isdecimal() and len(page) < 10 and int(page) > 0):
        raise InputError(f"{quoted(page)} is no page number; pages count from 1.")
    number = min(int(page or 1), max(-(-len(rows) // length), 1))
    start = (number - 1) * length
    return Leaf(rows[start : start + length], number, start + 1, len(rows))


def thinned(items: Sequence[Item], most: int) -> Sequence[Item]:
    """Evenly spread, with the first and the last."""
    if len(items) <= most:
        return items
    return [items[index * (len(items) - 1) // (most - 1)] for index in range(most)]
