"""How processes of one host take turns: at a key, so that it is tuned once, and at a device, for timing."""

import logging
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

from warptune.kernels.core.errors import WarptuneError
from warptune.kernels.core.hashing import digest
from warptune.settings import settings
from warptune.tuner.backends.devices import Attached
from warptune.tuner.workers import processes
from warptune.tuner.workers.locks import host_lock

# The holder may be waiting for this process, in a collective. NCCL gives up on one after ten minutes.
PATIENCE_S = 120.0

_log = logging.getLogger("warptune")


class _Held(threading.local):
    """A reference or a hook may launch another autotuned kernel, which must not wait for its caller."""

    def __init__(self) -> None:
        self.kinds: set[str] = set()


_held = _Held()


@contextmanager
def at_key(local: Attached | None, asked: str) -> Iterator[None]:
    """Among those that share results and a model of device. Keys share 4,096 lock files."""
    name = f"key-{digest([settings().url or settings().db, local.device.id, asked])[:3]}" if local else None
    with _turn("key", name, logging.INFO, asked):
        yield


@contextmanager
def at_device(local: Attached | None, asked: str) -> Iterator[None]:
    with _turn("device", local.uuid if local else None, logging.WARNING, asked):
        yield


@contextmanager
def _turn(kind: str, name: str | None, level: int, asked: str) -> Iterator[None]:
    def say_so() -> None:
        _log.log(level, "Waiting for another tune before tuning %s.", asked)

    with ExitStack() as stack:
        is_late = _held.kinds & {kind, "device"}  # a key is always taken before a device
        if name and not (is_late or processes.inside_worker):  # whose parent has the lock
            _held.kinds.add(kind)
            stack.callback(_held.kinds.remove, kind)
            with suppress(WarptuneError):
                stack.enter_context(host_lock(name, say_so, PATIENCE_S))
        yield
