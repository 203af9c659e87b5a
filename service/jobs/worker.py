"""A worker: one process, one device, its model's queue, and one task at a time."""

import json
import os
import signal
import socket
import subprocess
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

import structlog
from dbos import DBOS, DBOSPortableJSONSerializer, SetWorkflowID

from warptune.kernels.core import registry
from warptune.kernels.core.errors import InputError
from warptune.kernels.core.hashing import digest
from warptune.service.descriptions import describe
from warptune.service.jobs import leases, tasks
from warptune.service.jobs.tasks import Attempt, Offer
from warptune.service.store.database import IDLE_TIMEOUT_S, StoreError
from warptune.service.store.results import Store
from warptune.tuner.backends import devices
from warptune.tuner.workers import processes
from warptune.tuner.workers.locks import host_lock

# Change it only with the workflow's arguments or steps: workers take workflows of their own version alone.
WORKFLOW_VERSION = "1"
RECOVERIES = 3
POLL_S = 0.5
# How often a task's process is started again after it lost the database, and after it died.
RESTARTS = {"database": 20, "death": 2}
LAST_WORDS_S = 10

Value = TypeVar("Value")
log = structlog.get_logger()


class Worker:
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
        self._draining = self._stopping = self._gone = False

    def run(self) -> None:
        """Until SIGTERM, which lets the task in hand finish. SIGINT or a second signal hands it back."""

        def refuse() -> None:
            raise InputError(
                f"Another worker on this host already runs {self._local.address} for this database."
            )

        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, self._on_signal)
        with host_lock(f"worker-{digest([self.name, str(self._database.url)])}", refuse):
            self._publish()
            self._launch()
            log.info("worker started", worker=self.name, device=self._queue, kernels=self._kernels)
            while not self._draining:
                time.sleep(0.1)
            log.info("worker draining", worker=self.name)
            DBOS.destroy(workflow_completion_timeout_sec=10**9)
            with self._beating, suppress(StoreError):
                self._gone = True
                leases.leave(self._database, self.name)
        log.info("worker stopped", worker=self.name)

    def _on_signal(self, number: int, _: Any) -> None:
        if self._draining or number == signal.SIGINT:
            self._stopping = True
            signal.alarm(LAST_WORDS_S)  # ends the process, should the database be too far gone to be told
        self._draining = True

    def _publish(self) -> None:
        taken = {name for name, known in self._store.descriptions().items() if known[0].description.external}
        for name in taken.intersection(self._kernels):
            log.warning("kernel left out, since its name is registered without code", kernel=name)
            self._kernels.remove(name)
        for name in self._kernels:
            self._store.save_kernel(describe(registry.get(name)))
        self._store.save_device(self._local.device, self._local.driver, self._local.compiler)
        self._beat()
        self._repeat(self._beat, min(self._lease_s / 5, 2))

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

        @DBOS.step(name="attempt")
        def step(task: str, number: int) -> None:
            self._take(Offer(task, number))

        @DBOS.workflow(name="task", max_recovery_attempts=RECOVERIES)
        def workflow(task: str, number: int) -> None:
            step(task, number)

        self._workflow = workflow
        DBOS.listen_queues([self._queue])
        DBOS.launch()
        DBOS.register_queue(self._queue, worker_concurrency=1, polling_interval_sec=POLL_S)
        self._repeat(self._keep_house, 2 * POLL_S)

    def _repeat(self, chore: Callable[[], None], period_s: float) -> None:
        def loop() -> None:
            complaint = ""
            while not self._gone:
                try:
                    chore()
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
        with self._beating:
            if self._gone:
                return
            leases.beat(
                self._database,
                self.name,
                description,
                self._lease_s,
                draining=self._draining,
                warning=warning,
            )
        if warning and attempt is not None and attempt is self._attempt:
            tasks.note(self._database, attempt, warning=warning)
        if time.monotonic() - self._last_beat > self._lease_s / 2:
            self._steady_since = time.monotonic()
        self._last_beat = time.monotonic()

    def _keep_house(self) -> None:
        if self._draining:
            return
        self._reap()
        if self._attempt is None:
            self._offer()

    def _reap(self) -> None:
        """Puts the tasks of workers whose lease has run out back on their queues."""
        holders = {item.executor_id for item in _workflows(status="PENDING") if item.executor_id}
        holders -= {worker.id for worker in leases.listed(self._database) if worker.state != "lost"}
        # After a gap in our own beats the database may have been down, and the others get a full lease too.
        at = time.monotonic()
        if holders and at - self._last_beat < self._lease_s / 2 and at - self._steady_since > self._lease_s:
            tasks.release(self._database, holders)
            DBOS.recover_workflows(sorted(holders))
            log.warning("recovered the tasks of lost workers", workers=sorted(holders))

    def _offer(self) -> None:
        """Makes the DBOS queue agree with the tasks, which alone are backed up and copied."""
        queued = {item.workflow_id for item in _workflows(status="ENQUEUED", queue_name=self._queue)}
        offers = tasks.offers(self._database, self._queue)
        wanted = [offer.workflow for offer in offers]
        if unwanted := queued - set(wanted):
            DBOS.cancel_workflows(sorted(unwanted))
        if not offers:
            return
        statuses = {item.workflow_id: item.status for item in _workflows(workflow_ids=wanted)}
        for offer, kernel in offers.items():
            status = statuses.get(offer.workflow)
            if status is None and kernel in self._kernels:
                with SetWorkflowID(offer.workflow):
                    DBOS.enqueue_workflow(self._queue, self._workflow, offer.task, offer.number)
                DBOS.wake_queue(self._queue)
            elif status == "MAX_RECOVERY_ATTEMPTS_EXCEEDED":
                tasks.fail(self._database, offer, f"{RECOVERIES + 1} workers were lost while they ran it.")
            elif status == "ERROR":
                tasks.fail(self._database, offer, "Its worker met an error; that worker's log has the cause.")
            elif status in ("SUCCESS", "CANCELLED"):
                tasks.hand_back(self._database, offer)

    def _take(self, offer: Offer) -> None:
        kernels = [] if self._draining else self._kernels
        attempt = self._patiently(tasks.claim, offer, self.name, kernels)
        if attempt is None:
            self._patiently(tasks.hand_back, offer)
            return
        self._attempt = attempt
        log.info("task started", task=attempt.task, attempt=attempt.number, worker=self.name)
        try:
            restarts = dict(RESTARTS)
            while not self._stopping and self._patiently(tasks.work, attempt):
                code = self._supervise(attempt)
                cause = "database" if code == os.EX_TEMPFAIL else "death"
                restarts[cause] -= 1
                if restarts[cause] < 0 and not self._stopping:
                    why = "kept losing the database" if cause == "database" else processes.fate(code)
                    self._patiently(tasks.fail, attempt, f"Its process {why}.")
            if self._stopping:
                self._patiently(tasks.hand_back, attempt)
        finally:
            self._attempt = None
            log.info("task ended", task=attempt.task, attempt=attempt.number, worker=self.name)

    def _supervise(self, attempt: Attempt) -> int:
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

    def _patiently(self, call: Callable[..., Value], *arguments: Any) -> Value:
        """Waits out a database that is down."""
        while True:
            with suppress(StoreError):
                return call(self._database, *arguments)
            time.sleep(2 * POLL_S)


def _workflows(**filters: Any) -> list[Any]:
    return DBOS.list_workflows(**filters, load_input=False, load_output=False)
