"""Winners that come with the package, one JSON file for each device. `benchmarks/ship.py` writes them."""

import functools
from dataclasses import dataclass, replace
from importlib.resources import files

from pydantic import TypeAdapter

from warptune.kernels.fields import tupled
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
