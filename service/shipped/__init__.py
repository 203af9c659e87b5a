"""Winners that come with the package, one JSON file for each device. `benchmarks.ship` writes them."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from importlib.resources import files

from pydantic import TypeAdapter

from warptune.kernels.core import registry
from warptune.kernels.core.fields import tupled
from warptune.service.records import KernelDescription, Pin, Result
from warptune.tuner.records import Device


@dataclass(frozen=True)
class Shipment:
    """One device's results in a file.

    An export also has `pins`, `kernels`, and `trials` that are no winners.
    """

    device: Device
    commit: str
    versions: dict[str, str]
    winners: list[Result]
    pins: Sequence[Pin] = ()
    kernels: Sequence[KernelDescription] = ()
    trials: Sequence[Result] = ()


SHIPMENT = TypeAdapter(Shipment)


@functools.cache
def shipments() -> tuple[Shipment, ...]:
    loaded = [
        SHIPMENT.validate_json(file.read_bytes())
        for file in files(__name__).iterdir()
        if file.name.endswith(".json")
    ]
    return tuple(
        replace(
            shipment,
            winners=[replace(w, problem=tupled(w.problem), origin="shipped") for w in shipment.winners],
        )
        for shipment in loaded
    )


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
