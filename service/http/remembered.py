"""`GET /best` without routing: from an earlier answer that holds, or else the index."""

from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple
from urllib.parse import parse_qsl

from cachetools import LRUCache
from pydantic import TypeAdapter
from starlette.concurrency import run_in_threadpool
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from warptune.kernels.core.errors import WarptuneError
from warptune.kernels.core.fields import LOOKUP_NAMES, unique_pairs
from warptune.service.http.batching import Batcher, Steps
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
    """Answers by caller and query string. Use it on the event loop alone."""

    def __init__(self, catalog: Catalog, demand: Demand) -> None:
        self._catalog, self._demand = catalog.in_memory(), demand
        self._batcher, self._tracer = Batcher(), Tracer()
        self._answers: LRUCache[bytes, Remembered] = LRUCache(
            MEMORY_BYTES, lambda answer: len(answer.body) + _OVERHEAD_BYTES
        )

    async def answer(self, scope: Scope, lookup: Lookup) -> bytes:
        # A thread would cost more than the look-up itself, so only what may have to wait gets one.
        if lookup.settled:
            found = lookup.answer()
        else:
            found = await (run_in_threadpool if lookup.queries else self._tracer.run)(lookup.answer)
        return await self._batcher.run(self._keep(scope, lookup, found))

    async def recall(self, scope: Scope) -> bytes | None:
        """None leaves it to the route, which reads the store and words every refusal."""
        if (answer := self._answers.get(_key(scope))) is not None and answer.holds():
            self._demand.count(answer.missed)
            return answer.body
        try:
            found = await self._batcher.run(self._work_out(scope))
            return found if isinstance(found, bytes) else await self.answer(scope, found)
        except WarptuneError:  # an unknown name may have been stored a moment ago
            return None

    def _work_out(self, scope: Scope) -> Steps[bytes | Lookup]:
        """The body, or else a look-up whose answer may have to wait."""
        question = _question(scope["query_string"].decode("latin-1"))
        yield
        lookup = look_up(self._catalog, question, scope.get("caller", ""))
        yield
        if not lookup.settled:
            return lookup
        found = lookup.answer()
        yield
        return (yield from self._keep(scope, lookup, found))

    def _keep(self, scope: Scope, lookup: Lookup, found: Answer) -> Steps[bytes]:
        body = _ANSWER.dump_json(found)
        yield
        self._demand.count(missed := lookup.missed)
        if len(query := _key(scope)) < _OVERHEAD_BYTES // 2:
            self._answers[query] = Remembered(body, lookup.watch(), missed)
        return body


def _question(query: str) -> Question:
    problem = unique_pairs(parse_qsl(query, keep_blank_values=True))
    named = {name: problem.pop(name) for name in LOOKUP_NAMES if name in problem}
    return Question(**{"kernel": "", **named}, problem=problem)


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
