"""Which config a case times. None comes from a search, whose luck would look like a change."""

from dataclasses import replace
from typing import Any

from warptune.check.entries import PlannedCase
from warptune.kernels.core.errors import InputError, listing, quoted
from warptune.kernels.core.space import Config, Space
from warptune.service.records import Answer
from warptune.tuner.workers.sides import Workload


def stated(space: Space, knobs: dict[str, Any]) -> Config:
    likeness = {name: len(knobs.keys() ^ variant.knobs.keys()) for name, variant in space.variants.items()}
    if len(fitting := [name for name, misses in likeness.items() if not misses]) > 1:
        raise InputError(f"The variants {listing(fitting)} all have these knobs; name one as `variant`.")
    variant = space.variants[min(likeness, key=likeness.__getitem__)]
    for name, value in knobs.items():
        if name not in variant.knobs:
            raise InputError(
                f"{variant.name} has no knob {quoted(name)}; it has {listing(variant.knobs)}.", name
            )
        if value not in (values := variant.knobs[name]):
            raise InputError(
                f"{name}={quoted(value)} is not one of {variant.name}'s {listing(values)}.", name
            )
    if missing := [name for name in variant.knobs if name not in knobs]:
        raise InputError(f"The config of {variant.name} lacks {listing(missing)}.")
    # The declared value, since 4.0 equals 4 but would not compile as it does.
    declared = {name: values[values.index(knobs[name])] for name, values in variant.knobs.items()}
    if not space.allows(config := Config.of(variant.name, declared)):
        raise InputError(f"The constraints of {variant.name} rule this config out for the problem.")
    return config


def choose(entry: PlannedCase, answer: Answer | None, with_base: bool) -> None:
    """Gives the entry its tasks. `answer` is what is served for its problem."""
    assert entry.listed is not None
    assert entry.space is not None
    first = next(entry.space.ranked(entry.space.order()[0]))
    served = unstated = Config.of(answer.variant, answer.config) if answer else first
    tuned = answer if answer and answer.match in ("exact", "stale") else None
    if entry.baseline and not (tuned and tuned.pin):
        last = Config.of(entry.baseline.latest.variant, entry.baseline.latest.config)
        unstated = last if entry.space.allows(last) else served
    if entry.task is None and tuned and unstated != served:
        entry.note(f"The winner is now {served}. To time it instead, pin it or give it as the case's config.")
    entry.task = entry.task or Workload(entry.listed.kernel, entry.listed.problem, unstated)
    if not with_base:
        return
    if (old := entry.old) is None:
        config = entry.task.config
    elif old.config is not None:
        config = Config.of(old.variant or entry.task.config.variant, old.config)
    else:
        config = unstated if old.variant in (None, unstated.variant) else Config.of(str(old.variant), {})
    entry.base_task = replace(entry.task, config=config)
