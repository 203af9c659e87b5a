"""What runs and the questions of a check must satisfy. Whatever passes fits either database."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from typing import Any, get_args

from warptune.kernels.core.errors import InputError, listing, quoted
from warptune.kernels.core.fields import MAX_TEXT
from warptune.service import limits
from warptune.service.exchange.uploads import CLOCK_SKEW, is_model
from warptune.service.forms import MAX_US, MIN_US, is_prose
from warptune.service.history.points import series_id
from warptune.service.history.records import BaselineQuestion, Case, Origin, Run, Subject, Verdict, outcome_of
from warptune.tuner.records import now

LINE = 200


def check_run(run: Run) -> None:
    with _naming("", " Nothing was stored."):
        if not re.fullmatch(r"[\w-]{1,64}", run.id, re.ASCII):
            raise InputError(f"id={quoted(run.id)} must be 1 to 64 letters, digits, hyphens or underscores.")
        _check_place(run, "cases", run.cases)
        _check_place(run, "retired", run.retired)
        for name in ("commit", "branch", "base_commit"):
            _check_text(name, getattr(run, name), 255)
        for name, text in vars(run.environment).items():
            _check_text(f"environment.{name}", text, 255)
        _check_number("copy_us", run.copy_us, MIN_US, MAX_US)
        _check_number("seconds", run.seconds, 0, MAX_US / 1e6)
        at = run.started_at
        if not (at.tzinfo and datetime(2000, 1, 1, tzinfo=UTC) <= at <= now() + CLOCK_SKEW):
            raise InputError(f"started_at={at.isoformat()} needs a zone, and must lie between 2000 and now.")
        seen: dict[str, Case] = {}
        for index, case in enumerate(run.cases):
            with _naming(f"cases.{index}: "):
                _check_case(case)
                if (twin := seen.get(key := series_id(run.project, case, run.device))) is not None:
                    raise InputError(
                        f"it has the kernel, problem and variant of {quoted(twin.name)}; keep one."
                    )
                seen[key] = case
        if run.outcome != (outcome := outcome_of(run.cases)):
            raise InputError(
                f"outcome={quoted(run.outcome)} does not fit the verdicts, which give {outcome!r}."
            )


def check_question(question: BaselineQuestion) -> None:
    _check_place(question, "subjects", question.subjects)


def check_origin(origin: Origin) -> None:
    _check_text("name", origin.name, LINE)
    _check_count("roots", origin.roots, limits.ROOTS)
    _check_count("commits", origin.commits, limits.COMMITS)
    for text in (origin.address, *origin.roots, *origin.commits):
        _check_text("a hash", text, 64)


def check_note(note: str, *, needed: bool) -> None:
    if needed and not note.strip():
        raise InputError("An acknowledgement needs a note that says why the slowdown is accepted.")
    _check_prose("note", note)


def _check_place(place: Run | BaselineQuestion, what: str, subjects: Sequence[Subject]) -> None:
    _check_text("project", place.project, LINE)
    _check_text("suite", place.suite, LINE)
    if not is_model(place.device):
        raise InputError(f"device={quoted(place.device)} must be a model's id, such as h100-80gb-hbm3.")
    _check_count(what, subjects, limits.CASES)
    for index, subject in enumerate(subjects):
        with _naming(f"{what}.{index}: "):
            _check_text("name", subject.name, limits.TEXT)
            _check_text("listed_variant", subject.listed_variant, 64)
            if not re.fullmatch(r"[A-Za-z][\w.-]{0,63}", subject.kernel, re.ASCII):
                raise InputError(f"{quoted(subject.kernel)} cannot name a kernel.")
            _check_values("problem", subject.problem)


def _check_case(case: Case) -> None:
    if case.verdict not in get_args(Verdict):
        raise InputError(f"verdict={quoted(case.verdict)} must be one of {listing(get_args(Verdict))}.")
    _check_count("rounds_us", case.rounds_us, limits.ROUNDS)
    _check_count("notes", case.notes, limits.NOTES)
    _check_prose("reason", case.reason)
    for note in case.notes:
        _check_prose("a note", note)
    _check_text("variant", case.variant, 64)
    _check_text("source", case.source, 64)
    _check_values("config", case.config)
    _check_number("threshold", case.threshold, 0, 100)
    for name in ("time_us", "baseline_us"):
        _check_number(name, getattr(case, name), MIN_US, MAX_US)
    for time_us in case.rounds_us:
        _check_number("a round's time", time_us, MIN_US, MAX_US)
    for name in ("change", "change_low", "change_high"):
        _check_number(name, getattr(case, name))
    if case.retune is not None:
        _check_text("retune.variant", case.retune.variant, 64)
        _check_values("retune.config", case.retune.config)
        _check_number("retune.gain", case.retune.gain)
    if case.verdict == "regression" and (case.time_us or 0) <= (case.baseline_us or math.inf):
        raise InputError("a regression needs a baseline_us, and a time_us above it.")


def _check_values(what: str, values: Mapping[str, Any]) -> None:
    _check_count(what, list(values), limits.FIELDS)
    for key, value in values.items():
        _check_text(f"a name in {what}", key, LINE)
        items = value if isinstance(value, list | tuple) else [value]
        _check_count(name := f"{what}.{key}", items, limits.KNOB_VALUES)
        for item in items:
            if isinstance(item, str):
                _check_text(name, item, MAX_TEXT)
            elif isinstance(item, float):
                _check_number(name, item)
            elif item is not None and not (isinstance(item, int) and item.bit_length() < 64):
                raise InputError(f"{name} must be text, a 64-bit number, or a list of those.")


def _check_prose(name: str, text: str) -> None:
    if len(text) > limits.TEXT or not is_prose(re.sub(r"\s", " ", text, flags=re.ASCII)):
        raise InputError(f"{name} must be printable text of up to {limits.TEXT:,} characters.")


def _check_text(name: str, text: str, longest: int) -> None:
    if len(text) > longest or not text.isprintable():
        raise InputError(f"{name} must be printable text of up to {longest:,} characters.")


def _check_number(name: str, value: float | None, low: float = -math.inf, high: float = math.inf) -> None:
    if value is not None and not (low <= value <= high and math.isfinite(value)):
        within = f" between {low:g} and {high:g}" if high < math.inf else ""
        raise InputError(f"{name} must be a finite number{within}, not {quoted(value)}.")


def _check_count(name: str, items: Sequence[object], limit: int) -> None:
    if len(items) > limit:
        raise InputError(f"{name} has {len(items):,} items; the limit is {limit:,}.")


@contextmanager
def _naming(before: str, after: str = "") -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{before}{error}{after}") from None
