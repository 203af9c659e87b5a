"""Winners that come with the package, one JSON file for each device. `benchmarks.ship` writes them."""

import functools
from dataclasses import dataclass, replace
from importlib.resources import files

from pydantic import TypeAdapter

from warptune.kernels.core import registry
from warptune.kernels.core.fields import tupled
from warptune.service.records import Result
from warptune.tuner.records import Device


@dataclass(frozen=True)
class Shipment:
    device: Device
    commit: str
    versions: dict[str, str]
    winners: list[Result]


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
    head = SHIPMENT.dump_json(shipment, exclude={"winners"})
    rows = b",\n".join(TypeAdapter(Result).dump_json(winner) for winner in shipment.winners)
    return head[:-1] + b',"winners":[\n' + rows + b"\n]}\n"


def stale(winners: list[Result]) -> list[Result]:
    """Those whose variant has changed, or is gone, since they were measured."""
    kernels = registry.kernels().values()
    current = {(k.name, variant.source) for k in kernels for variant in registry.variants(k).values()}
    return [winner for winner in winners if (winner.kernel, winner.fingerprint.source) not in current]
