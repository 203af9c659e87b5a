"""Works out, several at a time, the answers that must trace a launch."""

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait

from starlette.concurrency import run_in_threadpool

from warptune.service.records import Answer

# How long the event loop waits for each answer, and for all. A trace takes far less unless it compiles.
PATIENCE_S, MOST_PATIENCE_S = 0.005, 0.05


class _Pending:
    """An answer that is worked out once, by the first thread to come to it."""

    __slots__ = ("_answer", "_lock", "outcome")

    def __init__(self, answer: Callable[[], Answer]) -> None:
        self._answer, self._lock = answer, threading.Lock()
        self.outcome: Answer | BaseException | None = None

    def work_out(self, *, waiting: bool) -> None:
        """Where another thread is at it, it returns at once, unless it is `waiting`."""
        if self._lock.acquire(waiting):
            try:
                if self.outcome is None:
                    self.outcome = self._answer()
            except BaseException as error:
                self.outcome = error
            finally:
                self._lock.release()


class Tracer:
    """A trace may turn out to compile for seconds, so it needs a thread. But threads that take turns with the
    event loop spend more on that than on tracing, so the loop waits for this one, briefly.

    Use it on the event loop alone.
    """

    def __init__(self) -> None:
        self._thread = ThreadPoolExecutor(1, "warptune-trace")
        self._pending: list[_Pending] = []
        self._running: Future[None] | None = None

    async def run(self, answer: Callable[[], Answer]) -> Answer:
        self._pending.append(own := _Pending(answer))
        await asyncio.sleep(0)  # for the questions that came with this one
        batch, self._pending = self._pending, []
        if batch and (self._running is None or self._running.done()):
            self._running = self._thread.submit(_work_out, batch)
            wait([self._running], min(PATIENCE_S * len(batch), MOST_PATIENCE_S))
        while own.outcome is None:  # the thread is busy with a slow one
            await run_in_threadpool(own.work_out, waiting=True)
        if isinstance(own.outcome, BaseException):
            raise own.outcome
        return own.outcome


def _work_out(batch: list[_Pending]) -> None:
    for pending in batch:
        pending.work_out(waiting=False)
