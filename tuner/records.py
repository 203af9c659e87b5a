"""The plain records that the tuner produces and the service stores."""

from dataclasses import dataclass, field
from datetime import UTC, datetime
from statistics import median
from typing import Literal
from uuid import uuid4

from warptune.kernels.core.declarations import Backend
from warptune.kernels.core.space import Config

Status = Literal["ok", "wrong", "compile_error", "out_of_resources", "crashed", "timed_out"]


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
    """One config, measured once. A `final` trial was timed interleaved with its rivals."""

    config: Config
    status: Status = "ok"
    reason: str = ""
    samples_us: tuple[float, ...] = ()
    launches: tuple[Launch, ...] = ()
    clocks_mhz: dict[str, int] = field(default_factory=dict)
    stage: Literal["search", "final"] = "search"
    id: str = field(default_factory=lambda: uuid4().hex)
    measured_at: datetime = field(default_factory=now)

    @property
    def time_us(self) -> float | None:
        return median(self.samples_us) if self.samples_us else None
