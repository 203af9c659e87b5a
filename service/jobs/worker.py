"""A worker: one process, one device, its model's queue, and one task at a time."""

import json
import os
import signal
import socket
import sqlite3
import subprocess
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, ExitStack, suppress
from pathlib import Path
from typing import Any, TypeVar
from uuid import uuid4

import structlog
from dbos import DBOS, DBOSPortableJSONSerializer, SetEnqueueOptions, SetWorkflowID, StepOptions
from dbos import error as dbos_error

from warptune.kernels.core import registry
from warptune.kernels.core.errors import InputError
from warptune.kernels.core.hashing import digest
from warptune.service.descriptions import describe
from warptune.service.jobs import leases, tasks
from warptune.service.jobs.tasks import Attempt
from warptune.service.store.database import IDLE_TIMEOUT_S, StoreError
from warptune.service.store.results import Store
from warptune.tuner.backends import devices
from warptune.tuner.workers import processes
from warptune.tuner.workers.locks import host_lock

# Change it only with the workflow's arguments or steps: workers take workflows of their own version alone.
WORKFLOW_VERSION = "2"
RECOVERIES = 3
POLL_S = 0.5
BEAT_S = 2.0
# A task's process is started again, a second later, if it dies or loses the database.
RETRIED = StepOptions(name="attempt", retries_allowed=True, max_attempts=10, backoff_rate=1)
STOP_TIMEOUT_S = 10
# The states in which DBOS has given up a workflow, and what each means for its task.
GIVEN_UP = {
    "MAX_RECOVERY_ATTEMPTS_EXCEEDED": f"{RECOVERIES + 1} workers were lost while they ran it.",
    "ERROR": "Its worker met an error; that worker's log has the cause.",
}

Value = TypeVar("Value")
log = structlog.get_logger()


class _LacksKernelsError(Exception):
    """The device's worker runs on, and cannot do all that this one can."""


class QueueWorker:
    def __init__(self, url: str, local: devices.Attached, modules: Sequence[Path], lease_s: float) -> None:
        self._url, self._local, self._lease_s = url, local, lease_s
        self._modules = [str(module.resolve()) for module in modules]
        self._store = Store(url)
        self._database, self._queue = self._store.database, local.device.id
        self.name = f"{socket.gethostname()}/{local.uuid}"
        known = registry.kernels().items()
        self._kernels = [name for name, kernel in known if registry.variants(kernel, local.device.backend)]
        self._attempt: Attempt | None = None
        self._last_beat = self._steady_since = -float("inf")
        self._beating = threading.Lock()
        # Plain flags, since a signal handler may not take the lock inside an Event.
        self._draining = self._stopping = self._stopped = False

    def run(self, standby: bool = False) -> None:
        """Until SIGTERM, which lets the task in hand finish. SIGINT or a second signal puts it back.

        One on `standby` waits for the end of any worker that does its work, and others only for one that
        drains.
        """
        if self._database.dialect == "sqlite" and sqlite3.sqlite_version_info < (3, 35):
            raise InputError(
                f"A worker needs SQLite 3.35 or later and this Python has {sqlite3.sqlite_version}, "
                "so to run jobs set WARPTUNE_DB to a Postgres database or use a Python with a newer SQLite."
            )
        self._leave_out_external()
        with ExitStack() as stack:
            try:
                stack.enter_context(self._turn(standby))
            except _LacksKernelsError:  # the two take turns on the device
                self.name += f"+{digest(self._kernels)[:6]}"
                stack.enter_context(self._turn(standby))
            for number in (signal.SIGTERM, signal.SIGINT):
                signal.signal(number, self._on_signal)
            self._publish()
            self._launch()
            log.info("worker started", worker=self.name, device=self._queue, kernels=self._kernels)
            while not self._draining:
                time.sleep(0.1)
            log.info("worker draining", worker=self.name)
            DBOS.destroy(workflow_completion_timeout_sec=10**9)
            with self._beating, suppress(StoreError):
                self._stopped = True
                leases.leave(self._database, self.name)
        log.info("worker stopped", worker=self.name)

    def _turn(self, standby: bool) -> AbstractContextManager[None]:
        """One process at a time has a worker's name."""

        def when_held() -> None:
            time.sleep(BEAT_S)  # until the holder has said whether it drains
            live = (item for item in leases.listed(self._database) if item.state in ("idle", "busy"))
            holder = next((item for item in live if item.id == self.name), None)
            if holder and not set(self._kernels) <= set(holder.kernels):
                raise _LacksKernelsError
            if holder and not standby:
                raise InputError(
                    f"Another worker on this host already runs {self._local.address} for this database."
                )
            log.info("worker waits for the one before it", worker=self.name)

        return host_lock(f"worker-{digest([self.name, str(self._database.url)])}", when_held)

    def _on_signal(self, number: int, _: Any) -> None:
        if self._draining or number == signal.SIGINT:
            self._stopping = True
            signal.alarm(STOP_TIMEOUT_S)  # ends the process if the database does not answer
        self._draining = True

    def _leave_out_external(self) -> None:
        taken = {name for name, known in self._store.descriptions().items() if known[0].description.external}
        for name in taken.intersection(self._kernels):
            log.warning("kernel left out, since its name is registered without code", kernel=name)
            self._kernels.remove(name)

    def _publish(self) -> None:
        for name in self._kernels:
            self._store.save_kernel(describe(registry.get(name)))
        self._store.save_device(self._local.device, self._local.driver, self._local.compiler)
        tasks.release(self._database, [self.name])
        self._beat()
        self._repeat(self._beat, min(self._lease_s / 5, BEAT_S))

    def _launch(self) -> None:
        DBOS(
            config={
                "name": "warptune",
                "system_database_url": self._database.url.render_as_string(hide_password=False),
                "application_version": WORKFLOW_VERSION,
                "executor_id": self.name,
                "serializer": DBOSPortableJSONSerializer(),
                "use_listen_notify": False,
                "sys_db_pool_size": 4,
                "sys_db_idle_transaction_timeout_sec": IDLE_TIMEOUT_S,
                "log_level": "WARNING",
            }
        )
        # DBOS sets attributes on a workflow's function, which a bound method does not allow.
        register = DBOS.workflow(name="task", max_recovery_attempts=RECOVERIES)
        self._workflow = register(lambda task: self._run_task(task))
        DBOS.listen_queues([self._queue])
        DBOS.launch()
        DBOS.register_queue(self._queue, worker_concurrency=1, polling_interval_sec=POLL_S)
        self._repeat(self._poll, 2 * POLL_S)

    def _repeat(self, action: Callable[[], None], period_s: float) -> None:
        def loop() -> None:
            complaint = ""
            while not self._stopped:
                try:
                    action()
                    complaint = ""
                except Exception as error:
                    if complaint != (complaint := str(error).partition("\n")[0]) and not self._draining:
                        log.warning("worker cannot reach its queue", worker=self.name, cause=complaint)
                time.sleep(period_s)

        threading.Thread(target=loop, daemon=True).start()

    def _beat(self) -> None:
        local, attempt = self._local, self._attempt
        # A task has one process of its own on the device.
        shared = devices.processes_on(local) > (attempt is not None)
        warning = "Another process is using the GPU, so times may be off." if shared else ""
        description = {
            "host": socket.gethostname(),
            "address": local.address,
            "device": local.device.id,
            "driver": local.driver,
            "compiler": local.compiler,
            "kernels": self._kernels,
        }
        state: dict[str, Any] = {"draining": self._draining, "warning": warning}
        with self._beating:
            if not self._stopped:
                leases.beat(self._database, self.name, description, self._lease_s, **state)
        if warning and attempt is not None and attempt is self._attempt:
            tasks.note(self._database, attempt, warning=warning)
        if time.monotonic() - self._last_beat > self._lease_s / 2:
            self._steady_since = time.monotonic()
        self._last_beat = time.monotonic()

    def _poll(self) -> None:
        if self._draining:
            return
        self._recover_lost()
        if self._attempt is None:
            self._enqueue()

    def _recover_lost(self) -> None:
        """Puts the tasks of workers whose lease has run out back on their queues."""
        holders = {item.executor_id for item in _workflows("PENDING") if item.executor_id}
        holders -= {worker.id for worker in leases.listed(self._database) if worker.state != "lost"}
        # After a gap in our own beats the database may have been down, and the others get a full lease too.
        at = time.monotonic()
        if holders and at - self._last_beat < self._lease_s / 2 and at - self._steady_since > self._lease_s:
            tasks.release(self._database, holders)
            DBOS.recover_workflows(sorted(holders))
            log.warning("recovered the tasks of lost workers", workers=sorted(holders))

    def _enqueue(self) -> None:
        """Makes the DBOS queue agree with the tasks, which alone are backed up and copied."""
        workflows = _workflows(*GIVEN_UP, "ENQUEUED", "PENDING", queue_name=self._queue)
        unfinished = tasks.unfinished(self._database, self._queue)
        for workflow in workflows:
            task = workflow.workflow_id.partition("-")[0]
            if unfinished.pop(task, None) is None:
                if workflow.status == "ENQUEUED":
                    DBOS.cancel_workflow(workflow.workflow_id)
            elif workflow.status in GIVEN_UP:
                tasks.fail(self._database, task, GIVEN_UP[workflow.status])
        for task, kernel in unfinished.items():
            if kernel in self._kernels:
                # A task that was put back gets a new workflow, so its recoveries start from none.
                once = SetEnqueueOptions(deduplication_id=task, duplication_policy="return-existing")
                with SetWorkflowID(f"{task}-{uuid4().hex}"), once:
                    DBOS.enqueue_workflow(self._queue, self._workflow, task)
                DBOS.wake_queue(self._queue)

    def _run_task(self, task: str) -> None:
        """The claim is not a step, since a worker that recovers the workflow must make its own."""
        kernels = [] if self._draining else self._kernels
        if (attempt := self._when_up(tasks.claim, task, self.name, kernels)) is None:
            return
        self._attempt = attempt
        log.info("task started", task=task, attempt=attempt.number, worker=self.name)
        try:
            DBOS.run_step(RETRIED, self._run_attempt, attempt)
        except dbos_error.DBOSMaxStepRetriesExceeded as error:
            self._when_up(tasks.fail, attempt, str(error.errors[-1]))
        finally:
            self._attempt = None
            log.info("task ended", task=task, attempt=attempt.number, worker=self.name)

    def _run_attempt(self, attempt: Attempt) -> None:
        code = self._run_process(attempt)
        if self._stopping:
            self._when_up(tasks.put_back, attempt)
        elif self._when_up(tasks.work, attempt):
            why = "lost the database" if code == os.EX_TEMPFAIL else processes.fate(code)
            raise ChildProcessError(f"Its process {why}.")

    def _run_process(self, attempt: Attempt) -> int:
        """Runs the attempt's process until it ends, or is no longer wanted. Its exit code."""
        orders = {
            "url": self._url,
            "attempt": [attempt.task, attempt.number],
            "uuid": self._local.uuid,
            "modules": self._modules,
        }
        with processes.start("warptune.service.jobs.attempt", bufsize=0) as process:
            with suppress(BrokenPipeError):
                process.stdin.write(json.dumps(orders).encode() + b"\n")  # type: ignore[union-attr]
            while not self._stopping:
                with suppress(subprocess.TimeoutExpired):
                    return process.wait(POLL_S)
                with suppress(StoreError):
                    if tasks.work(self._database, attempt) is None:
                        break
            process.kill()
        return process.returncode

    def _when_up(self, call: Callable[..., Value], *arguments: Any) -> Value:
        """Waits out a database that is down."""
        while True:
            with suppress(StoreError):
                return call(self._database, *arguments)
            time.sleep(2 * POLL_S)


def _workflows(*states: str, **filters: Any) -> list[Any]:
    return DBOS.list_workflows(status=list(states), app_version=WORKFLOW_VERSION, load_input=False, **filters)
