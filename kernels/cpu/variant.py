"""Declares a threaded CPU variant."""

from collections.abc import Callable

from warptune.kernels.cpu import threads
from warptune.kernels.declare import Variant


def threaded(launch: Callable[..., None], summary: str, **knobs: tuple[int, ...]) -> Variant:
    """Its own knobs start in mid-range, on all threads."""
    return Variant(
        name="threaded",
        summary=summary,
        backend="cpu",
        launch=launch,
        knobs={**threads.KNOBS, **knobs},
        start=lambda problem: threads.START,
    )
