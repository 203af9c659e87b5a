"""Tunes several problems at once on one GPU. Their processes compile side by side, and take turns to run."""

import multiprocessing
import os
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ProcessPoolExecutor, wait
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from itertools import islice
from operator import attrgetter
from typing import Any, TypeVar

from benchmarks import turns
from warptune.kernels.core.space import Space
from warptune.tuner.backends import devices
from warptune.tuner.records import Device
from warptune.tuner.workers.pool import MAX_COMPILERS, CompilePool, WorkerRunner
from warptune.tuner.workers.session import Session, exclusive, open_session

Found = TypeVar("Found")
Job = Callable[[Session], Found]

# Each holds a problem's tensors, several times over, in the GPU's memory.
AT_ONCE = 5
# A large reference is slow while other processes compile.
DEADLINE_S = 120.0

_session: Session


class TakingTurns(WorkerRunner):
    def copy_gbps(self, moved_bytes: int | None = None) -> float:
        self._attach()
        with turns.turn():
            return super().copy_gbps(moved_bytes)

    def prepare(self, space: Space, seed: int) -> None:
        self._attach()
        self._slot.load(space.kernel)  # which takes a second, and needs no turn
        with turns.turn():
            super().prepare(space, seed)

    def _call(self, deadline_s: float, request: str, *arguments: Any) -> Any:
        with turns.turn():
            return super()._call(deadline_s, request, *arguments)


@dataclass(frozen=True)
class Crew:
    submit: Callable[[Job[Any]], Future[Any]]
    size: int

    def device(self) -> Device:
        """With its copy bandwidth."""
        return self.submit(attrgetter("device")).result()

    def run(self, jobs: Iterable[Job[Found]]) -> Iterator[Future[Found]]:
        """Each as it ends. A job is drawn only when it can start, so it can follow from those before."""
        waiting, running = iter(jobs), set[Future[Found]]()
        while running := running | set(map(self.submit, islice(waiting, self.size - len(running)))):
            done, running = wait(running, return_when=FIRST_COMPLETED)
            yield from done


@contextmanager
def open_crew(local: devices.Attached, size: int | None = None) -> Iterator[Crew]:
    """A crew of one works in this process. Otherwise jobs must be picklable."""
    size = size or (1 if local.device.backend == "cpu" else AT_ONCE)
    with ExitStack() as stack:
        if size == 1:
            session = stack.enter_context(open_session(local, DEADLINE_S))
            yield Crew(lambda job: _done(job, session), 1)
            return
        stack.enter_context(exclusive(local))
        pool = ProcessPoolExecutor(size, multiprocessing.get_context("spawn"), _join, (local.address, size))
        stack.callback(pool.shutdown, cancel_futures=True)
        for _ in range(size):
            pool.submit(int)  # it starts a process only for a job that finds none idle
        yield Crew(lambda job: pool.submit(_work, job), size)


def _done(job: Job[Found], session: Session) -> Future[Found]:
    future = Future[Found]()
    try:
        future.set_result(job(session))
    except Exception as error:
        future.set_exception(error)
    return future


def _join(address: str, size: int) -> None:
    """Its workers end with this process. Half of all compilers are idle, while their tunes time configs."""
    global _session
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    local = devices.find_attached(address)
    _session = Session(local, CompilePool(local, 2 * MAX_COMPILERS // size), TakingTurns(local, DEADLINE_S))


def _exit_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(1)


def _work(job: Job[Found]) -> Found:
    return job(_session)
