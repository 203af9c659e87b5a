"""Tunes one problem: resumes from its results, records each trial as it lands, and sets the winners."""

import math
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import partial
from numbers import Real
from typing import Any

from warptune.kernels.core import registry
from warptune.kernels.core.declarations import Kernel
from warptune.kernels.core.errors import InputError, NoConfigError, WarptuneError, quoted, warn
from warptune.kernels.core.fields import format_values
from warptune.kernels.core.hashing import digest, source_hash
from warptune.kernels.core.space import Config, Space
from warptune.kernels.programs.declaration import Program
from warptune.service.descriptions import describe
from warptune.service.lookup.answers import answer, check_fits, config_of
from warptune.service.records import Result, Tuned
from warptune.service.results import HINTS, ProblemResults, Results, is_searched, trial_of
from warptune.tuner.backends.devices import Attached
from warptune.tuner.measure.engine import measure
from warptune.tuner.records import Trial
from warptune.tuner.search.loop import Budget, Earlier, Search, none_passed
from warptune.tuner.search.proposals import DEFAULT_SAMPLER, Sampler, check_sampler
from warptune.tuner.search.trials import Effort
from warptune.tuner.workers.session import Session

DEFAULT_TRIALS = 60
_ALL, _NONE = datetime.min.replace(tzinfo=UTC), datetime.max.replace(tzinfo=UTC)

Progress = Callable[[Result, int, int], None]


@dataclass(frozen=True)
class Order:
    """A tuning request, checked before any process starts. It resumes from the trials made `since`.

    It tries the `hints` early, after the look-up's own.
    """

    space: Space
    budget: Budget
    since: datetime = _ALL
    sampler: Sampler = DEFAULT_SAMPLER
    hints: Sequence[Config] = ()
    effort: Effort = field(default_factory=Effort)

    @classmethod
    def of(
        cls,
        kernel: Kernel | str,
        problem: object,
        local: Attached,
        trials: int | None = None,
        seconds: float | None = None,
        fresh: bool = False,
        sampler: Sampler = DEFAULT_SAMPLER,
        arrays: Mapping[str, Any] | None = None,
    ) -> "Order":
        kernel = registry.get(kernel).reading(arrays)
        space = Space(kernel, kernel.parse(problem), local.device.backend, arch=local.device.arch)
        check_fits(kernel, space.problem, local.device)
        space.order()
        if trials is not None and not (isinstance(trials, int) and trials >= 1):
            raise InputError(f"trials={quoted(trials)} must be a whole number, 1 or more.")
        if seconds is not None and not (isinstance(seconds, Real) and 0 < seconds < math.inf):
            raise InputError(f"seconds={quoted(seconds)} must be a positive number.")
        check_sampler(sampler)
        otherwise = math.inf if seconds or sampler == "exhaustive" else DEFAULT_TRIALS
        return cls(space, Budget(trials or otherwise, seconds or math.inf), _NONE if fresh else _ALL, sampler)


def results_of(source: Results, space: Space, local: Attached) -> ProblemResults:
    kernel = space.kernel
    inputs = "" if kernel.arrays is None else source_hash(kernel.arrays)
    timing = kernel.timing if isinstance(kernel, Program) else ""  # any other is timed by a worker's timer
    return ProblemResults(
        source, describe(registry.get(kernel)), kernel.values(space.problem), local, inputs, timing
    )


@contextmanager
def sending(source: Results) -> Iterator[None]:
    """Passes on what was added, however the work ends. A failure to do so hides no other."""
    try:
        yield
    except BaseException:
        with suppress(WarptuneError):
            source.send()
        raise
    source.send()


def tune(source: Results, session: Session, order: Order, progress: Progress | None = None) -> Tuned:
    began, space = time.monotonic(), order.space
    known = results_of(source, space, session.local)
    result_of = partial(result_in, known, session, space)

    def record(trial: Trial, done: int, planned: int) -> None:
        known.add([result := result_of(trial)], session.device)
        if progress is not None:
            progress(result, done, planned)

    stored = known.trials()
    history = steered(known, resumed(known, stored, space, order.since, session))
    history = replace(history, hints=[*history.hints, *order.hints])
    # Each run gets new inputs and new proposals, yet a run from an empty store can be repeated.
    seed = int(digest([space.kernel.name, known.values, len(stored)])[:7], 16)
    with sending(source):
        verdict = Search(
            space,
            session.compiler,
            session.runner,
            record,
            order.budget,
            history,
            seed,
            order.sampler,
            effort=order.effort,
        ).run()
        best_first = sorted(verdict.by_variant.values(), key=lambda t: (t is not verdict.winner, t.time_us))
        winners = [
            replace(result_of(t), winner="overall" if t is verdict.winner else "variant") for t in best_first
        ]
        if winners:  # one that stays keeps its part in a range
            alike = (x for x in stored if x.winner and x.checks == winners[0].checks)
            held = (x.serves for x in alike if config_of(x) == config_of(winners[0]))
            winners[0] = replace(winners[0], serves=next(filter(None, held), None))
        known.add(winners, session.device)
    failures = [result_of(trial) for trial in verdict.trials if trial.status != "ok"]
    if not winners:
        earlier = " Some were stored earlier; --fresh runs them again." if verdict.resumed else ""
        raise NoConfigError(
            none_passed(f"{space.kernel.name} {format_values(known.values)}", verdict.trials) + earlier
        )
    ranking = known.rank()
    if all(item.result.id != winners[0].id for item in ranking.winners) and any(
        item.match == "exact" for item in ranking.winners
    ):
        message = f"Another tune of {space.kernel.name} set its winner meanwhile; tune again to race the two."
        warn(message)
    return Tuned(
        **vars(answer(ranking, space)),
        default=result_of(verdict.default) if verdict.default else None,
        variants=winners,
        failures=failures,
        trials=len(verdict.trials),
        resumed=verdict.resumed,
        legal_configs=verdict.space_size,
        seconds=round(time.monotonic() - began, 1),
    )


def time_served(source: Results, session: Session, space: Space, result_id: str) -> Result:
    """Checks and times the config that is served, and stores that once. Only a failure moves a winner."""
    known = results_of(source, space, session.local)
    if (result := next((item for item in known.trials() if item.id == result_id), None)) is None:
        built = session.compiler.submit(space, config_of(answer(known.rank(), space)))
        session.compiler.finish()
        session.runner.prepare(space, 0)
        trial = replace(measure(session.runner, built.result()), id=result_id, stage="bench")
        known.add([result := result_in(known, session, space, trial)], session.device)
    if result.status != "ok":
        raise NoConfigError(
            f"The served config {config_of(result)} failed ({result.status}): {result.reason}."
        )
    return result


def resumed(
    known: ProblemResults, stored: list[Result], space: Space, since: datetime, session: Session
) -> Earlier:
    return Earlier(
        trials=_resumable(known, stored, since, session.runner.deadline_s),
        holders=[config_of(result) for result in _holders(known, stored, space)],
    )


def steered(known: ProblemResults, history: Earlier) -> Earlier:
    """With what other problems, devices and fingerprints suggest."""
    ranking = known.rank()
    hints = list(dict.fromkeys(config_of(item.result) for item in ranking.winners))[:HINTS]
    return replace(history, hints=hints, related=known.related(ranking))


def _resumable(known: ProblemResults, stored: list[Result], since: datetime, timeout_s: float) -> list[Trial]:
    """Each config's last trial, unless it would be judged differently now: by other checks, with more time
    to run, or with the device's memory free. On other inputs only a failure counts."""
    latest = {
        config_of(result): result
        for result in filter(is_searched, stored)
        if result.checks == known.description.checks
        and (result.inputs == known.inputs or (result.status != "ok" and not known.description.drop_in))
    }
    return [
        trial_of(result)
        for result in latest.values()
        if result.measured_at >= since
        and not (result.status == "timed_out" and timeout_s > (result.timeout_s or 0))
        and not result.out_of_memory
    ]


def _holders(known: ProblemResults, stored: list[Result], space: Space) -> list[Result]:
    """The standing winners, the one that is served first."""
    sources, checks = tuple(variant.source for variant in space.variants.values()), known.description.checks
    return sorted(
        (result for result in stored if result.winner),
        key=lambda r: (
            r.checks != checks,
            r.space != known.description.space,
            r.winner != "overall",
            r.rivals != sources,
            -r.measured_at.timestamp(),
        ),
    )


def result_in(known: ProblemResults, session: Session, space: Space, trial: Trial) -> Result:
    moved_bytes = space.kernel.bytes(space.problem)
    roof_us = (
        moved_bytes / session.roof_gbps(moved_bytes) / 1e3
        if moved_bytes and session.device.copy_gbps
        else 0.0
    )
    return known.result(
        trial,
        share_of_roof=round(roof_us / trial.time_us, 9) if trial.time_us and moved_bytes else None,
        timeout_s=session.runner.deadline_s,
        checked_against=space.kernel.checked_against,
        verified=space.kernel.checked_against is not None,
    )
