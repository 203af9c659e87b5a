"""Decides what each case of a suite times, and which cases have vanished."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from warptune import api
from warptune.checking.reports import one_line
from warptune.checking.suite import Listed, SuiteFile
from warptune.kernels import registry
from warptune.kernels.declare import Kernel
from warptune.kernels.errors import InputError, NotFoundError, WarptuneError, listing, quoted
from warptune.kernels.source import digest
from warptune.kernels.space import Config, Space
from warptune.service.history.records import Baseline, Baselines, Case, Subject
from warptune.service.lookup import check_fits
from warptune.tuner.devices import Attached
from warptune.tuner.sides import Task

_ENVIRONMENT = ("driver", "compiler", "timing", "torch")


@dataclass
class Entry:
    """A case on its way to a verdict. It has a `task` while it is still to be timed."""

    case: Case
    listed: Listed | None = None
    space: Space | None = None
    baseline: Baseline | None = None
    task: Task | None = None
    base_task: Task | None = None

    def update(self, **fields: Any) -> None:
        self.case = replace(self.case, **fields)

    def note(self, text: str) -> None:
        self.update(notes=(*self.case.notes, one_line(text)))

    def settle(self, verdict: str, reason: str) -> None:
        self.update(verdict=verdict, reason=one_line(reason))
        self.task = None


def plan(
    file: SuiteFile,
    base: Sequence[Listed] | None,
    local: Attached,
    recall: Callable[[list[Subject]], Baselines],
) -> list[Entry]:
    """`base` has the base revision's cases. Without it, the history says which cases there should be."""
    entries, unknown = _entries(file, local)
    timed = [entry for entry in entries if entry.space is not None]
    known = recall([_subject(entry.case) for entry in timed])
    expected = known.expected if base is None else [_typed(listed) for listed in base if not listed.retired]
    for entry, error in unknown:
        if not any(_same(entry.case, subject) for subject in expected):
            raise error
    for entry, baseline in zip(timed, known.baselines, strict=True):
        entry.baseline = baseline
        _choose(entry, base, local)
    for entry in entries:
        if entry.space is None and entry.listed and any(_same(entry.case, old) for old in expected):
            if base is None:
                entry.update(verdict="vanished")
            else:  # only its worker knows whether the base revision could run it here
                entry.base_task = Task(
                    entry.case.kernel, entry.listed.problem, Config.of(entry.case.only, {})
                )
    present = [_typed(listed) for listed in file.suite.case]
    reason = "It is no longer in the suite. To drop a case, mark it `retired = true` for one run first."
    return entries + [
        Entry(Case(**vars(subject), verdict="vanished", reason=reason, threshold=file.suite.threshold))
        for subject in expected
        if not any(_same(subject, other) for other in present)
    ]


def _entries(file: SuiteFile, local: Attached) -> tuple[list[Entry], list[tuple[Entry, InputError]]]:
    """Also those whose kernel or variant is unknown, which is a typo unless it was known before."""
    entries: list[Entry] = []
    unknown = []
    for index, listed in enumerate(file.suite.case):
        if listed.retired:
            continue
        threshold = listed.threshold or file.suite.threshold
        entry = Entry(Case(**vars(_typed(listed)), verdict="skipped", threshold=threshold), listed)
        if twin := next((other for other in entries if _same(other.case, entry.case)), None):
            raise file.error(("case", index), f"it repeats the name or the problem of {twin.case.name!r}.")
        entries.append(entry)
        key = "kernel"
        try:
            kernel = registry.get(listed.kernel)
            key = "variant"
            if listed.variant and listed.variant not in (names := registry.variants(kernel)):
                raise NotFoundError(
                    f"{kernel.name} has no variant {listed.variant!r}; it has {listing(names)}."
                )
        except NotFoundError as error:
            entry.settle("vanished", str(error))
            unknown.append((entry, file.error(("case", index, key), str(error))))
        else:
            _resolve(entry, listed, kernel, local, lambda key, index=index: file.at("case", index, key))
    return entries, unknown


def _resolve(entry: Entry, listed: Listed, kernel: Kernel, local: Attached, at: Callable[..., Any]) -> None:
    with at("problem"):
        problem = kernel.parse(listed.problem)
        here = registry.variants(kernel, local.device.backend)
        if not here or (listed.variant or next(iter(here))) not in here:
            what = f"The variant {listed.variant}" if listed.variant else f"No variant of {kernel.name}"
            return entry.settle(
                "skipped", f"{what} {'does not run' if listed.variant else 'runs'} on this device."
            )
        check_fits(kernel, problem, local.device)
        entry.space = Space(kernel, problem, local.device.backend, listed.variant)
        entry.space.order()
    if listed.config is not None:
        with at("config"):
            entry.task = Task(kernel.name, listed.problem, _stated(entry.space, listed.config))


def _stated(space: Space, knobs: dict[str, Any]) -> Config:
    likeness = {name: len(knobs.keys() ^ variant.knobs.keys()) for name, variant in space.variants.items()}
    if len(fitting := [name for name, misses in likeness.items() if not misses]) > 1:
        raise InputError(f"The variants {listing(fitting)} all have these knobs; name one as `variant`.")
    variant = space.variants[min(likeness, key=likeness.__getitem__)]
    for name, value in knobs.items():
        if name not in variant.knobs:
            raise InputError(f"{variant.name} has no knob {quoted(name)}; it has {listing(variant.knobs)}.")
        if value not in (values := variant.knobs[name]):
            raise InputError(f"{name}={quoted(value)} is not one of {variant.name}'s {listing(values)}.")
    if missing := [name for name in variant.knobs if name not in knobs]:
        raise InputError(f"The config of {variant.name} lacks {listing(missing)}.")
    # The declared value, since 4.0 equals 4 but would not compile as it does.
    declared = {name: values[values.index(knobs[name])] for name, values in variant.knobs.items()}
    if not space.allows(config := Config.of(variant.name, declared)):
        raise InputError(f"The constraints of {variant.name} rule this config out for the problem.")
    return config


def _choose(entry: Entry, base: Sequence[Listed] | None, local: Attached) -> None:
    assert entry.listed is not None
    stated, listed = entry.task is not None, entry.listed
    entry.task = entry.task or Task(listed.kernel, listed.problem, _unstated(entry, local, telling=True))
    if base is None:
        return
    config = entry.task.config
    old = next((old for old in base if _same(_typed(old), entry.case)), None)
    if old is not None and old.config is not None:
        config = Config.of(old.variant or config.variant, old.config)
    elif old is not None and old.variant not in (None, config.variant):
        config = Config.of(str(old.variant), {})
    elif old is not None and stated:
        config = _unstated(entry, local, telling=False)
    entry.base_task = replace(entry.task, config=config)


def _unstated(entry: Entry, local: Attached, telling: bool) -> Config:
    """A pin; else what the history timed last, so that a search's luck moves nothing; else what is served."""
    space = entry.space
    assert space is not None
    answer = api.best(space.kernel, space.problem, device=local.device.id, variant=entry.case.only or None)
    served = Config.of(answer.variant, answer.config)
    if entry.baseline is None or (answer.pin is not None and answer.match in ("exact", "stale")):
        return served
    latest = entry.baseline.latest
    if not space.allows(last := Config.of(latest.variant, latest.config)):
        return served
    if telling and served != last and answer.match in ("exact", "stale"):
        entry.note(f"The winner is now {served}. To time it instead, pin it or give it as the case's config.")
    return last


def name_changes(entry: Entry, now: Any) -> None:
    """Whatever differs from the runs that the case is compared with, other than its code."""
    assert entry.baseline is not None
    for name in _ENVIRONMENT:
        before = dict.fromkeys(getattr(point.environment, name) for point in entry.baseline.points)
        if list(before) != [getattr(now, name)]:
            others = listing(value for value in before if value != getattr(now, name))
            entry.note(f"Compared across a change of {name}: {others} before, {getattr(now, name)} now.")
    last = entry.baseline.points[-1]
    if (config := Config.of(last.variant, last.config)) != Config.of(entry.case.variant, entry.case.config):
        entry.note(f"The baseline timed another config: {config}.")
    if (open_one := entry.baseline.regression) is not None:
        entry.note(
            f"The base branch has the open regression {open_one.id[:8]} ({open_one.change:+.1%}); "
            "see `warptune regressions`."
        )


def _typed(listed: Listed) -> Subject:
    """With the problem in full, where the kernel is known and accepts it."""
    problem = {name: str(value) for name, value in listed.problem.items()}
    with suppress(WarptuneError):
        kernel = registry.get(listed.kernel)
        problem = kernel.values(kernel.parse(listed.problem))
    return Subject(name=listed.title, kernel=listed.kernel, problem=problem, only=listed.variant or "")


def _subject(case: Case) -> Subject:
    return Subject(name=case.name, kernel=case.kernel, problem=case.problem, only=case.only)


def _same(one: Subject, other: Subject) -> bool:
    """A case may be renamed, or have its problem edited under the same name, without vanishing."""
    if one.name == other.name:
        return True
    return (one.kernel, one.only) == (other.kernel, other.only) and digest(one.problem) == digest(
        other.problem
    )
