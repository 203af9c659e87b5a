"""The keywords that warptune adds to Triton's decorator. This loads neither torch nor Triton."""

import math
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from warptune.kernels.core.errors import InputError, listing, quoted

ON_MISS = ("tune", "nearest", "error")


@dataclass(frozen=True)
class Options:
    """As `autotune` describes them. `default_name` takes the place of the function's."""

    trials: int
    name: str | None = None
    reference: Callable[[dict[str, Any]], Any] | None = None
    tolerance: tuple[float, float] | None = None
    on_miss: str = "tune"
    inputs: Callable[..., Any] | None = None
    default_name: str | None = None


def check_options(given: Mapping[str, Any]) -> None:
    name, tolerance, trials = given.get("name"), given.get("tolerance"), given.get("trials", 1)
    if name is not None and not (isinstance(name, str) and re.fullmatch(r"[A-Za-z][\w.-]{0,63}", name, re.A)):
        raise InputError(
            f"name={quoted(name)} must be up to 64 letters, digits, '_', '.' and '-', starting with a letter."
        )
    if tolerance is not None and not (
        isinstance(tolerance, tuple | list)
        and len(tolerance) == 2
        and all(isinstance(x, int | float) and 0 <= x < math.inf for x in tolerance)
    ):
        raise InputError(f"tolerance={quoted(tolerance)} must be (rtol, atol), both finite and not negative.")
    if isinstance(trials, bool) or not isinstance(trials, int) or trials < 1:
        raise InputError(f"trials={quoted(trials)} must be a whole number, 1 or more.")
    if (on_miss := given.get("on_miss", "tune")) not in ON_MISS:
        raise InputError(f"on_miss={quoted(on_miss)} is not supported; choose from {listing(ON_MISS)}.")
    for argument in ("reference", "inputs"):
        if (function := given.get(argument)) is not None and not callable(function):
            raise InputError(f"{argument}={quoted(function)} must be a function.")
