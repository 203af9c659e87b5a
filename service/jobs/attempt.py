"""The process that does one task. Its worker can kill it at any time, and it dies with its worker."""

import json
import math
import os
import signal
import sys
import time
from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache, partial

import structlog

from warptune.kernels.core import registry
from warptune.kernels.core.errors import WarptuneError
from warptune.kernels.core.ranges import RangedProblem
from warptune.service import limits, logs, range_tuning, tuning
from warptune.service.jobs import tasks
from warptune.service.lookup.catalog import Catalog
from warptune.service.range_tuning import RangeOrder
from warptune.service.results import StoredResults
from warptune.service.shipped import shipments
from warptune.service.store.database import StoreError
from warptune.service.store.results import Store
from warptune.tuner.backends import devices
from warptune.tuner.backends.failures import explain
from warptune.tuner.search import ranges
from warptune.tuner.workers.processes import exit_with_parent
from warptune.tuner.workers.session import open_session

# Beyond the search's own seconds: for preparing the reference, the config in hand and the final race.
OVERTIME_S = 1800


def run(url: str, attempt: tasks.Attempt, uuid: str, modules: list[str]) -> None:
    database = Store(url).database
    if (work := tasks.work(database, attempt)) is None:
        return
    store = Store(url)
    store.database.before_write = attempt.check
    note = partial(tasks.note, store.database, attempt)
    try:
        for module in modules:
            registry.load_file(module)
        local, source = devices.find_attached(uuid), StoredResults(Catalog(store, shipments()))
        seconds = work.seconds or limits.SECONDS
        order = _order(work, local, seconds)
        busy = "Waiting for another tune or benchmark on its device."
        with open_session(
            local, waiting=partial(note, reason=busy), kernel=registry.get(work.kernel)
        ) as session:
            note(reason="")
            _stop_after(int(seconds) + OVERTIME_S)
            if isinstance(order, RangeOrder):
                steps = lru_cache(maxsize=1)(note)  # most of its trials change neither count
                found = range_tuning.tune(
                    source, session, order, lambda _, done, planned: steps(done=done, planned=planned)
                )
                note(summary=found.summary)
                result = (found.winners or found.kept)[-1]
            elif work.kind == "bench":
                result = tuning.time_served(source, session, order.space, attempt.task)
            else:
                tuned = tuning.tune(source, session, order, _progress(note, seconds))
                result = next(item for item in tuned.variants if item.winner == "overall")
    except (StoreError, tasks.SupersededError):
        raise
    except WarptuneError as error:
        tasks.fail(database, attempt, str(error))
    except Exception as error:
        structlog.get_logger().exception("task raised", task=attempt.task)
        tasks.fail(database, attempt, explain(error))
    else:
        tasks.finish(database, attempt, result.id)


def _order(work: tasks.Work, local: devices.Attached, seconds: float) -> tuning.Order | RangeOrder:
    """One that is fresh forgets the trials from before it began, but not its own."""
    kernel = registry.get(work.kernel)
    ranged = RangedProblem.of(kernel.name, kernel.fields, work.problem)
    usual = ranges.DEFAULT_TRIALS if ranged else tuning.DEFAULT_TRIALS
    trials = work.trials or (limits.TRIALS if work.seconds else usual)

    def since(order: tuning.Order) -> tuning.Order:
        return replace(order, since=work.started_at) if work.fresh else order

    if ranged is None:
        return since(tuning.Order.of(kernel, work.problem, local, trials=trials, seconds=seconds))
    whole = RangeOrder.of(kernel, ranged, local, trials=trials, seconds=seconds, configs=work.configs)
    return replace(whole, order=since(whole.order))


def _progress(note: Callable[..., None], seconds: float) -> tuning.Progress:
    """Where the seconds will end a search first, it plans for as many configs as fit at the pace so far."""
    began, resumed = time.monotonic(), math.inf

    def advance(_: object, done: int, planned: int) -> None:
        nonlocal resumed
        resumed = min(resumed, done - 1)
        fitting = resumed + (done - resumed) * seconds / (time.monotonic() - began)
        note(done=done, planned=min(planned, max(done, math.ceil(fitting))))

    return advance


def _stop_after(seconds: int) -> None:
    def give_up(*_: object) -> None:
        raise WarptuneError(f"It was stopped after {seconds:,} s, far beyond its budget.")

    signal.signal(signal.SIGALRM, give_up)
    signal.alarm(seconds)


def main() -> int:
    """Its orders come on stdin, since the URL may hold a password."""
    orders = json.loads(sys.stdin.buffer.readline() or sys.exit())
    exit_with_parent()
    logs.configure()
    try:
        run(orders["url"], tasks.Attempt(*orders["attempt"]), orders["uuid"], orders["modules"])
    except StoreError as error:
        structlog.get_logger().warning("task interrupted", cause=str(error))
        return os.EX_TEMPFAIL
    except tasks.SupersededError:
        structlog.get_logger().info("write refused", task=orders["attempt"][0])
    return 0


if __name__ == "__main__":
    sys.exit(main())
