"""The plain records that the tuner produces and the service stores."""

from dataclasses import dataclass, field
from datetime import UTC, datetime
from statistics import median
from typing import Literal
from uuid import uuid4

from warptune.kernels.core.declarations import Backend
from warptune.kernels.core.space import Config

Status = Literal["ok", "wrong", "compile_error", "out_of_resources", "crashed", "timed_out"]
# After one of these, a config is trusted on no problem where it has not passed.
FAULTS: tuple[Status, ...] = ("wrong", "crashed")
Stage = Literal["search", "final", "bench", "check", "imported"]
# After this long, a running config has hung.
DEADLINE_S = 20.0


def now() -> datetime:
    return datetime.now(UTC)


@dataclass(frozen=True)
class Device:
    """A model of device. Two cards of one model share results."""

    id: str
    name: str
    backend: Backend | Literal["rocm"]
    warp_size: int
    processors: int
    arch: str | None = None
    memory_bytes: int | None = None
    cache_bytes: int | None = None
    copy_gbps: float | None = None


@dataclass(frozen=True)
class Fingerprint:
    """What a measurement is valid for."""

    device: str
    driver: str
    compiler: str
    source: str
    timing: str


@dataclass(frozen=True)
class Launch:
    """One compiled kernel's launch."""

    name: str
    grid: tuple[int, ...]
    threads: int
    shared_bytes: int
    registers: int
    spill_bytes: int
    blocks_per_sm: int
    occupancy: float
    limited_by: str


@dataclass(frozen=True)
class Trial:
    """One config, measured once.

    A `final` trial was timed interleaved with its rivals. A `check` was made for a call, and has no time.
    One that ran `out_of_memory` says nothing of the config, which may pass when the device is free.
    """

    config: Config
    status: Status = "ok"
    reason: str = ""
    samples_us: tuple[float, ...] = ()
    launches: tuple[Launch, ...] = ()
    clocks_mhz: dict[str, int] = field(default_factory=dict)
    stage: Stage = "search"
    id: str = field(default_factory=lambda: uuid4().hex)
    measured_at: datetime = field(default_factory=now)
    out_of_memory: bool = False

    @property
    def time_us(self) -> float | None:
        return median(self.samples_us) if self.samples_us else None


class Failure(Exception):
    """Ends a trial with a status other than ok."""

    def __init__(self, status: Status, reason: str, out_of_memory: bool = False) -> None:
        super().__init__(status, reason, out_of_memory)
        self.status, self.reason, self.out_of_memory = status, reason, out_of_memory

    def trial(self, config: Config, launches: tuple[Launch, ...] = (), stage: Stage = "search") -> Trial:
        return Trial(
            config, self.status, self.reason, (), launches, {}, stage, out_of_memory=self.out_of_memory
        )
