"""What comes with the package for each device, as `benchmarks.ship` writes it.

A JSON file has the winners. A zip file of the same name has each kernel's model, and the trials behind it.
"""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from zipfile import ZipFile

from pydantic import TypeAdapter

from warptune.kernels.core import registry
from warptune.kernels.core.fields import tupled
from warptune.service.records import KernelDescription, Pin, Result
from warptune.tuner.records import Device

FOLDER = Path(__file__).parent
MODEL_FILE, TRIALS_FILE = "{}.model.json", "{}.trials.json"
# The distance to which a shipped winner serves as the nearest. Further off, the kernel's default does better.
REACH = 1.5
TRIALS = TypeAdapter(list[Result])


@dataclass(frozen=True)
class Shipment:
    """One device's results in a file.

    An export also has `pins`, `kernels`, and `trials` that are no winners. `archive` is the zip file.
    Winners serve other problems within `reach`.
    """

    device: Device
    commit: str
    versions: dict[str, str]
    winners: list[Result]
    pins: Sequence[Pin] = ()
    kernels: Sequence[KernelDescription] = ()
    trials: Sequence[Result] = ()
    archive: Path | None = None
    reach: float = math.inf

    def model(self, kernel: str) -> bytes | None:
        return self._member(MODEL_FILE.format(kernel))

    def fitted_to(self, kernel: str) -> list[Result]:
        return _as_shipped(TRIALS.validate_json(self._member(TRIALS_FILE.format(kernel)) or "[]"))

    def _member(self, name: str) -> bytes | None:
        if self.archive is None:
            return None
        with ZipFile(self.archive) as archive:
            return archive.read(name) if name in archive.namelist() else None


SHIPMENT = TypeAdapter(Shipment)


@functools.cache
def shipments() -> tuple[Shipment, ...]:
    return tuple(map(read, sorted(FOLDER.glob("*.json"))))


def read(file: Path) -> Shipment:
    shipment, archive = SHIPMENT.validate_json(file.read_bytes()), file.with_suffix(".zip")
    winners = _as_shipped(shipment.winners)
    return replace(shipment, winners=winners, archive=archive if archive.exists() else None, reach=REACH)


def _as_shipped(results: list[Result]) -> list[Result]:
    return [replace(result, problem=tupled(result.problem), origin="shipped") for result in results]


def to_json(shipment: Shipment) -> bytes:
    """One winner a line, so that a refresh reads well as a diff."""
    head = SHIPMENT.dump_json(shipment, include={"device", "commit", "versions"})
    rows = b",\n".join(TypeAdapter(Result).dump_json(winner) for winner in shipment.winners)
    return head[:-1] + b',"winners":[\n' + rows + b"\n]}\n"


def stale(winners: list[Result]) -> list[Result]:
    """Those whose variant or checks have changed, or are gone, since they were measured."""
    kernels = registry.kernels().values()
    current = {(k.name, v.source, k.checks) for k in kernels for v in registry.variants(k).values()}
    return [w for w in winners if (w.kernel, w.fingerprint.source, w.checks) not in current]
