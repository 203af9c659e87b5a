"""Decides between a model and the nearest winner, for a problem that has no winner of its own."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from warptune.kernels.core.space import Space
from warptune.service.lookup.criteria import Criteria
from warptune.service.lookup.distances import Place
from warptune.service.lookup.index import IndexEntry
from warptune.service.lookup.model import Model
from warptune.service.records import Result


class Forecast(NamedTuple):
    """A model's `trials`, best first, or None where the nearest winner serves; and the loss to expect."""

    trials: Iterator[Result] | None = None
    loss: float | None = None


def forecast(
    models: Sequence[Model],
    place: Place,
    nearest: IndexEntry | None,
    criteria: Criteria,
    space: Space | None,
    remoteness: Callable[[str], float],
) -> Forecast:
    """`remoteness` is 0 for the device that is asked about, and grows as a device is less like it.

    A model yields to a winner that is close, that is of a less remote device, or whose variant it never met.
    """
    theirs = remoteness(nearest.kind[0]) if nearest else math.inf
    distance = place.distance(nearest.place) if nearest else math.inf
    usable = [x for x in models if remoteness(x.device) <= theirs and x.holds_for(criteria.description)]
    loss = None
    for model in sorted(usable, key=lambda x: (remoteness(x.device), -x.problems, x.device)):
        ours, predictor = remoteness(model.device), model.predictor
        gap = distance if ours == theirs else math.inf
        if nearest and ours == theirs and nearest.result.variant not in model.sources:
            continue
        # Losses were measured on the model's own device, among all variants.
        measured = ours == 0 and criteria.variant is None
        if predictor and distance and gap > predictor.radius and predictor.covers(place, space):
            trials = predictor.ordered(place, criteria.device.processors, space)
            return Forecast(trials, predictor.loss if measured else None)
        if measured and distance and loss is None:
            loss = model.neighbour_loss(gap) if nearest else model.default_loss
    return Forecast(None, loss)
