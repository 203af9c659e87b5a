"""Decides which stored trial a pin stands on. Only a config that has passed on that very problem can."""

from collections.abc import Mapping
from typing import Any

from warptune.kernels.core.errors import InputError, NotFoundError
from warptune.kernels.core.fields import format_value, format_values
from warptune.kernels.core.space import Config
from warptune.service.descriptions import check_variant
from warptune.service.forms import PinForm
from warptune.service.lookup.answers import config_of
from warptune.service.lookup.catalog import Catalog
from warptune.service.lookup.ranking import Lookup
from warptune.service.records import Pin, Question, Result
from warptune.service.results import is_searched

_RECENT = 100_000


def pin(catalog: Catalog, form: PinForm, by: str) -> Pin:
    if form.previous and (form.config is not None or form.variant):
        raise InputError("Pin either the previous winner or a variant and config, not both.")
    description, problem_type = catalog.kernel(form.kernel, form.problem, form.source, by)
    check_variant(description, form.variant)
    backends = {variant.backend for variant in description.variants}
    device = catalog.only_device(backends) if form.device is None else catalog.model(form.device)
    values = problem_type.place(form.problem).values
    asked = f"{form.kernel} {format_values(values)} on {device.id}"
    store, spellings = catalog.writable, catalog.spellings(problem_type, values)
    where = {"kernel": form.kernel, "problem": spellings, "device": device.id}
    shipped = catalog.shipped(where)

    def history(filters: Mapping[str, Any], first: list[Result]) -> list[Result]:
        """Oldest first. What was shipped came before all that was tuned here, whatever its date."""
        stored = store.results(filters, winning=False, limit=_RECENT)
        adopted = {result.id for result in first}
        return [*first, *(result for result in reversed(stored) if result.id not in adopted)]

    trials = list(filter(is_searched, history(where, shipped)))
    if description.drop_in:  # of namesakes, the first that was tuned on this problem
        known = catalog.descriptions(form.kernel, form.source, by) if not form.source else []
        description = next((x for x in known if any(map(x.takes, trials))), description)
    if description.external or description.drop_in:
        trials = list(filter(description.takes, trials))
    if form.config is not None:
        chosen = _named(trials, form.variant, form.config, asked)
    else:
        served = Lookup(
            catalog.now(), Question(form.kernel, values, device.id, form.variant), description
        ).answer()
        if served.measured is None or served.match not in ("exact", "stale"):
            raise NotFoundError(f"{asked} has no winner of its own to pin; tune it first.")
        chosen = served.measured
        if form.previous:
            past = history(where | {"has_won": True}, [r for r in shipped if r.winner == "overall"])
            past = list(filter(description.takes, past)) if description.drop_in else past
            chosen = _previous(chosen, past, trials, asked)
    if chosen.origin == "shipped":
        catalog.adopt(device, description)
        store.add(chosen)
    return store.pin(chosen, by, form.note, spellings, description.takes)


def _latest(trials: list[Result]) -> dict[Config, Result]:
    """Each config's last trial. A verified one counts before any other."""
    return {config_of(result): result for result in sorted(trials, key=lambda r: r.verified)}


def _named(trials: list[Result], variant: str | None, knobs: Mapping[str, Any], asked: str) -> Result:
    """Values are compared as they are typed, and knobs may be left out while one config fits."""
    fitting = [
        result
        for result in _latest(trials).values()
        if variant in (None, result.variant)
        and all(format_value(result.config.get(name)) == format_value(knobs[name]) for name in knobs)
    ]
    if not fitting:
        raise NotFoundError(f"No config with {format_values(knobs)} has been measured for {asked}.")
    if len(fitting) > 1:
        raise InputError(
            f"{len(fitting)} measured configs fit, such as {config_of(fitting[0])} and "
            f"{config_of(fitting[1])}; name more knobs, or the variant."
        )
    if (found := fitting[0]).status != "ok":
        raise InputError(f"{config_of(found)} failed for {asked} ({found.status}), so it cannot be pinned.")
    return found


def _previous(served: Result, past: list[Result], trials: list[Result], asked: str) -> Result:
    """The winner before the one served. Asked again while that is pinned, it goes further back."""
    passing = {config for config, result in _latest(trials).items() if result.status == "ok"}
    order = {result.id: index for index, result in enumerate(trials)}
    for result in reversed(past):
        if config_of(result) in passing - {config_of(served)} and order.get(result.id, -1) < order.get(
            served.id, -1
        ):
            return result
    raise NotFoundError(f"{asked} had no other winner before {config_of(served)}.")
