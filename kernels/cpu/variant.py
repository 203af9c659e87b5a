"""Declares a threaded CPU variant."""

from collections.abc import Callable

from warptune.kernels.core.declarations import Variant
from warptune.kernels.cpu import threads


def threaded(launch: Callable[..., None], summary: str, **knobs: tuple[int, ...]) -> Variant:
    """Its own knobs start in mid-range, on all threads."""
    return Variant(
        name="threaded",
        summary=summary,
        backend="cpu",
        any_size=True,
        launch=launch,
        knobs={**threads.KNOBS, **knobs},
        start=lambda problem: threads.START,
    )
