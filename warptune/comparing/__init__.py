"""`warptune.compare`: checks callables against the first, and times them in turns at each size."""

import math
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from functools import partial
from statistics import median
from typing import Any

import torch

from warptune.comparing.checking import Arguments, check, raised
from warptune.comparing.table import Row, Table
from warptune.kernels.core.errors import InputError, quoted
from warptune.tuner.backends import devices
from warptune.tuner.measure import significance, timers
from warptune.tuner.measure.engine import race
from warptune.tuner.workers.session import exclusive

MIN_ROUNDS, MAX_ROUNDS = 6, 200
TURN_US, MAX_TURN_SAMPLES = 1000, 15


def compare(
    candidates: Mapping[str, Callable[..., Any]],
    *,
    inputs: Callable[[Any], Any],
    sizes: Iterable[Any],
    tolerance: tuple[float, float] | None = None,
    seconds: float = 1.0,
    device: str | None = None,
) -> Table:
    """Times each candidate on `inputs(size)`, for about `seconds` a size. The first is the reference.

    A candidate must return what the reference does, within `tolerance` as `(rtol, atol)`, and leave its
    arguments as the reference does. `device` is by default that of the arguments, or else of the results.
    """
    if not (isinstance(candidates, Mapping) and candidates and all(map(callable, candidates.values()))):
        raise InputError('The candidates must be functions by name, as in {"ours": f, "torch": g}.')
    if not callable(inputs):
        raise InputError("inputs must be a function that makes the arguments for a size.")
    if not (isinstance(sizes, Iterable) and (sizes := list(sizes))):
        raise InputError("sizes must list at least one size, such as [2**16, 2**20].")
    if not (isinstance(seconds, int | float) and 0 < seconds < math.inf):
        raise InputError(f"seconds={quoted(seconds)} must be a positive number.")
    if tolerance is not None and not (isinstance(tolerance, tuple | list) and len(tolerance) == 2):
        raise InputError(f"tolerance={quoted(tolerance)} must be a pair, (rtol, atol).")
    named, rows, models = {str(name): call for name, call in candidates.items()}, [], set()
    for size in sizes:
        arguments = Arguments(inputs(size))
        faults, address = check(named, arguments, tolerance)
        local = devices.find_attached(address if device is None else device)
        models.add(local.device.id)
        sound = {name: call for name, call in named.items() if name not in faults}
        with exclusive(local), nullcontext() if local.address == "cpu" else torch.cuda.device(local.address):
            rounds, late = _rounds(sound, arguments, timers.timer(local.address, shared=True), seconds)
        timed = _ranked(size, rounds, next(iter(named)), local.device.backend)
        rows += [timed.get(name) or Row(size, name, (faults | late)[name]) for name in named]
    return Table(", ".join(sorted(models)), rows)


def _rounds(
    candidates: Mapping[str, Callable[..., Any]], arguments: Arguments, watch: timers.Timer, seconds: float
) -> tuple[dict[str, list[float]], dict[str, str]]:
    """The times of those that never raised, and the faults of the others."""
    faults: dict[str, str] = {}
    timed, counts = {}, {}

    @contextmanager
    def restoring() -> Iterator[None]:
        yield
        arguments.restore()

    @contextmanager
    def blaming(name: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            faults[name] = raised(error)
            arguments.inspect()
            arguments.restore()

    for name, call in candidates.items():
        with blaming(name):
            timed[name] = watch.wrap(_bound(call, arguments), restoring)
            counts[name] = min(int(TURN_US / max(timed[name](), 1e-3)) + 1, MAX_TURN_SAMPLES)

    def turn(name: str) -> float:
        if name not in faults:
            with blaming(name):
                return median(timed[name]() for _ in range(counts[name]))
        return math.nan

    rounds = race(turn, list(counts), MIN_ROUNDS, most=MAX_ROUNDS, seconds=seconds, seed=0)
    return {name: own for name, own in rounds.items() if name not in faults}, faults


def _bound(call: Callable[..., Any], arguments: Arguments) -> Callable[[], object]:
    """JAX returns before its work is done."""
    run = partial(call, *arguments.values)
    if any(hasattr(result, "block_until_ready") for result in arguments.outcome(call)[0]):
        return lambda: sys.modules["jax"].block_until_ready(run())
    return run


def _ranked(size: Any, rounds: Mapping[str, Sequence[float]], first: str, backend: str) -> dict[str, Row]:
    def bounds(ours: Sequence[float], theirs: Sequence[float]) -> tuple[float, float, float]:
        ratio, low, high = (1 + x for x in significance.paired(ours, theirs, backend).fractions())
        return ratio, low, high

    rows = {}
    for name, own in rounds.items():
        time_us, low_us, high_us = bounds(own, [1.0] * len(own))
        rank = 1 + sum(bounds(other, own)[2] < 1 for other in rounds.values())
        rows[name] = Row(
            size, name, "", rank, time_us, (low_us, high_us), speedup=1.0 if name == first else None
        )
        if name != first and first in rounds:
            speedup, low, high = bounds(rounds[first], own)
            rows[name] = replace(rows[name], speedup=speedup, speedup_interval=(low, high))
    return rows
