"""Pages that continue after their last item, so that writers cannot make them repeat or skip one."""

from base64 import urlsafe_b64decode, urlsafe_b64encode
from collections.abc import Callable, Iterable
from datetime import UTC, datetime
from typing import Any

import sqlalchemy as sa

from warptune.kernels.core.errors import InputError, quoted
from warptune.service.records import Item, Page

# A place in a list that is ordered newest first, and then by id.
Mark = tuple[datetime, str]


def mark(cursor: str | None) -> Mark | None:
    if cursor is None:
        return None
    at, _, key = _read(cursor).partition(" ")
    try:
        return datetime.fromisoformat(at).astimezone(UTC), key
    except (ValueError, OverflowError):
        raise _unknown(cursor) from None


def newest_first(
    query: sa.Select[Any], at: sa.Column[Any], key: sa.Column[Any], after: Mark | None
) -> sa.Select[Any]:
    if after is not None:
        query = query.where(at <= after[0], sa.or_(at < after[0], key > after[1]))
    return query.order_by(at.desc(), key)


def by_time(items: list[Item], mark_of: Callable[[Item], Mark], limit: int) -> Page[Item]:
    """`items` follow the cursor, and are more than `limit` if there is another page."""
    if len(items) <= limit:
        return Page(items)
    at, key = mark_of(items[limit - 1])
    return Page(items[:limit], _write(f"{at.isoformat()} {key}"))


def by_name(
    items: Iterable[Item], name_of: Callable[[Item], str], cursor: str | None, limit: int
) -> Page[Item]:
    """`items` are the whole list."""
    after = "" if cursor is None else _read(cursor)
    rest = sorted((item for item in items if name_of(item) > after), key=name_of)
    return Page(rest[:limit], _write(name_of(rest[limit - 1])) if len(rest) > limit else None)


def _write(text: str) -> str:
    return urlsafe_b64encode(text.encode()).decode().rstrip("=")


def _read(cursor: str) -> str:
    try:
        text = urlsafe_b64decode(cursor + "==").decode()
    except ValueError:
        raise _unknown(cursor) from None
    if not text.isprintable() or _write(text) != cursor:
        raise _unknown(cursor)
    return text


def _unknown(cursor: str) -> InputError:
    return InputError(
        f"cursor={quoted(cursor)} is no next_cursor of this list; leave it out for the first page."
    )
