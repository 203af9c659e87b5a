"""One revision of a repository's kernels, in a worker process of its own, and rounds of timing several."""

import sys
import tempfile
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import fmean
from time import monotonic
from typing import Any

from warptune.kernels.core.errors import WarptuneError
from warptune.kernels.core.space import Config
from warptune.tuner.measure.engine import race
from warptune.tuner.records import Failure
from warptune.tuner.workers import revisions
from warptune.tuner.workers.forking import Forker
from warptune.tuner.workers.processes import (
    COMPILE_DEADLINE_S,
    PREPARE_DEADLINE_S,
    START_DEADLINE_S,
    WorkerProcess,
)

# A round has this many blocks, in each of which every side takes two turns of about TURN_US.
BLOCKS, TURN_US, MAX_TURN_SAMPLES = 3, 1000, 15
SLOW_US = 50_000
# On an H100 each process adds an offset of its own to every time, about 0.08 us: over 1% of a small kernel.
# More than this is a disturbance, and no offset.
MAX_OFFSET_US = 0.5


@dataclass(frozen=True)
class Workload:
    """What a side times. `problem` is as it was typed, since revisions may fill in different defaults."""

    kernel: str
    problem: Mapping[str, Any]
    config: Config


class Side:
    """Its imports start at once. The device is not touched before `prepare`, and `restart` lets go of it.

    `checkout` is the repository's `root` or a copy of it, to import from first. If the repository is
    warptune's own, the worker runs the checkout's warptune, so these requests must work across releases.
    """

    def __init__(self, root: Path, checkout: Path, files: Sequence[Path], deadline_s: float) -> None:
        own = revisions.counterpart(str(sys.modules["warptune"].__file__), root, checkout)
        self._forker = Forker([str(own.parents[1])] if own and own.is_file() else [])
        self._forker.preload()
        self._builds = tempfile.TemporaryDirectory(prefix="warptune-builds-", ignore_cleanup_errors=True)
        self._entry, self._deadline_s = (root, checkout, self._builds.name, files), deadline_s
        self._worker: WorkerProcess | None = None

    def attach(self, address: str) -> None:
        """Starts a worker unless one is running."""
        if self._worker is None:
            self._worker = self._forker.worker()
            try:
                self._worker.call(START_DEADLINE_S, "enter", *self._entry)
                self._worker.call(START_DEADLINE_S, "attach", address)
            except Failure as failure:
                raise WarptuneError(f"A worker could not load the kernels: {failure.reason}") from None

    def admit(self, task: Workload, seed: int) -> Config:
        """Checks the task's config, or the nearest that this revision allows, and gives that."""
        config = self._call(PREPARE_DEADLINE_S, "take", task.kernel, task.problem, task.config)
        self._call(PREPARE_DEADLINE_S, "prepare", task.problem, seed)
        self._call(self._deadline_s + COMPILE_DEADLINE_S, "check", config)
        return config

    def prepare(self, task: Workload, seed: int) -> float:
        """New inputs in new memory. Gives a first, rough time."""
        self._call(PREPARE_DEADLINE_S, "place", task.kernel, task.problem, seed)
        return self._call(3 * self._deadline_s + COMPILE_DEADLINE_S, "sample", task.config, 1)[0]

    def sample(self, task: Workload, count: int) -> list[float]:
        return self._call(self._deadline_s * count, "sample", task.config, count)

    def overhead(self, count: int) -> list[float]:
        return self._call(START_DEADLINE_S, "overhead", count)

    def switch_contexts(self) -> None:
        self._call(START_DEADLINE_S, "switch_contexts")

    def copy_gbps(self) -> float:
        return self._call(START_DEADLINE_S, "copy_gbps")

    def waited_s(self) -> float:
        """How long the worker's threads have been ready to run, with no core free for them."""
        total = 0
        for file in Path(f"/proc/{self._worker.pid}/task").glob("*/schedstat") if self._worker else ():
            with suppress(OSError):  # the thread has ended
                total += int(file.read_text().split()[1])
        return total / 1e9

    def restart(self) -> None:
        worker, self._worker = self._worker, None
        if worker is not None:
            worker.close()

    def close(self) -> None:
        self._forker.stop()
        self.restart()
        self._forker.close()
        self._builds.cleanup()

    def _call(self, deadline_s: float, request: str, *arguments: Any) -> Any:
        assert self._worker is not None, "attach comes first"
        try:
            return self._worker.call(deadline_s, request, *arguments)
        except Failure as failure:
            self.restart()
            raise SideFailure(self, failure) from None


class SideFailure(Exception):
    def __init__(self, side: Side, failure: Failure) -> None:
        self.side, self.status, self.reason = side, failure.status, failure.reason
        self.out_of_memory = failure.out_of_memory
        if failure.status != "wrong":
            self.reason = f"{failure.status.replace('_', ' ')}: {failure.reason}"


@dataclass(frozen=True)
class Round:
    """A time for each side.

    `stalled` is the share of the round that a side spent waiting for a core, at most.
    """

    times_us: list[float]
    stalled: float


def time_round(turns: Sequence[tuple[Side, Workload]], seed: int) -> Round:
    """The sides take turns forwards and then backwards, so that drift favours none of them."""
    order = list(range(len(turns)))[:: -1 if seed % 2 else 1]
    prepared = together([partial(side.prepare, task, seed) for side, task in turns])
    rough_us = max(future.result() for future in prepared)
    if len(turns) == 1:
        turns[0][0].switch_contexts()
    count = min(int(TURN_US / rough_us) + 1, MAX_TURN_SAMPLES)

    def turn(index: int) -> tuple[list[float], list[float]]:
        side, task = turns[index]
        return side.sample(task, count), side.overhead(count) if len(turns) > 1 else [0.0]

    began, waited_s = monotonic(), [side.waited_s() for side, _ in turns]
    raced = race(turn, order, 2 * (1 if rough_us > SLOW_US else BLOCKS))
    waits_s = (side.waited_s() - before for (side, _), before in zip(turns, waited_s, strict=True))
    stalled = max(waits_s) / (monotonic() - began)
    samples, overheads = (
        [[time for taken in raced[index] for time in taken[part]] for index in sorted(order)]
        for part in (0, 1)
    )
    usual = fmean(map(_middle, overheads))
    offsets = [min(max(_middle(own) - usual, -MAX_OFFSET_US), MAX_OFFSET_US) for own in overheads]
    return Round([_middle(own) - offset for own, offset in zip(samples, offsets, strict=True)], stalled)


def together(calls: Sequence[Callable[[], Any]]) -> list[Future[Any]]:
    """Runs them at once, until all have ended. Ctrl-C does not wait for them, as one may hang."""
    threads = ThreadPoolExecutor(len(calls) or 1)
    futures = [threads.submit(call) for call in calls]
    threads.shutdown(wait=False)
    wait(futures)
    return futures


def _middle(samples: list[float]) -> float:
    """The mean of the middle half. A median would move in the timer's steps, 0.6% of a 5 us kernel."""
    cut = len(samples) // 4
    return fmean(sorted(samples)[cut : len(samples) - cut])
