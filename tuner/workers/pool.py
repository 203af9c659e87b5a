"""The parent's side of the worker processes: a pool that compiles, and one runner that owns the device."""

import os
import queue
import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from warptune.kernels.core import registry
from warptune.kernels.core.declarations import Kernel
from warptune.kernels.core.errors import WarptuneError
from warptune.kernels.core.space import Config, Space
from warptune.tuner.backends import devices
from warptune.tuner.measure.engine import Compiler, Runner
from warptune.tuner.records import Failure, Trial
from warptune.tuner.workers.forking import Forker, new_interpreter
from warptune.tuner.workers.processes import (
    COMPILE_DEADLINE_S,
    PREPARE_DEADLINE_S,
    START_DEADLINE_S,
    WorkerProcess,
    import_path,
)

MAX_COMPILERS = 15


class _Slot:
    """A worker that is replaced when it has died, and loads a kernel's code when that changes."""

    def __init__(self, start: Callable[[], WorkerProcess]) -> None:
        self._start = start
        self._worker: WorkerProcess | None = None
        self._loaded: object = None
        self._closed = False
        self._lock = threading.Lock()

    @property
    def worker(self) -> WorkerProcess:
        assert self._worker is not None, "revive comes first"
        return self._worker

    def revive(self) -> bool:
        with self._lock:
            if self._closed:
                raise WarptuneError("The tuning session is closed.")
            if self._worker is not None and self._worker.alive:
                return False
            self.close()
            self._worker, self._loaded = self._start(), None
            return True

    def load(self, kernel: Kernel) -> None:
        # After a dot comes the mark of a module, which is no part of the code.
        sources = {"": registry.get(kernel).checks.partition(".")[0]} | {
            name: item.source for name, item in registry.variants(kernel).items()
        }
        code = (kernel.name, registry.origins(kernel), sources, kernel.arrays)
        if code != self._loaded:
            # The import path may have grown since the worker started.
            self.set_up(START_DEADLINE_S, "extend_path", import_path())
            self.set_up(START_DEADLINE_S, "load", *code)
            self._loaded = code

    def set_up(self, deadline_s: float, request: str, *arguments: Any) -> Any:
        """A request that involves no candidate, so that its failure is nobody's trial."""
        try:
            return self.worker.call(deadline_s, request, *arguments)
        except Failure as failure:
            raise WarptuneError(
                f"A worker could not {request} before any config ran: {failure.reason}"
            ) from None

    def stop(self) -> None:
        with self._lock:
            self._closed = True
            if self._worker is not None:
                self._worker.kill()

    def close(self) -> None:
        if self._worker is not None:
            self._worker.close()


class CompilePool(Compiler):
    """One process for each core but the runner's. A CPU variant has nothing to compile here."""

    def __init__(self, local: devices.Attached, most: int = MAX_COMPILERS) -> None:
        self._device = local.device
        spare_cores = min(max(len(os.sched_getaffinity(0)) - 1, 1), most)
        self._forker = Forker() if local.device.backend == "cuda" else None
        self._slots = [_Slot(self._forker.worker) for _ in range(spare_cores)] if self._forker else []
        self.width = max(len(self._slots), 1)
        self._idle: queue.LifoQueue[_Slot] = queue.LifoQueue()
        for slot in self._slots:
            self._idle.put(slot)
        self._threads = ThreadPoolExecutor(self.width)
        for slot in self._slots:
            self._start(slot.revive)  # while the runner starts; a failure shows again in a build

    def submit(self, space: Space, config: Config) -> Future[Trial]:
        return self._start(self._build, space, config)

    def _start(self, job: Callable[..., Any], *arguments: Any) -> Future[Any]:
        try:
            return self._threads.submit(job, *arguments)
        except RuntimeError:  # the main thread has ended, and executors take no more work
            done: Future[Any] = Future()
            done.set_result(job(*arguments))
            return done

    def _build(self, space: Space, config: Config) -> Trial:
        if not self._slots:
            return Trial(config)
        slot = self._idle.get()
        try:
            slot.revive()
            slot.load(space.kernel)
            values = space.kernel.values(space.problem)
            return slot.worker.call(COMPILE_DEADLINE_S, "build", values, config, self._device)
        except Failure as failure:
            status = "compile_error" if failure.status == "crashed" else failure.status
            return Trial(config, status, f"while compiling: {failure.reason}")
        finally:
            self._idle.put(slot)

    def close(self) -> None:
        if self._forker is not None:
            self._forker.stop()
        for slot in self._slots:
            slot.stop()
        self._threads.shutdown(cancel_futures=True)
        for slot in self._slots:
            slot.close()
        if self._forker is not None:
            self._forker.close()


class WorkerRunner(Runner):
    """Runs configs in a worker, which is replaced when one crashes or hangs."""

    def __init__(self, local: devices.Attached, deadline_s: float) -> None:
        self._local, self.deadline_s = local, deadline_s
        self._slot = _Slot(new_interpreter)
        self._slot.revive()
        self._attached = self._prepared = False

    def copy_gbps(self, moved_bytes: int | None = None) -> float:
        self._attach()
        return float(self._slot.set_up(START_DEADLINE_S, "copy_gbps", moved_bytes))

    def prepare(self, space: Space, seed: int) -> None:
        self._space, self._seed, self._prepared = space, seed, False
        self._get_ready()

    def check(self, built: Trial) -> None:
        uncompiled = self._local.device.backend == "cuda" and not built.launches
        self._call(self.deadline_s + COMPILE_DEADLINE_S * uncompiled, "check", built.config)

    def sample(self, config: Config, count: int) -> list[float]:
        return list(self._call(self.deadline_s * (count + 2), "sample", config, count))

    def clocks_mhz(self) -> dict[str, int]:
        return devices.clocks_mhz(self._local)

    def close(self) -> None:
        self._slot.close()

    def _attach(self) -> None:
        if self._slot.revive() or not self._attached:
            self._attached = self._prepared = False
            self._slot.set_up(START_DEADLINE_S, "attach", self._local.address)
            self._attached = True

    def _get_ready(self) -> None:
        self._attach()
        if not self._prepared:
            self._slot.load(self._space.kernel)
            values = self._space.kernel.values(self._space.problem)
            self._slot.set_up(PREPARE_DEADLINE_S, "prepare", values, self._seed)
            self._prepared = True

    def _call(self, deadline_s: float, request: str, *arguments: Any) -> Any:
        self._get_ready()
        try:
            return self._slot.worker.call(deadline_s, request, *arguments)
        except (Failure, WarptuneError) as error:
            self._prepared = False  # a wrong config may have written over the expected results
            if isinstance(error, Failure):
                raise
            raise Failure("crashed", str(error)) from None
