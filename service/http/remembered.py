"""`GET /best` without routing: from an earlier answer that holds, or else the index."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple
from urllib.parse import unquote_plus

from cachetools import LRUCache
from pydantic import TypeAdapter
from starlette.concurrency import run_in_threadpool
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from warptune.kernels.core.errors import WarptuneError
from warptune.kernels.core.fields import LOOKUP_NAMES, unique_pairs
from warptune.service.http.tracing import Tracer
from warptune.service.lookup.cache import StoreCache
from warptune.service.lookup.catalog import Catalog
from warptune.service.lookup.ranking import Lookup, look_up
from warptune.service.records import Answer, Question
from warptune.service.store.database import StoreError
from warptune.service.store.demand import Demand, Key

BEST, JOBS = "/api/v1/best", "/api/v1/jobs"
MEMORY_BYTES = 160 * 2**20
# For an entry's key and its test, beside the body.
_OVERHEAD_BYTES = 2560
_ANSWER = TypeAdapter(Answer)


class Remembered(NamedTuple):
    body: bytes
    holds: Callable[[], bool]
    missed: Key | None


class Memory:
    """Answers by caller and query string. Use it on the event loop alone.

    A new question gives way to the others between its steps. Those that came together then take each step in
    a row, while its code is in the processor's cache.
    """

    def __init__(self, catalog: Catalog, demand: Demand) -> None:
        self._catalog, self._demand, self._tracer = catalog.in_memory(), demand, Tracer()
        self._answers: LRUCache[bytes, Remembered] = LRUCache(
            MEMORY_BYTES, lambda answer: len(answer.body) + _OVERHEAD_BYTES
        )

    async def answer(self, scope: Scope, lookup: Lookup) -> bytes:
        # A thread would cost more than the look-up itself, so only what may have to wait gets one.
        if lookup.settled:
            found = lookup.answer()
        else:
            found = await (run_in_threadpool if lookup.queries else self._tracer.run)(lookup.answer)
        body = _ANSWER.dump_json(found)
        self._demand.count(missed := lookup.missed)
        if len(query := _key(scope)) < _OVERHEAD_BYTES // 2:
            self._answers[query] = Remembered(body, lookup.watch(), missed)
        await asyncio.sleep(0)
        return body

    async def recall(self, scope: Scope) -> bytes | None:
        """None leaves it to the route, which reads the store and words every refusal."""
        if (answer := self._answers.get(_key(scope))) is not None and answer.holds():
            self._demand.count(answer.missed)
            return answer.body
        await asyncio.sleep(0)
        with suppress(WarptuneError):  # an unknown name may have been stored a moment ago
            problem = _parameters(scope["query_string"].decode("latin-1"))
            named = {name: problem.pop(name) for name in LOOKUP_NAMES if name in problem}
            question = Question(**{"kernel": "", **named}, problem=problem)
            return await self.answer(scope, look_up(self._catalog, question, scope.get("caller", "")))
        return None


def _parameters(query: str) -> dict[str, str]:
    """As `parse_qsl` reads them with blank values kept, but sooner."""
    pairs = [part.partition("=")[::2] for part in query.split("&") if part]
    if "%" in query or "+" in query:
        pairs = [(unquote_plus(name), unquote_plus(value)) for name, value in pairs]
    return unique_pairs(pairs)


def _key(scope: Scope) -> bytes:
    """Callers that share a kernel's name may each have their own description of it."""
    return scope.get("caller", "").encode() + b"?" + scope["query_string"]


class Remembering:
    def __init__(self, app: ASGIApp, memory: Memory, cache: StoreCache) -> None:
        self._app, self._memory, self._cache = app, memory, cache

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        method, best = scope.get("method"), scope.get("path") == BEST
        if best and method == "GET" and (body := await self._memory.recall(scope)) is not None:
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
