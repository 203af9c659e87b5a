"""Works out, several at a time, the answers that must trace a launch."""

import asyncio
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait

from starlette.concurrency import run_in_threadpool

from warptune.service.records import Answer

# How long the event loop waits for each answer, and for all. A trace takes far less unless it compiles.
PATIENCE_S, MOST_PATIENCE_S = 0.005, 0.05

Pending = tuple[Callable[[], Answer], Future[Answer]]


class Tracer:
    """A trace may turn out to compile for seconds, so it needs a thread. But threads that take turns with the
    event loop spend more on that than on tracing, so the loop waits for this one, briefly.

    Use it on the event loop alone.
    """

    def __init__(self) -> None:
        self._thread = ThreadPoolExecutor(1, "warptune-trace")
        self._pending: list[Pending] = []
        self._running: Future[None] | None = None

    async def run(self, answer: Callable[[], Answer]) -> Answer:
        self._pending.append((answer, future := Future[Answer]()))
        await asyncio.sleep(0)  # for the questions that came with this one
        batch, self._pending = self._pending, []
        if batch and (self._running is None or self._running.done()):
            self._running = self._thread.submit(_work_out, batch)
            wait([self._running], min(PATIENCE_S * len(batch), MOST_PATIENCE_S))
        if future.cancel():  # the thread is busy with a slow one
            return await run_in_threadpool(answer)
        return future.result() if future.done() else await asyncio.wrap_future(future)


def _work_out(batch: list[Pending]) -> None:
    for answer, future in batch:
        if future.set_running_or_notify_cancel():
            try:
                future.set_result(answer())
            except BaseException as error:
                future.set_exception(error)
