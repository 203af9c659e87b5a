"""Runs jobs side by side, or one after another where no thread can start, as while Python exits.

`concurrent.futures` refuses work once the main thread has ended, and can deadlock in `__del__`.
"""

import functools
import os
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import suppress
from queue import SimpleQueue
from typing import Any, TypeVar

Value = TypeVar("Value")


def run_all(jobs: Iterable[Callable[[], Value]], width: int | None = None) -> list[Value]:
    """Their values in order, from up to `width` threads at once, the caller's among them.

    After an error no further job starts, and it is raised once those under way have ended.
    """
    waiting = deque(enumerate(jobs))
    values: list[Any] = [None] * len(waiting)
    errors: list[BaseException] = []
    ended: SimpleQueue[None] = SimpleQueue()

    def work() -> None:
        with suppress(IndexError):
            while True:
                index, job = waiting.popleft()
                try:
                    if not errors:
                        values[index] = job()
                except BaseException as error:
                    errors.append(error)
                ended.put(None)

    if len(values) > 1:
        _offer(work, min(len(values), width or os.cpu_count() or 1) - 1)
    work()
    for _ in values:
        ended.get()
    if errors:
        raise errors[0]
    return values


def run_beside(job: Callable[[], None]) -> None:
    """Returns at once, if a thread can start. Python waits for it before it exits."""
    with suppress(RuntimeError):
        if not sys.is_finalizing():
            return threading.Thread(target=job, name="warptune", daemon=False).start()
    job()


def _offer(work: Callable[[], None], helpers: int) -> None:
    if sys.is_finalizing():  # `Thread.start` would wait for ever
        return
    offers, threads = _pool(os.getpid())
    with suppress(RuntimeError):  # Python is exiting, or the user may have no more threads
        while len(threads) < helpers:
            (thread := threading.Thread(target=_help, args=(offers,), name="warptune", daemon=True)).start()
            threads.append(thread)
    for _ in threads[:helpers]:
        offers.put(work)


@functools.cache
def _pool(pid: int) -> tuple[SimpleQueue[Callable[[], None]], list[threading.Thread]]:
    """One for each process, since a fork inherits the list of threads but not the threads."""
    return SimpleQueue(), []


def _help(offers: SimpleQueue[Callable[[], None]]) -> None:
    while True:
        offers.get()()
