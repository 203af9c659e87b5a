"""Answers that were given before, and still hold, are sent again without routing, a thread or a query."""

import zlib
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from cachetools import LRUCache
from starlette.concurrency import run_in_threadpool
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from warptune.service.lookup.cache import StoreCache
from warptune.service.store.database import StoreError

BEST, JOBS = "/api/v1/best", "/api/v1/jobs"
MEMORY_BYTES = 96 * 2**20
# For an entry's key and its test, beside the body.
_OVERHEAD_BYTES = 2048


class Remembered(NamedTuple):
    body: bytes
    holds: Callable[[], bool]


class Memory:
    """By caller and query string, compressed, which takes microseconds to undo.

    Use it on the event loop alone.
    """

    def __init__(self) -> None:
        self._answers: LRUCache[bytes, Remembered] = LRUCache(
            MEMORY_BYTES, lambda answer: len(answer.body) + _OVERHEAD_BYTES
        )

    def keep(self, scope: Scope, answer: Remembered) -> None:
        if len(query := _key(scope)) < _OVERHEAD_BYTES // 2:
            self._answers[query] = answer._replace(body=zlib.compress(answer.body, 1))

    def recall(self, scope: Scope) -> bytes | None:
        answer = self._answers.get(_key(scope))
        return zlib.decompress(answer.body) if answer is not None and answer.holds() else None


def _key(scope: Scope) -> bytes:
    """Callers that share a kernel's name may each have their own description of it."""
    return scope.get("caller", "").encode() + b"?" + scope["query_string"]


class Remembering:
    def __init__(self, app: ASGIApp, memory: Memory, cache: StoreCache) -> None:
        self._app, self._memory, self._cache = app, memory, cache

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        method, best = scope.get("method"), scope.get("path") == BEST
        if best and method == "GET" and (body := self._memory.recall(scope)) is not None:
            headers = [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(body))]
            await send({"type": "http.response.start", "status": 200, "headers": headers})
            await send({"type": "http.response.body", "body": body})
            return

        async def send_once_visible(message: Message) -> None:
            """A caller that has written, or seen its job end, must not then get an older answer."""
            if message["type"] == "http.response.start" and message["status"] < 300:
                with suppress(StoreError):
                    await run_in_threadpool(self._cache.refresh)
            await send(message)

        news = not best and (method not in (None, "GET") or scope.get("path", "").startswith(JOBS))
        await self._app(scope, receive, send_once_visible if news else send)
