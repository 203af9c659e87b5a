"""Tunes one problem: resumes from the store, records each trial as it lands, and seats the winners."""

import math
import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from numbers import Real
from typing import Any

from warptune.kernels.core import registry
from warptune.kernels.core.declarations import Kernel
from warptune.kernels.core.errors import InputError, listing, quoted
from warptune.kernels.core.fields import Values, format_values
from warptune.kernels.core.hashing import digest
from warptune.kernels.core.space import Config, Space
from warptune.service.lookup.catalog import Catalog, describe
from warptune.service.lookup.ranking import Lookup, NoConfigError, check_fits, standing
from warptune.service.records import Candidate, Question, Result, Tuned
from warptune.service.store.results import Store
from warptune.tuner.backends.devices import Attached
from warptune.tuner.records import Fingerprint, Trial
from warptune.tuner.search.loop import Budget, History, Search
from warptune.tuner.search.proposals import DEFAULT_SAMPLER, check_sampler
from warptune.tuner.workers.session import Session

DEFAULT_TRIALS = 60
HINTS = 3
RELATED_RUNS = 3
RELATED_TRIALS = 20_000
_SHARED = ("id", "status", "reason", "stage", "launches", "clocks_mhz", "measured_at", "samples_us")

Progress = Callable[[Result, int, int], None]


@dataclass(frozen=True)
class Order:
    """A tuning request, checked before any process starts."""

    space: Space
    budget: Budget
    fresh: bool = False
    sampler: str = DEFAULT_SAMPLER

    @classmethod
    def of(
        cls,
        kernel: Kernel | str,
        problem: object,
        local: Attached,
        trials: int | None = None,
        seconds: float | None = None,
        fresh: bool = False,
        sampler: str = DEFAULT_SAMPLER,
        arrays: Mapping[str, Any] | None = None,
    ) -> "Order":
        kernel = registry.get(kernel).reading(arrays)
        space = Space(kernel, kernel.parse(problem), local.device.backend)
        check_fits(kernel, space.problem, local.device)
        space.order()
        if trials is not None and not (isinstance(trials, int) and trials >= 1):
            raise InputError(f"trials={quoted(trials)} must be a whole number, 1 or more.")
        if seconds is not None and not (isinstance(seconds, Real) and 0 < seconds < math.inf):
            raise InputError(f"seconds={quoted(seconds)} must be a positive number.")
        check_sampler(sampler)
        otherwise = math.inf if seconds or sampler == "exhaustive" else DEFAULT_TRIALS
        return cls(space, Budget(trials or otherwise, seconds or math.inf), fresh, sampler)


def question_for(kernel: Kernel, values: Mapping[str, object], local: Attached) -> Question:
    """A question with this machine's own fingerprint."""
    sources = ",".join(variant.source for variant in registry.variants(kernel).values())
    return Question(kernel.name, dict(values), local.device.id, None, local.driver, local.compiler, sources)


def tune(catalog: Catalog, session: Session, order: Order, progress: Progress | None = None) -> Tuned:
    began, store, local = time.monotonic(), catalog.store, session.local
    assert store is not None, "tuning needs somewhere to keep its results"
    kernel, problem = order.space.kernel, order.space.problem
    values = kernel.values(problem)
    prints = {name: local.fingerprint(variant.source) for name, variant in order.space.variants.items()}
    sources = tuple(fingerprint.source for fingerprint in prints.values())
    store.save_kernel(describe(kernel))
    store.save_device(session.device, local.driver, local.compiler)

    result_of = partial(as_result, session, order.space)

    def record(trial: Trial, done: int, planned: int) -> None:
        store.add(result := result_of(trial))
        if progress is not None:
            progress(result, done, planned)

    question = question_for(kernel, values, local)
    stored = store.history(kernel.name, values, prints)
    seated = sorted(
        (r for r in stored if r.winner),
        key=lambda r: (r.winner != "overall", r.rivals != sources, -r.measured_at.timestamp()),
    )
    nearest = Lookup(catalog, question).candidates()
    history = History(
        trials=[]
        if order.fresh
        else [trial_of(r) for r in standing(stored, kernel.checks, session.runner.deadline_s)],
        holders=[Config.of(result.variant, result.config) for result in seated],
        hints=list(dict.fromkeys(Config.of(item.variant, item.config) for item in nearest))[:HINTS],
        related=related_runs(store, kernel.name, values, prints, nearest),
    )
    # Each run gets new inputs and new proposals, yet a run from an empty store can be repeated.
    seed = int(digest([kernel.name, values, len(stored)])[:7], 16)
    verdict = Search(
        order.space, session.compiler, session.runner, record, order.budget, history, seed, order.sampler
    ).run()
    failures = [result_of(trial) for trial in verdict.trials if trial.status != "ok"]
    if verdict.winner is None:
        counts = listing(f"{count} {status}" for status, count in Counter(f.status for f in failures).items())
        raise NoConfigError(
            f"No config of {kernel.name} {format_values(values)} passed ({counts}); "
            f"{failures[0].variant} {format_values(failures[0].config)}: {failures[0].reason}."
            + (" Some were stored earlier; --fresh runs them again." if verdict.resumed else "")
        )
    winners = [
        replace(result_of(trial), winner="overall" if trial is verdict.winner else "variant")
        for trial in sorted(
            verdict.by_variant.values(), key=lambda trial: (trial is not verdict.winner, trial.time_us)
        )
    ]
    store.set_winners(winners)
    return Tuned(
        **vars(Lookup(catalog, question).answer()),
        default=result_of(verdict.default) if verdict.default else None,
        variants=winners,
        failures=failures,
        trials=len(verdict.trials),
        resumed=verdict.resumed,
        legal_configs=verdict.space_size,
        seconds=round(time.monotonic() - began, 1),
    )


def related_runs(
    store: Store, kernel: str, values: Values, prints: Mapping[str, Fingerprint], nearest: Sequence[Candidate]
) -> list[list[Trial]]:
    """What was measured most like this, each run with times that can be compared with one another.

    First comes this problem under other fingerprints or on other devices, then the nearest tuned problems.
    """
    here, runs = {fingerprint.device for fingerprint in prints.values()}, []
    problems = {digest(problem): problem for problem in (values, *(item.problem for item in nearest))}
    for problem in problems.values():
        wanted = {"kernel": kernel, "problem": problem}
        found: dict[Fingerprint, dict[Config, Trial]] = {}
        for result in store.results(wanted, winning=False, offset=0, limit=RELATED_TRIALS):
            own = problem == values and prints.get(result.variant) == result.fingerprint
            if result.variant in prints and not own:
                trial = trial_of(result)
                found.setdefault(replace(result.fingerprint, source=""), {}).setdefault(trial.config, trial)
        runs += [list(found[key].values()) for key in sorted(found, key=lambda key: key.device not in here)]
        if len(runs) >= RELATED_RUNS:
            break
    return runs[:RELATED_RUNS]


def as_result(session: Session, space: Space, trial: Trial) -> Result:
    kernel, config = space.kernel, trial.config
    roof_us = kernel.bytes(space.problem) / (session.device.copy_gbps or math.inf) / 1e3
    return Result(
        **{name: getattr(trial, name) for name in (*_SHARED, "time_us")},
        kernel=kernel.name,
        problem=kernel.values(space.problem),
        fingerprint=session.local.fingerprint(space.variants[config.variant].source),
        variant=config.variant,
        config=config.knobs,
        share_of_roof=round(roof_us / trial.time_us, 9) if trial.time_us else None,
        checks=kernel.checks,
        timeout_s=session.runner.deadline_s,
        rivals=tuple(variant.source for variant in space.variants.values()) if trial.stage == "final" else (),
    )


def trial_of(result: Result) -> Trial:
    shared = {name: getattr(result, name) for name in _SHARED}
    if result.time_us and not result.samples_us:  # a time outlasts its samples
        shared["samples_us"] = (result.time_us,)
    return Trial(Config.of(result.variant, result.config), **shared)
